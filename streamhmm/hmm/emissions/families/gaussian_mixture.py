"""The univariate Gaussian mixture family, for multimodal states. M is the component count."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.emissions.families.discrete import CategoricalDensity
from streamhmm.hmm.emissions.families.gaussian import LOG_SQRT_TAU, GaussianDensity
from streamhmm.hmm.emissions.weighted_sums import compute_moments
from streamhmm.hmm.kernels.filter_step import accumulate_log_term
from streamhmm.hmm.kernels.probability import compute_log
from streamhmm.hmm.markov_chain import normalize_rows
from streamhmm.hmm.parameters import Distribution, PositiveFloat, require_length

MAX_COMPONENTS = 64
_QUADRATURE_RANGE_SDS = 8
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(12)

# Rows of the kernel's parameter array. Each separate argument would add dispatch time.
_MEAN = 0
_SD = 1
_LOG_COEFFICIENT = 2


class GaussianMixtureEstimator(Estimator):
    is_iterative = True
    is_location_scale = True
    max_component_count = 16

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        column = self.columns[0]
        state_count = weights.shape[1]
        is_present = ~np.isnan(values[0])
        values = values[:, is_present]
        weights = weights[is_present]
        if previous is None:
            responsibilities = _split_at_quantiles(values[0], weights, column.component_count)
        else:
            responsibilities = _compute_responsibilities(values, previous)
        component_weights = (responsibilities * weights[:, :, None]).reshape(
            len(weights), state_count * column.component_count
        )
        moments = compute_moments(values[0], component_weights, column.scale)
        total_weight = moments.total_weight.reshape(state_count, -1)
        variance = moments.variance.reshape(state_count, -1)
        return {
            "type": "gaussian_mixture",
            "weights": total_weight / total_weight.sum(axis=1, keepdims=True),
            "mean": moments.mean.reshape(state_count, -1),
            "sd": np.sqrt(variance.clip(column.scale.min_sd**2)),
        }

    def count_parameters(self, state_count: int) -> float:
        return state_count * (3 * self.columns[0].component_count - 1)


def _split_at_quantiles(
    values: FloatArray, weights: FloatArray, component_count: int
) -> FloatArray:
    """Return one-hot responsibilities (N, K, M) that give each component an equal weight."""
    order = values.argsort()
    quantiles = np.empty_like(weights)
    quantiles[order] = weights[order].cumsum(axis=0) / (weights.sum(axis=0) + 1e-9)
    components = (quantiles * component_count).astype(np.int64).clip(max=component_count - 1)
    return np.asarray(np.eye(component_count)[components])


def _compute_responsibilities(values: FloatArray, parameters: Parameters) -> FloatArray:
    """Return each component's posterior probability (N, K, M) within its state."""
    step_count = values.shape[1]
    log_joint = np.tile(np.log(parameters["weights"].ravel()), (step_count, 1))
    components = GaussianDensity(parameters["mean"].ravel(), parameters["sd"].ravel())
    components.add_log_density(values, log_joint)
    log_joint = log_joint.reshape(step_count, *parameters["mean"].shape)
    joint = np.exp(log_joint - log_joint.max(axis=2, keepdims=True))
    return np.asarray(joint / joint.sum(axis=2, keepdims=True))


class GaussianMixture(Emission):
    type: Literal["gaussian_mixture"]
    weights: list[Annotated[Distribution, Field(max_length=MAX_COMPONENTS)]]
    mean: list[list[float]]
    sd: list[list[Annotated[PositiveFloat, Field(le=1e300)]]]

    estimator_class = GaussianMixtureEstimator
    per_state_keys = ("weights", "mean", "sd")
    spread_key = "sd"
    example_parameters = {
        "weights": [[0.7, 0.3], [0.4, 0.6]],
        "mean": [[0, 4], [7, 11]],
        "sd": [[1, 1], [1, 1]],
    }

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        for key in ("mean", "sd"):
            rows = zip(getattr(self, key), self.weights, strict=False)
            for state, (row, weights) in enumerate(rows):
                require_length(row, len(weights), "weight", key, state)
        return self

    def build_density(self, state_count: int) -> Density:
        return GaussianMixtureDensity(
            weights=normalize_rows(_pad_rows(self.weights, fill_value=0)),
            mean=_pad_rows(self.mean, fill_value=0),
            sd=_pad_rows(self.sd, fill_value=1),
        )

    @classmethod
    def build_fitted_density(cls, parameters: Parameters, state_count: int) -> Density:
        return GaussianMixtureDensity(parameters["weights"], parameters["mean"], parameters["sd"])


def _pad_rows(rows: list[list[float]], fill_value: float) -> FloatArray:
    padded = np.full((len(rows), max(map(len, rows))), fill_value, np.float64)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded


class GaussianMixtureDensity(Density):
    def __init__(self, weights: FloatArray, mean: FloatArray, sd: FloatArray) -> None:
        """Each argument is (K, M)."""
        self._weights = weights
        self._mean = mean
        self._sd = sd
        log_coefficient = compute_log(weights) - np.log(sd) - LOG_SQRT_TAU
        self._parameters = np.array([mean, sd, log_coefficient])

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        _add_mixture_log_density(values, self._parameters, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        components = CategoricalDensity(self._weights).sample(path, rng).astype(np.int64)
        return rng.normal(self._mean[path, components], self._sd[path, components], (1, len(path)))

    def get_means(self) -> FloatArray:
        means: FloatArray = (self._weights * self._mean).sum(axis=1)
        return means[None]

    def compute_expected_log_density(self) -> FloatArray:
        expected = np.zeros(len(self._weights))
        for state, component in np.argwhere(self._weights):
            weight = self._weights[state, component]
            expected[state] += weight * self._integrate_log_density(state, component)
        return expected[None]

    def _integrate_log_density(self, state: int, component: int) -> float:
        """Return the state's expected log-density under one component, by Gauss-Legendre.

        An interval is one standard deviation long, or shorter where another component is narrower.
        """
        parameters = self._parameters[:, state : state + 1].copy()
        sd = self._sd[state]
        z_grid = np.arange(-_QUADRATURE_RANGE_SDS, _QUADRATURE_RANGE_SDS + 1)
        with np.errstate(over="ignore"):
            offsets = self._mean[state] - self._mean[state, component]
            edges = (offsets[:, None] + sd[:, None] * z_grid) / sd[component]
        parameters[_MEAN] = offsets
        edges = np.unique(edges.clip(-_QUADRATURE_RANGE_SDS, _QUADRATURE_RANGE_SDS))
        half_widths = np.diff(edges)[:, None] / 2
        z_scores = (edges[:-1, None] + half_widths * (1 + _QUADRATURE_NODES)).ravel()
        log_densities = np.zeros((len(z_scores), 1))
        _add_mixture_log_density(z_scores[None] * sd[component], parameters, log_densities)
        normal_densities = np.exp(-(z_scores**2) / 2 - LOG_SQRT_TAU)
        masses = (half_widths * _QUADRATURE_WEIGHTS).ravel() * normal_densities
        return float(masses @ log_densities.ravel())


@kernel
def _add_mixture_log_density(
    values: FloatArray, parameters: FloatArray, log_densities: FloatArray
) -> None:
    mean = parameters[_MEAN]
    sd = parameters[_SD]
    log_coefficient = parameters[_LOG_COEFFICIENT]
    for step in range(len(log_densities)):
        value = values[0, step]
        if not math.isnan(value):
            for state in range(len(mean)):
                max_term = -math.inf
                scaled_sum = 0.0
                for component in range(mean.shape[1]):
                    z_score = (value - mean[state, component]) / sd[state, component]
                    term = log_coefficient[state, component] - 0.5 * z_score * z_score
                    max_term, scaled_sum = accumulate_log_term(max_term, scaled_sum, term)
                log_densities[step, state] += max_term + math.log(scaled_sum)
