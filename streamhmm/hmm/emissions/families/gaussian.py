"""The univariate Gaussian family."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.covariance import compute_joint_moments, regularize_covariance
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.parameters import PerState, PositiveFloat, broadcast_per_state

LOG_SQRT_TAU = math.log(math.tau) / 2

# Rows of the kernel's parameter array. Each separate argument would add dispatch time.
_MEAN = 0
_SD = 1
_LOG_NORMALIZER = 2


@dataclass(frozen=True)
class GaussianEstimator(Estimator):
    pooling: float = 0.0
    """Shrinkage of each state's covariance towards the average. At 1, all states share it."""

    is_location_scale = True

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        moments = compute_joint_moments(values, weights, self.scales)
        covariance = moments.covariance
        if self.pooling:
            average = np.average(covariance, axis=0, weights=moments.total_weight)
            covariance = self.pooling * average + (1 - self.pooling) * covariance
        return self.build_parameters(moments.mean, covariance)

    def build_parameters(self, mean: FloatArray, covariance: FloatArray) -> Parameters:
        """Convert `mean` (K, d) and `covariance` (K, d, d) to the family's fields."""
        variance = regularize_covariance(covariance, self.scales).ravel()
        return {"type": "gaussian", "mean": mean.ravel(), "sd": np.sqrt(variance)}

    def count_parameters(self, state_count: int) -> float:
        feature_count = len(self.columns)
        matrix_count = state_count - self.pooling * (state_count - 1)
        return state_count * feature_count + matrix_count * feature_count * (feature_count + 1) / 2


class Gaussian(Emission):
    type: Literal["gaussian"]
    mean: PerState[float]
    sd: PerState[PositiveFloat]

    estimator_class = GaussianEstimator
    per_state_keys = ("mean", "sd")
    spread_key = "sd"
    example_parameters = {"mean": [0, 4], "sd": [1, 1.5]}

    def build_density(self, state_count: int) -> Density:
        return GaussianDensity(
            mean=broadcast_per_state(self.mean, state_count),
            sd=broadcast_per_state(self.sd, state_count),
        )

    @classmethod
    def build_fitted_density(cls, parameters: Parameters, state_count: int) -> Density:
        return GaussianDensity(parameters["mean"], parameters["sd"])


class GaussianDensity(Density):
    def __init__(self, mean: FloatArray, sd: FloatArray) -> None:
        """`mean` and `sd` are (K,), or (d, K) for several independent features."""
        self._mean = np.atleast_2d(mean)
        self._sd = np.atleast_2d(sd)
        self._log_normalizer = -np.log(self._sd) - LOG_SQRT_TAU
        self._parameters = np.array([self._mean, self._sd, self._log_normalizer])

    def concatenate(self, other: "GaussianDensity") -> "GaussianDensity":
        """Return the density of this one's features followed by those of `other`."""
        return GaussianDensity(
            mean=np.vstack([self._mean, other._mean]), sd=np.vstack([self._sd, other._sd])
        )

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        _add_gaussian_log_density(values, self._parameters, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        return rng.normal(self._mean[:, path], self._sd[:, path])

    def get_means(self) -> FloatArray:
        return self._mean.copy()

    def compute_expected_log_density(self) -> FloatArray:
        return np.asarray(self._log_normalizer - 0.5)


@kernel
def _add_gaussian_log_density(
    values: FloatArray, parameters: FloatArray, log_densities: FloatArray
) -> None:
    for step in range(len(log_densities)):
        for feature in range(len(values)):
            value = values[feature, step]
            mean = parameters[_MEAN, feature]
            sd = parameters[_SD, feature]
            log_normalizer = parameters[_LOG_NORMALIZER, feature]
            step_log_densities = log_densities[step]
            if not math.isnan(value):
                for state in range(len(mean)):
                    z_score = (value - mean[state]) / sd[state]
                    step_log_densities[state] += log_normalizer[state] - 0.5 * z_score * z_score
