"""A table or a recording as steps, grouped by stream and ordered by time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.learn.data.row_order import find_sequence_starts, order_rows
from streamhmm.learn.data.sequences import Sequences, find_sequence_slices
from streamhmm.learn.data.table_loader import (
    build_table,
    clean_values,
    load_table,
    remove_non_readings,
    split_sources,
)
from streamhmm.learn.data.time_gaps import estimate_step_length, spread_tied_gaps
from streamhmm.tables import Dialect, Table
from streamhmm.tables.concatenation import concatenate_tables
from streamhmm.tables.home_assistant import is_history_export, remove_hourly_means, resample_history
from streamhmm.tables.long_format import find_long_columns, pivot_table
from streamhmm.tables.table import normalize_name
from streamhmm.tables.timestamps import TimestampColumn

if TYPE_CHECKING:
    from streamhmm.learn.data.recording import RecordedSteps

DEFAULT_TICK_INTERVAL = 60.0


@dataclass(frozen=True, kw_only=True)
class Dataset:
    table: Table
    """One row per step."""
    source_rows: IntArray
    """Each step's row index in the input."""
    is_sequence_start: BoolArray
    times: TimestampColumn | None
    gaps: FloatArray | None
    """The seconds since the stream's previous step."""
    is_continuous_time: bool
    """Whether the user passed a time column. Detected timestamps do not set this."""
    tick_interval: float | None = None
    """The seconds between steps, if they are ticks of a fixed clock."""
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.source_rows)

    @property
    def sequence_count(self) -> int:
        return int(self.is_sequence_start.sum())

    def get_stream_slices(self) -> list[slice]:
        return find_sequence_slices(self.is_sequence_start)

    def compute_mean_interval(self) -> float | None:
        """Return the mean seconds between steps, excluding outages."""
        if self.tick_interval or self.gaps is None or not self.gaps.any():
            return self.tick_interval
        gaps = spread_tied_gaps(self.gaps, self.is_sequence_start)
        return estimate_step_length(gaps[~self.is_sequence_start])


def build_sequences(
    dataset: Dataset, values: FloatArray, labels: IntArray, is_continuous_time: bool
) -> Sequences:
    """Combine the encoded `values` (D, N) and `labels` (N,) with the steps of `dataset`."""
    gaps = None
    if is_continuous_time:
        if dataset.gaps is None or not dataset.gaps.any():
            raise UserError(
                f"{dataset.table.origin}: the timestamps do not advance between rows; "
                "correct or remove --time"
            )
        gaps = spread_tied_gaps(dataset.gaps, dataset.is_sequence_start)
    return Sequences(
        values=values, is_sequence_start=dataset.is_sequence_start, labels=labels, gaps=gaps
    )


def load_dataset(
    data: Any,
    column_names: Sequence[str],
    time: str | None = None,
    stream: str | None = None,
    tick_interval: float | None = None,
    dialect: Dialect | None = None,
) -> Dataset:
    """Load a table or a list of tables, with `column_names` and any `time` and `stream` columns."""
    if isinstance(data, Dataset):
        return data
    required_names = [*column_names, *(name for name in (time, stream) if name is not None)]
    for name in required_names:
        if not isinstance(name, str):
            raise UserError(f"a column name must be a string, got {type(name).__name__}")
    datasets = []
    sources = split_sources(data)
    for index, source in enumerate(sources):
        table = load_table(source, dialect or Dialect(), required_names)
        if len(sources) > 1 and table.origin == "data":
            table = replace(table, origin=f"data[{index}]")
        datasets.append(_build_dataset(table, column_names, time, stream, tick_interval))
    return concatenate_datasets(datasets, column_names)


def concatenate_datasets(datasets: Sequence[Dataset], column_names: Sequence[str]) -> Dataset:
    """Join the datasets of several files. No sequence continues from one file to the next."""
    first = datasets[0]
    if len(datasets) == 1:
        return first
    for dataset in datasets:
        if dataset.tick_interval != first.tick_interval:
            raise UserError(
                f"{first.table.origin} and {dataset.table.origin} cannot be combined, because "
                "only one of them is resampled"
            )
    notes = [f"{dataset.table.origin}: {note}" for dataset in datasets for note in dataset.notes]
    all_times = [dataset.times for dataset in datasets if dataset.times is not None]
    all_gaps = [dataset.gaps for dataset in datasets if dataset.gaps is not None]
    times = None
    if len(all_times) == len(datasets) and len({part.is_utc for part in all_times}) == 1:
        seconds = np.concatenate([part.seconds for part in all_times])
        times = TimestampColumn(seconds, is_utc=all_times[0].is_utc)
    elif all_times:
        notes.append("Only some files have timestamps or time zones, so the dates were ignored.")
    row_offsets = np.cumsum([0, *map(len, datasets)])
    return Dataset(
        table=concatenate_tables([dataset.table for dataset in datasets], column_names),
        source_rows=np.concatenate(
            [dataset.source_rows + row_offsets[index] for index, dataset in enumerate(datasets)]
        ),
        is_sequence_start=np.concatenate([dataset.is_sequence_start for dataset in datasets]),
        times=times,
        gaps=np.concatenate(all_gaps) if len(all_gaps) == len(datasets) else None,
        is_continuous_time=first.is_continuous_time,
        tick_interval=first.tick_interval,
        notes=notes,
    )


def _build_dataset(
    table: Table,
    column_names: Sequence[str],
    time: str | None,
    stream: str | None,
    tick_interval: float | None,
) -> Dataset:
    table = remove_non_readings(table)
    # Requesting the `state` column means that the export is to be read as an ordinary table.
    is_history = is_history_export(table) and "state" not in map(normalize_name, column_names)
    if is_history and not table.dialect.long:
        tick_interval = tick_interval or DEFAULT_TICK_INTERVAL
        table = remove_hourly_means(table, column_names, tick_interval)
        table = resample_history(table, tick_interval)
    elif tick_interval:
        raise UserError(
            f"{table.origin}: --every applies only to a Home Assistant history export, "
            "with the columns entity_id, state and last_changed"
        )
    elif long_columns := find_long_columns(table, column_names):
        table = pivot_table(table, long_columns, column_names, time, stream)
    table = clean_values(table, column_names)
    order = order_rows(table, time_column=time, stream_column=stream)
    is_already_ordered = (np.diff(order.source_rows) == 1).all()
    return Dataset(
        table=table if is_already_ordered else table.take_rows(order.source_rows),
        source_rows=order.source_rows,
        is_sequence_start=order.is_sequence_start,
        times=order.times,
        gaps=order.gaps,
        is_continuous_time=time is not None,
        tick_interval=tick_interval,
        notes=[*table.notes, *order.notes],
    )


def build_recorded_dataset(
    recorded: "RecordedSteps", origin: str, tick_interval: float | None, is_continuous_time: bool
) -> Dataset:
    """Group a pipeline's steps by stream, keeping the engine's order within each stream."""
    if not recorded.streams:
        raise UserError(
            f"{origin}: no message produces a reading; check the pipeline's topics and fields"
        )
    columns = {"time": recorded.times, "stream": recorded.streams, **recorded.columns}
    table = build_table(columns, f"{origin} (by steps)", Dialect(decimal="."))
    stream_indices = pa.array(recorded.streams).dictionary_encode().indices.to_numpy()
    source_rows = stream_indices.argsort(kind="stable")
    is_sequence_start = find_sequence_starts(stream_indices[source_rows])
    return Dataset(
        table=table.take_rows(source_rows),
        source_rows=source_rows,
        is_sequence_start=is_sequence_start,
        times=TimestampColumn(seconds=recorded.times[source_rows], is_utc=True),
        gaps=np.where(is_sequence_start, 0, recorded.intervals[source_rows]),
        is_continuous_time=is_continuous_time,
        tick_interval=tick_interval,
    )
