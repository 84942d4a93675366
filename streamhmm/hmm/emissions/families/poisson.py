"""The Poisson family, for counts of events per step."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.emissions.base import Density, Emission, ImpossibleReading
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.emissions.weighted_sums import compute_moments
from streamhmm.hmm.features import CountFeature, Feature, RoundedCountFeature
from streamhmm.hmm.kernels.probability import compute_log
from streamhmm.hmm.parameters import PerState, broadcast_per_state

# Keeps a fitted rate above 0, so that the first event cannot rule a state out.
_EVENT_PSEUDOCOUNT = 0.5
# Above this rate, the entropy comes from its asymptotic series.
_MAX_SUMMED_RATE = 500

# Rows of the kernel's parameter array. Each separate argument would add dispatch time.
_RATE = 0
_LOG_RATE = 1


class PoissonEstimator(Estimator):
    feature_class = CountFeature

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        moments = compute_moments(values[0], weights, self.scales[0])
        min_rate = _EVENT_PSEUDOCOUNT / (moments.total_weight + 1)
        return {
            "type": "poisson",
            "rate": np.maximum(moments.mean, min_rate),
            # Whole numbers in the training data do not show that later readings will be whole.
            "round": self.columns[0].is_family_suggested,
        }

    def count_parameters(self, state_count: int) -> float:
        return state_count


class CountEmission(Emission):
    round: bool = False
    """Whether to round a reading with a fractional part, instead of rejecting it."""

    def describe_features(self, name: str, states: Sequence[str]) -> list[Feature]:
        return [RoundedCountFeature(name) if self.round else CountFeature(name)]


class Poisson(CountEmission):
    type: Literal["poisson"]
    rate: PerState[Annotated[float, Field(ge=0, le=1e15)]]

    estimator_class = PoissonEstimator
    per_state_keys = ("rate",)
    example_parameters = {"rate": [1, 8]}

    def find_impossible_readings(self, state_count: int) -> list[ImpossibleReading]:
        state_indices = np.flatnonzero(broadcast_per_state(self.rate, state_count) == 0).tolist()
        return [ImpossibleReading("above 0", state_indices)] if state_indices else []

    def build_density(self, state_count: int) -> Density:
        return PoissonDensity(broadcast_per_state(self.rate, state_count))


class PoissonDensity(Density):
    def __init__(self, rate: FloatArray) -> None:
        self._rate = rate
        self._parameters = np.array([rate, compute_log(rate)])

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        _add_poisson_log_density(values, self._parameters, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        return rng.poisson(self._rate[path], (1, len(path))).astype(np.float64)

    def get_means(self) -> FloatArray:
        return self._rate[None].copy()

    def compute_expected_log_density(self) -> FloatArray:
        return np.array([[-_compute_entropy(rate) for rate in self._rate]])


def _compute_entropy(rate: float) -> float:
    if rate > _MAX_SUMMED_RATE:
        corrections = 1 / (12 * rate) + 1 / (24 * rate**2) + 19 / (360 * rate**3)
        return math.log(math.tau * math.e * rate) / 2 - corrections
    counts = np.arange(2 * _MAX_SUMMED_RATE if rate else 1, dtype=np.float64)
    log_probabilities = np.zeros((len(counts), 1))
    PoissonDensity(np.array([rate])).add_log_density(counts[None], log_probabilities)
    return float(-(np.exp(log_probabilities) * log_probabilities).sum())


@kernel
def _add_poisson_log_density(
    values: FloatArray, parameters: FloatArray, log_densities: FloatArray
) -> None:
    rate = parameters[_RATE]
    log_rate = parameters[_LOG_RATE]
    for step in range(len(log_densities)):
        count = values[0, step]
        if not math.isnan(count):
            log_factorial = math.lgamma(count + 1)
            for state in range(len(rate)):
                log_power = count * log_rate[state] if count > 0 else 0.0
                log_density = log_power - rate[state] - log_factorial
                log_densities[step, state] += log_density if log_density < math.inf else -math.inf
