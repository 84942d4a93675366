"""The schema of a model file, and its validation."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from streamhmm.common.arrays import FloatArray
from streamhmm.common.durations import Duration
from streamhmm.common.errors import FieldError
from streamhmm.common.limits import MAX_FEATURES, MAX_STATES
from streamhmm.common.schema import ConfigModel, Name, require_distinct
from streamhmm.hmm.classifier.spec import ClassifierSpec
from streamhmm.hmm.dynamics import Dynamics
from streamhmm.hmm.emissions.schema import AnyEmission
from streamhmm.hmm.features import Feature
from streamhmm.hmm.markov_chain import compute_reachability, normalize_rows
from streamhmm.hmm.misfit import MisfitSpec
from streamhmm.hmm.parameters import (
    Distribution,
    PositiveDistribution,
    Probability,
    check_probability_sum,
    require_length,
)

MAX_CONTINUOUS_STATES = 256
MAX_RATE = 1e9

_INFINITE_DWELL_TIMES = ("forever", "for ever", "never", "inf", math.inf)


def _convert_infinite_to_none(dwell_time: object) -> object:
    return None if dwell_time in _INFINITE_DWELL_TIMES else dwell_time


# None marks an absorbing state.
DwellTime = Annotated[Duration | None, BeforeValidator(_convert_infinite_to_none)]


class ModelSpec(ConfigModel):
    states: list[Name] = Field(min_length=1, max_length=MAX_STATES)
    start: Distribution | None = None
    transition: list[Distribution] | None = None
    rates: list[list[float]] | None = None
    dwell: list[DwellTime] | None = None
    next: list[list[Probability]] | None = None
    emissions: dict[Name, AnyEmission] = Field(min_length=1)
    temperature: float = Field(default=1.0, ge=0.001, le=1e6)
    calibration_prior: PositiveDistribution | None = None
    classifier: ClassifierSpec | None = None
    misfit: MisfitSpec | None = None

    @property
    def continuous(self) -> bool:
        return self.transition is None

    @property
    def misfit_thresholds(self) -> dict[str, float]:
        """The calibrated thresholds by emission, sorted by name."""
        return dict(sorted(self.misfit.thresholds.items())) if self.misfit else {}

    def build_rate_matrix(self) -> FloatArray | None:
        """Return the rates (K, K) per second, whose rows sum to 0, or None in discrete time."""
        if self.dwell is not None:
            rates = np.array(self.next or 1 - np.eye(len(self.states)), np.float64)
            for row, dwell_time in zip(rates, self.dwell, strict=True):
                row *= 0 if dwell_time is None else 1 / (dwell_time * row.sum())
        elif self.rates is not None:
            rates = np.array(self.rates, np.float64)
        else:
            return None
        np.fill_diagonal(rates, 0)
        np.fill_diagonal(rates, 0 - rates.sum(axis=1))  # unary minus would give -0.0
        return rates

    def build_dynamics(self) -> Dynamics:
        rates = self.build_rate_matrix()
        if rates is None:
            return Dynamics(normalize_rows(self.transition))
        return Dynamics.from_rates(rates)

    def build_features(self) -> list[Feature]:
        return [
            feature
            for name, emission in self.emissions.items()
            for feature in emission.describe_features(name, self.states)
        ]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        require_distinct(self.states, "states")
        require_length(self.start, len(self.states), "state", "start")
        self._check_dynamics_keys()
        self._check_dynamics_shapes()
        self._check_rates()
        self._check_dwell_times()
        self._check_emissions()
        require_length(self.calibration_prior, len(self.states), "state", "calibration_prior")
        if self.classifier:
            self.classifier.check_model(len(self.states), self.build_features(), self.continuous)
        if self.start is None:
            self._check_irreducible()
        return self

    def _check_dynamics_keys(self) -> None:
        keys = [key for key in ("transition", "rates", "dwell") if getattr(self, key) is not None]
        if not keys:
            raise FieldError("is required unless `rates` or `dwell` is set", "transition")
        if len(keys) > 1:
            raise FieldError(f"cannot be combined with `{keys[0]}`; remove one of them", keys[1])
        if self.next is not None and self.dwell is None:
            raise FieldError("needs `dwell`; add `dwell` or remove `next`", "next")
        if self.continuous and len(self.states) > MAX_CONTINUOUS_STATES:
            raise FieldError(
                f"{len(self.states)} states exceed the limit of {MAX_CONTINUOUS_STATES} for a "
                "continuous-time model",
                "states",
            )

    def _check_dynamics_shapes(self) -> None:
        state_count = len(self.states)
        require_length(self.dwell, state_count, "state", "dwell")
        for key in ("transition", "rates", "next"):
            matrix = getattr(self, key)
            require_length(matrix, state_count, "state", key)
            for source, row in enumerate(matrix or ()):
                require_length(row, state_count, "state", key, source)

    def _check_rates(self) -> None:
        for source, row in enumerate(self.rates or ()):
            for target, rate in enumerate(row):
                if source != target and not 0 <= rate <= MAX_RATE:
                    message = f"a rate must be from 0 to {MAX_RATE:g} per second, but is {rate:g}"
                    raise FieldError(message, "rates", source, target)

    def _check_dwell_times(self) -> None:
        for state, dwell_time in enumerate(self.dwell or ()):
            if dwell_time is None:
                continue
            if len(self.states) == 1:
                message = "the state of a single-state model is absorbing; write `forever`"
                raise FieldError(message, "dwell", state)
            if self.next is None:
                continue
            row = self.next[state]
            if row[state]:
                message = f"must be 0, but is {row[state]:g}: `next` has no self-transitions"
                raise FieldError(message, "next", state, state)
            check_probability_sum(row, "next", state)

    def _check_emissions(self) -> None:
        for name, emission in self.emissions.items():
            emission.check_state_count(len(self.states), "emissions", name)
        for name in self.misfit_thresholds:
            if name not in self.emissions:
                message = f"is not one of the emissions: {', '.join(self.emissions)}"
                raise FieldError(message, "misfit", "thresholds", name)
        feature_names = [feature.name for feature in self.build_features()]
        require_distinct(feature_names, "emissions")
        if len(feature_names) > MAX_FEATURES:
            message = f"{len(feature_names)} features exceed the limit of {MAX_FEATURES}"
            raise FieldError(message, "emissions")

    def _check_irreducible(self) -> None:
        """`start` defaults to the stationary distribution, which needs an irreducible chain."""
        is_reachable = compute_reachability(self.build_dynamics().jump_matrix)
        sources, targets = np.nonzero(~is_reachable)
        if len(sources):
            raise FieldError(
                f"is required, because state {self.states[targets[0]]} is unreachable from state "
                f"{self.states[sources[0]]}, so the stationary distribution cannot be the default",
                "start",
            )
