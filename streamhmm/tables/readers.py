"""Detection of a file's format, and the readers for Parquet and JSON Lines."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from streamhmm.common.errors import UserError, quote_value
from streamhmm.common.files import open_seekable
from streamhmm.tables.archives import read_content
from streamhmm.tables.delimited import read_delimited
from streamhmm.tables.limits import DETECTION_BYTES, check_column_count
from streamhmm.tables.table import Column, Dialect, Table

_ENCODING_ERROR_MESSAGE = "the file is not UTF-8 text; save it as CSV UTF-8"


def read_table(
    path: Path, dialect: Dialect | None = None, expected_columns: Sequence[str] = ()
) -> Table:
    """Read the table at `path`, or standard input for `-`."""
    with open_seekable(path) as file:
        return read_table_file(file, str(path), dialect or Dialect(), expected_columns)


def read_table_file(
    file: BinaryIO, origin: str, dialect: Dialect, expected_columns: Sequence[str]
) -> Table:
    """The suffix of `origin` selects an archive or a workbook, and the content any other format."""
    content = read_content(file, origin).removeprefix(codecs.BOM_UTF8)
    try:
        table = _parse_table(content, origin, dialect, expected_columns)
    except UnicodeDecodeError:
        raise UserError(f"{origin}: {_ENCODING_ERROR_MESSAGE}") from None
    except (pa.ArrowException, OSError) as error:
        cause = _ENCODING_ERROR_MESSAGE if "UTF8" in str(error) else quote_value(str(error))
        raise UserError(f"{origin}: {cause}") from None
    if not len(table) or not table.column_names:
        raise UserError(f"{origin}: the table has no rows")
    return table


def from_arrow(arrow_table: Any, origin: str, dialect: Dialect) -> Table:
    """Convert a pyarrow table. A nested field becomes a column such as `env.co2`."""
    while any(pa.types.is_struct(field.type) for field in arrow_table.schema):
        arrow_table = arrow_table.flatten()
    return Table(
        origin=origin,
        column_names=arrow_table.column_names,
        columns=[column.combine_chunks() for column in arrow_table.columns],
        line_numbers=np.arange(len(arrow_table)) + 1,
        dialect=dialect,
    )


def make_column(cells: Any) -> Column:
    """Return a typed column. Mixed types, such as numbers and "unavailable", become strings."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _parse_table(
    content: bytes, origin: str, dialect: Dialect, expected_columns: Sequence[str]
) -> Table:
    if origin.lower().endswith((".xlsx", ".xlsm")):
        from streamhmm.tables.workbook import read_workbook

        return read_workbook(content, origin, dialect, expected_columns)
    if content.startswith(b"PAR1"):
        from pyarrow import parquet

        return from_arrow(parquet.read_table(pa.BufferReader(content)), origin, dialect)
    if content[:DETECTION_BYTES].lstrip().startswith(b"{"):
        return from_arrow(_read_json_lines(content, origin), origin, dialect)
    if re.match(rb"\s*\[\s*\{", content):
        raise UserError(
            f"{origin}: the file is a JSON array; save it as JSON Lines, with one object per line"
        )
    return read_delimited(content, origin, dialect, expected_columns)


def _read_json_lines(content: bytes, origin: str) -> Any:
    rows = []
    decode_row = msgspec.json.Decoder(dict[str, Any]).decode
    for line_number, line in enumerate(content.splitlines(), start=1):
        if not line.strip():
            continue
        try:
            # Python's json module writes NaN for a missing number, which is not valid JSON.
            rows.append(decode_row(line.replace(b'": NaN', b'": null')))
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(
                f"{origin}:{line_number}: {error}; expected one JSON object per line"
            ) from None
    column_names = dict.fromkeys(name for row in rows for name in row)
    check_column_count(len(column_names), origin)
    return pa.table({name: make_column([row.get(name) for row in rows]) for name in column_names})
