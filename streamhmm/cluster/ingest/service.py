"""`streamhmm cluster ingest`: copies messages from the MQTT broker to the partition logs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from prometheus_client.core import CounterMetricFamily

from streamhmm.cluster.config_entry import build_config_entry
from streamhmm.cluster.ingest.memory_check import check_partition_memory
from streamhmm.cluster.ingest.partition_writer import PartitionWriter
from streamhmm.cluster.serving import collect_common_metrics, serve_cluster_service
from streamhmm.common.errors import UserError
from streamhmm.config.loader import Config
from streamhmm.engine.engine import Engine
from streamhmm.monitoring.metrics import MetricsSnapshot, build_gauge, collect_counters
from streamhmm.mqtt.consumer import MqttConsumer
from streamhmm.runtime.lifecycle import ReloadableService


def _resolve_ingest_name(config: Config, name: str | None) -> str:
    """Return the validated `--name`, which is optional if the cluster has only one ingest."""
    names = config.cluster.ingest_names
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        raise UserError(f"--name must be one of `cluster.ingests`: {', '.join(names)}")
    if not config.cluster.select_ingest_filters(name, config.build_subscriptions()):
        raise UserError(
            f"cluster.ingests.{name}: its topic filters match no pipeline input. "
            "Correct them, or remove this ingest"
        )
    return name


class Ingest(ReloadableService):
    def __init__(self, config: Config, name: str | None, exit_stack: ExitStack) -> None:
        super().__init__(config)
        self._name = _resolve_ingest_name(config, name)
        build_config_entry(config)  # report an invalid configuration before connecting to RabbitMQ
        self._writer = PartitionWriter(
            config, self._name, exit_stack, self.counters, self._notifier
        )
        self._consumer = MqttConsumer(
            config.broker,
            client_id="",  # set by `restore_session`
            sink=self._writer,
            counters=self.counters,
            notifier=self._notifier,
        )
        self._consumer.subscriptions.on_change = self._handle_subscription_change

    def _handle_subscription_change(self) -> None:
        if self._consumer.subscriptions.is_subscribed:
            self._consumer.reconnector.is_established = True

    def get_readiness_errors(self) -> list[str]:
        errors = [
            f"cannot append to RabbitMQ stream {client.definition.name}"
            for client in self._writer.stream_clients
            if client.is_failing
        ]
        if not self._consumer.subscriptions.is_subscribed:
            errors.append("not subscribed at the broker")
        return errors

    def collect_metrics(self) -> MetricsSnapshot:
        message_counter = CounterMetricFamily(
            "streamhmm_partition_messages",
            "Messages appended to each partition's log.",
            labels=["partition"],
        )
        for index in range(self.config.cluster.partitions):
            message_counter.add_metric([str(index)], self._writer.appended_counts[index])
        queue_depths: dict[str, float] = {"input": self._consumer.count_pending_messages()}
        families = [
            message_counter,
            *collect_counters(Engine(), self.counters),
            *collect_common_metrics(self, self._consumer.subscriptions.is_subscribed),
            build_gauge("queue_depth", "Messages queued in the process.", queue_depths, "queue"),
        ]
        return MetricsSnapshot(families, series_tables=[])

    async def restore_session(self) -> None:
        """Load the MQTT session from the sequence log, and send the configuration to the logs."""
        sequence_log = self._writer.sequence_log
        await sequence_log.load()
        if sequence_log.session.epoch:  # reading a new cluster's empty streams takes a timeout
            await check_partition_memory(self.config, self.counters)
        client_id = self.config.broker.client_id
        if not client_id:
            client_id = sequence_log.session.client_id
        elif self.config.cluster.ingests:
            client_id += self._name
        self._consumer.reconnector.client_id = client_id
        await self._writer.configure(self.config)

    async def _apply_reloaded_config(self, config: Config) -> None:
        """The workers receive `config` through the partition logs."""
        _resolve_ingest_name(config, self._name)
        await check_partition_memory(config, self.counters)
        await self._writer.configure(config)
        self._consumer.resubscribe()

    def _start_tasks(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        return [self._consumer.start(group)]

    async def _drain(self) -> None:
        await self._consumer.stop()


@asynccontextmanager
async def open_ingest(name: str | None, config: Config) -> AsyncIterator[Ingest]:
    with ExitStack() as exit_stack:
        ingest = Ingest(config, name, exit_stack)
        async with serve_cluster_service(ingest):
            await ingest.restore_session()
            yield ingest
