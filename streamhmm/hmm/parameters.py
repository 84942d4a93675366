"""The types and validators of the numeric parameters in a model file."""

from collections.abc import Sized
from typing import Annotated, TypeVar

import numpy as np
from pydantic import AfterValidator, Discriminator, Field, Tag

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import FieldError

T = TypeVar("T")

_SUM_TOLERANCE = 0.01 + 1e-12
_MIN_PRIOR = 1e-100  # keeps a ratio to the prior finite
# Error messages omit tags in angle brackets from their key paths.
SCALAR_TAG = "<scalar>"
LIST_TAG = "<list>"


def check_probability_sum(probabilities: list[float], *key_path: str | int) -> list[float]:
    total = sum(probabilities)
    if abs(total - 1) > _SUM_TOLERANCE:
        raise FieldError(f"the probabilities add up to {total:.6g}, not 1", *key_path)
    return probabilities


def get_shape_tag(value: object) -> str:
    return SCALAR_TAG if isinstance(value, int | float | str) else LIST_TAG


PositiveFloat = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Distribution = Annotated[list[Probability], AfterValidator(lambda row: check_probability_sum(row))]
PositiveDistribution = Annotated[
    list[Annotated[float, Field(ge=_MIN_PRIOR)]],
    AfterValidator(lambda row: check_probability_sum(row)),
]
# One value per state, or a scalar that applies to all states.
PerState = Annotated[
    Annotated[list[T], Tag(LIST_TAG)] | Annotated[T, Tag(SCALAR_TAG)], Discriminator(get_shape_tag)
]


def require_length(values: object, length: int, item_name: str, *key_path: str | int) -> None:
    """Raise FieldError if `values` is a list of another length. A scalar or None is valid."""
    if isinstance(values, Sized) and len(values) != length:
        message = f"needs {length} entries, one per {item_name}, but has {len(values)}"
        raise FieldError(message, *key_path)


def broadcast_per_state(values: list[float] | float, state_count: int) -> FloatArray:
    return np.broadcast_to(np.array(values, np.float64), state_count).copy()
