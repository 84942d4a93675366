"""The session of each edge node: its aliases, its sequence numbers, and whether it is online."""

import math
import zlib
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.common.limits import MAX_NAME_LENGTH, MAX_SPARKPLUG_SESSION_BYTES
from streamhmm.inputs.message import Message
from streamhmm.inputs.sparkplug.metrics import (
    DefinitionIndex,
    MetricDefinition,
    MetricValues,
    collect_definitions,
    index_definitions,
    read_metrics,
)
from streamhmm.inputs.sparkplug.topics import SparkplugTopic

_SEQ_MODULUS = 256
_EVICTION_INTERVAL_SECONDS = 60
# The approximate memory of a decoded entry, without the metric's name.
_BYTES_PER_ENDPOINT = 1024
_BYTES_PER_METRIC = 200

_decode_definitions = msgspec.msgpack.Decoder(list[MetricDefinition]).decode


class EndpointSession(msgspec.Struct, forbid_unknown_fields=True):
    definitions: bytes = b""
    """The birth's MetricDefinitions as compressed MessagePack, which a snapshot copies quickly."""
    definition_bytes: int = 0
    """The approximate memory of the decoded definitions."""
    birth_timestamp: int = 0
    last_checksum: int | None = None
    """Of the last data message, to recognize a publisher's retry."""
    is_offline: bool = False
    is_birth_due: bool = False
    """The edge node has sent a new birth, and this device has not yet."""


class NodeSession(msgspec.Struct, forbid_unknown_fields=True):
    endpoints: dict[str, EndpointSession] = {}
    bd_seq: int | None = None
    last_seq: int | None = None
    is_offline: bool = False
    has_due_births: bool = False
    needs_rebirth: bool = False
    next_request_time: float = -math.inf
    """The earliest time of the next rebirth request."""
    recent_request_count: int = 0


class SessionState(msgspec.Struct, forbid_unknown_fields=True):
    """The part of a snapshot that holds the sessions."""

    nodes: dict[str, NodeSession] = {}
    next_request_time: float = math.inf
    """No rebirth request is due before this time."""
    next_scan_time: float = -math.inf
    """Limits the rate at which the nodes are scanned for due requests."""
    next_eviction_time: float = -math.inf

    def copy(self) -> Self:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self), type=type(self))


@dataclass(slots=True)
class SessionUpdate:
    """The meaning of one message."""

    values: MetricValues
    timestamp: int = 0
    offline_endpoints: tuple[str, ...] = ()
    skipped_message_count: int = 0
    is_birth_missing: bool = False
    is_duplicate: bool = False
    is_rebirth: bool = False
    """It is the birth of an endpoint that was already online."""


class SessionTable:
    """Applies births, data and deaths to `state`. It reads no clock and does no I/O."""

    def __init__(self, state: SessionState) -> None:
        self.state = state
        self._indexes: dict[str, DefinitionIndex] = {}
        self._used_bytes = sum(map(_count_node_bytes, state.nodes.values()))

    def apply_message(self, topic: SparkplugTopic, message: Message, payload: Any) -> SessionUpdate:
        """Apply `message`, whose decoded form is `payload`, or raise MessageRejectedError."""
        update = SessionUpdate(MetricValues(), payload.timestamp)
        node = self.state.nodes.get(topic.node)
        if topic.kind == "death":
            if node is not None:
                self._apply_death(topic, message, node, payload, update)
            return update
        if node is None or topic.endpoint not in node.endpoints:
            node = self._add_endpoint(topic, message.time)
        endpoint = node.endpoints[topic.endpoint]
        if topic.kind == "birth":
            self._apply_birth(topic, message, node, payload, update)
            return update

        checksum = zlib.crc32(message.payload)
        if checksum == endpoint.last_checksum and update.timestamp and payload.HasField("seq"):
            update.is_duplicate = True
            return update
        endpoint.last_checksum = checksum
        _track_sequence(node, message, payload, update)
        if node.has_due_births:
            # All births precede the data, so a device without one has left the node.
            node.has_due_births = False
            endpoint.is_birth_due = False
            absent_names = [name for name, other in node.endpoints.items() if other.is_birth_due]
            self._set_offline(node, absent_names, update)
        if node.is_offline or endpoint.is_offline:
            update.is_birth_missing = not message.retained
            return update
        index = self._indexes.get(topic.endpoint) or self.get_index(topic.node, topic.endpoint)
        read_metrics(payload.metrics, index, update.values)
        update.is_birth_missing = update.values.undefined_count > 0
        return update

    def get_index(self, node_name: str, endpoint_name: str) -> DefinitionIndex:
        definitions = self.state.nodes[node_name].endpoints[endpoint_name].definitions
        if definitions and endpoint_name not in self._indexes:
            decoded_definitions = _decode_definitions(zlib.decompress(definitions))
            self._indexes[endpoint_name] = index_definitions(decoded_definitions)
        return self._indexes.get(endpoint_name, {})

    def _apply_birth(
        self,
        topic: SparkplugTopic,
        message: Message,
        node: NodeSession,
        payload: Any,
        update: SessionUpdate,
    ) -> None:
        endpoint = node.endpoints[topic.endpoint]
        if message.retained and 0 < update.timestamp <= endpoint.birth_timestamp:
            update.is_duplicate = True
            return
        update.is_rebirth = endpoint.birth_timestamp > 0 and not endpoint.is_offline
        if topic.affects_all_devices:
            for name, other in node.endpoints.items():
                self._clear_definitions(name, other)
                other.is_birth_due = not other.is_offline
            node.has_due_births = True
            node.bd_seq = _find_bd_seq(payload)
            node.last_seq = None
            node.needs_rebirth = False
        else:
            update.is_birth_missing = node.is_offline or topic.node not in node.endpoints
        _track_sequence(node, message, payload, update)
        self._clear_definitions(topic.endpoint, endpoint)

        definitions = list(collect_definitions(payload.metrics))
        byte_count = sum(len(definition.name) + _BYTES_PER_METRIC for definition in definitions)
        node.is_offline = False
        self._reserve_bytes(byte_count, message.time)
        endpoint.definitions = zlib.compress(msgspec.msgpack.encode(definitions))
        endpoint.definition_bytes = byte_count
        endpoint.birth_timestamp = update.timestamp
        endpoint.is_offline = False
        endpoint.is_birth_due = False
        read_metrics(payload.metrics, self.get_index(topic.node, topic.endpoint), update.values)

    def _apply_death(
        self,
        topic: SparkplugTopic,
        message: Message,
        node: NodeSession,
        payload: Any,
        update: SessionUpdate,
    ) -> None:
        if not topic.affects_all_devices:
            _track_sequence(node, message, payload, update)
            endpoint = node.endpoints.get(topic.endpoint)
            if endpoint and not (message.retained and update.timestamp < endpoint.birth_timestamp):
                self._set_offline(node, [topic.endpoint], update)
            return
        # A broker may publish the will of an earlier connection after the next birth.
        bd_seq = _find_bd_seq(payload)
        if bd_seq is None or node.bd_seq in (None, bd_seq):
            self._set_offline(node, list(node.endpoints), update)
            node.is_offline = True
            node.bd_seq = None
            node.last_seq = None
            node.needs_rebirth = False

    def _set_offline(self, node: NodeSession, names: list[str], update: SessionUpdate) -> None:
        for name in names:
            endpoint = node.endpoints[name]
            self._clear_definitions(name, endpoint)
            endpoint.is_offline = True
            endpoint.is_birth_due = False
        update.offline_endpoints = tuple(names)

    def _clear_definitions(self, name: str, endpoint: EndpointSession) -> None:
        self._indexes.pop(name, None)
        self._used_bytes -= endpoint.definition_bytes
        endpoint.definitions = b""
        endpoint.definition_bytes = 0
        endpoint.last_checksum = None

    def _add_endpoint(self, topic: SparkplugTopic, now: float) -> NodeSession:
        if len(topic.endpoint) > MAX_NAME_LENGTH:
            raise MessageRejectedError(
                RejectReason.BAD_STREAM_NAME,
                f"group/node/device has {len(topic.endpoint)} characters, "
                f"more than the limit of {MAX_NAME_LENGTH}",
            )
        self._reserve_bytes(_BYTES_PER_ENDPOINT, now)
        node = self.state.nodes.setdefault(topic.node, NodeSession())
        node.endpoints[topic.endpoint] = EndpointSession()
        return node

    def _reserve_bytes(self, byte_count: int, now: float) -> None:
        """At the limit, forget the offline nodes. Raise MessageRejectedError if that fails."""
        state = self.state
        available_bytes = MAX_SPARKPLUG_SESSION_BYTES - byte_count
        if self._used_bytes > available_bytes and now >= state.next_eviction_time:
            state.next_eviction_time = now + _EVICTION_INTERVAL_SECONDS
            state.nodes = {name: node for name, node in state.nodes.items() if not node.is_offline}
            self._used_bytes = sum(map(_count_node_bytes, state.nodes.values()))
        if self._used_bytes > available_bytes:
            raise MessageRejectedError(
                RejectReason.STREAM_LIMIT,
                "the Sparkplug alias tables have reached their limit of "
                f"{MAX_SPARKPLUG_SESSION_BYTES >> 20} MiB; select fewer edge nodes with `device`",
            )
        self._used_bytes += byte_count


def _track_sequence(
    node: NodeSession, message: Message, payload: Any, update: SessionUpdate
) -> None:
    seq = payload.seq
    if message.retained or not (seq or payload.HasField("seq")):
        return
    if node.last_seq is not None:
        update.skipped_message_count = (seq - node.last_seq - 1) % _SEQ_MODULUS
    node.last_seq = seq


def _find_bd_seq(payload: Any) -> int | None:
    for metric in payload.metrics:
        if metric.name == b"bdSeq":
            return int(metric.long_value or metric.int_value)
    return None


def _count_node_bytes(node: NodeSession) -> int:
    return sum(
        _BYTES_PER_ENDPOINT + endpoint.definition_bytes for endpoint in node.endpoints.values()
    )
