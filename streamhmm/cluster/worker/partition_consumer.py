"""Consumes one partition from its assignment to its revocation.

A consumer restores the latest snapshot, applies the log from that offset, and writes checkpoints:
a progress record every second, and a snapshot when one is due. assignment.py starts and stops it.
"""

import asyncio
import logging
import time
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import NamedTuple

from streamhmm.cluster import topology
from streamhmm.cluster.checkpoints import (
    CheckpointStore,
    DataLossError,
    ProgressRecord,
    UnrecoverablePartitionError,
    check_format_version,
)
from streamhmm.cluster.config_entry import build_config_entry
from streamhmm.cluster.entries import ConfigEntry, MessageBatchEntry, decode_entry
from streamhmm.cluster.lag import ConsumerLag, compute_lag, format_retention_gap
from streamhmm.cluster.partition_state import PartitionSnapshot
from streamhmm.cluster.rabbitmq.connection import RabbitConnection
from streamhmm.cluster.rabbitmq.stream_client import StreamClient, read_chunk
from streamhmm.cluster.worker.context import WorkerContext
from streamhmm.cluster.worker.partition import Partition
from streamhmm.cluster.worker.retained_reconciler import republish_retained
from streamhmm.cluster.worker.shared_outbox import ConfirmationTracker
from streamhmm.common.background import run_in_daemon_thread
from streamhmm.engine.engine import Engine
from streamhmm.engine.memory_limit import measure_memory_usage
from streamhmm.engine.query import count_streams
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import load_spec
from streamhmm.runtime.snapshot_trigger import SnapshotTrigger

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 1.0
HANDOVER_TIMEOUT_SECONDS = 2
MAX_REPLAY_SECONDS = 0.25
"""A snapshot is due when a replay would take this much CPU time, which bounds a handover."""
# Large snapshots are written less often, or writing them would dominate the worker's CPU time.
_MAX_SNAPSHOT_BYTES_PER_CPU_SECOND = 50e6
_MAX_UNCOVERED_RETENTION_FRACTION = 1 / 8
_ENTRY_FETCH_SECONDS = 1e-4
_ERROR_LOG_INTERVAL_SECONDS = 60
_TIME_SLICE_SECONDS = 0.01


class _PendingSnapshot(NamedTuple):
    offset: int
    data: bytes


@lru_cache(maxsize=4)
def compile_kernels(spec_json: str) -> None:
    """Call this in a thread: a blocked event loop misses heartbeats and loses its partitions."""
    Engine(load_spec(EngineSpec, spec_json)).warm_up()


class PartitionConsumer:
    def __init__(self, context: WorkerContext, partition_index: int) -> None:
        cluster = context.config.cluster
        self._context = context
        self._owns_stream = topology.build_ownership_predicate(partition_index, cluster.partitions)
        self.partition_index = partition_index
        self.partition = Partition(self._owns_stream)
        self.progress = ProgressRecord(owner=context.worker_name)
        self.lag = ConsumerLag()
        self.is_consuming = False
        self.last_entry_at = time.monotonic()
        self.needs_republish = True
        """A stale owner may have published retained messages while this worker was unsubscribed."""
        self._exit_stack = ExitStack()
        self._checkpoint_store = CheckpointStore(
            cluster, partition_index, context.connection_name, self._exit_stack, context.counters
        )
        self._log_stream = topology.get_log_stream(cluster, partition_index)
        self._log_client = self._create_log_client()
        self._lag_client = self._create_log_client()  # _log_client is locked while it consumes
        self._confirmations = ConfirmationTracker(context.shared_outbox)
        self._is_progress_loaded = False
        self._snapshot_trigger = SnapshotTrigger(
            max_bytes=self._log_stream.retention_bytes * _MAX_UNCOVERED_RETENTION_FRACTION,
            max_cpu_seconds=MAX_REPLAY_SECONDS,
        )
        self._pending_snapshots: asyncio.Queue[_PendingSnapshot] = asyncio.Queue()
        self._is_snapshot_pending = False

    def _create_log_client(self) -> StreamClient:
        context = self._context
        client = StreamClient(self._log_stream, context.connection_name, context.counters)
        return self._exit_stack.enter_context(client)

    @property
    def has_error(self) -> bool:
        return bool(self.progress.error)

    @property
    def is_caught_up(self) -> bool:
        """Whether the replay has reached the confirmed offset of the previous owner."""
        confirmed_offset = self._confirmations.confirmed_offset
        return self.is_consuming and self.partition.state.offset >= confirmed_offset

    async def run(self, revoked: asyncio.Event) -> None:
        """Consume until `revoked` is set, and then write the final checkpoint."""
        with self._exit_stack:
            async with asyncio.TaskGroup() as task_group:
                tasks = [
                    task_group.create_task(self._run_consume_loop()),
                    task_group.create_task(self._run_snapshot_loop()),
                    task_group.create_task(self._run_progress_loop()),
                    task_group.create_task(self._run_lag_loop()),
                    task_group.create_task(self._run_republish_loop()),
                ]
                await revoked.wait()
                self.is_consuming = False
                for task in tasks:
                    task.cancel()
            await self._write_final_checkpoint()

    async def _write_final_checkpoint(self) -> None:
        """Record the final confirmed offset, so that the next owner republishes no result."""
        with suppress(TimeoutError):
            async with asyncio.timeout(HANDOVER_TIMEOUT_SECONDS):
                await self._confirmations.wait_until_confirmed(self.partition.state.offset)
                self.progress.owner = ""
                await self._append_progress()

    async def _run_consume_loop(self) -> None:
        try:
            await self._restore_checkpoint()
            self.is_consuming = True
            await self._log_client.run_with_retry(self._consume_log)
        except DataLossError as error:
            self.progress.error = (
                f"{error}. To continue without that data, restart the workers with --accept-loss"
            )
        except UnrecoverablePartitionError as error:
            self.progress.error = str(error)
        self.is_consuming = False
        while True:
            log.error("partition %d has stopped: %s", self.partition_index, self.progress.error)
            await asyncio.sleep(_ERROR_LOG_INTERVAL_SECONDS)

    async def _restore_checkpoint(self) -> None:
        stored_progress = await self._checkpoint_store.read_progress()
        manifest = stored_progress.snapshot
        self._confirmations.confirmed_offset = stored_progress.confirmed_offset
        self.progress.snapshot = manifest
        self.progress.memory_usages = stored_progress.memory_usages
        self._is_progress_loaded = True
        if manifest:
            self._adjust_snapshot_interval(manifest.byte_count)
            try:
                snapshot = await self._checkpoint_store.read_snapshot(manifest)
                self.partition = await run_in_daemon_thread(self._restore_partition, snapshot)
            except DataLossError as error:
                await self._handle_data_loss(error)
            except ValueError as error:
                raise UnrecoverablePartitionError(
                    f"the snapshot at offset {manifest.offset:,} cannot be restored: {error}"
                ) from None
        start_offset = self.partition.state.offset
        log.info("partition %d assigned, starting at offset %d", self.partition_index, start_offset)

    def _restore_partition(self, snapshot: PartitionSnapshot) -> Partition:
        if snapshot.engine.spec:
            compile_kernels(snapshot.engine.spec)
        return Partition(self._owns_stream, snapshot)

    async def _handle_data_loss(self, error: DataLossError) -> None:
        """Raise `error`, unless the worker runs with --accept-loss."""
        if not self._context.accept_loss:
            raise error
        log.error("partition %d continues with data loss: %s", self.partition_index, error)
        self._context.counters.event_counts["losses_accepted"] += 1
        # The lost data may include a ConfigEntry, so use the worker's configuration file.
        entry = build_config_entry(self._context.config)
        await run_in_daemon_thread(compile_kernels, entry.spec)
        self._context.shared_outbox.add_result(self.partition.configure(entry))
        self._snapshot_trigger.request_snapshot()

    async def _consume_log(self, connection: RabbitConnection) -> None:
        state = self.partition.state
        async with connection.read_chunks(self._log_stream.name, state.offset) as receive_chunk:
            slice_end_time = time.thread_time() + _TIME_SLICE_SECONDS
            while True:
                chunk = await receive_chunk()
                if chunk.end_offset <= state.offset:
                    raise UnrecoverablePartitionError(
                        f"the log ends at offset {chunk.end_offset:,}, but the partition is at "
                        f"offset {state.offset:,}: RabbitMQ has lost entries, or the stream "
                        f"{self._log_stream.name} was deleted"
                    )
                if chunk.first_offset > state.offset:
                    gap_message = format_retention_gap(state.offset, chunk.first_offset)
                    await self._handle_data_loss(DataLossError(gap_message))
                    state.offset = chunk.first_offset
                for record in chunk.records[state.offset - chunk.first_offset :]:
                    await self._process_record(record)
                self.progress.applied_timestamp = chunk.timestamp
                self.last_entry_at = time.monotonic()
                # A backlog must not starve the other partitions. But with one chunk per iteration
                # of a busy event loop, it would grow as fast as it is consumed.
                if time.thread_time() > slice_end_time:
                    await asyncio.sleep(0)
                    slice_end_time = time.thread_time() + _TIME_SLICE_SECONDS

    async def _process_record(self, record: bytes) -> None:
        """Apply the entry at the partition's offset, and capture a snapshot if one is due."""
        partition = self.partition
        offset = partition.state.offset
        previous_duplicate_count = partition.duplicate_count
        # A previous owner has already published the results before the confirmed offset.
        should_publish = offset >= self._confirmations.confirmed_offset
        try:
            cpu_seconds = await self._apply_record(record, should_publish)
        except ValueError as error:
            raise UnrecoverablePartitionError(
                f"the entry at offset {offset:,} cannot be applied: {error}"
            ) from None
        if should_publish:
            duplicate_count = partition.duplicate_count - previous_duplicate_count
            self._context.counters.event_counts["redelivered"] += duplicate_count
            self._confirmations.track_offset(offset + 1)
        trigger = self._snapshot_trigger
        trigger.record_entries(len(record), cpu_seconds + _ENTRY_FETCH_SECONDS)
        if trigger.is_due and not self._is_snapshot_pending:
            trigger.record_snapshot(trigger.replay_cost)
            self._is_snapshot_pending = True
            snapshot = _PendingSnapshot(offset=offset + 1, data=partition.capture_snapshot())
            self._pending_snapshots.put_nowait(snapshot)

    async def _apply_record(self, record: bytes, should_publish: bool) -> float:
        """Return the CPU seconds spent on decoding and applying `record`."""
        shared_outbox = self._context.shared_outbox
        cpu_seconds = 0.0
        start_time = time.thread_time()
        entry = decode_entry(record)
        arrival_time = None
        if isinstance(entry, ConfigEntry):
            check_format_version(entry.format_version)
            await run_in_daemon_thread(compile_kernels, entry.spec)
        elif isinstance(entry, MessageBatchEntry) and entry.messages:
            arrival_time = entry.messages[0].time
        for result in self.partition.apply(entry):
            cpu_seconds += time.thread_time() - start_time
            if should_publish:
                self._context.counters.record_result(result)
                shared_outbox.add_result(result, arrival_time)
                await shared_outbox.wait_for_capacity()
            arrival_time = None  # later results are slices of a tick, with no latency to measure
            start_time = time.thread_time()
        return cpu_seconds

    async def _run_snapshot_loop(self) -> None:
        while True:
            await self._write_snapshot(await self._pending_snapshots.get())
            self._is_snapshot_pending = False

    async def _write_snapshot(self, snapshot: _PendingSnapshot) -> None:
        counters = self._context.counters
        self._adjust_snapshot_interval(len(snapshot.data))
        retention_error = self._checkpoint_store.get_retention_error(len(snapshot.data))
        if retention_error:
            message = f"partition {self.partition_index}: {retention_error}"
            counters.record_warning("snapshots_refused", message)
        else:
            # An unconfirmed result can be recomputed only from a snapshot that precedes it.
            await self._confirmations.wait_until_confirmed(snapshot.offset)
            self.progress.snapshot = await self._checkpoint_store.write_snapshot(
                snapshot.offset, snapshot.data
            )
            await self._append_progress()
            counters.event_counts["snapshots"] += 1
        if self.is_consuming:
            self.progress.error = retention_error

    def _adjust_snapshot_interval(self, snapshot_bytes: int) -> None:
        self._snapshot_trigger.max_cpu_seconds = max(
            MAX_REPLAY_SECONDS, snapshot_bytes / _MAX_SNAPSHOT_BYTES_PER_CPU_SECOND
        )

    async def _run_progress_loop(self) -> None:
        while True:
            await asyncio.sleep(CHECKPOINT_INTERVAL_SECONDS)
            await self._append_progress()

    async def _append_progress(self) -> None:
        # Each record must repeat the latest snapshot's manifest, which is unknown until loaded.
        if self._is_progress_loaded:
            self._update_progress()
            await self._checkpoint_store.append_progress(self.progress)

    def _update_progress(self) -> None:
        pipelines = self.partition.engine.pipelines.values()
        self.progress.applied_offset = self.partition.state.offset
        self.progress.confirmed_offset = self._confirmations.update_confirmed_offset()
        self.progress.stream_count = sum(count_streams(pipeline) for pipeline in pipelines)
        if self.is_caught_up:  # until then, the previous owner's figures are more recent
            self.progress.memory_usages = measure_memory_usage(self.partition.engine)

    async def _run_lag_loop(self) -> None:
        while True:
            await asyncio.sleep(CHECKPOINT_INTERVAL_SECONDS)
            await self._lag_client.run_with_retry(self._measure_lag)

    async def _measure_lag(self, connection: RabbitConnection) -> None:
        last_chunk = await read_chunk(connection, self._log_stream.name, "last")
        self._update_progress()
        self.lag = compute_lag(self.progress, last_chunk)

    async def _run_republish_loop(self) -> None:
        shared_outbox = self._context.shared_outbox
        while True:
            await shared_outbox.notifier.wait_until(
                lambda: self.needs_republish and self.is_caught_up
            )
            self.needs_republish = False
            await republish_retained(self.partition, shared_outbox)
