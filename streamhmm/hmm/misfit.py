"""Calibrated misfit: the surprise of each emission, which is compared with its own threshold.

The surprise of a step is the expected minus the observed log-density, per observed feature.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import internal_kernel, kernel
from streamhmm.common.schema import ConfigModel, Name
from streamhmm.hmm.emissions.joint_density import JointDensity

MAX_STEP_SURPRISE = 10.0
"""Limits the effect of a single outlier."""
_TIME_CONSTANT_STEPS = 50


class MisfitSpec(ConfigModel):
    thresholds: dict[Name, Annotated[float, Field(gt=0, lt=MAX_STEP_SURPRISE)]]
    """By emission. An emission that is not listed never causes a misfit."""


class SurpriseCalculator:
    """Computes the surprise of some emissions. It ignores their weights, and any classifier."""

    def __init__(self, joint_density: JointDensity, emission_names: list[str]) -> None:
        self._terms = [joint_density.terms[name] for name in emission_names]
        self._expected = [term.density.compute_expected_log_density() for term in self._terms]

    def compute_surprises(self, values: FloatArray, posteriors: FloatArray) -> FloatArray:
        """Return (N, E) for `values` (D, N), with NaN where an emission has no reading."""
        surprises = np.empty((len(self._terms), len(posteriors)))
        for term, expected, term_surprises in zip(
            self._terms, self._expected, surprises, strict=True
        ):
            term_values = np.ascontiguousarray(values[term.feature_slice])
            log_densities = np.zeros(posteriors.shape)
            term.density.add_log_density(term_values, log_densities)
            _write_surprises(term_values, log_densities, expected, posteriors, term_surprises)
        return np.ascontiguousarray(surprises.T)


@kernel
def _write_surprises(
    values: FloatArray,
    log_densities: FloatArray,
    expected_log_densities: FloatArray,
    posteriors: FloatArray,
    surprises: FloatArray,
) -> None:
    """Compare each state's log-density with its own expectation, and average over the posterior.

    The average is one of density ratios, so an improbable state cannot add surprise.
    """
    for step in range(len(surprises)):
        observed_count = 0
        for feature in range(len(values)):
            observed_count += not math.isnan(values[feature, step])
        mean_ratio = 0.0
        for state in range(posteriors.shape[1]):
            log_ratio = log_densities[step, state]
            for feature in range(len(values)):
                if not math.isnan(values[feature, step]):
                    log_ratio -= expected_log_densities[feature, state]
            mean_ratio += posteriors[step, state] * math.exp(log_ratio / max(observed_count, 1))
        surprises[step] = math.nan
        if observed_count and not math.isnan(mean_ratio):
            surprises[step] = -math.log(max(mean_ratio, math.exp(-MAX_STEP_SURPRISE)))


@internal_kernel
def update_average(average: float, surprise: float) -> float:
    """Return the next exponential moving average. A `surprise` of NaN leaves it unchanged."""
    if math.isnan(surprise):
        return average
    return average + (surprise - average) / _TIME_CONSTANT_STEPS


@kernel
def average_in_place(surprises: FloatArray) -> None:
    """Replace one stream's `surprises` (N, E) with their moving averages."""
    for emission in range(surprises.shape[1]):
        average = 0.0
        for step in range(len(surprises)):
            average = update_average(average, surprises[step, emission])
            surprises[step, emission] = average
