"""Parsing of date strings, with a given or an inferred `strptime` format."""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import UserError
from streamhmm.tables.table import Column

TIME_OF_DAY_PATTERN = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"

_NUMERIC_DATE_PATTERN = (
    r"\d\d?(?P<separator>[-/.])\d\d?(?P=separator)(?P<year>\d\d|\d{4})"
    rf"(?:(?P<time_separator>,? )(?P<time>{TIME_OF_DAY_PATTERN}))?"
)
_TIME_FORMAT_BY_COLON_COUNT = {0: "", 1: "%H:%M", 2: "%H:%M:%S"}
_MAX_FORMATS_PER_COLUMN = 3


def parse_with_format(text: Column, time_format: str) -> FloatArray:
    """Return seconds since 1970, or NaN for a cell that does not match `time_format`."""
    try:
        datetimes = pd.to_datetime(text.to_pandas(), format=time_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(f"--time-format: {error}") from None
    return np.asarray((datetimes - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), np.float64)


def parse_iso_8601(text: Column, has_offset: bool) -> FloatArray:
    """Parse with pyarrow, which is faster, unless a cell needs the more lenient pandas."""
    try:
        microseconds = text.cast(pa.timestamp("us", "UTC" if has_offset else None))
    except pa.ArrowInvalid:
        return parse_with_format(text, "ISO8601")
    return np.asarray(microseconds.cast(pa.int64()).to_numpy() / 1e6)


def parse_with_inferred_formats(text: Column, day_first: bool) -> FloatArray:
    """Infer a format from the first unparsed cell, repeatedly, as some cells may omit seconds."""
    seconds = np.full(len(text), np.nan)
    for _ in range(_MAX_FORMATS_PER_COLUMN):
        unparsed_rows = np.flatnonzero(np.isnan(seconds))
        if not len(unparsed_rows):
            break
        time_format = _infer_format(text[int(unparsed_rows[0])].as_py(), day_first)
        if not time_format:
            break
        # The format of a malformed cell may be invalid. The caller reports that cell.
        with suppress(UserError):
            seconds[unparsed_rows] = parse_with_format(text.take(unparsed_rows), time_format)
    return seconds


def _infer_format(example: str, day_first: bool) -> str | None:
    """Return the format of `example`, or None if it has none with the order `day_first`."""
    if match := re.fullmatch(_NUMERIC_DATE_PATTERN, example):
        parts = match.groupdict(default="")
        day_and_month = ["%d", "%m"] if day_first else ["%m", "%d"]
        year_format = "%Y" if len(parts["year"]) == 4 else "%y"
        date_format = parts["separator"].join([*day_and_month, year_format])
        return date_format + parts["time_separator"] + _infer_time_of_day_format(parts["time"])

    time_of_day = "".join(re.findall(f" ({TIME_OF_DAY_PATTERN})$", example))
    date = re.sub(f"{TIME_OF_DAY_PATTERN}$", "", example).strip() if time_of_day else example
    with warnings.catch_warnings(action="ignore"):
        date_format = pd.tseries.api.guess_datetime_format(date, dayfirst=day_first)
    if not date_format:
        return None
    if "%m" in date_format and (date_format.find("%d") < date_format.find("%m")) != day_first:
        return None
    return f"{date_format} {_infer_time_of_day_format(time_of_day)}".strip()


def _infer_time_of_day_format(time_of_day: str) -> str:
    time_format = _TIME_FORMAT_BY_COLON_COUNT[time_of_day.count(":")]
    time_format += "".join(f"{mark}%f" for mark in ".," if mark in time_of_day)
    if time_of_day.lower().endswith("m"):
        return time_format.replace("%H", "%I") + (" %p" if " " in time_of_day else "%p")
    return time_format
