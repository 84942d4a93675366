"""Run-length-encoded Viterbi backpointers: the survivor path into each state, over a window.

A ring buffer (window, K) has a uint16 entry for each step and state. If the survivor path entered
the state at that step, the entry is the previous state. Otherwise it is SELF_TRANSITION_BASE plus
the number of consecutive self-transitions, so tracing a path takes one lookup per run, whatever
the window's length. Negative ring indexes wrap.
"""

from typing import NamedTuple

from streamhmm.common.arrays import BackpointerArray, IntArray
from streamhmm.common.jit import inline_kernel

# Both constants are part of the snapshot format, so changing one needs a migration. They are
# deliberately not derived from the limits in common/limits.py. Their sum must fit in a uint16.
SELF_TRANSITION_BASE = 1024
"""Entries below this are state indexes, so it must be at least MAX_STATES."""
MAX_SELF_TRANSITION_COUNT = 10_000
"""The stored count saturates here, so it must be at least MAX_WINDOW."""


class MergePoint(NamedTuple):
    """The latest step at which survivor paths are in the same state."""

    distance: int
    """The number of steps back from the newest. It exceeds `max_distance` if there is none."""
    state: int
    ends_run: bool
    """Whether every path leaves `state` in the next step."""


@inline_kernel
def store_backpointers(
    ring: BackpointerArray, newest_index: int, predecessors: BackpointerArray
) -> None:
    """Encode `predecessors` (K,), the previous state of each survivor path, in the newest row."""
    for state in range(len(predecessors)):
        previous_count = _count_self_transitions(ring, newest_index - 1, state)
        encoded_run = SELF_TRANSITION_BASE + min(previous_count + 1, MAX_SELF_TRANSITION_COUNT)
        is_self_transition = predecessors[state] == state
        ring[newest_index, state] = encoded_run if is_self_transition else predecessors[state]


@inline_kernel
def _count_self_transitions(ring: BackpointerArray, index: int, state: int) -> int:
    """Return how many steps the survivor path had already been in `state` before step `index`."""
    return max(int(ring[index, state]) - SELF_TRANSITION_BASE, 0)


@inline_kernel
def _get_predecessor(ring: BackpointerArray, index: int, state: int) -> int:
    return state if ring[index, state] >= SELF_TRANSITION_BASE else int(ring[index, state])


@inline_kernel
def trace_path(
    ring: BackpointerArray,
    newest_index: int,
    step_count: int,
    state: int,
    run_states: IntArray,
    run_lengths: IntArray,
) -> int:
    """Write the last `step_count` steps of the path into `state` as runs, oldest first.

    Return the number of runs.
    """
    run_count = 0
    index = newest_index
    while True:
        run_length = min(_count_self_transitions(ring, index, state) + 1, step_count)
        run_states[run_count] = state
        run_lengths[run_count] = run_length
        run_count += 1
        step_count -= run_length
        if not step_count:
            break
        index -= run_length
        state = _get_predecessor(ring, index + 1, state)
    for left in range(run_count // 2):
        right = run_count - 1 - left
        _swap_entries(run_states, left, right)
        _swap_entries(run_lengths, left, right)
    return run_count


@inline_kernel
def _swap_entries(array: IntArray, left: int, right: int) -> None:
    left_value = array[left]
    array[left] = array[right]
    array[right] = left_value


@inline_kernel
def find_merge_point(
    ring: BackpointerArray, newest_index: int, state: int, other_state: int, max_distance: int
) -> MergePoint:
    """Trace the paths into two states back until they merge, for at most `max_distance` steps."""
    distance = 0
    while True:
        index = newest_index - distance
        distance += min(
            _count_self_transitions(ring, index, state),
            _count_self_transitions(ring, index, other_state),
        )
        if distance >= max_distance:
            break
        predecessor = _get_predecessor(ring, newest_index - distance, state)
        other_predecessor = _get_predecessor(ring, newest_index - distance, other_state)
        distance += 1
        if predecessor == other_predecessor:
            ends_run = predecessor != state and predecessor != other_state
            return MergePoint(distance=distance, state=predecessor, ends_run=ends_run)
        if distance >= max_distance:
            break
        state = predecessor
        other_state = other_predecessor
    return MergePoint(distance=max_distance + 1, state=state, ends_run=False)
