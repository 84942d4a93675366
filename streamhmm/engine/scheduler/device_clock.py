"""Compiled: timing steps by a device's timestamps, which may be invalid or jump."""

import math

from streamhmm.common.arrays import Record
from streamhmm.common.jit import inline_kernel, internal_kernel
from streamhmm.engine.scheduler.dtypes import (
    CLOCK_FAULT_BACKWARD,
    LoopBuffers,
    SchedulerConfig,
    StreamArrays,
)
from streamhmm.engine.scheduler.timers import fire_tick

_MIN_TIMESTAMP = 946684800.0  # 2000-01-01 00:00 UTC
_MAX_SECONDS_AHEAD = 300.0

# A token bucket limits the ticks that contain no sample. Without it, a few timestamps far apart
# could cause more steps than fit in memory.
_MAX_TICK_BUDGET = 250_000.0
_TICK_BUDGET_PER_SECOND = 50_000.0


@inline_kernel
def is_plausible_timestamp(device_time: float, arrival_time: float) -> bool:
    return _MIN_TIMESTAMP < device_time <= arrival_time + _MAX_SECONDS_AHEAD


@internal_kernel
def record_clock_fault(message: Record, fault: int) -> None:
    message.clock_fault_count += 1
    message.last_clock_fault = fault


@internal_kernel
def _compute_recovered_shift(clock: Record, message: Record, sample_time: float) -> float:
    """Return the seconds of a forward jump to `sample_time` that only undo a backward jump."""
    device_interval = sample_time - clock.last_sample_time
    arrival_interval = max(message.arrival_time - clock.last_arrival_time, 0.0)
    if clock.has_device_time and device_interval - arrival_interval > clock.backward_shift / 2:
        return float(min(device_interval, clock.backward_shift))
    return 0.0


@internal_kernel
def advance_device_clock(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    message: Record,
    sample_time: float,
    max_events: int,
) -> bool:
    """Fire the ticks up to `sample_time`. Return False if the event count reaches `max_events`."""
    slot = message.slot
    clock = streams.clocks[slot]
    period = config.settings[0].tick_period
    progress = buffers.progress[0]

    has_recovered = _compute_recovered_shift(clock, message, sample_time) > 2 * period
    has_jumped_back = sample_time < clock.next_tick_time - 2 * period
    if clock.is_ticking and (has_recovered or has_jumped_back):
        # Close the open tick. The sample then restarts the ticks at its own time.
        fire_tick(config, streams, buffers, slot, progress.message_index, message.now, -math.inf)
        clock.is_ticking = False
        for held in streams.held_values[slot]:
            held.expires_at -= clock.last_step_time - sample_time

    refill = max(message.now - progress.tick_budget_updated_at, 0.0) * _TICK_BUDGET_PER_SECOND
    progress.tick_budget = min(progress.tick_budget + refill, _MAX_TICK_BUDGET)
    progress.tick_budget_updated_at = message.now

    while clock.is_ticking and clock.next_tick_time <= sample_time:
        if progress.event_count >= max_events:
            return False
        skip_until = -math.inf
        is_empty_tick = clock.last_step_time > clock.last_sample_time
        if is_empty_tick:
            remaining_tick_count = (sample_time - clock.next_tick_time) / period + 1
            if remaining_tick_count > progress.tick_budget:
                skip_until = sample_time
            else:
                progress.tick_budget -= 1
        fire_tick(config, streams, buffers, slot, progress.message_index, message.now, skip_until)
    return True


@internal_kernel
def measure_sample_interval(
    clock: Record, message: Record, sample_period: float, sample_time: float, has_device_time: bool
) -> float:
    """Return the seconds since the previous sample, and track jumps of the device's clock.

    Device times are used if both samples have one and they are in order, else arrival times.
    """
    interval = max(message.arrival_time - clock.last_arrival_time, 0.0)
    if has_device_time and clock.has_device_time:
        if sample_time >= clock.last_sample_time:
            recovered_shift = _compute_recovered_shift(clock, message, sample_time)
            interval = sample_time - clock.last_sample_time - recovered_shift
            clock.backward_shift -= recovered_shift
        else:
            if sample_period:  # batches at a fixed rate may overlap without being a fault
                interval = sample_period
            else:
                record_clock_fault(message, CLOCK_FAULT_BACKWARD)
            clock.backward_shift += clock.last_sample_time + interval - sample_time
    return float(max(interval, sample_period) if clock.has_sample else 0.0)
