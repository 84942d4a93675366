"""Concatenation of the tables of several files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamhmm.common.errors import UserError
from streamhmm.tables.numbers import find_unit_conversions, is_numeric, read_numbers
from streamhmm.tables.table import Column, Table, to_text

_FILE_COLUMN = "file"


def concatenate_tables(tables: Sequence[Table], names: Sequence[str]) -> Table:
    """Stack `tables`, and add each row's file name. If one has any of `names`, all must have it."""
    names = [name for name in names if any(table.find_columns(name) for table in tables)]
    column_maps = [_map_columns(table, tables[0], names) for table in tables]
    row_counts = [len(table) for table in tables]
    row_origins = pa.DictionaryArray.from_arrays(
        np.repeat(np.arange(len(tables)), row_counts), [table.origin for table in tables]
    )
    columns = {_FILE_COLUMN: to_text(row_origins)}
    for name in dict.fromkeys(name for column_map in column_maps for name in column_map):
        parts = [
            column_map.get(name, pa.nulls(row_count))
            for column_map, row_count in zip(column_maps, row_counts, strict=True)
        ]
        if len({part.type for part in parts}) > 1:
            parts = [to_text(part).cast(pa.string()) for part in parts]
        columns[name] = pa.concat_arrays(parts)
    # A semicolon makes a number such as 1.234 ambiguous, if it is still text.
    has_semicolons = any(table.dialect.separator == ";" for table in tables)
    return Table(
        origin=f"{tables[0].origin} and {len(tables) - 1} more",
        column_names=list(columns),
        columns=list(columns.values()),
        line_numbers=np.concatenate([table.line_numbers for table in tables]),
        dialect=replace(tables[0].dialect, separator=";" if has_semicolons else None),
        row_origins=row_origins,
    )


def _map_columns(table: Table, first_table: Table, names: Sequence[str]) -> dict[str, Column]:
    """Return the columns by name. Those in `names` are spelled as in `first_table`."""
    column_names = list(table.column_names)
    columns = list(table.columns)
    for name in names:
        index = table.get_column_index(name)
        column_names[index] = first_table.column_names[first_table.get_column_index(name)]
        # Each file has its own decimal mark. Units stay, to be compared across the files.
        with suppress(UserError):  # A categorical feature may mix numbers and words.
            if is_numeric(table, name) and not find_unit_conversions(table, name):
                columns[index] = pa.array(read_numbers(table, name), from_pandas=True)
    return dict(zip(column_names, columns, strict=True))
