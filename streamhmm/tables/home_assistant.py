"""Home Assistant's history export, which has one row for each state change of an entity."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.tables.limits import MAX_RESHAPED_CELLS
from streamhmm.tables.long_format import select_tags
from streamhmm.tables.numbers import NUMBER_PATTERN, normalize_decimal_marks
from streamhmm.tables.table import LongColumns, Table, match_cells, normalize_name
from streamhmm.tables.timestamps import read_timestamps

TIME_COLUMN = "last_changed"
HISTORY_COLUMNS = LongColumns(name="entity_id", value="state")
_HOUR_SECONDS = 3600


def is_history_export(table: Table) -> bool:
    return {"entity_id", "state", TIME_COLUMN} <= set(map(normalize_name, table.column_names))


def remove_hourly_means(table: Table, names: Sequence[str], interval: float | None) -> Table:
    """Remove the statistics that precede an entity's raw states, for ticks `interval` s apart.

    They are unmarked, but they are numbers stamped exactly on the hour, which raw states are not.
    """
    seconds = read_timestamps(table, [TIME_COLUMN]).seconds
    entities = table.factorize_column("entity_id")
    is_hourly = (seconds % _HOUR_SECONDS == 0) & match_cells(
        table.get_text("state"), NUMBER_PATTERN
    )
    selected_codes = select_tags(entities.categories, names)
    is_kept = np.ones(len(table), bool)
    for code, rows in enumerate(_group_rows(entities.codes, seconds)):
        mean_count = int(np.logical_and.accumulate(is_hourly[rows]).sum())
        has_hourly_step = (np.diff(seconds[rows[:mean_count]]) == _HOUR_SECONDS).any()
        if not has_hourly_step:
            continue
        entity = entities.categories[code]
        if code not in selected_codes:
            is_kept[rows[:mean_count]] = False
        elif mean_count < len(rows):
            is_kept[rows[:mean_count]] = False
            table = table.add_note(
                f"{entity}: excluded {mean_count:,} hourly means, which Home Assistant exports for "
                f"the time before its raw states. These start at line "
                f"{table.line_numbers[rows[mean_count]]}."
            )
        elif (interval or 0) < _HOUR_SECONDS:
            raise UserError(
                f"{table.origin}: {entity} has only hourly means, which Home Assistant exports for "
                "the time before its raw states. Export a more recent period, or fit the means "
                "with --every 1h"
            )
    return table.take_rows(np.flatnonzero(is_kept)) if is_kept.any() else table


def resample_history(table: Table, interval: float) -> Table:
    """Return one column per entity and one row per tick, `interval` seconds apart.

    Each value is held until it changes, as in a clocked pipeline.
    """
    timestamps = read_timestamps(table, [TIME_COLUMN])
    entities = table.factorize_column("entity_id")
    first_tick = float(timestamps.seconds.min() // interval + 1)
    last_tick = float(timestamps.seconds.max() // interval + 1)
    entity_count = len(entities.categories)
    if (last_tick - first_tick) * (entity_count + 1) > MAX_RESHAPED_CELLS:
        raise UserError(
            f"{table.origin}: {last_tick - first_tick:,.0f} ticks of {entity_count} entities "
            f"exceed the limit of {MAX_RESHAPED_CELLS:,} values; increase --every, or "
            "export a shorter period"
        )
    tick_times = np.arange(first_tick, last_tick + 1) * interval
    tick_milliseconds = pa.array((tick_times * 1000).round().astype(np.int64))
    columns = [tick_milliseconds.cast(pa.timestamp("ms", "UTC" if timestamps.is_utc else None))]

    states = normalize_decimal_marks(table, "state")
    for entity_rows in _group_rows(entities.codes, timestamps.seconds):
        latest_indices = timestamps.seconds[entity_rows].searchsorted(tick_times) - 1
        columns.append(states.take(pa.array(entity_rows[latest_indices], mask=latest_indices < 0)))
    return Table(
        origin=f"{table.origin} (resampled)",
        column_names=[TIME_COLUMN, *entities.categories],
        columns=columns,
        line_numbers=np.arange(len(tick_times)) + 1,
        dialect=replace(table.dialect, decimal=".", time_format=None),
        notes=table.notes,
    )


def _group_rows(entity_codes: IntArray, seconds: FloatArray) -> list[IntArray]:
    """Return each entity's rows in chronological order."""
    boundaries = np.bincount(entity_codes).cumsum()[:-1]
    return np.split(np.lexsort([seconds, entity_codes]), boundaries)
