"""Compiled: applying one sample to its stream."""

import math

from streamhmm.common.arrays import FloatArray, Record
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.operators.dispatch import derive_sample_values
from streamhmm.engine.scheduler.device_clock import (
    advance_device_clock,
    is_plausible_timestamp,
    measure_sample_interval,
    record_clock_fault,
)
from streamhmm.engine.scheduler.dtypes import (
    CLOCK_FAULT_IMPLAUSIBLE,
    LoopBuffers,
    SchedulerConfig,
    StreamArrays,
)
from streamhmm.engine.scheduler.events import STEP_IMMEDIATE, STEP_SAMPLE, emit_step
from streamhmm.engine.scheduler.held_values import store_held_values
from streamhmm.engine.scheduler.late_history import classify_late_sample, track_gap
from streamhmm.engine.scheduler.timers import compute_next_tick, round_to_microseconds
from streamhmm.inputs.field_binding import TIME_COLUMN


@internal_kernel
def apply_sample(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    message: Record,
    sample: FloatArray,
    max_events: int,
) -> bool:
    """Hold the values of `sample`, update the derived features, and emit the steps that it causes.

    Return False if the event count reaches `max_events`. The same call must then be repeated.
    """
    slot = message.slot
    now = message.now
    message_index = buffers.progress[0].message_index
    clock = streams.clocks[slot]
    settings = config.settings[0]
    period = settings.tick_period
    input_config = config.inputs[message.input_index]

    if input_config.has_timestamps:
        has_device_time = is_plausible_timestamp(sample[TIME_COLUMN], message.arrival_time)
    else:
        has_device_time = not math.isnan(sample[TIME_COLUMN])  # computed from `sample_rate`
    sample_time = sample[TIME_COLUMN] if has_device_time else message.arrival_time
    follows_timestamp = input_config.has_timestamps and has_device_time and clock.has_device_time
    if follows_timestamp and classify_late_sample(
        streams.gaps[slot, 0], clock, message, sample_time
    ):
        message.late_sample_count += 1
        return True
    if settings.uses_device_clock and not advance_device_clock(
        config, streams, buffers, message, sample_time, max_events
    ):
        return False
    if input_config.has_timestamps and not has_device_time:
        record_clock_fault(message, CLOCK_FAULT_IMPLAUSIBLE)
    if follows_timestamp:
        track_gap(streams.gaps[slot, 0], clock, message, sample_time)
    clock.is_unpaced |= message.is_unpaced

    # `time` is the time of the sample on the clock that times the steps.
    uses_engine_clock = period > 0 and not settings.uses_device_clock
    time = now if uses_engine_clock else sample_time
    channel_values = buffers.sample_channels
    has_changed = store_held_values(
        config, streams.held_values[slot], message, sample, time, channel_values
    )
    if len(config.operations):
        states = streams.operator_states[slot]
        derive_sample_values(
            config.operations,
            states,
            config.signals,
            time,
            sample_time,
            not message.is_unpaced,
            channel_values,
        )

    interval = 0.0
    if not uses_engine_clock:
        interval = measure_sample_interval(
            clock, message, input_config.sample_period, sample_time, has_device_time
        )
    if not period:
        emit_step(config, streams, buffers, slot, message_index, now, time, interval, STEP_SAMPLE)
    elif not clock.is_ticking:
        clock.is_ticking = True
        clock.next_tick_time = compute_next_tick(period, time)
        clock.last_step_time = round_to_microseconds(clock.next_tick_time - period)
    if input_config.is_immediate and has_changed:
        interval = max(time - clock.last_step_time, 0.0)
        emit_step(
            config, streams, buffers, slot, message_index, now, time, interval, STEP_IMMEDIATE
        )

    clock.has_sample = True
    clock.has_device_time = has_device_time
    clock.last_arrival_time = message.arrival_time
    clock.last_sample_time = sample_time
    if settings.uses_device_clock:  # a late sample belongs to the open tick
        clock.last_sample_time = max(sample_time, clock.last_step_time)
    return True
