"""Compiled: holding each signal's latest value until it is replaced, expires or is invalidated."""

import math

from streamhmm.common.arrays import BoolArray, FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.scheduler.dtypes import SchedulerConfig
from streamhmm.engine.scheduler.periodicity import compute_auto_timeout
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN


@internal_kernel
def _is_valid(held: Record, time: float) -> bool:
    return bool(held.has_value and not held.is_invalidated and time <= held.expires_at)


@internal_kernel
def store_held_values(
    config: SchedulerConfig,
    held_values: RecordArray,
    message: Record,
    sample: FloatArray,
    time: float,
    channel_values: FloatArray,
) -> bool:
    """Calibrate `sample` into `channel_values`, and hold its values from `time` on.

    Return whether it has an event, or a value that differs from the valid held one.
    """
    input_config = config.inputs[message.input_index]
    has_changed = False
    for signal_index in range(len(config.signals)):
        held = held_values[signal_index]
        is_event = config.signals[signal_index].is_event
        calibration = config.calibrations[message.calibration_index, signal_index]
        value = sample[FIRST_SIGNAL_COLUMN + signal_index] * calibration.scale + calibration.offset
        channel_values[signal_index] = value if math.isfinite(value) else math.nan
        if math.isfinite(value):
            has_changed |= is_event or value != held.value or not _is_valid(held, time)
            held.value = value
            held.input_index = message.input_index
            max_age = input_config.max_age
            if input_config.has_auto_max_age:
                max_age = compute_auto_timeout(held, config.signals[signal_index], input_config)
            held.expires_at = time + max_age
            held.has_value = True
            held.is_invalidated = False
            held.is_pending = is_event
        elif math.isinf(value) and not is_event:  # reported as missing
            held.is_invalidated = True
    return has_changed


@internal_kernel
def read_held_values(
    held_values: RecordArray,
    signals: RecordArray,
    time: float,
    is_stale: bool,
    channel_values: FloatArray,
    channel_availability: BoolArray,
) -> None:
    """Write each signal's value and availability for a step at `time`. This consumes events."""
    for signal_index in range(len(signals)):
        held = held_values[signal_index]
        signal = signals[signal_index]
        if signal.is_event:
            is_available = not (is_stale or held.is_invalidated)
            default_value = signal.default_value if is_available else math.nan
            channel_values[signal_index] = held.value if held.is_pending else default_value
            held.is_pending = False
        else:
            is_available = _is_valid(held, time)
            channel_values[signal_index] = held.value if is_available else math.nan
        channel_availability[signal_index] = is_available
