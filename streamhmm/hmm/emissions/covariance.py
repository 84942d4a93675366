"""State-weighted means and covariance matrices of values that may be missing."""

from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.emissions.estimator import ColumnScale
from streamhmm.hmm.emissions.weighted_sums import MOMENT_PSEUDOCOUNT, compute_moments

_NEGLIGIBLE_WEIGHT = 1e-12
_MIN_CORRELATION_EIGENVALUE = 1e-4


class JointMoments(NamedTuple):
    """`total_weight` is (K,), `mean` is (K, d) and `covariance` is (K, d, d)."""

    total_weight: FloatArray
    mean: FloatArray
    covariance: FloatArray


class _StateMoments(NamedTuple):
    mean: FloatArray
    covariance: FloatArray


def compute_joint_moments(
    values: FloatArray, weights: FloatArray, scales: list[ColumnScale]
) -> JointMoments:
    """Return each state's moments of `values` (d, N) under `weights` (N, K)."""
    feature_count = len(values)
    if feature_count == 1:
        moments = compute_moments(values[0], weights, scales[0])
        return JointMoments(
            total_weight=moments.total_weight,
            mean=moments.mean[:, None],
            covariance=moments.variance[:, None, None],
        )
    column_means = np.array([scale.mean for scale in scales])
    column_sds = np.array([scale.sd for scale in scales])
    offsets = values - column_means[:, None]
    has_missing = np.isnan(offsets).any()
    compute_state_moments = _compute_pairwise_moments if has_missing else _compute_complete_moments
    weights_by_state = weights.T.copy()
    state_count = len(weights_by_state)
    mean = np.empty((state_count, feature_count))
    covariance = np.empty((state_count, feature_count, feature_count))
    for state, state_weights in enumerate(weights_by_state):
        steps = np.flatnonzero(state_weights > _NEGLIGIBLE_WEIGHT)
        state_moments = compute_state_moments(
            offsets.take(steps, axis=1), state_weights[steps], column_sds
        )
        mean[state] = state_moments.mean
        covariance[state] = state_moments.covariance
    return JointMoments(
        total_weight=weights_by_state.sum(axis=1) + MOMENT_PSEUDOCOUNT,
        mean=column_means + mean,
        covariance=covariance,
    )


def _compute_complete_moments(
    offsets: FloatArray, weights: FloatArray, column_sds: FloatArray
) -> _StateMoments:
    total_weight = weights.sum() + MOMENT_PSEUDOCOUNT
    mean = offsets @ weights / total_weight
    scatter = (offsets * weights) @ offsets.T + np.diag(MOMENT_PSEUDOCOUNT * column_sds**2)
    return _StateMoments(mean, covariance=scatter / total_weight - mean * mean[:, None])


def _compute_pairwise_moments(
    offsets: FloatArray, weights: FloatArray, column_sds: FloatArray
) -> _StateMoments:
    """Use all values for a variance, and the steps that have both features for a correlation."""
    is_present = (~np.isnan(offsets)).astype(np.float64)
    total_weight = is_present @ weights + MOMENT_PSEUDOCOUNT
    mean = np.nan_to_num(offsets) @ weights / total_weight
    residuals = np.nan_to_num(offsets - mean[:, None])
    weighted_residuals = residuals * weights
    squares = (weighted_residuals * residuals) @ is_present.T
    squares += MOMENT_PSEUDOCOUNT * column_sds[:, None] ** 2
    correlation = weighted_residuals @ residuals.T / np.sqrt(squares * squares.T)
    np.fill_diagonal(correlation, 1)
    # Pairwise estimates can give a negative eigenvalue. Its magnitude measures the estimation
    # error, so it serves as the floor for all the eigenvalues.
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    correlation = (eigenvectors * eigenvalues.clip(-eigenvalues.min())) @ eigenvectors.T
    sd = np.sqrt(squares.diagonal() / total_weight / correlation.diagonal())
    return _StateMoments(mean, covariance=correlation * sd * sd[:, None])


def regularize_covariance(covariance: FloatArray, scales: list[ColumnScale]) -> FloatArray:
    """Raise `covariance` (K, d, d) to the columns' `min_sd`, and keep it well conditioned."""
    if len(scales) == 1:
        return np.asarray(np.maximum(covariance, scales[0].min_sd ** 2))
    min_sds = np.array([scale.min_sd for scale in scales])
    covariance = _clip_eigenvalues(covariance, units=min_sds, minimum=1.0)
    sds = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    covariance = _clip_eigenvalues(covariance, units=sds, minimum=_MIN_CORRELATION_EIGENVALUE)
    return np.asarray((covariance + covariance.mT) / 2)


def _clip_eigenvalues(covariance: FloatArray, units: FloatArray, minimum: float) -> FloatArray:
    """Raise the eigenvalues to `minimum`, with each feature measured in its entry of `units`."""
    unit_products = units[..., None] * units[..., None, :]
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / unit_products)
    if eigenvalues.min() < minimum:
        scaled_eigenvectors = eigenvectors * eigenvalues.clip(minimum)[:, None]
        return np.asarray(scaled_eigenvectors @ eigenvectors.mT * unit_products)
    return covariance
