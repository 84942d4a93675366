"""Compiled: appending a stream's steps and other events to the output buffers."""

import math

from streamhmm.common.arrays import Record
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.operators.dispatch import derive_step_values
from streamhmm.engine.scheduler.dtypes import (
    EVENT_STALE,
    EVENT_STEP,
    LoopBuffers,
    SchedulerConfig,
    StreamArrays,
)
from streamhmm.engine.scheduler.held_values import read_held_values

# The kinds of step, which differ in the source of their values.
STEP_SKIPPED = 0  # replaces missed ticks; all features are missing
STEP_SAMPLE = 1  # the values of one sample, in a pipeline without `every`
STEP_IMMEDIATE = 2  # the held values between two ticks, for an input with `immediate`
STEP_TICK = 3  # the held values, and the aggregates of the tick


@internal_kernel
def update_unobserved_seconds(clock: Record, progress: Record, time: float) -> None:
    """Add the staleness or downtime up to `time` that the stream has not counted yet."""
    if clock.is_stale:
        clock.unobserved_seconds += max(time - clock.stale_since, 0.0)
        clock.stale_since = max(time, clock.stale_since)
    else:
        clock.unobserved_seconds += progress.downtime - clock.counted_downtime
    clock.counted_downtime = progress.downtime


@internal_kernel
def emit_event(
    buffers: LoopBuffers, kind: int, slot: int, message_index: int, now: float, time: float
) -> Record:
    progress = buffers.progress[0]
    event = buffers.events[progress.event_count]
    progress.event_count += 1
    event.kind = kind
    event.slot = slot
    event.message_index = message_index
    event.now = now
    event.time = time
    return event


@internal_kernel
def mark_stale(
    clock: Record, buffers: LoopBuffers, slot: int, message_index: int, now: float, time: float
) -> None:
    update_unobserved_seconds(clock, buffers.progress[0], time)
    clock.is_stale = True
    clock.stale_since = time
    emit_event(buffers, EVENT_STALE, slot, message_index, now, time)


@internal_kernel
def emit_step(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    slot: int,
    message_index: int,
    now: float,
    time: float,
    interval: float,
    step_kind: int,
) -> None:
    """Compute the features of a step at `time`, which is `interval` seconds after the last."""
    clock = streams.clocks[slot]
    progress = buffers.progress[0]
    signal_count = len(config.signals)
    channel_values = buffers.step_channels
    availability = buffers.channel_availability
    is_skipped = step_kind == STEP_SKIPPED
    settings = config.settings[0]
    uses_engine_clock = settings.tick_period > 0 and not settings.uses_device_clock
    is_device_timed = clock.has_device_time and not uses_engine_clock

    if not is_skipped:
        held_values = streams.held_values[slot]
        read_held_values(
            held_values, config.signals, time, clock.is_stale, channel_values, availability
        )
        if step_kind == STEP_SAMPLE:
            for signal_index in range(signal_count):
                if not config.signals[signal_index].is_event:
                    channel_values[signal_index] = buffers.sample_channels[signal_index]
        if len(config.operations):
            states = streams.operator_states[slot]
            is_tick = step_kind == STEP_TICK
            spans_outage = progress.downtime > clock.counted_downtime and not is_device_timed
            is_paced = not (clock.is_unpaced or spans_outage)
            derive_step_values(
                config.operations, states, time, is_tick, is_paced, channel_values, availability
            )
    if step_kind != STEP_IMMEDIATE:
        # The tick after a skipped step has only a part of its samples.
        clock.is_unpaced = is_skipped and not settings.uses_device_clock

    step_index = progress.step_count
    progress.step_count += 1
    has_evidence = False
    for feature_index, channel in enumerate(config.feature_channels):
        value = math.nan if is_skipped else channel_values[channel]
        buffers.step_values[feature_index, step_index] = value
        if not math.isnan(value) and (
            channel < signal_count or config.operations[channel - signal_count].is_measurement
        ):
            has_evidence = True
    buffers.step_slots[step_index] = slot
    buffers.step_times[step_index] = time
    buffers.step_intervals[step_index] = interval

    update_unobserved_seconds(clock, progress, min(now, time))
    event = emit_event(buffers, EVENT_STEP, slot, message_index, now, time)
    event.step_index = step_index
    event.interval = interval
    event.has_evidence = has_evidence
    event.unobserved_seconds = interval if is_skipped else min(interval, clock.unobserved_seconds)
    clock.unobserved_seconds = 0.0
    clock.last_step_time = time
