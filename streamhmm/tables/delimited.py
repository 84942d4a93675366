"""The reader for CSV and other delimited text."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamhmm.common.arrays import IntArray
from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables.limits import DETECTION_BYTES, MAX_RESHAPED_CELLS, check_column_count
from streamhmm.tables.sniffer import CsvLayout, detect_layout, is_number_or_time, parse_rows
from streamhmm.tables.table import Column, Dialect, Table, to_text


class _Cells(NamedTuple):
    columns: list[Column]
    line_numbers: IntArray
    short_line_numbers: Sequence[int] = ()


def read_delimited(
    content: bytes, origin: str, dialect: Dialect, expected_columns: Sequence[str]
) -> Table:
    """Read all cells as strings. Blank rows, and blank columns without a name, are dropped."""
    prefix = codecs.getincrementaldecoder("utf-8")().decode(content[:DETECTION_BYTES])
    layout = detect_layout(prefix, origin, dialect, expected_columns)
    check_column_count(len(layout.column_names), origin)
    cells = _read_cells(content, origin, layout)
    nonblank_masks = [pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in cells.columns]
    column_indices = [
        index
        for index, name in enumerate(layout.column_names)
        if name or pc.any(nonblank_masks[index]).as_py()
    ]
    table = Table(
        origin=origin,
        column_names=[layout.column_names[index] for index in column_indices],
        columns=[cells.columns[index] for index in column_indices],
        line_numbers=cells.line_numbers,
        dialect=replace(dialect, separator=layout.separator),
    )
    if cells.short_line_numbers and layout.separator != " ":
        table = table.add_note(
            f"{len(cells.short_line_numbers):,} of {len(table):,} rows have fewer cells than the "
            f"header, first line {cells.short_line_numbers[0]}. Their last cells count as blank."
        )
    nonblank_rows = np.flatnonzero(reduce(pc.or_, nonblank_masks).to_numpy(zero_copy_only=False))
    return table if len(nonblank_rows) == len(table) else table.take_rows(nonblank_rows)


def _read_cells(content: bytes, origin: str, layout: CsvLayout) -> _Cells:
    skipped_line_numbers: list[int] = []
    invalid_rows: list[Any] = []
    short_rows: dict[int, list[str]] = {}
    column_count = len(layout.column_names)

    def handle_invalid_row(row: Any) -> str:
        if row.text.strip(f" \t\r{layout.separator}"):
            cells = _split_short_row(row.text, layout)
            if cells is None or len(short_rows) * column_count > MAX_RESHAPED_CELLS:
                invalid_rows.append(row)
                return "error"
            short_rows[row.number] = cells
        skipped_line_numbers.append(row.number)
        return "skip"

    # The file's column names may be empty or repeated.
    unique_names = [str(index) for index in range(len(layout.column_names))]
    try:
        arrow_table = csv.read_csv(
            pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
            csv.ReadOptions(
                column_names=unique_names,
                skip_rows=layout.header_line_count,
                use_threads=False,
                block_size=2**24,
            ),
            csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(unique_names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        raise UserError(
            f"{origin}:{row.number}: expected {len(unique_names)} cells separated by "
            f"{layout.separator!r}, but found {row.actual_columns}: {quote_value(row.text)}"
        ) from None
    line_count = len(arrow_table) + len(skipped_line_numbers)
    line_numbers = np.arange(line_count) + layout.header_line_count + 1
    columns = [_strip_quotes(column.combine_chunks()) for column in arrow_table.columns]
    cells = _Cells(columns, line_numbers[~np.isin(line_numbers, skipped_line_numbers)])
    return _insert_short_rows(cells, short_rows) if short_rows else cells


def _split_short_row(text: str, layout: CsvLayout) -> list[str] | None:
    """Return the cells of a row that omits its last ones, or None if the row is invalid."""
    if layout.separator == " ":
        text = text.strip()
    rows = parse_rows(text, layout.separator)
    if len(rows) != 1 or len(rows[0].cells) > len(layout.column_names) or text.count('"') % 2:
        return None
    cells = rows[0].cells
    # A single cell of text is a comment, or a row with another separator.
    if len(cells) == 1 and not is_number_or_time(cells[0]):
        return None
    return cells


def _insert_short_rows(cells: _Cells, short_rows: dict[int, list[str]]) -> _Cells:
    line_numbers = np.concatenate([cells.line_numbers, list(short_rows)])
    row_order = line_numbers.argsort(kind="stable")
    columns = []
    for index, column in enumerate(cells.columns):
        added_cells = [row[index] if index < len(row) else "" for row in short_rows.values()]
        columns.append(pa.concat_arrays([column, pa.array(added_cells)]).take(row_order))
    return _Cells(columns, line_numbers[row_order], short_line_numbers=list(short_rows))


def _strip_quotes(column: Column) -> Column:
    """Remove quotes that follow a space, which pyarrow treats as part of the cell."""
    if not pc.any(pc.starts_with(column, ' "')).as_py():
        return column
    return pc.replace_substring_regex(to_text(column), '^"(.*)"$', r"\1")
