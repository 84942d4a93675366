"""The queue of results, which holds each one until the broker has confirmed or refused it."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from streamhmm.common.errors import quote_value
from streamhmm.engine.results import ProcessResult
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.errors import BrokerRefusedError, BrokerUnavailableError
from streamhmm.mqtt.protocol.session import Publication, Receipt

STATUS_ONLINE = b"online"
STATUS_OFFLINE = b"offline"

_MAX_QUEUED_RESULTS = 8192
_MAX_QUEUED_BYTES = 16 * 2**20
# Some brokers refuse a message by disconnecting. So after a disconnect, the first unconfirmed
# results are suspects, and are published one at a time. A suspect counts as refused after
# _MAX_SUSPECT_FAILURES consecutive disconnects, each within _SUSPECT_FAILURE_SECONDS.
_MAX_SUSPECT_RESULTS = 32
_MAX_SUSPECT_FAILURES = 4
_SUSPECT_FAILURE_SECONDS = 2
_TOPIC_BLOCK_SECONDS = 600
_SETTLED_RECEIPT = -1


class _PendingEntry(NamedTuple):
    """A log entry whose results are settled once `end_result_count` results are, in total."""

    offset: int
    end_result_count: int
    byte_count: int
    arrival_time: float | None


class _TopicBlock(NamedTuple):
    """Payloads of at least `min_payload_size` bytes are dropped until `expiry_time`."""

    min_payload_size: int
    expiry_time: float


class Outbox:
    """A result is queued, then in flight, and then settled: confirmed or refused."""

    def __init__(self, counters: EventCounters, status_topic: str) -> None:
        self.confirmed_offset = 0
        """The log offset up to which every result is settled."""
        self.published_status: bytes | None = None
        """The status that the current connection has published, or None while disconnected."""
        self.on_progress: Callable[[], None] = lambda: None
        """Called after `confirmed_offset` or `published_status` has changed."""
        self.on_latency: Callable[[float], None] = lambda _: None
        """Called with the seconds from an entry's arrival until its results are settled."""
        self.on_suspected_refusal: Callable[[], None] = lambda: None
        """Called when a result, and not the network, has probably caused a disconnect."""
        self.on_commands: Callable[[ProcessResult], None] = lambda _: None
        """Called with a result that has commands, which bypass the queue."""
        self._counters = counters
        self._status_topic = status_topic
        self._status = STATUS_OFFLINE
        self._queued: deque[Publication] = deque()
        self._in_flight: list[Publication] = []
        self._in_flight_receipts: list[Receipt] = []
        self._pending_entries: deque[_PendingEntry] = deque()
        self._added_count = 0
        self._pending_bytes = 0
        self._wakeup_event = asyncio.Event()
        self._suspect_count = 0
        self._suspect_failure_count = 0
        self._topic_blocks: dict[str, _TopicBlock] = {}

    def __len__(self) -> int:
        """The number of unsettled results."""
        return len(self._queued) + len(self._in_flight)

    @property
    def is_full(self) -> bool:
        return (
            len(self) >= _MAX_QUEUED_RESULTS
            or len(self._pending_entries) >= _MAX_QUEUED_RESULTS
            or self._pending_bytes >= _MAX_QUEUED_BYTES
        )

    def add_results(
        self, offset: int, result: ProcessResult, arrival_time: float | None = None
    ) -> None:
        """Queue the publications of the log entry at `offset`."""
        if result.commands:
            self.on_commands(result)
        byte_count = sum(map(len, result.payloads))
        self._queued.extend(zip(result.topics, result.payloads, result.retain_flags, strict=True))
        self._added_count += len(result.topics)
        self._pending_bytes += byte_count
        self._pending_entries.append(
            _PendingEntry(
                offset=offset,
                end_result_count=self._added_count,
                byte_count=byte_count,
                arrival_time=arrival_time if byte_count else None,
            )
        )
        self._advance_confirmed_offset()
        self._wakeup_event.set()

    def set_status(self, status: bytes) -> None:
        self._status = status
        self._wakeup_event.set()

    async def run_session(self, connection: Connection) -> None:
        """Publish until the connection closes. Unconfirmed results are then queued again."""
        connection.on_activity = self._wakeup_event.set
        try:
            while not connection.is_closed:
                self._wakeup_event.clear()
                await self._publish_status(connection)
                if self._suspect_count and self._queued:
                    await self._publish_suspect(connection)
                    continue
                self._remove_settled_results(connection)
                self._publish_queued_results(connection)
                self._remove_settled_results(connection)  # at QoS 0, or if refused without sending
                if self._queued and connection.publish_capacity:
                    await asyncio.sleep(0)
                else:
                    await self._wakeup_event.wait()
            raise connection.get_disconnect_error()
        finally:
            self.published_status = None
            self._remove_settled_results(connection)
            # mosquitto can drop pending PUBACKs when it disconnects, so the result that caused
            # the disconnect is not always the first unconfirmed one.
            suspect_count = min(len(self._in_flight), _MAX_SUSPECT_RESULTS)
            self._suspect_count = max(self._suspect_count, suspect_count)
            self._queued.extendleft(reversed(self._in_flight))
            self._in_flight.clear()
            self._in_flight_receipts.clear()
            self.on_progress()

    async def _publish_status(self, connection: Connection) -> None:
        status = self._status
        if status != self.published_status:
            receipt = await connection.publish(self._status_topic, status, retain=True)
            if refusal_reason := await connection.wait_for_confirmation(receipt):
                self._record_refusal(self._status_topic, refusal_reason)
            self.published_status = status
            self.on_progress()

    def _publish_queued_results(self, connection: Connection) -> None:
        queued = self._queued
        result_count = min(len(queued), connection.publish_capacity)
        if not result_count:
            return
        publications = [queued.popleft() for _ in range(result_count)]
        self._in_flight += publications
        if not self._topic_blocks:
            self._in_flight_receipts += connection.publish_batch(publications)
            return
        for publication in publications:
            topic, payload, _retain = publication
            if self._is_blocked(topic, payload):
                self._record_refusal(topic, "it disconnected on an earlier result on this topic")
                # It is settled together with the result before it, which keeps the order.
                receipts = self._in_flight_receipts
                receipts.append(receipts[-1] if receipts else _SETTLED_RECEIPT)
            else:
                self._in_flight_receipts += connection.publish_batch([publication])

    def _remove_settled_results(self, connection: Connection) -> None:
        receipts = self._in_flight_receipts
        settled_count = bisect_left(receipts, connection.settled_count)
        if not settled_count:
            return
        if connection.refusal_reasons:
            for index in range(settled_count):
                if refusal_reason := connection.refusal_reasons.pop(receipts[index], None):
                    topic, _payload, _retain = self._in_flight[index]
                    self._record_refusal(topic, refusal_reason)
        del receipts[:settled_count]
        del self._in_flight[:settled_count]
        self._advance_confirmed_offset()

    async def _publish_suspect(self, connection: Connection) -> None:
        """Publish the first queued result with nothing else in flight, and wait for its PUBACK."""
        topic, payload, retain = self._queued[0]
        start_time = time.monotonic()
        try:
            if self._is_blocked(topic, payload):
                raise BrokerRefusedError(
                    f"it disconnects on this payload of {len(payload):,} bytes; "
                    "check its packet size limit and its ACL"
                )
            receipt = await connection.publish(topic, payload, retain)
            if refusal_reason := await connection.wait_for_confirmation(receipt):
                raise BrokerRefusedError(refusal_reason)
        except BrokerRefusedError as error:
            self._record_refusal(topic, str(error))
        except BrokerUnavailableError:
            if time.monotonic() - start_time < _SUSPECT_FAILURE_SECONDS:
                self._suspect_failure_count += 1
                self.on_suspected_refusal()
            else:
                self._suspect_failure_count = 0
            if self._suspect_failure_count >= _MAX_SUSPECT_FAILURES:
                self._topic_blocks[topic] = _TopicBlock(
                    min_payload_size=len(payload), expiry_time=start_time + _TOPIC_BLOCK_SECONDS
                )
            raise
        self._queued.popleft()
        self._suspect_count -= 1
        self._suspect_failure_count = 0
        self._advance_confirmed_offset()

    def _is_blocked(self, topic: str, payload: bytes) -> bool:
        block = self._topic_blocks.get(topic)
        if block is None:
            return False
        if time.monotonic() > block.expiry_time:
            del self._topic_blocks[topic]
            return False
        return len(payload) >= block.min_payload_size

    def _record_refusal(self, topic: str, reason: str) -> None:
        self._counters.record_warning(
            "refused", f"the broker refused a result on {quote_value(topic)}: {reason}"
        )

    def _advance_confirmed_offset(self) -> None:
        settled_count = self._added_count - len(self)
        pending_entries = self._pending_entries
        while pending_entries and pending_entries[0].end_result_count <= settled_count:
            entry = pending_entries.popleft()
            self.confirmed_offset = entry.offset
            self._pending_bytes -= entry.byte_count
            if entry.arrival_time is not None:
                self.on_latency(max(0, time.time() - entry.arrival_time))
            self.on_progress()
