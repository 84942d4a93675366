"""The univariate Student-t family, whose heavy tails limit the influence of outliers."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import inline_kernel, kernel
from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.covariance import compute_joint_moments, regularize_covariance
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.emissions.families.gaussian import (
    LOG_SQRT_TAU,
    GaussianDensity,
    GaussianEstimator,
)
from streamhmm.hmm.parameters import PerState, PositiveFloat, broadcast_per_state

DegreesOfFreedom = Annotated[float, Field(ge=0.1)]

_INITIAL_DF = 8.0
_MIN_FITTED_DF = 1.0
_MAX_FITTED_DF = 200.0
_LOG_DF_STEP = 0.1
# From this argument on, log-gamma and digamma are evaluated by their asymptotic series.
_ASYMPTOTIC_THRESHOLD = 1000

# Rows of the kernel's parameter array. Each separate argument would add dispatch time.
_MEAN = 0
_SCALE = 1
_DF = 2
_LOG_NORMALIZER = 3


class StudentTEstimator(Estimator):
    """Maximum likelihood by EM, including the degrees of freedom."""

    is_iterative = True
    is_location_scale = True

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        if previous is None:
            moments = compute_joint_moments(values, weights, self.scales)
            initial_df = np.full(len(moments.mean), _INITIAL_DF)
            return self.build_parameters(moments.mean, moments.covariance, initial_df)
        present_counts = (~np.isnan(values)).sum(axis=0)
        weights = weights * (present_counts > 0)[:, None]
        squared_distances = self._compute_squared_distances(values, present_counts, previous)
        df = _update_df(
            previous["df"],
            squared_distances,
            present_counts,
            weights,
            # A shared df assigns an outlier to the nearer state, not to the heavier-tailed one.
            is_shared=self.columns[0].is_family_suggested,
        )
        precisions = (df + present_counts[:, None]) / (df + squared_distances)
        # Normalising by the sum of these products reaches the same optimum in fewer iterations.
        moments = compute_joint_moments(values, weights * precisions, self.scales)
        return self.build_parameters(moments.mean, moments.covariance, df)

    def build_parameters(
        self, mean: FloatArray, scale_matrix: FloatArray, df: FloatArray | float
    ) -> Parameters:
        """Convert `mean` (K, d), `scale_matrix` (K, d, d) and `df` to the family's fields."""
        squared_scale = regularize_covariance(scale_matrix, self.scales).ravel()
        scale = np.sqrt(squared_scale)
        return {"type": "student_t", "mean": mean.ravel(), "scale": scale, "df": df}

    def count_parameters(self, state_count: int) -> float:
        return GaussianEstimator(self.columns).count_parameters(state_count) + state_count

    def _build_gaussian_density(self, parameters: Parameters, variance_factor: int) -> Density:
        """Return the Gaussian whose covariance is `variance_factor` times the scale matrix."""
        variance = variance_factor * parameters["scale"] ** 2
        sd = np.sqrt(regularize_covariance(variance, self.scales))
        return GaussianDensity(parameters["mean"], sd)

    def _compute_squared_distances(
        self, values: FloatArray, present_counts: IntArray, parameters: Parameters
    ) -> FloatArray:
        """Return the squared Mahalanobis distances (N, K) over the features that are present.

        Doubling a Gaussian's covariance halves that distance, so two log-densities determine it.
        """
        shape = (values.shape[1], len(parameters["mean"]))
        narrow_log_densities = np.zeros(shape)
        wide_log_densities = np.zeros(shape)
        self._build_gaussian_density(parameters, 1).add_log_density(values, narrow_log_densities)
        self._build_gaussian_density(parameters, 2).add_log_density(values, wide_log_densities)
        log_ratios = wide_log_densities - narrow_log_densities
        return np.asarray((4 * log_ratios + 2 * math.log(2) * present_counts[:, None]).clip(0))


def _update_df(
    df: FloatArray,
    squared_distances: FloatArray,
    present_counts: IntArray,
    weights: FloatArray,
    is_shared: bool,
) -> FloatArray:
    """Take one bounded Newton step on log(df), with derivatives by finite differences."""
    lgamma = np.vectorize(math.lgamma)
    dimensions = np.unique(present_counts)[:, None]
    weights_by_dimension = (present_counts == dimensions) @ weights

    def compute_loglik(df: FloatArray) -> FloatArray:
        log_gamma_ratios = lgamma((df + dimensions) / 2) - lgamma(df / 2)
        log_normalizers = log_gamma_ratios - dimensions / 2 * np.log(df)
        tails = (df + present_counts[:, None]) / 2 * np.log1p(squared_distances / df)
        logliks: FloatArray = (weights_by_dimension * log_normalizers).sum(axis=0)
        logliks -= (weights * tails).sum(axis=0)
        return logliks.sum(keepdims=True) if is_shared else logliks

    lower_loglik = compute_loglik(df * math.exp(-_LOG_DF_STEP))
    upper_loglik = compute_loglik(df * math.exp(_LOG_DF_STEP))
    curvature = np.maximum(2 * compute_loglik(df) - lower_loglik - upper_loglik, 1e-12)
    log_change = (_LOG_DF_STEP * (upper_loglik - lower_loglik) / 2 / curvature).clip(-1, 1)
    return np.asarray((df * np.exp(log_change)).clip(_MIN_FITTED_DF, _MAX_FITTED_DF))


class StudentT(Emission):
    type: Literal["student_t"]
    mean: PerState[float]
    scale: PerState[PositiveFloat]
    df: PerState[DegreesOfFreedom]

    estimator_class = StudentTEstimator
    per_state_keys = ("mean", "scale", "df")
    spread_key = "scale"
    example_parameters = {"mean": [0, 4], "scale": [1, 1.5], "df": [5, 5]}

    def build_density(self, state_count: int) -> Density:
        return StudentTDensity(
            mean=broadcast_per_state(self.mean, state_count),
            scale=broadcast_per_state(self.scale, state_count),
            df=broadcast_per_state(self.df, state_count),
        )


class StudentTDensity(Density):
    def __init__(self, mean: FloatArray, scale: FloatArray, df: FloatArray) -> None:
        self._mean = mean
        self._scale = scale
        self._df = df
        unit_normalizers = [compute_log_normalizer(state_df, dimension=1) for state_df in df]
        self._log_normalizer = np.array(unit_normalizers) - np.log(scale)
        self._parameters = np.array([mean, scale, df, self._log_normalizer])

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        _add_student_t_log_density(values, self._parameters, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        standard_draws = rng.standard_t(self._df[path], (1, len(path)))
        return np.asarray(self._mean[path] + self._scale[path] * standard_draws)

    def get_means(self) -> FloatArray:
        return self._mean[None].copy()

    def compute_expected_log_density(self) -> FloatArray:
        tails = [compute_expected_tail(state_df, dimension=1) for state_df in self._df]
        return np.asarray(self._log_normalizer - np.array([tails], np.float64))


def compute_log_normalizer(df: float, dimension: int) -> float:
    """Return the log-density at the mode of a Student-t with unit scale."""
    half_df = df / 2
    half_dimension = dimension / 2
    half_sum = half_df + half_dimension
    if half_df < _ASYMPTOTIC_THRESHOLD:
        log_gamma_ratio = math.lgamma(half_sum) - math.lgamma(half_df)
        return log_gamma_ratio - half_dimension * math.log(df * math.pi)
    # Stirling's series, because subtracting the two log-gammas would lose precision.
    leading_term = (half_sum - 0.5) * math.log1p(half_dimension / half_df) - half_dimension
    return leading_term + (1 / half_sum - 1 / half_df) / 12 - dimension * LOG_SQRT_TAU


def compute_expected_tail(df: float, dimension: int) -> float:
    """Return the log-density at the mode minus the expected log-density."""
    half_df = df / 2
    shift = dimension / 2
    # digamma(half_df + shift) - digamma(half_df): by the recurrence, then the asymptotic series.
    arguments = half_df + np.arange(_ASYMPTOTIC_THRESHOLD)
    limit = half_df + _ASYMPTOTIC_THRESHOLD
    difference = (shift / arguments / (arguments + shift)).sum() + math.log1p(shift / limit)
    difference += shift / limit / (limit + shift) / 2 + (limit**-2 - (limit + shift) ** -2) / 12
    return float((half_df + shift) * difference)


@inline_kernel
def compute_log_tail(distance: float, scale: float, df: float) -> float:
    """Return ln(1 + (distance / scale)^2 / df), which is finite even if the square overflows."""
    log_tail = math.log1p((distance / scale) ** 2 / df)
    if math.isinf(log_tail):
        return 2 * (math.log(abs(distance)) - math.log(scale)) - math.log(df)
    return log_tail


@kernel
def _add_student_t_log_density(
    values: FloatArray, parameters: FloatArray, log_densities: FloatArray
) -> None:
    mean = parameters[_MEAN]
    scale = parameters[_SCALE]
    df = parameters[_DF]
    log_normalizer = parameters[_LOG_NORMALIZER]
    for step in range(len(log_densities)):
        value = values[0, step]
        if not math.isnan(value):
            for state in range(len(mean)):
                log_tail = compute_log_tail(value - mean[state], scale[state], df[state])
                log_densities[step, state] += log_normalizer[state] - (df[state] + 1) / 2 * log_tail
