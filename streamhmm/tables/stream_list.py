"""Reading of a pipeline's `streams` from a table."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from streamhmm.common.errors import UserError
from streamhmm.tables.numbers import read_numbers
from streamhmm.tables.readers import read_table
from streamhmm.tables.table import Table, normalize_name

StreamEntry = dict[str, Any]
"""The unvalidated content of one entry of `streams`."""

_CALIBRATION_COLUMN_PATTERN = re.compile(
    r"(?:(?P<signal>.+)[ ._])?(?P<key>scale|offset)", re.IGNORECASE
)


def read_stream_list(path: Path, signals: Iterable[str]) -> dict[str, StreamEntry]:
    """Return the entries by stream name.

    The names are in the column `stream`, or else in the first column. Columns such as `scale` and
    `<signal>_offset` are calibrations, and all other columns are labels.
    """
    table = read_table(path)
    if not table.has_header:
        raise UserError(f"{path}: the first row must name the columns")
    column_names = [name for name in table.column_names if name]
    stream_column = next(
        (name for name in column_names if normalize_name(name) == "stream"), column_names[0]
    )
    if _CALIBRATION_COLUMN_PATTERN.fullmatch(stream_column):
        raise UserError(f"{path}: needs a `stream` column with the stream names")
    column_names.remove(stream_column)

    stream_names = _read_stream_names(table, stream_column)
    entries: list[StreamEntry] = [{"labels": {}} for _ in stream_names]
    signal_names = list(signals)
    signal_by_normalized_name = {normalize_name(name): name for name in signal_names}
    for column_name in column_names:
        if match := _CALIBRATION_COLUMN_PATTERN.fullmatch(column_name):
            signal = match["signal"]
            if signal and signal not in signal_names:
                signal = signal_by_normalized_name.get(normalize_name(signal), signal)
            _add_calibrations(entries, table, column_name, match["key"].lower(), signal)
        else:
            _add_labels(entries, table, column_name)
    return dict(zip(stream_names, entries, strict=True))


def _read_stream_names(table: Table, column_name: str) -> list[str]:
    names = table.factorize_column(column_name)
    for row, code in enumerate(names.codes.tolist()):
        if not names.categories[code]:
            raise table.make_cell_error(row, column_name, "is not a valid stream name")
        if code != row:
            raise table.make_cell_error(row, column_name, "appears twice")
    return names.categories


def _add_labels(entries: list[StreamEntry], table: Table, column_name: str) -> None:
    label_name = re.sub(r"\W+", "_", column_name.lower(), flags=re.ASCII)
    for entry, label_value in zip(entries, table.get_text(column_name).to_pylist(), strict=True):
        if label_value:
            entry["labels"][label_name] = label_value


def _add_calibrations(
    entries: list[StreamEntry], table: Table, column_name: str, key: str, signal: str | None
) -> None:
    """Set `key`, which is `scale` or `offset`, for `signal`, or for all signals if it is None."""
    for entry, number in zip(entries, read_numbers(table, column_name).tolist(), strict=True):
        if math.isnan(number):
            continue
        if key in entry and not (signal and isinstance(entry[key], dict)):
            raise UserError(
                f"{table.origin}: give `{key}` for all signals or for each signal, but not both"
            )
        entry[key] = {**entry.get(key, {}), signal: number} if signal else number
