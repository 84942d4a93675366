"""The records and arrays that the scheduler's kernels work on."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray, RecordArray, make_record_dtype

# The `kind` of a queued message.
MESSAGE_READING = 0
MESSAGE_RETAINED = 1
MESSAGE_INVALIDATION = 2  # has no value, and reports at least one as missing
MESSAGE_ONLINE = 3
MESSAGE_OFFLINE = 4
MESSAGE_RETAINED_INVALIDATION = 5

# The availability of an input for a stream. Snapshots store these values.
AVAILABILITY_UNKNOWN = 0
AVAILABILITY_ONLINE = 3
AVAILABILITY_OFFLINE = 4

ALL_SLOTS = -1
"""The `slot` of an availability message that applies to every stream."""
NO_MESSAGE = -1
"""The `message_index` of an event that a timer caused between messages."""
NO_INPUT = -1
"""The `input_index` of a held value whose input a reload has removed."""

# The `classification` of a message. Its samples are applied if that is at least ACCEPTED.
UNCLASSIFIED = 0
DROPPED_RETAINED = 1
DROPPED_RETRY = 2
DROPPED_REPEAT = 3
ACCEPTED = 4
ACCEPTED_SEQUENCE_RESTART = 5
ACCEPTED_SEQUENCE_GAP = 6

# The `last_clock_fault` of a message.
CLOCK_FAULT_IMPLAUSIBLE = 1
CLOCK_FAULT_BACKWARD = 2

# The `kind` of an event.
EVENT_STEP = 0
EVENT_STALE = 1
EVENT_FRESH = 2  # a stale stream has sent a reading
EVENT_ANNOUNCE = 3  # the stream's retained messages are to be republished

_ENQUEUED_FIELDS = {
    "batch_index": int,  # of the MQTT message in the engine's batch
    "kind": int,
    "slot": int,
    "input_index": int,
    "sample_end": int,  # the index after its last sample in the queue
    "calibration_index": int,
    "arrival_time": float,
    "now": float,  # the arrival time, or the engine's clock if that is later
    "sequence_number": float,  # NaN if there is none
    "topic_checksum": float,
    "payload_checksum": float,  # of what deduplication compares: the payload, or only its values
    "raw_checksum": int,  # of the whole payload
    "source_checksum": int,
    "scope_checksum": int,  # of the topic levels that select an availability topic's streams
}
MESSAGE_DTYPE = make_record_dtype(
    **_ENQUEUED_FIELDS,
    # The event loop fills in the rest.
    classification=int,
    sequence_increment=float,
    clock_fault_count=int,
    last_clock_fault=int,
    late_sample_count=int,
    is_unpaced=bool,  # it was in a backlog, and its original arrival time is unknown
)


def _build_message_struct() -> struct.Struct:
    field_codes = "".join(MESSAGE_DTYPE[name].char for name in _ENQUEUED_FIELDS)
    padding_bytes = MESSAGE_DTYPE.itemsize - struct.calcsize(field_codes)
    return struct.Struct(f"{field_codes}{padding_bytes}x")


pack_message = _build_message_struct().pack
"""Pack the values of `_ENQUEUED_FIELDS`, in that order, faster than numpy can fill a record."""

EVENT_DTYPE = make_record_dtype(
    kind=int,
    slot=int,
    step_index=int,  # in the step buffers
    message_index=int,  # in the queue, or NO_MESSAGE
    now=float,  # the engine's clock when the event was emitted
    time=float,  # the time that the event refers to
    interval=float,  # seconds since the stream's previous step
    unobserved_seconds=float,  # the part of `interval` that the stream was stale or input was down
    has_evidence=bool,
)

SETTINGS_DTYPE = make_record_dtype(
    tick_period=float,  # `every`, or 0 if each sample is a step
    uses_device_clock=bool,
    stale_after=float,  # with `auto`, it applies until the stream's first reading
    has_auto_staleness=bool,
    timer_resolution=float,  # staleness deadlines are rounded up to multiples of this
)

INPUT_DTYPE = make_record_dtype(
    max_age=float,  # infinite if `has_auto_max_age`
    on_change_timeout=float,  # for `stale_after: auto`, of a signal that is not periodic
    has_auto_max_age=bool,
    reports_by_exception=bool,
    repeat_window=float,  # negative if the input has none
    sample_period=float,  # 1 / `sample_rate`, or 0
    deduplicates=bool,
    has_timestamps=bool,
    is_immediate=bool,
)

SIGNAL_DTYPE = make_record_dtype(
    is_event=bool,
    default_value=float,  # of an event signal, in a step without the event
)

CALIBRATION_DTYPE = make_record_dtype(scale=float, offset=float)

PROGRESS_DTYPE = make_record_dtype(
    # The fields of SchedulerState, which snapshots store.
    listening_since=float,
    connected_at=float,
    downtime=float,
    tick_budget=float,
    tick_budget_updated_at=float,
    buffering_since=float,
    downtime_before_buffering=float,
    # A lower bound on the deadlines of all streams.
    earliest_deadline=float,
    # The position of the event loop, valid within one batch of messages.
    is_live=bool,
    slot_count=int,
    message_index=int,
    sample_index=int,
    event_count=int,
    step_count=int,
)

CLOCK_DTYPE = make_record_dtype(
    last_seen_at=float,  # the engine's clock at the last accepted reading
    last_arrival_time=float,  # of the last sample
    last_sample_time=float,  # its device time if that was valid, else its arrival time
    backward_shift=float,  # seconds that the device's clock has gone back, and may yet recover
    last_step_time=float,
    next_tick_time=float,
    stale_since=float,
    unobserved_seconds=float,  # staleness and downtime since the last step
    counted_downtime=float,  # the pipeline's `downtime` when `unobserved_seconds` was updated
    announce_at=float,
    is_registered=bool,
    has_sample=bool,
    is_ticking=bool,
    has_device_time=bool,  # whether `last_sample_time` is a device time
    is_stale=bool,
    is_announcement_pending=bool,
    is_unpaced=bool,  # the next step covers samples that are lost, or whose times are unknown
)

HELD_VALUE_DTYPE = make_record_dtype(
    value=float,
    expires_at=float,
    report_age=np.float32,  # seconds from the signal's last report to the stream's `last_seen_at`
    usual_interval=np.float32,  # between reports
    input_index=np.int16,  # of the input that sent it, or NO_INPUT
    steady_count=np.uint16,  # rises with each report that is on time, and falls with any other
    repeat_count=np.uint8,  # consecutive reports that were on time and unchanged
    has_value=bool,
    is_invalidated=bool,  # it was reported missing, or its input went offline
    is_pending=bool,  # it is an event that no step has consumed yet
)

# The last gap in a stream's device times. `last_late_time` is a device time too.
GAP_DTYPE = make_record_dtype(
    start_time=float,
    end_time=float,
    last_late_time=float,
    last_late_arrival_time=float,
    usual_interval=np.float32,
    input_index=np.int32,
)

RECENT_MESSAGE_DTYPE = make_record_dtype(
    topic_checksum=float,  # 0 in an unused record
    payload_checksum=float,
    sequence_number=float,
    arrival_time=float,
)

SOURCE_DTYPE = make_record_dtype(
    source_checksum=np.uint32,  # 0 in an unused record
    last_checksum=np.uint32,
    retained_checksum=np.uint32,
)

SEQUENCE_WINDOW_LENGTH = 1024
SEQUENCE_START_LENGTH = 8
SEQUENCE_WINDOW_DTYPE = make_record_dtype(
    topic_checksum=float,  # 0 in an unused record
    last_used_at=float,
    newest_time=float,  # the latest device time of the run, or 0
    first_value_summary=float,
    first_number=int,
    highest_number=int,
    last_resent_number=int,
    modulus=int,  # 0 until the counter has wrapped
    highest_checksum=np.uint32,
    start_checksums=(np.uint32, SEQUENCE_START_LENGTH),
    fingerprints=(np.uint8, SEQUENCE_WINDOW_LENGTH // 2),
    has_repeated_values=bool,  # a later message of the run had the values of its first one
    is_resending=bool,
)


class SchedulerConfig(NamedTuple):
    """The configuration, in the form that kernels read."""

    settings: RecordArray
    """One record of SETTINGS_DTYPE."""
    inputs: RecordArray
    signals: RecordArray
    operations: RecordArray
    """One record per derived feature."""
    feature_channels: IntArray
    """The channel index of each feature."""
    calibrations: RecordArray
    """(calibration_count, signal_count). Row 0 leaves values unchanged."""


class StreamArrays(NamedTuple):
    """The state of the streams, indexed by slot."""

    clocks: RecordArray
    deadlines: FloatArray
    """The time at which each stream's timers must next be checked."""
    held_values: RecordArray
    """(capacity, signal_count): the latest value of each signal."""
    operator_states: NDArray[np.uint8]
    """(capacity, state_bytes): the state records of the derived features."""
    availability: NDArray[np.int8]
    """(capacity, input_count), with no columns if no input has an availability topic."""
    recent_messages: RecordArray
    """(capacity, history_length), newest first, with no columns if no input deduplicates."""
    sources: RecordArray
    """(capacity, source_count): the last payloads of each topic, to classify retained messages."""
    sequence_windows: RecordArray
    """(capacity, window_count), with no columns if no input has `sequence`."""
    availability_scopes: NDArray[np.uint32]
    """(capacity, input_count): the `scope_checksum` of the last reading, if any input has one."""
    gaps: RecordArray
    """(capacity, 1), with no columns if no input has `time`."""
    dirty_blocks: BoolArray
    """Whether each block of slots has changed since the last snapshot."""


class LoopBuffers(NamedTuple):
    """The output of one call of the event loop, and its scratch space."""

    progress: RecordArray
    """One record of PROGRESS_DTYPE."""
    events: RecordArray
    step_slots: IntArray
    step_times: FloatArray
    step_intervals: FloatArray
    step_values: FloatArray
    """(feature_count, buffer_length)"""
    sample_channels: FloatArray
    """The value of each channel in the current sample."""
    step_channels: FloatArray
    """The value of each channel at the current step."""
    channel_availability: BoolArray
    """Whether each channel's signal is available at the current step."""
    complete_until: FloatArray
    """By slot, while a backlog is processed: the missed ticks up to this time run. Else empty."""
