"""One connection to a broker: it moves bytes between a transport and a protocol session."""

import asyncio
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Self

import mqtt5

from streamhmm.config.broker import BrokerConfig
from streamhmm.config.credentials import create_tls_context
from streamhmm.mqtt.errors import (
    FIRST_ERROR_CODE,
    BrokerRefusedError,
    BrokerUnavailableError,
    describe_reason_code,
)
from streamhmm.mqtt.handshake import (
    ConnectRequest,
    LastWill,
    build_connect_error,
    build_refusal_error,
)
from streamhmm.mqtt.inbox import Inbox, MessageBatch
from streamhmm.mqtt.protocol.codecs import CODECS
from streamhmm.mqtt.protocol.session import Publication, Receipt, Session, SessionState
from streamhmm.mqtt.read_gate import READ_INTERVAL_SECONDS, ReadGate
from streamhmm.mqtt.redelivery import ResentMessages
from streamhmm.mqtt.transport import Transport, TransportCallbacks, open_socket
from streamhmm.mqtt.websocket import open_websocket
from streamhmm.runtime.condition import ConditionNotifier

RetainHandling = Literal["always", "if new", "never"]
"""When the broker sends retained messages: on every SUBSCRIBE, on a new filter, or never."""

_RETAIN_HANDLING_CODES: dict[RetainHandling, mqtt5.RetainHandling] = {
    "always": mqtt5.RetainHandling.SEND_ALWAYS,
    "if new": mqtt5.RetainHandling.SEND_IF_SUBSCRIPTION_NOT_EXISTS,
    "never": mqtt5.RetainHandling.SEND_NEVER,
}

# Reading pauses at either limit. Some brokers exceed the Receive Maximum.
_MAX_PENDING_MESSAGES = 4096
_MAX_PENDING_BYTES = 16 * 2**20
# Reads and batches have a fixed cost, so under load they are delayed until they are larger. The
# threshold exceeds the small in-flight windows of brokers, with which a delay would limit the rate.
_LOAD_THRESHOLD_MESSAGES = 64
_TARGET_BATCH_MESSAGES = 512
_MIN_MESSAGES_PER_DELAY = 16
_LARGE_READ_BYTES = 8 * 2**10
_MAX_FILTERS_PER_SUBSCRIBE = 8  # the limit of some brokers
_CONNECT_TIMEOUT_SECONDS = 10
# Some brokers that support only 3.1.1 never respond to an MQTT 5 CONNECT.
_MQTT5_PROBE_TIMEOUT_SECONDS = 3
# A response arrives after any backlog that the broker has already sent.
_RESPONSE_TIMEOUT_SECONDS = 600
_DISCONNECT_TIMEOUT_SECONDS = 1
# Some brokers resend from another thread than the one that answers PINGREQ.
_RESEND_QUIET_SECONDS = 0.2


class SubscribeResult(NamedTuple):
    refusal_reasons: dict[str, str]
    """By topic filter."""

    def raise_for_refusal(self) -> None:
        if self.refusal_reasons:
            reasons = "; ".join(dict.fromkeys(self.refusal_reasons.values()))
            raise BrokerRefusedError(
                f"the broker refused the subscription to {', '.join(self.refusal_reasons)}: "
                f"{reasons}"
            )


class Connection:
    """Use as `async with await Connection.open(...)`. It does not reconnect; see Reconnector."""

    def __init__(self, request: ConnectRequest) -> None:
        self.protocol_version = request.protocol_version
        self.on_activity: Callable[[], None] = lambda: None
        """Called when messages or confirmations have arrived, and when the connection closes."""
        self._request = request
        self._session = Session(
            CODECS[request.protocol_version], request.build_packet(), request.broker.qos
        )
        self._inbox = Inbox()
        self._notifier = ConditionNotifier()
        self._transport: Transport | None = None
        self._transport_error: BaseException | None = None
        self._keepalive_timer: asyncio.TimerHandle | None = None
        self._read_gate: ReadGate | None = None
        self._previous_batch_size = 0
        self._is_writable = True
        self._is_input_stopped = False
        self._expects_resent_messages = request.persistent
        self._resent_messages: ResentMessages | None = None

    @classmethod
    async def open(
        cls,
        broker: BrokerConfig,
        client_id: str,
        *,
        persistent: bool = False,
        will: LastWill | None = None,
    ) -> Self:
        """Connect, and fall back from MQTT 5 to 3.1.1 if `broker.protocol` is `auto`.

        A `persistent` session outlives the connection, and its messages need `acknowledge`.
        """
        tls_context = create_tls_context(broker)
        version = "5" if broker.protocol == "auto" else broker.protocol
        request = ConnectRequest(broker, client_id, version, persistent, will)
        while True:
            connection = cls(request)
            if await connection._connect(tls_context):
                return connection
            reason_code = connection.connack.reason_code
            if next_request := request.adapt_to_failure(reason_code):
                request = next_request
            elif reason_code.value:
                raise build_refusal_error(broker, reason_code)
            else:
                cause = connection._transport_error or connection.get_disconnect_error()
                raise build_connect_error(broker, cause)

    async def _connect(self, tls_context: ssl.SSLContext | None) -> bool:
        """Return whether the broker accepted the CONNECT. Raise an error if it is unreachable."""
        session = self._session
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                self._transport = await self._open_transport(tls_context)
        except (OSError, UnicodeError) as error:  # IDNA encoding of the host raises UnicodeError
            raise build_connect_error(self._request.broker, error) from None
        self._read_gate = ReadGate(self._transport)
        can_downgrade = self._request.can_downgrade
        timeout = _MQTT5_PROBE_TIMEOUT_SECONDS if can_downgrade else _CONNECT_TIMEOUT_SECONDS
        self._flush_output()
        try:
            await self._notifier.wait_with_timeout(
                lambda: session.state is not SessionState.CONNECTING, timeout
            )
        finally:
            if not session.is_accepted:
                self._close(BrokerUnavailableError("timed out waiting for CONNACK"))
        if self.is_connected:
            self._schedule_keepalive_timer()
        return session.is_accepted

    async def _open_transport(self, tls_context: ssl.SSLContext | None) -> Transport:
        broker = self._request.broker
        callbacks = TransportCallbacks(
            on_data=self._handle_data,
            on_writable=self._handle_writable,
            on_close=self._handle_transport_close,
        )
        if broker.uses_websocket:
            url = broker.get_websocket_url()
            return await open_websocket(url, tls_context, self._request.max_frame_bytes, callbacks)
        return await open_socket(broker.address, tls_context, callbacks)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.disconnect()

    async def disconnect(self) -> None:
        """Send DISCONNECT. `take_batch` still returns the messages that were already received.

        Closing a socket with unread data resets it, and the broker could miss the last PUBACKs.
        So this reads until the broker closes its side.
        """
        session = self._session
        session.disconnect()
        self._flush_output()
        self._is_input_stopped = False
        self._update_reading()
        try:
            await self._notifier.wait_with_timeout(
                lambda: session.state is SessionState.CLOSED, _DISCONNECT_TIMEOUT_SECONDS
            )
        finally:
            self._close()

    @property
    def connack(self) -> mqtt5.ConnAckPacket:
        """The broker's capabilities. MQTT 3.1.1 gives the protocol's defaults."""
        return self._session.connack

    @property
    def session_resumed(self) -> bool:
        return self.connack.session_present

    @property
    def is_connected(self) -> bool:
        return self._session.state is SessionState.CONNECTED

    @property
    def is_closed(self) -> bool:
        """True once the connection is down and `take_batch` has returned every message."""
        return self._session.state is SessionState.CLOSED and not self._inbox.message_count

    def get_disconnect_error(self) -> BrokerUnavailableError:
        return self._session.close_error

    def _handle_data(self, data: bytes) -> None:
        session = self._session
        packets = session.receive_data(data)
        if not self._request.persistent:
            session.acknowledge_messages([packet.packet_id for packet in packets])
            self._flush_output()
        elif session.has_sent_disconnect:
            # They can no longer be acknowledged, so the broker will redeliver them.
            packets = [packet for packet in packets if not packet.packet_id]
        if packets:
            self._inbox.add_packets(packets, time.time())
            self._update_reading()
        if session.state is SessionState.CLOSED:
            self._close()
        elif self._read_gate and len(data) < _LARGE_READ_BYTES and self._is_under_load:
            self._read_gate.delay_next_read()
        self._notifier.notify()
        self.on_activity()

    @property
    def _is_under_load(self) -> bool:
        in_flight_count = self._session.published_count - self._session.settled_count
        message_count = max(in_flight_count, self._inbox.message_count, self._previous_batch_size)
        return message_count >= _LOAD_THRESHOLD_MESSAGES

    def _handle_writable(self, is_writable: bool) -> None:
        self._is_writable = is_writable
        self._notifier.notify()
        self.on_activity()

    def _handle_transport_close(self, error: BaseException | None) -> None:
        self._transport = None
        self._transport_error = error
        self._close()

    def _close(self, error: BrokerUnavailableError | None = None) -> None:
        self._session.close(error)
        if self._keepalive_timer:
            self._keepalive_timer.cancel()
        if self._read_gate:
            self._read_gate.cancel_delay()
            self._read_gate = None
        if self._transport:
            self._transport.abort()
            self._transport = None
        self._notifier.notify()
        self.on_activity()

    def _flush_output(self) -> None:
        if self._transport and (data := self._session.take_output()):
            self._transport.write(data)

    def _update_reading(self) -> None:
        inbox = self._inbox
        is_full = (
            inbox.message_count >= _MAX_PENDING_MESSAGES or inbox.byte_count >= _MAX_PENDING_BYTES
        )
        if self._read_gate:
            self._read_gate.set_blocked(is_full or self._is_input_stopped)

    @property
    def _is_reading(self) -> bool:
        return self._read_gate is not None and not self._read_gate.is_blocked

    def _schedule_keepalive_timer(self) -> None:
        self._keepalive_timer = asyncio.get_running_loop().call_later(
            self._session.keepalive_timer_seconds, self._handle_keepalive_timer
        )

    def _handle_keepalive_timer(self) -> None:
        self._session.handle_keepalive_timer(self._is_reading)
        if self._session.state is SessionState.CLOSED:
            self._close()
        else:
            self._flush_output()
            self._schedule_keepalive_timer()

    def stop_input(self) -> None:
        """Read nothing until `disconnect`, so that every received message can be acknowledged."""
        self._is_input_stopped = True
        self._update_reading()

    async def fill_batch(self) -> None:
        """Under load, wait while the next batch grows quickly."""
        inbox = self._inbox
        while 0 < inbox.message_count < _TARGET_BATCH_MESSAGES and self._is_under_load:
            previous_count = inbox.message_count
            await asyncio.sleep(READ_INTERVAL_SECONDS)
            await asyncio.sleep(0)  # a delayed read follows in the event loop's next iteration
            if inbox.message_count < previous_count + _MIN_MESSAGES_PER_DELAY:
                return

    async def wait_for_resent_messages(self) -> None:
        """If the broker has begun to resend messages, wait for all of them.

        The next batch then has them as `resent`. Call this directly before each `take_batch`.
        """
        if not self._expects_resent_messages:
            return
        resent = self._inbox.find_resent_messages()
        while resent.messages and not resent.is_complete and self._is_receiving:
            previous_count = len(resent.messages)
            self._session.send_ping()
            self._flush_output()
            await self._notifier.wait_until(
                lambda: not (self._session.pending_ping_count and self._is_receiving)
            )
            if not self._inbox.find_resent_messages().is_complete:
                await asyncio.sleep(_RESEND_QUIET_SECONDS)
            resent = self._inbox.find_resent_messages()
            if len(resent.messages) == previous_count and self._is_receiving:
                resent = ResentMessages(resent.messages, is_complete=True)
        if not resent.is_complete and (self._is_input_stopped or not self.is_connected):
            self._inbox.discard_qos1_messages()  # the broker resends them on the next connection
        elif resent.messages or resent.is_complete:
            self._resent_messages = resent
            self._expects_resent_messages = False

    @property
    def _is_receiving(self) -> bool:
        return self.is_connected and self._is_reading

    def take_batch(self) -> MessageBatch:
        """Remove and return the oldest buffered messages, without waiting for any."""
        batch = self._inbox.take_batch()
        self._previous_batch_size = len(batch.messages) or self._previous_batch_size
        batch.resent = self._resent_messages
        self._resent_messages = None
        self._update_reading()
        if self._inbox.message_count:
            asyncio.get_running_loop().call_soon(self.on_activity)
        return batch

    def count_pending_messages(self) -> int:
        return self._inbox.message_count

    def acknowledge(self, batch: MessageBatch) -> None:
        """On a closed connection this does nothing, and the broker redelivers the messages."""
        self._session.acknowledge_messages([message.packet_id for message in batch.messages])
        self._flush_output()

    async def subscribe(
        self, filters: Sequence[str], retain_handling: RetainHandling = "if new"
    ) -> None:
        """Subscribe at QoS 1. Raise BrokerRefusedError, after the others, if one is refused."""
        result = await self.request_subscriptions(filters, retain_handling=retain_handling)
        result.raise_for_refusal()

    async def request_subscriptions(
        self,
        filters: Sequence[str],
        subscription_id: int | None = None,
        retain_handling: RetainHandling = "if new",
    ) -> SubscribeResult:
        """MQTT 3.1.1 ignores `subscription_id` and `retain_handling`."""
        refusal_reasons = {}
        topic_filters = []
        for pattern in filters:
            if not self.connack.wildcard_subscription_available and set(pattern) & {"+", "#"}:
                refusal_reasons[pattern] = _describe_subscription_refusal(
                    mqtt5.SubAckReasonCode.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED
                )
                continue
            topic_filters.append(
                mqtt5.TopicFilter(
                    pattern,
                    max_qos=mqtt5.QoS.AT_LEAST_ONCE,
                    retain_as_published=False,
                    retain_handling=_RETAIN_HANDLING_CODES[retain_handling],
                )
            )
        if not self.connack.subscription_id_available:
            subscription_id = None
        request_size = _MAX_FILTERS_PER_SUBSCRIBE
        if subscription_id and self.protocol_version == "5":
            request_size += len(topic_filters)  # one request changes the ids at the same time
        for start in range(0, len(topic_filters), request_size):
            request_filters = topic_filters[start : start + request_size]
            packet_id = self._session.subscribe(request_filters, subscription_id)
            response = await self._wait_for_response(packet_id)
            assert isinstance(response, mqtt5.SubAckPacket)
            for topic_filter, code in zip(request_filters, response.reason_codes, strict=True):
                if code.value >= FIRST_ERROR_CODE:
                    refusal_reasons[topic_filter.pattern] = _describe_subscription_refusal(code)
        return SubscribeResult(refusal_reasons)

    async def unsubscribe(self, filters: Iterable[str]) -> None:
        for topic_filter in filters:
            await self._wait_for_response(self._session.unsubscribe(topic_filter))

    async def _wait_for_response(self, packet_id: int) -> mqtt5.SubAckPacket | mqtt5.UnsubAckPacket:
        responses = self._session.responses
        self._flush_output()
        if not await self._notifier.wait_with_timeout(
            lambda: packet_id in responses or not self.is_connected, _RESPONSE_TIMEOUT_SECONDS
        ):
            self._close(BrokerUnavailableError("timed out waiting for a response from the broker"))
        if packet_id not in responses:
            raise self.get_disconnect_error()
        return responses.pop(packet_id)

    @property
    def publish_capacity(self) -> int:
        """The number of publications that `publish_batch` accepts now."""
        return self._session.publish_capacity if self._is_writable and self.is_connected else 0

    @property
    def settled_count(self) -> int:
        """The broker has confirmed or refused every receipt below this one."""
        return self._session.settled_count

    @property
    def refusal_reasons(self) -> dict[Receipt, str]:
        """Why the broker refused a receipt. The caller removes the entries."""
        return self._session.refusal_reasons

    def publish_batch(self, publications: Sequence[Publication]) -> range:
        """Send `publications` in one write, and return their receipts."""
        receipts = self._session.publish_messages(publications)
        self._flush_output()
        return receipts

    async def publish(self, topic: str, payload: bytes, retain: bool = False) -> Receipt:
        """Send a message when there is capacity, without waiting for its confirmation."""
        await self._notifier.wait_until(lambda: self.publish_capacity or not self.is_connected)
        if not self.is_connected:
            raise self.get_disconnect_error()
        return self.publish_batch([(topic, payload, retain)])[0]

    async def wait_for_confirmation(self, receipt: Receipt) -> str | None:
        """Return why the broker refused `receipt`, or None if it confirmed it.

        Raises BrokerUnavailableError if the connection closes before the broker responds.
        """
        await self._notifier.wait_until(
            lambda: receipt < self.settled_count or not self.is_connected
        )
        if receipt >= self.settled_count:
            raise self.get_disconnect_error()
        return self.refusal_reasons.pop(receipt, None)


def _describe_subscription_refusal(reason_code: mqtt5.SubAckReasonCode) -> str:
    if reason_code in (
        mqtt5.SubAckReasonCode.UNSPECIFIED_ERROR,
        mqtt5.SubAckReasonCode.NOT_AUTHORIZED,
    ):
        return "check its ACL"
    if reason_code == mqtt5.SubAckReasonCode.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED:
        return f"{describe_reason_code(reason_code.value)}; give each topic its own input"
    return describe_reason_code(reason_code.value)
