"""Conversion between an engine and its snapshot: a small header, and blocks of stream slots."""

import json
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamhmm.common.arrays import ArraysByName, IntArray
from streamhmm.engine.backlog import Backlog, RateMeter
from streamhmm.engine.block_buffers import BlockBuffers
from streamhmm.engine.engine import Engine
from streamhmm.engine.output.home_assistant import DiscoveryRecord
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.scheduler.state import SchedulerState
from streamhmm.engine.sparkplug_host import SparkplugHost
from streamhmm.engine.spec.pipeline import EngineSpec, OutputConfig, PipelineSpec
from streamhmm.engine.storage import format1, migrations
from streamhmm.engine.storage.layout import (
    PipelineLayout,
    decode_arrays,
    describe_layout,
    split_columns,
)
from streamhmm.engine.storage.specs import dump_spec, load_spec
from streamhmm.engine.storage.version import StoredFormatError, check_format_version
from streamhmm.engine.stream_table import SLOTS_PER_BLOCK, StreamPredicate, owns_all_streams
from streamhmm.inputs.sparkplug.sessions import SessionState


class InconsistentSnapshotError(ValueError):
    """The blocks of a snapshot do not belong to its header."""


class PipelineHeader(msgspec.Struct, forbid_unknown_fields=True):
    spec: str
    """A PipelineSpec, as JSON."""
    output_config: str = msgspec.field(name="site")
    """An OutputConfig, as JSON."""
    slot_count: int = msgspec.field(name="slots")
    scheduler_state: SchedulerState = msgspec.field(name="timing")
    pending_offline: dict[str, list[str]] = msgspec.field(name="absent")
    previous_discovery: DiscoveryRecord | None = msgspec.field(name="announced_before")
    layout: PipelineLayout | None = None
    """None in format 1."""
    is_withdrawn: bool = False


class EngineHeader(msgspec.Struct, forbid_unknown_fields=True):
    spec: str | None
    """An EngineSpec, as JSON."""
    pipelines: dict[str, PipelineHeader]
    """Includes the inactive pipelines."""
    clock: float
    sparkplug: SessionState = msgspec.field(default_factory=SessionState)
    backlog: Backlog | None = None
    rate_meter: RateMeter = msgspec.field(default_factory=RateMeter)


class Block(msgspec.Struct, forbid_unknown_fields=True):
    """The state of up to SLOTS_PER_BLOCK consecutive slots."""

    stream_names: list[str] = msgspec.field(name="names")
    """The name is empty for a free slot."""
    buffers: dict[str, bytes] = msgspec.field(name="columns")
    """The memory of each per-stream array."""
    layout_checksum: int | None = None
    """None in format 1."""


class BlockKey(NamedTuple):
    pipeline_name: str
    block_index: int


class IncrementalSnapshot(NamedTuple):
    header: EngineHeader
    blocks: dict[BlockKey, Block]
    """Only the blocks that have changed since the previous incremental snapshot."""


class FullSnapshot(NamedTuple):
    header: EngineHeader
    blocks: dict[str, list[Block]]
    """All blocks of each pipeline, in slot order."""


class BlockCopier:
    """Collects the blocks of an incremental snapshot, optionally while the engine keeps running."""

    def __init__(self) -> None:
        self._buffers_by_pipeline: dict[str, BlockBuffers] = {}
        self._blocks: dict[BlockKey, Block] = {}

    def copy_dirty_blocks(self, engine: Engine, merge_blocks: bool = False) -> Iterator[None]:
        """Copy one dirty block per iteration. The iterator must be exhausted.

        `engine` may run between iterations. A block that it changes becomes dirty again.
        `merge_blocks` copies consecutive blocks in one iteration, which is several times faster.
        """
        for name, pipeline in (engine.inactive_pipelines | engine.pipelines).items():
            layout = describe_layout(pipeline.slot_arrays, SLOTS_PER_BLOCK)
            stream_table = pipeline.stream_table
            for block_range in _group_blocks(stream_table.pop_dirty_blocks(), merge_blocks):
                slot_count = len(stream_table.names)
                buffers = self._get_buffers(pipeline, slot_count)
                end_slot = min(block_range.stop * SLOTS_PER_BLOCK, slot_count)
                buffers.copy_slots(slice(block_range.start * SLOTS_PER_BLOCK, end_slot))
                for block_index in block_range:
                    slots = _get_block_slots(block_index, slot_count)
                    self._blocks[BlockKey(name, block_index)] = Block(
                        stream_names=stream_table.names[slots],
                        buffers=buffers.get_bytes(slots),
                        layout_checksum=layout.checksum,
                    )
                yield

    def _get_buffers(self, pipeline: Pipeline, slot_count: int) -> BlockBuffers:
        """Reuse the buffers if possible, as their page faults cost more than the copy."""
        buffers = self._buffers_by_pipeline.get(pipeline.name)
        is_current = buffers and buffers.arrays is pipeline.slot_arrays
        if not (buffers and is_current and buffers.slot_count >= slot_count):
            buffers = BlockBuffers(pipeline.slot_arrays, 2 * slot_count)
            self._buffers_by_pipeline[pipeline.name] = buffers
        return buffers

    def release_buffers(self) -> None:
        self._buffers_by_pipeline.clear()

    def pop_blocks(self) -> dict[BlockKey, Block]:
        """Return the copied blocks, which are valid until the next `copy_dirty_blocks`."""
        blocks = self._blocks
        self._blocks = {}
        return blocks


def _group_blocks(block_indices: list[int], merge_blocks: bool) -> list[range]:
    ranges: list[range] = []
    for index in block_indices:
        if merge_blocks and ranges and ranges[-1].stop == index:
            ranges[-1] = range(ranges[-1].start, index + 1)
        else:
            ranges.append(range(index, index + 1))
    return ranges


def capture_engine(engine: Engine, copier: BlockCopier | None = None) -> IncrementalSnapshot:
    """Copy the header and the dirty blocks, in addition to the blocks that `copier` has."""
    copier = copier or BlockCopier()
    for _ in copier.copy_dirty_blocks(engine, merge_blocks=True):
        pass
    header = _capture_engine_header(engine)
    for name, pipeline in (engine.inactive_pipelines | engine.pipelines).items():
        layout = describe_layout(pipeline.slot_arrays, SLOTS_PER_BLOCK)
        header.pipelines[name] = _capture_pipeline_header(pipeline, layout)
    return IncrementalSnapshot(header=header, blocks=copier.pop_blocks())


def capture_full_snapshot(
    engine: Engine, owns_stream: StreamPredicate | None = None
) -> FullSnapshot:
    """Copy every slot, or only the streams that satisfy `owns_stream`, in consecutive slots."""
    header = _capture_engine_header(engine)
    blocks: dict[str, list[Block]] = {}
    for name, pipeline in (engine.inactive_pipelines | engine.pipelines).items():
        layout = describe_layout(pipeline.slot_arrays, SLOTS_PER_BLOCK)
        pipeline_header = _capture_pipeline_header(pipeline, layout)
        stream_names = pipeline.stream_table.names
        source_slots = None
        if owns_stream:
            slot_by_name = pipeline.stream_table.slots
            stream_names = list(filter(owns_stream, slot_by_name))
            source_slots = np.array([slot_by_name[stream] for stream in stream_names], np.int64)
            pipeline_header.slot_count = len(stream_names)
            pipeline_header.pending_offline = {
                stream: topics
                for stream, topics in pipeline_header.pending_offline.items()
                if owns_stream(stream)
            }
        header.pipelines[name] = pipeline_header
        blocks[name] = []
        for block_index in range(count_snapshot_blocks(len(stream_names))):
            block_slots = _get_block_slots(block_index, len(stream_names))
            slots = block_slots if source_slots is None else source_slots[block_slots]
            blocks[name].append(_copy_block(pipeline, slots, stream_names[block_slots], layout))
    return FullSnapshot(header=header, blocks=blocks)


def count_snapshot_blocks(slot_count: int) -> int:
    return (slot_count + SLOTS_PER_BLOCK - 1) // SLOTS_PER_BLOCK


def _get_block_slots(block_index: int, slot_count: int) -> slice:
    first_slot = block_index * SLOTS_PER_BLOCK
    return slice(first_slot, min(first_slot + SLOTS_PER_BLOCK, slot_count))


def _capture_engine_header(engine: Engine) -> EngineHeader:
    spec = dump_spec(engine.spec) if engine.spec else None
    return EngineHeader(
        spec=spec,
        pipelines={},
        clock=engine.clock,
        sparkplug=engine.sparkplug_host.sessions.state.copy(),
        backlog=_copy_backlog(engine.backlog),
        rate_meter=copy(engine.rate_meter),
    )


def _copy_backlog(backlog: Backlog | None) -> Backlog | None:
    return backlog and msgspec.structs.replace(backlog, messages=backlog.messages.copy())


def _capture_pipeline_header(pipeline: Pipeline, layout: PipelineLayout) -> PipelineHeader:
    return PipelineHeader(
        spec=dump_spec(pipeline.spec),
        output_config=dump_spec(pipeline.output_config),
        slot_count=len(pipeline.stream_table.names),
        scheduler_state=pipeline.scheduler.persistent_state,
        pending_offline=dict(pipeline.input_queue.pending_offline),
        previous_discovery=pipeline.event_encoder.previous_discovery,
        layout=layout,
        is_withdrawn=pipeline.is_withdrawn,
    )


def _copy_block(
    pipeline: Pipeline, slots: slice | IntArray, stream_names: list[str], layout: PipelineLayout
) -> Block:
    buffers = {name: array[slots].tobytes() for name, array in pipeline.slot_arrays.items()}
    return Block(stream_names=stream_names, buffers=buffers, layout_checksum=layout.checksum)


def restore_engine(
    header: EngineHeader,
    read_blocks: Callable[[str], Iterable[Block]],
    owns_stream: StreamPredicate = owns_all_streams,
) -> Engine:
    """Rebuild an engine. `read_blocks` takes a pipeline name and returns its blocks in order.

    Raises StoredFormatError if the snapshot differs from the current code in an undeclared way.
    """
    engine = Engine(owns_stream=owns_stream)
    engine.clock = header.clock
    engine.sparkplug_host = SparkplugHost(header.sparkplug.copy())
    engine.backlog = _copy_backlog(header.backlog)
    engine.rate_meter = copy(header.rate_meter)
    pipelines = {}
    for name, pipeline_header in header.pipelines.items():
        try:
            pipelines[name] = _restore_pipeline(name, pipeline_header, read_blocks(name))
        except StoredFormatError as error:
            raise StoredFormatError(f"pipeline {name}: {error}") from None
        pipelines[name].stream_table.owns_stream = owns_stream
    if header.spec:
        spec = load_spec(EngineSpec, header.spec)
        engine.set_pipelines(spec, {name: pipelines.pop(name) for name in spec.pipelines})
    engine.inactive_pipelines = pipelines
    return engine


def _restore_pipeline(name: str, header: PipelineHeader, blocks: Iterable[Block]) -> Pipeline:
    if header.layout:
        check_format_version(header.layout.format_version)
    spec = load_spec(PipelineSpec, header.spec)
    output_config = load_spec(OutputConfig, header.output_config)
    pipeline = Pipeline(name, spec, output_config, [""] * header.slot_count)
    needs_migration = header.layout != describe_layout(pipeline.slot_arrays, SLOTS_PER_BLOCK)
    stored_spec = json.loads(header.spec) if needs_migration else {}

    stream_names: list[str] = []
    for block in blocks:
        if block.layout_checksum != (header.layout.checksum if header.layout else None):
            raise InconsistentSnapshotError(
                f"a block of pipeline {name} does not match the snapshot's layout"
            )
        slots = slice(len(stream_names), len(stream_names) + len(block.stream_names))
        stream_names += block.stream_names
        targets = {key: array[slots] for key, array in pipeline.slot_arrays.items()}
        if needs_migration:
            _migrate_block(block, header.layout, stored_spec, targets)
        else:
            for key, target in targets.items():
                target[:] = np.frombuffer(block.buffers[key], target.dtype).reshape(target.shape)
    if len(stream_names) != header.slot_count:
        raise InconsistentSnapshotError(
            f"pipeline {name} has {len(stream_names)} of its {header.slot_count} streams"
        )

    pipeline.stream_table.set_names(stream_names)
    if needs_migration:
        # The next snapshot stores the current layout, so it must replace every block.
        pipeline.stream_table.mark_all_dirty()
    pipeline.scheduler.persistent_state = header.scheduler_state
    pipeline.input_queue.pending_offline = header.pending_offline
    pipeline.event_encoder.previous_discovery = header.previous_discovery
    pipeline.is_withdrawn = header.is_withdrawn
    return pipeline


def _migrate_block(
    block: Block, layout: PipelineLayout | None, stored_spec: dict[str, Any], targets: ArraysByName
) -> None:
    """Copy a `block` that was stored with another `layout` into `targets`, column by column."""
    slot_count = len(block.stream_names)
    if layout is None:
        format_version = format1.FORMAT_VERSION
        arrays = format1.decode_arrays(block.buffers, slot_count, stored_spec)
    else:
        format_version = layout.format_version
        arrays = decode_arrays(block.buffers, slot_count, layout)
    columns = migrations.migrate_columns(split_columns(arrays), format_version, stored_spec)
    migrations.copy_columns(columns, split_columns(targets))
    # A free slot becomes a new stream, so it must not keep the initial value of an added column.
    is_free_slot = np.array([not name for name in block.stream_names], bool)
    for target in targets.values():
        target[is_free_slot] = 0
