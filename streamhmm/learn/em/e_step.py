"""Forward and forward-backward passes over the training data.

Step n is reached through `matrices[matrix_indices[n]]`; see `StepTransitions`. Every row of the
start matrix is the start distribution, so one pass covers all sequences. No matrix entry is 0.
"""

import math
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import inline_kernel, kernel
from streamhmm.hmm.kernels.filter_step import condition_scaled, predict
from streamhmm.hmm.kernels.linalg import compute_dot_product, copy_vector, multiply_vector_matrix
from streamhmm.learn.data.sequences import START_MATRIX_INDEX, Sequences

_MAX_UNROLLED_STATES = 6
_RESCALE_THRESHOLD = 1e-100
# Keeps the exponentials out of the subnormal range, where arithmetic is slow.
_MIN_LOG_RATIO = -400


class Expectations(NamedTuple):
    loglik: float
    posteriors: FloatArray
    """The smoothed state probabilities (N, K)."""
    transition_counts: FloatArray
    """The expected number of transitions (G + 1, K, K) through each matrix."""


def clamp_to_labels(log_densities: FloatArray, data: Sequences) -> None:
    """Rule out every state but the label at each labelled step of `log_densities` (N, K)."""
    steps = data.labelled_steps
    if len(steps):
        labels = data.labels[steps]
        label_log_densities = log_densities[steps, labels]
        log_densities[steps] = -np.inf
        log_densities[steps, labels] = label_log_densities


def filter_in_place(
    matrices: FloatArray, matrix_indices: IntArray, log_densities: FloatArray
) -> None:
    """Overwrite `log_densities` (N, K) with filtered beliefs, whose tails a temperature needs."""
    state_count = log_densities.shape[1]
    prior = np.full(state_count, 1 / state_count)
    _run_filter(matrices, matrix_indices, log_densities, prior, prior.copy())


@kernel
def _run_filter(
    matrices: FloatArray,
    matrix_indices: IntArray,
    log_densities: FloatArray,
    prior: FloatArray,
    posterior: FloatArray,
) -> None:
    for step in range(len(log_densities)):
        predict(posterior, matrices[matrix_indices[step]], prior)
        condition_scaled(prior, log_densities[step], posterior)
        copy_vector(posterior, log_densities[step])


def run_forward_backward(
    matrices: FloatArray, matrix_indices: IntArray, log_densities: FloatArray
) -> Expectations:
    """Run the E-step, overwriting `log_densities` (N, K).

    Every state is always reachable, so scaled probabilities do not underflow, and numpy can
    compute all the exponentials in one call.
    """
    log_scale = _subtract_row_maxima(log_densities)
    densities = np.exp(log_densities, out=log_densities)
    state_count = densities.shape[1]
    posteriors = np.empty_like(densities)
    gradients = np.zeros(matrices.shape)
    unrolled_states = (0,) * state_count if state_count <= _MAX_UNROLLED_STATES else ()
    scaled_loglik = _run_scaled_passes(
        unrolled_states,
        matrices,
        matrix_indices,
        densities,
        posteriors,
        gradients,
        np.ones(state_count),
        np.empty(state_count),
    )
    return Expectations(
        loglik=log_scale + scaled_loglik,
        posteriors=posteriors,
        transition_counts=gradients * matrices,
    )


@kernel
def _subtract_row_maxima(log_densities: FloatArray) -> float:
    """Return the sum of the maxima. A reading that is impossible in every state is ignored."""
    total = 0.0
    for step in range(len(log_densities)):
        maximum = log_densities[step, 0]
        for state in range(1, log_densities.shape[1]):
            log_density = log_densities[step, state]
            maximum = log_density if log_density > maximum else maximum
        if maximum > -math.inf:
            total += maximum
        for state in range(log_densities.shape[1]):
            log_ratio = log_densities[step, state] - maximum if maximum > -math.inf else 0.0
            log_densities[step, state] = log_ratio if log_ratio > _MIN_LOG_RATIO else _MIN_LOG_RATIO
    return total


@kernel
def _run_scaled_passes(
    unrolled_states: tuple[int, ...],
    matrices: FloatArray,
    matrix_indices: IntArray,
    densities: FloatArray,
    posteriors: FloatArray,
    gradients: FloatArray,
    backward: FloatArray,
    scratch: FloatArray,
) -> float:
    """Return the log-likelihood, and add its derivatives by `matrices` to `gradients`.

    `unrolled_states` is empty or has length K. A tuple's length is a compile-time constant, which
    lets numba unroll the loops. `backward` must start as ones.
    """
    state_count = len(unrolled_states) or posteriors.shape[1]
    loglik = 0.0
    likelihood = 1.0

    prior = scratch
    copy_vector(matrices[START_MATRIX_INDEX, 0], prior)
    for step in range(len(posteriors)):
        if step and len(unrolled_states):
            matrix_index = matrix_indices[step]
            for target in range(state_count):
                predicted = 0.0
                for source in range(state_count):
                    probability = matrices[matrix_index, source, target]
                    predicted += posteriors[step - 1, source] * probability
                prior[target] = predicted
        elif step:
            multiply_vector_matrix(posteriors[step - 1], matrices[matrix_indices[step]], prior)
        step_likelihood = _compute_unrolled_dot(unrolled_states, prior, densities[step])
        scale = 1 / step_likelihood
        for state in range(state_count):
            densities[step, state] *= scale
            posteriors[step, state] = prior[state] * densities[step, state]
        likelihood *= step_likelihood
        if likelihood < _RESCALE_THRESHOLD:
            loglik += math.log(likelihood)
            likelihood = 1.0

    message = scratch
    for step in range(len(posteriors) - 1, -1, -1):
        matrix = matrices[matrix_indices[step]]
        gradient = gradients[matrix_indices[step]]
        for state in range(state_count):
            message[state] = densities[step, state] * backward[state]
            posteriors[step, state] *= backward[state]
        for source in range(state_count):
            backward[source] = _compute_unrolled_dot(unrolled_states, matrix[source], message)
            filtered = posteriors[step - 1, source] if step else 1 / state_count
            for target in range(state_count):
                gradient[source, target] += filtered * message[target]
    return loglik + math.log(likelihood)


@inline_kernel
def _compute_unrolled_dot(
    unrolled_states: tuple[int, ...], left: FloatArray, right: FloatArray
) -> float:
    if not len(unrolled_states):
        return compute_dot_product(left, right)
    total: float = left[0] * right[0]
    for state in range(1, len(unrolled_states)):
        total += left[state] * right[state]
    return total
