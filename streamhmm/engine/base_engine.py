"""The message loop: routes messages to the pipelines, keeps their clock and merges their output."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar
from zlib import crc32

import numpy as np

from streamhmm.common.errors import MessageRejectedError
from streamhmm.engine.backlog import Backlog, RateMeter
from streamhmm.engine.base_pipeline import BasePipeline, SortKeys
from streamhmm.engine.result_size import MAX_SLICE_BYTES
from streamhmm.engine.results import Diagnostic, ProcessResult, WarningKind
from streamhmm.engine.router import Router, dispatch_to_routes
from streamhmm.engine.scheduler.pacing import Outage, count_interrupted_reports, has_steady_streams
from streamhmm.engine.scheduler.timers import OVERLOAD_THRESHOLD_SECONDS
from streamhmm.engine.sparkplug_host import SparkplugHost
from streamhmm.inputs.message import Message
from streamhmm.inputs.sparkplug.sessions import SessionState

_MIN_HEARTBEAT_SECONDS = 1.0
_MAX_HEARTBEAT_SECONDS = 15.0
_CLOCK_JITTER_SECONDS = 1.0
"""An arrival time this far behind the clock is reordering, not a change of the system time."""
_CLOCK_STEP_SECONDS = 60.0
"""A longer gap between two calls of a live engine is counted as a clock fault."""
_MIN_STALL_BURST_MESSAGES = 3
_MIN_IN_FLIGHT_MESSAGES = 10
_MIN_ANNOUNCE_DELAY_SECONDS = 1
_ANNOUNCE_JITTER_MILLISECONDS = 2000
_SKIP_TIMERS = math.nan
"""As an end time, it processes the queued messages without advancing the other streams' timers."""

FlushCallback = Callable[[ProcessResult], None]

PipelineT = TypeVar("PipelineT", bound=BasePipeline)


class BaseEngine(Generic[PipelineT]):
    """The part of the engine that does not depend on models, which feature extraction shares."""

    def __init__(self) -> None:
        self.clock = -math.inf
        """The latest time passed to the engine, in Unix seconds."""
        self.backlog: Backlog | None = None
        """Set from an outage until its backlog is processed. No timer fires in between."""
        self.rate_meter = RateMeter()
        self._is_live = False
        self._slice_bytes = 0
        self.sparkplug_host = SparkplugHost(SessionState())
        self.activate_pipelines({}, birth_topic=None)

    def activate_pipelines(self, pipelines: dict[str, PipelineT], birth_topic: str | None) -> None:
        """Route messages to `pipelines`. `birth_topic` is Home Assistant's, if it is enabled."""
        self.pipelines = pipelines
        self.router = Router(pipelines, self.sparkplug_host)
        self._birth_topic = birth_topic

        timer_periods = [
            period
            for pipeline in pipelines.values()
            for period in (
                pipeline.spec.every,
                pipeline.spec.fixed_stale_after,
                pipeline.spec.forget_after,
            )
            if period
        ]
        self._has_timers = bool(timer_periods or self._birth_topic)
        # A live engine must be called at this interval, so a longer gap reveals a stalled process.
        half_period = min(timer_periods, default=math.inf) / 2
        self._heartbeat_interval = max(
            _MIN_HEARTBEAT_SECONDS, min(half_period, _MAX_HEARTBEAT_SECONDS)
        )
        self._next_idle_check = -math.inf
        # Until this time, advancing the clock requires no call of `_advance_clock`.
        self._fast_path_until = -math.inf

    def matches_topic(self, topic: str) -> bool:
        return bool(self.router[topic]) or topic == self._birth_topic

    @property
    def next_deadline(self) -> float:
        """The time at which `process` must be called next, even without messages."""
        if self.backlog:
            return self.backlog.window_end
        deadlines = [pipeline.scheduler.next_deadline for pipeline in self.pipelines.values()]
        deadlines.append(self.sparkplug_host.next_deadline)
        return min([self.clock + self._heartbeat_interval, self._next_idle_check, *deadlines])

    def resume_input(self, now: float, announce: bool = False) -> None:
        """Record a connection to the broker.

        `announce` says that the broker has lost the session. The retained messages are then
        republished, and there is no backlog.
        """
        if now < self.clock:
            self._rewind_clock(now)
        if self.backlog or not announce:
            self._expect_backlog(now)
        self._skip_downtime(now, connected=True)
        self.sparkplug_host.schedule_rebirths(now)
        if announce or self._birth_topic:
            for pipeline in self.pipelines.values():
                pipeline.scheduler.schedule_announcement(now)

    def record_input_outage(self, pipeline_name: str, now: float) -> None:
        """Count the time from `clock` to `now` as downtime of one pipeline.

        Use it while that pipeline's input is disconnected and other input advances the clock.
        """
        downtime = max(now - self.clock, 0) if math.isfinite(self.clock) else 0
        self.pipelines[pipeline_name].scheduler.resume_input(now, downtime, connected=True)

    def process(
        self,
        messages: Sequence[Message],
        now: float | None = None,
        flush_results: FlushCallback | None = None,
    ) -> ProcessResult:
        """Run `process_in_slices` to its end. `flush_results` consumes and clears each slice."""
        result = ProcessResult()
        for _ in self.process_in_slices(messages, now, result):
            if flush_results:
                flush_results(result)
        return result

    def process_in_slices(
        self, messages: Sequence[Message], now: float | None, result: ProcessResult
    ) -> Iterator[None]:
        """Process `messages`, which are in order of arrival, and add their output to `result`.

        With `now`, the engine is live: it advances its clock to `now`, runs the due ticks of a
        limited number of streams per call, and treats a long gap between calls as downtime.

        Without `now`, it runs every tick up to the last message, and the output does not depend
        on how the messages are batched.

        The output is unbounded, so this yields whenever the caller should consume and clear
        `result`. Until it ends, the engine may be queried, but not changed or captured.
        """
        self._is_live = now is not None
        self._slice_bytes = 0
        start_time = messages[0].time if messages else now
        if self.backlog and not self._continues_backlog(self.backlog, start_time):
            yield from self._process_backlog(self.backlog, result, is_drained=True)
        if now is not None and not self.backlog and self._ends_short_stall(messages):
            yield from self._handle_stall(messages[0].time, result)
        if now is not None and self.backlog:
            yield from self._buffer_messages(self.backlog, messages, now, result)
            return
        previous_clock = self.clock
        router = self.router
        birth_topic = self._birth_topic
        for index, message in enumerate(messages):
            arrival_time = message.time
            topic = message.topic
            if self.clock <= arrival_time < self._fast_path_until:
                self.clock = arrival_time
            else:
                yield from self._advance_clock(arrival_time, result)
                if now is not None and self.backlog:
                    yield from self._buffer_messages(self.backlog, messages[index:], now, result)
                    return
            if topic == birth_topic:
                yield from self._handle_birth_message(message, result)
            routes = router[topic]
            if len(routes) != 1:
                dispatch_to_routes(routes, index, message, self.clock, result)
                continue
            # The usual case of a single route is inlined, to save a call per message.
            route = routes[0]
            try:
                route.enqueue(index, message, self.clock, route.binding, route.stream)
            except MessageRejectedError as error:
                result.diagnostics.append(
                    Diagnostic(route.pipeline.name, error.reason, topic, str(error))
                )
        if now is not None:
            yield from self._advance_clock(now, result)
            if self.sparkplug_host.next_deadline <= self.clock:
                self.sparkplug_host.request_rebirths(self.pipelines, self.clock, result)
            batch_seconds = min(max(now - previous_clock, 0), self._heartbeat_interval)
            self.rate_meter.record_batch(len(messages), batch_seconds)
        if math.isfinite(self.clock) and not self.backlog:
            yield from self._process_queues(self.clock, result)

    def _expect_backlog(self, now: float) -> None:
        """Start to buffer messages after an outage from `clock` to `now`, if their pace matters."""
        if not self.backlog and math.isfinite(self.clock) and self._depends_on_pace():
            self.backlog = Backlog(outage_start=self.clock, usual_rate=self.rate_meter.rate)
            for pipeline in self.pipelines.values():
                pipeline.scheduler.expect_backlog(self.clock)
        if self.backlog:
            self.backlog.end_outage(now)

    def _depends_on_pace(self) -> bool:
        return any(
            pipeline.scheduler.depends_on_pace
            or has_steady_streams(pipeline.scheduler, len(pipeline.stream_table.names), self.clock)
            for pipeline in self.pipelines.values()
        )

    def _continues_backlog(self, backlog: Backlog, time: float | None) -> bool:
        """Return whether a batch that starts at `time` may be a part of `backlog`."""
        if time is None or not self._is_live:
            return False
        return time >= self.clock - _CLOCK_JITTER_SECONDS and not backlog.has_ended(time)

    def _ends_short_stall(self, messages: Sequence[Message]) -> bool:
        """Detect a stall between two heartbeats: steady streams pause, and then come in a burst."""
        if len(messages) < _MIN_STALL_BURST_MESSAGES:
            return False
        time = messages[0].time
        if not OVERLOAD_THRESHOLD_SECONDS < time - self.clock < math.inf:
            return False
        missing_count = sum(
            count_interrupted_reports(
                pipeline.scheduler, len(pipeline.stream_table.names), self.clock, time
            )
            for pipeline in self.pipelines.values()
        )
        burst_count = min(missing_count / 2, _MIN_IN_FLIGHT_MESSAGES)
        return 0 < burst_count <= len(messages)

    def _handle_stall(self, now: float, result: ProcessResult) -> Iterator[None]:
        """Treat the time from `clock` to `now` as an outage, as the process may not have run."""
        yield from self._drain_queues(now, result)
        if now - self.clock > _CLOCK_STEP_SECONDS:
            self._report_clock_fault(
                f"the system clock was set forward, or the process was suspended, "
                f"by {now - self.clock:.0f} s",
                result,
            )
        self._expect_backlog(now)
        if self.backlog:
            for pipeline in self.pipelines.values():
                pipeline.scheduler.skip_missed_ticks(now)
        self._skip_downtime(now, connected=False)

    def _buffer_messages(
        self, backlog: Backlog, messages: Sequence[Message], now: float, result: ProcessResult
    ) -> Iterator[None]:
        self.clock = max(self.clock, now)
        for message in messages:
            if message.topic == self._birth_topic:
                yield from self._handle_birth_message(message, result)
        backlog.add_messages(messages, self.clock)
        has_ended = backlog.has_ended(self.clock)
        if has_ended or backlog.is_full:
            yield from self._process_backlog(backlog, result, is_drained=has_ended)

    def _process_backlog(
        self, backlog: Backlog, result: ProcessResult, is_drained: bool
    ) -> Iterator[None]:
        """Process the buffered messages at their reconstructed times, with the missed ticks."""
        time = min(backlog.outage_start, self.clock)
        for index, message in enumerate(backlog.take_messages()):
            time = min(max(time, message.time), self.clock)
            dispatch_to_routes(self.router[message.topic], index, message, time, result)

        outage = Outage(
            start_time=backlog.outage_start, end_time=backlog.outage_end, is_drained=is_drained
        )
        later_downtimes = {}
        for name, pipeline in self.pipelines.items():
            coverage = pipeline.input_queue.pace_backlog(outage)
            later_downtimes[name] = pipeline.scheduler.begin_backlog(coverage, outage.end_time)
        was_live = self._is_live
        # The messages are in order only within each stream, so none may fire another's timers.
        self._is_live = True
        yield from self._process_queues(_SKIP_TIMERS, result)
        for name, pipeline in self.pipelines.items():
            pipeline.scheduler.add_downtime(later_downtimes[name])
        if is_drained:
            self._is_live = False  # the remaining missed ticks must all run in this call
            yield from self._process_queues(self.clock, result)
            self.backlog = None
        self._is_live = was_live
        for pipeline in self.pipelines.values():
            pipeline.scheduler.end_backlog()

    def _report_clock_fault(self, description: str, result: ProcessResult) -> None:
        result.diagnostics += [
            Diagnostic(name, WarningKind.CLOCK_FAULT, description=description)
            for name in self.pipelines
        ]

    def _process_queues(self, end_time: float, result: ProcessResult) -> Iterator[None]:
        """Run every pipeline, and sort the publications by the events that caused them."""
        start = len(result.topics)
        sort_keys: list[SortKeys] = []
        for pipeline in self.pipelines.values():
            for output_order in pipeline.process_queue(end_time, self._is_live, result):
                if len(self.pipelines) > 1:
                    sort_keys.append(output_order.compute_sort_keys())
                self._slice_bytes += len(output_order.batch.events) * pipeline.event_bytes
                if self._slice_bytes + pipeline.event_bytes > MAX_SLICE_BYTES:
                    yield
                    self._slice_bytes = 0
                    start = len(result.topics)
                    sort_keys = []
        if len(sort_keys) > 1:
            times = np.concatenate([keys.times for keys in sort_keys])
            message_indices = np.concatenate([keys.message_indices for keys in sort_keys])
            result.reorder_publications(start, np.lexsort((message_indices, times)))

    def _drain_queues(self, end_time: float, result: ProcessResult) -> Iterator[None]:
        """Process the queued messages before an operation that affects all streams.

        A live engine defers its timers to the end of `process`, where their work is limited.
        """
        return self._process_queues(_SKIP_TIMERS if self._is_live else end_time, result)

    def _advance_clock(self, timestamp: float, result: ProcessResult) -> Iterator[None]:
        """Set the clock to `timestamp`, handling clock jumps, stalls and idle streams."""
        stall_threshold = self.clock + self._heartbeat_interval + OVERLOAD_THRESHOLD_SECONDS
        if self.clock == -math.inf:
            self.resume_input(timestamp)
        elif timestamp < self.clock - _CLOCK_JITTER_SECONDS:
            if self._has_timers:
                yield from self._drain_queues(self.clock, result)
                description = f"the arrival time jumped backward by {self.clock - timestamp:.0f} s"
                self._report_clock_fault(description, result)
            self._rewind_clock(timestamp)
        elif self._is_live and timestamp > stall_threshold:
            yield from self._handle_stall(timestamp, result)

        timestamp = max(timestamp, self.clock)
        while self._next_idle_check <= timestamp:
            check_time = timestamp if self._is_live else max(self._next_idle_check, self.clock)
            yield from self._drain_queues(check_time, result)
            self._next_idle_check = math.inf
            for pipeline in self.pipelines.values():
                next_check = pipeline.remove_idle_streams(check_time, timestamp, result)
                self._next_idle_check = min(self._next_idle_check, next_check)
        self.clock = timestamp
        self._fast_path_until = min(self._next_idle_check, timestamp + self._heartbeat_interval)

    def _skip_downtime(self, now: float, connected: bool) -> None:
        """Advance the clock to `now`, and count the time in between as downtime."""
        downtime = now - self.clock if math.isfinite(self.clock) else 0
        for pipeline in self.pipelines.values():
            pipeline.scheduler.resume_input(now, downtime, connected)
        self.clock = now

    def _rewind_clock(self, now: float) -> None:
        if self._has_timers:
            for pipeline in self.pipelines.values():
                pipeline.scheduler.rewind_clock(now, self.clock - now)
            self._next_idle_check = -math.inf
        self.clock = now
        self._fast_path_until = -math.inf

    def _handle_birth_message(self, message: Message, result: ProcessResult) -> Iterator[None]:
        """Announce all streams again when Home Assistant starts."""
        if message.payload != b"online" or message.retained:
            return
        yield from self._drain_queues(self.clock, result)
        # Home Assistant recommends a random delay. A checksum keeps it deterministic.
        jitter_milliseconds = crc32(repr(message.time).encode()) % _ANNOUNCE_JITTER_MILLISECONDS
        delay = _MIN_ANNOUNCE_DELAY_SECONDS + jitter_milliseconds / 1000
        for pipeline in self.pipelines.values():
            pipeline.scheduler.schedule_announcement(self.clock + delay)
