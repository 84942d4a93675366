"""The daemon's durable state. It changes only by applying journal entries."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from streamhmm.engine.engine import Engine
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.snapshot import (
    Block,
    BlockCopier,
    BlockKey,
    EngineHeader,
    capture_engine,
    restore_engine,
)
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import load_spec
from streamhmm.mqtt.redelivery import RedeliveryDetector
from streamhmm.runtime.entries import (
    ConfigEntry,
    ConnectEntry,
    DropPipelineEntry,
    Entry,
    MessageBatchEntry,
    SubscriptionEntry,
)

_NO_SUBSCRIPTIONS = SubscriptionEntry(filters=[], granted=False)


class SnapshotHeader(msgspec.Struct, forbid_unknown_fields=True):
    offset: int
    """The offset of the last journal entry that the snapshot covers."""
    engine: EngineHeader
    subscribed: SubscriptionEntry
    fingerprints: list[int]
    """Of the most recent messages, for detecting redeliveries."""


class Snapshot(NamedTuple):
    header: SnapshotHeader
    blocks: dict[BlockKey, Block]
    """Only the blocks that have changed since the previous snapshot."""


class ResultSlice(NamedTuple):
    """The results of a journal entry, or a part of them if they are large."""

    offset: int
    result: ProcessResult
    is_last: bool

    @property
    def completed_offset(self) -> int:
        """The offset of the last entry that has no results after this slice."""
        return self.offset if self.is_last else self.offset - 1


class DaemonState:
    def __init__(self) -> None:
        self.offset = 0
        """The offset of the last applied entry."""
        self.engine = Engine()
        self.subscribed = _NO_SUBSCRIPTIONS
        self.redeliveries = RedeliveryDetector()

    def apply_in_slices(self, entry: Entry) -> Iterator[ResultSlice]:
        """Apply `entry` as its slices are consumed. `offset` advances with the last one."""
        result = ProcessResult()
        self.apply_to_session(entry)
        match entry:
            case MessageBatchEntry():
                messages = [message for message in entry.messages if not message.skip]
                for _ in self.engine.process_in_slices(messages, entry.now, result):
                    yield ResultSlice(self.offset + 1, result.pop_all(), is_last=False)
            case ConfigEntry():
                result = self.engine.configure(load_spec(EngineSpec, entry.spec))
            case ConnectEntry():
                # A broker that has lost the session may have lost the retained messages too.
                self.engine.resume_input(entry.now, announce=not entry.resumed)
            case DropPipelineEntry():
                result = self.engine.drop_pipeline(entry.pipeline)
        self.offset += 1
        yield ResultSlice(self.offset, result, is_last=True)

    def apply_to_session(self, entry: Entry) -> None:
        """Apply the part of `entry` that concerns the MQTT session."""
        match entry:
            case MessageBatchEntry():
                self.redeliveries.record_messages(entry.messages)
            case ConnectEntry():
                self.redeliveries.handle_connect(entry.resumed)
                if not entry.resumed:
                    self.subscribed = _NO_SUBSCRIPTIONS
            case SubscriptionEntry():
                self.subscribed = entry

    def capture_snapshot(self, copier: BlockCopier | None = None) -> Snapshot:
        engine_snapshot = capture_engine(self.engine, copier)
        header = SnapshotHeader(
            offset=self.offset,
            engine=engine_snapshot.header,
            subscribed=self.subscribed,
            fingerprints=list(self.redeliveries.fingerprints),
        )
        return Snapshot(header=header, blocks=engine_snapshot.blocks)

    def restore_snapshot(
        self, header: SnapshotHeader, read_blocks: Callable[[str], Iterable[Block]]
    ) -> None:
        """`read_blocks` takes a pipeline name and returns its blocks in order."""
        self.offset = header.offset
        self.subscribed = header.subscribed
        self.engine = restore_engine(header.engine, read_blocks)
        self.redeliveries = RedeliveryDetector(header.fingerprints)
