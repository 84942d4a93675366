"""Routes each MQTT message to the partitions of the streams that it affects."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from streamhmm.cluster.ingest.sparkplug_router import SparkplugRouter
from streamhmm.cluster.topology import compute_partition_index
from streamhmm.common.errors import MessageRejectedError
from streamhmm.engine.engine import Engine
from streamhmm.engine.router import Route
from streamhmm.inputs.message import Message

_MAX_CACHED_TOPIC_COUNT = 2**20
_MAX_CACHED_TOPIC_LENGTH = 512


@dataclass(slots=True)
class PartitionBatch:
    """The messages of a batch that go to one partition, each with its sequence number."""

    messages: list[Message] = field(default_factory=list)
    sequence_numbers: list[int] = field(default_factory=list)


class PartitionRouter:
    """Uses the routes of an idle `engine`, so that it derives the same stream names as a worker."""

    def __init__(self, engine: Engine, partition_count: int) -> None:
        self._topic_router = engine.router
        self._partition_count = partition_count
        home_assistant = engine.spec.home_assistant if engine.spec else None
        self._birth_topic = home_assistant.birth_topic if home_assistant else None
        self._partitions_by_topic: dict[str, Sequence[int]] = {}
        self._sparkplug_router = SparkplugRouter(partition_count)
        # Shared by the cache entries of all topics that have one partition, to save memory.
        self._singleton_indices = [(index,) for index in range(partition_count)]

    def split_batch(
        self, messages: list[Message], sequence_numbers: list[int]
    ) -> defaultdict[int, PartitionBatch]:
        """Group `messages` by partition index. A message may go to several partitions."""
        batches: defaultdict[int, PartitionBatch] = defaultdict(PartitionBatch)
        cache = self._partitions_by_topic
        for message, sequence_number in zip(messages, sequence_numbers, strict=True):
            if not message.skip:
                for partition_index in cache.get(message.topic) or self._find_partitions(message):
                    batch = batches[partition_index]
                    batch.messages.append(message)
                    batch.sequence_numbers.append(sequence_number)
        return batches

    def _find_partitions(self, message: Message) -> Sequence[int]:
        """Return the partition indices, and cache them if they depend only on the topic."""
        topic = message.topic
        routes = self._topic_router[topic]
        if topic == self._birth_topic or any(route.stream is None for route in routes):
            return range(self._partition_count)
        if any(route.binding.metric_reader for route in routes):
            return self._sparkplug_router.find_partitions(topic, routes)
        names = [name for route in routes for name in _extract_stream_names(route, message)]
        indices = sorted({compute_partition_index(name, self._partition_count) for name in names})
        if len(topic) <= _MAX_CACHED_TOPIC_LENGTH and not any(map(_has_name_in_payload, routes)):
            cache = self._partitions_by_topic
            if len(cache) >= _MAX_CACHED_TOPIC_COUNT:
                cache.clear()
            cache[topic] = self._singleton_indices[indices[0]] if len(indices) == 1 else indices
        return indices


def _has_name_in_payload(route: Route) -> bool:
    return route.binding.spec.has_stream_in_payload and not route.is_availability


def _extract_stream_names(route: Route, message: Message) -> Iterable[str]:
    """A message without a valid reading is routed by its topic, so that a worker reports it."""
    assert route.stream is not None
    if not _has_name_in_payload(route):
        return [route.stream]
    reader = route.binding.reader
    try:
        readings = reader.read_payload(message.payload, route.stream, message.time)
    except MessageRejectedError:
        readings = []
    reader.discards.clear()
    return [stream_name for stream_name, _, _ in readings] or [route.stream]
