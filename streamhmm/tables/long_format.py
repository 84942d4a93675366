"""Long tables, which have one row for each tag and time, and their conversion to columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.common.arrays import IntArray
from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables.limits import MAX_RESHAPED_CELLS
from streamhmm.tables.numbers import is_numeric
from streamhmm.tables.table import (
    VALUE_COLUMN_NAMES,
    LongColumns,
    Table,
    match_cells,
    normalize_name,
    to_text,
)
from streamhmm.tables.timestamps import read_timestamps, resolve_time_columns

# A column with more distinct values holds measurements, and identifies no tag or series.
_MAX_DISTINCT_TAGS = 100_000
_SERIES_SAMPLE_SIZE = 10_000


def find_long_columns(table: Table, names: Sequence[str]) -> LongColumns | None:
    """Return the dialect's columns, or else detect a column whose cells are some of `names`."""
    if table.dialect.long:
        return table.dialect.long
    absent_names = [name for name in names if not table.find_columns(name)]
    if not absent_names:
        return None
    tag_columns = [
        name
        for name in _get_unique_names(table)
        if not is_numeric(table, name) and select_tags(_list_tags(table, name), absent_names)
    ]
    if not tag_columns:
        return None
    value_columns = [
        name for name in _get_unique_names(table) if normalize_name(name) in VALUE_COLUMN_NAMES
    ]
    if not value_columns:
        used_columns = {*tag_columns, *names, *resolve_time_columns(table, None)}
        value_columns = [name for name in _get_unique_names(table) if name not in used_columns]
    if len(tag_columns) > 1 or len(value_columns) != 1:
        raise UserError(
            f"{table.origin}: no column {quote_value(absent_names[0])}, but the cells of "
            f"{quote_value(tag_columns[0])} name tags. If the table has one row for each tag and "
            "time, name the columns of the tags and of the values with --long NAME,VALUE"
        )
    return LongColumns(name=tag_columns[0], value=value_columns[0])


def pivot_table(
    table: Table,
    long_columns: LongColumns,
    names: Sequence[str],
    time_column: str | None,
    stream_column: str | None,
) -> Table:
    """Return one row for each stream and time, and a column for each tag that `names` selects."""
    time_columns = resolve_time_columns(table, time_column)
    if not time_columns:
        raise UserError(f"{table.origin}: a table with one row for each tag needs --time")
    table = _mask_bad_quality(table, long_columns.value)
    all_tags = table.factorize_column(long_columns.name)
    selected_codes = select_tags(all_tags.categories, names)
    if not selected_codes:
        raise UserError(
            f"{table.origin}: {long_columns.name} has none of the tags {quote_value(names)}; "
            f"its tags are {quote_value(all_tags.categories)}"
        )
    table = table.take_rows(np.flatnonzero(np.isin(all_tags.codes, selected_codes)))
    tags = table.factorize_column(long_columns.name)
    seconds = read_timestamps(table, time_columns).seconds
    stream_codes = table.factorize_column(stream_column).codes if stream_column else 0
    keys = pd.DataFrame({"stream": stream_codes, "time": seconds, "tag": tags.codes})
    # Timestamps may be coarser than the sampling, so that a tag has several rows at one time.
    keys["occurrence"] = keys.groupby(["stream", "time", "tag"], sort=False).cumcount()
    if keys["occurrence"].any():
        _reject_mixed_series(table, keys, long_columns.value)
    output_rows = keys.groupby(["stream", "time", "occurrence"], sort=False).ngroup().to_numpy()
    row_count = int(output_rows.max()) + 1
    if row_count * len(tags.categories) > MAX_RESHAPED_CELLS:
        raise UserError(
            f"{table.origin}: {row_count:,} times of {len(tags.categories):,} tags exceed the "
            f"limit of {MAX_RESHAPED_CELLS:,} values; export a shorter period"
        )

    def gather_cells(name: str, rows: IntArray) -> pa.Array:
        source_rows = np.full(row_count, -1)
        source_rows[output_rows[rows]] = rows
        return table.get_column(name).take(pa.array(source_rows, mask=source_rows < 0))

    columns = {}
    reshaped_indices = set(map(table.get_column_index, long_columns))
    for name in [*time_columns, *filter(None, [stream_column]), *names]:
        for index in set(table.find_columns(name)) - reshaped_indices:
            nonblank_rows = np.flatnonzero(~match_cells(table.get_text(name), ""))
            columns[table.column_names[index]] = gather_cells(name, nonblank_rows)
    for code, tag in enumerate(tags.categories):
        columns[tag] = gather_cells(long_columns.value, np.flatnonzero(tags.codes == code))
    first_rows = np.unique_all(output_rows).indices
    line_numbers = table.line_numbers[first_rows]
    wide_table = replace(
        table, column_names=list(columns), columns=list(columns.values()), line_numbers=line_numbers
    )
    # The rows are in the order of the first tag, unless that tag lacks some of the times.
    if (tags.codes[first_rows] == 0).all():
        return wide_table
    return wide_table.take_rows(seconds[first_rows].argsort(kind="stable"))


def _get_unique_names(table: Table) -> list[str]:
    return [name for name in table.column_names if name and table.column_names.count(name) == 1]


def _list_tags(table: Table, name: str) -> list[str]:
    tags = pc.unique(table.get_text(name))
    return tags.to_pylist() if len(tags) <= _MAX_DISTINCT_TAGS else []


def select_tags(tags: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices of the tags that match one of `names`, whole or on one side of a dot."""
    expected_names = set(map(normalize_name, names))
    return [
        index
        for index, tag in enumerate(map(normalize_name, tags))
        if expected_names.intersection([tag, *tag.split(".", 1)])
    ]


def _mask_bad_quality(table: Table, value_column: str) -> Table:
    """A historian stores a placeholder, often 0, beside the quality `Bad`."""
    if len(table.find_columns("quality")) != 1:
        return table
    is_bad = match_cells(table.get_text("quality"), "(?i:bad).*")
    if not is_bad.any():
        return table
    values = pc.if_else(is_bad, "nan", table.get_text(value_column))
    note = f"Values with the quality Bad were read as missing: {is_bad.sum():,} rows."
    return table.replace_column(value_column, values).add_note(note)


def _reject_mixed_series(table: Table, keys: pd.DataFrame, value_column: str) -> None:
    """Reject rows with the same tag and time that differ in a column such as `host`."""
    repeated_rows = np.flatnonzero(keys["occurrence"])[:_SERIES_SAMPLE_SIZE]
    group_codes = keys.groupby(["stream", "time", "tag"], sort=False).ngroup().to_numpy()
    first_rows = np.unique_all(group_codes).indices[group_codes[repeated_rows]]
    value_index = table.get_column_index(value_column)
    # Text columns come first, because InfluxDB also numbers each series in a column `table`.
    for name in sorted(_get_unique_names(table), key=lambda name: is_numeric(table, name)):
        column = to_text(table.get_column(name))
        is_identifier = 2 * len(pc.unique(column)) <= len(table)
        if table.get_column_index(name) == value_index or not is_identifier:
            continue
        if pc.all(pc.not_equal(column.take(repeated_rows), column.take(first_rows))).as_py():
            cause = (
                f"has the same tag and time as line {table.line_numbers[first_rows[0]]}; "
                f"add --stream {quote_value(name)} to separate the series"
            )
            raise table.make_cell_error(repeated_rows[0], name, cause)
