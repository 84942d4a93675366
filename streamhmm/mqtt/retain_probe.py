"""Finding out whether a publisher retains its messages, which MQTT does not tell a subscriber.

A retained value that equals the previous retained one is either a leftover, or a real change back
to that value. The engine can tell them apart once it has seen the topic's retained value change.
So after a live change, the consumer subscribes again, and the broker resends what it retains.
"""

import asyncio
from collections.abc import Callable
from operator import attrgetter
from zlib import crc32

from streamhmm.inputs.message import Message

_MAX_TOPIC_COUNT = 1_000_000
_MIN_INTERVAL_SECONDS = 1.0
_MAX_INTERVAL_SECONDS = 3600.0
# Limits the average rate at which probes make the broker resend retained messages.
_RESENT_MESSAGES_PER_SECOND = 200

_is_retained = attrgetter("retained")


class RetainProbe:
    def __init__(self, resubscribe: Callable[[], None]) -> None:
        self._resubscribe = resubscribe
        self._unverified_checksums: dict[str, int] = {}
        """The retained payload of each topic whose retained value has not been seen to change."""
        self._verified_topics: set[str] = set()
        self._interval = _MIN_INTERVAL_SECONDS
        self._last_probe_time = -float("inf")
        self._timer: asyncio.TimerHandle | None = None

    def inspect_messages(self, messages: list[Message]) -> None:
        if not self._unverified_checksums and not any(map(_is_retained, messages)):
            return
        for message in messages:
            checksum = self._unverified_checksums.get(message.topic)
            if message.retained:
                self._record_retained(message, checksum)
            elif checksum is not None and checksum != crc32(message.payload):
                self._schedule_probe()

    def _record_retained(self, message: Message, previous_checksum: int | None) -> None:
        topic = message.topic
        if previous_checksum is None:
            if topic not in self._verified_topics and self._count_topics() < _MAX_TOPIC_COUNT:
                self._unverified_checksums[topic] = crc32(message.payload)
        elif previous_checksum != crc32(message.payload):
            del self._unverified_checksums[topic]
            self._verified_topics.add(topic)
            self._interval = _MIN_INTERVAL_SECONDS

    def _count_topics(self) -> int:
        return len(self._unverified_checksums) + len(self._verified_topics)

    def _schedule_probe(self) -> None:
        if self._timer is None:
            interval = max(self._interval, self._count_topics() / _RESENT_MESSAGES_PER_SECOND)
            loop = asyncio.get_running_loop()
            due_time = max(self._last_probe_time + interval, loop.time())
            self._timer = loop.call_at(due_time, self._probe)

    def _probe(self) -> None:
        """Back off, because a topic with a leftover retained message is never verified."""
        self._timer = None
        self._last_probe_time = asyncio.get_running_loop().time()
        self._interval = min(2 * self._interval, _MAX_INTERVAL_SECONDS)
        self._resubscribe()
