"""Simulated Sparkplug edge nodes. They send names, not aliases, and so need no rebirth."""

import time
from collections.abc import Iterator, Mapping

from streamhmm.hmm.features import Symbol
from streamhmm.inputs.sparkplug.schema import DataType, build_payload_class
from streamhmm.inputs.sparkplug.topics import build_topic

_GROUP = "simulated"
_NODE_LEVEL_COUNT = 2


def encode_sparkplug_messages(
    topic_filter: str, stream: str, values: Mapping[str, Symbol], is_birth: bool
) -> Iterator[tuple[str, bytes]]:
    """Yield the topics and payloads that report `values`, which are by metric name."""
    levels = topic_filter.split("/")
    patterns = [level for level in (levels[1], *levels[3:]) if level != "#"]
    names = [stream if pattern == "+" else pattern for pattern in patterns] or [_GROUP]
    if len(names) < _NODE_LEVEL_COUNT:
        names.append(stream)
    is_device = len(names) > _NODE_LEVEL_COUNT
    if is_device and is_birth:
        yield build_topic("/".join(names[:_NODE_LEVEL_COUNT]), "NBIRTH"), _encode_payload({})
    message_type = ("D" if is_device else "N") + ("BIRTH" if is_birth else "DATA")
    yield build_topic("/".join(names), message_type), _encode_payload(values)


def _encode_payload(values: Mapping[str, Symbol]) -> bytes:
    payload = build_payload_class()(timestamp=round(time.time() * 1000))
    for name, value in values.items():
        metric = payload.metrics.add(name=name.encode())
        if isinstance(value, bool):
            metric.datatype = DataType.BOOLEAN
            metric.boolean_value = value
        elif isinstance(value, str):
            metric.datatype = DataType.STRING
            metric.string_value = value.encode()
        else:
            metric.datatype = DataType.DOUBLE
            metric.double_value = value
    return bytes(payload.SerializeToString())
