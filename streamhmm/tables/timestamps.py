"""Detection and parsing of a table's timestamp columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.common.arrays import FloatArray
from streamhmm.common.durations import SECONDS_PER_DAY
from streamhmm.common.timezones import add_utc_offsets, load_zone
from streamhmm.tables.numbers import is_numeric, read_numbers
from streamhmm.tables.table import Column, Table, match_cells, to_text
from streamhmm.tables.time_formats import (
    TIME_OF_DAY_PATTERN,
    parse_iso_8601,
    parse_with_format,
    parse_with_inferred_formats,
)
from streamhmm.tables.zone_names import convert_to_utc, split_zone_names

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": float(SECONDS_PER_DAY)}
DAY_FIRST_BY_DATE_ORDER = {"day-first": True, "month-first": False}

_DATE_PATTERN = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}"
_MIDNIGHT_PATTERN = r"[ T]00:00(?::00(?:\.0+)?)?"  # Spreadsheets append this to dates.
_UTC_OFFSET_PATTERN = r".*:\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_ISO_8601_PATTERN = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:[^APap]*)?"
_YEAR_FIRST_OR_MONTH_NAME_PATTERN = r"\d{4}\D.*|.*[A-Za-z]{3}.*\d{4}.*"
_DOTTED_DATE_PATTERN = r"\d+\.\d+\..*"
_COMPACT_FORMAT_BY_DIGIT_COUNT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DETECTION_ROW_COUNT = 20
_TIME_COLUMN_NAMES = ("time", "_time", "timestamp", "ts", "t_stamp", "last_changed")
# The first candidate is the time, unless it has fewer distinct values than this share of another's.
_MIN_DISTINCT_TIME_RATIO = 0.9

# Spreadsheets count days from 1899-12-30.
_SPREADSHEET_DAY_1970 = 25_569
_SPREADSHEET_DAY_2000 = 36_526
_SPREADSHEET_DAY_2050 = 55_000
# Smaller numbers are elapsed times, and larger ones have a smaller unit.
MIN_UNIX_SECONDS = 1e8
_MAX_UNIX_SECONDS = 1e11


class TimestampColumn(NamedTuple):
    """Seconds since 1970: in UTC if `is_utc`, and otherwise in an unknown local time."""

    seconds: FloatArray
    is_utc: bool


def detect_time_columns(table: Table) -> list[str]:
    """Return the datetime column, or the date and time-of-day columns, that advance with the rows.

    An export may also have the start of its query, or the date of its creation, in every row.
    """
    dates = _find_matching_columns(table, f"{_DATE_PATTERN}(?:{_MIDNIGHT_PATTERN})?")
    datetimes = _find_matching_columns(table, f"{_DATE_PATTERN},?[ T]{TIME_OF_DAY_PATTERN}.*")
    times_of_day = _find_matching_columns(table, f"{TIME_OF_DAY_PATTERN}(?: [A-Z]{{3,5}})?")
    candidates = [[index] for index in datetimes if index not in dates]
    if not dates + datetimes:
        return []
    value_counts = {
        index: len(pc.unique(to_text(table.columns[index])))
        for index in {*dates, *datetimes, *times_of_day}
    }
    if dates:
        date_index = max(dates, key=value_counts.__getitem__)
        candidates += [[date_index, index] for index in times_of_day] + [[date_index]]
    counts = [max(value_counts[index] for index in candidate) for candidate in candidates]
    if max(counts) == 1 and len(table) > 1:
        return []
    selected = next(
        candidate
        for candidate, count in zip(candidates, counts, strict=True)
        if count >= _MIN_DISTINCT_TIME_RATIO * max(counts)
    )
    return [table.column_names[index] for index in selected]


def resolve_time_columns(
    table: Table, time_column: str | None, known_names: Sequence[str] = ()
) -> list[str]:
    """Return the columns of `--time`, or detected dates, or a column with a name such as `time`."""
    if time_column is not None:
        return [time_column] if table.find_columns(time_column) else time_column.split(",")
    names = [name for name in (*known_names, *_TIME_COLUMN_NAMES) if table.find_columns(name)]
    return detect_time_columns(table) or names[:1]


def read_timestamps(table: Table, column_names: Sequence[str]) -> TimestampColumn:
    """Parse one column, or several joined by spaces, such as a date and a time of day."""
    first_name = column_names[0]
    has_strptime_format = "%" in (table.dialect.time_format or "")
    if len(column_names) == 1 and is_numeric(table, first_name) and not has_strptime_format:
        timestamps = _parse_numeric_column(table, first_name)
    else:
        parts = [table.get_text(name).cast(pa.string()) for name in column_names]
        if len(parts) > 1:
            parts[0] = pc.replace_substring_regex(parts[0], f"{_MIDNIGHT_PATTERN}$", "")
        timestamps = _parse_text_column(table, first_name, pc.binary_join_element_wise(*parts, " "))
    if (is_unparsed := np.isnan(timestamps.seconds)).any():
        raise table.make_cell_error(
            int(is_unparsed.argmax()),
            first_name,
            "is not a time in the format of the other rows; correct it, or set --time-format to "
            "a pattern such as '%d.%m.%Y %H:%M'",
        )
    return timestamps


def to_local_seconds(timestamps: TimestampColumn, zone: str | None) -> FloatArray:
    """Return seconds since 1970 in the local time of `zone`, or of the system if it is None."""
    if not timestamps.is_utc:
        return timestamps.seconds
    return add_utc_offsets(timestamps.seconds, load_zone(zone) if zone else None)


def _find_matching_columns(table: Table, pattern: str) -> list[int]:
    return [
        index
        for index, column in enumerate(table.columns)
        if match_cells(to_text(column[:_DETECTION_ROW_COUNT]), pattern).mean() > 0.5
    ]


def _parse_numeric_column(table: Table, name: str) -> TimestampColumn:
    numbers = read_numbers(table, name)
    unit = table.dialect.time_format
    if unit not in SECONDS_PER_UNIT:
        if ((numbers > _SPREADSHEET_DAY_2000) & (numbers < _SPREADSHEET_DAY_2050)).all():
            raise table.make_cell_error(
                0, name, "could be a spreadsheet date or seconds; add --time-format days or s"
            )
        if (seconds := _parse_compact_dates(table.get_text(name))) is not None:
            return TimestampColumn(seconds, is_utc=False)
        unit = _infer_unit(numbers)
    if unit == "days":
        seconds = (numbers - _SPREADSHEET_DAY_1970) * SECONDS_PER_DAY
        return TimestampColumn(seconds.round(3), is_utc=False)
    seconds = numbers * SECONDS_PER_UNIT[unit]
    return TimestampColumn(
        np.where(np.abs(seconds) < _MAX_UNIX_SECONDS, seconds, np.nan),
        is_utc=bool(seconds[0] > MIN_UNIX_SECONDS),
    )


def _parse_compact_dates(text: Column) -> FloatArray | None:
    """Parse dates without separators, such as 20240201. Return None for other numbers."""
    for digit_count, time_format in _COMPACT_FORMAT_BY_DIGIT_COUNT.items():
        if match_cells(text, rf"(?:19|20)\d{{{digit_count - 2}}}|").all():
            seconds = parse_with_format(text, time_format)
            if np.isnan(seconds).mean() < 0.1:
                return seconds
    return None


def _infer_unit(numbers: FloatArray) -> str:
    max_magnitude = np.abs(np.nan_to_num(numbers)).max()
    for unit in "s", "ms", "us":
        if max_magnitude * SECONDS_PER_UNIT[unit] < _MAX_UNIX_SECONDS:
            return unit
    return "ns"


def _parse_text_column(table: Table, name: str, text: Column) -> TimestampColumn:
    time_format = table.dialect.time_format or ""
    # A pattern that ends in %Z or in literal text includes the zone's name.
    includes_zone = "%" in time_format and not re.search("%[^Zz]$", time_format)
    if includes_zone or not match_cells(text, r".*[A-Za-z]{3}[^ ]*").any():
        return _parse_without_zone_names(table, name, text)
    zoned_text = split_zone_names(text)
    timestamps = _parse_without_zone_names(table, name, zoned_text.times)
    if timestamps.is_utc:
        return timestamps
    seconds = convert_to_utc(table, name, timestamps.seconds, zoned_text.zones)
    return timestamps if seconds is None else TimestampColumn(seconds, is_utc=True)


def _parse_without_zone_names(table: Table, name: str, text: Column) -> TimestampColumn:
    time_format = table.dialect.time_format or ""
    has_offset = match_cells(text, _UTC_OFFSET_PATTERN)
    if has_offset.any() and not has_offset.all():
        row = int(has_offset.argmin())
        if text[row].as_py():
            raise table.make_cell_error(row, name, "has no time zone, but other rows have one")
    is_utc = bool(has_offset[0])
    if "%" in time_format:
        return TimestampColumn(parse_with_format(text, time_format), is_utc)
    if _first_cell_matches(text, _ISO_8601_PATTERN):
        return TimestampColumn(parse_iso_8601(text, is_utc), is_utc)
    if match_cells(text, TIME_OF_DAY_PATTERN).all():
        return TimestampColumn(_parse_times_of_day(text), is_utc=False)
    return TimestampColumn(_parse_dates(table, name, text), is_utc)


def _parse_times_of_day(text: Column) -> FloatArray:
    """Parse times without dates. A decrease of more than 12 hours starts a new day."""
    datetimes = pc.binary_join_element_wise("1970-01-01", text, " ")
    seconds = parse_with_inferred_formats(datetimes, day_first=False)
    day_indices = np.cumsum(np.diff(seconds, prepend=seconds[0]) < -SECONDS_PER_DAY / 2)
    return np.asarray(seconds + SECONDS_PER_DAY * day_indices)


def _parse_dates(table: Table, name: str, text: Column) -> FloatArray:
    """Parse dates with the order of day and month that leaves the fewest cells unparsed."""
    date_order = table.dialect.time_format or ""
    if _first_cell_matches(text, _YEAR_FIRST_OR_MONTH_NAME_PATTERN):
        return parse_with_inferred_formats(text, day_first=False)
    if date_order in DAY_FIRST_BY_DATE_ORDER or _first_cell_matches(text, _DOTTED_DATE_PATTERN):
        return parse_with_inferred_formats(text, DAY_FIRST_BY_DATE_ORDER.get(date_order, True))

    day_first_seconds = parse_with_inferred_formats(text, day_first=True)
    month_first_seconds = parse_with_inferred_formats(text, day_first=False)
    day_first_failure_count = np.isnan(day_first_seconds).sum()
    month_first_failure_count = np.isnan(month_first_seconds).sum()
    is_different = day_first_seconds != month_first_seconds
    if day_first_failure_count == month_first_failure_count == 0 and is_different.any():
        raise table.make_cell_error(
            int(is_different.argmax()),
            name,
            "could have the day or the month first; add --time-format day-first or month-first",
        )
    if day_first_failure_count <= month_first_failure_count:
        return day_first_seconds
    return month_first_seconds


def _first_cell_matches(text: Column, pattern: str) -> bool:
    return bool(match_cells(text[:1], pattern)[0])
