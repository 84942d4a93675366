"""Compiled: telling a publisher's resent messages from a restart of its sequence counter.

Both repeat old numbers, but only a resent message repeats the old payload too. A *run* is the
messages since the counter last restarted. A window stores a 4-bit fingerprint for each of the
run's last 1,024 numbers, and full checksums for its first numbers, where a restarted
counter begins. Where the evidence is ambiguous, the message is accepted.
"""

import math

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.scheduler.dtypes import SEQUENCE_START_LENGTH, SEQUENCE_WINDOW_LENGTH
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN

_NOT_RECEIVED = 0
_FINGERPRINT_BITS = 4
_FINGERPRINT_MASK = 2**_FINGERPRINT_BITS - 1
_MAX_EXACT_INTEGER = 2.0**53
_BYTE_MODULUS = 256
_MIN_MODULUS = 16


@internal_kernel
def _compute_fingerprint(checksum: int) -> int:
    return int(1 + checksum % _FINGERPRINT_MASK)


@internal_kernel
def _get_fingerprint(window: Record, number: int) -> int:
    index = number % SEQUENCE_WINDOW_LENGTH
    shift = index % 2 * _FINGERPRINT_BITS
    return int((window.fingerprints[index // 2] >> shift) & _FINGERPRINT_MASK)


@internal_kernel
def _set_fingerprint(window: Record, number: int, fingerprint: int) -> None:
    index = number % SEQUENCE_WINDOW_LENGTH
    difference = _get_fingerprint(window, number) ^ fingerprint
    window.fingerprints[index // 2] ^= difference << (index % 2 * _FINGERPRINT_BITS)


@internal_kernel
def _summarize_values(samples: FloatArray) -> float:
    """Return a number that is equal for messages with equal values."""
    summary = 0.0
    for sample in samples:
        for column in range(FIRST_SIGNAL_COLUMN, len(sample)):
            if math.isfinite(sample[column]):
                summary += math.sqrt(column + 1) * sample[column]
    return summary


@internal_kernel
def _compute_modulus(highest_number: int) -> int:
    """Return the smallest power of two at which a counter that reached this number may wrap."""
    modulus = _MIN_MODULUS
    while modulus <= highest_number:
        modulus *= 2
    return modulus


@internal_kernel
def _unwrap_number(window: Record, number: int) -> int:
    """Continue the numbering across the wraps of a counter that is longer than the window."""
    highest_number = window.highest_number
    if not window.modulus:
        modulus = _compute_modulus(highest_number)
        has_wrapped = 0 < number + modulus - highest_number <= SEQUENCE_START_LENGTH
        if not (has_wrapped and modulus >= 2 * SEQUENCE_WINDOW_LENGTH):
            return number
        window.modulus = modulus
    half_modulus = window.modulus // 2
    increment = (number - highest_number + half_modulus) % window.modulus - half_modulus
    return int(highest_number + increment)


@internal_kernel
def _may_be_identical_restart(window: Record, number: int) -> bool:
    """Return whether a jump back to `number` may be a restart even if the payload is the same."""
    is_start = number - window.first_number < SEQUENCE_START_LENGTH
    modulus = _compute_modulus(window.highest_number)
    if is_start and window.highest_number + 1 == modulus <= _BYTE_MODULUS:
        return True
    if not window.has_repeated_values:
        return False
    is_nearer_across_wrap = (
        modulus == _BYTE_MODULUS and window.highest_number - number > _BYTE_MODULUS // 2
    )
    return bool(is_start or is_nearer_across_wrap)


@internal_kernel
def _matches_payload(window: Record, number: int, checksum: int) -> bool:
    if number == window.highest_number:
        return bool(checksum == window.highest_checksum)
    if number - window.first_number < SEQUENCE_START_LENGTH:
        return bool(checksum == window.start_checksums[number - window.first_number])
    return _compute_fingerprint(checksum) == _get_fingerprint(window, number)


@internal_kernel
def _start_run(window: Record, number: int, value_summary: float) -> None:
    window.first_number = number
    # `_record_message` then clears the whole window.
    window.highest_number = number - SEQUENCE_WINDOW_LENGTH
    window.modulus = 0
    window.newest_time = 0.0
    window.first_value_summary = value_summary
    window.has_repeated_values = False


@internal_kernel
def _record_message(window: Record, number: int, checksum: int) -> None:
    first_skipped = max(window.highest_number, number - SEQUENCE_WINDOW_LENGTH) + 1
    for skipped_number in range(first_skipped, number):
        _set_fingerprint(window, skipped_number, _NOT_RECEIVED)
    _set_fingerprint(window, number, _compute_fingerprint(checksum))
    if number - window.first_number < SEQUENCE_START_LENGTH:
        window.start_checksums[number - window.first_number] = checksum
    if number > window.highest_number:
        window.highest_number = number
        window.highest_checksum = checksum


@internal_kernel
def _select_window(windows: RecordArray, topic_checksum: float) -> int:
    """Return the index of the topic's window, or else of the least recently used one."""
    oldest_index = 0
    for index in range(len(windows)):
        if windows[index].topic_checksum == topic_checksum:
            return index
        if windows[index].last_used_at < windows[oldest_index].last_used_at:
            oldest_index = index
    return oldest_index


@internal_kernel
def detect_resent_message(
    windows: RecordArray,
    message: Record,
    samples: FloatArray,
    device_time: float,
    is_recent_number: bool,
) -> bool:
    """Return whether `message` was received before, and otherwise add it to its topic's window.

    `device_time` is 0 if there is none.
    `is_recent_number` says that a recent message had the same number and another payload.
    """
    if not (0 <= message.sequence_number < _MAX_EXACT_INTEGER and message.sequence_number % 1 == 0):
        return False
    window = windows[_select_window(windows, message.topic_checksum)]
    window.last_used_at = message.now
    checksum = message.raw_checksum
    value_summary = _summarize_values(samples) + device_time
    is_new_run = window.topic_checksum != message.topic_checksum
    number = int(message.sequence_number)
    if not is_new_run:
        number = _unwrap_number(window, number)
        oldest_number = max(window.first_number, window.highest_number - SEQUENCE_WINDOW_LENGTH + 1)
        is_new_run = number < oldest_number

    is_old_number = not is_new_run and number <= window.highest_number
    if is_old_number and _get_fingerprint(window, number) != _NOT_RECEIVED:
        continues_resend = window.is_resending and number > window.last_resent_number
        is_new_run = (
            is_recent_number
            or device_time > window.newest_time
            or not _matches_payload(window, number, checksum)
            or (not continues_resend and _may_be_identical_restart(window, number))
        )
        if not is_new_run:
            window.is_resending = True
            window.last_resent_number = number
            return True

    if is_new_run:
        number = int(message.sequence_number)
        window.topic_checksum = message.topic_checksum
        _start_run(window, number, value_summary)
    elif value_summary == window.first_value_summary:
        window.has_repeated_values = True
    if number > window.highest_number:
        window.is_resending = False
    window.newest_time = max(window.newest_time, device_time)
    _record_message(window, number, checksum)
    return False
