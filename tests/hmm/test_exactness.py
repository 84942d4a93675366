"""Every output against path enumeration, log-space recursions and hmmlearn."""

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from streamhmm import Filter, Model
from tests.support import oracles
from tests.support.oracle_cases import SEEDS, TIME_MODES, generate_case

TEMPERATURES = st.sampled_from([1, 1, 0.5, 3, 400])
STANDARD_NORMAL_EMISSIONS = {"w": {"type": "gaussian", "mean": 0, "sd": 1}}


def assert_exact(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("time_mode", TIME_MODES)
@settings(max_examples=100)
@given(SEEDS, st.integers(1, 3), st.integers(0, 3), st.integers(0, 4), TEMPERATURES)
def test_online_outputs_match_enumeration(time_mode, seed, state_count, lag, window, temperature):
    case = generate_case(seed, state_count, 7, time_mode, temperature)
    if time_mode == "continuous":
        horizon = "3s"
        forecast_matrix = oracles.compute_expm_transition(case.model.spec.rates, 3)
    else:
        horizon = 3
        forecast_matrix = np.linalg.matrix_power(case.model.spec.transition, 3)
    online_filter = Filter(case.model, [horizon], lag, window, case.every)
    for row, expected in enumerate(case.enumerate_paths()):
        step = online_filter.update(case.x[row], case.times[row])
        posterior = oracles.apply_temperature(expected.compute_log_marginals(row), temperature)
        assert step.step == row + 1
        assert_exact(step.posterior, posterior)
        # Any of several tied states is correct.
        assert_exact(posterior[case.model.states.index(step.state)], posterior.max())
        assert_exact(step.forecast[horizon], posterior @ forecast_matrix)
        assert_exact(np.array(step.loglik, float), np.array(expected.loglik, float))
        if 0 < lag <= row:
            log_smoothed = expected.compute_log_marginals(row - lag)
            assert_exact(step.smoothed, oracles.apply_temperature(log_smoothed, temperature))
        else:
            assert step.smoothed is None
        first_row = max(row + 1 - window, 0)
        assert step.viterbi.tolist() in [path[first_row:] for path in expected.get_optimal_paths()]


@pytest.mark.parametrize("time_mode", ["discrete", "continuous"])
@settings(max_examples=100)
@given(SEEDS, st.integers(1, 4), st.integers(1, 6), TEMPERATURES)
def test_sequence_outputs_match_enumeration(time_mode, seed, state_count, step_count, temperature):
    case = generate_case(seed, state_count, step_count, time_mode, temperature)
    model = case.model
    prefixes = case.enumerate_paths()
    log_filtered = [prefix.compute_log_marginals(row) for row, prefix in enumerate(prefixes)]
    log_smoothed = [prefixes[-1].compute_log_marginals(row) for row in range(step_count)]
    filtered = oracles.apply_temperature(np.array(log_filtered), temperature)
    smoothed = oracles.apply_temperature(np.array(log_smoothed), temperature)
    logliks = np.array([prefix.loglik for prefix in prefixes], float)
    assert_exact(model.filter(case.x, case.times), filtered)
    assert_exact(model.smooth(case.x, case.times), smoothed)
    assert_exact(model.step_logliks(case.x, case.times), logliks)
    assert_exact(model.loglik(case.x, case.times), np.nansum(logliks))
    assert model.viterbi(case.x, case.times).tolist() in prefixes[-1].get_optimal_paths()


@pytest.mark.parametrize("time_mode", TIME_MODES)
@settings(max_examples=25)
@given(SEEDS, st.integers(2, 9), st.integers(20, 130), TEMPERATURES)
def test_long_lags_match_log_space_smoothing(time_mode, seed, state_count, lag, temperature):
    step_count = 2 * lag + 20
    case = generate_case(
        seed,
        state_count,
        step_count,
        time_mode,
        temperature,
        sparse_symbols=False,
        diagonal_weight=3,
    )
    case.get_feature("symbol")[:] = np.nan
    log_densities = case.model.compute_log_densities(case.x.T)
    online_filter = Filter(case.model, forecast=[], lag=lag, window=0, every=case.every)
    steps = online_filter.update_many(case.x, case.times)
    assert steps[lag - 1].smoothed is None
    for row in (lag, lag + 1 + seed % lag, step_count - 1):
        log_smoothed = oracles.compute_log_smoothed(
            case.start, case.transitions, log_densities[: row + 1]
        )
        expected = oracles.apply_temperature(log_smoothed[row - lag], temperature)
        assert_exact(steps[row].smoothed, expected)


def generate_hmmlearn_model(state_count):
    rng = np.random.default_rng(state_count)
    reference = GaussianHMM(state_count, "full")
    reference.startprob_ = rng.dirichlet(np.ones(state_count))
    random_transition = rng.dirichlet(np.ones(state_count), state_count)
    reference.transmat_ = 0.7 * np.eye(state_count) + 0.3 * random_transition
    reference.means_ = rng.normal(0, 1, (state_count, 2))
    factors = rng.normal(0, 0.5, (state_count, 2, 2))
    reference.covars_ = factors @ factors.transpose(0, 2, 1) + 0.2 * np.eye(2)
    reference.n_features = 2
    return reference


def build_viterbi_oracle(reference, x):
    log_densities = np.column_stack(
        [
            stats.multivariate_normal.logpdf(x, mean, covariance)
            for mean, covariance in zip(reference.means_, reference.covars_, strict=True)
        ]
    )
    transitions = [reference.transmat_] * len(x)
    return oracles.ViterbiOracle(reference.startprob_, transitions, log_densities)


@pytest.mark.parametrize(
    ("state_count", "step_count"), [(2, 5000), (5, 2000), (19, 600), (70, 200)]
)
def test_long_sequences_match_hmmlearn(state_count, step_count):
    reference = generate_hmmlearn_model(state_count)
    model = Model.from_hmmlearn(reference)
    x, _ = model.sample(step_count, seed=1)
    oracle = build_viterbi_oracle(reference, x)
    assert_exact(model.smooth(x), reference.predict_proba(x))
    oracle.assert_equal_up_to_ties(model.viterbi(x), reference.predict(x), step_count - 1)
    assert model.loglik(x) == pytest.approx(reference.score(x), rel=1e-12)

    lag = 40
    window = 50
    steps = Filter(model, lag=lag, window=window).update_many(x)
    for row in (window, step_count // 2 - 1, step_count - 1):
        step = steps[row]
        prefix = x[: row + 1]
        smoothed = reference.predict_proba(prefix)
        assert_exact(step.posterior, smoothed[row])
        assert_exact(step.forecast[1], smoothed[row] @ reference.transmat_)
        assert_exact(step.smoothed, smoothed[row - lag])
        oracle.assert_equal_up_to_ties(step.viterbi, reference.predict(prefix)[-window:], row)
        assert_exact(step.loglik, reference.score(prefix) - reference.score(prefix[:-1]))


def build_absorbing_model(**overrides):
    """Both states are absorbing. Each reading of 0 or 50 changes the log-odds by 1,250."""
    emissions = {"w": {"type": "gaussian", "mean": [0, 50], "sd": 1}}
    content = {"states": ["a", "b"], "start": [0.5, 0.5], "transition": np.eye(2)}
    return Model.from_dict(content | {"emissions": emissions} | overrides)


def test_probability_recovers_from_far_below_the_smallest_float():
    model = build_absorbing_model()
    x = [0] * 100 + [50] * 100
    assert model.filter(x)[99].tolist() == [1, 0]
    assert_exact(model.filter(x)[-1], [0.5, 0.5])
    assert_exact(model.smooth(x), 0.5)
    assert_exact(Filter(model, lag=150).update_many(x)[-1].smoothed, [0.5, 0.5])


def test_temperature_applies_to_underflowing_beliefs_but_not_to_loglik_or_viterbi():
    untempered = build_absorbing_model()
    tempered = build_absorbing_model(temperature=1250)
    x = [0, 0, 50]
    assert_exact(tempered.filter(x)[:, 1], 1 / (1 + np.exp([1, 2, 1])))
    assert_exact(tempered.smooth(x)[:, 1], 1 / (1 + np.e))
    assert_array_equal(tempered.step_logliks(x), untempered.step_logliks(x))
    assert_array_equal(tempered.viterbi(x), untempered.viterbi(x))


def test_argmax_states_can_form_an_impossible_path_but_viterbi_cannot():
    model = Model.from_dict(
        {
            "states": ["a", "b", "c"],
            "start": [0.4, 0.3, 0.3],
            "transition": [[1, 0, 0], [0, 1, 0], [0, 1, 0]],
            "emissions": STANDARD_NORMAL_EMISSIONS,
        }
    )
    for probabilities in (model.filter([0, 0]), model.smooth([0, 0])):
        source, target = probabilities.argmax(axis=1)
        assert model.transition[source, target] == 0
    assert model.viterbi([0, 0]).tolist() == [0, 0]
    last_step = Filter(model).update_many([0, 0])[-1]
    assert last_step.state == "b"
    assert last_step.viterbi.tolist() == [0, 0]


@pytest.mark.parametrize("state_count", [2, 40])
def test_viterbi_breaks_exact_ties_by_lowest_state_index(state_count):
    """All scores come from identical arithmetic, so rounding cannot affect the result."""
    uniform = np.full(state_count, 1 / state_count)
    model = Model.from_dict(
        {
            "states": list(range(state_count)),
            "start": uniform,
            "transition": np.tile(uniform, (state_count, 1)),
            "emissions": STANDARD_NORMAL_EMISSIONS,
        }
    )
    assert model.viterbi([1, 2, 3]).tolist() == [0, 0, 0]
    assert Filter(model).update_many([1, 2, 3])[-1].viterbi.tolist() == [0, 0, 0]
