"""Published results for four classic models."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamhmm import Filter, Model
from tests.support import oracles
from tests.support.shared import get_data_file


@pytest.fixture(scope="module")
def textbook():
    return json.loads(get_data_file("textbook.json").read_text())


@pytest.fixture(scope="module")
def earthquake_counts():
    path = get_data_file("earthquakes.csv")
    _years, counts = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    return counts


def build_categorical_model(problem):
    symbols = list(range(len(problem["emission"][0])))
    return Model.from_dict(
        {
            "states": [0, 1],
            "start": problem["start"],
            "transition": problem["transition"],
            "emissions": {
                "x": {"type": "categorical", "symbols": symbols, "p": problem["emission"]}
            },
        }
    )


def build_poisson_model(problem, start):
    return Model.from_dict(
        {
            "states": [1, 2, 3],
            "start": start,
            "transition": problem["gamma"],
            "emissions": {"count": {"type": "poisson", "rate": problem["lam"]}},
        }
    )


def compute_path_log_probability(problem, path, symbols):
    transitions = np.array(problem["transition"])[path[:-1], path[1:]]
    emissions = np.array(problem["emission"])[path, symbols]
    return np.log([problem["start"][path[0]], *transitions, *emissions]).sum()


def assert_matches_published_path(model, x, path, published_path):
    content = model.to_dict()
    log_densities = oracles.compute_log_densities(content, np.array(x)[:, None])
    transitions = [oracles.normalize_rows(content["transition"])] * len(x)
    oracle = oracles.ViterbiOracle(content["start"], transitions, log_densities)
    assert len(published_path) == len(x)
    oracle.assert_equal_up_to_ties(path, published_path, step=len(x) - 1)


def test_casino_viterbi_path_and_segments_match_published_path(textbook):
    casino = textbook["casino"]
    model = build_categorical_model(casino)
    rolls = [int(roll) - 1 for roll in casino["rolls"]]
    published_path = ["FL".index(letter) for letter in casino["viterbi"]]
    steps = Filter(model, window=300).update_many(rolls)
    online_path = steps[-1].viterbi
    assert_matches_published_path(model, rolls, model.viterbi(rolls), published_path)
    assert_matches_published_path(model, rolls, online_path, published_path)

    segments = [segment for step in steps for segment in step.segments]
    segment_states = [int(segment.state) for segment in segments]
    segment_lengths = [segment.last - segment.first + 1 for segment in segments]
    segment_path = np.repeat(segment_states, segment_lengths)
    assert len(segments) >= 7
    assert segment_path.tolist() == online_path[: len(segment_path)].tolist()


def test_umbrella_world_matches_published_results(textbook):
    umbrella = textbook["umbrella"]
    model = build_categorical_model(umbrella)
    rain = 0
    for case in umbrella["cases"]:
        x = case["obs"]
        assert_allclose(model.smooth(x)[:, rain], case["smoothed_rain"], atol=5e-5)
        assert_matches_published_path(model, x, model.viterbi(x), case["viterbi"])
    case = umbrella["cases"][0]
    x = case["obs"]
    path_log_probability = compute_path_log_probability(umbrella, model.viterbi(x), x)
    assert model.loglik(x) == pytest.approx(case["loglik"], abs=5e-5)
    assert path_log_probability == pytest.approx(case["viterbi_logprob"], abs=5e-4)
    for case in umbrella["fixed_lag"]:
        last_step = Filter(model, lag=case["lag"]).update_many(case["obs"])[-1]
        assert last_step.smoothed[rain] == pytest.approx(case["p_rain"], abs=5e-5)


def test_weather_model_matches_published_results(textbook):
    weather = textbook["weather"]
    model = build_categorical_model(weather)
    x = weather["obs"]
    path = model.viterbi(x)
    # The published values have eight decimals, of which six are correct.
    assert_allclose(model.smooth(x)[:, 0], weather["smoothed_state0"], atol=5e-7)
    assert_matches_published_path(model, x, path, weather["viterbi"])
    path_probability = np.exp(compute_path_log_probability(weather, path, x))
    assert path_probability == pytest.approx(weather["viterbi_prob"])


def test_stationary_earthquake_model_matches_published_criteria(textbook, earthquake_counts):
    problem = textbook["earthquakes"]["stationary_3state"]
    model = build_poisson_model(problem, start=None)
    parameter_count = 9
    assert_allclose(model.start, problem["delta"], atol=1e-6)
    negative_loglik = -model.loglik(earthquake_counts)
    aic = 2 * negative_loglik + 2 * parameter_count
    bic = 2 * negative_loglik + parameter_count * np.log(len(earthquake_counts))
    assert negative_loglik == pytest.approx(problem["minus_loglik"], abs=5e-4)
    assert aic == pytest.approx(problem["aic"], abs=5e-4)
    assert bic == pytest.approx(problem["bic"], abs=5e-4)


@pytest.mark.parametrize("name", ["free_initial_3state", "unfitted_3state"])
def test_earthquake_decodings_match_published_paths(textbook, earthquake_counts, name):
    problem = textbook["earthquakes"][name]
    model = build_poisson_model(problem, problem["delta"])
    published_path = np.array(problem["viterbi_1based"]) - 1
    path = model.viterbi(earthquake_counts)
    assert_matches_published_path(model, earthquake_counts, path, published_path)

    # The published state must have the highest probability, but may tie with another.
    smoothed = model.smooth(earthquake_counts)
    published_states = np.array(problem["local_decoding_1based"]) - 1
    published_probabilities = smoothed[np.arange(len(smoothed)), published_states]
    assert_allclose(published_probabilities, smoothed.max(axis=1), rtol=0, atol=1e-9)


def test_earthquake_loglik_and_forecasts_match_published_values(textbook, earthquake_counts):
    fitted = textbook["earthquakes"]["free_initial_3state"]
    loglik = build_poisson_model(fitted, fitted["delta"]).loglik(earthquake_counts)
    assert -loglik == pytest.approx(fitted["minus_loglik"], abs=5e-5)

    unfitted = textbook["earthquakes"]["unfitted_3state"]
    horizons = range(1, 6)
    online_filter = Filter(build_poisson_model(unfitted, unfitted["delta"]), forecast=horizons)
    forecast = online_filter.update_many(earthquake_counts)[-1].forecast
    expected = unfitted["state_prediction_h1_to_5"]
    assert_allclose([forecast[horizon] for horizon in horizons], expected, atol=5e-8)
