"""Partition handover: the assignment of a partition to this worker, and its revocation.

RabbitMQ keeps one active consumer per partition. In a rebalance, a handover has four steps:

1. RabbitMQ deactivates the old owner, which runs `PartitionAssignment.revoke`.
2. Its PartitionConsumer stops, waits for the MQTT broker to confirm the pending results, and writes
   a final checkpoint.
3. RabbitMQ activates the new owner, which runs `PartitionAssignment.assign`.
4. Its PartitionConsumer restores the latest snapshot and replays the log, publishing only the
   results after the checkpoint's confirmed offset.

If the old owner crashes, steps 1 and 2 are skipped, and the new owner publishes the results since
the last periodic checkpoint again. Results depend only on the log, so a stale owner can publish
duplicates but no different results. It stops when it sees the checkpoints of another owner.
"""

import asyncio
import logging
import time
from contextlib import suppress

from streamhmm.cluster import topology
from streamhmm.cluster.checkpoints import (
    UnrecoverablePartitionError,
    detect_active_owner,
    read_owners,
)
from streamhmm.cluster.rabbitmq.connection import RabbitConnection
from streamhmm.cluster.rabbitmq.stream_client import StreamClient, retry_with_backoff
from streamhmm.cluster.worker.context import WorkerContext
from streamhmm.cluster.worker.partition_consumer import (
    CHECKPOINT_INTERVAL_SECONDS,
    PartitionConsumer,
)

log = logging.getLogger(__name__)

_SUCCESSOR_TIMEOUT_SECONDS = 3 * CHECKPOINT_INTERVAL_SECONDS
# A new owner's first checkpoint takes several times as long as one connection to RabbitMQ.
_SUCCESSOR_TIMEOUT_CONNECT_FACTOR = 5
# A previous owner writes a few checkpoints before it detects that its connection has failed.
_MAX_FOREIGN_CHECKPOINT_COUNT = 5


class PartitionAssignment:
    """Starts and stops one partition's consumer in response to RabbitMQ's consumer updates.

    It is valid while `connection` is in the partition's consumer group. While the partition is
    assigned, `consumers` holds its consumer under `partition_index`.
    """

    def __init__(
        self,
        context: WorkerContext,
        partition_index: int,
        connection: RabbitConnection,
        consumers: dict[int, PartitionConsumer],
    ) -> None:
        self._context = context
        self._partition_index = partition_index
        self._connection = connection
        self._consumers = consumers
        self._revoked = asyncio.Event()
        self._consumer_task: asyncio.Task[None] | None = None
        self._ownership_check_task: asyncio.Task[None] | None = None

    async def handle_consumer_update(self, is_active: bool) -> None:
        await self.revoke()
        if is_active:
            self.assign()
        else:
            self._ownership_check_task = asyncio.create_task(self._verify_successor())

    def assign(self) -> None:
        """Start consuming the partition."""
        self._revoked.clear()
        consumer = PartitionConsumer(self._context, self._partition_index)
        self._consumers[self._partition_index] = consumer
        self._consumer_task = asyncio.create_task(consumer.run(self._revoked))
        self._consumer_task.add_done_callback(self._handle_consumer_exit)
        self._ownership_check_task = asyncio.create_task(self._verify_exclusive_ownership())

    async def revoke(self) -> None:
        """Stop the consumer, if any, and wait for its final checkpoint.

        If the consumer failed, raise its exception.
        """
        if self._ownership_check_task:
            self._ownership_check_task.cancel()
        consumer_task = self._consumer_task
        if consumer_task:
            self._revoked.set()
            try:
                await asyncio.wait([consumer_task])
            finally:
                # Also wait after a cancellation, or the consumer would overlap the next assignment.
                await asyncio.wait([consumer_task])
                self._consumer_task = None
                consumer_task.result()
                log.info("partition %d revoked", self._partition_index)

    def _handle_consumer_exit(self, _: object) -> None:
        del self._consumers[self._partition_index]
        if not self._revoked.is_set():
            # This ends the subscription, and `revoke` then raises the consumer's exception.
            self._connection.disconnect()

    async def _verify_exclusive_ownership(self) -> None:
        """Disconnect, and so resubscribe, if another worker keeps writing checkpoints as the owner.

        RabbitMQ 4.2 may deactivate a consumer without notifying it, and has no query for the active
        consumer. Either owner may therefore resubscribe, after which RabbitMQ activates only one.
        """
        context = self._context
        stream = topology.get_progress_stream(context.config.cluster, self._partition_index)
        foreign_owners: list[str] = []

        async def collect_foreign_owners(connection: RabbitConnection) -> None:
            async with connection.read_chunks(stream.name, "next") as receive_chunk:
                while len(foreign_owners) < _MAX_FOREIGN_CHECKPOINT_COUNT:
                    owners = read_owners(await receive_chunk())
                    foreign_owners.extend(name for name in owners if name != context.worker_name)

        with (
            suppress(UnrecoverablePartitionError),
            StreamClient(stream, context.connection_name, context.counters) as client,
        ):
            await client.run_with_retry(collect_foreign_owners)
            self._connection.disconnect(
                f"partition {self._partition_index} is also owned by {foreign_owners[-1]}"
            )

    async def _verify_successor(self) -> None:
        """Disconnect, and so resubscribe, unless a new owner writes a checkpoint in time.

        If the group changes again during a handover, RabbitMQ 4.2 may select the consumer that it
        is deactivating, without notifying it. The partition then has no owner until that consumer
        resubscribes.
        """
        context = self._context
        stream = topology.get_progress_stream(context.config.cluster, self._partition_index)

        async def check_successor() -> None:
            start_time = time.monotonic()
            with await RabbitConnection.connect_to_leader(
                stream.cluster, stream.name, context.connection_name
            ) as connection:
                # On overloaded hosts, a fixed timeout would make each handover cause another.
                connect_seconds = time.monotonic() - start_time
                timeout = (
                    _SUCCESSOR_TIMEOUT_SECONDS + _SUCCESSOR_TIMEOUT_CONNECT_FACTOR * connect_seconds
                )
                if not await detect_active_owner(connection, stream.name, timeout):
                    self._connection.disconnect(
                        f"partition {self._partition_index} has no owner "
                        f"{timeout:.0f} s after its revocation"
                    )

        with suppress(UnrecoverablePartitionError):
            await retry_with_backoff(check_successor, context.counters)
