"""Compiled: deciding whether a retained message is a new reading.

The broker sends a topic's retained message at every subscription. It is a new reading only if it
was published while the daemon was not listening. A *source* is one topic as one input reads it.
For each source, a stream keeps the checksums of the last payload and of the last retained payload.
"""

import math

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN

# Values of `retained_checksum` that are not checksums.
_NO_RETAINED_MESSAGE = 0
_PUBLISHER_RETAINS = 1  # a message that arrived live has later been delivered as the retained one


@internal_kernel
def _find_source(sources: RecordArray, source_checksum: int) -> int:
    """Return the index of the source, or -1."""
    for index in range(len(sources)):
        if sources[index].source_checksum == source_checksum:
            return index
    return -1


@internal_kernel
def record_payload(sources: RecordArray, message: Record) -> int:
    """Store `message` as the last one of its source, and return the index of that source.

    A new source replaces the oldest one.
    """
    index = _find_source(sources, message.source_checksum)
    if index < 0:
        for older_index in range(len(sources) - 1, 0, -1):
            sources[older_index] = sources[older_index - 1]
        index = 0
        sources[index].source_checksum = message.source_checksum
        sources[index].retained_checksum = _NO_RETAINED_MESSAGE
    sources[index].last_checksum = message.raw_checksum
    return index


@internal_kernel
def record_retained_payload(sources: RecordArray, message: Record) -> bool:
    """Store the retained `message`, and return whether it is newer than its source's last one."""
    checksum = message.raw_checksum
    index = _find_source(sources, message.source_checksum)
    if index < 0:  # there is nothing to compare it with
        sources[record_payload(sources, message)].retained_checksum = checksum
        return False

    source = sources[index]
    is_last_payload = checksum == source.last_checksum
    if checksum == source.retained_checksum:
        return False  # any later messages were published without the retain flag
    if is_last_payload and source.retained_checksum != _NO_RETAINED_MESSAGE:
        source.retained_checksum = _PUBLISHER_RETAINS
    elif source.retained_checksum != _PUBLISHER_RETAINS:
        source.retained_checksum = checksum
    source.last_checksum = checksum
    return not is_last_payload


@internal_kernel
def mask_known_signals(samples: FloatArray, held_values: RecordArray) -> bool:
    """Set the signals that already have a value to NaN. Return whether any value remains."""
    has_new_value = False
    for sample in samples:
        for signal_index in range(len(held_values)):
            column = FIRST_SIGNAL_COLUMN + signal_index
            if held_values[signal_index].has_value:
                sample[column] = math.nan
            elif math.isfinite(sample[column]):
                has_new_value = True
    return has_new_value
