"""Compiled: the loop over a batch of queued messages and the timers that are due between them.

The output buffers have a fixed length. A function that returns False has filled them, and has
saved its position in `buffers.progress`, so that the next call of `run_event_loop` resumes there.
"""

import math
from typing import NamedTuple

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel, kernel
from streamhmm.engine.scheduler.deduplication import classify_message, is_new_invalidation
from streamhmm.engine.scheduler.dtypes import (
    ACCEPTED,
    ALL_SLOTS,
    AVAILABILITY_OFFLINE,
    AVAILABILITY_ONLINE,
    AVAILABILITY_UNKNOWN,
    EVENT_FRESH,
    MESSAGE_INVALIDATION,
    MESSAGE_OFFLINE,
    MESSAGE_ONLINE,
    MESSAGE_RETAINED_INVALIDATION,
    NO_MESSAGE,
    UNCLASSIFIED,
    LoopBuffers,
    SchedulerConfig,
    StreamArrays,
)
from streamhmm.engine.scheduler.events import emit_event, mark_stale, update_unobserved_seconds
from streamhmm.engine.scheduler.held_values import store_held_values
from streamhmm.engine.scheduler.periodicity import update_periodicity
from streamhmm.engine.scheduler.samples import apply_sample
from streamhmm.engine.scheduler.timers import fire_timers, update_deadline

_MAX_LIVE_TIMER_EVENTS = 2048
"""A live engine returns to its input after this many timer events."""
_MAX_EVENTS = 2 * _MAX_LIVE_TIMER_EVENTS
_MAX_UNCHECKED_EVENTS = 4
"""The events that one sample can emit after the last comparison with `_MAX_EVENTS`."""
BUFFER_LENGTH = _MAX_EVENTS + _MAX_UNCHECKED_EVENTS


class LoopResult(NamedTuple):
    is_done: bool
    event_count: int
    step_count: int


class MessageCounts(NamedTuple):
    accepted_sample_count: int
    irregular_message_count: int
    """The messages with a clock fault, late samples, or a classification other than ACCEPTED."""


@kernel
def run_event_loop(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    messages: RecordArray,
    samples: FloatArray,
    slot_count: int,
    end_time: float,
    is_live: bool,
) -> LoopResult:
    """Process `messages`, then fire the timers that are due by `end_time`.

    Until the result `is_done`, consume the events in `buffers` and repeat the call. If `is_live`,
    some due timers may be left for the next batch, so that they cannot delay the input.
    """
    progress = buffers.progress[0]
    progress.slot_count = slot_count
    progress.is_live = is_live
    progress.event_count = 0
    progress.step_count = 0
    is_done = _process_messages(config, streams, buffers, messages, samples)
    if is_done and progress.earliest_deadline <= end_time:
        max_events = progress.event_count + _MAX_LIVE_TIMER_EVENTS if is_live else _MAX_EVENTS
        if max_events > _MAX_EVENTS:
            is_done = False
        else:
            is_done = _fire_all_timers(config, streams, buffers, end_time, max_events) or is_live
    if is_done:
        progress.message_index = 0
        progress.sample_index = 0
    return LoopResult(
        is_done=is_done, event_count=progress.event_count, step_count=progress.step_count
    )


@internal_kernel
def _process_messages(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    messages: RecordArray,
    samples: FloatArray,
) -> bool:
    progress = buffers.progress[0]
    while progress.message_index < len(messages):
        message = messages[progress.message_index]
        # In a replay, all timers fire in order, so the results do not depend on the batch sizes.
        if not progress.is_live and not _fire_all_timers(
            config, streams, buffers, message.now, _MAX_EVENTS
        ):
            return False

        if message.slot == ALL_SLOTS:
            first_slot = 0
            end_slot = progress.slot_count
        else:
            first_slot = message.slot
            end_slot = message.slot + 1
            clock = streams.clocks[message.slot]
            if not clock.is_registered:
                clock.is_registered = True
                clock.last_seen_at = message.now
                clock.counted_downtime = progress.downtime

        if message.kind in (MESSAGE_ONLINE, MESSAGE_OFFLINE):
            for slot in range(first_slot, end_slot):
                if not _process_availability(config, streams, buffers, message, slot):
                    return False
        elif not _process_reading(config, streams, buffers, message, samples):
            return False
        progress.message_index += 1
        progress.sample_index = message.sample_end
    return True


@internal_kernel
def _process_reading(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    message: Record,
    samples: FloatArray,
) -> bool:
    """Apply the samples of `message`, unless deduplication drops it."""
    progress = buffers.progress[0]
    slot = message.slot
    now = message.now
    clock = streams.clocks[slot]
    if not fire_timers(config, streams, buffers, slot, progress.message_index, now, _MAX_EVENTS):
        return False

    if message.kind in (MESSAGE_INVALIDATION, MESSAGE_RETAINED_INVALIDATION):
        if is_new_invalidation(streams.sources[slot], message):
            sample = samples[progress.sample_index]
            held_values = streams.held_values[slot]
            store_held_values(config, held_values, message, sample, now, buffers.sample_channels)
    elif message.classification == UNCLASSIFIED:  # a resumed call must not classify it again
        message_samples = samples[progress.sample_index : message.sample_end]
        message.classification = classify_message(config, streams, message, message_samples)
        if message.classification >= ACCEPTED:
            held_values = streams.held_values[slot]
            listening_since = progress.listening_since
            update_periodicity(
                config, clock, held_values, message, message_samples, listening_since
            )

    if message.classification >= ACCEPTED:
        if clock.is_stale:
            update_unobserved_seconds(clock, progress, now)
            clock.is_stale = False
            emit_event(buffers, EVENT_FRESH, slot, progress.message_index, now, now)
        clock.last_seen_at = now
        if streams.availability.shape[1]:
            streams.availability[slot, message.input_index] = AVAILABILITY_ONLINE
        while progress.sample_index < message.sample_end:
            if progress.event_count >= _MAX_EVENTS:
                return False
            sample = samples[progress.sample_index]
            if not apply_sample(config, streams, buffers, message, sample, _MAX_EVENTS):
                return False
            progress.sample_index += 1
    update_deadline(config, streams, buffers, slot)
    return True


@internal_kernel
def _process_availability(
    config: SchedulerConfig, streams: StreamArrays, buffers: LoopBuffers, message: Record, slot: int
) -> bool:
    """Set one input of `slot` online or offline. A stream with no input online becomes stale."""
    scope = message.scope_checksum
    if scope and scope != streams.availability_scopes[slot, message.input_index]:
        return True  # the stream's readings come through another gateway
    clock = streams.clocks[slot]
    input_availability = streams.availability[slot]
    message_index = buffers.progress[0].message_index
    is_offline = message.kind == MESSAGE_OFFLINE
    previous_availability = input_availability[message.input_index]
    availability = AVAILABILITY_OFFLINE if is_offline else AVAILABILITY_ONLINE
    if availability == previous_availability:
        return True
    # An input that has never fed this stream is affected only by an `offline` that names it.
    names_offline_stream = is_offline and message.slot != ALL_SLOTS
    if previous_availability == AVAILABILITY_UNKNOWN and not names_offline_stream:
        return True
    if not fire_timers(config, streams, buffers, slot, message_index, message.now, _MAX_EVENTS):
        return False

    input_availability[message.input_index] = availability
    for signal_index, held in enumerate(streams.held_values[slot]):
        # `online` restores only event signals. The others need a new value.
        is_affected = is_offline or config.signals[signal_index].is_event
        if held.input_index == message.input_index and is_affected:
            held.is_invalidated = is_offline
    has_online_input = False
    for input_index in range(len(input_availability)):
        has_online_input |= input_availability[input_index] == AVAILABILITY_ONLINE
    if not (has_online_input or clock.is_stale):
        mark_stale(clock, buffers, slot, message_index, message.now, message.now)
    update_deadline(config, streams, buffers, slot)
    return True


@internal_kernel
def _fire_all_timers(
    config: SchedulerConfig,
    streams: StreamArrays,
    buffers: LoopBuffers,
    now: float,
    max_events: int,
) -> bool:
    """Fire the timers of all streams that are due by `now`, earliest deadline first."""
    progress = buffers.progress[0]
    while progress.earliest_deadline <= now:
        deadline = progress.earliest_deadline
        end_time = now if progress.is_live else deadline
        next_deadline = math.inf
        for slot in range(progress.slot_count):
            if streams.deadlines[slot] <= deadline:
                if not streams.clocks[slot].is_registered:
                    streams.deadlines[slot] = math.inf
                    continue
                is_done = fire_timers(
                    config, streams, buffers, slot, NO_MESSAGE, end_time, max_events
                )
                update_deadline(config, streams, buffers, slot)
                if not is_done:
                    return False
            next_deadline = min(next_deadline, streams.deadlines[slot])
        progress.earliest_deadline = next_deadline
    return True


@kernel
def count_messages(messages: RecordArray) -> MessageCounts:
    """Summarize `messages` after the event loop has classified them."""
    accepted_sample_count = 0
    irregular_message_count = 0
    sample_start = 0
    for message in messages:
        if message.classification >= ACCEPTED:
            accepted_sample_count += message.sample_end - sample_start
        has_irregular_time = message.clock_fault_count > 0 or message.late_sample_count > 0
        if message.classification != ACCEPTED or has_irregular_time:
            irregular_message_count += 1
        sample_start = message.sample_end
    return MessageCounts(
        accepted_sample_count=accepted_sample_count, irregular_message_count=irregular_message_count
    )
