"""The `classifier` section of a model file."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from streamhmm.common.durations import Duration
from streamhmm.common.errors import FieldError, MessageRejectedError, quote_value
from streamhmm.common.schema import ConfigModel, Name
from streamhmm.hmm.classifier.forest import decode_forest
from streamhmm.hmm.features import Feature, Symbol
from streamhmm.hmm.parameters import PositiveDistribution, require_length

MAX_INPUTS = 1024
MAX_HOLD_STEPS = 10**6
MAX_RANGE_BOUND = 1e200

# A stored forest addresses columns by index, so these define the meaning of its splits.
SPANS = (2, 8, 32, 128)
"""The time constants of the moving averages, in steps."""
NUMERIC_COLUMN_COUNT = 2 + 3 * len(SPANS)
INDICATOR_SPAN_COUNT = 3
INDICATOR_COLUMN_COUNT = 3 + INDICATOR_SPAN_COUNT

_RangeBound = Annotated[float, Field(ge=-MAX_RANGE_BOUND, le=MAX_RANGE_BOUND)]


class ClassifierInput(ConfigModel):
    """A numeric feature with its `range` in training, or an indicator that it `equals` a value."""

    feature: Name
    range: Annotated[list[_RangeBound], Field(min_length=2, max_length=2)] | None = None
    equals: Symbol | None = None

    @property
    def column_count(self) -> int:
        return NUMERIC_COLUMN_COUNT if self.range else INDICATOR_COLUMN_COUNT

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.range is None) == (self.equals is None):
            raise FieldError("needs either `range` or `equals`, but not both")
        if self.range and self.range[0] >= self.range[1]:
            raise FieldError(f"must be ascending, but is {self.range}", "range")
        return self


class ClassifierSpec(ConfigModel):
    weight: float = Field(default=1.0, gt=0, le=1000)
    prior: PositiveDistribution
    hold: int = Field(default=0, ge=0, le=MAX_HOLD_STEPS)
    """The number of steps for which a missing input keeps its latest columns."""
    interval: Duration | None = None
    """The seconds that count as one step of a span, in a continuous-time model."""
    inputs: list[ClassifierInput] = Field(min_length=1, max_length=MAX_INPUTS)
    forest: str = Field(repr=False)

    @model_validator(mode="after")
    def _check_forest(self) -> Self:
        try:
            forest = decode_forest(self.forest)
        except ValueError as error:
            message = f"is corrupt: {error}; fit the model again, or delete `classifier`"
            raise FieldError(message, "forest") from None
        require_length(self.prior, forest.leaf_votes.shape[1], "state of `forest`", "prior")
        column_count = sum(item.column_count for item in self.inputs)
        if column_count != forest.column_count:
            raise FieldError(
                f"give {column_count} columns, but `forest` was fitted to {forest.column_count}; "
                "restore `inputs`, or fit the model again",
                "inputs",
            )
        return self

    def check_model(
        self, state_count: int, features: Sequence[Feature], is_continuous: bool
    ) -> None:
        """Raise FieldError if the section does not match the rest of the model."""
        if len(self.prior) != state_count:
            raise FieldError(
                f"was fitted to {len(self.prior)} states, but the model has {state_count}; "
                "fit the model again, or delete `classifier`",
                "classifier",
            )
        if self.interval and not is_continuous:
            message = "applies only to a continuous-time model; remove it"
            raise FieldError(message, "classifier", "interval")
        features_by_name = {feature.name: feature for feature in features}
        for index, item in enumerate(self.inputs):
            key_path = ("classifier", "inputs", index)
            if item.feature not in features_by_name:
                raise FieldError(
                    f"{quote_value(item.feature)} is not a feature of `emissions`; "
                    "use the same name in both",
                    *key_path,
                    "feature",
                )
            if item.equals is not None and not _is_symbol(features_by_name[item.feature], item):
                expected = features_by_name[item.feature].expected
                message = f"{quote_value(item.equals)} is not {expected}"
                raise FieldError(message, *key_path, "equals")


def _is_symbol(feature: Feature, item: ClassifierInput) -> bool:
    try:
        return not math.isnan(feature.encode(item.equals))
    except MessageRejectedError:
        return False
