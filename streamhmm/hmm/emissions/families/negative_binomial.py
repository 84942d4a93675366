"""The zero-inflated negative binomial family, for counts that vary more than Poisson counts."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.emissions.base import Density
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.emissions.families.poisson import CountEmission
from streamhmm.hmm.emissions.weighted_sums import sum_weights_by_group
from streamhmm.hmm.features import CountFeature
from streamhmm.hmm.parameters import PerState, broadcast_per_state

# Keeps a fitted mean above 0, so that the first event cannot rule a state out.
_EVENT_PSEUDOCOUNT = 0.5
_INITIAL_ZERO_INFLATION = 0.5
_MAX_ZERO_INFLATION = 0.999
_SHAPE_GRID = np.geomspace(0.1, 1000, 81)
_ENTROPY_SAMPLE_COUNT = 20_000


class NegativeBinomialEstimator(Estimator):
    """EM over whether each zero is an extra one, with a grid search for the shape."""

    feature_class = CountFeature
    is_iterative = True

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        is_present = ~np.isnan(values[0])
        # Working on a histogram makes the grid search independent of the step count.
        counts, indices = np.unique(np.append(values[0, is_present], 0), return_inverse=True)
        histogram = sum_weights_by_group(indices[:-1], weights[is_present], len(counts))
        total_weights = histogram.sum(axis=0) + _EVENT_PSEUDOCOUNT
        extra_zero_weights = histogram[0] * _compute_extra_zero_fractions(previous)
        histogram[0] -= extra_zero_weights
        mean = np.maximum(counts @ histogram, _EVENT_PSEUDOCOUNT) / (
            histogram.sum(axis=0) + _EVENT_PSEUDOCOUNT
        )
        shape = [
            _search_shape(counts, count_weights, state_mean)
            for count_weights, state_mean in zip(histogram.T, mean, strict=True)
        ]
        return {
            "type": "negative_binomial",
            "mean": mean,
            "shape": np.array(shape),
            "zero_inflation": (extra_zero_weights / total_weights).clip(max=_MAX_ZERO_INFLATION),
            "round": self.columns[0].is_family_suggested,
        }

    def count_parameters(self, state_count: int) -> float:
        return 3 * state_count


def _compute_extra_zero_fractions(previous: Parameters | None) -> FloatArray | float:
    if previous is None:
        return _INITIAL_ZERO_INFLATION
    inflation = previous["zero_inflation"]
    shape = previous["shape"]
    zero_probability = (shape / (shape + previous["mean"])) ** shape
    return np.asarray(
        inflation / np.maximum(inflation + (1 - inflation) * zero_probability, 1e-300)
    )


def _search_shape(counts: FloatArray, weights: FloatArray, mean: float) -> float:
    grid_size = len(_SHAPE_GRID)
    log_densities = np.zeros((len(counts), grid_size))
    density = NegativeBinomialDensity(np.full(grid_size, mean), _SHAPE_GRID, np.zeros(grid_size))
    density.add_log_density(counts[None], log_densities)
    return float(_SHAPE_GRID[(weights @ log_densities).argmax()])


class NegativeBinomial(CountEmission):
    type: Literal["negative_binomial"]
    mean: PerState[Annotated[float, Field(gt=0, le=1e12)]]
    shape: PerState[Annotated[float, Field(ge=0.01, le=1e6)]]
    zero_inflation: PerState[Annotated[float, Field(ge=0, lt=1)]] = 0.0

    estimator_class = NegativeBinomialEstimator
    per_state_keys = ("mean", "shape", "zero_inflation")
    example_parameters = {"mean": [2, 30], "shape": [4, 10], "zero_inflation": [0.3, 0.05]}

    def build_density(self, state_count: int) -> Density:
        return NegativeBinomialDensity(
            mean=broadcast_per_state(self.mean, state_count),
            shape=broadcast_per_state(self.shape, state_count),
            zero_inflation=broadcast_per_state(self.zero_inflation, state_count),
        )


class NegativeBinomialDensity(Density):
    def __init__(self, mean: FloatArray, shape: FloatArray, zero_inflation: FloatArray) -> None:
        self._mean = mean
        self._shape = shape
        self._zero_inflation = zero_inflation

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        _add_log_density(values, self._mean, self._shape, self._zero_inflation, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        shape = self._shape[path]
        counts = rng.poisson(rng.gamma(shape, self._mean[path] / shape))
        is_extra_zero = rng.random(len(path)) < self._zero_inflation[path]
        return np.where(is_extra_zero, 0.0, counts)[None]

    def get_means(self) -> FloatArray:
        return np.asarray((1 - self._zero_inflation) * self._mean)[None]

    def compute_expected_log_density(self) -> FloatArray:
        """The entropy has no closed form, so average over a sample with a fixed seed."""
        expected = np.empty((1, len(self._mean)))
        for state in range(len(self._mean)):
            rows = slice(state, state + 1)
            density = NegativeBinomialDensity(
                self._mean[rows], self._shape[rows], self._zero_inflation[rows]
            )
            path = np.zeros(_ENTROPY_SAMPLE_COUNT, np.int64)
            log_densities = np.zeros((len(path), 1))
            density.add_log_density(density.sample(path, np.random.default_rng(0)), log_densities)
            expected[0, state] = log_densities.mean()
        return expected


@kernel
def _add_log_density(
    values: FloatArray,
    means: FloatArray,
    shapes: FloatArray,
    zero_inflations: FloatArray,
    log_densities: FloatArray,
) -> None:
    for step in range(len(log_densities)):
        count = values[0, step]
        if math.isnan(count):
            continue
        for state in range(len(means)):
            shape = shapes[state]
            inflation = zero_inflations[state]
            log_density = math.log1p(-inflation) - shape * math.log1p(means[state] / shape)
            if count > 0:
                log_density += math.lgamma(count + shape) - math.lgamma(count + 1)
                log_density -= math.lgamma(shape) + count * math.log1p(shape / means[state])
            elif inflation > 0:
                log_density = math.log(inflation + math.exp(log_density))
            log_densities[step, state] += log_density if log_density < math.inf else -math.inf
