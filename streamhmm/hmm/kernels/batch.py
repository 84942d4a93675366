"""The online filter: one step for each reading in a batch from many streams."""

import math
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BackpointerArray, FloatArray, IntArray
from streamhmm.common.jit import inline_kernel, kernel
from streamhmm.hmm.batch_result import BatchResult
from streamhmm.hmm.filter_state import FilterState
from streamhmm.hmm.kernels.backpointers import store_backpointers, trace_path
from streamhmm.hmm.kernels.filter_step import condition, predict, score_paths, write_probabilities
from streamhmm.hmm.kernels.fixed_lag import SmootherState, smooth_fixed_lag
from streamhmm.hmm.kernels.linalg import copy_vector, extend_paths, multiply_vector_matrix
from streamhmm.hmm.kernels.probability import to_log
from streamhmm.hmm.kernels.segments import SegmenterState, emit_segments, may_decide_steps
from streamhmm.hmm.kernels.transitions import TransitionCache, get_log_transition, get_transition


class BatchInput(NamedTuple):
    """N readings."""

    slots: IntArray
    times: FloatArray
    gaps: FloatArray
    """(N,): the seconds since the stream's previous step. Empty selects `default_periods`."""
    log_densities: FloatArray
    """(N, K)"""


class KernelContext(NamedTuple):
    """The parameters and scratch space that all streams of a filter bank share."""

    start_belief: FloatArray
    forecast_matrices: FloatArray
    """(H, K, K): the transition matrix over each forecast horizon."""
    temperature: float
    calibration_bias: FloatArray
    period_seconds: float
    """The length of a period, as transitions.py defines it, or 0 if gaps are ignored."""
    default_periods: float
    """The number of periods in a step that has no gap."""
    is_discrete: bool
    """Whether a gap is rounded to a whole number of periods, at least 1."""
    transitions: TransitionCache
    scratch: FloatArray
    """(SCRATCH_ROW_COUNT, K)"""
    predecessors: BackpointerArray
    """(K,): scratch space for the Viterbi recursion."""


@inline_kernel
def _convert_gap_to_periods(gaps: FloatArray, row: int, context: KernelContext) -> float:
    if not len(gaps) or not context.period_seconds:
        return context.default_periods
    periods = float(gaps[row]) / context.period_seconds if gaps[row] > 0 else 0.0
    return max(float(np.rint(periods)), 1.0) if context.is_discrete else periods


@kernel
def filter_batch(
    context: KernelContext,
    streams: FilterState,
    batch: BatchInput,
    result: BatchResult,
    start_row: int,
    end_row: int,
) -> int:
    """Process the rows from `start_row` to `end_row` of `batch`, and write those rows of `result`.

    Return the first unprocessed row. It is less than `end_row` if the run or segment buffer of
    `result` might overflow.
    """
    transitions = context.transitions
    temperature = context.temperature
    state_count = len(context.start_belief)
    belief_ring_length = streams.beliefs.shape[1]
    lag = belief_ring_length - 1
    window = streams.backpointers.shape[1]
    stores_periods = streams.periods.shape[1] > 0
    segments_enabled = streams.segment_progress.shape[1] > 0
    # These two share memory, because they are never in use at the same time.
    prior = context.scratch[0]
    extended_scores = context.scratch[0]
    run_count = result.run_offsets[start_row]
    segment_count = result.segment_offsets[start_row]

    for row in range(start_row, end_row):
        if run_count + window > len(result.run_states):
            return row
        if segment_count + window >= len(result.segments):
            return row
        slot = batch.slots[row]
        log_density = batch.log_densities[row]
        counters = streams.counters[slot]
        counters.step += 1
        counters.history_length += 1
        step = counters.step
        history_length = counters.history_length
        result.steps[row] = step
        step_times = streams.step_times[slot]
        time_index = step % len(step_times)
        step_times[time_index] = batch.times[row]

        # Filter.
        beliefs = streams.beliefs[slot]
        belief_index = step % belief_ring_length
        periods = _convert_gap_to_periods(batch.gaps, row, context)
        if stores_periods:
            streams.periods[slot, belief_index] = periods
        if history_length == 1:
            copy_vector(context.start_belief, prior)
        else:
            predict(beliefs[belief_index - 1], get_transition(transitions, periods), prior)
        result.logliks[row] = condition(prior, log_density, beliefs[belief_index])
        posterior = result.posteriors[row]
        write_probabilities(beliefs[belief_index], temperature, context.calibration_bias, posterior)
        most_probable_state = 0
        for state in range(state_count):
            if posterior[state] > posterior[most_probable_state]:
                most_probable_state = state
        result.states[row] = most_probable_state

        # Forecast.
        for horizon in range(len(context.forecast_matrices)):
            forecast = result.forecasts[row, horizon]
            multiply_vector_matrix(posterior, context.forecast_matrices[horizon], forecast)

        # Smooth.
        smoothed = result.smoothed[row]
        if lag > 0:
            smoother = SmootherState(
                beliefs=beliefs,
                periods=streams.periods[slot],
                block_matrices=streams.block_matrices[slot],
            )
            full_range = temperature > 1
            smooth_fixed_lag(
                smoother,
                transitions,
                step,
                belief_index,
                history_length,
                full_range,
                smoothed,
                context.scratch,
            )
        if history_length > lag > 0:
            write_probabilities(smoothed, temperature, context.calibration_bias, smoothed)
            result.smoothed_times[row] = step_times[time_index - lag]
        else:
            copy_vector(posterior, smoothed)
            result.smoothed_times[row] = math.nan

        if window:
            # Extend the survivor paths, and trace the best one.
            ring = streams.backpointers[slot]
            ring_index = step % window
            path_scores = streams.path_scores[slot]
            if history_length == 1:
                for state in range(state_count):
                    extended_scores[state] = to_log(context.start_belief[state])
            else:
                log_transition = get_log_transition(transitions, periods)
                extend_paths(path_scores, log_transition, extended_scores, context.predecessors)
                store_backpointers(ring, ring_index, context.predecessors)
            best_state = score_paths(extended_scores, log_density, path_scores)
            run_states = result.run_states[run_count:]
            run_lengths = result.run_lengths[run_count:]
            path_length = min(history_length, window)
            path_run_count = trace_path(
                ring, ring_index, path_length, best_state, run_states, run_lengths
            )
            run_count += path_run_count

            # Emit segments.
            if segments_enabled:
                progress = streams.segment_progress[slot, 0]
                last_run_length = run_lengths[path_run_count - 1]
                if may_decide_steps(progress, step, window, best_state, last_run_length):
                    segmenter = SegmenterState(
                        progress=progress,
                        start_time=streams.segment_start_times[slot],
                        step_times=step_times,
                    )
                    segment_count = emit_segments(
                        segmenter,
                        ring,
                        path_scores,
                        run_states[:path_run_count],
                        run_lengths[:path_run_count],
                        step,
                        history_length,
                        result.segments,
                        segment_count,
                    )
                    for index in range(result.segment_offsets[row], segment_count):
                        result.segments[index].row = row
        result.run_offsets[row + 1] = run_count
        result.segment_offsets[row + 1] = segment_count
    return end_row
