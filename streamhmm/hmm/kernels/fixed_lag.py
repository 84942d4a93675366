"""Fixed-lag smoothing over a stream's ring buffer of filtered beliefs.

Smoothing is linear, so one matrix can replace a block of B backward steps. It is computed once,
when the block is complete. A long lag then costs about K + B + lag / B backward steps per reading.
Blocks end at the steps that are multiples of B, independently of how the readings were batched.
"""

import math
from typing import NamedTuple

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import inline_kernel, noinline_kernel
from streamhmm.hmm.kernels.filter_step import accumulate_log_term
from streamhmm.hmm.kernels.linalg import copy_vector
from streamhmm.hmm.kernels.probability import MIN_ACCURATE_SUM, from_log, to_log
from streamhmm.hmm.kernels.smoothing import smooth_backward
from streamhmm.hmm.kernels.transitions import TransitionCache, get_transition

_MIN_BLOCK_COUNT = 6


class SmootherState(NamedTuple):
    """One stream's rows of the FilterState fields with these names."""

    beliefs: FloatArray
    periods: FloatArray
    block_matrices: FloatArray


def count_blocks(state_count: int, lag: int) -> int:
    """Return the number of block matrices to keep, or 0 if blocks would not save time.

    The matrices take no more memory than the beliefs. The result is part of the snapshot format:
    it is the length of `block_matrices`, and it determines which steps each matrix covers.
    """
    block_size = max(state_count, math.isqrt(lag))
    block_count = lag // block_size
    return block_count if block_count >= _MIN_BLOCK_COUNT else 0


@inline_kernel
def smooth_fixed_lag(
    smoother: SmootherState,
    transitions: TransitionCache,
    step: int,
    newest_index: int,
    history_length: int,
    full_range: bool,
    smoothed: FloatArray,
    scratch: FloatArray,
) -> None:
    """Write the belief of step `step - lag` to `smoothed` (K,), if `history_length` exceeds lag.

    It must be called at every step, because it also computes the block matrices.
    """
    lag = len(smoother.beliefs) - 1
    block_count = len(smoother.block_matrices)
    block_size = (lag + block_count - 1) // block_count if block_count else 0
    if block_size and step % block_size == 0 and history_length > block_size:
        matrix = smoother.block_matrices[step // block_size % block_count]
        for end_state in range(len(matrix)):
            row = matrix[end_state]
            for state in range(len(row)):
                row[state] = 1.0 if state == end_state else -math.inf
            _smooth_steps(smoother, transitions, newest_index, block_size, full_range, row, scratch)
    if history_length <= lag:
        return
    copy_vector(smoother.beliefs[newest_index], smoothed)
    distance = 0
    if block_size:
        distance = step % block_size
        _smooth_steps(smoother, transitions, newest_index, distance, full_range, smoothed, scratch)
        block_index = step // block_size % block_count
        while distance + block_size <= lag:
            _smooth_block(smoother.block_matrices[block_index], smoothed, full_range, scratch[0])
            distance += block_size
            block_index -= 1
    start_index = newest_index - distance
    _smooth_steps(smoother, transitions, start_index, lag - distance, full_range, smoothed, scratch)


@noinline_kernel
def _smooth_steps(
    smoother: SmootherState,
    transitions: TransitionCache,
    start_index: int,
    step_count: int,
    full_range: bool,
    smoothed: FloatArray,
    scratch: FloatArray,
) -> None:
    """Move `smoothed` back by `step_count` steps from `start_index`. Negative indexes wrap."""
    for index in range(start_index, start_index - step_count, -1):
        periods = smoother.periods[index] if len(smoother.periods) else 1.0
        transition = get_transition(transitions, periods)
        smooth_backward(smoother.beliefs[index - 1], transition, smoothed, full_range, scratch)


@noinline_kernel
def _smooth_block(
    matrix: FloatArray, smoothed: FloatArray, full_range: bool, product: FloatArray
) -> None:
    """Move `smoothed` back across one block. `product` (K,) is scratch space.

    Row j of `matrix` is the belief at the start of the block, given state j at its end.
    """
    for state in range(len(product)):
        product[state] = 0.0
    for end_state in range(len(matrix)):
        weight = smoothed[end_state]
        if weight > 0:
            for state in range(len(product)):
                product[state] += weight * max(matrix[end_state, state], 0.0)
    for state in range(len(product)):
        if product[state] < MIN_ACCURATE_SUM:
            log_scale = -math.inf
            total = 0.0
            if full_range:
                for end_state in range(len(matrix)):
                    log_term = to_log(smoothed[end_state]) + to_log(matrix[end_state, state])
                    log_scale, total = accumulate_log_term(log_scale, total, log_term)
            product[state] = from_log(log_scale + math.log(total)) if total else -math.inf
    copy_vector(product, smoothed)
