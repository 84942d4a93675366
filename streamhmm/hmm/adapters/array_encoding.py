"""Encoding of the Python API's readings (mappings, arrays, data frames) as float arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, UserError, quote_value
from streamhmm.hmm.features import CategoricalFeature, Feature


class RowEncoder:
    """Encodes one reading at a time into an array (D, 1), which the next call overwrites."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._encoders = [
            (index, feature.name, feature.encode) for index, feature in enumerate(features)
        ]
        self._names = frozenset(feature.name for feature in features)
        self._values = np.empty((len(features), 1))
        # Item assignment is faster on a memoryview than on an array.
        self._values_view: Any = self._values.ravel().data
        # For a categorical feature, a number in an array may be an index instead of a symbol.
        self._has_categorical = any(isinstance(feature, CategoricalFeature) for feature in features)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._features,)

    def encode(self, reading: Any) -> FloatArray:
        """Encode a mapping by feature name, a data frame row, or values in feature order."""
        values_view = self._values_view
        reading_type = type(reading)
        if reading_type is dict:
            if self._names.isdisjoint(reading) and reading:
                feature_names = [feature.name for feature in self._features]
                raise UserError(
                    f"none of {quote_value(list(reading))} is a feature: "
                    f"expected {quote_value(feature_names)}"
                )
            for index, name, encode in self._encoders:
                values_view[index] = encode(reading.get(name))
            return self._values
        row = reading
        if reading_type is np.ndarray:
            row = reading.tolist()
        elif reading_type is float:
            row = [reading]
        if not self._has_categorical and type(row) is list and len(row) == len(values_view):
            for index, _, encode in self._encoders:
                values_view[index] = encode(row[index])
            return self._values
        if isinstance(reading, Mapping):
            return self.encode(dict(reading))
        if hasattr(reading, "isna") and any(isinstance(key, str) for key in reading.index):
            return self.encode(dict(zip(reading.index, _convert_series(reading), strict=True)))
        return encode_table(self._features, [reading])


def encode_table(features: Sequence[Feature], table: Any) -> FloatArray:
    """Encode a (T, D) array or a data frame as (D, T), so that each feature is contiguous."""
    if hasattr(table, "columns"):
        for feature in features:
            if feature.name not in table.columns:
                raise UserError(f"the data frame has no column {quote_value(feature.name)}")
        columns = [_convert_series(table[feature.name]) for feature in features]
    else:
        columns = list(_convert_to_matrix(table, len(features)).T)
    values = np.empty((len(features), len(columns[0])))
    for index, feature in enumerate(features):
        values[index] = _encode_column(feature, columns[index])
    return values


def _convert_series(series: Any) -> Any:
    """Return `series` as an array, with None in place of pandas' missing-value objects."""
    column = np.asarray(series)
    if column.dtype == object and hasattr(series, "isna"):
        return np.where(series.isna(), np.array(None), column)
    return column


def _convert_to_matrix(table: Any, feature_count: int) -> Any:
    try:
        matrix = np.asarray(table)
    except ValueError:
        raise UserError(f"every row needs {feature_count} values, one per feature") from None
    if matrix.dtype.kind == "U":
        # With a string in the table, numpy converts its numbers to strings too.
        matrix = np.array(table, dtype=object)
    if np.ma.isMaskedArray(table):
        matrix = np.where(np.ma.getmaskarray(table), math.nan, matrix)
    if matrix.ndim == 1 and (feature_count == 1 or not len(matrix)):
        return matrix.reshape(-1, feature_count)
    if matrix.ndim != 2 or matrix.shape[1] != feature_count:
        raise UserError(
            f"expected a (T, {feature_count}) array, one column per feature, "
            f"but the shape is {matrix.shape}"
        )
    return matrix


def _encode_column(feature: Feature, column: Any) -> FloatArray:
    if column.dtype.kind in "fiu":
        encoded = feature.from_array(column.astype(np.float64, copy=False))
        if encoded.is_invalid.any():
            row = int(encoded.is_invalid.argmax())
            raise UserError(f"row {row}: {feature.build_rejection(column[row].item())}")
        return encoded.values
    values: list[float] = []
    try:
        for value in column.tolist():
            values.append(feature.encode(value))
    except MessageRejectedError as error:
        raise UserError(f"row {len(values)}: {error}") from None
    return np.array(values)
