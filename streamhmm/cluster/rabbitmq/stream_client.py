"""Appends to a RabbitMQ stream and reads ranges of it, with retries across node failures."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Self, TypeVar

from streamhmm.cluster.rabbitmq.connection import (
    Chunk,
    RabbitConnection,
    RabbitUnavailableError,
    StartOffset,
)
from streamhmm.cluster.rabbitmq.stream_definition import StreamDefinition
from streamhmm.common.errors import UserError
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.runtime.backoff import ExponentialBackoff

T = TypeVar("T")

_MARKER_PREFIX = b"\xc1"  # no MessagePack value starts with this byte
_MIN_RETRY_DELAY_SECONDS = 0.05
_MAX_RETRY_DELAY_SECONDS = 1.0
_BACKOFF_RESET_SECONDS = 10
_EMPTY_STREAM_TIMEOUT_SECONDS = 3
_RANGE_PREFETCH_COUNT = 64


async def retry_with_backoff(
    operation: Callable[[], Awaitable[T]],
    counters: EventCounters,
    retryable_errors: tuple[type[Exception], ...] = (RabbitUnavailableError, UserError),
) -> T:
    """Call `operation` until it succeeds.

    UserError is retried by default, so that an authentication failure does not end a running
    process.
    """
    backoff = ExponentialBackoff(_MIN_RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS)
    while True:
        start_time = time.monotonic()
        try:
            return await operation()
        except retryable_errors as error:
            counters.record_warning("rabbitmq_errors", f"retrying a RabbitMQ request: {error}")
        if time.monotonic() - start_time > _BACKOFF_RESET_SECONDS:
            backoff.reset_delay()
        else:
            backoff.increase_delay()
        await backoff.sleep()


async def read_chunk(
    connection: RabbitConnection, stream_name: str, offset: StartOffset
) -> Chunk | None:
    """Return the chunk at `offset`, or None if the stream is empty.

    RabbitMQ sends no response for an empty stream, so that case is detected by a timeout.
    """
    async with connection.read_chunks(stream_name, offset, prefetch_count=1) as receive_chunk:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EMPTY_STREAM_TIMEOUT_SECONDS):
                return await receive_chunk()
    return None


def drop_markers(records: list[bytes]) -> list[bytes]:
    """Remove the records that StreamClient.append_marker wrote."""
    return [record for record in records if not record.startswith(_MARKER_PREFIX)]


async def read_records(
    connection: RabbitConnection, stream_name: str, start_offset: int, end_offset: int
) -> AsyncIterator[bytes]:
    """Yield the records in [start_offset, end_offset) that retention has not deleted.

    `end_offset` must not exceed the stream's end offset.
    """
    if start_offset >= end_offset:
        return
    next_offset = start_offset
    async with connection.read_chunks(
        stream_name, start_offset, prefetch_count=_RANGE_PREFETCH_COUNT
    ) as receive_chunk:
        while next_offset < end_offset:
            chunk = await receive_chunk()
            start_index = max(next_offset - chunk.first_offset, 0)
            end_index = max(end_offset - chunk.first_offset, 0)
            for record in drop_markers(chunk.records[start_index:end_index]):
                yield record
            next_offset = max(next_offset, chunk.end_offset)


async def read_last_records(
    connection: RabbitConnection, stream_name: str, end_offset: int, min_count: int
) -> list[bytes]:
    """Return at least the last `min_count` records before `end_offset`, or all if it has fewer."""
    window_size = min_count + min_count // 4  # markers occupy offsets too
    while True:
        start_offset = max(end_offset - window_size, 0)
        records = [
            record
            async for record in read_records(connection, stream_name, start_offset, end_offset)
        ]
        if len(records) >= min_count or start_offset == 0:
            return records
        window_size *= 8


class StreamClient:
    """A reconnecting client for one stream, and a context manager that disconnects on exit.

    Every request is retried until it succeeds, so a record may be appended more than once.
    """

    def __init__(
        self, definition: StreamDefinition, connection_name: str, counters: EventCounters
    ) -> None:
        self.definition = definition
        self.is_failing = False
        self._connection_name = connection_name
        self._counters = counters
        self._connection: RabbitConnection | None = None
        self._lock = asyncio.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.disconnect()
        self._connection = None

    async def run_with_retry(self, operation: Callable[[RabbitConnection], Awaitable[T]]) -> T:
        """Call `operation` with a connection to the stream's leader, until it succeeds."""

        async def run_once() -> T:
            try:
                if not self._connection:
                    self._connection = await RabbitConnection.connect_to_leader(
                        self.definition.cluster, self.definition.name, self._connection_name
                    )
                result = await operation(self._connection)
            except (RabbitUnavailableError, UserError):
                self.is_failing = True
                self._disconnect()
                raise
            self.is_failing = False
            return result

        async with self._lock:
            return await retry_with_backoff(run_once, self._counters)

    async def append(self, record: bytes) -> None:
        stream_name = self.definition.name
        await self.run_with_retry(lambda connection: connection.append(stream_name, record))

    async def append_marker(self) -> int:
        """Append a record that readers skip, and return the offset after it.

        That offset is an upper bound for all records confirmed before the call.
        """
        stream_name = self.definition.name

        async def append_and_locate_marker(connection: RabbitConnection) -> int:
            marker = _MARKER_PREFIX + secrets.token_bytes(16)
            async with connection.read_chunks(stream_name, "next") as receive_chunk:
                await connection.append(stream_name, marker)
                chunk = await receive_chunk()
                while marker not in chunk.records:
                    chunk = await receive_chunk()
            return chunk.first_offset + chunk.records.index(marker) + 1

        return await self.run_with_retry(append_and_locate_marker)

    async def read_tail(self, min_count: int) -> list[bytes]:
        """Return at least the stream's last `min_count` records, or all if it has fewer."""
        stream_name = self.definition.name
        end_offset = await self.append_marker()
        return await self.run_with_retry(
            lambda connection: read_last_records(connection, stream_name, end_offset, min_count)
        )
