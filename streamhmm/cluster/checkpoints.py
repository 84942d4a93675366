"""A partition's checkpoints: its snapshot stream and its progress stream.

A stale owner can still append to both. Everything that it writes is valid for the log, so a reader
uses the highest offsets that it finds.
"""

import asyncio
import secrets
import time
from contextlib import ExitStack, suppress

import msgspec

from streamhmm.cluster import topology
from streamhmm.cluster.entries import encode_record
from streamhmm.cluster.partition_state import PartitionSnapshot
from streamhmm.cluster.rabbitmq.connection import Chunk, RabbitConnection
from streamhmm.cluster.rabbitmq.stream_client import StreamClient, drop_markers, read_records
from streamhmm.config.cluster import ClusterConfig
from streamhmm.engine.memory_limit import MemoryUsage
from streamhmm.engine.storage import version
from streamhmm.monitoring.event_counters import EventCounters

RECENT_PROGRESS_COUNT = 64
# A snapshot is split into records, each of which is: token, byte offset, and a part of the data.
_TOKEN_BYTES = 8
_BYTE_OFFSET_BYTES = 8
_MAX_PART_BYTES = 2**19
# Retention must keep the last snapshot while the next is written, and allow for failed attempts.
_MIN_RETAINED_SNAPSHOT_COUNT = 4


class DataLossError(Exception):
    """A snapshot or log entries that the partition needs have been deleted."""


class UnrecoverablePartitionError(Exception):
    """The partition cannot continue, even with `--accept-loss`."""


def check_format_version(format_version: int) -> None:
    try:
        version.check_format_version(format_version)
    except version.StoredFormatError as error:
        raise UnrecoverablePartitionError(f"its data was {error}. Upgrade the workers") from None


class SnapshotManifest(msgspec.Struct, forbid_unknown_fields=True):
    """The location of a complete snapshot. It is recorded only after every part is stored."""

    offset: int
    """The offset of the first log entry that the snapshot does not cover."""
    token: bytes
    """The prefix of the snapshot's records, which distinguishes them from other writers'."""
    start_offset: int = msgspec.field(name="start")
    end_offset: int = msgspec.field(name="end")
    """The records lie between these two offsets of the snapshot stream."""
    byte_count: int = msgspec.field(name="size")
    format_version: int = msgspec.field(default=version.FORMAT_VERSION, name="format")


class ProgressRecord(msgspec.Struct, forbid_unknown_fields=True):
    owner: str = ""
    """The worker's name, or empty after it has released the partition."""
    timestamp: float = msgspec.field(default=0, name="time")
    applied_offset: int = msgspec.field(default=0, name="applied")
    """The offset of the next entry to apply."""
    applied_timestamp: float = msgspec.field(default=0, name="applied_time")
    """When RabbitMQ stored the last applied entry."""
    confirmed_offset: int = msgspec.field(default=0, name="confirmed")
    """The MQTT broker has confirmed the results of all entries before this offset."""
    stream_count: int = msgspec.field(default=0, name="streams")
    snapshot: SnapshotManifest | None = None
    error: str = msgspec.field(default="", name="trouble")
    memory_usages: dict[str, MemoryUsage] = {}
    """By pipeline name. An ingest checks a new configuration against them."""


def merge_progress_records(records: list[bytes]) -> ProgressRecord:
    """Return the last record, with the highest confirmed offset and the latest snapshot of all."""
    if not records:
        return ProgressRecord()
    try:
        history = [msgspec.msgpack.decode(record, type=ProgressRecord) for record in records]
    except ValueError as error:
        raise UnrecoverablePartitionError(
            f"its progress records cannot be decoded: {error}. If a newer streamhmm wrote them, "
            "upgrade this installation"
        ) from None
    # Reversed, so that the most recently written snapshot is chosen among equal offsets.
    manifests = [progress.snapshot for progress in reversed(history) if progress.snapshot]
    return msgspec.structs.replace(
        history[-1],
        confirmed_offset=max(progress.confirmed_offset for progress in history),
        snapshot=max(manifests, key=lambda manifest: manifest.offset, default=None),
    )


def decode_snapshot(manifest: SnapshotManifest, records: list[bytes]) -> PartitionSnapshot:
    """Reassemble a snapshot from `records` of the snapshot stream, which may have duplicates."""
    header_bytes = _TOKEN_BYTES + _BYTE_OFFSET_BYTES
    parts_by_byte_offset = {
        int.from_bytes(record[_TOKEN_BYTES:header_bytes]): record[header_bytes:]
        for record in records
        if record.startswith(manifest.token)
    }
    data = b"".join(part for _, part in sorted(parts_by_byte_offset.items()))
    if len(data) != manifest.byte_count:
        raise DataLossError(
            f"retention has removed its last snapshot: {len(data):,} of "
            f"{manifest.byte_count:,} bytes remain"
        )
    return msgspec.msgpack.decode(data, type=PartitionSnapshot)


def read_owners(chunk: Chunk) -> list[str]:
    """Return the worker name of each record in a progress stream's `chunk` that has an owner."""
    owners = [merge_progress_records([record]).owner for record in drop_markers(chunk.records)]
    return [owner for owner in owners if owner]


async def detect_active_owner(
    connection: RabbitConnection, progress_stream_name: str, timeout: float
) -> bool:
    """Return whether an owner appends a progress record within `timeout` seconds."""
    async with connection.read_chunks(progress_stream_name, "next") as read_next_chunk:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    if read_owners(await read_next_chunk()):
                        return True
    return False


class CheckpointStore:
    def __init__(
        self,
        cluster: ClusterConfig,
        partition_index: int,
        connection_name: str,
        exit_stack: ExitStack,
        counters: EventCounters,
    ) -> None:
        progress_stream = topology.get_progress_stream(cluster, partition_index)
        snapshot_stream = topology.get_snapshot_stream(cluster, partition_index)
        self._progress_client = exit_stack.enter_context(
            StreamClient(progress_stream, connection_name, counters)
        )
        self._snapshot_client = exit_stack.enter_context(
            StreamClient(snapshot_stream, connection_name, counters)
        )

    async def read_progress(self) -> ProgressRecord:
        return merge_progress_records(await self._progress_client.read_tail(RECENT_PROGRESS_COUNT))

    async def append_progress(self, progress: ProgressRecord) -> None:
        record = msgspec.structs.replace(progress, timestamp=time.time())
        await self._progress_client.append(encode_record(record))

    def get_retention_error(self, snapshot_bytes: int) -> str:
        """Return an error message if retention is too small for such snapshots, or else ""."""
        required_bytes = snapshot_bytes * _MIN_RETAINED_SNAPSHOT_COUNT
        if required_bytes <= self._snapshot_client.definition.retention_bytes:
            return ""
        required_mib = required_bytes >> 20
        return f"its snapshots need a `cluster.snapshot_retention` of at least {required_mib:,} MiB"

    async def write_snapshot(self, offset: int, data: bytes) -> SnapshotManifest:
        """Store `data`, a snapshot that covers the log entries before `offset`."""
        # The leading zero byte distinguishes these records from markers.
        token = b"\0" + secrets.token_bytes(_TOKEN_BYTES - 1)
        start_offset = await self._snapshot_client.append_marker()
        for byte_offset in range(0, len(data), _MAX_PART_BYTES):
            part = data[byte_offset : byte_offset + _MAX_PART_BYTES]
            record = token + byte_offset.to_bytes(_BYTE_OFFSET_BYTES) + part
            await self._snapshot_client.append(record)
        end_offset = await self._snapshot_client.append_marker()
        return SnapshotManifest(
            offset=offset,
            token=token,
            start_offset=start_offset,
            end_offset=end_offset,
            byte_count=len(data),
        )

    async def read_snapshot(self, manifest: SnapshotManifest) -> PartitionSnapshot:
        check_format_version(manifest.format_version)
        stream_name = self._snapshot_client.definition.name
        end_offset = min(manifest.end_offset, await self._snapshot_client.append_marker())

        async def read_parts(connection: RabbitConnection) -> list[bytes]:
            records = read_records(connection, stream_name, manifest.start_offset, end_offset)
            return [record async for record in records if record.startswith(manifest.token)]

        return decode_snapshot(manifest, await self._snapshot_client.run_with_retry(read_parts))
