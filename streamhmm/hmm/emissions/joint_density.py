"""The weighted product of all the emission densities of a model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.families.gaussian import GaussianDensity


class DensityTerm(NamedTuple):
    """One emission's density, which reads the rows `feature_slice` of the values (D, N)."""

    feature_slice: slice
    density: Density
    weight: float

    def compute_weighted_log_density(self, values: FloatArray, state_count: int) -> FloatArray:
        log_densities = np.zeros((values.shape[1], state_count))
        self.density.add_log_density(values[self.feature_slice], log_densities)
        with np.errstate(over="ignore"):
            return log_densities * self.weight


class JointDensity:
    def __init__(self, emissions: Mapping[str, Emission], states: Sequence[str]) -> None:
        self._state_count = len(states)
        self.terms: dict[str, DensityTerm] = {}
        start = 0
        for name, emission in emissions.items():
            stop = start + len(emission.describe_features(name, states))
            self.terms[name] = DensityTerm(
                feature_slice=slice(start, stop),
                density=emission.build_density(self._state_count),
                weight=emission.weight,
            )
            start = stop
        self._merged_terms = _merge_gaussian_terms(list(self.terms.values()))

    def add_log_densities(self, values: FloatArray, log_densities: FloatArray) -> None:
        """Add the weighted log-densities of `values` (D, N) to `log_densities` (N, K)."""
        is_single_term = len(self._merged_terms) == 1
        for term in self._merged_terms:
            if term.weight == 1:
                term_values = values if is_single_term else values[term.feature_slice]
                term.density.add_log_density(term_values, log_densities)
            else:
                with np.errstate(over="ignore"):
                    log_densities += term.compute_weighted_log_density(values, self._state_count)

    def compute_contributions(self, values: FloatArray) -> dict[str, FloatArray]:
        """Return the weighted log-density (N, K) of each emission, by name."""
        return {
            name: term.compute_weighted_log_density(values, self._state_count)
            for name, term in self.terms.items()
        }

    def compute_expected_log_densities(self) -> FloatArray:
        """Return each feature's expected weighted log-density (D, K)."""
        terms = self.terms.values()
        return np.concatenate(
            [term.weight * term.density.compute_expected_log_density() for term in terms]
        )

    def get_feature_means(self, features: Sequence[str]) -> dict[str, FloatArray]:
        """Return the means (K,) of the numeric features, by name."""
        feature_means: dict[str, FloatArray] = {}
        for term in self.terms.values():
            means = term.density.get_means()
            if means is not None:
                feature_means.update(zip(features[term.feature_slice], means, strict=True))
        return feature_means

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        return np.concatenate([term.density.sample(path, rng) for term in self.terms.values()])


def _merge_gaussian_terms(terms: list[DensityTerm]) -> list[DensityTerm]:
    """Merge adjacent Gaussians: for one reading, a kernel call costs more than its arithmetic."""
    merged_terms = terms[:1]
    for term in terms[1:]:
        previous = merged_terms[-1]
        if (
            isinstance(previous.density, GaussianDensity)
            and isinstance(term.density, GaussianDensity)
            and previous.weight == term.weight
        ):
            merged_terms[-1] = DensityTerm(
                feature_slice=slice(previous.feature_slice.start, term.feature_slice.stop),
                density=previous.density.concatenate(term.density),
                weight=term.weight,
            )
        else:
            merged_terms.append(term)
    return merged_terms
