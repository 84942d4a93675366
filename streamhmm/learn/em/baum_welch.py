"""The Baum-Welch algorithm, with each labelled step clamped to its label."""

from dataclasses import dataclass, replace

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.emissions.registry import load_family
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.em.e_step import Expectations, clamp_to_labels, run_forward_backward
from streamhmm.learn.em.transition_estimator import (
    MarkovChain,
    TransitionEstimator,
    build_transition_matrices,
)

MAX_ITERATIONS = 500
_LOGLIK_TOLERANCE_PER_STEP = 1e-7


@dataclass(frozen=True)
class ModelEstimate:
    """The parameters of a model during fitting, with one entry of `emissions` per estimator."""

    chain: MarkovChain
    estimators: list[Estimator]
    emissions: list[Parameters]
    loglik: float = -np.inf
    """The log-likelihood in the E-step that led to these parameters."""
    converged: bool = False

    @property
    def state_count(self) -> int:
        return len(self.chain.start)

    def count_parameters(self) -> float:
        state_count = self.state_count
        emission_counts = [estimator.count_parameters(state_count) for estimator in self.estimators]
        return state_count * (state_count - 1) + sum(emission_counts)

    def select_states(self, states: IntArray) -> "ModelEstimate":
        """Return the estimate with only `states`, in that order."""
        emissions = [_select_rows(parameters, states) for parameters in self.emissions]
        return replace(self, chain=self.chain.select_states(states), emissions=emissions)

    def compute_log_densities(
        self, values: FloatArray, emission_index: int | None = None
    ) -> FloatArray:
        """Return the log-densities (N, K) of `values` (D, N), under one emission or all."""
        log_densities = np.zeros((values.shape[1], self.state_count))
        for index in range(len(self.emissions)) if emission_index is None else [emission_index]:
            parameters = self.emissions[index]
            family = load_family(parameters["type"])
            density = family.build_fitted_density(parameters, self.state_count)
            density.add_log_density(values[self.estimators[index].value_index], log_densities)
        return log_densities


def _select_rows(parameters: Parameters, states: IntArray) -> Parameters:
    return {
        key: value[states] if isinstance(value, np.ndarray) else value
        for key, value in parameters.items()
    }


def fit_emissions(
    estimators: list[Estimator], values: FloatArray, weights: FloatArray, iteration_count: int = 60
) -> list[Parameters]:
    """Estimate the emissions for fixed state probabilities `weights` (N, K)."""
    emissions = []
    for estimator in estimators:
        emission_values = values[estimator.value_index]
        parameters = estimator.estimate(emission_values, weights, previous=None)
        if estimator.is_iterative:
            for _ in range(iteration_count - 1):
                parameters = estimator.estimate(emission_values, weights, previous=parameters)
        emissions.append(parameters)
    return emissions


def run_e_step(estimate: ModelEstimate, data: Sequences) -> Expectations:
    log_densities = estimate.compute_log_densities(data.values)
    clamp_to_labels(log_densities, data)
    matrices = build_transition_matrices(estimate.chain, data.transitions)
    return run_forward_backward(matrices, data.transitions.matrix_indices, log_densities)


def run_em_iteration(
    estimate: ModelEstimate, data: Sequences, transition_estimator: TransitionEstimator
) -> ModelEstimate:
    expectations = run_e_step(estimate, data)
    emissions = [
        estimator.estimate(data.values[estimator.value_index], expectations.posteriors, previous)
        for estimator, previous in zip(estimate.estimators, estimate.emissions, strict=True)
    ]
    chain = transition_estimator.run_m_step(
        estimate.chain, expectations.transition_counts, data.transitions
    )
    loglik_change = abs(expectations.loglik - estimate.loglik)
    return ModelEstimate(
        chain=chain,
        estimators=estimate.estimators,
        emissions=emissions,
        loglik=expectations.loglik,
        converged=loglik_change < _LOGLIK_TOLERANCE_PER_STEP * len(data),
    )


def run_em(
    estimate: ModelEstimate,
    data: Sequences,
    transition_estimator: TransitionEstimator,
    max_iterations: int = MAX_ITERATIONS,
) -> ModelEstimate:
    for _ in range(max_iterations):
        estimate = run_em_iteration(estimate, data, transition_estimator)
        if estimate.converged:
            break
    return estimate
