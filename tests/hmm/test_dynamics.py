"""Continuous-time transitions, and the properties of a model's Markov chain."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from streamhmm import Filter, Model, UserError
from tests.support import configs, oracles
from tests.support.oracle_cases import SEEDS, generate_case

YEAR_SECONDS = 365.25 * 86400
GAPS = [0, 1e-9, 1e-3, 0.7, 1, 59.9, 3600, 86400 * 3.3, YEAR_SECONDS]
RATES = {
    "irreducible": [[0, 2e-4, 1e-5], [5e-4, 0, 1e-3], [1e-2, 0, 0]],
    "defective": np.eye(4, k=1) * 1e-7,
    "stiff": [[0, 1e3, 0], [1e3, 0, 1e-7], [1e-8, 0, 0]],
    "cyclic": np.roll(np.eye(12), 1, axis=1),
    "left_to_right": np.eye(40, k=1) * 1e-6,
    "disconnected": [[0, 1, 0], [2, 0, 0], [0, 0, 0]],
    "zero": np.zeros((2, 2)),
}


def build_model_from_rates(rates):
    state_count = len(rates)
    return Model.from_dict(
        {
            "states": list(range(state_count)),
            "start": np.full(state_count, 1 / state_count),
            "rates": rates,
            "emissions": {"w": {"type": "gaussian", "mean": np.arange(state_count), "sd": 1}},
        }
    )


def build_dwell_model(**overrides):
    return Model.from_dict(configs.make_model(transition=None, dwell=["80m", "40m"], **overrides))


@pytest.mark.parametrize("name", RATES)
def test_transitions_match_expm_for_gaps_up_to_a_year(name):
    model = build_model_from_rates(RATES[name])
    for gap in GAPS:
        matrix = model.transition_over(gap)
        expected = oracles.compute_expm_transition(RATES[name], gap)
        # scipy's own error grows with the product of the highest rate and the gap.
        tolerance = 1e-9 if name != "stiff" or gap < YEAR_SECONDS else 1e-6
        assert_allclose(matrix, expected, rtol=0, atol=tolerance)
        assert matrix.min() >= 0
        assert not matrix[~model.reachable()].any()
    assert_array_equal(model.transition_over(0), np.eye(len(model.states)))


def test_stiff_rates_match_decimal_arithmetic_after_a_year():
    expected = oracles.compute_decimal_transition(RATES["stiff"], YEAR_SECONDS)
    model = build_model_from_rates(RATES["stiff"])
    assert_allclose(model.transition_over(YEAR_SECONDS), expected, rtol=1e-12)


@pytest.mark.parametrize("seconds", [1, 1e5, YEAR_SECONDS])
def test_tiny_transition_probabilities_keep_relative_precision(seconds):
    """The number of transitions along a chain of equal rates has a Poisson distribution."""
    row = build_model_from_rates(RATES["left_to_right"]).transition_over(seconds)[0, :30]
    assert_allclose(row, stats.poisson.pmf(range(30), seconds * 1e-6), rtol=1e-11)


@pytest.mark.parametrize("name", ["irreducible", "defective", "stiff", "disconnected"])
def test_filter_smoother_and_viterbi_are_exact_for_gaps_up_to_a_year(name):
    model = build_model_from_rates(RATES[name])
    rng = np.random.default_rng(1)
    step_count = 6
    for _ in range(4):
        times = rng.choice(GAPS, step_count).cumsum()
        x = rng.normal(1, 1, step_count)
        gaps = np.diff(times, prepend=0)
        transitions = [oracles.compute_decimal_transition(RATES[name], gap) for gap in gaps]
        log_densities = oracles.compute_log_densities(model.to_dict(), x[:, None])
        *_, expected = oracles.enumerate_paths(model.start, transitions, log_densities)
        log_smoothed = [expected.compute_log_marginals(row) for row in range(step_count)]
        smoothed = oracles.apply_temperature(np.array(log_smoothed))
        last_step = Filter(model, lag=step_count - 1).update_many(x, times)[-1]
        assert_allclose(model.smooth(x, times), smoothed, rtol=0, atol=1e-9)
        assert_allclose(last_step.smoothed, smoothed[0], rtol=0, atol=1e-9)
        assert_allclose(last_step.posterior, smoothed[-1], rtol=0, atol=1e-9)
        assert last_step.viterbi.tolist() in expected.get_optimal_paths()
        assert model.viterbi(x, times).tolist() in expected.get_optimal_paths()


def test_belief_decays_to_the_stationary_distribution_over_a_long_gap():
    model = build_dwell_model(emissions={"w": {"type": "gaussian", "mean": [5, 100], "sd": 20}})
    assert model.filter([100, 52.5], [0, 1])[1, 1] > 0.99
    assert_allclose(model.filter([100, 52.5], [0, 6 * 3600])[1], [2 / 3, 1 / 3], atol=1e-3)


def test_dwell_and_next_define_the_rates():
    content = {
        "states": ["a", "b", "c"],
        "start": [1, 0, 0],
        "dwell": ["10s", 20, "forever"],
        "emissions": {"w": {"type": "poisson", "rate": 1}},
    }
    without_next = Model.from_dict(content)
    assert_allclose(without_next.rates, [[-0.1, 0.05, 0.05], [0.025, -0.05, 0.025], [0, 0, 0]])
    model = Model.from_dict(content | {"next": [[0, 1, 0], [0.8, 0, 0.2], [0, 0, 0]]})
    assert_allclose(model.rates, [[-0.1, 0.1, 0], [0.04, -0.05, 0.01], [0, 0, 0]])
    assert_allclose(model.mean_stays(), [10, 20, math.inf])
    assert_allclose(model.long_run(), [0, 0, 1], atol=1e-12)
    assert model.reachable().tolist() == [[True] * 3, [True] * 3, [False, False, True]]
    assert Model.from_dict(model.to_dict()).spec == model.spec
    assert model.spec.model_validate_json(model.spec.model_dump_json()) == model.spec


def test_start_defaults_to_the_stationary_distribution():
    discrete = Model.from_dict(configs.make_model(start=None))
    continuous = build_dwell_model(start=None)
    for model in (discrete, continuous):
        assert_allclose(model.start, [2 / 3, 1 / 3])
        assert_allclose(model.long_run(), [2 / 3, 1 / 3])
    assert_allclose(discrete.mean_stays(), [10, 5])
    assert_allclose(continuous.mean_stays(), [4800, 2400])
    assert discrete.continuous is False
    assert discrete.rates is None


@pytest.mark.parametrize("tiny_probability", [1e-18, 5e-324])
def test_default_start_is_exact_for_tiny_exit_probabilities(tiny_probability):
    for exit_probability, expected in ((3 * tiny_probability, [0.25, 0.75]), (0.5, [0, 1])):
        transition = [[1 - exit_probability, exit_probability], [tiny_probability, 1]]
        model = Model.from_dict(configs.make_model(start=None, transition=transition))
        assert_allclose(model.start, expected, atol=1e-15)


def test_sampled_transitions_depend_on_the_gap():
    model = build_dwell_model()
    _, path = model.sample(40_000, seed=1, gap=1200)
    exit_frequency = path[1:][path[:-1] == 0].mean()
    assert exit_frequency == pytest.approx(model.transition_over(1200)[0, 1], abs=0.01)
    _, path = model.sample(50, seed=1, after=1, gap=0)
    assert path.tolist() == [1] * 50


@settings(max_examples=60)
@given(SEEDS, st.sets(st.integers(0, 3)), st.integers(0, 4))
def test_hitting_probabilities_match_enumeration(seed, targets, span):
    model = generate_case(seed, state_count=4, step_count=1).model
    expected = oracles.compute_hitting_probabilities(model.transition, targets, span)
    assert_allclose(model.entering(list(targets), span), expected, rtol=0, atol=1e-12)


def test_continuous_hitting_probabilities_include_completed_visits():
    model = build_model_from_rates([[0, 0.1, 0], [0, 0, 0.1], [50, 0, 0]])
    expected = [*stats.gamma.cdf(20, [2, 1], scale=10), 1]
    assert_allclose(model.entering([2], 20), expected, rtol=1e-10)
    assert model.transition_over(20)[:, 2].max() < 0.01


@pytest.mark.parametrize("span", [-1, 1.5, math.nan, math.inf])
def test_discrete_span_must_be_a_non_negative_integer(span):
    with pytest.raises(UserError, match="whole number of steps"):
        Model.from_dict(configs.make_model()).transition_over(span)
