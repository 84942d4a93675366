"""Ordering of a table's rows by stream, and by time within each stream."""

from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.common.durations import SECONDS_PER_DAY
from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables import Table
from streamhmm.tables.table import normalize_name
from streamhmm.tables.timestamps import (
    TimestampColumn,
    detect_time_columns,
    read_timestamps,
    resolve_time_columns,
)

_HOUR_SECONDS = 3600
# Clocks occasionally step back. Without --time, rows are sorted only above this fraction.
_MAX_BACKWARD_FRACTION = 0.05
_MAX_DUPLICATE_TIME_FRACTION = 0.4
# Smaller tables get no hints about --stream.
_MIN_ROWS_FOR_HINTS = 11
# A variant spelling of a stream name that is this many times rarer is treated as a typo.
_TYPO_FREQUENCY_RATIO = 10


class RowOrder(NamedTuple):
    """See `Dataset` for the meaning of the fields."""

    source_rows: IntArray
    is_sequence_start: BoolArray
    times: TimestampColumn | None
    gaps: FloatArray | None
    notes: list[str]


def order_rows(table: Table, time_column: str | None, stream_column: str | None) -> RowOrder:
    stream_indices = _read_stream_indices(table, stream_column)
    source_rows = stream_indices.argsort(kind="stable")
    is_sequence_start = find_sequence_starts(stream_indices[source_rows])
    notes: list[str] = []
    hints_enabled = len(table) >= _MIN_ROWS_FOR_HINTS
    times = _read_times(table, time_column, notes)
    gaps = None
    if times is not None:
        is_backward = (np.diff(times.seconds[source_rows], prepend=0) < 0) & ~is_sequence_start
        is_dst_end = is_backward & _find_dst_ends(times, source_rows)
        max_backward_count = 0 if time_column else _MAX_BACKWARD_FRACTION * len(table)
        if is_backward.any() and (is_dst_end == is_backward).all():
            notes.append("A repeated hour at night was read as the end of daylight saving time.")
        elif is_backward.sum() > max_backward_count:
            source_rows = np.lexsort([times.seconds, stream_indices])
            is_dst_end = np.zeros_like(is_dst_end)
            notes.append("The rows were not in chronological order, so they were sorted.")
        times = TimestampColumn(seconds=times.seconds[source_rows], is_utc=times.is_utc)
        differences = np.diff(times.seconds, prepend=0) + _HOUR_SECONDS * is_dst_end
        gaps = np.where(is_sequence_start, 0, differences.clip(0))
        if (
            hints_enabled
            and not stream_column
            and (gaps == 0).mean() > _MAX_DUPLICATE_TIME_FRACTION
        ):
            notes.append(
                "Many rows have the same timestamp. If they are separate streams, add --stream."
            )
    if hints_enabled and 2 * is_sequence_start.sum() > len(table):
        notes.append("Most streams have a single row, and so no transitions. Check --stream.")
    return RowOrder(source_rows, is_sequence_start, times, gaps, notes)


def find_sequence_starts(sorted_stream_indices: IntArray) -> BoolArray:
    return np.asarray(np.diff(sorted_stream_indices, prepend=-1) != 0)


def _find_dst_ends(times: TimestampColumn, source_rows: IntArray) -> BoolArray:
    """Return where local times go back by 30 to 60 minutes, between 23:00 and 04:00."""
    seconds = times.seconds[source_rows]
    differences = np.diff(seconds, prepend=0)
    is_hour_back = (differences >= -_HOUR_SECONDS) & (differences <= -_HOUR_SECONDS / 2)
    is_night = (seconds + _HOUR_SECONDS) % SECONDS_PER_DAY < 5 * _HOUR_SECONDS
    return np.asarray(is_hour_back & is_night & (not times.is_utc))


def _read_stream_indices(table: Table, stream_column: str | None) -> IntArray:
    if stream_column is None:
        return np.zeros(len(table), np.int64)
    names, stream_indices = table.factorize_column(stream_column)

    def make_stream_error(stream_index: int, cause: str) -> UserError:
        first_row = int((stream_indices == stream_index).argmax())
        return table.make_cell_error(first_row, stream_column, cause)

    if "" in names:
        raise make_stream_error(names.index(""), "is empty; every row needs a stream name")
    row_counts = np.bincount(stream_indices)
    most_frequent_by_name: dict[str, int] = {}
    for stream_index in np.argsort(-row_counts, kind="stable").tolist():
        normalized_name = normalize_name(names[stream_index]).rstrip(".")
        most_frequent = most_frequent_by_name.setdefault(normalized_name, stream_index)
        if _TYPO_FREQUENCY_RATIO * row_counts[stream_index] < row_counts[most_frequent]:
            cause = f"would be a separate stream; did you mean {quote_value(names[most_frequent])}?"
            raise make_stream_error(stream_index, cause)
    return stream_indices


def _read_times(table: Table, time_column: str | None, notes: list[str]) -> TimestampColumn | None:
    """Read `time_column`, or else a detected column, for which an error only adds to `notes`."""
    if time_column is not None:
        return read_timestamps(table, resolve_time_columns(table, time_column))
    try:
        names = detect_time_columns(table)
        return read_timestamps(table, names) if names else None
    except UserError as error:
        cause = str(error).removeprefix(f"{table.origin}:")
        notes.append(f"The timestamps were ignored: line {cause}.")
        return None
