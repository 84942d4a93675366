"""The queue that decodes a pipeline's messages one by one, and schedules them as a batch."""

import math
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray, RecordArray
from streamhmm.common.errors import MessageRejectedError
from streamhmm.common.limits import MAX_NAME_LENGTH
from streamhmm.engine.ingress.diagnostics import describe_irregular_messages
from streamhmm.engine.results import Diagnostic, ProcessResult, WarningKind
from streamhmm.engine.scheduler.config_tables import NO_CALIBRATION
from streamhmm.engine.scheduler.dtypes import (
    ALL_SLOTS,
    MESSAGE_DTYPE,
    MESSAGE_INVALIDATION,
    MESSAGE_OFFLINE,
    MESSAGE_ONLINE,
    MESSAGE_READING,
    MESSAGE_RETAINED,
    MESSAGE_RETAINED_INVALIDATION,
    pack_message,
)
from streamhmm.engine.scheduler.event_loop import LoopResult, count_messages, run_event_loop
from streamhmm.engine.scheduler.pacing import BacklogPacer, Outage
from streamhmm.engine.scheduler.scheduler import Coverage, Scheduler
from streamhmm.engine.stream_table import StreamTable
from streamhmm.inputs.availability import decode_availability
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.message import Message
from streamhmm.inputs.reader import Reading
from streamhmm.inputs.sources import NO_SCOPE

_MAX_PENDING_OFFLINE = 10_000
_NO_CHECKSUM = 0

FilledColumns = dict[str, set[int]]
"""For each stream, the sample columns that earlier inputs have read from the same message."""


class EventBatch(NamedTuple):
    """The scheduler's events in order, with the steps among them. The next batch overwrites it."""

    events: RecordArray
    slots: IntArray
    """The slot of each step. `times`, `intervals` and the columns of `values` are by step too."""
    times: FloatArray
    intervals: FloatArray
    values: FloatArray
    messages: RecordArray
    """The queued messages, which the `message_index` of an event refers to."""
    topics: list[str]
    """The topic of each queued message."""


class InputQueue:
    """In the `enqueue_*` methods, `batch_index` is the index of `message` in the engine's batch."""

    def __init__(self, pipeline_name: str, scheduler: Scheduler, stream_table: StreamTable) -> None:
        self._pipeline_name = pipeline_name
        self._scheduler = scheduler
        self._stream_table = stream_table
        self.pending_offline: dict[str, list[str]] = {}
        """For streams that have no slot yet, the topic templates of their offline inputs."""
        self.on_scheduled: Callable[[RecordArray, FloatArray, list[str]], None] | None = None
        """Called with each batch's classified messages, their samples and their topics."""
        self._diagnostics: list[Diagnostic] = []
        self._count_adjustment = 0
        """The readings of other engines, minus the queued messages that have no value."""
        self._packed_messages = bytearray()
        self._topics: list[str] = []
        self._samples = array("d")
        self._sample_count = 0

    @property
    def accepted_count(self) -> int:
        """Increases with each reading that is queued, or that belongs to another engine."""
        return len(self._topics) + self._count_adjustment

    def enqueue_reading(
        self,
        batch_index: int,
        message: Message,
        now: float,
        binding: InputBinding,
        topic_stream: str,
        filled_columns: FilledColumns | None = None,
        readings: list[Reading] | None = None,
    ) -> None:
        """Decode and queue the samples of `message`, or raise MessageRejectedError.

        Inputs that read the same message share `filled_columns`. Pass `readings` if the message is
        already decoded. This runs once per message, so its common path calls no helper methods.
        """
        reader = binding.reader
        try:
            readings = readings or reader.read_payload(message.payload, topic_stream, message.time)
        except MessageRejectedError:
            reader.discards.clear()
            raise
        if not (readings or reader.discards):
            self.add_warning(WarningKind.FILTERED, message.topic)
            return

        raw_checksum = crc32(message.payload)
        source_checksum, scope_checksum = (
            binding.fixed_source_checksums or binding.compute_source_checksums(message.topic)
        )
        is_accepted = False
        for stream, sequence_number, samples in readings:
            kind = MESSAGE_RETAINED if message.retained else MESSAGE_READING
            slot = self._stream_table.slots.get(stream)
            if filled_columns is not None:
                samples = _mask_filled_columns(samples, filled_columns.setdefault(stream, set()))
            if type(samples) is list:  # a single sample; testing one value first is faster
                has_value = math.isfinite(samples[-1]) or any(
                    map(math.isfinite, samples[FIRST_SIGNAL_COLUMN:])
                )
            else:
                has_value = bool(np.isfinite(samples[:, FIRST_SIGNAL_COLUMN:]).any())  # type: ignore[call-overload]

            if not has_value:
                # It matters only if its last sample reports a held value as missing.
                samples = np.atleast_2d(samples)[-1:]
                if slot is None or not (self._scheduler.holds_values and np.isinf(samples).any()):
                    continue
                kind = MESSAGE_RETAINED_INVALIDATION if message.retained else MESSAGE_INVALIDATION
                self._count_adjustment -= 1
                self.add_warning(WarningKind.REPORTED_MISSING, message.topic)
            elif slot is None:
                if not self._stream_table.owns_stream(stream):
                    self._count_adjustment += 1
                    is_accepted = True
                    continue
                try:
                    slot = self._add_stream(stream, batch_index, message, now)
                except MessageRejectedError as error:
                    reader.discards.add_rejection(error)
                    continue

            if type(samples) is list:
                self._samples.fromlist(samples)
                self._sample_count += 1
            else:
                self._samples.frombytes(samples.tobytes())  # type: ignore[union-attr]
                self._sample_count += len(samples)
            topic_checksum = _NO_CHECKSUM
            payload_checksum = _NO_CHECKSUM
            if binding.deduplicates:
                topic_checksum, payload_checksum = binding.compute_checksums(message, samples)
            self._packed_messages += pack_message(
                batch_index,
                kind,
                slot,
                binding.index,
                self._sample_count,
                self._scheduler.calibration_indices.get(stream, NO_CALIBRATION),
                message.time,
                now,
                sequence_number,
                topic_checksum,
                payload_checksum,
                raw_checksum,
                source_checksum,
                scope_checksum,
            )
            self._topics.append(message.topic)
            is_accepted = True
        if not is_accepted:
            rejection = reader.discards.pop_rejection()
            self._report_discards(reader.discards, message.topic)
            raise rejection or reader.make_no_features_error(message.payload)
        if reader.discards:
            self._report_discards(reader.discards, message.topic)

    def _report_discards(self, discards: DiscardLog, topic: str) -> None:
        """Count each value that is out of range, and the message once for each other reason."""
        for reason, discard in discards.items():
            diagnostic = Diagnostic(
                pipeline=self._pipeline_name,
                kind=reason or WarningKind.OUT_OF_RANGE,
                topic=topic,
                description=discard.description,
                increment=1 if reason else discard.count,
                is_partial=True,
            )
            self._diagnostics.append(diagnostic)
        discards.clear()

    def enqueue_availability(
        self,
        batch_index: int,
        message: Message,
        now: float,
        binding: InputBinding,
        stream: str | None,
    ) -> None:
        """Queue an availability message for `stream`, or for all streams if that is None.

        Raises MessageRejectedError if the payload is not an availability.
        """
        is_online = decode_availability(message.payload)
        slot = ALL_SLOTS if stream is None else self._stream_table.slots.get(stream)
        if slot is not None and is_online is not None:
            kind = MESSAGE_ONLINE if is_online else MESSAGE_OFFLINE
            self._append_availability(batch_index, message, now, kind, slot, binding.index)
        elif stream is not None and slot is None:
            self._update_pending_offline(stream, binding.spec.topic, is_offline=is_online is False)

    def enqueue_offline(
        self, batch_index: int, message: Message, now: float, binding: InputBinding, stream: str
    ) -> None:
        """Set one input of `stream` offline, if that stream exists."""
        slot = self._stream_table.slots.get(stream)
        if slot is not None:
            kind = MESSAGE_OFFLINE
            self._append_availability(batch_index, message, now, kind, slot, binding.index)

    def _update_pending_offline(self, stream: str, input_topic: str, is_offline: bool) -> None:
        """A broker may send a device's retained values after its retained `offline`."""
        previous_topics = self.pending_offline.pop(stream, [])
        offline_topics = [topic for topic in previous_topics if topic != input_topic]
        if is_offline:
            offline_topics.append(input_topic)
        has_capacity = len(self.pending_offline) < _MAX_PENDING_OFFLINE
        if offline_topics and has_capacity and len(stream) <= MAX_NAME_LENGTH:
            self.pending_offline[stream] = offline_topics

    def _add_stream(self, stream: str, batch_index: int, message: Message, now: float) -> int:
        """Allocate a slot. If `message` is retained, the stream's pending `offline`s precede it."""
        slot = self._stream_table.add_stream(stream)
        offline_topics = self.pending_offline.pop(stream, ())
        if message.retained:
            for input_index, input_spec in enumerate(self._scheduler.spec.inputs):
                if input_spec.topic in offline_topics and input_spec.availability:
                    self._append_availability(
                        batch_index, message, now, MESSAGE_OFFLINE, slot, input_index
                    )
        return slot

    def _append_availability(
        self, batch_index: int, message: Message, now: float, kind: int, slot: int, input_index: int
    ) -> None:
        sequence_number = math.nan
        scope_checksum = NO_SCOPE
        if slot == ALL_SLOTS:
            binding = self._scheduler.input_bindings[input_index]
            scope_checksum = binding.compute_availability_scope(message.topic)
        self._packed_messages += pack_message(
            batch_index,
            kind,
            slot,
            input_index,
            self._sample_count,
            NO_CALIBRATION,
            message.time,
            now,
            sequence_number,
            _NO_CHECKSUM,
            _NO_CHECKSUM,
            _NO_CHECKSUM,
            _NO_CHECKSUM,
            scope_checksum,
        )
        self._topics.append(message.topic)

    def add_warning(
        self, kind: WarningKind, topic: str, description: str = "", increment: float = 1
    ) -> None:
        diagnostic = Diagnostic(self._pipeline_name, kind, topic, description, increment)
        self._diagnostics.append(diagnostic)

    def pace_backlog(self, outage: Outage) -> Coverage:
        """Reconstruct the times of the queued messages, which `outage` has delayed."""
        slot_count = len(self._stream_table.names)
        pacer = BacklogPacer(
            self._scheduler, slot_count, self._view_messages(), self._view_samples(), outage
        )
        return pacer.reconstruct_times()

    def _view_messages(self) -> RecordArray:
        return np.frombuffer(self._packed_messages, MESSAGE_DTYPE)

    def _view_samples(self) -> FloatArray:
        column_count = FIRST_SIGNAL_COLUMN + len(self._scheduler.signals)
        return np.frombuffer(self._samples).reshape(self._sample_count, column_count)

    def drain_events(
        self, end_time: float, is_live: bool, result: ProcessResult
    ) -> Iterator[EventBatch]:
        """Schedule the queued messages, then fire the timers that are due by `end_time`.

        The reading counts and the diagnostics are added to `result` after the last batch.
        """
        scheduler = self._scheduler
        topics = self._topics
        if topics or scheduler.next_deadline <= end_time:
            messages = self._view_messages()
            samples = self._view_samples()
            self._packed_messages = bytearray()
            self._topics = []
            self._samples = array("d")
            self._sample_count = 0

            slot_count = len(self._stream_table.names)
            while True:
                loop_result = run_event_loop(
                    scheduler.config,
                    scheduler.stream_arrays,
                    scheduler.buffers,
                    messages,
                    samples,
                    slot_count,
                    end_time,
                    is_live,
                )
                if loop_result.event_count:
                    yield self._build_event_batch(loop_result, messages, topics)
                if loop_result.is_done:
                    break

            if self.on_scheduled:
                self.on_scheduled(messages, samples, topics)
            counts = count_messages(messages)
            if counts.accepted_sample_count:
                result.reading_counts[self._pipeline_name] += counts.accepted_sample_count
            if counts.irregular_message_count:
                self._diagnostics += describe_irregular_messages(
                    self._pipeline_name, messages, topics
                )
        if self._diagnostics:
            result.diagnostics += self._diagnostics
            self._diagnostics = []

    def _build_event_batch(
        self, loop_result: LoopResult, messages: RecordArray, topics: list[str]
    ) -> EventBatch:
        buffers = self._scheduler.buffers
        step_count = loop_result.step_count
        slots = buffers.step_slots[:step_count]
        # The arrays that become part of the results are copied out of the reused buffers.
        times = buffers.step_times[:step_count].copy()
        intervals = buffers.step_intervals[:step_count].copy()
        values = buffers.step_values[:, :step_count].copy()
        for discarded in self._scheduler.feature_graph.encode_derived_values(values, times):
            stream = self._stream_table.names[slots[discarded.step_index]]
            self.add_warning(WarningKind.OUT_OF_RANGE, stream, discarded.description)
        return EventBatch(
            events=buffers.events[: loop_result.event_count],
            slots=slots,
            times=times,
            intervals=intervals,
            values=values,
            messages=messages,
            topics=topics,
        )


def _mask_filled_columns(samples: list[float] | FloatArray, filled_columns: set[int]) -> FloatArray:
    """Return `samples` with NaN in `filled_columns`, and add its other finite ones to that set."""
    masked_samples = np.array(samples, ndmin=2)
    masked_samples[:, list(filled_columns)] = math.nan
    has_value = np.isfinite(masked_samples[:, FIRST_SIGNAL_COLUMN:]).any(axis=0)
    filled_columns.update((FIRST_SIGNAL_COLUMN + np.flatnonzero(has_value)).tolist())
    return masked_samples
