"""The scheduler's state: what it keeps per pipeline, and the arrays that it keeps per stream."""

import math

import msgspec
import numpy as np

from streamhmm.common.arrays import ArraysByName, BoolArray, RecordArray
from streamhmm.engine.scheduler.deduplication import HISTORY_LENGTH
from streamhmm.engine.scheduler.dtypes import (
    CLOCK_DTYPE,
    GAP_DTYPE,
    HELD_VALUE_DTYPE,
    RECENT_MESSAGE_DTYPE,
    SEQUENCE_WINDOW_DTYPE,
    SOURCE_DTYPE,
    StreamArrays,
)
from streamhmm.engine.spec.feature_graph import FeatureGraph
from streamhmm.engine.spec.scheduler import SchedulerSpec
from streamhmm.inputs.sources import count_sources, has_scoped_availability


class SchedulerState(msgspec.Struct, forbid_unknown_fields=True):
    """The per-pipeline state that snapshots store. Each field is also in PROGRESS_DTYPE."""

    listening_since: float = -math.inf
    """When input last resumed. Silence before this time does not make a stream stale."""
    connected_at: float = -math.inf
    """When input last resumed after a disconnection. Earlier ticks are skipped."""
    downtime: float = 0
    """The total seconds without input."""
    tick_budget: float = msgspec.field(default=0, name="credit")
    """The number of ticks without samples that device clocks may still take."""
    tick_budget_updated_at: float = msgspec.field(default=-math.inf, name="credited_at")
    buffering_since: float = math.inf
    """The start of an outage whose backlog has not been processed yet."""
    downtime_before_buffering: float = 0


def allocate_stream_arrays(
    spec: SchedulerSpec, feature_graph: FeatureGraph, capacity: int, dirty_blocks: BoolArray
) -> StreamArrays:
    """Allocate the zeroed state of `capacity` streams, without the parts that `spec` never uses."""
    tracks_availability = any(input_spec.reports_availability for input_spec in spec.inputs)
    deduplicates = any(
        input_spec.sequence or input_spec.repeat_window for input_spec in spec.inputs
    )
    availability_count = len(spec.inputs) if tracks_availability else 0
    history_length = HISTORY_LENGTH if deduplicates else 0
    sequence_inputs = [input_spec for input_spec in spec.inputs if input_spec.sequence]
    scope_count = len(spec.inputs) if any(map(has_scoped_availability, spec.inputs)) else 0
    gap_count = 1 if any(input_spec.time for input_spec in spec.inputs) else 0
    return StreamArrays(
        clocks=np.zeros(capacity, CLOCK_DTYPE),
        deadlines=np.zeros(capacity),
        held_values=np.zeros((capacity, len(feature_graph.signals)), HELD_VALUE_DTYPE),
        operator_states=np.zeros((capacity, feature_graph.state_bytes), np.uint8),
        availability=np.zeros((capacity, availability_count), np.int8),
        recent_messages=np.zeros((capacity, history_length), RECENT_MESSAGE_DTYPE),
        sources=np.zeros((capacity, count_sources(spec.inputs)), SOURCE_DTYPE),
        sequence_windows=np.zeros(
            (capacity, count_sources(sequence_inputs)), SEQUENCE_WINDOW_DTYPE
        ),
        availability_scopes=np.zeros((capacity, scope_count), np.uint32),
        gaps=np.zeros((capacity, gap_count), GAP_DTYPE),
        dirty_blocks=dirty_blocks,
    )


def view_operator_states(
    stream_arrays: StreamArrays, feature_graph: FeatureGraph
) -> dict[str, RecordArray]:
    """Return a writable view of each stateful derived feature's records, one per slot, by name."""
    states = {}
    for name, channel in feature_graph.derived_channels.items():
        state_dtype = channel.spec.kernels.state_dtype
        if state_dtype is not None:
            end_offset = channel.state_offset + state_dtype.itemsize
            state_bytes = stream_arrays.operator_states[:, channel.state_offset : end_offset]
            states[name] = state_bytes.view(state_dtype).squeeze(axis=1)
    return states


def get_stored_arrays(stream_arrays: StreamArrays, feature_graph: FeatureGraph) -> ArraysByName:
    """Return the per-stream arrays under the keys that snapshots store them with."""
    arrays: ArraysByName = {
        "clocks": stream_arrays.clocks,
        "deadlines": stream_arrays.deadlines,
        "held_values": stream_arrays.held_values,
        "availability": stream_arrays.availability,
        "gaps": stream_arrays.gaps,
        "recent_messages": stream_arrays.recent_messages,
        "sources": stream_arrays.sources,
        "sequence_windows": stream_arrays.sequence_windows,
        "availability_scopes": stream_arrays.availability_scopes,
    }
    for name, states in view_operator_states(stream_arrays, feature_graph).items():
        arrays[f"derived.{name}"] = states
    return arrays
