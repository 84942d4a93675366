"""The outputs of a filter bank for one batch of readings."""

from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray, RecordArray, make_record_dtype

SEGMENT = make_record_dtype(
    row=int,  # the reading that completed the segment
    state=int,
    first_step=int,
    last_step=int,
    start_time=float,
    end_time=float,
    forced=bool,
)


class BatchResult(NamedTuple):
    """One row for each of N readings, with K states and H forecast horizons.

    A row has a variable number of runs and segments. Those of all rows are concatenated, and
    `offsets[row]:offsets[row + 1]` is the slice that belongs to a row.
    """

    steps: IntArray
    """(N,): the step number within the stream, from 1."""
    states: IntArray
    """(N,): the state with the highest posterior probability."""
    logliks: FloatArray
    """(N,): NaN if no reachable state can emit the reading."""
    posteriors: FloatArray
    """(N, K)"""
    forecasts: FloatArray
    """(N, H, K)"""
    smoothed: FloatArray
    """(N, K): the smoothed probabilities of `lag` steps earlier, if `smoothed_times` is not NaN."""
    smoothed_times: FloatArray
    """(N,): the time of the smoothed step, or NaN if there is none."""
    run_offsets: IntArray
    """(N + 1,)"""
    run_states: IntArray
    """With `run_lengths`, each row's Viterbi window in run-length encoding, oldest run first."""
    run_lengths: IntArray
    segment_offsets: IntArray
    """(N + 1,)"""
    segments: RecordArray
    """The SEGMENT records that each row completed, oldest first."""

    def get_viterbi_path(self, row: int) -> IntArray:
        """Return the Viterbi window of `row`, with one state per step."""
        runs = slice(self.run_offsets.item(row), self.run_offsets.item(row + 1))
        return self.run_states[runs].repeat(self.run_lengths[runs])

    def get_segments(self, row: int) -> RecordArray:
        return self.segments[self.segment_offsets.item(row) : self.segment_offsets.item(row + 1)]

    def select_rows(self, rows: IntArray) -> "BatchResult":
        """Return a copy of `rows`, without their segments."""
        old_starts = self.run_offsets[rows]
        run_counts = self.run_offsets[rows + 1] - old_starts
        run_offsets = np.zeros(len(rows) + 1, np.int64)
        run_counts.cumsum(out=run_offsets[1:])
        runs = np.arange(run_offsets[-1]) + np.repeat(old_starts - run_offsets[:-1], run_counts)
        return BatchResult(
            steps=self.steps[rows],
            states=self.states[rows],
            logliks=self.logliks[rows],
            posteriors=self.posteriors[rows],
            forecasts=self.forecasts[rows],
            smoothed=self.smoothed[rows],
            smoothed_times=self.smoothed_times[rows],
            run_offsets=run_offsets,
            run_states=self.run_states[runs],
            run_lengths=self.run_lengths[runs],
            segment_offsets=np.zeros(len(rows) + 1, np.int64),
            segments=self.segments[:0],
        )
