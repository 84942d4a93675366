"""Conversion of a payload's values to the floats that the engine processes."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason, quote_value
from streamhmm.hmm.features import (
    BooleanFeature,
    CategoricalFeature,
    Feature,
    Symbol,
    normalize_value,
)
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.json_path import ABSENT
from streamhmm.inputs.spec import FieldSpec

NOT_SENT = math.nan
"""The payload does not contain the signal."""
SENT_AS_MISSING = math.inf
"""The device reported that it has no value, or sent an invalid one. This clears a held value."""
NO_MATCH = -1

_BOOLEAN_FEATURE = BooleanFeature("")
_DECIMAL_PATTERN = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")


class SignalFeature(Feature):
    """An operand of a derived feature: a number, or a boolean encoded as 0 or 1."""

    expected = "a finite number or a boolean; use `map` to convert other strings"

    def encode(self, value: object) -> float:
        if isinstance(value, str | bool):
            with suppress(MessageRejectedError):
                return _BOOLEAN_FEATURE.encode(value)
        return super().encode(value)


class UntypedFeature(Feature):
    """A feature of a model that is yet to be fitted. It records whether it is given non-numbers."""

    expected = "a finite number, a boolean or a string"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.has_symbols = False
        """Whether it has encoded a boolean or a non-numeric string. These are encoded as 0."""

    def encode(self, value: object) -> float:
        if isinstance(value, str | bool) and isinstance(normalize_value(value), str):
            self.has_symbols = True
            return 0.0
        return super().encode(value)


def accepts_any_number(signal: Feature) -> bool:
    return type(signal) in (Feature, SignalFeature, UntypedFeature)


def make_option_matcher(options: Sequence[Symbol]) -> Callable[[object], int]:
    """Return a function from a value in any notation to its index in `options`, or NO_MATCH."""
    symbols = list(options)
    # CategoricalFeature accepts ON, yes and 1 for a boolean only if it has both booleans.
    if len(options) == 1 and (normalized := normalize_value(options[0])) in ("true", "false"):
        symbols.append(normalized == "false")
    feature = CategoricalFeature("", symbols)

    def find_option_index(value: object) -> int:
        try:
            index = feature.encode(value)
        except MessageRejectedError:
            return NO_MATCH
        return int(index) if index < len(options) else NO_MATCH

    return find_option_index


class ValueConverter:
    """Applies a field's `missing`, `bit`, `map`, `scale` and `offset`, and range, in that order."""

    def __init__(self, feature: Feature, spec: FieldSpec, discards: DiscardLog) -> None:
        self._feature = feature
        self.spec = spec
        self._discards = discards
        self._find_sentinel = make_option_matcher(spec.missing) if spec.missing else None
        self._find_map_key = make_option_matcher(list(spec.map)) if spec.map else None
        self._map_values = list(spec.map.values())
        self._min_value = -math.inf if spec.min is None else spec.min
        self._max_value = math.inf if spec.max is None else spec.max
        self._has_arithmetic = spec.has_arithmetic
        # Arithmetic may invert a boolean feature, but ON is not a valid value of a numeric one.
        accepts_booleans = isinstance(feature, BooleanFeature | CategoricalFeature | SignalFeature)
        operand_type = SignalFeature if accepts_booleans else Feature
        self._encode_operand = operand_type(feature.name).encode
        self._has_lookup = bool(spec.missing or spec.map) or spec.bit is not None
        self._has_transform = self._has_lookup or self._has_arithmetic
        self.accepts_any_number = accepts_any_number(feature) and not self._has_transform
        """Whether a finite float converts to itself, so that the caller may skip the call."""

    def convert_value(self, value: object) -> float:
        """Return the encoded value, NOT_SENT or SENT_AS_MISSING. Log an invalid value."""
        if value is ABSENT:
            return NOT_SENT
        try:
            # Each CSV cell is a string, and a decimal number needs none of the general rules.
            if self.accepts_any_number and type(value) is str and _DECIMAL_PATTERN.fullmatch(value):
                return float(value)
            if self._has_transform:
                value = self._transform_value(value)
            number = self._feature.encode(value)
        except MessageRejectedError as error:
            self._discards.add_rejection(error)
            return SENT_AS_MISSING
        return number if number == number else SENT_AS_MISSING  # NaN is not equal to itself.

    def convert_values(self, values: list[object]) -> FloatArray | list[float]:
        """Convert a column of samples, with array operations if all values are numbers."""
        is_vectorizable = accepts_any_number(self._feature) and not self._has_lookup
        if is_vectorizable and set(map(type, values)) <= {float, int}:
            with suppress(OverflowError), np.errstate(all="ignore"):
                numbers = np.array(values, np.float64)
                if not self._has_arithmetic:
                    return numbers
                numbers = numbers * self.spec.scale + self.spec.offset
                if self._min_value < numbers.min() and numbers.max() < self._max_value:
                    return numbers
        return list(map(self.convert_value, values))

    def _transform_value(self, value: object) -> object:
        if self._find_sentinel and self._find_sentinel(value) != NO_MATCH:
            return None
        if self.spec.bit is not None:
            value = self._extract_bit(value, self.spec.bit)
        if self._find_map_key and (index := self._find_map_key(value)) != NO_MATCH:
            value = self._map_values[index]
        elif self._find_map_key and self.spec.otherwise is not None:
            return self.spec.otherwise
        if not self._has_arithmetic:
            return value
        number = self._encode_operand(value) * self.spec.scale + self.spec.offset
        if number < self._min_value or number > self._max_value:
            self._discards.add_out_of_range(
                f"{self._feature.name}: {quote_value(normalize_value(value))} is outside the "
                "valid range of `min` and `max`"
            )
            return None
        return number

    def _extract_bit(self, value: object, bit_index: int) -> int | None:
        """Return a bit of an integer, which may be a string such as "12" or "0x0C"."""
        if isinstance(value, str):
            with suppress(ValueError):
                value = int(value, 16 if "x" in value.lower() else 10)
        if type(value) is not int:
            number = normalize_value(value)
            if isinstance(number, float) and math.isnan(number):
                return None
            if isinstance(number, str) or not number.is_integer():
                description = (
                    f"{self._feature.name}: `bit` needs an integer, not {quote_value(value)}"
                )
                raise MessageRejectedError(RejectReason.BAD_VALUE, description)
            value = int(number)
        return (value >> bit_index) & 1
