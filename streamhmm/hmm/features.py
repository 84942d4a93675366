"""Feature types: the valid values of a feature, and their encoding as floats. NaN is missing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason, quote_value

Symbol = bool | int | float | str

_MISSING_STRINGS = frozenset({"", "nan", "-nan", "none", "null", "unknown", "unavailable", "n/a"})
_BOOLEAN_STRINGS = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}
# A single-precision softmax can round to slightly above 1.
_MAX_PROBABILITY = 1 + 1e-6
_INVALID_CODE = -1.0


class EncodedColumn(NamedTuple):
    values: FloatArray
    is_invalid: BoolArray


def normalize_value(value: object) -> float | str:
    """Return `value` as a float if it is numeric, NaN if it is missing, and else in lower case."""
    if value is None:
        return math.nan
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | float | np.integer | np.floating):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    if not isinstance(value, str):
        return f"a {type(value).__name__}"
    text = value.strip().casefold()
    if text in _MISSING_STRINGS:
        return math.nan
    try:
        # `float` would accept an identifier such as "1_2" as the number 12.
        return text if "_" in text else float(text)
    except ValueError:
        return text


class Feature:
    """A feature that accepts any finite number, and the base class of the other types."""

    expected = "a finite number"
    """The valid values, as error messages describe them."""
    reject_reason = RejectReason.BAD_VALUE

    def __init__(self, name: str) -> None:
        self.name = name

    def encode(self, value: object) -> float:
        """Encode a value from a payload or a table. Raise MessageRejectedError if it is invalid."""
        if type(value) is float and value - value == 0:  # a finite float, without a function call
            return value
        number = normalize_value(value)
        if isinstance(number, str) or math.isinf(number):
            raise self.build_rejection(value)
        return number

    def from_array(self, column: FloatArray) -> EncodedColumn:
        """Encode a column of a numeric array."""
        return EncodedColumn(values=column, is_invalid=np.isinf(column))

    def to_array(self, values: FloatArray) -> FloatArray:
        """Convert encoded `values` to a column of a numeric array: the inverse of `from_array`."""
        return values

    def decode(self, entry: float) -> Symbol:
        """Convert an entry of a numeric array to the value that a payload would hold."""
        return entry

    def build_rejection(self, value: object) -> MessageRejectedError:
        message = f"{self.name}: {quote_value(value)} is not {self.expected}"
        return MessageRejectedError(self.reject_reason, message)


class CountFeature(Feature):
    expected = "a count (0, 1, 2, ...)"

    def encode(self, value: object) -> float:
        number = super().encode(value)
        if number < 0 or number % 1 > 0:
            raise self.build_rejection(value)
        return number

    def from_array(self, column: FloatArray) -> EncodedColumn:
        is_invalid = np.isinf(column) | (column < 0) | (np.floor(column) < column)
        return EncodedColumn(values=column, is_invalid=is_invalid)

    def decode(self, entry: float) -> Symbol:
        return int(entry)


class RoundedCountFeature(CountFeature):
    """A measurement that is modelled as a count, and so may have a fractional part."""

    expected = "a number that rounds to 0 or more"

    def encode(self, value: object) -> float:
        number = float(np.rint(Feature.encode(self, value)))
        if number < 0:
            raise self.build_rejection(value)
        return abs(number)

    def from_array(self, column: FloatArray) -> EncodedColumn:
        return super().from_array(np.rint(column))


class ProbabilityFeature(Feature):
    expected = "a probability from 0 to 1 (for logits, set `logits: true` on the emission)"

    def encode(self, value: object) -> float:
        number = super().encode(value)
        if number < 0 or number > _MAX_PROBABILITY:
            raise self.build_rejection(value)
        return number

    def from_array(self, column: FloatArray) -> EncodedColumn:
        return EncodedColumn(values=column, is_invalid=(column < 0) | (column > _MAX_PROBABILITY))


class BooleanFeature(Feature):
    expected = "a boolean (true or false, on or off, yes or no, 1 or 0)"

    def encode(self, value: object) -> float:
        number = normalize_value(value)
        if isinstance(number, str):
            number = _BOOLEAN_STRINGS.get(number, _INVALID_CODE)
        if number not in (0, 1) and not math.isnan(number):
            raise self.build_rejection(value)
        return number

    def from_array(self, column: FloatArray) -> EncodedColumn:
        is_invalid = (column != 0) & (column != 1) & ~np.isnan(column)
        return EncodedColumn(values=column, is_invalid=is_invalid)

    def decode(self, entry: float) -> Symbol:
        return bool(entry)


class CategoricalFeature(Feature):
    """One of a list of symbols, encoded as its index.

    A numeric array holds the symbols themselves if all are numbers, and otherwise their indexes.
    """

    reject_reason = RejectReason.UNKNOWN_SYMBOL

    def __init__(self, name: str, symbols: Sequence[Symbol]) -> None:
        super().__init__(name)
        self.expected = f"one of {quote_value(list(symbols))}"
        self._exact_codes = {
            symbol: float(index) for index, symbol in enumerate(symbols) if isinstance(symbol, str)
        }
        keys = [_normalize_symbol(symbol) for symbol in symbols]
        self._normalized_codes = _build_normalized_codes(keys)
        is_numeric = all(isinstance(key, float) for key in keys)
        if is_numeric and _INVALID_CODE not in self._normalized_codes.values():
            self._array_entries = np.array(keys, np.float64)
        else:
            self._array_entries = np.arange(len(symbols), dtype=np.float64)
        self._symbols_by_entry = dict(zip(self._array_entries.tolist(), symbols, strict=True))

    def encode(self, value: object) -> float:
        if isinstance(value, str) and value in self._exact_codes:
            return self._exact_codes[value]
        code = self._normalized_codes.get(_normalize_symbol(value), _INVALID_CODE)
        if code != _INVALID_CODE:
            return code
        normalized = normalize_value(value)
        if isinstance(normalized, float) and math.isnan(normalized):
            return normalized
        raise self.build_rejection(value)

    def from_array(self, column: FloatArray) -> EncodedColumn:
        sort_order = self._array_entries.argsort()
        ranks = self._array_entries[sort_order].searchsorted(column)
        indexes = sort_order[ranks.clip(max=len(sort_order) - 1)]
        is_present = ~np.isnan(column)
        return EncodedColumn(
            values=np.where(is_present, indexes, np.nan),
            is_invalid=is_present & (self._array_entries[indexes] != column),
        )

    def to_array(self, values: FloatArray) -> FloatArray:
        return self._array_entries[values.astype(np.int64)]

    def decode(self, entry: float) -> Symbol:
        return self._symbols_by_entry[entry]


def _normalize_symbol(value: object) -> float | str:
    """Like `normalize_value`, but keep a string such as "unknown", because it may be a symbol."""
    normalized = normalize_value(value)
    if isinstance(value, str) and isinstance(normalized, float) and not math.isfinite(normalized):
        return value.strip().casefold()
    return normalized


def _build_normalized_codes(keys: list[float | str]) -> dict[float | str, float]:
    """Map the normalized symbols `keys` to their indexes."""
    codes: dict[float | str, float] = {}
    for index, key in enumerate(keys):
        # A key that two symbols share, such as "a" for a and A, is ambiguous.
        codes[key] = _INVALID_CODE if key in codes else float(index)
    booleans = [
        _BOOLEAN_STRINGS.get(key, _INVALID_CODE) if isinstance(key, str) else key for key in keys
    ]
    # If the symbols are one true and one false value, every boolean notation is accepted.
    if sorted(booleans) == [0, 1]:
        for text, boolean in _BOOLEAN_STRINGS.items():
            code = float(booleans.index(boolean))
            codes[text] = code
            codes[boolean] = code
    return codes
