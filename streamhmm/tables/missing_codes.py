"""Codes such as -9999, which loggers write in place of a missing value."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.common.arrays import BoolArray, FloatArray
from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables.numbers import NUMBER_PATTERN, is_numeric, read_numbers
from streamhmm.tables.table import Table, match_cells

# The digits of a code, at any decimal scale: repeated digits, and the limits of integer types.
_CODE_DIGITS_PATTERN = re.compile(
    r"9{3,}|9990+|99925|[67]999|8{4,}|7{4,}|3276[678]|6553[45]|214748364[78]|4294967295"
)
_SMALL_CODES = (-99, -99.9, -99.99, -127)
_MIN_CODE_MAGNITUDE = 300
_FLOAT_CODE_MAGNITUDE = 1e30
_MAX_CODES_PER_SIGN = 3
# A column with fewer distinct values may be a set point or a status, with a real level of 999.
_MIN_LEVELS_FOR_POSITIVE_CODE = 6
# A repeated negative value this many ranges below all others is a code, whatever its digits.
_MIN_DISTANCE_IN_RANGES = 20


def mask_missing_codes(table: Table, names: Sequence[str]) -> Table:
    """Replace codes with `nan` in the columns `names`: those of the dialect, or detected ones."""
    for name in names:
        if len(table.find_columns(name)) != 1:
            continue
        if table.dialect.missing:
            table = _mask_declared_codes(table, name)
        elif is_numeric(table, name):
            table = _mask_detected_codes(table, name)
    return table


def _mask_declared_codes(table: Table, name: str) -> Table:
    codes = pa.array([code.strip().lower() for code in table.dialect.missing])
    is_code = pc.is_in(pc.utf8_lower(table.get_text(name)), codes).to_numpy(zero_copy_only=False)
    table = _mask_rows(table, name, is_code)
    numeric_codes = []
    for code in table.dialect.missing:
        with suppress(ValueError):
            numeric_codes.append(float(code))
    return _mask_rows(table, name, np.isin(_read_valid_numbers(table, name), numeric_codes))


def _mask_detected_codes(table: Table, name: str) -> Table:
    numbers = _read_valid_numbers(table, name)
    codes = _detect_codes(numbers[~np.isnan(numbers)])
    if not codes:
        return table
    is_code = np.isin(numbers, codes)
    listing = " and ".join(f"{code:.10g}" for code in codes)
    return _mask_rows(table, name, is_code).add_note(
        f"{quote_value(name)} has the code {listing} in {is_code.sum():,} of {len(table):,} rows, "
        "which was read as a missing value. If it is a reading, add --missing none."
    )


def _read_valid_numbers(table: Table, name: str) -> FloatArray:
    """Return NaN for other cells. They are reported later, if the feature is numeric."""
    with suppress(UserError):
        return read_numbers(table, name)
    is_number = match_cells(table.get_text(name), NUMBER_PATTERN)
    with suppress(UserError):
        return read_numbers(_mask_rows(table, name, ~is_number), name)
    return np.full(len(table), np.nan)


def _detect_codes(numbers: FloatArray) -> list[float]:
    """Return the extreme values that have a code's digits, and no reading near them."""
    levels, counts = np.unique(numbers, return_counts=True)
    low_count = _count_leading_codes(-levels, sign=-1)
    high_count = _count_leading_codes(levels[::-1], sign=1)
    readings = levels[low_count : len(levels) - high_count]
    if len(readings) < _MIN_LEVELS_FOR_POSITIVE_CODE:
        high_count = 0
    elif not low_count and levels[0] < 0 and counts[0] > 1:
        distance = readings[1] - readings[0]
        low_count = int(distance / _MIN_DISTANCE_IN_RANGES > readings[-1] - readings[1])
    return [*levels[:low_count].tolist(), *levels[len(levels) - high_count :].tolist()]


def _count_leading_codes(magnitudes: FloatArray, sign: int) -> int:
    """Count the codes at the start of the descending `magnitudes`, if the rest is far below."""
    code_count = 0
    for index in range(min(_MAX_CODES_PER_SIGN, len(magnitudes) - 1)):
        if magnitudes[index] <= 0 or not _has_code_digits(sign * magnitudes[index]):
            break
        if magnitudes[index + 1] < magnitudes[index] / 2:
            code_count = index + 1
    return code_count


def _has_code_digits(value: float) -> bool:
    if value in _SMALL_CODES or abs(value) >= _FLOAT_CODE_MAGNITUDE:
        return True
    digits = f"{abs(value):.10g}".replace(".", "")
    return abs(value) >= _MIN_CODE_MAGNITUDE and bool(_CODE_DIGITS_PATTERN.fullmatch(digits))


def _mask_rows(table: Table, name: str, is_masked: BoolArray) -> Table:
    if not is_masked.any():
        return table
    return table.replace_column(name, pc.if_else(is_masked, "nan", table.get_text(name)))
