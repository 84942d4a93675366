"""Conversion of the `data` argument to a `Table`, without rows and codes that are not readings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables import Dialect, Table, read_table
from streamhmm.tables.missing_codes import mask_missing_codes
from streamhmm.tables.numbers import (
    MISSING_VALUE_PATTERN,
    NUMBER_PATTERN,
    find_unit_conversions,
    is_numeric,
)
from streamhmm.tables.readers import from_arrow, make_column
from streamhmm.tables.sniffer import is_number_or_time
from streamhmm.tables.table import LongColumns, match_cells, to_text

_SUMMARY_LABELS = {"total", "totals", "sum", "grand total", "average", "mean"}
_SUMMARY_LABEL_COLUMN_COUNT = 2
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".jsonl", ".parquet", ".xlsx", ".gz", ".zip")
_DATE_PREFIX = r"\d+[-/.:]\w+[-/.:]\d"
_MAX_UNIT_ROWS = 5
_UNIT_SAMPLE_SIZE = 1000
_MAX_REPORTED_LINES = 5


def load_table(data: Any, dialect: Dialect, column_names: Sequence[str]) -> Table:
    """Load a file, a data frame, a mapping of columns, or an array with `column_names`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), dialect, column_names)
    if hasattr(data, "columns"):
        columns = {str(name): data[name] for name in data.columns}
        index = getattr(data, "index", None)
        if getattr(index, "name", None) or isinstance(index, pd.DatetimeIndex):
            columns.setdefault(str(data.index.name or "time"), index)
    elif isinstance(data, Mapping):
        columns = dict(data)
    else:
        array = np.asarray(data)
        if not array.size or array.size != len(array) * len(column_names):
            raise UserError(
                f"expected an array with the columns {quote_value(column_names)}, "
                f"got shape {array.shape}"
            )
        columns = dict(zip(column_names, array.reshape(len(array), -1).T, strict=True))
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1 or 0 in lengths:
        raise UserError(
            "the columns of data must have the same length, of at least 1; "
            f"got lengths {quote_value(sorted(lengths))}"
        )
    return build_table(columns, "data", dialect)


def build_dialect(missing: Any, long: Sequence[str] | None) -> Dialect:
    """Convert the arguments `missing`, which is one code or several, and `long`."""
    codes = missing if isinstance(missing, list | tuple | set) else [missing]
    if long is not None and (isinstance(long, str) or len(long) != 2):
        raise UserError(f"--long needs two columns, NAME and VALUE, got {quote_value(long)}")
    return Dialect(
        missing=tuple(str(code) for code in codes if code is not None),
        long=LongColumns(*long) if long else None,
    )


def build_table(columns: Mapping[str, Any], origin: str, dialect: Dialect) -> Table:
    arrow_columns = {name: make_column(column) for name, column in columns.items()}
    return from_arrow(pa.table(arrow_columns), origin, dialect)


def remove_non_readings(table: Table) -> Table:
    _reject_summary_row(table)
    return _remove_header_rows(table)


def clean_values(table: Table, names: Sequence[str]) -> Table:
    """Mask missing-value codes in the columns `names`, and add a note for each converted unit."""
    table = mask_missing_codes(table, names)
    for name in names:
        if len(table.find_columns(name)) != 1:
            continue
        for unit, conversion in find_unit_conversions(table, name).items():
            if conversion.factor != 1 and is_numeric(table, name):
                table = table.add_note(f"{name}: {unit} was converted to {conversion.base_unit}.")
    return table


def split_sources(data: Any) -> list[Any]:
    """Return the items of a list of files or tables. Any other list is an array of readings."""
    if isinstance(data, list | tuple) and data and all(map(_is_source, data)):
        return list(data)
    return [data]


def _is_source(item: Any) -> bool:
    if isinstance(item, str):
        return item.lower().endswith(_TABLE_SUFFIXES) or os.path.isfile(item)  # noqa: PTH113
    return isinstance(item, os.PathLike | Mapping | Table) or len(getattr(item, "shape", ())) == 2


def _reject_summary_row(table: Table) -> None:
    """A spreadsheet's final row of totals would be read as one more step."""
    if len(table) <= 2:
        return
    names = table.column_names[:_SUMMARY_LABEL_COLUMN_COUNT]
    for name, column in zip(names, table.columns, strict=False):
        last_cell = to_text(column[-1:])[0].as_py()
        is_summary_label = last_cell.rstrip(":").casefold() in _SUMMARY_LABELS
        if is_summary_label and to_text(column).to_pylist().count(last_cell) == 1:
            raise UserError(
                f"{table.origin}:{table.line_numbers[-1]}: {name}: {quote_value(last_cell)} "
                "starts a row of totals, not a reading; remove that row"
            )


def _remove_header_rows(table: Table) -> Table:
    """Remove rows of units or statistics under the header, and repetitions of the header."""
    is_header = np.ones(len(table), bool)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name and is_header.any():
            is_header &= pc.equal(to_text(column), name).to_numpy(zero_copy_only=False)
    # In a single column, a symbol may equal the column's name.
    is_header &= len(table.columns) > 1
    is_header[: _count_unit_rows(table)] = True
    if not is_header.any() or is_header.all():
        return table
    lines = ", ".join(map(str, table.line_numbers[is_header][:_MAX_REPORTED_LINES]))
    note = f"Rows of units or column names were skipped: {is_header.sum():,}, at line {lines}."
    return table.take_rows(np.flatnonzero(~is_header)).add_note(note)


def _count_unit_rows(table: Table) -> int:
    """Count the first rows that have no number or time, if text is above a column of numbers."""
    first_cells = [to_text(column[: _MAX_UNIT_ROWS + 1]).to_pylist() for column in table.columns]
    has_value = [any(map(is_number_or_time, row)) for row in zip(*first_cells, strict=True)]
    row_count = has_value.index(True) if any(has_value) else 0
    if not row_count:
        return 0
    is_unit_row = np.zeros(row_count, bool)
    for column in table.columns:
        text = to_text(column[:_UNIT_SAMPLE_SIZE])
        is_word = ~match_cells(text, f"{MISSING_VALUE_PATTERN}|{NUMBER_PATTERN}|{_DATE_PREFIX}.*")
        if not is_word[row_count:].any() and not match_cells(text[row_count:], "").all():
            is_unit_row |= is_word[:row_count]
    return int(np.logical_and.accumulate(is_unit_row).sum())
