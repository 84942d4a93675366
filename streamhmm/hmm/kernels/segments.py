"""Segments: the complete runs of one state on the Viterbi path, each emitted once.

A step is decided when all survivor paths agree on its state, or forced when it is about to leave
the window. The decided steps that have not been emitted yet are the open segment.
"""

import math
from typing import NamedTuple

from streamhmm.common.arrays import BackpointerArray, FloatArray, IntArray, Record, RecordArray
from streamhmm.common.jit import inline_kernel, kernel
from streamhmm.hmm.kernels.backpointers import MergePoint, find_merge_point


class SegmenterState(NamedTuple):
    """One stream's rows of the FilterState."""

    progress: Record
    """A SEGMENT_PROGRESS record."""
    start_time: FloatArray
    """(1,): the time of the open segment's first step."""
    step_times: FloatArray


@inline_kernel
def may_decide_steps(
    progress: Record, step: int, window: int, last_run_state: int, last_run_length: int
) -> bool:
    """Return whether a segment could end or a step must be forced, given the best path's last run.

    If not, `emit_segments` can be skipped.
    """
    undecided_count = step - progress.decided_step
    has_open_segment = progress.decided_step > progress.emitted_step
    has_left_open_state = has_open_segment and progress.open_state != last_run_state
    return bool(
        undecided_count >= window or undecided_count > last_run_length or has_left_open_state
    )


@kernel
def emit_segments(
    segmenter: SegmenterState,
    ring: BackpointerArray,
    path_scores: FloatArray,
    run_states: IntArray,
    run_lengths: IntArray,
    step: int,
    history_length: int,
    segments: RecordArray,
    segment_count: int,
) -> int:
    """Append the newly complete segments to the first `segment_count`, and return the new count.

    The runs are the best path over the window. A state has a survivor path if its entry in
    `path_scores` (K,) is finite.
    """
    progress = segmenter.progress
    window = len(ring)
    max_distance = min(step - progress.decided_step, history_length - 1)
    merge = _find_common_merge_point(ring, step % window, path_scores, run_states[-1], max_distance)
    agreed_step = step - merge.distance if merge.distance <= max_distance else 0
    forced_step = step - window + 1 if history_length >= window else 0

    run_end_step = step - min(history_length, window)
    for run in range(len(run_states)):
        run_end_step += run_lengths[run]
        decided_step = min(run_end_step, max(agreed_step, forced_step))
        if decided_step > progress.decided_step:
            if _ends_open_segment(merge, agreed_step, progress):
                segment_count = _close_segment(segmenter, segments, segment_count)
            if decided_step > agreed_step:
                progress.forced_step = decided_step
            if progress.open_state != run_states[run]:
                segment_count = _close_segment(segmenter, segments, segment_count)
            _extend_segment(segmenter, run_states[run], decided_step)
    if _ends_open_segment(merge, agreed_step, progress):
        segment_count = _close_segment(segmenter, segments, segment_count)
    return segment_count


@inline_kernel
def _find_common_merge_point(
    ring: BackpointerArray,
    newest_index: int,
    path_scores: FloatArray,
    best_state: int,
    max_distance: int,
) -> MergePoint:
    """Like `find_merge_point`, for all survivor paths."""
    distance = 0
    merge_state = best_state
    ends_run = False
    for state in range(len(path_scores)):
        if state != best_state and path_scores[state] > -math.inf and distance <= max_distance:
            merge = find_merge_point(ring, newest_index, best_state, state, max_distance)
            if merge.distance > distance:
                distance = merge.distance
                merge_state = merge.state
                ends_run = merge.ends_run
            elif merge.distance == distance:
                ends_run &= merge.ends_run
    return MergePoint(distance=distance, state=merge_state, ends_run=ends_run)


@inline_kernel
def _ends_open_segment(merge: MergePoint, agreed_step: int, progress: Record) -> bool:
    """Return whether all survivor paths leave the open segment's state after its last step."""
    return bool(
        merge.ends_run
        and agreed_step == progress.decided_step
        and merge.state == progress.open_state
    )


@inline_kernel
def _extend_segment(segmenter: SegmenterState, state: int, decided_step: int) -> None:
    progress = segmenter.progress
    if progress.decided_step == progress.emitted_step:
        first_index = (progress.decided_step + 1) % len(segmenter.step_times)
        segmenter.start_time[0] = segmenter.step_times[first_index]
    progress.open_state = state
    progress.decided_step = decided_step


@kernel
def _close_segment(segmenter: SegmenterState, segments: RecordArray, segment_count: int) -> int:
    """Append the open segment, if there is one, and return the new `segment_count`."""
    progress = segmenter.progress
    if progress.decided_step == progress.emitted_step:
        return segment_count
    segment = segments[segment_count]
    segment.state = progress.open_state
    segment.first_step = progress.emitted_step + 1
    segment.last_step = progress.decided_step
    # A forced step next to the segment makes its boundary uncertain, so that also counts.
    segment.forced = progress.forced_step >= max(progress.emitted_step, 1)
    segment.start_time = segmenter.start_time[0]
    segment.end_time = segmenter.step_times[progress.decided_step % len(segmenter.step_times)]
    progress.emitted_step = progress.decided_step
    return segment_count + 1
