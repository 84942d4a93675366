"""Conversion of the Python API's `time` and `times` arguments to gaps in seconds."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import UserError, quote_value

# The sum of the two parts is the time in seconds. One float would round a date to a quarter of a
# microsecond. It is a plain tuple because `Filter.update` creates one per reading.
SplitSeconds = tuple[float, float]

_TIME_REQUIRED = "a continuous-time model needs the time of each reading, as seconds or a datetime"


class GapTracker:
    """Measures the seconds between consecutive times. An invalid time leaves it unchanged."""

    def __init__(self, first_gap: float = 0.0) -> None:
        self.previous: SplitSeconds | None = None
        """The latest time. While it is None, the next gap is `first_gap`."""
        self._first_gap = first_gap

    def measure_gap(self, time: Any) -> float:
        """Return the seconds from the previous time to `time`."""
        if time is None:
            raise UserError(f"{_TIME_REQUIRED}: pass `time`")
        timestamp = _split_time(time)
        seconds, fraction = timestamp
        if not math.isfinite(seconds):
            raise UserError(_format_invalid_time(time))
        if self.previous is None:
            gap = self._first_gap
        else:
            previous_seconds, previous_fraction = self.previous
            gap = (seconds - previous_seconds) + (fraction - previous_fraction)
            if gap < 0:
                raise UserError(_format_negative_gap(gap))
        self.previous = timestamp
        return gap

    def measure_gaps(self, times: Any, row_count: int) -> FloatArray:
        """Return the seconds (row_count,) before each of `times`."""
        if times is None:
            raise UserError(f"{_TIME_REQUIRED}: pass `times`")
        column = np.asarray(times)
        if column.shape != (row_count,):
            raise UserError(
                f"expected {row_count} times, one per reading, but `times` has shape {column.shape}"
            )
        if not row_count:
            return np.empty(0)
        parts = _split_times(column)
        seconds, fractions = parts
        is_valid = np.isfinite(seconds)
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise UserError(f"row {row}: {_format_invalid_time(column.item(row))}")
        previous = self.previous or (seconds[0], fractions[0])
        gaps: FloatArray = np.diff(parts, prepend=np.array(previous)[:, None]).sum(axis=0)
        if gaps.min() < 0:
            row = int((gaps < 0).argmax())
            raise UserError(f"row {row}: {_format_negative_gap(gaps[row])}")
        if self.previous is None:
            gaps[0] = self._first_gap
        self.previous = (float(seconds[-1]), float(fractions[-1]))
        return gaps


def _split_times(column: Any) -> FloatArray:
    """Return the two parts (2, T) of each time's SplitSeconds."""
    if column.dtype.kind in "fiu":
        return np.array([column, np.zeros(len(column))])
    if column.dtype.kind in "mM":
        truncated = column.astype(f"{column.dtype.kind}8[s]")
        epoch = np.zeros(1, truncated.dtype)
        one_second = np.timedelta64(1, "s")
        return np.array([(truncated - epoch) / one_second, (column - truncated) / one_second])
    return np.array([_split_time(time) for time in column.tolist()]).T


def _split_time(time: Any) -> SplitSeconds:
    """The seconds are NaN if `time` is invalid."""
    is_number = isinstance(time, float | int | np.floating | np.integer)
    if is_number and not isinstance(time, np.timedelta64):
        return float(time), 0.0
    if isinstance(time, np.datetime64 | np.timedelta64):
        seconds, fraction = _split_times(np.array([time])).ravel().tolist()
        return seconds, fraction
    if isinstance(time, datetime) and time == time:  # pandas' NaT is a datetime, unequal to itself
        # Like numpy, interpret a naive datetime as UTC.
        seconds = time.replace(microsecond=0, tzinfo=time.tzinfo or UTC).timestamp()
        return float(round(seconds)), time.microsecond / 1e6
    return math.nan, 0.0


def _format_invalid_time(value: object) -> str:
    return f"{quote_value(value)} is not a time: expected seconds or a datetime"


def _format_negative_gap(gap: float) -> str:
    return f"the time decreases by {-gap:g} s; sort the readings by time"
