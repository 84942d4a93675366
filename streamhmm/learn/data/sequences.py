"""Training data as arrays, with any number of sequences concatenated."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.learn.data.time_gaps import compute_outage_threshold

UNLABELLED = -1
# The layout of the transition matrices: one for sequence starts, then one per distinct interval.
START_MATRIX_INDEX = 0
INTERVAL_MATRICES = slice(1, None)

_SUBSAMPLE_SEGMENT_COUNT = 30
_MAX_EXACT_INTERVALS = 256
_INTERVAL_TOLERANCE = 0.02


def find_sequence_slices(is_sequence_start: BoolArray) -> list[slice]:
    bounds = [*np.flatnonzero(is_sequence_start).tolist(), len(is_sequence_start)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


class StepTransitions(NamedTuple):
    """Which transition matrix leads to each step."""

    matrix_indices: IntArray
    """(N,): `START_MATRIX_INDEX`, or 1 + the index in `intervals` of the gap before the step."""
    intervals: FloatArray | None
    """(G,): the distinct gaps in seconds. None in discrete time, where G is 1."""
    outage_threshold: float = np.inf
    """Longer intervals are outages."""

    @property
    def matrix_count(self) -> int:
        return 2 if self.intervals is None else len(self.intervals) + 1


@dataclass(frozen=True)
class Sequences:
    values: FloatArray
    """The encoded readings (D, N)."""
    is_sequence_start: BoolArray
    labels: IntArray
    """Each step's state index, or `UNLABELLED`."""
    gaps: FloatArray | None = None
    """The seconds before each step, in continuous time only."""

    def __len__(self) -> int:
        return len(self.is_sequence_start)

    def select_steps(self, steps: IntArray) -> "Sequences":
        """Keep the ascending indices `steps`. A new sequence starts after each omitted range."""
        follows_omission = np.diff(steps, prepend=-2) != 1
        return Sequences(
            values=self.values.take(steps, axis=1),
            is_sequence_start=self.is_sequence_start[steps] | follows_omission,
            labels=self.labels[steps],
            gaps=None if self.gaps is None else self.gaps[steps],
        )

    def get_sequence_slices(self) -> list[slice]:
        return find_sequence_slices(self.is_sequence_start)

    def subsample(self, max_steps: int) -> "Sequences":
        """Keep contiguous segments, evenly spaced over the labelled steps if there are any."""
        if len(self) <= max_steps:
            return self
        anchors = self.labelled_steps if len(self.labelled_steps) else np.arange(len(self))
        positions = np.linspace(0, len(anchors), _SUBSAMPLE_SEGMENT_COUNT, endpoint=False)
        segment_starts = anchors[positions.astype(np.int64)]
        segment_length = max_steps // _SUBSAMPLE_SEGMENT_COUNT
        steps = np.unique(segment_starts[:, None] + np.arange(segment_length))
        return self.select_steps(steps[steps < len(self)])

    @cached_property
    def labelled_steps(self) -> IntArray:
        return np.flatnonzero(self.labels != UNLABELLED)

    @property
    def is_fully_labelled(self) -> bool:
        return len(self.labelled_steps) == len(self)

    @cached_property
    def transitions(self) -> StepTransitions:
        has_predecessor = ~self.is_sequence_start
        matrix_indices = has_predecessor.astype(np.int64)
        if self.gaps is None:
            return StepTransitions(matrix_indices, intervals=None)
        gaps = self.gaps[has_predecessor]
        # Rows with equal timestamps may have different labels, which a gap of 0 would rule out.
        gaps = np.maximum(gaps, 1e-6 * np.median(gaps[gaps > 0]) if gaps.any() else 1.0)
        intervals, interval_indices = np.unique(gaps, return_inverse=True)
        # Each interval costs a matrix exponential per iteration, so similar ones are merged.
        if len(intervals) > _MAX_EXACT_INTERVALS:
            bins = np.log(gaps) // _INTERVAL_TOLERANCE
            interval_indices = np.unique_inverse(bins).inverse_indices
            intervals = np.bincount(interval_indices, gaps) / np.bincount(interval_indices)
        matrix_indices[has_predecessor] += interval_indices
        return StepTransitions(matrix_indices, intervals, compute_outage_threshold(gaps))
