"""Compiled: the three timers of a stream, for its next tick, staleness and announcement."""

import math
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import Record
from streamhmm.common.jit import internal_kernel, kernel
from streamhmm.engine.scheduler.dtypes import (
    EVENT_ANNOUNCE,
    NO_INPUT,
    LoopBuffers,
    SchedulerConfig,
    StreamArrays,
)
from streamhmm.engine.scheduler.events import (
    STEP_SKIPPED,
    STEP_TICK,
    emit_event,
    emit_step,
    mark_stale,
)
from streamhmm.engine.scheduler.periodicity import compute_auto_timeout
from streamhmm.engine.stream_table import SLOTS_PER_BLOCK

OVERLOAD_THRESHOLD_SECONDS = 2.0
"""A live engine that lags by more than this is treated as overloaded or suspended."""


class TimerDeadlines(NamedTuple):
    """A deadline is infinite if its timer is not running."""

    tick: float
    announcement: float
    staleness: float
    """The last time at which the stream is not yet stale."""


@internal_kernel
def round_to_microseconds(time: float) -> float:
    """Round `time`, so that multiples of a period such as 0.1 equal their decimal literals."""
    return float(np.rint(time * 1e6) / 1e6)


@kernel
def compute_next_tick(period: float, time: float) -> float:
    """Return the first multiple of `period` that is later than `time`."""
    index = np.floor(time / period)
    while round_to_microseconds(index * period) <= time:
        index += 1
    return round_to_microseconds(index * period)


@internal_kernel
def fire_tick(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    slot: int,
    message_index: int,
    now: float,
    skip_until: float,
) -> None:
    """Emit the next tick of `slot`. All ticks up to `skip_until` become one skipped step."""
    clock = streams.clocks[slot]
    period = config.settings[0].tick_period
    time = clock.next_tick_time
    step_kind = STEP_TICK
    if time <= skip_until:
        # The last tick that is not after `skip_until`. The half period absorbs rounding errors.
        time = compute_next_tick(period, compute_next_tick(period, skip_until) - 1.5 * period)
        step_kind = STEP_SKIPPED
    interval = round_to_microseconds(max(time - clock.last_step_time, 0.0))
    emit_step(config, streams, buffers, slot, message_index, now, time, interval, step_kind)
    clock.next_tick_time = compute_next_tick(period, time)


@internal_kernel
def _compute_stale_deadline(
    config: SchedulerConfig, streams: StreamArrays, progress: Record, slot: int
) -> float:
    clock = streams.clocks[slot]
    settings = config.settings[0]
    if clock.is_stale:
        return math.inf
    last_expiry_time = -math.inf
    last_valid_expiry_time = -math.inf
    if settings.has_auto_staleness:
        for signal_index, held in enumerate(streams.held_values[slot]):
            if not held.has_value or held.input_index == NO_INPUT:
                continue
            input_config = config.inputs[held.input_index]
            timeout = compute_auto_timeout(held, config.signals[signal_index], input_config)
            if not input_config.has_auto_max_age:
                timeout = max(timeout, input_config.max_age)
            idle_since = max(clock.last_seen_at - held.report_age, progress.listening_since)
            last_expiry_time = max(last_expiry_time, idle_since + timeout)
            if not held.is_invalidated:
                last_valid_expiry_time = max(last_valid_expiry_time, idle_since + timeout)
    if last_valid_expiry_time > -math.inf:
        return last_valid_expiry_time
    if last_expiry_time > -math.inf:
        return last_expiry_time
    return float(max(clock.last_seen_at, progress.listening_since) + settings.stale_after)


@internal_kernel
def _get_deadlines(
    config: SchedulerConfig, streams: StreamArrays, progress: Record, slot: int
) -> TimerDeadlines:
    clock = streams.clocks[slot]
    settings = config.settings[0]
    # With a device clock, samples drive the ticks.
    has_tick_timer = clock.is_ticking and not settings.uses_device_clock
    return TimerDeadlines(
        tick=clock.next_tick_time if has_tick_timer else math.inf,
        announcement=clock.announce_at if clock.is_announcement_pending else math.inf,
        staleness=_compute_stale_deadline(config, streams, progress, slot),
    )


@internal_kernel
def update_deadline(
    config: SchedulerConfig, streams: StreamArrays, buffers: LoopBuffers, slot: int
) -> None:
    """Recompute the deadline of `slot`, and mark it dirty. Call this after changing its state."""
    settings = config.settings[0]
    progress = buffers.progress[0]
    deadlines = _get_deadlines(config, streams, progress, slot)
    deadline = min(deadlines.tick, deadlines.announcement)
    if deadlines.staleness < deadline:
        # Each distinct deadline costs a scan of all streams, so it is rounded up.
        deadline = min(deadline, compute_next_tick(settings.timer_resolution, deadlines.staleness))
    streams.deadlines[slot] = deadline
    progress.earliest_deadline = min(progress.earliest_deadline, deadline)
    streams.dirty_blocks[slot // SLOTS_PER_BLOCK] = True


@internal_kernel
def fire_timers(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    slot: int,
    message_index: int,
    now: float,
    max_events: int,
) -> bool:
    """Fire the timers of `slot` that are due by `now`, in order of their deadlines.

    Return False if the event count reaches `max_events` first.
    """
    clock = streams.clocks[slot]
    settings = config.settings[0]
    progress = buffers.progress[0]
    while progress.event_count < max_events:
        deadlines = _get_deadlines(config, streams, progress, slot)
        if deadlines.staleness < min(now, deadlines.tick, deadlines.announcement):
            mark_stale(clock, buffers, slot, message_index, now, deadlines.staleness)
        elif deadlines.tick <= min(now, deadlines.announcement):
            skip_until = progress.connected_at
            max_lag = max(2 * settings.tick_period, OVERLOAD_THRESHOLD_SECONDS)
            if progress.is_live and now - deadlines.tick > max_lag:
                # The newest tick is not skipped, or a lasting overload would leave no evidence.
                skip_until = max(skip_until, now - settings.tick_period)
            if len(buffers.complete_until) and deadlines.tick <= buffers.complete_until[slot]:
                skip_until = -math.inf
            fire_tick(config, streams, buffers, slot, message_index, now, skip_until)
        elif deadlines.announcement <= now:
            clock.is_announcement_pending = False
            emit_event(buffers, EVENT_ANNOUNCE, slot, message_index, now, deadlines.announcement)
        else:
            return True
    return False
