"""An in-memory table, with column lookup by name and errors that locate a cell in its file."""

import difflib
import unicodedata
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.common.arrays import BoolArray, IntArray
from streamhmm.common.errors import UserError, quote_value

Column = Any
"""A pyarrow array."""

DEFAULT_COLUMN_PREFIX = "column"
"""The columns of a file without a header are called column1, column2 and so on."""

VALUE_COLUMN_NAMES = {"value", "_value", "val", "reading"}
"""The usual names of the value column of a table with one row for each tag and time."""

_MAX_REPORTED_COLUMNS = 30


class LongColumns(NamedTuple):
    """The columns that hold the tag names and the values of a long table."""

    name: str
    value: str


@dataclass(frozen=True)
class Dialect:
    """The user's options for a file whose format is ambiguous. Unset options are detected."""

    separator: str | None = None
    decimal: str | None = None
    columns: tuple[str, ...] = ()
    time_format: str | None = None
    missing: tuple[str, ...] = ()
    long: LongColumns | None = None
    sheet: str | None = None


class FactorizedColumn(NamedTuple):
    categories: list[str]
    """The distinct strings, in order of first appearance."""
    codes: IntArray
    """For each row, its index in `categories`."""


@dataclass(frozen=True)
class Table:
    """Named columns. Columns from a delimited file contain the unparsed text of their cells."""

    origin: str
    """The file name or other source, for error messages."""
    column_names: list[str]
    columns: list[Column]
    line_numbers: IntArray
    dialect: Dialect
    notes: tuple[str, ...] = ()
    """What was omitted or converted, for the user."""
    row_origins: Column | None = None
    """Each row's file name, if there are several files."""

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def has_header(self) -> bool:
        return self.column_names[0] != f"{DEFAULT_COLUMN_PREFIX}1"

    def find_columns(self, name: str) -> list[int]:
        """Return the indices of the columns that match `name` under the strictest possible rule.

        The rules are: exact, case-insensitive, and case-insensitive after a `prefix.`.
        """
        normalized_names = [normalize_name(column_name) for column_name in self.column_names]
        unprefixed_names = [_remove_prefix(column_name) for column_name in normalized_names]
        return (
            _find_indices(self.column_names, name)
            or _find_indices(normalized_names, normalize_name(name))
            or _find_indices(unprefixed_names, normalize_name(name))
        )

    def get_column_index(self, name: str) -> int:
        """Return the index of the only column that matches `name`, or raise UserError."""
        indices = self.find_columns(name)
        if len(indices) > 1:
            raise UserError(
                f"{self.origin}: {len(indices)} columns are called {quote_value(name)}; "
                "rename all but one"
            )
        if not indices:
            hint = self._suggest_column(name)
            raise UserError(f"{self.origin}: no column {quote_value(name)}; {hint}")
        return indices[0]

    def get_column(self, name: str) -> Column:
        return self.columns[self.get_column_index(name)]

    def get_text(self, name: str) -> Column:
        return to_text(self.get_column(name))

    def factorize_column(self, name: str) -> FactorizedColumn:
        """Encode a column as categories. Strings that are equal in Unicode NFC are merged."""
        encoded = self.get_text(name).dictionary_encode()
        strings = [unicodedata.normalize("NFC", text) for text in encoded.dictionary.to_pylist()]
        categories = list(dict.fromkeys(strings))
        code_by_category = {category: code for code, category in enumerate(categories)}
        merged_codes = np.array([code_by_category[text] for text in strings], np.int64)
        return FactorizedColumn(
            categories=categories, codes=merged_codes[encoded.indices.to_numpy()]
        )

    def take_rows(self, rows: IntArray) -> Self:
        columns = [column.take(rows) for column in self.columns]
        row_origins = None if self.row_origins is None else self.row_origins.take(rows)
        return replace(
            self, columns=columns, line_numbers=self.line_numbers[rows], row_origins=row_origins
        )

    def replace_column(self, name: str, column: Column) -> Self:
        columns = list(self.columns)
        columns[self.get_column_index(name)] = column
        return replace(self, columns=columns)

    def add_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def make_cell_error(self, row: int, name: str, cause: str) -> UserError:
        """Return an error that locates and quotes a cell, followed by `cause`."""
        cell = to_text(self.get_column(name)[row : row + 1])[0].as_py()
        origin = self.origin if self.row_origins is None else self.row_origins[row].as_py()
        return UserError(f"{origin}:{self.line_numbers[row]}: {name}: {quote_value(cell)} {cause}")

    def _suggest_column(self, name: str) -> str:
        listing = ", ".join(map(quote_value, self.column_names[:_MAX_REPORTED_COLUMNS]))
        if not self.has_header:
            return f"the columns are {listing}. The file has no header, so name them with --columns"
        if suggestions := difflib.get_close_matches(name, self.column_names, n=1):
            return f"did you mean {quote_value(suggestions[0])}?"
        return f"the columns are {listing}"


def normalize_name(name: str) -> str:
    """Return `name` in a form that ignores case, surrounding spaces and Unicode variants."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def to_text(column: Column) -> Column:
    """Convert `column` to stripped strings. A missing value becomes the empty string."""
    if not is_text(column):
        try:
            column = column.cast(pa.string())
        except pa.ArrowException:
            cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
            column = pa.array(cells, pa.string())
    return pc.utf8_trim_whitespace(column.fill_null(""))


def match_cells(column: Column, pattern: str) -> BoolArray:
    """Return a mask of the cells in a string column that fully match the regex `pattern`."""
    matches = pc.match_substring_regex(column, f"^(?:{pattern})$")
    return np.asarray(matches.fill_null(False).to_numpy(zero_copy_only=False))


def _find_indices(names: list[str], name: str) -> list[int]:
    return [index for index, candidate in enumerate(names) if candidate == name]


def _remove_prefix(name: str) -> str:
    """Return the text after the first dot, which is empty if there is no dot."""
    _, _, suffix = name.partition(".")
    return suffix
