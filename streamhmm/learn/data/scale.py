"""The scale of a column, including the floor for a state's standard deviation."""

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.emissions.estimator import ColumnScale

# A value is repeated if it makes up more than this fraction of the column.
_REPEATED_FRACTION = 0.02
# The floors, relative to the column's standard deviation.
_DEFAULT_FLOOR = 0.001
_REPEATED_VALUE_FLOOR = 0.01
_MAX_QUANTIZATION_FLOOR = 0.03
# Two clusters are distinct states if each is left at fewer than this fraction of its steps.
_MAX_EXIT_FRACTION = 0.1
_MIN_CLUSTER_DISTANCE_IN_SDS = 8
_MAX_TESTED_GAP_COUNT = 50


def measure_scale(values: FloatArray) -> ColumnScale:
    present_values = values[~np.isnan(values)]
    sd = float(present_values.std()) or 1.0
    # A state can collapse onto a repeated value, such as the 0 W of a machine that is off.
    levels, counts = np.unique(present_values, return_counts=True)
    repeated_levels = levels[counts > max(_REPEATED_FRACTION * len(present_values), 1)]
    min_sd = sd * (_REPEATED_VALUE_FLOOR if len(repeated_levels) else _DEFAULT_FLOOR)
    if len(repeated_levels) > 2:
        quantization_step = np.diff(repeated_levels).min()
        min_sd = float(np.clip(quantization_step / 2, min_sd, _MAX_QUANTIZATION_FLOOR * sd))
        min_sd = max(min_sd, _measure_quantization_noise(present_values, quantization_step))
    min_sd = _limit_floor_to_cluster_distance(present_values, min_sd)
    return ColumnScale(mean=float(present_values.mean()), sd=sd, min_sd=min_sd)


def _measure_quantization_noise(values: FloatArray, quantization_step: float) -> float:
    """Return the noise of a sensor that flickers between adjacent levels, up to half a level."""
    is_flicker = np.isclose(np.abs(np.diff(values)), quantization_step)
    return float(quantization_step * min(np.sqrt(is_flicker.mean() / 2), 0.5))


def _limit_floor_to_cluster_distance(values: FloatArray, min_sd: float) -> float:
    """Lower `min_sd` if it would merge two close levels, such as off and standby."""
    sorted_values = np.sort(values)
    gaps = np.diff(sorted_values)
    lower_edges = sorted_values[:-1]
    upper_edges = sorted_values[1:]
    lower_bounds = lower_edges - gaps / 2
    upper_bounds = upper_edges + gaps / 2
    ranks = np.arange(1, len(values))
    cluster_sizes = np.minimum(
        ranks - sorted_values.searchsorted(lower_bounds),
        sorted_values.searchsorted(upper_bounds, side="right") - ranks,
    )
    is_candidate = (gaps > 0) & (gaps < _MIN_CLUSTER_DISTANCE_IN_SDS * min_sd)
    is_candidate &= cluster_sizes > max(_REPEATED_FRACTION * len(values), 1 / _MAX_EXIT_FRACTION)
    candidates = np.flatnonzero(is_candidate)
    for index in candidates[gaps[candidates].argsort()][:_MAX_TESTED_GAP_COUNT]:
        is_lower = (lower_bounds[index] <= values) & (values <= lower_edges[index])
        is_upper = (upper_edges[index] <= values) & (values <= upper_bounds[index])
        exit_fractions = [
            (is_member[:-1] & ~is_member[1:]).sum() / is_member.sum()
            for is_member in (is_lower, is_upper)
        ]
        if max(exit_fractions) < _MAX_EXIT_FRACTION:
            return float(gaps[index] / _MIN_CLUSTER_DISTANCE_IN_SDS)
    return min_sd
