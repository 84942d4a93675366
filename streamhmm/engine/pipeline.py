"""One model applied to any number of streams.

Queued messages pass through the scheduler, the filter bank, the status tracker and the encoders.
"""

import math
from collections.abc import Iterator

import numpy as np

from streamhmm.common.arrays import IntArray, RecordArray
from streamhmm.common.errors import UserError
from streamhmm.engine.base_pipeline import BasePipeline, OutputOrder
from streamhmm.engine.ingress.input_queue import EventBatch
from streamhmm.engine.output.event_encoder import EventEncoder
from streamhmm.engine.output.posterior_encoder import PosteriorEncoder
from streamhmm.engine.result_size import estimate_event_bytes, split_event_batch
from streamhmm.engine.results import Diagnostic, ProcessResult, Publication, StepBatch, WarningKind
from streamhmm.engine.scheduler.dtypes import EVENT_DTYPE, EVENT_STEP, MESSAGE_DTYPE
from streamhmm.engine.scheduler.scheduler import Scheduler
from streamhmm.engine.scheduler.timers import compute_next_tick
from streamhmm.engine.spec.pipeline import OutputConfig, PipelineSpec
from streamhmm.engine.status.dtypes import PUBLISH_POSTERIOR, STATE_MESSAGE_MASK, StatusUpdates
from streamhmm.engine.status.tracker import StatusTracker
from streamhmm.engine.stream_table import StreamTable, compute_slot_bytes
from streamhmm.hmm.filter_bank import FilterBank
from streamhmm.hmm.model import Model

_IMPOSSIBLE_READING_DESCRIPTION = (
    "the reading has zero likelihood in every reachable state, so it was ignored as evidence"
)


class AllocationError(UserError):
    """There is not enough memory for the arrays of a pipeline."""


def compute_stream_bytes(spec: PipelineSpec, model: Model) -> int:
    return compute_slot_bytes(
        FilterBank.allocate_arrays(model, spec, 0)
        | Scheduler.allocate_arrays(spec, model.feature_types, 0)
        | StatusTracker.allocate_arrays(spec, 0)
    )


class Pipeline(BasePipeline):
    """Code outside the engine package reads the streams through engine/query.py."""

    spec: PipelineSpec

    def __init__(
        self, name: str, spec: PipelineSpec, output_config: OutputConfig, slot_names: list[str]
    ) -> None:
        """`slot_names` are the stream names of the slots that are already allocated."""
        self.model = Model(spec.model)
        self.bytes_per_stream = compute_stream_bytes(spec, self.model)
        max_streams = self._compute_stream_limit(name, spec)
        capacity = max(max_streams, len(slot_names)) + len(spec.streams)
        stream_table = StreamTable(capacity, max_streams, slot_names)
        try:
            self.filter_bank = FilterBank(self.model, spec, capacity)
            scheduler = Scheduler(
                spec, self.model.feature_types, spec.get_score_groups(), stream_table, capacity
            )
            self.status_tracker = StatusTracker(spec, self.model, capacity)
        except MemoryError:
            raise AllocationError(
                f"pipelines.{name}: cannot allocate {capacity * self.bytes_per_stream:,} bytes "
                f"for {capacity:,} streams; reduce `max_memory` or `max_streams`"
            ) from None
        super().__init__(name, output_config, stream_table, scheduler)
        self.slot_arrays = (
            self.filter_bank.arrays | self.scheduler.slot_arrays | self.status_tracker.slot_arrays
        )
        self.stream_table.slot_arrays = self.slot_arrays
        self.horizon_keys = self.filter_bank.horizon_keys
        self.event_bytes = estimate_event_bytes(
            spec, len(self.horizon_keys), len(self.model.features)
        )
        self.posterior_encoder = PosteriorEncoder(spec, self.model, self.horizon_keys)
        self.event_encoder = EventEncoder(name, spec, output_config)
        self.is_withdrawn = False
        """Whether `withdraw` has been called since the pipeline was last configured."""

    def _compute_stream_limit(self, name: str, spec: PipelineSpec) -> int:
        max_streams = min(spec.max_streams, spec.max_memory // self.bytes_per_stream)
        required_count = max(1, len(spec.streams))
        if max_streams < required_count:
            raise UserError(
                f"pipelines.{name}: `max_streams` ({spec.max_streams:,}) and `max_memory` "
                f"({spec.max_memory:,} bytes, at {self.bytes_per_stream:,} per stream) allow "
                f"{max_streams:,} streams; increase them to allow at least {required_count:,}"
            )
        return max_streams

    def migrate_from(self, old: "Pipeline", now: float) -> None:
        """Copy the streams of the pipeline that this one replaces after a reload."""
        slots = old.stream_table.get_used_slots()
        if self.filter_bank.has_same_layout(old.filter_bank):
            for key, array in self.filter_bank.arrays.items():
                array[slots] = old.filter_bank.arrays[key][slots]
        else:
            self.filter_bank.migrate_from(old.filter_bank, slots)
        self.scheduler.migrate_from(old.scheduler, slots, now)
        self.status_tracker.migrate_from(old.status_tracker, slots)
        self.event_encoder.migrate_from(old.event_encoder)
        self.input_queue.pending_offline = old.input_queue.pending_offline
        self.stream_table.mark_all_dirty()
        has_outdated_retained_messages = (
            self.output_config != old.output_config
            or self.model.states != old.model.states
            or list(self.spec.alerts) != list(old.spec.alerts)
        )
        if has_outdated_retained_messages and math.isfinite(now):
            self.scheduler.schedule_announcement(now)

    def process_queue(
        self, end_time: float, is_live: bool, result: ProcessResult
    ) -> Iterator[OutputOrder]:
        for batch in self.input_queue.drain_events(end_time, is_live, result):
            for part in split_event_batch(batch, self.event_bytes):
                yield OutputOrder(part, self._process_events(part, result))

    def _process_events(self, batch: EventBatch, result: ProcessResult) -> IntArray:
        """Append the publications for `batch` to `result`, and return the event index of each."""
        events = batch.events
        filter_results = self.filter_bank.process_batch(
            batch.slots, batch.times, batch.values, batch.intervals
        )
        streams = list(map(self.stream_table.names.__getitem__, batch.slots.tolist()))
        steps = StepBatch(
            self.name,
            streams,
            batch.times,
            batch.intervals,
            batch.values,
            filter_results,
            self.filter_bank.classifier_evidence,
        )
        status = self.status_tracker.apply_events(events, batch.values, filter_results)
        if streams:
            result.step_batches.append(steps)
        if status.impossible_count:
            self._report_impossible_readings(batch, steps, result)

        # The posteriors are encoded together, and the other publications are merged in afterwards.
        start = len(result.topics)
        if status.posterior_count == len(events):
            event_indices = np.arange(len(events))
        else:
            action_flags = status.updates.records["action_flags"]
            event_indices = np.flatnonzero(action_flags & PUBLISH_POSTERIOR)
        if status.posterior_count:
            published_steps = steps
            if status.posterior_count < len(streams):
                published_steps = steps.select_rows(events["step_index"][event_indices])
            retain = bool(self.output_config.home_assistant)
            result.topics += self.event_encoder.build_posterior_topics(published_steps.streams)
            result.payloads += self.posterior_encoder.encode(published_steps)
            result.retain_flags += [retain] * status.posterior_count
        if not status.state_message_count and not len(filter_results.segments):
            return event_indices

        extra_indices: list[int] = []
        for event_index, publications in self._encode_events(events, steps, status.updates):
            result.add_publications(publications)
            extra_indices += [event_index] * len(publications)
        event_indices = np.concatenate([event_indices, np.array(extra_indices, int)])
        permutation = event_indices.argsort(kind="stable")
        result.reorder_publications(start, permutation)
        return event_indices[permutation]

    def _encode_events(
        self, events: RecordArray, steps: StepBatch, updates: StatusUpdates
    ) -> Iterator[tuple[int, list[Publication]]]:
        """Yield the publications other than posteriors, with the index of their scheduler event."""
        segments = steps.results.segments
        if len(segments):
            step_event_indices = np.flatnonzero(events["kind"] == EVENT_STEP)
            event_indices = step_event_indices[segments["row"]]
            publications = self.event_encoder.encode_segments(steps)
            yield from zip(event_indices.tolist(), publications, strict=True)

        event_indices = np.flatnonzero(updates.records["action_flags"] & STATE_MESSAGE_MASK)
        if len(event_indices):
            streams = self.stream_table.get_names(events["slot"][event_indices])
            times = events["time"][event_indices]
            publications = self.event_encoder.encode_updates(streams, times, updates, event_indices)
            yield from zip(event_indices.tolist(), publications, strict=True)

    def _report_impossible_readings(
        self, batch: EventBatch, steps: StepBatch, result: ProcessResult
    ) -> None:
        message_indices = batch.events["message_index"][batch.events["kind"] == EVENT_STEP]
        for row in np.flatnonzero(np.isnan(steps.results.logliks)).tolist():
            message_index = message_indices[row]
            # A step on a tick has no message, so the stream name replaces the topic.
            topic = batch.topics[message_index] if message_index >= 0 else steps.streams[row]
            result.diagnostics.append(
                Diagnostic(
                    self.name, WarningKind.IMPOSSIBLE, topic, _IMPOSSIBLE_READING_DESCRIPTION
                )
            )

    def _publish_removals(self, slots: IntArray, time: float, result: ProcessResult) -> None:
        last_steps = self.status_tracker.arrays.statuses["step"][slots].tolist()
        for stream, step in zip(self.stream_table.get_names(slots), last_steps, strict=True):
            result.add_publications(self.event_encoder.encode_removal(stream, step, time))

    def withdraw(self, result: ProcessResult) -> None:
        """Clear the retained `state` messages, which an inactive pipeline no longer updates."""
        self.is_withdrawn = True
        for stream in self.stream_table.get_names(self.stream_table.get_used_slots()):
            result.add_publications(self.event_encoder.encode_withdrawal(stream))

    def delete_retained_messages(self, result: ProcessResult) -> None:
        for stream in self.stream_table.get_names(self.stream_table.get_used_slots()):
            result.add_publications(self.event_encoder.encode_tombstones(stream))

    def warm_up(self) -> None:
        """Call each kernel once on dummy data, which corrupts the first stream's state."""
        list(self.input_queue.drain_events(0.0, True, ProcessResult()))
        if not self.stream_table.names:
            self.stream_table.add_stream("-")
        batch = EventBatch(
            events=np.zeros(1, EVENT_DTYPE),
            slots=np.zeros(1, np.int64),
            times=np.zeros(1),
            intervals=np.zeros(1),
            values=np.full((len(self.model.features), 1), math.nan),
            messages=np.zeros(0, MESSAGE_DTYPE),
            topics=[""],
        )
        self._process_events(batch, ProcessResult())
        self.filter_bank.get_posteriors(batch.slots)
        compute_next_tick(1.0, 0.0)
