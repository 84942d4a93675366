"""Restores the dots in topics from RabbitMQ, which delivers `a.b/c` as `a/b/c`."""

from collections.abc import Iterable
from functools import lru_cache

from streamhmm.inputs.message import Message
from streamhmm.inputs.topics import filters_overlap

_MAX_CACHED_TOPICS = 4096


class DottedTopicRestorer:
    """Acts only on a topic that matches none of `filters`, which other brokers never deliver."""

    def __init__(self, filters: Iterable[str]) -> None:
        self._filters = list(filters)
        self._dotted_filters = [
            topic_filter for topic_filter in self._filters if "." in topic_filter
        ]
        self._restore_topic = lru_cache(_MAX_CACHED_TOPICS)(self._compute_original_topic)

    def restore_topics(self, messages: list[Message]) -> None:
        if self._dotted_filters:
            for message in messages:
                if "." not in message.topic:
                    message.topic = self._restore_topic(message.topic)

    def _compute_original_topic(self, topic: str) -> str:
        for topic_filter in self._dotted_filters:
            if filters_overlap(topic_filter.replace(".", "/"), topic):
                if any(filters_overlap(other_filter, topic) for other_filter in self._filters):
                    return topic
                return _insert_dots(topic, topic_filter)
        return topic


def _insert_dots(topic: str, topic_filter: str) -> str:
    """Give `topic` the separators of `topic_filter`. The levels under a `#` keep their slashes."""
    separators = [character for character in topic_filter if character in "./"]
    first_level, *other_levels = topic.split("/", len(separators))
    pairs = zip(separators, other_levels, strict=False)
    return first_level + "".join(separator + level for separator, level in pairs)
