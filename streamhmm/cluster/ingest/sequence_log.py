"""Assigns sequence numbers to MQTT messages, and stores them in RabbitMQ instead of on a disk.

A batch is appended to several partitions, and the ingest may crash between two appends. It
therefore first appends the batch's fingerprints to this log, which fixes each message's sequence
number. After a restart it gives redelivered messages the same numbers, and each partition drops
the numbers that it has already applied.

Each MQTT connection starts a new epoch. The epoch fences records that a stale ingest appends late.
"""

import time
from typing import NamedTuple
from zlib import crc32

import msgspec

from streamhmm.cluster.entries import encode_record
from streamhmm.cluster.rabbitmq.stream_client import StreamClient
from streamhmm.mqtt.inbox import MessageBatch
from streamhmm.mqtt.redelivery import RedeliveryDetector, ResentMessages, compute_fingerprint
from streamhmm.runtime.entries import SubscriptionEntry

_RECOVERY_RECORD_COUNT = 4096
# Keeps the last SessionRecord within the records that recovery reads and retention keeps.
_BATCHES_PER_SESSION_RECORD = 256


class SessionRecord(msgspec.Struct, tag="session", forbid_unknown_fields=True):
    """The state of the ingest's MQTT session."""

    epoch: int = msgspec.field(name="connection")
    client_id: str
    subscribed: SubscriptionEntry
    last_sequence_number: int = msgspec.field(name="serial")
    is_new_session: bool = msgspec.field(default=False, name="fresh")
    """The broker started a new session, so it will redeliver no earlier message."""


class BatchRecord(msgspec.Struct, tag="taken", forbid_unknown_fields=True):
    """The fingerprints of messages with consecutive sequence numbers."""

    epoch: int = msgspec.field(name="connection")
    last_sequence_number: int = msgspec.field(name="serial")
    fingerprints: list[int]


class _RecordVersion(NamedTuple):
    """The order of records: by epoch, and then by sequence number."""

    epoch: int
    sequence_number: int


_decode_record = msgspec.msgpack.Decoder(SessionRecord | BatchRecord).decode


def _get_time_microseconds() -> int:
    """Return a counter value that exceeds all earlier ones, even if their records are deleted."""
    return time.time_ns() // 1000


class SequenceLog:
    def __init__(self, client: StreamClient) -> None:
        self._client = client
        qualified_name = client.definition.cluster.vhost + client.definition.name
        self.session = SessionRecord(
            epoch=0,
            client_id=f"streamhmm{crc32(qualified_name.encode()):08x}",
            subscribed=SubscriptionEntry([], granted=False),
            last_sequence_number=_get_time_microseconds(),
        )
        self._redelivery_detector = RedeliveryDetector()
        self._sequence_number_at_connect = 0
        self._batch_count = 0
        """The number of BatchRecords since the last SessionRecord."""
        self._pending_fingerprints: list[int] = []

    async def load(self) -> None:
        """Recover the session and the recent fingerprints from the end of the log."""
        fingerprints: list[int] = []
        latest_version = _RecordVersion(epoch=0, sequence_number=0)
        for record in map(_decode_record, await self._client.read_tail(_RECOVERY_RECORD_COUNT)):
            version = _RecordVersion(record.epoch, record.last_sequence_number)
            # The comparisons skip records that a retry duplicated or a stale ingest appended.
            if isinstance(record, SessionRecord) and version >= latest_version:
                if record.is_new_session:
                    fingerprints.clear()
                elif version.sequence_number < latest_version.sequence_number:
                    # A stale ingest appended these after the new epoch had loaded the log.
                    fenced_count = latest_version.sequence_number - version.sequence_number
                    del fingerprints[-fenced_count:]
                self.session = record
                latest_version = version
            elif isinstance(record, BatchRecord) and version > latest_version:
                fingerprints += record.fingerprints
                self.session.last_sequence_number = record.last_sequence_number
                latest_version = version
        self._redelivery_detector = RedeliveryDetector(fingerprints)

    async def begin_epoch(self, resumed: bool) -> None:
        """Start an epoch for a new MQTT connection. `resumed` is CONNACK's session-present flag.

        Call it after connecting: the broker has then disconnected any previous ingest, which can
        acknowledge no more messages.
        """
        await self.load()
        session = self.session
        session.epoch = max(session.epoch + 1, _get_time_microseconds())
        if not resumed:
            session.subscribed = SubscriptionEntry([], granted=False)
            # Skip the numbers that a stale ingest may still assign to the old session's messages.
            session.last_sequence_number = max(
                session.last_sequence_number, _get_time_microseconds()
            )
        self._redelivery_detector.handle_connect(resumed)
        self._sequence_number_at_connect = session.last_sequence_number
        self._pending_fingerprints = []
        await self.append_session(is_new_session=not resumed)

    async def append_session(self, is_new_session: bool = False) -> None:
        self._batch_count = 0
        record = msgspec.structs.replace(self.session, is_new_session=is_new_session)
        await self._client.append(encode_record(record))

    def locate_redeliveries(self, resent: ResentMessages) -> int:
        """Return the number of messages that get new numbers, but may be redeliveries."""
        return self._redelivery_detector.locate_redeliveries(resent)

    def assign_sequence_numbers(self, batch: MessageBatch) -> list[int]:
        """Return each message's sequence number, which is 0 at QoS 0.

        Call `commit` before appending the messages to a partition.
        """
        sequence_numbers = []
        detector = self._redelivery_detector
        pending_fingerprints = self._pending_fingerprints
        for message, dup in zip(batch.messages, batch.dup_flags, strict=True):
            if not message.packet_id:
                sequence_number = 0
            elif detector.expected_count and detector.is_redelivery(message, dup):
                sequence_number = self._sequence_number_at_connect - detector.expected_count
            else:
                pending_fingerprints.append(compute_fingerprint(message))
                sequence_number = self.session.last_sequence_number + len(pending_fingerprints)
            sequence_numbers.append(sequence_number)
        return sequence_numbers

    async def commit(self) -> None:
        """Persist the sequence numbers assigned since the last commit."""
        fingerprints = self._pending_fingerprints
        self._pending_fingerprints = []
        await self.append_fingerprints(fingerprints)

    async def append_fingerprints(self, fingerprints: list[int]) -> None:
        if not fingerprints:
            return
        self.session.last_sequence_number += len(fingerprints)
        record = BatchRecord(
            epoch=self.session.epoch,
            last_sequence_number=self.session.last_sequence_number,
            fingerprints=fingerprints,
        )
        await self._client.append(encode_record(record))
        self._batch_count += 1
        if self._batch_count >= _BATCHES_PER_SESSION_RECORD:
            await self.append_session()
