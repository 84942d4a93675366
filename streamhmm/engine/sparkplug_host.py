"""Passes Sparkplug messages through the engine's sessions, and on to the pipelines' inputs."""

import math
from collections.abc import Callable, Mapping

from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.engine.base_pipeline import BasePipeline
from streamhmm.engine.ingress.input_queue import FilledColumns
from streamhmm.engine.results import Diagnostic, ProcessResult, Publication, WarningKind
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.message import Message
from streamhmm.inputs.sparkplug import rebirth
from streamhmm.inputs.sparkplug.sessions import SessionState, SessionTable, SessionUpdate
from streamhmm.inputs.sparkplug.topics import SparkplugTopic, build_topic, parse_topic

_RESUBSCRIBE_DELAY_SECONDS = 1
"""A rebirth request waits for this long after a connect or reload, for the subscription."""
_MAX_REPORTED_METRICS = 8


class SparkplugHost:
    """The sessions, which all pipelines share, and the rebirth requests.

    In a cluster, the partition that owns the name `group/node` gets all messages of that node.
    It alone checks `seq`, reports the session's faults and requests rebirths.
    """

    def __init__(self, state: SessionState) -> None:
        self.sessions = SessionTable(state)
        self.last_update: SessionUpdate | None = None
        """Of the message that is being dispatched, or None if that was rejected."""
        self.on_update: Callable[[SparkplugTopic, SessionUpdate], None] | None = None

    @property
    def next_deadline(self) -> float:
        state = self.sessions.state
        return max(state.next_request_time, state.next_scan_time)

    def schedule_rebirths(self, now: float) -> None:
        """Ask all online nodes for their values, as they do not repeat a change that was missed."""
        state = self.sessions.state
        state.next_scan_time = min(state.next_scan_time, now)
        for node in state.nodes.values():
            if not node.is_offline:
                rebirth.schedule_request(state, node, now + _RESUBSCRIBE_DELAY_SECONDS)

    def request_rebirths(
        self, pipelines: Mapping[str, BasePipeline], now: float, result: ProcessResult
    ) -> None:
        """Add the due requests to `result`, for the nodes of inputs that have `rebirth`."""
        state = self.sessions.state
        for name in rebirth.take_due_requests(state, now):
            pipeline = _find_requesting_pipeline(pipelines, name)
            if pipeline is None:
                state.nodes[name].needs_rebirth = False
                continue
            topic = build_topic(name, "NCMD")
            result.commands.append(Publication(topic, rebirth.encode_request(now), retain=False))
            result.diagnostics.append(Diagnostic(pipeline.name, WarningKind.REBIRTH_REQUEST, topic))


def list_read_metrics(pipelines: Mapping[str, BasePipeline]) -> set[str]:
    """Describe each metric that an input reads. One that a reload adds has no held value yet."""
    return {
        f"{pipeline.name} {binding.spec.model_dump_json()} {metric_name}"
        for pipeline in pipelines.values()
        for binding in pipeline.input_bindings
        if binding.metric_reader
        for metric_name in binding.metric_reader.metric_names
    }


def _find_requesting_pipeline(
    pipelines: Mapping[str, BasePipeline], node: str
) -> BasePipeline | None:
    topic = build_topic(node, "NBIRTH")
    for pipeline in pipelines.values():
        for binding in pipeline.input_bindings:
            requests_rebirths = binding.metric_reader and binding.reader.decoder.options.rebirth
            if requests_rebirths and binding.match_topic(topic):
                return pipeline if pipeline.stream_table.owns_stream(node) else None
    return None


class SparkplugRoute:
    """One topic, as one input reads it. The topic's first route also updates the session."""

    def __init__(
        self,
        host: SparkplugHost,
        topic_name: str,
        pipeline: BasePipeline,
        binding: InputBinding,
        is_first: bool,
    ) -> None:
        topic = parse_topic(topic_name)
        assert topic
        assert binding.metric_reader
        self._host = host
        self._topic: SparkplugTopic = topic
        self._queue = pipeline.input_queue
        self._metric_reader = binding.metric_reader
        self._is_first = is_first
        owns_stream = pipeline.stream_table.owns_stream
        self._owns_node = owns_stream(topic.node)
        is_selected = self._metric_reader.endpoint_filter.matches_endpoint(topic.endpoint)
        self._reads_endpoint = is_selected and owns_stream(binding.spec.stream or topic.endpoint)

    def enqueue_message(
        self,
        batch_index: int,
        message: Message,
        now: float,
        binding: InputBinding,
        stream: str,
        filled_columns: FilledColumns | None = None,
    ) -> None:
        """Queue the message's samples and deaths, or raise MessageRejectedError."""
        if self._is_first:
            self._update_session(message, now, binding)
        update = self._host.last_update
        if update is None:
            return
        for endpoint in update.offline_endpoints:
            if self._metric_reader.endpoint_filter.matches_endpoint(endpoint):
                offline_stream = binding.spec.stream or endpoint
                self._queue.enqueue_offline(batch_index, message, now, binding, offline_stream)
        if not self._reads_endpoint:
            return
        if update.values.historical_count:
            count = update.values.historical_count
            self._queue.add_warning(WarningKind.HISTORICAL, message.topic, increment=count)
        samples = self._metric_reader.read_samples(update)
        if samples is not None:
            readings = [(stream, math.nan, samples)]
            try:
                self._queue.enqueue_reading(
                    batch_index, message, now, binding, stream, filled_columns, readings
                )
            except MessageRejectedError as error:
                # A null value is a normal report, which has already ended the held value.
                if error.reason != RejectReason.NO_FEATURES:
                    raise
        elif self._topic.kind == "birth":
            self._check_birth_metrics(update)

    def _check_birth_metrics(self, update: SessionUpdate) -> None:
        """Report a device that has none of the input's metrics, as a name may be misspelled."""
        if not (self._topic.affects_all_devices or update.is_duplicate or update.is_rebirth):
            names = ", ".join(self._metric_reader.metric_names[:_MAX_REPORTED_METRICS])
            raise MessageRejectedError(
                RejectReason.NO_FEATURES, f"the birth has no value for the metrics {names}"
            )

    def _update_session(self, message: Message, now: float, binding: InputBinding) -> None:
        host = self._host
        host.last_update = None
        try:
            payload = binding.reader.decoder.decode(message.payload)
            update = host.sessions.apply_message(self._topic, message, payload)
        except MessageRejectedError:
            if self._owns_node:
                raise
            return
        host.last_update = update
        if host.on_update:
            host.on_update(self._topic, update)
        if not self._owns_node:
            return
        if update.is_duplicate:
            kind = WarningKind.RETAINED if message.retained else WarningKind.RETRY
            self._queue.add_warning(kind, message.topic)
        if count := update.skipped_message_count:
            description = f"`seq` skipped {count} messages"
            self._queue.add_warning(WarningKind.SEQUENCE_GAP, message.topic, description, count)
        if update.is_birth_missing:
            description = "the birth that declares these metrics was not received"
            self._queue.add_warning(WarningKind.MISSING_BIRTH, message.topic, description)
        if update.skipped_message_count or update.is_birth_missing:
            state = host.sessions.state
            rebirth.schedule_request(state, state.nodes[self._topic.node], now)
