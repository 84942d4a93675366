"""The commit path: append an entry to the journal, apply it, and queue its results.

A background task writes snapshots and trims the journal.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from streamhmm.daemon.journal_head import JournalHead
from streamhmm.daemon.state import DaemonState, ResultSlice
from streamhmm.daemon.state_directory import RecoveryResult, StateDirectory
from streamhmm.engine.memory_limit import check_memory_limits, measure_memory_usage
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.snapshot import BlockCopier
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import load_spec
from streamhmm.inputs.message import Message
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.inbox import MessageBatch
from streamhmm.mqtt.outbox import Outbox
from streamhmm.mqtt.redelivery import record_doubt, redact_message
from streamhmm.runtime.condition import ConditionNotifier
from streamhmm.runtime.entries import (
    ConfigEntry,
    Entry,
    MessageBatchEntry,
    SubscriptionEntry,
    encode_entry,
)
from streamhmm.runtime.lifecycle import DRAIN_TIMEOUT_SECONDS
from streamhmm.runtime.snapshot_trigger import SnapshotTrigger

log = logging.getLogger(__name__)

# A snapshot is due after this much journal data or CPU time. Both bound the recovery time.
SNAPSHOT_BYTES = 32 * 2**20
SNAPSHOT_SECONDS = 0.5
# Input pauses when this many snapshots are overdue, which bounds the disk usage.
_MAX_REPLAY_COST = 3
_WRITE_RETRY_SECONDS = 0.25
_COPY_SLICE_SECONDS = 0.002
# The engine's deadlines are unknown while entries are deferred, so its clock advances this often.
_DEFERRED_HEARTBEAT_SECONDS = 0.1


class CommitLog:
    """The daemon's CommitSink. The constructor continues `recovery` by replaying the journal.

    If it leaves `has_pending_results` true, call `finish_recovery` while the outbox is published.

    With `defer_entries`, it needs no kernel: entries are only journaled, and `state` stays at the
    snapshot until `apply_deferred_entries` is called.
    """

    def __init__(
        self,
        directory: StateDirectory,
        recovery: RecoveryResult,
        outbox: Outbox,
        counters: EventCounters,
        notifier: ConditionNotifier,
        check_stored_spec: Callable[[EngineSpec | None], None],
        defer_entries: bool,
    ) -> None:
        """`check_stored_spec` can refuse the directory before anything is written to it."""
        self.on_result: Callable[[ProcessResult], None] = lambda _: None
        """Called with each result of a live entry, and never during recovery."""
        self.failing_writes: set[str] = set()
        """Descriptions of the write operations that are being retried."""
        self.on_failing_writes_change: Callable[[], None] = lambda: None
        self._directory = directory
        self._outbox = outbox
        self._counters = counters
        self._notifier = notifier

        self.state = recovery.state
        self._snapshot_offset = recovery.snapshot_offset
        self._pending_slices: Iterator[ResultSlice] | None = None
        """Not None while an entry is only partly applied."""
        self.deferred_head: JournalHead | None = None
        """Not None while entries are deferred."""
        if defer_entries:
            self.deferred_head = directory.scan_journal(self.state)
        else:
            self._pending_slices = recovery.unconfirmed_slices
            self._replay_until_paused()
        self._recovered_offset = self.head.offset
        self._last_deferred_at = 0.0
        check_stored_spec(self.head.engine.spec)
        self._journal, self._snapshot_store = directory.open_for_writing()
        # Every commit stores this. If it decreased, a second crash would repeat confirmed results.
        outbox.confirmed_offset = max(
            outbox.confirmed_offset, self._snapshot_offset, self._journal.read_confirmed_offset()
        )
        self._journal_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="journal")
        self._snapshot_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="snapshot")
        self._snapshot_task: asyncio.Task[None] | None = None
        self._block_copier = BlockCopier()
        self._is_stopping = False

        self._snapshot_trigger = SnapshotTrigger(SNAPSHOT_BYTES, SNAPSHOT_SECONDS)
        # Recovered entries count, or a crash loop would grow the journal without limit.
        if recovered_bytes := self._journal.count_bytes_after(self._snapshot_offset):
            self._snapshot_trigger.record_entries(recovered_bytes, cpu_seconds=0)
            self._snapshot_trigger.request_snapshot()

    def _replay_until_paused(self) -> None:
        """Replay the journal to its end, or until one entry's results have filled the outbox.

        Whole entries need no pause, because they fitted in the outbox when they were committed.
        """
        assert self._pending_slices is not None
        for result_slice in self._pending_slices:
            self._outbox.add_results(result_slice.completed_offset, result_slice.result)
            if not result_slice.is_last and self._outbox.is_full:
                return
        self._pending_slices = None

    async def finish_recovery(self) -> None:
        """Replay the rest of the journal as fast as the broker confirms its results."""
        while self.has_pending_results:
            await self._wait_for_outbox()
            self._replay_until_paused()

    async def apply_deferred_entries(self) -> None:
        """Catch up with the journal, which commits may extend meanwhile, and stop deferring."""
        head = self.head
        while entry_count := head.offset - self.state.offset:
            for result_slice in self._directory.replay_journal(self.state, entry_count):
                self._outbox.add_results(result_slice.completed_offset, result_slice.result)
                if result_slice.offset > self._recovered_offset:
                    self._counters.record_result(result_slice.result)
                    self.on_result(result_slice.result)
                await self._wait_for_outbox()
        # Only this detector knows which redeliveries the current connection has already received.
        self.state.redeliveries = head.redeliveries
        self.deferred_head = None
        self._snapshot_trigger.request_snapshot()
        self._notifier.notify()

    async def _wait_for_outbox(self) -> None:
        await asyncio.sleep(0)  # other tasks must run even if the outbox is not full
        await self._notifier.wait_until(lambda: not self._outbox.is_full)

    @property
    def has_pending_results(self) -> bool:
        return self._pending_slices is not None

    @property
    def head(self) -> DaemonState:
        """The offset, the MQTT session and the configuration at the end of the journal."""
        return self.deferred_head or self.state

    @property
    def _can_capture_snapshot(self) -> bool:
        return not (self.has_pending_results or self.deferred_head)

    @property
    def has_capacity(self) -> bool:
        is_output_blocked = self._outbox.is_full and not self.deferred_head
        return not is_output_blocked and self._snapshot_trigger.replay_cost < _MAX_REPLAY_COST

    @property
    def next_deadline(self) -> float:
        if self.deferred_head:
            return self._last_deferred_at + _DEFERRED_HEARTBEAT_SECONDS
        return self.state.engine.next_deadline

    @property
    def subscribed(self) -> SubscriptionEntry:
        return self.head.subscribed

    def get_topic_filters(self) -> list[str]:
        assert self.head.engine.spec
        return self.head.engine.spec.list_input_filters()

    def select_new_messages(self, batch: MessageBatch) -> list[Message]:
        """Drop redeliveries, and redact the messages that match no input.

        A subscription can be wider than its inputs, and unrelated traffic must not be stored.
        """
        messages = batch.messages
        detector = self.head.redeliveries
        if batch.resent:
            record_doubt(self._counters, detector.locate_redeliveries(batch.resent))
        if detector.expected_count:
            messages = [
                message
                for message, dup in zip(batch.messages, batch.dup_flags, strict=True)
                if not detector.is_redelivery(message, dup)
            ]
            self._counters.event_counts["redelivered"] += len(batch.messages) - len(messages)
        matches_topic = self.head.engine.matches_topic
        return [
            message if matches_topic(message.topic) else redact_message(message)
            for message in messages
        ]

    async def commit(self, entry: Entry) -> None:
        """Make `entry` durable, and then apply it. Calls must not overlap.

        Raises UserError, before writing anything, for a configuration that exceeds `max_memory`.
        """
        assert not self.has_pending_results, "a cancelled commit must be the last one"
        if isinstance(entry, ConfigEntry):
            spec = load_spec(EngineSpec, entry.spec)
            check_memory_limits(spec, measure_memory_usage(self.state.engine))
        encoded_entry = encode_entry(entry)
        offset = self.head.offset + 1
        append_entry = partial(
            self._journal.append, offset, encoded_entry, self._outbox.confirmed_offset
        )
        await self._write_with_retry("the journal", self._journal_executor, append_entry)
        if self.deferred_head:
            self.deferred_head.record_entry(entry)
            self._last_deferred_at = time.time()
            self._snapshot_trigger.record_entries(len(encoded_entry), cpu_seconds=0)
            return

        arrival_time = None
        if isinstance(entry, MessageBatchEntry) and entry.messages:
            arrival_time = entry.messages[0].time
        self._pending_slices = self.state.apply_in_slices(entry)
        cpu_seconds = 0.0
        start_cpu_time = time.thread_time()
        for result_slice in self._pending_slices:
            cpu_seconds += time.thread_time() - start_cpu_time
            result = result_slice.result
            self._outbox.add_results(result_slice.completed_offset, result, arrival_time)
            self._counters.record_result(result)
            self.on_result(result)
            if not result_slice.is_last:
                arrival_time = None
                await self._wait_for_outbox()
                start_cpu_time = time.thread_time()
        self._pending_slices = None

        self._snapshot_trigger.record_entries(len(encoded_entry), cpu_seconds)
        if self._snapshot_trigger.is_due or self._is_stopping:
            self._notifier.notify()

    def start_snapshot_task(self, group: asyncio.TaskGroup) -> asyncio.Task[None]:
        self._snapshot_task = group.create_task(self._run_snapshot_loop())
        return self._snapshot_task

    async def write_final_snapshot(self) -> None:
        """Make the snapshot task write one more snapshot and end."""
        assert self._snapshot_task is not None
        self._is_stopping = True
        self._notifier.notify()
        await asyncio.wait([self._snapshot_task], timeout=DRAIN_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Wait for the writes in progress, so that the databases can be closed."""
        self._journal_executor.shutdown()
        self._snapshot_executor.shutdown()

    async def _run_snapshot_loop(self) -> None:
        trigger = self._snapshot_trigger
        while True:
            await self._notifier.wait_until(
                lambda: (trigger.is_due and self._can_capture_snapshot) or self._is_stopping
            )
            is_final = self._is_stopping
            if self.state.offset > self._snapshot_offset and self._can_capture_snapshot:
                await self._copy_dirty_blocks()
                await self._write_snapshot()
            if not trigger.is_due:
                await asyncio.to_thread(self._block_copier.release_buffers)
            if is_final:
                return

    async def _copy_dirty_blocks(self) -> None:
        """Copy between commits. The snapshot then copies only what they have changed meanwhile."""
        slice_end_time = time.monotonic() + _COPY_SLICE_SECONDS
        for _ in self._block_copier.copy_dirty_blocks(self.state.engine):
            if time.monotonic() > slice_end_time:
                await asyncio.sleep(0)
                await self._notifier.wait_until(lambda: not self.has_pending_results)
                slice_end_time = time.monotonic() + _COPY_SLICE_SECONDS

    async def _write_snapshot(self) -> None:
        covered_cost = self._snapshot_trigger.replay_cost
        snapshot = self.state.capture_snapshot(self._block_copier)
        offset = snapshot.header.offset
        # Unconfirmed results can only be recomputed from the entries that this snapshot replaces.
        await self._notifier.wait_until(lambda: self._outbox.confirmed_offset >= offset)
        store_snapshot = partial(self._snapshot_store.write, snapshot)
        await self._write_with_retry("a snapshot", self._snapshot_executor, store_snapshot)
        trim_journal = partial(self._journal.trim, offset)
        await self._write_with_retry("the trimmed journal", self._journal_executor, trim_journal)
        self._snapshot_offset = offset
        self._snapshot_trigger.record_snapshot(covered_cost)
        self._counters.event_counts["snapshots"] += 1
        self._notifier.notify()

    async def _write_with_retry(
        self, description: str, executor: ThreadPoolExecutor, operation: Callable[[], None]
    ) -> None:
        """Run `operation` in `executor`, and retry while SQLite reports an I/O error."""
        while True:
            try:
                await asyncio.get_running_loop().run_in_executor(executor, operation)
                break
            except sqlite3.OperationalError as error:
                self.failing_writes.add(description)
                self.on_failing_writes_change()
                self._counters.record_warning(
                    "disk",
                    f"cannot write {description} in {self._directory.path}: {error}; "
                    "retrying. Check the free disk space",
                )
                await asyncio.sleep(_WRITE_RETRY_SECONDS)
            except sqlite3.DatabaseError as error:
                raise self._directory.build_corruption_error(str(error)) from None
        if description in self.failing_writes:
            self.failing_writes.remove(description)
            self.on_failing_writes_change()
            log.info("writing %s succeeded after retrying", description)
