"""Finding the inputs that match a topic, and passing a message to them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from streamhmm.common.errors import MessageRejectedError
from streamhmm.engine.base_pipeline import BasePipeline
from streamhmm.engine.ingress.input_queue import FilledColumns
from streamhmm.engine.results import Diagnostic, ProcessResult
from streamhmm.engine.sparkplug_host import SparkplugHost, SparkplugRoute
from streamhmm.inputs.filter_index import FilterIndex
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.message import Message

_MAX_CACHED_TOPICS = 16384
_MAX_CACHED_TOPIC_LENGTH = 512

_StreamKey = tuple[str, str | None]
"""The names of a pipeline and a stream."""


class Route(NamedTuple):
    """One input that matches a topic."""

    enqueue: Callable[..., None]
    """`enqueue_reading` or `enqueue_availability` of the input queue, or an equivalent."""
    binding: InputBinding
    stream: str | None
    """None for an availability topic that applies to all streams of the input."""
    pipeline: BasePipeline
    is_availability: bool


class _Input(NamedTuple):
    pipeline: BasePipeline
    binding: InputBinding


class Router(dict[str, list[Route]]):
    """`router[topic]` is the list of routes. It is a dict, so a cache hit makes no Python call."""

    def __init__(
        self, pipelines: Mapping[str, BasePipeline], sparkplug_host: SparkplugHost
    ) -> None:
        self._inputs = [
            _Input(pipeline, binding)
            for pipeline in pipelines.values()
            for binding in pipeline.input_bindings
        ]
        self._input_indices = FilterIndex[int]()
        for index, (_, binding) in enumerate(self._inputs):
            for topic_filter in binding.list_topic_filters():
                self._input_indices.add(topic_filter, index)
        self._sparkplug_host = sparkplug_host

    def __missing__(self, topic: str) -> list[Route]:
        routes: list[Route] = []
        for index in sorted(set(self._input_indices.find_overlapping(topic))):
            pipeline, binding = self._inputs[index]
            match = binding.match_topic(topic)
            if match and not pipeline.output_config.is_output_topic(topic):
                stream, is_availability = match
                queue = pipeline.input_queue
                enqueue: Callable[..., None] = (
                    queue.enqueue_availability if is_availability else queue.enqueue_reading
                )
                if binding.metric_reader:
                    is_first = not any(route.binding.metric_reader for route in routes)
                    host = self._sparkplug_host
                    route = SparkplugRoute(host, topic, pipeline, binding, is_first)
                    enqueue = route.enqueue_message
                routes.append(Route(enqueue, binding, stream, pipeline, is_availability))
        if len(self) >= _MAX_CACHED_TOPICS:
            self.clear()
        if len(topic) <= _MAX_CACHED_TOPIC_LENGTH:
            self[topic] = routes
        return routes


def dispatch_to_routes(
    routes: list[Route], batch_index: int, message: Message, now: float, result: ProcessResult
) -> None:
    """Pass `message` to several inputs, so that no stream gets the same reading twice.

    A stream gets its reading from the first input that accepts it. Later inputs with the same
    selector add only the signals that are still missing. A rejection is reported only if no input
    accepts the message for that stream.
    """
    errors: dict[_StreamKey, MessageRejectedError | None] = {}
    accepting_bindings: dict[_StreamKey, InputBinding] = {}
    filled_columns: dict[str, FilledColumns] = {}
    selector_counts: dict[tuple[BasePipeline, bytes], int] = {}  # a Counter is slow to create
    for route in routes:
        selector = (route.pipeline, route.binding.selector_key)
        selector_counts[selector] = selector_counts.get(selector, 0) + 1
    for enqueue, binding, stream, pipeline, is_availability in routes:
        key = (pipeline.name, stream)
        is_already_accepted = not is_availability and key in accepting_bindings
        if is_already_accepted and not binding.has_same_selector(accepting_bindings[key]):
            continue
        shares_message = not is_availability and selector_counts[pipeline, binding.selector_key] > 1
        queue = pipeline.input_queue
        previous_count = queue.accepted_count
        try:
            if shares_message and stream is not None:
                columns = filled_columns.setdefault(pipeline.name, {})
                enqueue(batch_index, message, now, binding, stream, columns)
            else:
                enqueue(batch_index, message, now, binding, stream)
        except MessageRejectedError as rejection:
            errors.setdefault(key, rejection)
            continue
        if queue.accepted_count > previous_count:
            errors[key] = None
            accepting_bindings[key] = binding
    for (pipeline_name, _), error in errors.items():
        if error:
            diagnostic = Diagnostic(pipeline_name, error.reason, message.topic, str(error))
            result.diagnostics.append(diagnostic)
