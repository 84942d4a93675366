"""The recursive features that the forest reads, which are called columns here.

Each needs a constant amount of state per stream. docs/formulas.md defines them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import FloatArray, Record, RecordArray, make_record_dtype
from streamhmm.common.jit import internal_kernel
from streamhmm.hmm.classifier.spec import (
    INDICATOR_COLUMN_COUNT,
    INDICATOR_SPAN_COUNT,
    NUMERIC_COLUMN_COUNT,
    SPANS,
    ClassifierInput,
)
from streamhmm.hmm.features import Feature

ColumnArray = NDArray[np.float32]

# Readings are clipped to this many ranges outside `range`, so that an error code such as 3.4e38
# does not dominate the averages for thousands of steps.
_CLIP_MARGIN_IN_RANGES = 10
_MAX_STEPS_SINCE_TRUE = 1024.0

_INPUT = make_record_dtype(
    feature_index=int,
    is_indicator=bool,
    code=float,  # the encoded value for which an indicator is true
    low=float,
    width=float,
)
# Snapshots store these two, and all zeros is a stream without readings.
_INPUT_STATE = make_record_dtype(
    value=float,  # the latest reading
    change=float,  # its difference from the reading before it
    age=int,  # 1 + the steps since that reading, or 0 before the first
    true_age=float,  # 1 + the elapsed steps since an indicator was true, or 0 if it never was
)
_AVERAGE = make_record_dtype(
    weight=float,  # the decayed number of readings
    mean=float,
    mean_change=float,  # of the absolute changes
)


class ColumnConfig(NamedTuple):
    inputs: RecordArray
    """(I,): _INPUT records."""
    hold_steps: int


class InputHistory(NamedTuple):
    """The per-stream state of I inputs. The field names are the array names in a snapshot."""

    classifier_inputs: RecordArray
    """(slots, I): _INPUT_STATE records."""
    classifier_averages: RecordArray
    """(slots, I, spans): _AVERAGE records."""


def build_column_config(
    inputs: Sequence[ClassifierInput], features: Sequence[Feature], hold_steps: int
) -> ColumnConfig:
    """`features` describes the rows of the values that `update_columns` will get."""
    feature_indexes = {feature.name: index for index, feature in enumerate(features)}
    records = np.zeros(len(inputs), _INPUT)
    for record, item in zip(records, inputs, strict=True):
        feature_index = feature_indexes[item.feature]
        record["feature_index"] = feature_index
        if item.range:
            low, high = item.range
            record["low"] = low
            record["width"] = high - low
        else:
            record["is_indicator"] = True
            record["code"] = features[feature_index].encode(item.equals)
    return ColumnConfig(inputs=records, hold_steps=hold_steps)


def allocate_history(input_count: int, capacity: int) -> InputHistory:
    return InputHistory(
        classifier_inputs=np.zeros((capacity, input_count), _INPUT_STATE),
        classifier_averages=np.zeros((capacity, input_count, len(SPANS)), _AVERAGE),
    )


@internal_kernel
def update_columns(
    config: ColumnConfig,
    history: InputHistory,
    slot: int,
    values: FloatArray,
    row: int,
    elapsed_steps: float,
    columns: ColumnArray,
) -> bool:
    """Add `values[:, row]` to the history of `slot`, and write `columns`, with NaN for missing.

    Return whether any input has a reading.
    """
    states = history.classifier_inputs[slot]
    averages = history.classifier_averages[slot]
    _decay_averages(averages, elapsed_steps)
    has_reading = False
    min_true_age = math.inf
    for index, item in enumerate(config.inputs):
        state = states[index]
        if state.age:
            state.age += 1
        if state.true_age:
            state.true_age += elapsed_steps
        value = values[item.feature_index, row]
        if not math.isnan(value):
            has_reading = True
            _add_reading(item, state, averages[index], value)
        if state.true_age:
            min_true_age = min(min_true_age, state.true_age)

    start = 0
    for index, item in enumerate(config.inputs):
        state = states[index]
        end = start + (INDICATOR_COLUMN_COUNT if item.is_indicator else NUMERIC_COLUMN_COUNT)
        if not 0 < state.age <= config.hold_steps + 1:
            for column in range(start, end):
                columns[column] = math.nan
        elif item.is_indicator:
            _write_indicator_columns(state, averages[index], min_true_age, columns[start:end])
        else:
            _write_numeric_columns(item, state, averages[index], columns[start:end])
        start = end
    return has_reading


@internal_kernel
def _decay_averages(averages: RecordArray, elapsed_steps: float) -> None:
    for span_index in range(len(SPANS)):
        decay = 1 - 1 / SPANS[span_index]
        if elapsed_steps != 1:
            decay **= elapsed_steps
        for index in range(len(averages)):
            averages[index, span_index].weight *= decay


@internal_kernel
def _add_reading(item: Record, state: Record, averages: RecordArray, value: float) -> None:
    if item.is_indicator:
        value = 1.0 if value == item.code else 0.0
        if value:
            state.true_age = 1.0
    else:
        margin = _CLIP_MARGIN_IN_RANGES * item.width
        value = min(max(value, item.low - margin), item.low + item.width + margin)
    state.change = value - state.value if state.age else 0.0
    state.value = value
    state.age = 1
    for average in averages:
        average.weight += 1
        average.mean += (value - average.mean) / average.weight
        average.mean_change += (abs(state.change) - average.mean_change) / average.weight


@internal_kernel
def _write_numeric_columns(
    item: Record, state: Record, averages: RecordArray, columns: ColumnArray
) -> None:
    """The columns are in units of the input's range, so single precision suits any scale."""
    columns[0] = (state.value - item.low) / item.width
    columns[1] = state.change / item.width
    for span_index, average in enumerate(averages):
        start = 2 + 3 * span_index
        columns[start] = (average.mean - item.low) / item.width
        columns[start + 1] = (state.value - average.mean) / item.width
        columns[start + 2] = average.mean_change / item.width


@internal_kernel
def _write_indicator_columns(
    state: Record, averages: RecordArray, min_true_age: float, columns: ColumnArray
) -> None:
    columns[0] = state.value
    columns[1] = math.log(min(state.true_age or math.inf, _MAX_STEPS_SINCE_TRUE + 1))
    columns[2] = state.true_age == min_true_age
    for span_index in range(INDICATOR_SPAN_COUNT):
        columns[3 + span_index] = averages[span_index].mean
