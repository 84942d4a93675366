"""Diagnostics for the messages that the scheduler dropped, or found a fault in."""

import numpy as np

from streamhmm.common.arrays import RecordArray
from streamhmm.engine.results import Diagnostic, WarningKind
from streamhmm.engine.scheduler import dtypes

_MAX_EXACT_INTEGER = 2.0**53

_DROP_WARNINGS = {
    dtypes.DROPPED_RETAINED: WarningKind.RETAINED,
    dtypes.DROPPED_RETRY: WarningKind.RETRY,
    dtypes.DROPPED_REPEAT: WarningKind.REPEAT,
}
_CLOCK_FAULT_DESCRIPTIONS = {
    dtypes.CLOCK_FAULT_IMPLAUSIBLE: (
        "the device timestamp is invalid, before 2000 or more than 5 minutes ahead, so the "
        "arrival time was used; for local times, set `zone`"
    ),
    dtypes.CLOCK_FAULT_BACKWARD: "the device timestamp is earlier than the previous one",
}
_LATE_DESCRIPTION = "the device timestamp is inside an earlier gap, so the sample made no step"
_REPORTED_FIELDS = ["classification", "sequence_increment", "clock_fault_count", "last_clock_fault"]


def describe_irregular_messages(
    pipeline_name: str, messages: RecordArray, topics: list[str]
) -> list[Diagnostic]:
    """Return the diagnostics for `messages`, which the event loop has classified."""
    is_irregular = (messages["classification"] != dtypes.ACCEPTED) | (
        messages["clock_fault_count"] > 0
    )
    message_indices = np.flatnonzero(is_irregular)
    records = messages[_REPORTED_FIELDS][message_indices].tolist()
    diagnostics = []
    for message_index, record in zip(message_indices.tolist(), records, strict=True):
        classification, sequence_increment, clock_fault_count, last_clock_fault = record
        topic = topics[message_index]
        if classification in _DROP_WARNINGS:
            diagnostics.append(Diagnostic(pipeline_name, _DROP_WARNINGS[classification], topic))
        elif classification == dtypes.ACCEPTED_SEQUENCE_RESTART:
            description = "the sequence number restarted"
            kind = WarningKind.SEQUENCE_RESTART
            diagnostics.append(Diagnostic(pipeline_name, kind, topic, description))
        elif classification == dtypes.ACCEPTED_SEQUENCE_GAP:
            skipped_count = min(sequence_increment - 1, _MAX_EXACT_INTEGER)
            description = f"the sequence number skipped {skipped_count:.0f} messages"
            kind = WarningKind.SEQUENCE_GAP
            diagnostics.append(Diagnostic(pipeline_name, kind, topic, description, skipped_count))
        if clock_fault_count:
            description = _CLOCK_FAULT_DESCRIPTIONS[last_clock_fault]
            kind = WarningKind.CLOCK_FAULT
            diagnostics.append(
                Diagnostic(pipeline_name, kind, topic, description, clock_fault_count)
            )
    for message_index in np.flatnonzero(messages["late_sample_count"]).tolist():
        late_count = int(messages["late_sample_count"][message_index])
        kind = WarningKind.LATE_HISTORY
        topic = topics[message_index]
        diagnostics.append(Diagnostic(pipeline_name, kind, topic, _LATE_DESCRIPTION, late_count))
    return diagnostics
