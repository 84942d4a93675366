"""Kernels for the state-weighted sums that estimators need."""

import math
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.emissions.estimator import ColumnScale

# A state with no weight gets the mean and variance of the whole column.
MOMENT_PSEUDOCOUNT = 1e-9


class Moments(NamedTuple):
    """The weighted moments (K,) of one feature."""

    total_weight: FloatArray
    mean: FloatArray
    variance: FloatArray


def compute_moments(values: FloatArray, weights: FloatArray, scale: ColumnScale) -> Moments:
    """Return each state's moments of `values` (N,) under `weights` (N, K), skipping NaNs."""
    state_count = weights.shape[1]
    total_weight = np.empty(state_count)
    mean = np.empty(state_count)
    variance = np.empty(state_count)
    _write_moments(values, weights, scale.mean, scale.sd, total_weight, mean, variance)
    return Moments(total_weight, mean, variance)


@kernel
def _write_moments(
    values: FloatArray,
    weights: FloatArray,
    column_mean: float,
    column_sd: float,
    total_weight: FloatArray,
    mean: FloatArray,
    variance: FloatArray,
) -> None:
    """Accumulate offsets from `column_mean`, which avoids cancellation in the variance."""
    state_count = weights.shape[1]
    for state in range(state_count):
        total_weight[state] = MOMENT_PSEUDOCOUNT
        mean[state] = 0.0
        variance[state] = MOMENT_PSEUDOCOUNT * column_sd * column_sd
    for step in range(len(values)):
        offset = values[step] - column_mean
        if not math.isnan(offset):
            for state in range(state_count):
                weight = weights[step, state]
                total_weight[state] += weight
                mean[state] += weight * offset
                variance[state] += weight * offset * offset
    for state in range(state_count):
        offset = mean[state] / total_weight[state]
        mean[state] = column_mean + offset
        variance[state] = variance[state] / total_weight[state] - offset * offset


def sum_weights_by_group(groups: IntArray, weights: FloatArray, group_count: int) -> FloatArray:
    """Sum the rows of `weights` (N, K) by their index in `groups` (N,): (group_count, K)."""
    totals = np.zeros((group_count, weights.shape[1]))
    _add_weights_by_group(groups, weights, totals)
    return totals


@kernel
def _add_weights_by_group(groups: IntArray, weights: FloatArray, totals: FloatArray) -> None:
    for step in range(len(groups)):
        for state in range(weights.shape[1]):
            totals[groups[step], state] += weights[step, state]
