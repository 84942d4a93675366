"""Compiled: dropping duplicate messages, which are publishers' retries, repeats and retained ones.

`classify_message` decides. The event loop applies no sample of a message classified as DROPPED_*.
"""

import math

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.scheduler.device_clock import is_plausible_timestamp
from streamhmm.engine.scheduler.dtypes import (
    ACCEPTED,
    ACCEPTED_SEQUENCE_GAP,
    ACCEPTED_SEQUENCE_RESTART,
    AVAILABILITY_OFFLINE,
    DROPPED_REPEAT,
    DROPPED_RETAINED,
    DROPPED_RETRY,
    MESSAGE_INVALIDATION,
    MESSAGE_RETAINED,
    SchedulerConfig,
    StreamArrays,
)
from streamhmm.engine.scheduler.retained import (
    mask_known_signals,
    record_payload,
    record_retained_payload,
)
from streamhmm.engine.scheduler.sequence_window import detect_resent_message
from streamhmm.inputs.field_binding import TIME_COLUMN

HISTORY_LENGTH = 8
"""The number of recent messages per stream that a new message is compared with exactly."""


@internal_kernel
def classify_message(
    config: SchedulerConfig, streams: StreamArrays, message: Record, samples: FloatArray
) -> int:
    """Return the classification of a reading, whose own samples are `samples`."""
    slot = message.slot
    input_config = config.inputs[message.input_index]
    device_time = samples[-1, TIME_COLUMN]
    if not (input_config.has_timestamps and is_plausible_timestamp(device_time, message.now)):
        device_time = 0.0

    if message.kind != MESSAGE_RETAINED:
        record_payload(streams.sources[slot], message)
    elif not _select_retained_values(streams, message, samples, device_time):
        return DROPPED_RETAINED
    if streams.availability_scopes.shape[1]:
        streams.availability_scopes[slot, message.input_index] = message.scope_checksum
    if not input_config.deduplicates:
        return ACCEPTED
    repeat_window = -math.inf if message.is_unpaced else input_config.repeat_window
    return _drop_retry_or_repeat(streams, message, samples, device_time, repeat_window)


@internal_kernel
def is_new_invalidation(sources: RecordArray, message: Record) -> bool:
    """Return whether a message that only reports missing values is to be applied."""
    if message.kind != MESSAGE_INVALIDATION:
        return record_retained_payload(sources, message)
    record_payload(sources, message)
    return True


@internal_kernel
def _select_retained_values(
    streams: StreamArrays, message: Record, samples: FloatArray, device_time: float
) -> bool:
    """Mask the values of a retained message that must not count. Return whether any remains.

    A message that has not changed may still supply the signals that have no value yet.
    """
    slot = message.slot
    sources = streams.sources[slot]
    has_changed = record_retained_payload(sources, message)
    tracks_availability = streams.availability.shape[1] > 0
    if (
        tracks_availability
        and streams.availability[slot, message.input_index] == AVAILABILITY_OFFLINE
    ):
        return False
    clock = streams.clocks[slot]
    # With several sources, the stream's last sample may have come from another device.
    has_one_source = len(sources) == 1 or sources[1].source_checksum == 0
    is_older = has_one_source and clock.has_device_time and 0 < device_time < clock.last_sample_time
    if has_changed and not is_older:
        return True
    return mask_known_signals(samples, streams.held_values[slot])


@internal_kernel
def _drop_retry_or_repeat(
    streams: StreamArrays,
    message: Record,
    samples: FloatArray,
    device_time: float,
    repeat_window: float,
) -> int:
    """Classify `message` against the stream's history, and add it there unless it is dropped.

    A retry has the topic, payload and sequence number of an earlier message. A repeat has the topic
    and payload of a recent one, and arrives within `repeat_window` seconds of it.
    """
    history = streams.recent_messages[message.slot]
    sequence_increment = math.nan
    is_recent_number = False
    for index in range(len(history) - 1, -1, -1):  # oldest first
        previous = history[index]
        if previous.topic_checksum != message.topic_checksum:
            continue
        if previous.payload_checksum == message.payload_checksum:
            if previous.sequence_number == message.sequence_number:
                return DROPPED_RETRY
            if 0 <= message.arrival_time - previous.arrival_time <= repeat_window:
                return DROPPED_REPEAT
        sequence_increment = message.sequence_number - previous.sequence_number
        is_recent_number |= sequence_increment == 0
    windows = streams.sequence_windows[message.slot]
    if detect_resent_message(windows, message, samples, device_time, is_recent_number):
        return DROPPED_RETRY

    for index in range(len(history) - 1, 0, -1):
        history[index] = history[index - 1]
    newest = history[0]
    newest.topic_checksum = message.topic_checksum
    newest.payload_checksum = message.payload_checksum
    newest.sequence_number = message.sequence_number
    newest.arrival_time = message.arrival_time

    message.sequence_increment = sequence_increment
    if sequence_increment <= 0:
        return ACCEPTED_SEQUENCE_RESTART
    if sequence_increment > 1:
        return ACCEPTED_SEQUENCE_GAP
    return ACCEPTED
