"""An ingest's commit path: persist a batch's sequence numbers, then append it to its partitions.

The MqttConsumer acknowledges the batch after `commit` has returned.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack

from streamhmm.cluster import entries, topology
from streamhmm.cluster.config_entry import build_config_entry
from streamhmm.cluster.ingest.router import PartitionBatch, PartitionRouter
from streamhmm.cluster.ingest.sequence_log import SequenceLog
from streamhmm.cluster.rabbitmq.stream_client import StreamClient
from streamhmm.cluster.rabbitmq.stream_definition import StreamDefinition
from streamhmm.common.background import run_in_daemon_thread
from streamhmm.config.loader import Config
from streamhmm.engine.engine import Engine
from streamhmm.inputs.message import Message
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.inbox import MessageBatch
from streamhmm.mqtt.redelivery import record_doubt
from streamhmm.runtime import entries as journal_entries
from streamhmm.runtime.condition import ConditionNotifier

_HEARTBEAT_INTERVAL_SECONDS = 1.0
_TICK_MARGIN_SECONDS = 1e-4  # puts a heartbeat strictly after its tick
# An entry's fixed cost equals that of several readings. After a small batch the ingest therefore
# lingers for this long per appended entry, so that the next batch is larger.
_LINGER_SECONDS_PER_ENTRY = 0.001
_LARGE_BATCH_MESSAGE_COUNT = 1024


class PartitionWriter:
    """The ingest's CommitSink, in place of the daemon's CommitLog. Call `configure` first."""

    def __init__(
        self,
        config: Config,
        ingest_name: str,
        exit_stack: ExitStack,
        counters: EventCounters,
        notifier: ConditionNotifier,
    ) -> None:
        def create_client(definition: StreamDefinition) -> StreamClient:
            client = StreamClient(definition, f"streamhmm ingest {ingest_name}", counters)
            return exit_stack.enter_context(client)

        self._ingest_name = ingest_name
        self._counters = counters
        self._notifier = notifier
        self._partition_indices = range(config.cluster.partitions)
        self._log_clients = [
            create_client(topology.get_log_stream(config.cluster, partition_index))
            for partition_index in self._partition_indices
        ]
        sequence_client = create_client(topology.get_sequence_stream(config.cluster, ingest_name))
        self.stream_clients = [*self._log_clients, sequence_client]
        self.sequence_log = SequenceLog(sequence_client)
        self.appended_counts: Counter[int] = Counter()
        """The number of messages appended, by partition index."""
        self.has_capacity = True
        self.next_deadline = -math.inf
        self._sequence_numbers: list[int] = []
        self._entry_count = 0
        self._append_lock = asyncio.Lock()

    async def configure(self, config: Config) -> None:
        """Append `config` to every partition, and route later batches by it.

        Both happen under the lock, so a batch is routed and applied under the same configuration.
        """
        entry = build_config_entry(config)
        engine = await run_in_daemon_thread(Engine, config)
        async with self._append_lock:
            await self._broadcast_entry(entry)
            self._apply_config(config, engine)

    def _apply_config(self, config: Config, engine: Engine) -> None:
        self._router = PartitionRouter(engine, len(self._partition_indices))
        self._topic_filters = config.cluster.select_ingest_filters(
            self._ingest_name, config.list_input_filters()
        )
        self._heartbeat_intervals = {_HEARTBEAT_INTERVAL_SECONDS}
        for spec in config.pipelines.values():
            if spec.clock == "arrival" and spec.every:
                self._heartbeat_intervals.add(spec.every)

    @property
    def subscribed(self) -> journal_entries.SubscriptionEntry:
        return self.sequence_log.session.subscribed

    def get_topic_filters(self) -> list[str]:
        return self._topic_filters

    def select_new_messages(self, batch: MessageBatch) -> list[Message]:
        """Return all messages: each partition drops its duplicates, by sequence number."""
        if batch.resent:
            record_doubt(self._counters, self.sequence_log.locate_redeliveries(batch.resent))
        self._sequence_numbers = self.sequence_log.assign_sequence_numbers(batch)
        return batch.messages

    async def commit(self, entry: journal_entries.Entry) -> None:
        match entry:
            case journal_entries.MessageBatchEntry():
                async with self._append_lock:
                    await self._append_batch(entry.messages, entry.now)
            case journal_entries.ConnectEntry():
                await self.sequence_log.begin_epoch(entry.resumed)
                connect_entry = entries.ConnectEntry(
                    ingest=self._ingest_name,
                    entry_id=self._allocate_entry_id(),
                    now=entry.now,
                    resumed=entry.resumed,
                )
                await self._broadcast_entry(connect_entry)
            case journal_entries.SubscriptionEntry():
                self.sequence_log.session.subscribed = entry
                await self.sequence_log.append_session()

    def _allocate_entry_id(self) -> entries.EntryId:
        self._entry_count += 1
        return entries.EntryId(epoch=self.sequence_log.session.epoch, counter=self._entry_count)

    async def _append_batch(self, messages: list[Message], now: float) -> None:
        batches = self._router.split_batch(messages, self._sequence_numbers[: len(messages)])
        if now >= self.next_deadline:
            # A heartbeat: only an entry advances a partition's clock, so each partition gets one.
            for partition_index in self._partition_indices:
                batches.setdefault(partition_index, PartitionBatch())
            self.next_deadline = self._compute_next_heartbeat(now)
        await self.sequence_log.commit()
        entry_id = self._allocate_entry_id()
        await self._append_entries(
            {
                partition_index: entries.MessageBatchEntry(
                    ingest=self._ingest_name,
                    entry_id=entry_id,
                    now=now,
                    messages=batch.messages,
                    sequence_numbers=batch.sequence_numbers,
                )
                for partition_index, batch in batches.items()
            }
        )
        for partition_index, batch in batches.items():
            self.appended_counts[partition_index] += len(batch.messages)
        if 0 < len(messages) < _LARGE_BATCH_MESSAGE_COUNT:
            self._pause_input(resume_time=now + len(batches) * _LINGER_SECONDS_PER_ENTRY)

    def _compute_next_heartbeat(self, now: float) -> float:
        next_tick = min((now // interval + 1) * interval for interval in self._heartbeat_intervals)
        return next_tick + _TICK_MARGIN_SECONDS

    def _pause_input(self, resume_time: float) -> None:
        delay = resume_time - time.time()
        if 0 < delay < _HEARTBEAT_INTERVAL_SECONDS:
            self.has_capacity = False
            asyncio.get_running_loop().call_later(delay, self._resume_input)

    def _resume_input(self) -> None:
        self.has_capacity = True
        self._notifier.notify()

    async def _broadcast_entry(self, entry: entries.Entry) -> None:
        await self._append_entries(dict.fromkeys(self._partition_indices, entry))

    async def _append_entries(self, entries_by_partition: Mapping[int, entries.Entry]) -> None:
        async with asyncio.TaskGroup() as task_group:
            for partition_index, entry in entries_by_partition.items():
                record = entries.encode_record(entry)
                task_group.create_task(self._log_clients[partition_index].append(record))
