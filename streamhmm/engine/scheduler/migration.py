"""Copying the streams' scheduler state into the layout of a reloaded configuration."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from streamhmm.engine.scheduler.config_tables import NO_CALIBRATION
from streamhmm.engine.scheduler.dtypes import NO_INPUT, SchedulerConfig, StreamArrays
from streamhmm.engine.scheduler.state import view_operator_states
from streamhmm.engine.spec.feature_graph import FeatureGraph
from streamhmm.engine.spec.scheduler import SchedulerSpec
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.spec import InputSpec


class StreamLayout(NamedTuple):
    """Stream arrays, with the configuration that gives their columns a meaning."""

    spec: SchedulerSpec
    feature_graph: FeatureGraph
    config: SchedulerConfig
    arrays: StreamArrays
    input_bindings: list[InputBinding]
    calibration_indices: dict[int, int]
    """The row of `config.calibrations` by slot, for the streams that have one."""


def migrate_streams(old: StreamLayout, new: StreamLayout, slots: IntArray) -> None:
    """Match inputs by topic, signals by name, and derived features by name and spec."""
    new.arrays.clocks[slots] = old.arrays.clocks[slots]
    if new.arrays.recent_messages.shape[1] == old.arrays.recent_messages.shape[1]:
        new.arrays.recent_messages[slots] = old.arrays.recent_messages[slots]
    _copy_leading_columns(old.arrays.sources, new.arrays.sources, slots)
    _copy_leading_columns(old.arrays.sequence_windows, new.arrays.sequence_windows, slots)
    new_input_indices = _match_inputs(old.spec, new.spec)
    _migrate_gaps(old, new, slots, new_input_indices)
    _migrate_availability(old, new, slots, new_input_indices)
    _migrate_held_values(old, new, slots, new_input_indices)
    _migrate_operator_states(old, new, slots)
    _discard_reconverted_values(old, new, slots, new_input_indices)


def _copy_leading_columns(old_array: RecordArray, new_array: RecordArray, slots: IntArray) -> None:
    column_count = min(old_array.shape[1], new_array.shape[1])
    new_array[slots, :column_count] = old_array[slots, :column_count]


def _match_inputs(old_spec: SchedulerSpec, new_spec: SchedulerSpec) -> IntArray:
    """Return the new index of each old input, or NO_INPUT if its topic is no longer an input."""
    indices_by_topic = defaultdict(list)
    for index, input_spec in enumerate(new_spec.inputs):
        indices_by_topic[input_spec.topic].append(index)
    new_indices = []
    for old_input in old_spec.inputs:
        similarities = {
            index: _count_equal_options(old_input, new_spec.inputs[index])
            for index in indices_by_topic[old_input.topic]
        }
        new_indices.append(max(similarities, key=similarities.__getitem__, default=NO_INPUT))
    return np.array(new_indices)


def _count_equal_options(first: InputSpec, second: InputSpec) -> int:
    return sum(value == vars(second)[key] for key, value in vars(first).items())


def _migrate_gaps(
    old: StreamLayout, new: StreamLayout, slots: IntArray, new_input_indices: IntArray
) -> None:
    if new.arrays.gaps.shape[1] == old.arrays.gaps.shape[1]:
        gaps = old.arrays.gaps[slots]
        gaps["input_index"] = new_input_indices[gaps["input_index"]]
        new.arrays.gaps[slots] = gaps


def _migrate_availability(
    old: StreamLayout, new: StreamLayout, slots: IntArray, new_input_indices: IntArray
) -> None:
    if old.arrays.availability.shape[1] == 0:
        return
    for old_index, new_index in enumerate(new_input_indices.tolist()):
        if new_index != NO_INPUT and new.spec.inputs[new_index].reports_availability:
            new.arrays.availability[slots, new_index] = old.arrays.availability[slots, old_index]
            if old.arrays.availability_scopes.shape[1] and new.arrays.availability_scopes.shape[1]:
                scopes = old.arrays.availability_scopes[slots, old_index]
                new.arrays.availability_scopes[slots, new_index] = scopes


def _migrate_held_values(
    old: StreamLayout, new: StreamLayout, slots: IntArray, new_input_indices: IntArray
) -> None:
    old_signals = old.feature_graph.signals
    old_signal_indices = {signal.name: index for index, signal in enumerate(old_signals)}
    last_reading_field = "last_seen_at" if old.spec.uses_arrival_ticks else "last_sample_time"
    last_reading_times = old.arrays.clocks[last_reading_field][slots]
    for new_index, signal in enumerate(new.feature_graph.signals):
        old_index = old_signal_indices.get(signal.name)
        if old_index is None:
            continue
        held = old.arrays.held_values[slots, old_index]
        old_inputs = old.config.inputs[held["input_index"]]
        had_input = held["input_index"] != NO_INPUT
        held["input_index"] = np.where(had_input, new_input_indices[held["input_index"]], NO_INPUT)
        new_inputs = new.config.inputs[held["input_index"]]
        _migrate_expiry_times(held, old_inputs, new_inputs, last_reading_times)

        has_no_input = held["input_index"] == NO_INPUT
        held["is_invalidated"] |= held["has_value"] & has_no_input
        new.arrays.held_values[slots, new_index] = held


def _discard_reconverted_values(
    old: StreamLayout, new: StreamLayout, slots: IntArray, new_input_indices: IntArray
) -> None:
    """Discard the values that `new` would have read differently, and the state derived from them.

    The signals then have no value, so a retained message supplies them again.
    """
    signals = new.feature_graph.signals
    is_discarded = np.zeros((len(slots), new.feature_graph.channel_count), bool)
    old_signal_indices = {
        signal.name: index for index, signal in enumerate(old.feature_graph.signals)
    }
    for new_index, signal in enumerate(signals):
        old_index = old_signal_indices.get(signal.name)
        if old_index is None:
            continue
        old_held = old.arrays.held_values[slots, old_index]
        changed_inputs = _find_changed_inputs(old, new, signal.name, new_input_indices)
        is_changed = np.isin(old_held["input_index"], changed_inputs)
        is_changed |= _get_calibrations(old, slots, old_index) != _get_calibrations(
            new, slots, new_index
        )
        is_changed |= signal.expected != old.feature_graph.signals[old_index].expected
        is_discarded[:, new_index] = is_changed & old_held["has_value"]

        discarded_slots = slots[is_discarded[:, new_index]]
        new.arrays.held_values["is_pending"][discarded_slots, new_index] = False
        # An event is not held, and its retained message must not count a second time.
        if not new.config.signals["is_event"][new_index]:
            new.arrays.held_values["has_value"][discarded_slots, new_index] = False
    _reset_dependent_operators(new, slots, is_discarded)


def _find_changed_inputs(
    old: StreamLayout, new: StreamLayout, signal_name: str, new_input_indices: IntArray
) -> list[int]:
    """Return the old indices of the inputs that now read the signal differently."""
    changed_indices = []
    for old_binding, new_index in zip(old.input_bindings, new_input_indices.tolist(), strict=True):
        if new_index == NO_INPUT:
            continue
        old_conversions = old_binding.reader.describe_conversions(signal_name)
        if old_conversions != new.input_bindings[new_index].reader.describe_conversions(
            signal_name
        ):
            changed_indices.append(old_binding.index)
    return changed_indices


def _get_calibrations(layout: StreamLayout, slots: IntArray, signal_index: int) -> RecordArray:
    """Return the `scale` and `offset` of one signal for each of `slots`."""
    rows = np.full(len(layout.arrays.clocks), NO_CALIBRATION)
    rows[list(layout.calibration_indices)] = list(layout.calibration_indices.values())
    calibrations: RecordArray = layout.config.calibrations[rows[slots], signal_index]
    return calibrations


def _reset_dependent_operators(new: StreamLayout, slots: IntArray, is_discarded: BoolArray) -> None:
    """`is_discarded` has a row per slot and a column per channel, with the signals filled in."""
    graph = new.feature_graph
    states = view_operator_states(new.arrays, graph)
    for index, (name, channel) in enumerate(graph.derived_channels.items(), len(graph.signals)):
        is_discarded[:, index] = is_discarded[:, channel.operand_channels].any(axis=1)
        if name in states:
            states[name][slots[is_discarded[:, index]]] = 0


def _get_max_ages(inputs: RecordArray) -> FloatArray:
    """The shorter timeout of a periodic signal applies again from its next report."""
    return np.where(inputs["has_auto_max_age"], inputs["on_change_timeout"], inputs["max_age"])


def _migrate_expiry_times(
    held: RecordArray,
    old_inputs: RecordArray,
    new_inputs: RecordArray,
    last_reading_times: FloatArray,
) -> None:
    """Apply a changed maximum age. Each argument has one element per stream."""
    received_at = last_reading_times - held["report_age"]
    had_max_age = np.isfinite(old_inputs["max_age"])
    np.subtract(held["expires_at"], old_inputs["max_age"], out=received_at, where=had_max_age)
    new_max_ages = _get_max_ages(new_inputs)
    has_changed = new_max_ages != _get_max_ages(old_inputs)
    has_changed |= new_inputs["has_auto_max_age"] != old_inputs["has_auto_max_age"]
    np.add(received_at, new_max_ages, out=held["expires_at"], where=has_changed & held["has_value"])


def _migrate_operator_states(old: StreamLayout, new: StreamLayout, slots: IntArray) -> None:
    old_states = view_operator_states(old.arrays, old.feature_graph)
    for name, new_states in view_operator_states(new.arrays, new.feature_graph).items():
        if old.spec.derived.get(name) == new.spec.derived[name]:
            new_states[slots] = old_states[name][slots]
