"""The settings that select a filter's outputs: forecasts, smoothing and the Viterbi path."""

import math
from typing import Annotated

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    field_validator,
)

from streamhmm.common.durations import Duration
from streamhmm.common.errors import FieldError, quote_value
from streamhmm.common.limits import MAX_HORIZON_STEPS, MAX_HORIZONS, MAX_LAG, MAX_WINDOW
from streamhmm.common.schema import ConfigModel, require_distinct

_MIN_STEP_SECONDS = 0.01
_parse_duration = TypeAdapter[float](Duration).validate_python
_StepCount = Annotated[int, Field(ge=1, le=MAX_HORIZON_STEPS)]
_parse_step_count = TypeAdapter[int](_StepCount).validate_python


def _validate_horizon(value: object) -> int | str:
    try:
        if isinstance(value, str) and any(map(str.isalpha, value)):
            _parse_duration(value)
            return value
        if not isinstance(value, bool):
            return _parse_step_count(value)
    except ValidationError:
        pass
    raise ValueError(
        f"{quote_value(value)} is neither a number of steps from 1 to {MAX_HORIZON_STEPS:,} "
        "nor a duration such as 30s or 10m"
    )


# A number of steps, or a duration in its original notation.
Horizon = Annotated[int | str, PlainValidator(_validate_horizon, json_schema_input_type=int | str)]


def _validate_step_period(seconds: float) -> float:
    if seconds < _MIN_STEP_SECONDS:
        raise ValueError(f"must be at least 10ms, but is {seconds * 1000:g}ms")
    return seconds


StepPeriod = Annotated[Duration, AfterValidator(_validate_step_period)]


class OutputSpec(ConfigModel):
    every: StepPeriod | None = None
    forecast: Annotated[list[Horizon], Field(max_length=MAX_HORIZONS)] | None = None
    lag: int = Field(default=5, ge=0, le=MAX_LAG)
    window: int = Field(default=32, ge=0, le=MAX_WINDOW)
    segments: bool = True

    @field_validator("forecast")
    @classmethod
    def _check_horizons(cls, horizons: list[Horizon] | None) -> list[Horizon] | None:
        require_distinct(horizons or [])
        return horizons

    @property
    def segments_enabled(self) -> bool:
        return self.segments and self.window > 0

    def resolve_horizon(self, horizon: Horizon, continuous: bool) -> float:
        """Convert `horizon` to the model's time unit: seconds if `continuous`, otherwise steps."""
        if isinstance(horizon, int):
            if not continuous:
                return float(horizon)
            if self.every is None:
                raise ValueError(
                    f"{horizon} is a number of steps, which needs `every` in a continuous-time "
                    f"model; set `every`, or write a duration such as {horizon}s or {horizon}m"
                )
            return horizon * self.every
        if continuous:
            return _parse_duration(horizon)
        if self.every is None:
            raise ValueError(
                f"{horizon} is a duration, which needs `every` or a model with `rates` or "
                "`dwell`; otherwise write a number of steps"
            )
        step_count = _parse_duration(horizon) / self.every
        if not math.isclose(step_count, round(step_count), rel_tol=1e-12):
            raise ValueError(f"{horizon} is not a multiple of `every` ({self.every:g}s)")
        return float(round(step_count))

    def resolve_horizons(self, continuous: bool) -> dict[str, float]:
        """Return `resolve_horizon` of each forecast, keyed by its original notation."""
        horizons = self.forecast
        if horizons is None:
            horizons = [] if continuous and self.every is None else [1]
        try:
            return {str(horizon): self.resolve_horizon(horizon, continuous) for horizon in horizons}
        except ValueError as error:
            raise FieldError(str(error), "forecast") from None
