"""The choice of a classifier's inputs, and their columns in the training data."""

from typing import Any, NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.classifier.columns import (
    ColumnArray,
    ColumnConfig,
    InputHistory,
    allocate_history,
    build_column_config,
    update_columns,
)
from streamhmm.hmm.classifier.spec import MAX_HOLD_STEPS, MAX_INPUTS, ClassifierInput
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.hmm.emissions.registry import load_family
from streamhmm.hmm.features import BooleanFeature, CategoricalFeature, Feature
from streamhmm.learn.data.sequences import Sequences

_MAX_SYMBOLS_PER_FEATURE = 32
_MIN_HOLD_STEPS = 8
_HOLD_IN_READING_INTERVALS = 4
_MIN_INTERVAL_SECONDS = 0.001


class InputSet(NamedTuple):
    """The fields of a ClassifierSpec that determine its columns."""

    features: list[Feature]
    """One per row of the training values."""
    inputs: list[ClassifierInput]
    hold: int
    interval: float | None

    @property
    def column_count(self) -> int:
        return sum(item.column_count for item in self.inputs)

    def to_document(self) -> dict[str, Any]:
        inputs = [item.model_dump(exclude_defaults=True) for item in self.inputs]
        return {"hold": self.hold, "interval": self.interval, "inputs": inputs}


def choose_inputs(columns: list[Column], data: Sequences) -> InputSet:
    """`data` must exclude the outliers. A constant column gives no input."""
    features = [_build_feature(column) for column in columns]
    max_symbol_count = min(_MAX_SYMBOLS_PER_FEATURE, MAX_INPUTS // len(columns))
    inputs = []
    hold = _MIN_HOLD_STEPS
    for column, feature, values in zip(columns, features, data.values, strict=True):
        steps = np.flatnonzero(~np.isnan(values))
        readings = values[steps]
        if not len(readings) or readings.min() == readings.max():
            continue
        hold = max(hold, _HOLD_IN_READING_INTERVALS * int(np.median(np.diff(steps))))
        if column.symbols:
            counts = np.bincount(readings.astype(np.int64))
            for code in np.argsort(-counts, kind="stable")[:max_symbol_count]:
                inputs.append(ClassifierInput(feature=column.name, equals=column.symbols[code]))
        elif isinstance(feature, BooleanFeature):
            # The time since the rarer value is the informative one.
            inputs.append(ClassifierInput(feature=column.name, equals=bool(readings.mean() <= 0.5)))
        else:
            value_range = [float(readings.min()), float(readings.max())]
            inputs.append(ClassifierInput(feature=column.name, range=value_range))
    return InputSet(features, inputs, min(hold, MAX_HOLD_STEPS), _measure_interval(data))


def _build_feature(column: Column) -> Feature:
    if column.symbols:
        return CategoricalFeature(column.name, column.symbols)
    return load_family(column.family).estimator_class.feature_class(column.name)


def _measure_interval(data: Sequences) -> float | None:
    """Return the typical seconds between steps in continuous time."""
    if data.gaps is None:
        return None
    median_gap = np.median(data.gaps[data.gaps > 0])
    return max(float(f"{median_gap:.3g}"), _MIN_INTERVAL_SECONDS)


def extract_columns(input_set: InputSet, data: Sequences, steps: IntArray) -> ColumnArray:
    """Return the columns (n, C) that the classifier sees at the ascending `steps` (n,)."""
    config = build_column_config(input_set.inputs, input_set.features, input_set.hold)
    elapsed_steps = np.ones(len(data))
    if data.gaps is not None and input_set.interval:
        elapsed_steps = data.gaps / input_set.interval
    is_selected = np.zeros(len(data), bool)
    is_selected[steps] = True
    # The last row receives the steps after the last selected one.
    columns = np.empty((len(steps) + 1, input_set.column_count), np.float32)
    values = np.ascontiguousarray(data.values)
    for sequence in data.get_sequence_slices():
        _write_selected_rows(
            config,
            allocate_history(len(input_set.inputs), capacity=1),
            values,
            elapsed_steps,
            is_selected,
            sequence.start,
            sequence.stop,
            columns[steps.searchsorted(sequence.start) :],
        )
    return columns[:-1]


@kernel
def _write_selected_rows(
    config: ColumnConfig,
    history: InputHistory,
    values: FloatArray,
    elapsed_steps: FloatArray,
    is_selected: BoolArray,
    start_step: int,
    end_step: int,
    columns: ColumnArray,
) -> None:
    row = 0
    for step in range(start_step, end_step):
        update_columns(config, history, 0, values, step, elapsed_steps[step], columns[row])
        row += is_selected[step]
