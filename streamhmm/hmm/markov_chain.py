"""Properties of a Markov chain that do not depend on readings, and path sampling."""

import math

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.common.jit import kernel

_MAX_SQUARING_COUNT = 62
_CONVERGENCE_TOLERANCE = 1e-13


def normalize_rows(rows: object) -> FloatArray:
    """Return a copy of `rows` that sums to 1 along the last axis."""
    array = np.array(rows, dtype=np.float64)
    array /= array.sum(axis=-1, keepdims=True)
    return array


def compute_reachability(transition: FloatArray) -> BoolArray:
    """Return whether each column's state is reachable from each row's state."""
    is_reachable = (transition > 0) | np.eye(len(transition), dtype=bool)
    for _ in range(len(transition).bit_length()):
        adjacency = is_reachable.astype(np.float32)
        is_reachable = adjacency @ adjacency > 0
    return is_reachable


def compute_matrix_power(transition: FloatArray, exponent: int) -> FloatArray:
    """Return `transition ** exponent`. Renormalizing each product bounds the rounding error."""
    result = np.eye(len(transition))
    square = transition
    while exponent:
        if exponent & 1:
            result = normalize_rows(result @ square)
        exponent >>= 1
        square = normalize_rows(square @ square)
    return result


def compute_stationary_distribution(transition: FloatArray) -> FloatArray:
    """Return the stationary distribution of an irreducible chain.

    It uses the state reduction of Grassmann, Taksar and Heyman, which has no subtraction and so
    stays accurate when exit probabilities are tiny.
    """
    state_count = len(transition)
    reduced = transition.copy()
    exit_probabilities = np.ones(state_count)
    for state in range(state_count - 1, 0, -1):
        exit_probabilities[state] = max(reduced[state, :state].sum(), math.ulp(0))
        exit_distribution = reduced[state, :state] / exit_probabilities[state]
        reduced[:state, :state] += np.outer(reduced[:state, state], exit_distribution)
    distribution = np.ones(state_count)
    for state in range(1, state_count):
        inflow = distribution[:state] @ reduced[:state, state]
        total_flow = inflow + exit_probabilities[state]
        distribution[:state] *= exit_probabilities[state] / total_flow
        distribution[state] = inflow / total_flow
    return distribution


def compute_limiting_distribution(start: FloatArray, transition: FloatArray) -> FloatArray:
    """Return the limit of the time-averaged state distribution from `start`, for any chain."""
    # The lazy chain has the same limit, and is aperiodic.
    power = (transition + np.eye(len(start))) / 2
    for _ in range(_MAX_SQUARING_COUNT):
        previous_power = power
        power = normalize_rows(power @ power)
        # Only a relative tolerance notices a tiny probability that is still growing.
        if np.allclose(power, previous_power, rtol=_CONVERGENCE_TOLERANCE, atol=0):
            break
    return start @ power


def compute_mean_dwell_times(transition: FloatArray) -> FloatArray:
    """Return each state's mean dwell time in steps; inf for an absorbing state."""
    off_diagonal = np.where(np.eye(len(transition), dtype=bool), 0, transition)
    exit_probabilities: FloatArray = off_diagonal.sum(axis=1)
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / exit_probabilities


def compute_hitting_times(transition: FloatArray, is_target: BoolArray) -> FloatArray:
    """Return the expected steps (K,) until a target state; inf if it may never be entered."""
    absorbing_chain = np.where(is_target[:, None], np.eye(len(transition)), transition)
    is_reachable = compute_reachability(absorbing_chain)
    is_trap = ~is_reachable[:, is_target].any(axis=1)
    is_finite = ~is_reachable[:, is_trap].any(axis=1) & ~is_target
    # Summing the exits avoids the cancellation in 1 - transition[i, i].
    generator = np.where(np.eye(len(transition), dtype=bool), 0, -transition)
    np.fill_diagonal(generator, -generator.sum(axis=1))
    steps = np.where(is_target, 0, np.inf)
    steps[is_finite] = np.linalg.solve(
        generator[np.ix_(is_finite, is_finite)], np.ones(is_finite.sum())
    )
    return steps


def compute_cdf(rows: FloatArray) -> FloatArray:
    """Return the cumulative distribution of each row. It ends at exactly 1."""
    cdf = rows.cumsum(axis=-1)
    cdf /= cdf[..., -1:].copy()
    return cdf


def sample_path(
    start: FloatArray, transition: FloatArray, step_count: int, rng: np.random.Generator
) -> IntArray:
    path = np.empty(step_count, np.int64)
    _invert_cdfs(compute_cdf(start), compute_cdf(transition), rng.random(step_count), path)
    return path


@kernel
def _invert_cdfs(
    start_cdf: FloatArray, transition_cdfs: FloatArray, uniform_samples: FloatArray, path: IntArray
) -> None:
    """Fill `path` by inverse transform sampling."""
    cdf = start_cdf
    for step in range(len(path)):
        state = 0
        while uniform_samples[step] >= cdf[state]:
            state += 1
        path[step] = state
        cdf = transition_cdfs[state]
