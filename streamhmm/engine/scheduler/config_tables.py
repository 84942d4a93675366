"""Converting a pipeline's spec into the record arrays that the scheduler's kernels read."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streamhmm.common.arrays import RecordArray
from streamhmm.engine.scheduler.dtypes import (
    CALIBRATION_DTYPE,
    INPUT_DTYPE,
    SETTINGS_DTYPE,
    SIGNAL_DTYPE,
    SchedulerConfig,
)
from streamhmm.engine.scheduler.periodicity import ON_CHANGE_TIMEOUT_SECONDS
from streamhmm.engine.spec.feature_graph import FeatureGraph
from streamhmm.engine.spec.scheduler import SchedulerSpec
from streamhmm.hmm.features import Feature
from streamhmm.inputs.converters import accepts_any_number
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN
from streamhmm.inputs.input_binding import InputBinding

NO_CALIBRATION = 0
"""The index of the calibration that leaves values unchanged."""

_NO_REPEAT_WINDOW = -1.0
_MAX_TIMER_RESOLUTION_SECONDS = 1.0


def assign_calibration_indices(spec: SchedulerSpec) -> dict[str, int]:
    """Give each stream that has a `scale` or `offset` a row of the calibration table."""
    calibrated_streams = [
        name for name, stream in spec.streams.items() if stream.scale != {} or stream.offset != {}
    ]
    return {name: index for index, name in enumerate(calibrated_streams, NO_CALIBRATION + 1)}


def build_scheduler_config(
    spec: SchedulerSpec,
    feature_graph: FeatureGraph,
    input_bindings: Sequence[InputBinding],
    calibration_indices: Mapping[str, int],
) -> SchedulerConfig:
    return SchedulerConfig(
        settings=_build_settings(spec),
        inputs=_build_input_table(spec, input_bindings),
        signals=_build_signal_table(feature_graph.signals, input_bindings),
        operations=feature_graph.build_operations(),
        feature_channels=np.array(feature_graph.feature_channels, np.int64),
        calibrations=_build_calibration_table(spec, feature_graph.signals, calibration_indices),
    )


def _build_settings(spec: SchedulerSpec) -> RecordArray:
    stale_after = spec.fixed_stale_after or math.inf
    expects_reports = not all(input_spec.report_by_exception for input_spec in spec.inputs)
    if spec.stale_after == "auto" and expects_reports:
        stale_after = ON_CHANGE_TIMEOUT_SECONDS
    settings = np.zeros(1, SETTINGS_DTYPE)
    settings["tick_period"] = spec.every or 0
    settings["uses_device_clock"] = spec.clock == "device"
    settings["stale_after"] = stale_after
    settings["has_auto_staleness"] = spec.stale_after == "auto"
    settings["timer_resolution"] = min(stale_after / 10, _MAX_TIMER_RESOLUTION_SECONDS)
    return settings


def _build_input_table(spec: SchedulerSpec, input_bindings: Sequence[InputBinding]) -> RecordArray:
    table = np.zeros(len(input_bindings), INPUT_DTYPE)
    for binding in input_bindings:
        input_spec = binding.spec
        record = table[binding.index]
        record["max_age"] = input_spec.max_age or spec.fixed_stale_after or math.inf
        record["has_auto_max_age"] = spec.stale_after == "auto" and not input_spec.max_age
        record["reports_by_exception"] = input_spec.report_by_exception
        reports_failure = input_spec.reports_availability or input_spec.report_by_exception
        record["on_change_timeout"] = math.inf if reports_failure else ON_CHANGE_TIMEOUT_SECONDS
        record["repeat_window"] = input_spec.repeat_window or _NO_REPEAT_WINDOW
        record["sample_period"] = 1 / input_spec.sample_rate if input_spec.sample_rate else 0
        record["deduplicates"] = binding.deduplicates
        record["has_timestamps"] = bool(input_spec.time)
        record["is_immediate"] = input_spec.immediate
    return table


def _build_signal_table(
    signals: Sequence[Feature], input_bindings: Sequence[InputBinding]
) -> RecordArray:
    table = np.zeros(len(signals), SIGNAL_DTYPE)
    table["default_value"] = math.nan
    for binding in input_bindings:
        input_spec = binding.spec
        named_signals = input_spec.named_signals
        for field_binding in binding.reader.bindings:
            signal_index = field_binding.column - FIRST_SIGNAL_COLUMN
            record = table[signal_index]
            field = input_spec.fields.get(field_binding.name)
            # If an input names signals, its `event` applies only to those.
            if input_spec.event and (field_binding.name in named_signals or not named_signals):
                record["is_event"] = True
            if field and field.event:
                record["is_event"] = True
            if field and field.otherwise is not None:
                record["default_value"] = signals[signal_index].encode(field.otherwise)
    return table


def _build_calibration_table(
    spec: SchedulerSpec, signals: Sequence[Feature], calibration_indices: Mapping[str, int]
) -> RecordArray:
    table = np.zeros((1 + len(calibration_indices), len(signals)), CALIBRATION_DTYPE)
    table["scale"] = 1
    for stream_name, calibration_index in calibration_indices.items():
        for key in ("scale", "offset"):
            setting = getattr(spec.streams[stream_name], key)
            for signal_index, signal in enumerate(signals):
                value = setting.get(signal.name) if isinstance(setting, dict) else setting
                if value is not None and accepts_any_number(signal):
                    table[key][calibration_index, signal_index] = value
    return table
