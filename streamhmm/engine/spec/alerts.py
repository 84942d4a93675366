"""The specs of a pipeline's `alerts` and `publish` sections."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from streamhmm.common.durations import Duration
from streamhmm.common.errors import FieldError, quote_value
from streamhmm.common.schema import ConfigModel, Name
from streamhmm.hmm.output_spec import Horizon, OutputSpec
from streamhmm.hmm.spec import ModelSpec
from streamhmm.inputs.spec import OneOrMore

EventType = Literal["alert", "change", "segment", "stale", "misfit", "forgotten"]


def check_state_names(names: list[str], model_states: list[str], *key_path: str) -> None:
    for name in names:
        if name not in model_states:
            message = (
                f"the model has no state {quote_value(name)}; "
                f"its states are {quote_value(model_states)}"
            )
            raise FieldError(message, *key_path)


class ConditionSpec(ConfigModel):
    """The total probability of `state` exceeds `above` for `seconds`."""

    state: Annotated[list[Name], OneOrMore, Field(min_length=1)]
    above: float = Field(default=0.5, ge=0, lt=1)
    seconds: Duration | None = Field(default=None, alias="for")

    def check_states(self, model_states: list[str], *key_path: str) -> None:
        check_state_names(self.state, model_states, *key_path, "state")


class AlertSpec(ConditionSpec):
    clear_below: float | None = Field(default=None, gt=0, le=1)
    on: Literal["posterior", "smoothed"] = "posterior"
    forecast: Horizon | None = None
    within: Horizon | None = None
    after: ConditionSpec | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.clear_below and self.clear_below > self.above:
            message = f"must not exceed `above` ({self.above:g}), but is {self.clear_below:g}"
            raise FieldError(message, "clear_below")
        exclusive_options = [self.on == "smoothed", bool(self.forecast), bool(self.within)]
        if exclusive_options.count(True) > 1:
            raise ValueError("set at most one of `on: smoothed`, `forecast` and `within`")
        return self

    def check_against_model(
        self, model: ModelSpec, output_spec: OutputSpec, *key_path: str
    ) -> None:
        """Raise FieldError if the filter cannot compute the probability that the alert needs."""
        self.check_states(model.states, *key_path)
        if self.after:
            self.after.check_states(model.states, *key_path, "after")
        if self.on == "smoothed" and not output_spec.lag:
            raise FieldError("`on: smoothed` requires a `lag` of at least 1", *key_path, "on")
        for key in ("forecast", "within"):
            if horizon := getattr(self, key):
                try:
                    output_spec.resolve_horizon(horizon, model.continuous)
                except ValueError as error:
                    raise FieldError(str(error), *key_path, key) from None


class PublishSpec(ConfigModel):
    tolerance: float | None = Field(default=None, ge=0, le=1)
    at_most_every: Duration | None = None
    events: list[EventType] = list(get_args(EventType))
    time_left: bool = False
    forecast_mean: bool = False
    time_to: Annotated[list[Name], OneOrMore] = []
