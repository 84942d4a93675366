"""The reader for .xlsx workbooks."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any

import openpyxl

from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables.archives import check_zip_size
from streamhmm.tables.delimited import read_delimited
from streamhmm.tables.limits import MAX_WORKBOOK_CELLS
from streamhmm.tables.table import Dialect, Table, normalize_name

_SAMPLE_ROW_COUNT = 200


def read_workbook(
    content: bytes, origin: str, dialect: Dialect, expected_columns: Sequence[str]
) -> Table:
    """Read one sheet as delimited text, so that titles and headers are detected in one way."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            rows = _read_rows(content, origin, dialect.sheet, expected_columns)
    except UserError:
        raise
    except Exception as error:  # openpyxl has no common base class for a damaged file's errors.
        raise UserError(f"{origin}: cannot read the workbook: {quote_value(str(error))}") from None
    column_count = max(map(len, rows), default=0)
    _check_cell_count(column_count * len(rows), origin)
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        cells = [_format_cell(value, dialect.decimal or ".") for value in row]
        writer.writerow(cells + [""] * (column_count - len(cells)))
    csv_dialect = replace(dialect, separator=",")
    return read_delimited(text.getvalue().encode(), origin, csv_dialect, expected_columns)


def _read_rows(
    content: bytes, origin: str, sheet_name: str | None, expected_columns: Sequence[str]
) -> list[list[Any]]:
    """A formula is never evaluated. It gives its stored result, or else its own text."""
    check_zip_size(zipfile.ZipFile(io.BytesIO(content)), origin)
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    sheet = _select_sheet(workbook.worksheets, origin, sheet_name, expected_columns)
    rows = list(_iterate_rows(sheet, origin))
    if any(_is_formula(value) for row in rows for value in row):
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        result_sheet = workbook[sheet.title]
        result_sheet.reset_dimensions()
        for row, result_cells in zip(rows, result_sheet.iter_rows(), strict=False):
            for index, cell in enumerate(result_cells[: len(row)]):
                # An empty string result has no value, and the type "str".
                if cell.value is not None or cell.data_type == "str":
                    row[index] = cell.value
    return rows


def _select_sheet(
    sheets: list[Any], origin: str, sheet_name: str | None, expected_columns: Sequence[str]
) -> Any:
    """Return the sheet `sheet_name`, or else the only one with the most `expected_columns`."""
    if sheet_name is not None:
        candidates = [
            sheet for sheet in sheets if normalize_name(sheet.title) == normalize_name(sheet_name)
        ]
    else:
        expected_names = set(map(normalize_name, expected_columns))
        scores = [_score_sheet(sheet, origin, expected_names) for sheet in sheets]
        best_score = max(scores)
        candidates = [
            sheet for sheet, score in zip(sheets, scores, strict=True) if score == best_score
        ]
    if len(candidates) != 1:
        titles = quote_value([sheet.title for sheet in sheets])
        raise UserError(f"{origin}: set --sheet to one of the workbook's sheets: {titles}")
    return candidates[0]


def _score_sheet(sheet: Any, origin: str, expected_names: set[str]) -> int:
    """Return the number of `expected_names` in the first rows, or -1 if these are empty."""
    rows = islice(_iterate_rows(sheet, origin), _SAMPLE_ROW_COUNT)
    texts = {normalize_name(str(value)) for row in rows for value in row if value is not None}
    return len(texts & expected_names) if texts else -1


def _iterate_rows(sheet: Any, origin: str) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # Some programs store wrong dimensions.
    cell_count = 0
    for values in sheet.iter_rows(values_only=True):
        cell_count += max(len(values), 1)
        _check_cell_count(cell_count, origin)
        yield list(values)


def _check_cell_count(cell_count: int, origin: str) -> None:
    if cell_count > MAX_WORKBOOK_CELLS:
        raise UserError(
            f"{origin}: the sheet has more than the limit of {MAX_WORKBOOK_CELLS:,} cells; "
            "save it as CSV UTF-8"
        )


def _is_formula(value: object) -> bool:
    # An array formula is an object with a `ref` attribute.
    return value.startswith("=") if isinstance(value, str) else hasattr(value, "ref")


def _format_cell(value: object, decimal_mark: str) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return repr(value).replace(".", decimal_mark)
    return "" if value is None else str(value)
