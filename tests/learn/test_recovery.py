"""Recovery of known parameters from simulated data, in discrete and continuous time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from streamhmm import fit
from tests.learn.simulated import simulate_path, simulate_timed_path

STEP_COUNT = 8000
TRANSITION = np.array([[0.96, 0.04], [0.08, 0.92]])
RATES = np.array([[-0.004, 0.004], [0.008, -0.008]])
MEANS = np.array([[0.0, 0], [4, -3]])
MATRICES = np.array([[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 1]]])
SYMBOL_PROBABILITIES = [[0.8, 0.15, 0.05], [0.15, 0.05, 0.8]]


class RecoveryCase(NamedTuple):
    draw_readings: Callable
    parameters: dict
    tolerances: dict


def select_by_state(draws_by_state, path):
    return np.array(draws_by_state)[path, np.arange(STEP_COUNT)]


def draw_mixture(rng, path):
    components = (rng.random(STEP_COUNT) < np.array([0.3, 0.6])[path]).astype(int)
    return rng.normal(np.array([[0, 5], [12, 18]])[path, components], 1)


def draw_categorical(rng, path):
    draws = [rng.choice(["a", "b", "c"], STEP_COUNT, p=row) for row in SYMBOL_PROBABILITIES]
    return select_by_state(draws, path)


def draw_multivariate_gaussian(rng, path):
    draws = [rng.multivariate_normal(MEANS[state], MATRICES[state], STEP_COUNT) for state in (0, 1)]
    return select_by_state(draws, path)


def draw_multivariate_student_t(rng, path):
    draws = [
        stats.multivariate_t(MEANS[state], MATRICES[state], df=4).rvs(STEP_COUNT, rng)
        for state in (0, 1)
    ]
    return select_by_state(draws, path)


CASES = {
    "gaussian": RecoveryCase(
        lambda rng, path: rng.normal(3 * path, 1 + path),
        parameters={"mean": [0, 3], "sd": [1, 2]},
        tolerances={"mean": 0.2, "sd": 0.15},
    ),
    "student_t": RecoveryCase(
        lambda rng, path: 6 * path + (1 + path) * rng.standard_t(3 + 2 * path),
        parameters={"mean": [0, 6], "scale": [1, 2], "df": [3, 5]},
        tolerances={"mean": 0.2, "scale": 0.2, "df": 1.6},
    ),
    "gaussian_mixture": RecoveryCase(
        draw_mixture,
        parameters={
            "weights": [[0.7, 0.3], [0.4, 0.6]],
            "mean": [[0, 5], [12, 18]],
            "sd": np.ones((2, 2)),
        },
        tolerances={"weights": 0.04, "mean": 0.15, "sd": 0.12},
    ),
    "poisson": RecoveryCase(
        lambda rng, path: rng.poisson(2 + 6 * path),
        parameters={"rate": [2, 8]},
        tolerances={"rate": 0.25},
    ),
    "bernoulli": RecoveryCase(
        lambda rng, path: rng.random(STEP_COUNT) < 0.05 + 0.85 * path,
        parameters={"p": [0.05, 0.9]},
        tolerances={"p": 0.03},
    ),
    "categorical": RecoveryCase(
        draw_categorical, parameters={"p": SYMBOL_PROBABILITIES}, tolerances={"p": 0.04}
    ),
    "multivariate_gaussian": RecoveryCase(
        draw_multivariate_gaussian,
        parameters={"mean": MEANS, "covariance": MATRICES},
        tolerances={"mean": 0.12, "covariance": 0.2},
    ),
    "multivariate_student_t": RecoveryCase(
        draw_multivariate_student_t,
        parameters={"mean": MEANS, "scale": MATRICES, "df": [4, 4]},
        tolerances={"mean": 0.12, "scale": 0.25, "df": 0.9},
    ),
}


@pytest.mark.parametrize(
    "options", [{"states": 2, "restarts": 3}, {"label": "state"}], ids=["unlabelled", "labelled"]
)
@pytest.mark.parametrize("is_continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize("family", CASES)
def test_parameters_are_recovered_with_missing_values(family, is_continuous, options):
    rng = np.random.default_rng(5)
    case = CASES[family]
    if is_continuous:
        path, times = simulate_timed_path(rng, STEP_COUNT, RATES, mean_gap=10)
    else:
        path = simulate_path(rng, STEP_COUNT, TRANSITION)
        times = np.arange(STEP_COUNT)
    readings = case.draw_readings(rng, path).reshape(STEP_COUNT, -1).astype(object)
    readings[rng.random(readings.shape) < 0.1] = None
    columns = dict(zip(["x", "y"], readings.T, strict=False))

    model = fit(
        {**columns, "state": path, "t": times, "unit": np.arange(STEP_COUNT) // 2000},
        list(columns),
        time="t" if is_continuous else None,
        stream="unit",
        emissions=dict.fromkeys(columns, family),
        **options,
    ).model

    (emission,) = model.to_dict()["emissions"].values()
    assert emission["type"] == family
    assert model.temperature == 1
    for key, expected in case.parameters.items():
        assert_allclose(emission[key], expected, atol=case.tolerances[key], err_msg=key)
    if is_continuous:
        assert_allclose(model.rates, RATES, rtol=0.25)
    else:
        assert_allclose(model.transition, TRANSITION, rtol=0.25)


@pytest.mark.parametrize("states", [["a", "b"], ["0.5", "1.5"]])
@pytest.mark.parametrize("time", [None, "t"])
def test_classifier_prior_is_recovered_if_the_label_frequencies_differ(time, states):
    rng = np.random.default_rng(0)
    path = simulate_path(rng, STEP_COUNT, TRANSITION)
    joint = np.array([[0.2], [0.8]]) * stats.norm([[0], [2]]).pdf(rng.normal(2 * path))
    scores = joint / joint.sum(axis=0)
    data = {f"cam.{state}": scores[index] for index, state in enumerate(states)}
    data |= {"state": np.array(states)[path], "t": np.arange(STEP_COUNT)}
    model = fit(data, ["cam"], label="state", time=time, emissions={"cam": "scores"}).model
    assert_allclose(model.to_dict()["emissions"]["cam"]["prior"], [0.2, 0.8], atol=0.02)


def test_start_is_learned_from_many_sequences_unless_disabled():
    rng = np.random.default_rng(0)
    path = np.concatenate([simulate_path(rng, 50, TRANSITION) for _ in range(40)])
    data = {"x": rng.normal(5 * path), "unit": np.arange(2000) // 50}
    assert fit(data, ["x"], states=2, stream="unit").model.start[0] > 0.99
    model = fit(data, ["x"], states=2, stream="unit", learn_start=False).model
    assert_allclose(model.start, model.long_run())


@pytest.mark.parametrize("state_count", [1, 2, 4])
def test_auto_selects_the_true_state_count(state_count):
    rng = np.random.default_rng(state_count)
    path = simulate_path(rng, 1500, 0.9 * np.eye(state_count) + 0.1 / state_count)
    model = fit({"x": rng.normal(3 * path)}, ["x"], states="auto", restarts=4).model
    assert_allclose(model.feature_means["x"], 3 * np.arange(state_count), atol=0.25)
