"""Exclusion of extreme values, such as a stray 65535, from the training data."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.hmm.emissions.registry import load_family
from streamhmm.learn.data.scale import measure_scale
from streamhmm.learn.data.sequences import Sequences

# An outlier lies this many trimmed ranges outside the trimmed range.
_MARGIN_IN_RANGES = 3


class CleanedData(NamedTuple):
    columns: list[Column]
    data: Sequences
    notes: list[str]


def exclude_outliers(columns: list[Column], data: Sequences) -> CleanedData:
    """Replace the outliers of location-scale columns with NaN, and measure their scales again."""
    values = data.values.copy()
    cleaned_columns = list(columns)
    notes = []
    label_masks = [data.labels == label for label in np.unique(data.labels)]
    for column in columns:
        if not load_family(column.family).estimator_class.is_location_scale:
            continue
        column_values = values[column.index]
        is_outlier = _find_outliers(column_values, label_masks)
        if is_outlier.any():
            outliers = column_values[is_outlier]
            notes.append(
                f"{column.name}: excluded {len(outliers):,} "
                f"{'outlier' if len(outliers) == 1 else 'outliers'}, such as {outliers[0]:g}."
            )
            column_values[is_outlier] = np.nan
            cleaned_columns[column.index] = replace(column, scale=measure_scale(column_values))
    return CleanedData(cleaned_columns, replace(data, values=values), notes)


def _find_outliers(values: FloatArray, label_masks: list[BoolArray]) -> BoolArray:
    """Trim each label's values separately, so that a rare state is not classed as outliers."""
    low = math.inf
    high = -math.inf
    for label_mask in label_masks:
        sorted_values = np.sort(values[label_mask & ~np.isnan(values)])
        value_count = len(sorted_values)
        if value_count:
            trim_count = min(max(value_count // 1000, 3), value_count // 20)
            low = min(low, sorted_values[trim_count])
            high = max(high, sorted_values[-1 - trim_count])
    margin = _MARGIN_IN_RANGES * (high - low) if high > low else math.inf
    return (values < low - margin) | (values > high + margin)
