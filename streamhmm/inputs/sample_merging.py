"""Joining samples that each hold some of the signals, as a list of named values gives them."""

import math
from collections import defaultdict

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, TIME_COLUMN
from streamhmm.inputs.timestamps import INVALID_TIMESTAMP


def merge_samples(samples: FloatArray) -> FloatArray:
    """Join the samples of equal time, and drop the empty ones.

    At each time, the first values of all signals form one sample, the second values another, and
    so on. Samples without a time count as simultaneous.
    """
    is_sent = ~np.isnan(samples[:, FIRST_SIGNAL_COLUMN:])
    row_indices, signal_indices = np.nonzero(is_sent)
    times = samples[:, TIME_COLUMN].tolist()
    value_counts: defaultdict[tuple[float | None, int], int] = defaultdict(int)
    merged_indices: dict[tuple[float | None, int], int] = {}
    target_indices = []
    for row_index, signal_index in zip(row_indices.tolist(), signal_indices.tolist(), strict=True):
        time = None if math.isnan(times[row_index]) else times[row_index]
        occurrence = value_counts[time, signal_index]
        value_counts[time, signal_index] += 1
        target_indices.append(merged_indices.setdefault((time, occurrence), len(merged_indices)))

    merged = np.full((len(merged_indices), samples.shape[1]), math.nan)
    columns = FIRST_SIGNAL_COLUMN + signal_indices
    merged[target_indices, columns] = samples[row_indices, columns]
    merged[target_indices, TIME_COLUMN] = samples[row_indices, TIME_COLUMN]
    return merged


def sort_samples(samples: FloatArray) -> FloatArray:
    """Return `samples` in order of device time, if all their timestamps are valid."""
    times = samples[:, TIME_COLUMN]
    if (times[1:] < times[:-1]).any() and times.min() > INVALID_TIMESTAMP:
        return samples[times.argsort(kind="stable")]
    return samples
