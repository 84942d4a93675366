"""A worker's membership in the consumer group of every partition.

RabbitMQ assigns partition p to member p mod n of its group of n workers. The assignment is balanced
only if all groups list the workers in the same order, so workers join one at a time, under a lock,
and rejoin after a connection failure has changed the order. The handover of a single partition is
in assignment.py.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from streamhmm.cluster import topology
from streamhmm.cluster.rabbitmq.connection import (
    RabbitConfigError,
    RabbitConnection,
    RabbitUnavailableError,
)
from streamhmm.cluster.rabbitmq.stream_client import retry_with_backoff
from streamhmm.cluster.worker.assignment import PartitionAssignment
from streamhmm.cluster.worker.context import WorkerContext
from streamhmm.cluster.worker.partition_consumer import HANDOVER_TIMEOUT_SECONDS, PartitionConsumer

log = logging.getLogger(__name__)

_MQTT_OUTAGE_TIMEOUT_SECONDS = 10
_REJOIN_DELAY_SECONDS = 15
_JOIN_TIMEOUT_SECONDS = 5
_JOIN_LOCK_TIMEOUT_SECONDS = 120
# A rebalance during a handover can leave a partition without an owner (see _verify_successor).
_REBALANCE_DELAY_SECONDS = HANDOVER_TIMEOUT_SECONDS + 0.5


class GroupMember:
    """Keeps the worker in the consumer groups while `can_publish()` is true.

    A worker without an MQTT connection leaves them, so that its partitions are reassigned.
    """

    def __init__(self, context: WorkerContext, can_publish: Callable[[], bool]) -> None:
        self.consumers: dict[int, PartitionConsumer] = {}
        """The consumers of the assigned partitions, by partition index."""
        self._context = context
        self._cluster = context.config.cluster
        self._notifier = context.shared_outbox.notifier
        self._can_publish = can_publish
        self._joined_partitions: set[int] = set()
        self._subscription_tasks: list[asyncio.Task[None]] = []
        self._needs_rejoin = False

    @property
    def has_joined_all(self) -> bool:
        return len(self._joined_partitions) == self._cluster.partitions

    async def run(self) -> None:
        async with asyncio.TaskGroup() as task_group:
            while True:
                await self._notifier.wait_until(self._can_publish)
                await self._join_groups(task_group)
                await self._wait_for_rebalance()
                if not self._can_publish():
                    log.warning(
                        "the MQTT broker has been unavailable for %d s; releasing all partitions "
                        "until the worker reconnects",
                        _MQTT_OUTAGE_TIMEOUT_SECONDS,
                    )
                    await self._leave_groups()

    async def _join_groups(self, task_group: asyncio.TaskGroup) -> None:
        """Become the last member of every group."""
        async with self._acquire_join_lock():
            if self._subscription_tasks:
                if not self.has_joined_all:
                    return  # RabbitMQ has failed again, and a rejoin would delay the failover
                await self._leave_groups()
                await asyncio.sleep(_REBALANCE_DELAY_SECONDS)
            for partition_index in range(self._cluster.partitions):
                subscribe = partial(self._run_subscription, partition_index)
                task = task_group.create_task(retry_with_backoff(subscribe, self._context.counters))
                self._subscription_tasks.append(task)
            self._needs_rejoin = False
            await self._notifier.wait_with_timeout(
                lambda: self.has_joined_all, _JOIN_TIMEOUT_SECONDS
            )
            await asyncio.sleep(_REBALANCE_DELAY_SECONDS)

    async def _leave_groups(self) -> None:
        tasks = self._subscription_tasks
        self._subscription_tasks = []
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    async def _wait_for_rebalance(self) -> None:
        """Return when the worker must leave the groups or rejoin them.

        It leaves when an MQTT outage reaches its timeout. It rejoins when all its subscriptions
        have been stable for _REJOIN_DELAY_SECONDS after a RabbitMQ failure.
        """

        def should_rejoin() -> bool:
            return self._needs_rejoin and self.has_joined_all and self._can_publish()

        while True:
            await self._notifier.wait_until(lambda: should_rejoin() or not self._can_publish())
            if should_rejoin():
                has_failed_again = await self._notifier.wait_with_timeout(
                    lambda: not should_rejoin(), _REJOIN_DELAY_SECONDS
                )
                if not has_failed_again:
                    return
            else:
                has_reconnected = await self._notifier.wait_with_timeout(
                    self._can_publish, _MQTT_OUTAGE_TIMEOUT_SECONDS
                )
                if not has_reconnected:
                    return

    @asynccontextmanager
    async def _acquire_join_lock(self) -> AsyncIterator[None]:
        """Hold the cluster-wide lock, as the active consumer of partition 0's progress stream.

        Only the balance of the assignment depends on the lock, so after an error or a timeout the
        worker proceeds without it.
        """
        stream_name = topology.get_progress_stream(self._cluster, 0).name
        may_proceed = asyncio.Event()

        async def handle_lock_grant(_: bool) -> None:
            may_proceed.set()

        async def hold_lock() -> None:
            with (
                suppress(RabbitUnavailableError, RabbitConfigError),
                await self._connect_to_leader(stream_name) as connection,
            ):
                async with connection.join_consumer_group(stream_name) as dispatch_updates:
                    await dispatch_updates(handle_lock_grant)
            may_proceed.set()

        async with asyncio.TaskGroup() as task_group:
            lock_task = task_group.create_task(hold_lock())
            with suppress(TimeoutError):
                async with asyncio.timeout(_JOIN_LOCK_TIMEOUT_SECONDS):
                    await may_proceed.wait()
            yield
            lock_task.cancel()

    async def _run_subscription(self, partition_index: int) -> None:
        """Stay in one partition's group until the connection fails or the task is cancelled."""
        stream_name = topology.get_log_stream(self._cluster, partition_index).name
        try:
            with await self._connect_to_leader(stream_name) as connection:
                assignment = PartitionAssignment(
                    self._context, partition_index, connection, self.consumers
                )
                async with connection.join_consumer_group(
                    stream_name, super_stream_name=self._cluster.name
                ) as dispatch_updates:
                    self._joined_partitions.add(partition_index)
                    self._notifier.notify()
                    try:
                        await dispatch_updates(assignment.handle_consumer_update)
                    finally:
                        self._joined_partitions.discard(partition_index)
                        await assignment.revoke()
        finally:
            self._needs_rejoin = True

    async def _connect_to_leader(self, stream_name: str) -> RabbitConnection:
        return await RabbitConnection.connect_to_leader(
            self._cluster, stream_name, self._context.connection_name
        )
