"""The per-stream state of a filter bank.

Snapshots store these arrays, so their names, shapes and meanings are part of the snapshot format.
So are the belief encoding in kernels/probability.py, the constants in kernels/backpointers.py and
`count_blocks` in kernels/fixed_lag.py.
"""

from typing import NamedTuple

from streamhmm.common.arrays import (
    BackpointerArray,
    FloatArray,
    IntArray,
    RecordArray,
    make_record_dtype,
)

STEP_COUNTERS = make_record_dtype(
    step=int,  # the number of the latest step, from 1
    history_length=int,  # the steps written to the ring buffers; a migration resets it
)
SEGMENT_PROGRESS = make_record_dtype(
    emitted_step=int,  # the last step of the last emitted segment
    decided_step=int,  # the last step whose state is final
    open_state=int,  # the state of the steps after `emitted_step`, up to `decided_step`
    forced_step=int,  # the last step that was decided before the survivor paths agreed
)


class FilterState(NamedTuple):
    """Arrays whose first axis is the slot. A slot of all zeros is a new stream.

    The shapes below omit that axis. A ring buffer holds step `s` at index `s % length`. An array
    for a disabled output has length 0.
    """

    counters: RecordArray
    """(): a STEP_COUNTERS record."""
    beliefs: FloatArray
    """(lag + 1, K): a ring buffer of filtered beliefs."""
    periods: FloatArray
    """(lag + 1,): a ring buffer of the periods before each step, if the filter uses time."""
    block_matrices: FloatArray
    """(blocks, K, K): a ring buffer with the fixed-lag smoother's matrix for each block."""
    step_times: FloatArray
    """A ring buffer of the time of each step, which covers both the lag and the window."""
    path_scores: FloatArray
    """(K,): the log-probability of each survivor path, relative to the best."""
    backpointers: BackpointerArray
    """(window, K): a ring buffer of Viterbi backpointers."""
    segment_progress: RecordArray
    """(1,): a SEGMENT_PROGRESS record."""
    segment_start_times: FloatArray
    """(1,): the time of the open segment's first step."""


def read_ring(ring: FloatArray, slots: IntArray | int, steps: IntArray) -> FloatArray:
    """Return a copy of the entries for `steps` in a ring buffer field of FilterState."""
    entries: FloatArray = ring[slots, steps % ring.shape[1]]
    return entries


def write_ring(ring: FloatArray, slots: IntArray, steps: IntArray, entries: FloatArray) -> None:
    ring[slots, steps % ring.shape[1]] = entries
