"""Label intervals: reading their table, and finding the interval that covers each step."""

from typing import Any, NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.durations import SECONDS_PER_DAY
from streamhmm.common.errors import UserError, quote_value
from streamhmm.learn.data.dataset import Dataset
from streamhmm.learn.data.table_loader import load_table
from streamhmm.tables import Dialect, Table
from streamhmm.tables.table import match_cells
from streamhmm.tables.time_formats import TIME_OF_DAY_PATTERN
from streamhmm.tables.timestamps import (
    DAY_FIRST_BY_DATE_ORDER,
    TimestampColumn,
    detect_time_columns,
    read_timestamps,
    to_local_seconds,
)

NO_INTERVAL = -1
_COLUMN_ALIASES = {
    "label": ("label", "state", "activity"),
    "start": ("start", "from", "begin"),
    "end": ("end", "to", "until", "stop"),
}


class _AlignedTimes(NamedTuple):
    """Seconds in one common time zone."""

    steps: FloatArray
    starts: FloatArray
    ends: FloatArray


class _StreamRows(NamedTuple):
    steps: IntArray
    intervals: IntArray


def load_intervals(source: Any, dataset: Dataset) -> Table:
    """Load a table of intervals, whose dates have the same field order as those of `dataset`."""
    time_format = dataset.table.dialect.time_format
    dialect = Dialect(time_format=time_format if time_format in DAY_FIRST_BY_DATE_ORDER else None)
    column_names = [alias for aliases in _COLUMN_ALIASES.values() for alias in aliases]
    return load_table(source, dialect, column_names)


def resolve_column_name(intervals: Table, name: str) -> str:
    """Return the alias of `label`, `start` or `end` that the table uses, or else `name`."""
    return next((alias for alias in _COLUMN_ALIASES[name] if intervals.find_columns(alias)), name)


def find_covering_intervals(
    dataset: Dataset,
    intervals: Table,
    label_codes: IntArray,
    stream_column: str,
    timezone: str | None,
) -> IntArray:
    """Return each step's row in `intervals`, or `NO_INTERVAL`. An interval excludes its end.

    Intervals may overlap only if they have the same entry in `label_codes`.
    """
    if dataset.times is None:
        if names := detect_time_columns(dataset.table):
            read_timestamps(dataset.table, names)  # raises the specific parse error
        raise UserError(f"{dataset.table.origin}: --labels needs timestamps; add --time")
    times = _align_times(dataset.times, intervals, timezone)
    is_reversed = times.ends < times.starts
    if is_reversed.any():
        end_column = resolve_column_name(intervals, "end")
        cause = "is before the start"
        raise intervals.make_cell_error(int(is_reversed.argmax()), end_column, cause)

    covering = np.full(len(dataset), NO_INTERVAL)
    for stream in _group_by_stream(dataset, intervals, stream_column):
        steps = stream.steps[times.steps[stream.steps].argsort(kind="stable")]
        step_times = times.steps[steps]
        start_indices = step_times.searchsorted(times.starts[stream.intervals])
        end_indices = step_times.searchsorted(times.ends[stream.intervals])
        for interval, start, end in zip(stream.intervals, start_indices, end_indices, strict=True):
            previous = covering[steps[start:end]]
            previous = previous[previous != NO_INTERVAL]
            conflicts = previous[label_codes[previous] != label_codes[interval]]
            if len(conflicts):
                line_number = intervals.line_numbers[conflicts[0]]
                cause = f"overlaps line {line_number}, which has a different label"
                start_column = resolve_column_name(intervals, "start")
                raise intervals.make_cell_error(interval, start_column, cause)
            covering[steps[start:end]] = interval

    if (covering == NO_INTERVAL).all():
        first_time = np.datetime64(int(times.steps.min()), "s")
        last_time = np.datetime64(int(times.steps.max()), "s")
        raise UserError(
            f"{intervals.origin}: no interval covers any step; the steps run from {first_time} "
            f"to {last_time}. Check the dates, the streams and --timezone"
        )
    return covering


def _group_by_stream(dataset: Dataset, intervals: Table, stream_column: str) -> list[_StreamRows]:
    """An interval with an empty stream cell applies to every stream."""
    interval_column = stream_column if intervals.find_columns(stream_column) else "stream"
    if not intervals.find_columns(interval_column) or not dataset.table.find_columns(stream_column):
        return [_StreamRows(steps=np.arange(len(dataset)), intervals=np.arange(len(intervals)))]
    stream_names, stream_indices = dataset.table.factorize_column(stream_column)
    texts, codes = intervals.factorize_column(interval_column)
    for code, text in enumerate(texts):
        if text and text not in stream_names:
            cause = f"is not one of the streams in the data: {quote_value(stream_names)}"
            raise intervals.make_cell_error(int((codes == code).argmax()), interval_column, cause)
    interval_streams = np.array(texts, dtype=object)[codes]
    boundaries = np.bincount(stream_indices).cumsum()[:-1]
    steps_by_stream = np.split(stream_indices.argsort(kind="stable"), boundaries)
    return [
        _StreamRows(steps, np.flatnonzero((interval_streams == name) | (interval_streams == "")))
        for name, steps in zip(stream_names, steps_by_stream, strict=True)
    ]


def _align_times(times: TimestampColumn, intervals: Table, timezone: str | None) -> _AlignedTimes:
    """Use UTC if the steps and the intervals all have time zones, and local time otherwise."""
    start_column = resolve_column_name(intervals, "start")
    end_column = resolve_column_name(intervals, "end")
    if all(
        match_cells(intervals.get_text(name), TIME_OF_DAY_PATTERN).all()
        for name in (start_column, end_column)
    ):
        step_times = to_local_seconds(times, timezone)
        starts = _read_times_of_day(intervals, start_column, step_times)
        ends = _read_times_of_day(intervals, end_column, step_times)
        crosses_midnight = ends < starts
        return _AlignedTimes(step_times, starts, ends + SECONDS_PER_DAY * crosses_midnight)
    start_times = read_timestamps(intervals, [start_column])
    end_times = read_timestamps(intervals, [end_column])
    if times.is_utc and start_times.is_utc and end_times.is_utc:
        return _AlignedTimes(times.seconds, start_times.seconds, end_times.seconds)
    return _AlignedTimes(
        steps=to_local_seconds(times, timezone),
        starts=to_local_seconds(start_times, timezone),
        ends=to_local_seconds(end_times, timezone),
    )


def _read_times_of_day(intervals: Table, name: str, step_times: FloatArray) -> FloatArray:
    """Take the date from the `date` column, or else from the single day of `step_times`."""
    if intervals.find_columns("date"):
        return read_timestamps(intervals, ["date", name]).seconds
    midnight = step_times.min() // SECONDS_PER_DAY * SECONDS_PER_DAY
    if step_times.max() >= midnight + SECONDS_PER_DAY:
        cause = "has no date, and the data spans several days; add a column `date`"
        raise intervals.make_cell_error(0, name, cause)
    return np.asarray(read_timestamps(intervals, [name]).seconds % SECONDS_PER_DAY + midnight)
