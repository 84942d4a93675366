"""Whole-sequence inference on every stream of a table."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.hmm.model import Model
from streamhmm.learn.data.columns import encode_column
from streamhmm.learn.data.dataset import Dataset, load_dataset
from streamhmm.learn.data.table_loader import build_dialect
from streamhmm.tables.timestamps import detect_time_columns, read_timestamps


class DecodedDataset(NamedTuple):
    """A dataset, its encoded readings (D, N), and the model's inference on them."""

    model: Model
    dataset: Dataset
    values: FloatArray
    filtered: FloatArray
    smoothed: FloatArray
    viterbi: IntArray

    def get_probability_columns(self) -> dict[str, Any]:
        return {
            f"{method}_{state}": column
            for method, rows in [("filtered", self.filtered), ("smoothed", self.smoothed)]
            for state, column in zip(self.model.states, rows.T, strict=True)
        }


def decode(
    model: Model,
    data: Any,
    *,
    time: str | None = None,
    stream: str | None = None,
    missing: Any = None,
    long: Sequence[str] | None = None,
) -> Any:
    """Return the input columns with `viterbi`, `filtered_<state>` and `smoothed_<state>`."""
    dataset = load_dataset(data, model.features, time, stream, dialect=build_dialect(missing, long))
    decoded = decode_dataset(model, dataset)
    table = decoded.dataset.table
    input_columns = {
        name: column.to_pandas()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    path = pd.Categorical.from_codes(decoded.viterbi, model.states)
    frame = pd.DataFrame({**input_columns, "viterbi": path, **decoded.get_probability_columns()})
    frame = frame.take(decoded.dataset.source_rows.argsort()).reset_index(drop=True)
    if isinstance(data, pd.DataFrame) and not dataset.tick_interval and len(frame) == len(data):
        frame.index = data.index
    return frame


def decode_dataset(model: Model, dataset: Dataset) -> DecodedDataset:
    values = np.array([encode_column(dataset.table, feature) for feature in model.feature_types])
    methods = [model.filter, model.smooth, model.viterbi]
    filtered, smoothed, viterbi = apply_per_stream(model, dataset, values, methods)
    return DecodedDataset(model, dataset, values, filtered, smoothed, viterbi)


def apply_per_stream(
    model: Model, dataset: Dataset, values: FloatArray, methods: Sequence[Callable[[Any, Any], Any]]
) -> list[Any]:
    """Run each of `methods` on each stream of `values` (D, N), and concatenate the results."""
    if model.continuous and dataset.gaps is None:
        if names := detect_time_columns(dataset.table):
            read_timestamps(
                dataset.table, names
            )  # raises an error that names the invalid timestamp
        raise UserError(f"{dataset.table.origin}: a continuous-time model needs --time")
    readings = np.array(
        [
            np.where(np.isnan(row), np.nan, feature.to_array(np.nan_to_num(row)))
            for feature, row in zip(model.feature_types, values, strict=True)
        ]
    ).T
    stream_arguments = [
        (readings[rows], None if dataset.gaps is None else dataset.gaps[rows].cumsum())
        for rows in dataset.get_stream_slices()
    ]
    return [
        np.concatenate([method(*arguments) for arguments in stream_arguments]) for method in methods
    ]
