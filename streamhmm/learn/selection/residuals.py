"""Per-state means of the readings, and the autocorrelation of the residuals around them."""

import math

import numpy as np

from streamhmm.common.arrays import FloatArray

_EPSILON = 1e-300


def compute_state_means(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the means (D, K) of `values` (D, N) under the state probabilities `weights` (N, K)."""
    return np.nan_to_num(values) @ weights / (~np.isnan(values) @ weights + _EPSILON)


def compute_effective_sample_ratio(values: FloatArray, weights: FloatArray) -> float:
    """Return the effective sample size divided by N, from the residuals' lag-1 autocorrelation."""
    residuals = np.nan_to_num(values - compute_state_means(values, weights) @ weights.T)
    squares = (residuals**2).sum(axis=1)
    autocorrelations = (residuals[:, 1:] * residuals[:, :-1]).sum(axis=1) / (squares + _EPSILON)
    noise_margin = 2 / math.sqrt(len(weights))
    significant = (autocorrelations[squares > 0] - noise_margin).clip(0)
    if not len(significant):
        return 1.0
    return float(((1 - significant) / (1 + significant)).mean())
