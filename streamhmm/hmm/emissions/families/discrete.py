"""The categorical and Bernoulli families, whose density is a table of probabilities."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import quote_value
from streamhmm.common.jit import kernel
from streamhmm.common.schema import require_distinct
from streamhmm.hmm.emissions.base import Density, Emission, ImpossibleReading
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.emissions.weighted_sums import sum_weights_by_group
from streamhmm.hmm.features import BooleanFeature, CategoricalFeature, Feature, Symbol
from streamhmm.hmm.kernels.probability import compute_log
from streamhmm.hmm.markov_chain import compute_cdf, normalize_rows
from streamhmm.hmm.parameters import (
    Distribution,
    PerState,
    Probability,
    broadcast_per_state,
    require_length,
)

_BOOLEAN_SYMBOLS = ("false", "true")


class CategoricalEstimator(Estimator):
    feature_class = CategoricalFeature

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        symbols = self.columns[0].symbols
        probabilities = _estimate_probabilities(values[0], weights, len(symbols))
        return {"type": "categorical", "symbols": list(symbols), "p": probabilities}

    def count_parameters(self, state_count: int) -> float:
        return state_count * (len(self.columns[0].symbols) - 1)


class BernoulliEstimator(Estimator):
    feature_class = BooleanFeature

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        probabilities = _estimate_probabilities(values[0], weights, len(_BOOLEAN_SYMBOLS))
        return {"type": "bernoulli", "p": probabilities[:, _BOOLEAN_SYMBOLS.index("true")]}

    def count_parameters(self, state_count: int) -> float:
        return state_count


def _estimate_probabilities(
    values: FloatArray, weights: FloatArray, symbol_count: int
) -> FloatArray:
    """Return relative frequencies (K, symbols). A pseudocount of 1 per state keeps them above 0."""
    missing_code = symbol_count
    codes = np.where(np.isnan(values), missing_code, values).astype(np.int64)
    counts = sum_weights_by_group(codes, weights, symbol_count + 1)[:missing_code].T
    pooled_counts = counts.sum(axis=0) + 1
    counts += pooled_counts / pooled_counts.sum()
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


class Categorical(Emission):
    type: Literal["categorical"]
    symbols: list[Symbol] = Field(min_length=1)
    p: list[Distribution]

    estimator_class = CategoricalEstimator
    per_state_keys = ("p",)
    example_parameters = {"symbols": ["a", "b", "c"], "p": [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]}

    @field_validator("symbols", mode="before")
    @classmethod
    def _check_symbol_types(cls, symbols: object) -> object:
        if isinstance(symbols, list):
            for symbol in symbols:
                if not isinstance(symbol, Symbol):
                    raise ValueError(
                        f"{quote_value(symbol)} is not a string or a number; put it in quotes"
                    )
        return symbols

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        require_distinct(self.symbols, "symbols")
        for state, row in enumerate(self.p):
            require_length(row, len(self.symbols), "symbol", "p", state)
        return self

    def describe_features(self, name: str, states: Sequence[str]) -> list[Feature]:
        return [CategoricalFeature(name, self.symbols)]

    def find_impossible_readings(self, state_count: int) -> list[ImpossibleReading]:
        return self.build_density(state_count).find_impossible_symbols(self.symbols)

    def build_density(self, state_count: int) -> "CategoricalDensity":
        return CategoricalDensity(normalize_rows(self.p))


class Bernoulli(Emission):
    type: Literal["bernoulli"]
    p: PerState[Probability]

    estimator_class = BernoulliEstimator
    per_state_keys = ("p",)
    example_parameters = {"p": [0.1, 0.9]}

    def find_impossible_readings(self, state_count: int) -> list[ImpossibleReading]:
        return self.build_density(state_count).find_impossible_symbols(_BOOLEAN_SYMBOLS)

    def build_density(self, state_count: int) -> "CategoricalDensity":
        true_probability = broadcast_per_state(self.p, state_count)
        return CategoricalDensity(np.column_stack([1 - true_probability, true_probability]))


class CategoricalDensity(Density):
    def __init__(self, probabilities: FloatArray) -> None:
        """`probabilities` is (K, symbols). A value is the index of a symbol."""
        self._probabilities = probabilities
        self._logs_by_symbol = np.ascontiguousarray(compute_log(probabilities).T)

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        _add_categorical_log_density(values, self._logs_by_symbol, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        draws = rng.random(len(path))
        for state, cdf in enumerate(compute_cdf(self._probabilities)):
            in_state = path == state
            draws[in_state] = cdf.searchsorted(draws[in_state], side="right")
        return draws[None]

    def compute_expected_log_density(self) -> FloatArray:
        log_probabilities = np.where(self._probabilities > 0, self._logs_by_symbol.T, 0)
        negative_entropy: FloatArray = (self._probabilities * log_probabilities).sum(axis=1)
        return negative_entropy[None]

    def find_impossible_symbols(self, symbols: Sequence[Symbol]) -> list[ImpossibleReading]:
        return [
            ImpossibleReading(str(symbol), np.flatnonzero(probabilities == 0).tolist())
            for symbol, probabilities in zip(symbols, self._probabilities.T, strict=True)
            if not probabilities.all()
        ]


@kernel
def _add_categorical_log_density(
    values: FloatArray, logs_by_symbol: FloatArray, log_densities: FloatArray
) -> None:
    for step in range(len(log_densities)):
        if not math.isnan(values[0, step]):
            symbol = int(values[0, step])
            for state in range(log_densities.shape[1]):
                log_densities[step, state] += logs_by_symbol[symbol, state]
