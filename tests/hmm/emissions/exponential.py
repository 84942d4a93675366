"""A complete emission family in one module: the exponential distribution."""

from typing import Literal

import numpy as np

from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.estimator import Estimator
from streamhmm.hmm.emissions.weighted_sums import compute_moments
from streamhmm.hmm.parameters import PerState, PositiveFloat, broadcast_per_state


class ExponentialEstimator(Estimator):
    def estimate(self, values, weights, previous):
        moments = compute_moments(values[0], weights, self.scales[0])
        return {"type": "exponential", "rate": 1 / moments.mean.clip(self.scales[0].min_sd)}

    def count_parameters(self, state_count):
        return state_count


class Exponential(Emission):
    type: Literal["exponential"]
    rate: PerState[PositiveFloat]

    estimator_class = ExponentialEstimator
    per_state_keys = ("rate",)
    example_parameters = {"rate": [4, 0.5]}

    def build_density(self, state_count):
        return ExponentialDensity(broadcast_per_state(self.rate, state_count))


class ExponentialDensity(Density):
    def __init__(self, rate):
        self._rate = rate

    def add_log_density(self, values, log_densities):
        is_present = ~np.isnan(values[0])
        readings = values[0, is_present, None]
        with np.errstate(over="ignore"):
            terms = np.log(self._rate) - self._rate * readings
        log_densities[is_present] += np.where(readings >= 0, terms, -np.inf)

    def sample(self, path, rng):
        return rng.exponential(1 / self._rate[path])[None]

    def get_means(self):
        return 1 / self._rate[None]

    def compute_expected_log_density(self):
        return np.log(self._rate[None]) - 1
