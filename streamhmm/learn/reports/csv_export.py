"""Decoded steps as CSV that is safe to open in a spreadsheet."""

from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.learn.decoding import DecodedDataset
from streamhmm.tables.numbers import NUMBER_PATTERN
from streamhmm.tables.table import is_text, match_cells, to_text

_BATCH_ROW_COUNT = 65_536
_MILLION = 10**6


def write_csv(decoded: DecodedDataset, output: BinaryIO) -> None:
    """Write the input columns and the results, in the input's row step_order."""
    table = decoded.dataset.table
    probabilities = decoded.get_probability_columns()
    result_names = ["viterbi", *probabilities]
    input_indices = [
        index for index, name in enumerate(table.column_names) if name not in result_names
    ]
    header = _escape_cells(
        pa.array(
            [*(table.column_names[index] for index in input_indices), *result_names], pa.string()
        )
    )
    output.write((",".join(header.to_pylist()) + "\n").encode())
    states = _escape_cells(pa.array(decoded.model.states))
    step_order = decoded.dataset.source_rows.argsort()
    for start in range(0, len(step_order), _BATCH_ROW_COUNT):
        rows = step_order[start : start + _BATCH_ROW_COUNT]
        cells = [_escape_cells(table.columns[index].take(rows)) for index in input_indices]
        cells.append(states.take(decoded.viterbi[rows]))
        cells.append(
            _format_probabilities(
                np.column_stack([column[rows] for column in probabilities.values()])
            )
        )
        lines = pc.binary_join_element_wise(*cells, ",")
        output.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def _escape_cells(column: Any) -> Any:
    text = (column.fill_null("") if is_text(column) else to_text(column)).cast(pa.string())
    # One scan of the whole buffer lets most columns skip the per-cell checks.
    content = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if any(byte in content for byte in b"=+-@\t\r"):
        is_formula = match_cells(text, r"(?s)\s*[-=+@\t\r].*")
        if is_formula.any():
            is_formula = is_formula & ~match_cells(text, f" *(?:{NUMBER_PATTERN}) *")
            text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    # Semicolons and tabs are quoted too, because a spreadsheet may split cells on them.
    if any(byte in content for byte in b'",;\t\r\n'):
        quoted_text = pc.binary_join_element_wise(
            '"', pc.replace_substring(text, '"', '""'), '"', ""
        )
        text = pc.if_else(match_cells(text, '(?s).*[",;\t\r\n].*'), quoted_text, text)
    return text


def _format_probabilities(probabilities: Any) -> Any:
    """Format column row of `probabilities` (N, C) with six decimals and a line ending."""
    millionths = (probabilities * _MILLION).round().astype(np.int32)
    characters = np.full((*probabilities.shape, 9), ord(","), np.uint8)
    for position in (7, 6, 5, 4, 3, 2, 0):
        tens = millionths // 10
        characters[:, :, position] = millionths - 10 * tens + ord("0")
        millionths = tens
    characters[:, :, 1] = ord(".")
    characters[:, -1, -1] = ord("\n")
    offsets = np.arange(len(characters) + 1, dtype=np.int32) * np.int32(characters[0].size)
    return pa.StringArray.from_buffers(
        len(characters), pa.py_buffer(offsets), pa.py_buffer(characters)
    )
