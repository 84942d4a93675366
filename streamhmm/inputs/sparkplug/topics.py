"""Sparkplug topics: `spBv1.0/<group>/<message type>/<node>[/<device>]`.

An endpoint is an edge node or a device. Its name is `group/node` or `group/node/device`.
"""

from typing import Literal, NamedTuple

from streamhmm.common.errors import FieldError, quote_value
from streamhmm.inputs.topics import TopicTemplate

SPARKPLUG_FORMAT = "sparkplug"
NAMESPACE = "spBv1.0"

MessageKind = Literal["birth", "data", "death"]

_KINDS_BY_SUFFIX: dict[str, MessageKind] = {"BIRTH": "birth", "DATA": "data", "DEATH": "death"}
_PREFIXES_BY_LEVEL_COUNT = {4: "N", 5: "D"}
_MESSAGE_TYPE_INDEX = 2
_NODE_LEVEL_COUNT = 4


class SparkplugTopic(NamedTuple):
    kind: MessageKind
    node: str
    endpoint: str

    @property
    def affects_all_devices(self) -> bool:
        """Whether it is the birth or the death of an edge node."""
        return self.kind != "data" and self.endpoint == self.node


def parse_topic(topic: str) -> SparkplugTopic | None:
    """Return None for a command, a host's state, or a topic outside the namespace."""
    levels = topic.split("/")
    prefix = _PREFIXES_BY_LEVEL_COUNT.get(len(levels))
    if prefix is None or levels[0] != NAMESPACE:
        return None
    _, group, message_type, *names = levels
    kind = _KINDS_BY_SUFFIX.get(message_type.removeprefix(prefix))
    if kind is None or not message_type.startswith(prefix):
        return None
    return SparkplugTopic(kind, node=f"{group}/{names[0]}", endpoint="/".join([group, *names]))


def build_topic(endpoint: str, message_type: str) -> str:
    group, _, names = endpoint.partition("/")
    return f"{NAMESPACE}/{group}/{message_type}/{names}"


def expand_device_pattern(device: str) -> str:
    """Return the levels after the namespace for the preset's `device`."""
    if "/" not in device:
        return device if device == "#" else f"+/+/+/{device}"
    return build_topic(device, "+").removeprefix(f"{NAMESPACE}/")


def validate_filter(topic_filter: str) -> None:
    levels = topic_filter.split("/")
    has_valid_length = len(levels) in _PREFIXES_BY_LEVEL_COUNT or (
        levels[-1] == "#" and len(levels) <= max(_PREFIXES_BY_LEVEL_COUNT)
    )
    if levels[0] != NAMESPACE or not has_valid_length or "{" in topic_filter:
        raise FieldError(
            f"{quote_value(topic_filter)} is not a filter of the form "
            f"{NAMESPACE}/<group>/+/<node>/<device>, without {{stream}}",
            "topic",
        )


def build_node_filter(topic_filter: str) -> str:
    """Widen `topic_filter` to every message of its edge nodes, as their devices share `seq`."""
    levels = _ignore_message_type(topic_filter).split("/")[:_NODE_LEVEL_COUNT]
    return "/".join(levels if levels[-1] == "#" else [*levels, "#"])


def _ignore_message_type(topic_filter: str) -> str:
    levels = topic_filter.split("/")
    if len(levels) > _MESSAGE_TYPE_INDEX + 1:
        levels[_MESSAGE_TYPE_INDEX] = "+"
    return "/".join(levels)


class EndpointFilter:
    """An input's `topic` and `exclude`, applied to endpoints whatever the message type."""

    def __init__(self, topic_filter: str, excluded_filters: list[str]) -> None:
        self._template = TopicTemplate(_ignore_message_type(topic_filter))
        self._excluded_templates = [
            TopicTemplate(_ignore_message_type(text)) for text in excluded_filters
        ]

    def matches_endpoint(self, endpoint: str) -> bool:
        topic = build_topic(endpoint, "+")
        return self._template.match_stream(topic) is not None and all(
            template.match_stream(topic) is None for template in self._excluded_templates
        )
