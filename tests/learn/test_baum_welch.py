"""The E-step and the M-step, compared with enumeration, scipy and hmmlearn."""

from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.special import softmax

from streamhmm import fit
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.learn.data.scale import measure_scale
from streamhmm.learn.data.sequences import (
    INTERVAL_MATRICES,
    START_MATRIX_INDEX,
    UNLABELLED,
    Sequences,
    StepTransitions,
)
from streamhmm.learn.em.baum_welch import ModelEstimate, fit_emissions, run_em_iteration
from streamhmm.learn.em.e_step import run_forward_backward
from streamhmm.learn.em.estimators import create_estimators
from streamhmm.learn.em.transition_estimator import (
    MarkovChain,
    TransitionEstimator,
    build_transition_matrices,
)
from tests.learn.simulated import simulate_path, simulate_timed_path


@pytest.mark.parametrize(("state_count", "step_count"), [(2, 7), (3, 6), (7, 4)])
def test_e_step_equals_enumeration_of_all_paths(state_count, step_count):
    rng = np.random.default_rng(state_count)
    matrices = rng.dirichlet(np.ones(state_count), (3, state_count))
    matrices[START_MATRIX_INDEX] = matrices[START_MATRIX_INDEX, 0]
    matrix_indices = np.array([0, 1, 0, 2, 2, 1, 1])[:step_count]
    log_densities = rng.normal(-500, 3, (step_count, state_count))
    steps = np.arange(step_count)
    paths = np.array(list(product(range(state_count), repeat=step_count)))
    previous_states = np.roll(paths, 1, axis=1)
    log_transitions = np.log(matrices[matrix_indices, previous_states, paths])
    log_joint = (log_transitions + log_densities[steps, paths]).sum(axis=1)
    path_probabilities = softmax(log_joint)[:, None]
    expected_posteriors = np.zeros((step_count, state_count))
    expected_counts = np.zeros_like(matrices)
    np.add.at(expected_posteriors, (steps, paths), path_probabilities)
    np.add.at(expected_counts, (matrix_indices, previous_states, paths), path_probabilities)

    result = run_forward_backward(matrices, matrix_indices, log_densities.copy())

    assert result.loglik == pytest.approx(np.logaddexp.reduce(log_joint), abs=1e-9)
    assert_allclose(result.posteriors, expected_posteriors, atol=1e-12)
    counts = result.transition_counts
    assert_allclose(counts[INTERVAL_MATRICES], expected_counts[INTERVAL_MATRICES], atol=1e-12)
    expected_start_counts = expected_counts[START_MATRIX_INDEX].sum(axis=0)
    assert_allclose(counts[START_MATRIX_INDEX].sum(axis=0), expected_start_counts, atol=1e-12)


def test_em_iterations_match_hmmlearn_on_several_sequences():
    rng = np.random.default_rng(1)
    path = simulate_path(rng, 900, [[0.9, 0.1], [0.2, 0.8]])
    values = rng.normal(path * np.array([[1.5], [-1]]))
    data = Sequences(
        values, is_sequence_start=np.arange(900) % 100 == 0, labels=np.full(900, UNLABELLED)
    )
    columns = [
        Column(
            name=name,
            requested_name=name,
            index=index,
            family="multivariate_gaussian",
            scale=measure_scale(values[index]),
        )
        for index, name in enumerate(["x", "y"])
    ]
    estimators = create_estimators(columns)
    (initial_emission,) = fit_emissions(estimators, values, np.eye(2)[path] + 0.5)
    chain = MarkovChain(start=np.full(2, 0.5), matrix=np.array([[0.6, 0.4], [0.3, 0.7]]))
    estimate = ModelEstimate(chain, estimators, [initial_emission])
    transition_estimator = TransitionEstimator(exit_pseudocount=1e-12, learn_start=True)
    reference = GaussianHMM(2, "full", n_iter=5, tol=-np.inf, init_params="", covars_prior=0)
    reference.startprob_ = chain.start
    reference.transmat_ = chain.matrix
    reference.means_ = initial_emission["mean"]
    reference.covars_ = initial_emission["covariance"]

    reference.fit(values.T, [100] * 9)
    for _ in range(5):
        estimate = run_em_iteration(estimate, data, transition_estimator)

    (emission,) = estimate.emissions
    assert estimate.loglik == pytest.approx(reference.monitor_.history[-1], abs=1e-6)
    assert_allclose(estimate.chain.start, reference.startprob_, atol=1e-8)
    assert_allclose(estimate.chain.matrix, reference.transmat_, atol=1e-8)
    assert_allclose(emission["mean"], reference.means_, atol=1e-8)
    assert_allclose(emission["covariance"], reference.covars_, atol=1e-8)


def test_transition_matrices_match_the_scipy_matrix_exponential():
    rates = np.array([[-5.0, 5, 0], [1e-4, -2e-4, 1e-4], [0.01, 0, -0.01]])
    intervals = np.array([1e-3, 1, 60, 1e6])
    matrices = build_transition_matrices(
        MarkovChain(start=np.full(3, 1 / 3), matrix=rates),
        StepTransitions(matrix_indices=np.arange(5), intervals=intervals),
    )
    assert_allclose(matrices[INTERVAL_MATRICES], expm(rates * intervals[:, None, None]), rtol=1e-6)


def test_default_start_is_stationary_under_the_estimated_rates():
    rng = np.random.default_rng(3)
    rates = [[-2, 2, 0], [0.1, -0.3, 0.2], [1, 0, -1]]
    path, times = simulate_timed_path(rng, 500, rates, mean_gap=0.5)
    data = Sequences(
        values=np.empty((0, 500)),
        is_sequence_start=np.arange(500) == 0,
        labels=path,
        gaps=np.diff(times, prepend=0),
    )
    estimator = TransitionEstimator(exit_pseudocount=0.5, learn_start=False)
    chain = estimator.estimate_from_counts(path, 3, data.transitions)
    assert chain.start.sum() == pytest.approx(1)
    assert_allclose(chain.start @ chain.matrix, 0, atol=1e-12)


def test_labelled_rates_maximise_the_likelihood_despite_unobserved_jumps():
    rng = np.random.default_rng(2)
    path, times = simulate_timed_path(rng, 4000, [[-0.1, 0.1], [0.3, -0.3]], mean_gap=2)
    gaps = np.diff(times)
    has_changed = np.diff(path) != 0

    def compute_negative_loglik(log_rates):
        up_rate, down_rate = np.exp(log_rates)
        total_rate = up_rate + down_rate
        exit_rates = np.where(path[:-1] == 0, up_rate, down_rate)
        change_probabilities = exit_rates * -np.expm1(-total_rate * gaps) / total_rate
        return -np.log(np.where(has_changed, change_probabilities, 1 - change_probabilities)).sum()

    expected = np.exp(minimize(compute_negative_loglik, [-2, -2], method="Nelder-Mead").x)
    data = {"time": times, "x": rng.normal(path), "state": path}
    rates = fit(data, ["x"], label="state", time="time").model.rates
    assert_allclose([rates[0, 1], rates[1, 0]], expected, rtol=0.01)
    # Counting the observed changes would underestimate the true 0.15 jumps per second.
    assert has_changed.sum() / times[-1] < 0.8 * 0.15
