"""Detection of a delimited file's separator, header and first data row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from streamhmm.common.errors import UserError
from streamhmm.tables.table import (
    DEFAULT_COLUMN_PREFIX,
    VALUE_COLUMN_NAMES,
    Dialect,
    normalize_name,
)

# In order of preference, because commas also occur inside numbers and times.
_SEPARATORS = ("\t", ";", "|", ",")
_FALLBACK_SEPARATORS = (" ",)
_SAMPLE_ROW_COUNT = 200
_NUMBER_OR_TIME_PATTERN = re.compile(r"[-+]?[.,]?\d[-+\d.,:/ TZeE]*")
_TIMESTAMP_PATTERN = re.compile(r"\d+[-/.]\w+[-/.]\d+,?[ T]\d+:\d\d[^,;]*")


class CsvLayout(NamedTuple):
    separator: str
    column_names: list[str]
    header_line_count: int
    """The number of lines before the first data row, including any title."""


class _Row(NamedTuple):
    line_number: int
    cells: list[str]


class _RowWidth(NamedTuple):
    cell_count: int
    row_count: int
    """The number of rows with `cell_count` cells."""


def detect_layout(
    prefix: str, origin: str, dialect: Dialect, expected_columns: Sequence[str]
) -> CsvLayout:
    """Inspect the `prefix` of a file. `expected_columns` distinguish the header from a title."""
    separator = dialect.separator or _detect_separator(prefix)
    rows = parse_rows(prefix, separator)
    if not rows:
        raise UserError(f"{origin}: the file is empty")
    column_count = _find_most_common_width(rows).cell_count
    first_index = _find_first_table_row(rows, column_count, expected_columns)
    first_row = rows[first_index]
    later_rows = rows[first_index + 1 :]
    if _is_data_row(first_row, later_rows, column_count):
        column_count = len(first_row.cells)
        column_names = [f"{DEFAULT_COLUMN_PREFIX}{index + 1}" for index in range(column_count)]
        header_line_count = first_row.line_number - 1
    else:
        column_names = first_row.cells
        embedded_newline_count = sum(cell.count("\n") for cell in first_row.cells)
        header_line_count = first_row.line_number + embedded_newline_count
        if later_rows and len(column_names) == column_count - 1:
            column_names = _pad_header(first_row, later_rows, prefix, origin)
    if dialect.columns:
        if len(dialect.columns) != len(column_names):
            raise UserError(
                f"{origin}: the file has {len(column_names)} columns, "
                f"but --columns names {len(dialect.columns)}"
            )
        column_names = list(dialect.columns)
    return CsvLayout(
        separator=separator, column_names=column_names, header_line_count=header_line_count
    )


def is_number_or_time(cell: str) -> bool:
    return bool(_NUMBER_OR_TIME_PATTERN.fullmatch(cell) or _TIMESTAMP_PATTERN.fullmatch(cell))


def parse_rows(prefix: str, separator: str) -> list[_Row]:
    """Return the first rows, without blank ones and Excel's `sep=` line."""
    reader = csv.reader(
        io.StringIO(prefix, newline=None), delimiter=separator, skipinitialspace=True
    )
    rows = []
    line_number = 1
    try:
        for cells in islice(reader, _SAMPLE_ROW_COUNT):
            if "".join(cells).strip() and not cells[0].startswith("sep="):
                rows.append(_Row(line_number, [cell.strip() for cell in cells]))
            line_number = reader.line_num + 1
    except csv.Error:
        pass  # An unclosed quote is reported when the whole file is parsed.
    return rows


def _find_most_common_width(rows: list[_Row]) -> _RowWidth:
    """On a tie, the width of the later row is chosen."""
    if not rows:
        return _RowWidth(cell_count=1, row_count=0)
    row_counts = Counter(len(row.cells) for row in reversed(rows))
    [(cell_count, row_count)] = row_counts.most_common(1)
    return _RowWidth(cell_count=cell_count, row_count=row_count)


def _detect_separator(prefix: str) -> str:
    """Return the separator that splits the most rows into an equal number of cells."""
    for separators in (_SEPARATORS, _FALLBACK_SEPARATORS):
        best_separator = None
        best_row_count = 0
        for separator in separators:
            width = _find_most_common_width(parse_rows(prefix, separator))
            if width.cell_count > 1 and width.row_count > best_row_count:
                best_separator = separator
                best_row_count = width.row_count
        if best_separator:
            return best_separator
    return ","


def _find_first_table_row(
    rows: list[_Row], column_count: int, expected_columns: Sequence[str]
) -> int:
    """Return the index of the header, or of the first data row if there is no header."""
    if expected_columns:
        # In a long table, the expected names are in the cells, and the header has a value column.
        for names in (set(map(normalize_name, expected_columns)), VALUE_COLUMN_NAMES):
            match_counts = [_count_header_matches(row, names) for row in rows]
            if max(match_counts):
                return match_counts.index(max(match_counts))
    nonblank_counts = [sum(map(bool, row.cells)) for row in rows]
    median_count = sorted(nonblank_counts)[len(nonblank_counts) // 2]
    # A title may be padded with separators, and R omits the header of its row names.
    min_nonblank_count = max(median_count - 1, min(median_count, 2))
    for index, row in enumerate(rows):
        if len(row.cells) >= column_count - 1 and nonblank_counts[index] >= min_nonblank_count:
            return index
        if column_count == 2 and row.cells[0] == "" and nonblank_counts[index]:
            return index
    return 0


def _count_header_matches(row: _Row, expected_names: set[str]) -> int:
    # A row that contains a number is data, even if another cell equals a column name.
    if any(map(is_number_or_time, row.cells)):
        return 0
    return len(expected_names & set(map(normalize_name, row.cells)))


def _is_data_row(row: _Row, later_rows: list[_Row], column_count: int) -> bool:
    """Return whether `row` has a number or time in each column where the next row has one."""
    if len(row.cells) < column_count:
        return False
    next_row = later_rows[0] if later_rows else row
    cells_in_numeric_columns = [
        cell
        for cell, next_cell in zip(row.cells, next_row.cells, strict=False)
        if cell and is_number_or_time(next_cell)
    ]
    return bool(cells_in_numeric_columns) and all(map(is_number_or_time, cells_in_numeric_columns))


def _pad_header(header: _Row, data_rows: list[_Row], prefix: str, origin: str) -> list[str]:
    """Add an empty name to a header that has one cell fewer than the data rows.

    The extra cell comes from either a trailing separator or R's row names.
    """
    if not any(row.cells[-1] for row in data_rows):
        return [*header.cells, ""]
    first_cells = [row.cells[0] for row in data_rows]
    is_consecutive = all(map(str.isdecimal, first_cells)) and all(
        int(previous) + 1 == int(current) for previous, current in pairwise(first_cells)
    )
    line_number = data_rows[0].line_number
    first_line = io.StringIO(prefix, newline=None).readlines()[line_number - 1]
    is_unique = len(set(first_cells)) == len(first_cells)
    if is_unique and (is_consecutive or first_line.startswith('"')):
        return ["", *header.cells]
    raise UserError(
        f"{origin}:{line_number}: the row has {len(header.cells) + 1} cells, but the header has "
        f"{len(header.cells)}. Name every column. If the comma is a decimal comma, save the file "
        "with semicolons as separators; for a single column, add --separator ';'"
    )
