"""Compiled: learning each signal's usual interval, and from it when its silence means a failure.

A signal is *steady* if its recent reports were on time. It is *periodic* if there is also evidence
that it reports whether or not its value changes. A device that reports on change is steady too
while its value keeps moving, but it repeats no value, and falls silent after a level shift.
"""

import math

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.scheduler.dtypes import MESSAGE_RETAINED, SchedulerConfig
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, TIME_COLUMN

ON_CHANGE_TIMEOUT_SECONDS = 25 * 3600.0
"""Battery devices that report on change also report about once a day."""
MIN_STEADY_COUNT = 3

_MISSED_INTERVAL_COUNT = 5
_MIN_TIMEOUT_SECONDS = 30.0
_MIN_REPEAT_COUNT = 3
_MIN_STEADY_COUNT_WITHOUT_REPEATS = 20
_MIN_STEADY_SECONDS = 60.0  # a shorter run is a burst
_MAX_STEADY_COUNT = 2**16 - 1
_RELATIVE_JITTER = 0.25
_ABSOLUTE_JITTER_SECONDS = 0.25
_AVERAGED_INTERVAL_COUNT = 16
_LEVEL_SHIFT_FRACTION = 0.5
_UPLOAD_SPEEDUP = 4
_ROUNDING_SECONDS = 0.01  # `report_age` has single precision


@internal_kernel
def _compute_periodic_timeout(held: Record) -> float:
    return float(max(_MISSED_INTERVAL_COUNT * held.usual_interval, _MIN_TIMEOUT_SECONDS))


@internal_kernel
def compute_auto_timeout(held: Record, signal: Record, input_config: Record) -> float:
    """Return the seconds after its last report at which `stale_after: auto` expires a signal."""
    has_repeats = held.repeat_count >= _MIN_REPEAT_COUNT
    min_count = MIN_STEADY_COUNT if has_repeats else _MIN_STEADY_COUNT_WITHOUT_REPEATS
    steady_seconds = held.steady_count * held.usual_interval
    is_periodic = held.steady_count >= min_count and steady_seconds >= _MIN_STEADY_SECONDS
    # The end of a regular series of events, such as pulses, is a measurement and not a failure.
    if is_periodic and not (signal.is_event or input_config.reports_by_exception):
        return _compute_periodic_timeout(held)
    return float(input_config.on_change_timeout)


@internal_kernel
def _update_usual_interval(held: Record, interval: float) -> bool:
    """Account for a report `interval` seconds after the last. Return whether it was on time."""
    tolerance = _RELATIVE_JITTER * held.usual_interval + _ABSOLUTE_JITTER_SECONDS
    steady_count = int(held.steady_count)
    is_on_time = held.usual_interval > 0 and abs(interval - held.usual_interval) <= tolerance
    if is_on_time:
        weight = 1 / min(steady_count + 2, _AVERAGED_INTERVAL_COUNT)
        held.usual_interval += weight * (interval - held.usual_interval)
        steady_count += 1
    elif interval > _compute_periodic_timeout(held):
        steady_count = 0
    elif abs(interval - 2 * held.usual_interval) <= tolerance:  # one report was lost
        steady_count -= 1 + steady_count // 32
    else:
        steady_count -= 1 + steady_count // 4
    held.steady_count = min(max(steady_count, 0), _MAX_STEADY_COUNT)
    if held.steady_count == 0:
        held.usual_interval = interval
        held.repeat_count = 0
    return bool(is_on_time)


@internal_kernel
def _find_last_value(samples: FloatArray, signal_index: int) -> float:
    for sample_index in range(len(samples) - 1, -1, -1):
        value = samples[sample_index, FIRST_SIGNAL_COLUMN + signal_index]
        if math.isfinite(value):
            return float(value)
    return math.nan


@internal_kernel
def update_periodicity(
    config: SchedulerConfig,
    clock: Record,
    held_values: RecordArray,
    message: Record,
    samples: FloatArray,
    listening_since: float,
) -> None:
    """Count `message` as one report of each signal in its `samples`, before they are applied."""
    elapsed_seconds = max(message.now - clock.last_seen_at, 0.0)
    has_change = False
    has_level_shift = False
    for signal_index, held in enumerate(held_values):
        calibration = config.calibrations[message.calibration_index, signal_index]
        value = _find_last_value(samples, signal_index) * calibration.scale + calibration.offset
        change = abs(value - held.value)
        has_change |= change > 0
        has_level_shift |= change > _LEVEL_SHIFT_FRACTION * max(abs(value), abs(held.value))

    device_seconds = samples[-1, TIME_COLUMN] - clock.last_sample_time
    is_upload = clock.has_device_time and device_seconds > _UPLOAD_SPEEDUP * elapsed_seconds
    is_timed = not (message.is_unpaced or message.kind == MESSAGE_RETAINED)
    for signal_index, held in enumerate(held_values):
        interval = held.report_age + elapsed_seconds
        if math.isnan(_find_last_value(samples, signal_index)):
            held.report_age = interval if held.has_value else 0.0
            continue
        held.report_age = 0.0
        spans_outage = message.now - interval < listening_since - _ROUNDING_SECONDS
        if spans_outage or not (is_timed and held.has_value):
            continue
        is_on_time = _update_usual_interval(held, interval)
        if is_upload:  # the rate of an upload says nothing about the next one
            held.steady_count = max(held.steady_count - 2, 0)
        if held.repeat_count < _MIN_REPEAT_COUNT:
            # A bridge repeats cached values whenever another signal changes, which is no evidence.
            held.repeat_count = held.repeat_count + 1 if is_on_time and not has_change else 0
            if has_level_shift:
                held.steady_count = min(held.steady_count, 2 * MIN_STEADY_COUNT)
