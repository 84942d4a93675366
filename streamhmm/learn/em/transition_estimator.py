"""The M-step for the start distribution and the transition probabilities or rates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.hmm.markov_chain import compute_stationary_distribution
from streamhmm.hmm.spec import MAX_RATE
from streamhmm.learn.data.sequences import INTERVAL_MATRICES, START_MATRIX_INDEX, StepTransitions

MIN_SEQUENCES_TO_LEARN_START = 10
# Counted transitions get the usual pseudocount. Without labels, stay close to maximum likelihood.
SUPERVISED_EXIT_PSEUDOCOUNT = 0.5
UNSUPERVISED_EXIT_PSEUDOCOUNT = 1e-4

_MIN_PROBABILITY = 1e-40
_TAYLOR_TERM_COUNT = 12
_MAX_RATE_ITERATIONS = 200
# The rows of a transition matrix differ by less than this once the chain has mixed.
_MIXING_TOLERANCE = 0.01


class MarkovChain(NamedTuple):
    start: FloatArray
    matrix: FloatArray
    """(K, K): transition probabilities, or in continuous time, rates whose rows sum to 0."""

    def select_states(self, states: IntArray) -> "MarkovChain":
        """Keep only `states`. Transitions to the removed states become self-transitions."""
        matrix = self.matrix[np.ix_(states, states)]
        matrix += np.diag(self.matrix[states].sum(axis=1) - matrix.sum(axis=1))
        return MarkovChain(start=self.start[states] / self.start[states].sum(), matrix=matrix)


class _JumpStatistics(NamedTuple):
    """The sufficient statistics of a continuous-time chain."""

    jump_counts: FloatArray
    seconds_per_state: FloatArray


def build_transition_matrices(chain: MarkovChain, transitions: StepTransitions) -> FloatArray:
    """Return the matrices (G + 1, K, K) that `transitions.matrix_indices` refers to."""
    matrices = np.empty((transitions.matrix_count, *chain.matrix.shape))
    matrices[START_MATRIX_INDEX] = chain.start
    if transitions.intervals is None:
        matrices[INTERVAL_MATRICES] = chain.matrix
    else:
        matrices[INTERVAL_MATRICES] = _compute_exponentials(chain.matrix, transitions.intervals)
    return np.maximum(matrices, _MIN_PROBABILITY, out=matrices)


@dataclass(frozen=True)
class TransitionEstimator:
    exit_pseudocount: float
    """Added to each state's exits, so that no transition gets probability 0."""
    learn_start: bool
    """If False, sequences start in the stationary distribution."""
    allowed_transitions: BoolArray | None = None
    """(K, K). The other transitions get exactly 0, which requires `learn_start`."""

    def estimate_from_counts(
        self, path: IntArray, state_count: int, transitions: StepTransitions
    ) -> MarkovChain:
        """Count the transitions in `path` (N,), assuming no unobserved jumps between steps."""
        counts = _count_transitions(path, state_count, transitions)
        start_counts = counts[START_MATRIX_INDEX].sum(axis=0)
        jump_counts = counts[INTERVAL_MATRICES].sum(axis=0)
        if transitions.intervals is None:
            jump_counts += self._get_cell_pseudocount(state_count)
            return self._build_discrete_chain(start_counts, jump_counts)
        intervals = transitions.intervals.clip(max=transitions.outage_threshold)
        seconds_per_state = intervals @ counts[INTERVAL_MATRICES].sum(axis=2)
        statistics = _JumpStatistics(jump_counts, seconds_per_state)
        return self._build_continuous_chain(start_counts, statistics)

    def estimate_from_path(
        self, path: IntArray, state_count: int, transitions: StepTransitions
    ) -> MarkovChain:
        """Maximise the likelihood of `path` (N,), allowing for unobserved jumps between steps."""
        chain = self.estimate_from_counts(path, state_count, transitions)
        if transitions.intervals is None:
            return chain
        counts = _count_transitions(path, state_count, transitions)
        for _ in range(_MAX_RATE_ITERATIONS):
            previous = chain
            chain = self.run_m_step(previous, counts, transitions)
            if np.allclose(previous.matrix, chain.matrix, rtol=1e-4, atol=0):
                break
        return chain

    def run_m_step(
        self, chain: MarkovChain, counts: FloatArray, transitions: StepTransitions
    ) -> MarkovChain:
        """Re-estimate `chain` from the transition `counts` (G + 1, K, K) expected under it."""
        start_counts = counts[START_MATRIX_INDEX].sum(axis=0)
        if transitions.intervals is not None:
            statistics = _compute_jump_statistics(chain, counts, transitions)
            return self._build_continuous_chain(start_counts, statistics)
        (step_counts,) = counts[INTERVAL_MATRICES]
        jump_counts = step_counts + self._get_cell_pseudocount(len(start_counts))
        if not self.learn_start:
            jump_counts += _compute_start_correction(chain, start_counts)
        return self._build_discrete_chain(start_counts, jump_counts)

    def _remove_forbidden_transitions(self, jump_counts: FloatArray) -> FloatArray:
        if self.allowed_transitions is None:
            return jump_counts
        return np.where(self.allowed_transitions, jump_counts, 0)

    def _get_cell_pseudocount(self, state_count: int) -> float:
        return self.exit_pseudocount / max(state_count - 1, 1)

    def _build_discrete_chain(
        self, start_counts: FloatArray, jump_counts: FloatArray
    ) -> MarkovChain:
        jump_counts = self._remove_forbidden_transitions(jump_counts)
        transition = jump_counts / jump_counts.sum(axis=1, keepdims=True)
        return MarkovChain(start=self._estimate_start(start_counts, transition), matrix=transition)

    def _build_continuous_chain(
        self, start_counts: FloatArray, statistics: _JumpStatistics
    ) -> MarkovChain:
        min_seconds = 1e-6 * statistics.seconds_per_state.sum() or 1.0
        seconds_per_state = np.maximum(statistics.seconds_per_state, min_seconds)
        jump_counts = statistics.jump_counts + self._get_cell_pseudocount(len(start_counts))
        jump_counts = self._remove_forbidden_transitions(jump_counts)
        rates = (jump_counts / seconds_per_state[:, None]).clip(max=MAX_RATE)
        np.fill_diagonal(rates, 0)
        np.fill_diagonal(rates, -rates.sum(axis=1))
        return MarkovChain(start=self._estimate_start(start_counts, rates), matrix=rates)

    def _estimate_start(self, start_counts: FloatArray, matrix: FloatArray) -> FloatArray:
        if self.learn_start:
            weights = start_counts + self._get_cell_pseudocount(len(start_counts))
        else:
            # This reads only the off-diagonal entries, so it is valid for rates too.
            weights = compute_stationary_distribution(matrix).clip(_MIN_PROBABILITY)
        return np.asarray(weights / weights.sum())


def _count_transitions(
    path: IntArray, state_count: int, transitions: StepTransitions
) -> FloatArray:
    shape = (transitions.matrix_count, state_count, state_count)
    cells = np.ravel_multi_index((transitions.matrix_indices, np.roll(path, 1), path), shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape).astype(np.float64)


def _compute_start_correction(chain: MarkovChain, start_counts: FloatArray) -> FloatArray:
    """Express the gradient of the stationary start's likelihood as transition counts (K, K)."""
    coefficients = np.eye(len(start_counts)) - chain.matrix + 1
    gradient = np.linalg.solve(coefficients, start_counts / chain.start)
    return np.asarray(chain.start[:, None] * chain.matrix * (gradient - gradient.min()))


def _compute_jump_statistics(
    chain: MarkovChain, counts: FloatArray, transitions: StepTransitions
) -> _JumpStatistics:
    """Integrate over the unobserved paths between steps, with Van Loan's block matrix."""
    assert transitions.intervals is not None
    state_count = len(chain.start)
    matrices = build_transition_matrices(chain, transitions)
    weights = counts[INTERVAL_MATRICES] / matrices[INTERVAL_MATRICES]
    # An outage that outlasts the chain's memory says nothing about the rates, and the jumps that
    # EM would impute to it outweigh the observed ones.
    has_mixed = np.ptp(matrices[INTERVAL_MATRICES], axis=1).max(axis=1) < _MIXING_TOLERANCE
    is_informative = ~has_mixed | (transitions.intervals <= transitions.outage_threshold)
    weights = weights[is_informative]
    blocks = np.zeros((len(weights), 2 * state_count, 2 * state_count))
    blocks[:, :state_count, :state_count] = chain.matrix.T
    blocks[:, state_count:, state_count:] = chain.matrix.T
    blocks[:, :state_count, state_count:] = weights
    exponentials = _compute_exponentials(blocks, transitions.intervals[is_informative])
    integral = exponentials[:, :state_count, state_count:].sum(axis=0)
    return _JumpStatistics(
        jump_counts=chain.matrix * integral, seconds_per_state=integral.diagonal().copy()
    )


def _compute_exponentials(generators: FloatArray, intervals: FloatArray) -> FloatArray:
    """Return exp(generator * interval) for each interval, by scaling and squaring.

    Shifting the diagonal makes every Taylor term non-negative, which avoids cancellation.
    """
    identity = np.eye(generators.shape[-1])
    max_rate = -generators.diagonal(axis1=-2, axis2=-1).min(initial=0)
    squaring_counts = np.ceil(np.log2(np.maximum(4 * max_rate * intervals, 1))).astype(np.int64)
    scaled_intervals = (intervals / 2.0**squaring_counts)[:, None, None]
    shifted = (generators + max_rate * identity) * scaled_intervals
    result = identity + shifted / _TAYLOR_TERM_COUNT
    for term in range(_TAYLOR_TERM_COUNT - 1, 0, -1):
        result = identity + shifted @ result / term
    result *= np.exp(-max_rate * scaled_intervals)
    for iteration in range(squaring_counts.max(initial=0)):
        needs_squaring = squaring_counts > iteration
        result[needs_squaring] = result[needs_squaring] @ result[needs_squaring]
    return np.asarray(result)
