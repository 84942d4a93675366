"""The multivariate Gaussian and Student-t families, which share one density implementation."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import FieldError
from streamhmm.common.jit import inline_kernel, kernel
from streamhmm.common.schema import Name
from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.covariance import regularize_covariance
from streamhmm.hmm.emissions.estimator import Parameters
from streamhmm.hmm.emissions.families.gaussian import LOG_SQRT_TAU, GaussianEstimator
from streamhmm.hmm.emissions.families.student_t import (
    DegreesOfFreedom,
    StudentTEstimator,
    compute_expected_tail,
    compute_log_normalizer,
    compute_log_tail,
)
from streamhmm.hmm.features import Feature
from streamhmm.hmm.parameters import PerState, broadcast_per_state, require_length

_MARGINAL_CACHE_BYTES = 16 * 2**20
# Multiplies a reading whose squared distance would overflow.
_OVERFLOW_SCALE = 2.0**-600
_EXAMPLE_MEANS = [[0, 0], [4, -3]]
_EXAMPLE_MATRICES = [[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 1]]]


class MultivariateGaussianEstimator(GaussianEstimator):
    is_multivariate = True

    def build_parameters(self, mean: FloatArray, covariance: FloatArray) -> Parameters:
        return {
            "type": "multivariate_gaussian",
            "features": [column.name for column in self.columns],
            "mean": mean,
            "covariance": regularize_covariance(covariance, self.scales),
        }


class MultivariateStudentTEstimator(StudentTEstimator):
    is_multivariate = True

    def build_parameters(
        self, mean: FloatArray, scale_matrix: FloatArray, df: FloatArray | float
    ) -> Parameters:
        return {
            "type": "multivariate_student_t",
            "features": [column.name for column in self.columns],
            "mean": mean,
            "scale": regularize_covariance(scale_matrix, self.scales),
            "df": df,
        }

    def _build_gaussian_density(self, parameters: Parameters, variance_factor: int) -> Density:
        covariance = regularize_covariance(variance_factor * parameters["scale"], self.scales)
        return MultivariateDensity(parameters["mean"], covariance)


class MultivariateEmission(Emission):
    features: list[Name] = Field(min_length=1)
    mean: list[list[float]]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        feature_count = len(self.features)
        matrix_key = self.spread_key
        assert matrix_key is not None
        for state, mean in enumerate(self.mean):
            require_length(mean, feature_count, "feature", "mean", state)
        for state, matrix in enumerate(getattr(self, matrix_key)):
            require_length(matrix, feature_count, "feature", matrix_key, state)
            for row_index, row in enumerate(matrix):
                require_length(row, feature_count, "feature", matrix_key, state, row_index)
            _check_covariance(np.array(matrix), matrix_key, state)
        return self

    def describe_features(self, name: str, states: Sequence[str]) -> list[Feature]:
        return [Feature(feature) for feature in self.features]


class MultivariateGaussian(MultivariateEmission):
    type: Literal["multivariate_gaussian"]
    covariance: list[list[list[float]]]

    estimator_class = MultivariateGaussianEstimator
    per_state_keys = ("mean", "covariance")
    spread_key = "covariance"
    example_parameters = {
        "features": ["x", "y"],
        "mean": _EXAMPLE_MEANS,
        "covariance": _EXAMPLE_MATRICES,
    }

    def build_density(self, state_count: int) -> Density:
        return MultivariateDensity(np.array(self.mean), np.array(self.covariance))


class MultivariateStudentT(MultivariateEmission):
    type: Literal["multivariate_student_t"]
    scale: list[list[list[float]]]
    df: PerState[DegreesOfFreedom]

    estimator_class = MultivariateStudentTEstimator
    per_state_keys = ("mean", "scale", "df")
    spread_key = "scale"
    example_parameters = {
        "features": ["u", "v"],
        "mean": _EXAMPLE_MEANS,
        "scale": _EXAMPLE_MATRICES,
        "df": [5, 5],
    }

    def build_density(self, state_count: int) -> Density:
        df = broadcast_per_state(self.df, state_count)
        return MultivariateDensity(np.array(self.mean), np.array(self.scale), df)


def _check_covariance(matrix: FloatArray, key: str, state: int) -> None:
    with np.errstate(all="ignore"):
        sd = np.sqrt(matrix.diagonal())
        correlation = matrix / sd / sd[:, None]
    if np.isfinite(correlation).all():
        if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
            raise FieldError("is not symmetric: entry [i][j] must equal entry [j][i]", key, state)
        if np.linalg.eigvalsh(correlation).min() > 1e-13:
            return
    raise FieldError(
        "is not positive definite: variances must be greater than 0, and no feature may be a "
        "linear combination of the others",
        key,
        state,
    )


class _Marginal(NamedTuple):
    """The distribution of d of the features: shapes (K, d), (K, d, d) and (K,)."""

    mean: FloatArray
    cholesky_factor: FloatArray
    log_normalizer: FloatArray


class MultivariateDensity(Density):
    def __init__(
        self, mean: FloatArray, covariance: FloatArray, df: FloatArray | None = None
    ) -> None:
        """With `df` (K,), this is a Student-t and `covariance` holds its scale matrices."""
        self._df = np.empty(0) if df is None else df
        self._mean = mean
        self._covariance = covariance
        cache_size = 1 + _MARGINAL_CACHE_BYTES // (covariance.nbytes + 1024)
        self._get_marginal = lru_cache(cache_size)(self._compute_marginal)
        self._joint = self._compute_marginal(np.ones(mean.shape[1], bool).tobytes())

    def _compute_marginal(self, feature_mask: bytes) -> _Marginal:
        features = np.flatnonzero(np.frombuffer(feature_mask, bool))
        cholesky_factor = np.linalg.cholesky(self._covariance[:, features[:, None], features])
        half_log_determinant = np.log(cholesky_factor.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return _Marginal(
            mean=self._mean.take(features, axis=1),
            cholesky_factor=np.ascontiguousarray(cholesky_factor),
            log_normalizer=self._compute_unit_log_normalizer(len(features)) - half_log_determinant,
        )

    def _compute_unit_log_normalizer(self, dimension: int) -> FloatArray:
        """Return the log-density at the mode, for an identity covariance."""
        if len(self._df):
            return np.array([compute_log_normalizer(df, dimension) for df in self._df])
        return np.array([-dimension * LOG_SQRT_TAU])

    def _compute_unit_expected_log_density(self, dimension: int) -> FloatArray:
        if len(self._df):
            tails = [compute_expected_tail(df, dimension) for df in self._df]
        else:
            tails = [dimension / 2]
        return self._compute_unit_log_normalizer(dimension) - np.array(tails, np.float64)

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        scratch = np.empty(len(values))
        joint = self._joint
        skipped_count = _add_complete_log_density(
            values,
            joint.mean,
            joint.cholesky_factor,
            joint.log_normalizer,
            self._df,
            log_densities,
            scratch,
        )
        if skipped_count:
            self._add_marginal_log_density(values, log_densities, scratch)

    def _add_marginal_log_density(
        self, values: FloatArray, log_densities: FloatArray, scratch: FloatArray
    ) -> None:
        """Handle the steps with some values missing, grouped by which features are present."""
        is_present = ~np.isnan(values.T)
        steps_by_mask: dict[bytes, list[int]] = {}
        for step in np.flatnonzero(is_present.any(axis=1) & ~is_present.all(axis=1)).tolist():
            steps_by_mask.setdefault(is_present[step].tobytes(), []).append(step)
        for feature_mask, steps in steps_by_mask.items():
            marginal = self._get_marginal(feature_mask)
            group_values = np.ascontiguousarray(values[np.ix_(is_present[steps[0]], steps)])
            group_densities = log_densities[steps]
            _add_complete_log_density(
                group_values,
                marginal.mean,
                marginal.cholesky_factor,
                marginal.log_normalizer,
                self._df,
                group_densities,
                scratch,
            )
            log_densities[steps] = group_densities

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        values = rng.standard_normal((len(path), self._mean.shape[1]))
        if len(self._df):
            values /= np.sqrt(rng.chisquare(self._df[path]) / self._df[path])[:, None]
        for state, cholesky_factor in enumerate(self._joint.cholesky_factor):
            in_state = path == state
            values[in_state] = self._mean[state] + values[in_state] @ cholesky_factor.T
        return values.T

    def get_means(self) -> FloatArray:
        return self._mean.T.copy()

    def compute_expected_log_density(self) -> FloatArray:
        dimensions = range(self._mean.shape[1] + 1)
        cumulative = [self._compute_unit_expected_log_density(size) for size in dimensions]
        conditional_sds = self._joint.cholesky_factor.diagonal(axis1=1, axis2=2)
        return np.asarray(np.diff(cumulative, axis=0) - np.log(conditional_sds).T)


@inline_kernel
def _compute_squared_distance(
    values: FloatArray,
    step: int,
    mean: FloatArray,
    cholesky_factor: FloatArray,
    scale: float,
    whitened: FloatArray,
) -> float:
    """Return the squared Mahalanobis distance of one reading, times `scale` squared."""
    squared_distance = 0.0
    for feature in range(len(values)):
        residual = values[feature, step] * scale - mean[feature] * scale
        for earlier_feature in range(feature):
            residual -= cholesky_factor[feature, earlier_feature] * whitened[earlier_feature]
        whitened[feature] = residual / cholesky_factor[feature, feature]
        squared_distance += whitened[feature] * whitened[feature]
    return squared_distance if squared_distance < math.inf else math.inf


@kernel
def _add_complete_log_density(
    values: FloatArray,
    mean: FloatArray,
    cholesky_factor: FloatArray,
    log_normalizer: FloatArray,
    df: FloatArray,
    log_densities: FloatArray,
    scratch: FloatArray,
) -> int:
    """Add the log-density of each step that has no NaN. Return the number of skipped steps."""
    skipped_count = 0
    for step in range(len(log_densities)):
        is_complete = True
        for feature in range(len(values)):
            is_complete &= not math.isnan(values[feature, step])
        if not is_complete:
            skipped_count += 1
            continue
        for state in range(len(mean)):
            squared_distance = _compute_squared_distance(
                values, step, mean[state], cholesky_factor[state], 1.0, scratch
            )
            if not len(df):
                log_densities[step, state] += log_normalizer[state] - squared_distance / 2
                continue
            scale = 1.0
            if squared_distance == math.inf:  # the Student-t log-density is still finite
                scale = _OVERFLOW_SCALE
                squared_distance = _compute_squared_distance(
                    values, step, mean[state], cholesky_factor[state], scale, scratch
                )
            log_tail = compute_log_tail(math.sqrt(squared_distance), scale, df[state])
            exponent = (df[state] + len(values)) / 2
            log_densities[step, state] += log_normalizer[state] - exponent * log_tail
    return skipped_count
