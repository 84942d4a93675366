"""A partition's state machine. Its state depends only on the log, so it is equal on all workers."""

import logging
import math
from collections.abc import Iterator
from itertools import compress

import msgspec

from streamhmm.cluster.entries import (
    ConfigEntry,
    ConnectEntry,
    Entry,
    IngestEntry,
    MessageBatchEntry,
)
from streamhmm.cluster.partition_state import (
    ClockSkew,
    IngestState,
    PartitionSnapshot,
    PartitionState,
)
from streamhmm.engine import snapshot
from streamhmm.engine.engine import Engine
from streamhmm.engine.memory_limit import find_memory_errors, measure_memory_usage
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage import format1
from streamhmm.engine.storage.specs import dump_spec, load_spec
from streamhmm.engine.stream_table import StreamPredicate
from streamhmm.inputs.message import Message

log = logging.getLogger(__name__)

INGEST_TIMEOUT_SECONDS = 3.0
"""An ingest appends to every partition each second, and is unavailable after this timeout."""
_CLOCK_RESET_THRESHOLD_SECONDS = 60.0
_MAX_TOMBSTONE_COUNT = 10_000


class Partition:
    def __init__(
        self, owns_stream: StreamPredicate, initial_snapshot: PartitionSnapshot | None = None
    ) -> None:
        if initial_snapshot:
            self.state = initial_snapshot.state
            self.engine = snapshot.restore_engine(
                initial_snapshot.engine,
                lambda pipeline_name: initial_snapshot.blocks.get(pipeline_name, []),
                owns_stream,
            )
        else:
            self.state = PartitionState()
            self.engine = Engine(owns_stream=owns_stream)
        self.duplicate_count = 0
        """The number of messages dropped because they had already been applied."""

    def capture_snapshot(self) -> bytes:
        """Return a full PartitionSnapshot, encoded as MessagePack."""
        full_snapshot = snapshot.capture_full_snapshot(self.engine)
        return msgspec.msgpack.encode(
            PartitionSnapshot(
                state=self.state, engine=full_snapshot.header, blocks=full_snapshot.blocks
            )
        )

    def apply(self, entry: Entry) -> Iterator[ProcessResult]:
        """Apply `entry` and yield its results. The offset advances once they are all consumed."""
        if isinstance(entry, ConfigEntry):
            yield self.configure(entry)
        else:
            ingest = self.state.ingests.setdefault(entry.ingest, IngestState())
            if entry.entry_id > ingest.last_entry_id:
                yield from self._apply_ingest_entry(ingest, entry)
            elif isinstance(entry, MessageBatchEntry):
                self.duplicate_count += len(entry.messages)
        self.state.offset += 1

    def configure(self, entry: ConfigEntry) -> ProcessResult:
        self.state.pipelines_by_ingest = entry.pipelines_by_ingest
        # An entry from an earlier version lacks the keys added since, so compare after loading.
        spec = load_spec(EngineSpec, entry.spec)
        if self.engine.spec and dump_spec(self.engine.spec) == dump_spec(spec):
            return ProcessResult()
        if entry.format_version > format1.FORMAT_VERSION:  # format 1 applied every entry
            spec = self._revert_oversized_pipelines(spec)
        return self._track_retained(self.engine.configure(spec))

    def _revert_oversized_pipelines(self, spec: EngineSpec) -> EngineSpec:
        """The ingest checks `max_memory` too, but cannot count the streams of unapplied entries."""
        old_pipelines = self.engine.inactive_pipelines | self.engine.pipelines
        pipeline_specs = dict(spec.pipelines)
        for name, error in find_memory_errors(spec, measure_memory_usage(self.engine)).items():
            log.error("a partition keeps the previous configuration of a pipeline: %s", error)
            pipeline_specs[name] = old_pipelines[name].spec
        return spec.model_copy(update={"pipelines": pipeline_specs})

    def get_retained_topics(self) -> list[str]:
        return [*self.state.retained_payloads, *self.state.tombstones]

    def get_retained_payload(self, topic: str) -> bytes | None:
        """Return b"" for a removed stream's topic, and None for an unknown `topic`."""
        if topic in self.state.tombstones:
            return b""
        return self.state.retained_payloads.get(topic)

    def _apply_ingest_entry(
        self, ingest: IngestState, entry: ConnectEntry | MessageBatchEntry
    ) -> Iterator[ProcessResult]:
        engine = self.engine
        min_time = self._resolve_min_time(ingest, entry)
        now = max(entry.now, min_time)
        ingest.last_seen_at = now
        ingest.last_entry_id = entry.entry_id
        if isinstance(entry, ConnectEntry):
            engine.resume_input(now, announce=not entry.resumed)
        else:
            self._record_ingest_outages(now)
            messages = self._drop_duplicates(ingest, entry)
            _clamp_arrival_times(messages, min_time, max_time=now)
            yield from self._process_messages(messages, now)
        # The engine processes a large tick in slices. They are deterministic and need no entries.
        while engine.next_deadline <= engine.clock:
            yield from self._process_messages([], engine.clock)

    def _process_messages(self, messages: list[Message], now: float) -> Iterator[ProcessResult]:
        result = ProcessResult()
        for _ in self.engine.process_in_slices(messages, now, result):
            yield self._track_retained(result.pop_all())
        yield self._track_retained(result)

    def _resolve_min_time(self, ingest: IngestState, entry: IngestEntry) -> float:
        """Return the lower bound for the timestamps of `entry`, normally the partition's clock.

        There is no bound after a clock reset: the ingest's clock has stayed far behind for
        INGEST_TIMEOUT_SECONDS, and no other ingest has advanced the partition's clock.
        """
        clock = self.engine.clock
        if entry.now > clock - _CLOCK_RESET_THRESHOLD_SECONDS:
            ingest.clock_skew = None
        elif not ingest.clock_skew or ingest.clock_skew.partition_time != clock:
            ingest.clock_skew = ClockSkew(partition_time=clock, ingest_time=entry.now)
        elif abs(entry.now - ingest.clock_skew.ingest_time) > INGEST_TIMEOUT_SECONDS:
            for ingest_state in self.state.ingests.values():
                ingest_state.last_seen_at -= clock - entry.now
            return -math.inf
        return clock

    def _drop_duplicates(self, ingest: IngestState, entry: MessageBatchEntry) -> list[Message]:
        """Return the messages with a new sequence number, or with 0, which marks QoS 0."""
        messages = entry.messages
        sequence_numbers = entry.sequence_numbers
        last_applied = ingest.last_sequence_number
        if messages and min(sequence_numbers) <= last_applied:
            is_new = [number == 0 or number > last_applied for number in sequence_numbers]
            messages = list(compress(messages, is_new))
            self.duplicate_count += len(entry.messages) - len(messages)
        ingest.last_sequence_number = max(last_applied, max(sequence_numbers, default=0))
        return messages

    def _record_ingest_outages(self, now: float) -> None:
        """Expire the held values of unavailable ingests' pipelines, as others advance the clock."""
        ingests = self.state.ingests
        cutoff_time = now - INGEST_TIMEOUT_SECONDS
        affected_pipelines = {
            pipeline_name
            for ingest_name, pipeline_names in self.state.pipelines_by_ingest.items()
            if ingest_name not in ingests or ingests[ingest_name].last_seen_at < cutoff_time
            for pipeline_name in pipeline_names
        }
        for pipeline_name in affected_pipelines & self.engine.pipelines.keys():
            self.engine.record_input_outage(pipeline_name, now)

    def _track_retained(self, result: ProcessResult) -> ProcessResult:
        """Record the retained `state` and `availability` messages of `result`, and return it."""
        retained_payloads = self.state.retained_payloads
        tombstones = self.state.tombstones
        publications = zip(result.topics, result.payloads, strict=True)
        for topic, payload in compress(publications, result.retain_flags):
            if not topic.endswith(("/state", "/availability")):
                continue
            if payload:
                retained_payloads[topic] = payload
                tombstones.pop(topic, None)
            else:
                retained_payloads.pop(topic, None)
                tombstones[topic] = None
                if len(tombstones) > _MAX_TOMBSTONE_COUNT:
                    oldest_topic = next(iter(tombstones))
                    del tombstones[oldest_topic]
        return result


def _clamp_arrival_times(messages: list[Message], min_time: float, max_time: float) -> None:
    """Make the messages' times non-decreasing, between `min_time` and `max_time`, in place."""
    for message in messages:
        message.time = min(max(message.time, min_time), max_time)
        min_time = message.time
