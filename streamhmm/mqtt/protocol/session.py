"""The client's rules for one MQTT connection, at QoS 0 and 1. No I/O and no clock.

The caller passes received bytes to `receive_data`, calls `handle_keepalive_timer` periodically,
and writes the result of `take_output` after any call.

    CONNECTING --CONNACK--> CONNECTED --disconnect()--> DISCONNECTING
    any state --close(), a refusal, DISCONNECT, a protocol error or a timeout--> CLOSED

The session stores no message. The broker redelivers what is not acknowledged, and the outbox
publishes again what is not settled. Each publication gets a *receipt*, which counts from 0 and
determines its packet id, so a whole batch is tracked by one comparison with `settled_count`.
"""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import cycle

import mqtt5
from mqtt5 import QoS

from streamhmm.common.errors import quote_value
from streamhmm.mqtt.errors import (
    FIRST_ERROR_CODE,
    BrokerUnavailableError,
    MalformedPacketError,
    describe_reason_code,
)
from streamhmm.mqtt.protocol.codecs import Codec
from streamhmm.mqtt.protocol.packet_reader import PacketReader

Publication = tuple[str, bytes, bool]
"""(topic, payload, retain). A NamedTuple would cost a Python call for each result."""
Receipt = int

_MAX_IN_FLIGHT_PUBLICATIONS = 4096
# Publications use the packet ids up to this one, and SUBSCRIBE and UNSUBSCRIBE use the others.
_MAX_PUBLICATION_ID = 65_000
_MAX_PACKET_ID = 65_535
_MAX_PACKET_BYTES = 2**28
_TIMERS_PER_KEEPALIVE = 2


class SessionState(Enum):
    CONNECTING = auto()
    CONNECTED = auto()
    DISCONNECTING = auto()
    CLOSED = auto()


class Session:
    def __init__(self, codec: Codec, connect: mqtt5.ConnectPacket, publish_qos: int) -> None:
        self.state = SessionState.CONNECTING
        self.close_error = BrokerUnavailableError("the connection was closed")
        self.connack = mqtt5.ConnAckPacket()
        """The broker's response, also if it is a refusal. Until then, the protocol's defaults."""
        self.is_accepted = False
        """The broker has accepted the CONNECT, although it may have closed the connection since."""
        self.has_sent_disconnect = False
        self.published_count = 0
        self.settled_count = 0
        """The broker has confirmed or refused every receipt below this one."""
        self.refusal_reasons: dict[Receipt, str] = {}
        """The caller removes the entries."""
        self.responses: dict[int, mqtt5.SubAckPacket | mqtt5.UnsubAckPacket] = {}
        """By packet id. The caller removes the entries."""
        self.pending_ping_count = 0
        self._encode_packet = codec.encode_packet
        self._reader = PacketReader(codec)
        self._keepalive = connect.keep_alive
        self._publish_qos = publish_qos
        self._output = [codec.encode_packet(connect)]
        self._settled_out_of_order: set[Receipt] = set()
        self._request_ids = cycle(range(_MAX_PUBLICATION_ID + 1, _MAX_PACKET_ID + 1))
        self._pending_requests: dict[int, mqtt5.SubscribePacket | mqtt5.UnsubscribePacket] = {}
        self._silent_timer_count = 0

    @property
    def keepalive_timer_seconds(self) -> float:
        return (self.connack.server_keep_alive or self._keepalive) / _TIMERS_PER_KEEPALIVE

    @property
    def publish_capacity(self) -> int:
        """The number of publications that the flow control window has room for."""
        window_size = min(self.connack.receive_max, _MAX_IN_FLIGHT_PUBLICATIONS)
        return window_size - (self.published_count - self.settled_count)

    def take_output(self) -> bytes:
        data = b"".join(self._output)
        self._output.clear()
        return data

    def receive_data(self, data: bytes) -> list[mqtt5.PublishPacket]:
        """Return the messages that `data` completes, up to a packet that closes the session."""
        deliveries: list[mqtt5.PublishPacket] = []
        if self.state is SessionState.CLOSED:
            return deliveries
        self._silent_timer_count = 0
        is_connecting = self.state is SessionState.CONNECTING
        unsupported_qos = QoS.EXACTLY_ONCE
        try:
            for packet in self._reader.read_packets(data):
                if is_connecting:
                    self._handle_connack(packet)
                    is_connecting = False
                elif type(packet) is mqtt5.PublishPacket:
                    if packet.qos == unsupported_qos or packet.packet_id == 0:
                        raise ValueError(
                            f"invalid PUBLISH: QoS {packet.qos.name}, packet id {packet.packet_id}"
                        )
                    deliveries.append(packet)
                elif type(packet) is mqtt5.PubAckPacket:
                    self._handle_puback(packet)
                else:
                    self._handle_control_packet(packet)
        except ValueError as error:
            self.close(MalformedPacketError(str(error)))
        except BrokerUnavailableError as error:
            self.close(error)
        return deliveries

    def _handle_connack(self, packet: "mqtt5.Packet") -> None:
        if not isinstance(packet, mqtt5.ConnAckPacket):
            raise ValueError(f"expected ConnAckPacket, not {type(packet).__name__}")
        self.connack = packet
        if packet.reason_code.value:
            raise BrokerUnavailableError(describe_reason_code(packet.reason_code.value))
        if not packet.receive_max:
            raise ValueError("Receive Maximum is 0")
        self.state = SessionState.CONNECTED
        self.is_accepted = True

    def _handle_puback(self, packet: mqtt5.PubAckPacket) -> None:
        settled_count = self.settled_count
        receipt = settled_count + (packet.packet_id - 1 - settled_count) % _MAX_PUBLICATION_ID
        if receipt >= self.published_count or not 0 < packet.packet_id <= _MAX_PUBLICATION_ID:
            return  # a repeated PUBACK is harmless
        if packet.reason_code.value >= FIRST_ERROR_CODE:
            self.refusal_reasons[receipt] = _describe_refusal(packet)
        if receipt == settled_count and not self._settled_out_of_order:
            self.settled_count = receipt + 1
        else:
            self._settle_receipt(receipt)

    def _settle_receipt(self, receipt: Receipt) -> None:
        self._settled_out_of_order.add(receipt)
        while self.settled_count in self._settled_out_of_order:
            self._settled_out_of_order.remove(self.settled_count)
            self.settled_count += 1

    def _handle_control_packet(self, packet: "mqtt5.Packet") -> None:
        match packet:
            case mqtt5.PingRespPacket():
                self.pending_ping_count = max(0, self.pending_ping_count - 1)
            case mqtt5.SubAckPacket() | mqtt5.UnsubAckPacket():
                if request := self._pending_requests.pop(packet.packet_id, None):
                    _validate_response(request, packet)
                    self.responses[packet.packet_id] = packet
            case mqtt5.DisconnectPacket() if packet.reason_code.value:
                raise BrokerUnavailableError(describe_reason_code(packet.reason_code.value))
            case mqtt5.DisconnectPacket():
                raise BrokerUnavailableError("the broker closed the connection")
            case _:
                raise ValueError(f"unexpected {type(packet).__name__}")

    def publish_messages(self, publications: Sequence[Publication]) -> range:
        """Return the receipts. `publications` must fit in `publish_capacity`."""
        assert len(publications) <= self.publish_capacity
        receipts = range(self.published_count, self.published_count + len(publications))
        self.published_count = receipts.stop
        if self.state is not SessionState.CONNECTED:
            return receipts  # they are never settled
        is_confirmed = bool(self._publish_qos and self.connack.max_qos.value)
        qos = QoS.AT_LEAST_ONCE if is_confirmed else QoS.AT_MOST_ONCE
        retain_available = self.connack.retain_available
        max_packet_size = self.connack.max_packet_size or _MAX_PACKET_BYTES
        encode_packet = self._encode_packet
        output = self._output
        for receipt, (topic, payload, retain) in zip(receipts, publications, strict=True):
            try:
                packet = mqtt5.PublishPacket(
                    topic,
                    payload,
                    qos=qos,
                    retain=retain and retain_available,
                    packet_id=receipt % _MAX_PUBLICATION_ID + 1 if is_confirmed else None,
                )
                data = encode_packet(packet)
                if len(data) > max_packet_size:
                    raise ValueError(
                        f"its {len(data):,} bytes exceed the broker's maximum packet size of "
                        f"{max_packet_size:,}"
                    )
                output.append(data)
            except ValueError as error:
                self.refusal_reasons[receipt] = str(error)
                self._settle_receipt(receipt)
        if not is_confirmed:
            self._settled_out_of_order.clear()
            self.settled_count = receipts.stop
        return receipts

    def acknowledge_messages(self, packet_ids: Iterable[int | None]) -> None:
        """`packet_ids` must be in order of arrival. QoS 0 messages have None."""
        if self.state is SessionState.CONNECTED:
            packets = map(mqtt5.PubAckPacket, filter(None, packet_ids))
            self._output.extend(map(self._encode_packet, packets))

    def subscribe(self, filters: list[mqtt5.TopicFilter], subscription_id: int | None) -> int:
        """Return the key that the SUBACK will have in `responses`."""
        packet_id = next(self._request_ids)
        request = mqtt5.SubscribePacket(packet_id, filters, subscription_id=subscription_id)
        self._pending_requests[packet_id] = request
        self._send_packet(request)
        return packet_id

    def unsubscribe(self, topic_filter: str) -> int:
        """Return the key that the UNSUBACK will have in `responses`."""
        packet_id = next(self._request_ids)
        request = mqtt5.UnsubscribePacket(packet_id, [topic_filter])
        self._pending_requests[packet_id] = request
        self._send_packet(request)
        return packet_id

    def send_ping(self) -> None:
        self.pending_ping_count += 1
        self._send_packet(mqtt5.PingReqPacket())

    def handle_keepalive_timer(self, is_reading: bool) -> None:
        """Call every `keepalive_timer_seconds`. Silence counts only while the caller reads.

        Counting timers instead of seconds keeps a blocked event loop from causing a timeout.
        """
        self._silent_timer_count = self._silent_timer_count + 1 if is_reading else 0
        if self._silent_timer_count > _TIMERS_PER_KEEPALIVE:
            self.close(BrokerUnavailableError("timed out waiting for a response from the broker"))
        else:
            self.send_ping()

    def disconnect(self) -> None:
        if self.state is SessionState.CONNECTED:
            self._send_packet(mqtt5.DisconnectPacket())
            self.state = SessionState.DISCONNECTING
            self.has_sent_disconnect = True

    def close(self, error: BrokerUnavailableError | None = None) -> None:
        """The first call determines `close_error`."""
        if self.state is not SessionState.CLOSED:
            self.state = SessionState.CLOSED
            self.close_error = error or self.close_error

    def _send_packet(self, packet: "mqtt5.Packet") -> None:
        if self.state is SessionState.CONNECTED:
            self._output.append(self._encode_packet(packet))


def _describe_refusal(packet: mqtt5.PubAckPacket) -> str:
    if packet.reason_code == mqtt5.PubAckReasonCode.UNSPECIFIED_ERROR and packet.reason_str:
        return quote_value(packet.reason_str)
    return describe_reason_code(packet.reason_code.value)


def _validate_response(
    request: mqtt5.SubscribePacket | mqtt5.UnsubscribePacket,
    response: mqtt5.SubAckPacket | mqtt5.UnsubAckPacket,
) -> None:
    if isinstance(request, mqtt5.SubscribePacket) and not (
        isinstance(response, mqtt5.SubAckPacket)
        and len(response.reason_codes) == len(request.topic_filters)
    ):
        raise ValueError("a SUBACK does not have one reason code for each topic filter")
