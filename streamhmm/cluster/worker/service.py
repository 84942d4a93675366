"""`streamhmm cluster work`: runs the engine on the partitions that RabbitMQ assigns."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from streamhmm.cluster.config_entry import build_config_entry
from streamhmm.cluster.serving import collect_common_metrics, serve_cluster_service
from streamhmm.cluster.worker.context import WorkerContext
from streamhmm.cluster.worker.group_member import GroupMember
from streamhmm.cluster.worker.memory import configure_allocator
from streamhmm.cluster.worker.metrics import collect_worker_metrics
from streamhmm.cluster.worker.partition_consumer import compile_kernels
from streamhmm.cluster.worker.retained_reconciler import RetainedReconciler
from streamhmm.cluster.worker.shared_outbox import SharedOutbox
from streamhmm.config.loader import Config
from streamhmm.monitoring.metrics import MetricsSnapshot, build_gauge
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.outbox import STATUS_OFFLINE, STATUS_ONLINE
from streamhmm.mqtt.publisher import MqttPublisher
from streamhmm.mqtt.reconnect import Reconnector
from streamhmm.runtime.compilation import compile_with_progress
from streamhmm.runtime.control import ReloadOutcome
from streamhmm.runtime.lifecycle import DRAIN_TIMEOUT_SECONDS, ConfigLoader, Service

log = logging.getLogger(__name__)

_INGEST_TIMEOUT_SECONDS = 10
_STATUS_INTERVAL_SECONDS = 0.25


class Worker(Service):
    def __init__(self, config: Config, name: str | None, accept_loss: bool) -> None:
        super().__init__(config)
        worker_name = name or f"{socket.gethostname()}-{os.getpid()}"
        # A worker has no persistent session, and must never take over another worker's client id.
        client_id = f"{config.broker.client_id or 'streamhmm'}{secrets.token_hex(5)}"
        self._publisher = MqttPublisher(config, client_id, self.counters, self._notifier)
        self._outbox = self._publisher.outbox
        shared_outbox = SharedOutbox(self._outbox, self._notifier)
        self._context = WorkerContext(
            config=config,
            worker_name=worker_name,
            accept_loss=accept_loss,
            shared_outbox=shared_outbox,
            counters=self.counters,
        )
        self._reconciler = RetainedReconciler(
            config, shared_outbox, self.counters, self._get_expected_payload
        )
        self._reconciler.on_subscribed = self._request_republish
        self._reconciler_reconnector = Reconnector("reconciler", client_id)
        self._group_member = GroupMember(self._context, lambda: self._is_connected)
        self._consumers = self._group_member.consumers
        self._status = STATUS_ONLINE
        self._producer_tasks: list[asyncio.Task[None]] = []
        """The tasks that can add to the outbox."""

    @property
    def _is_connected(self) -> bool:
        return self._publisher.is_connected and self._reconciler.is_subscribed

    def get_readiness_errors(self) -> list[str]:
        errors = [
            f"partition {index}: {consumer.progress.error}"
            for index, consumer in sorted(self._consumers.items())
            if consumer.progress.error
        ]
        if not self._group_member.has_joined_all:
            errors.append("not subscribed to every partition in RabbitMQ")
        if not self._is_connected:
            errors.append("not publishing to the broker")
        return errors

    def collect_metrics(self) -> MetricsSnapshot:
        queue_depths: dict[str, float] = {"output": len(self._outbox)}
        families = [
            *collect_common_metrics(self, self._is_connected),
            build_gauge("queue_depth", "Messages queued in the process.", queue_depths, "queue"),
            *self._publisher.latency_histogram.collect(),
        ]
        return collect_worker_metrics(self._context, list(self._consumers.values()), families)

    async def reload(self, config_loader: ConfigLoader) -> ReloadOutcome:
        log.info("a worker ignores SIGHUP. To reload the configuration, send SIGHUP to an ingest")
        return ReloadOutcome(error="a worker does not reload")

    def _start_tasks(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        self._outbox.set_status(self._status)
        publisher_task = self._publisher.start(group)
        self._producer_tasks = [
            group.create_task(self._run_reconciler()),
            group.create_task(self._run_group_member()),
            group.create_task(self._run_status_loop()),
        ]
        return [publisher_task, *self._producer_tasks]

    async def _drain(self) -> None:
        """Hand over the partitions, and publish `offline`."""
        for task in self._producer_tasks:
            task.cancel()
        await asyncio.wait(self._producer_tasks)
        self._outbox.set_status(STATUS_OFFLINE)  # any remaining worker republishes `online`
        await self._notifier.wait_with_timeout(
            lambda: self._outbox.published_status != STATUS_ONLINE, DRAIN_TIMEOUT_SECONDS
        )

    async def _run_reconciler(self) -> None:
        reconnector = self._reconciler_reconnector
        open_connection = partial(Connection.open, self.config.broker, reconnector.client_id)
        await reconnector.run(open_connection, self._reconciler.run)

    async def _run_group_member(self) -> None:
        await self._notifier.wait_until(lambda: self._is_connected)
        self._publisher.reconnector.is_established = True
        self._reconciler_reconnector.is_established = True
        await self._group_member.run()

    async def _run_status_loop(self) -> None:
        """Publish `offline` while no ingest sends entries, as a daemon does without its input."""
        while True:
            await asyncio.sleep(_STATUS_INTERVAL_SECONDS)
            now = time.monotonic()
            entry_times = [consumer.last_entry_at for consumer in self._consumers.values()]
            idle_seconds = now - max(entry_times, default=now)
            is_ingest_down = idle_seconds > _INGEST_TIMEOUT_SECONDS and not self._outbox.is_full
            self._status = STATUS_OFFLINE if is_ingest_down else STATUS_ONLINE
            self._outbox.set_status(self._status)
            self._notifier.notify()

    def _request_republish(self) -> None:
        for consumer in self._consumers.values():
            consumer.needs_republish = True

    def _get_expected_payload(self, topic: str) -> bytes | None:
        """Return the expected retained payload, or None if this worker does not own `topic`."""
        consumers = self._consumers.values()
        if topic == self.config.status_topic:
            is_consuming = any(consumer.is_consuming for consumer in consumers)
            return STATUS_ONLINE if is_consuming and self._status == STATUS_ONLINE else None
        for consumer in consumers:
            if consumer.is_caught_up:
                payload = consumer.partition.get_retained_payload(topic)
                if payload is not None:
                    return payload
        return None


@asynccontextmanager
async def open_worker(name: str | None, accept_loss: bool, config: Config) -> AsyncIterator[Worker]:
    configure_allocator()
    worker = Worker(config, name, accept_loss)
    spec_json = build_config_entry(config).spec
    async with serve_cluster_service(worker):
        await compile_with_progress(partial(compile_kernels, spec_json))
        yield worker
