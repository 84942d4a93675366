"""Corrects the stale retained messages that a partition's previous owner left at the broker."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from streamhmm.cluster.worker.partition import Partition
from streamhmm.cluster.worker.shared_outbox import SharedOutbox
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.spec.pipeline import OutputConfig
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.connection import Connection

# Most mismatches are this worker's own previous message, with the current one still in flight.
_GRACE_PERIOD_SECONDS = 1.0
_REPUBLISH_BATCH_SIZE = 256


class _StateVersion(msgspec.Struct):
    """The keys of a `state` payload that determine its order."""

    step: int
    time: float


class _Mismatch(NamedTuple):
    observed_payload: bytes
    observed_at: float
    result_count: int
    """The outbox's `added_count` at `observed_at`. Those results may still correct the topic."""


def _is_newer(observed_payload: bytes, expected_payload: bytes) -> bool:
    """Return whether `observed_payload` comes from a later log entry than `expected_payload`."""
    try:
        observed = msgspec.json.decode(observed_payload, type=_StateVersion)
        expected = msgspec.json.decode(expected_payload, type=_StateVersion)
    except ValueError:
        return False
    return observed.step > expected.step and observed.time >= expected.time


async def republish_retained(partition: Partition, shared_outbox: SharedOutbox) -> None:
    """Republish all of a partition's retained messages, in batches between its regular results.

    Comparing them with the broker's instead would send every worker those of all partitions.
    """
    topics = partition.get_retained_topics()
    for start_index in range(0, len(topics), _REPUBLISH_BATCH_SIZE):
        await shared_outbox.wait_for_capacity()
        result = ProcessResult()
        for topic in topics[start_index : start_index + _REPUBLISH_BATCH_SIZE]:
            payload = partition.get_retained_payload(topic)
            if payload is not None:
                result.topics.append(topic)
                result.payloads.append(payload)
                result.retain_flags.append(True)
        shared_outbox.add_result(result)
        await asyncio.sleep(0)


class RetainedReconciler:
    """Subscribes to the retained output topics, and republishes those that have a stale payload.

    `get_expected_payload` returns a topic's current payload, or None if this worker does not own
    the topic.
    """

    def __init__(
        self,
        output_config: OutputConfig,
        shared_outbox: SharedOutbox,
        counters: EventCounters,
        get_expected_payload: Callable[[str], bytes | None],
    ) -> None:
        self.is_subscribed = False
        self.on_subscribed: Callable[[], None] = lambda: None
        self._output_config = output_config
        self._shared_outbox = shared_outbox
        self._counters = counters
        self._get_expected_payload = get_expected_payload
        self._mismatches: OrderedDict[str, _Mismatch] = OrderedDict()
        """By topic, oldest first."""
        self._unchecked_status: bytes | None = None
        """The last payload on the status topic, until this worker has an expected one."""

    async def run(self, connection: Connection) -> None:
        """Reconcile until `connection` closes, and then raise its disconnect error."""
        message_arrived = asyncio.Event()
        connection.on_activity = message_arrived.set
        prefix = self._output_config.prefix
        await connection.subscribe([self._output_config.status_topic])
        topic_filters = [f"{prefix}/+/+/state", f"{prefix}/+/+/availability"]
        await connection.subscribe(topic_filters, retain_handling="never")
        self.is_subscribed = True
        self.on_subscribed()
        try:
            while not connection.is_closed:
                message_arrived.clear()
                for message in connection.take_batch().messages:
                    self._check_message(message.topic, message.payload)
                self._repair_status()
                self._repair_mismatches()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_GRACE_PERIOD_SECONDS / 2):
                        await message_arrived.wait()
        finally:
            self.is_subscribed = False
        raise connection.get_disconnect_error()

    def _check_message(self, topic: str, payload: bytes) -> None:
        if topic == self._output_config.status_topic:
            self._unchecked_status = payload
            return
        self._mismatches.pop(topic, None)
        expected_payload = self._get_expected_payload(topic)
        if expected_payload is None or expected_payload == payload:
            return
        self._mismatches[topic] = _Mismatch(
            observed_payload=payload,
            observed_at=time.monotonic(),
            result_count=self._shared_outbox.added_count,
        )

    def _repair_status(self) -> None:
        """Overwrite another worker's last will at once, as no correction is in flight."""
        topic = self._output_config.status_topic
        expected_payload = self._get_expected_payload(topic)
        if expected_payload is None or self._unchecked_status is None:
            return
        if expected_payload != self._unchecked_status:
            self._publish_retained(topic, expected_payload)
        self._unchecked_status = None

    def _repair_mismatches(self) -> None:
        """Republish the topics that still mismatch after the grace period."""
        cutoff_time = time.monotonic() - _GRACE_PERIOD_SECONDS
        confirmed_count = self._shared_outbox.confirmed_count
        expired_topics = []
        for topic, mismatch in self._mismatches.items():
            if mismatch.observed_at > cutoff_time or mismatch.result_count > confirmed_count:
                break
            expired_topics.append(topic)
        for topic in expired_topics:
            observed_payload = self._mismatches.pop(topic).observed_payload
            expected_payload = self._get_expected_payload(topic)
            if expected_payload is None or expected_payload == observed_payload:
                continue
            if not _is_newer(observed_payload, expected_payload):
                self._counters.event_counts["retained_repairs"] += 1
                self._publish_retained(topic, expected_payload)

    def _publish_retained(self, topic: str, payload: bytes) -> None:
        result = ProcessResult(topics=[topic], payloads=[payload], retain_flags=[True])
        self._shared_outbox.add_result(result)
