"""Read access to a pipeline's per-stream arrays, for all code outside the engine package.

A slot is a stream's row index in those arrays. It is valid until the engine next processes input.
"""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from streamhmm.engine.output.event_encoder import get_unknown_state_name
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.scheduler.dtypes import ACCEPTED, MESSAGE_OFFLINE
from streamhmm.hmm.filter_bank import FilterHistory
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN
from streamhmm.inputs.input_binding import InputBinding


class PipelineStats(NamedTuple):
    """Stream counts of one pipeline."""

    stream_count: int
    max_streams: int
    firing_count: int
    """Streams with at least one firing alert."""
    stale_count: int
    misfit_count: int
    counts_by_state: dict[str, int]
    counts_by_alert: dict[str, int]


class StreamStatuses(NamedTuple):
    """A copy of the status of n streams, for K states, H horizons and A alerts."""

    names: list[str]
    step_counts: IntArray
    state_indices: IntArray
    """The most probable state, or -1 if the stream has none yet."""
    state_entry_times: FloatArray
    posteriors: FloatArray
    """(n, K)"""
    forecasts: FloatArray
    """(n, H, K)"""
    state_seconds: FloatArray
    """(n, K + 1): the total time in each state. The last column is the unknown state."""
    transition_counts: IntArray
    """(n, K): the number of transitions into each state."""
    is_firing: BoolArray
    """(n, A)"""
    alert_probabilities: FloatArray
    """(n, A)"""
    is_stale: BoolArray
    is_misfit: BoolArray
    surprises: FloatArray
    has_readings: BoolArray
    last_reading_times: FloatArray


def count_streams(pipeline: Pipeline) -> int:
    return len(pipeline.stream_table)


def get_stream_limit(pipeline: Pipeline) -> int:
    """Return the number of streams that both `max_streams` and `max_memory` allow."""
    return pipeline.stream_table.max_streams


def compute_pipeline_stats(pipeline: Pipeline) -> PipelineStats:
    # A free slot is all zeros, so it adds to no count.
    slot_count = count_slots(pipeline)
    arrays = pipeline.status_tracker.arrays
    statuses = arrays.statuses[:slot_count]
    is_firing = np.ascontiguousarray(arrays.alerts["is_firing"][:slot_count].T)
    states = pipeline.model.states
    state_counts = np.bincount(statuses["state_number"], minlength=len(states) + 1)[1:]
    alert_counts = is_firing.sum(axis=1)
    return PipelineStats(
        stream_count=count_streams(pipeline),
        max_streams=get_stream_limit(pipeline),
        firing_count=int(is_firing.any(axis=0).sum()),
        stale_count=int(statuses["is_stale"].sum()),
        misfit_count=int(statuses["is_misfit"].sum()),
        counts_by_state=dict(zip(states, state_counts.tolist(), strict=True)),
        counts_by_alert=dict(zip(pipeline.spec.alerts, alert_counts.tolist(), strict=True)),
    )


def find_slot(pipeline: Pipeline, stream: str) -> int | None:
    return pipeline.stream_table.slots.get(stream)


def count_slots(pipeline: Pipeline) -> int:
    """Return the number of allocated slots, including free ones. It never decreases."""
    return len(pipeline.stream_table.names)


def get_stream_names(pipeline: Pipeline, slots: IntArray) -> list[str]:
    """Return the name of the stream in each slot. A free slot has an empty name."""
    return pipeline.stream_table.get_names(slots)


def get_configured_slots(pipeline: Pipeline, max_count: int) -> IntArray:
    """Return the slots of the first `max_count` streams that the configuration lists."""
    table = pipeline.stream_table
    names = islice(filter(table.owns_stream, pipeline.spec.streams), max_count)
    return np.array([table.slots[name] for name in names], np.int64)


def select_slots(
    pipeline: Pipeline,
    *,
    state: str | None = None,
    alert: str | None = None,
    only_firing: bool = False,
    only_stale: bool = False,
    only_misfit: bool = False,
) -> IntArray:
    """Return the slots of the streams that match every filter, in ascending order.

    `alert` selects the streams on which that alert is firing. An unknown name matches no stream.
    """
    slot_count = count_slots(pipeline)
    arrays = pipeline.status_tracker.arrays
    statuses = arrays.statuses[:slot_count]
    is_firing = arrays.alerts["is_firing"][:slot_count]
    states = pipeline.model.states
    alerts = list(pipeline.spec.alerts)
    if (state is not None and state not in states) or (alert is not None and alert not in alerts):
        return np.empty(0, np.int64)

    matches = np.ones(slot_count, bool)
    if state is not None:
        matches &= statuses["state_number"] == states.index(state) + 1
    if alert is not None:
        matches &= is_firing[:, alerts.index(alert)]
    if only_firing:
        # The reduction is much faster along the long axis of a contiguous array.
        matches &= np.ascontiguousarray(is_firing.T).any(axis=0)
    if only_stale:
        matches &= statuses["is_stale"]
    if only_misfit:
        matches &= statuses["is_misfit"]
    slots = pipeline.stream_table.get_used_slots()
    return slots[matches[slots]]


def find_firing_slots(pipeline: Pipeline) -> dict[str, IntArray]:
    """Return the slots on which each alert is firing, in ascending order."""
    is_firing = pipeline.status_tracker.arrays.alerts["is_firing"][: count_slots(pipeline)]
    return {
        alert: np.flatnonzero(is_firing[:, alert_index])
        for alert_index, alert in enumerate(pipeline.spec.alerts)
    }


def get_stream_statuses(pipeline: Pipeline, slots: IntArray, now: float) -> StreamStatuses:
    """Copy the status of the streams in `slots`. `now` is the engine's clock."""
    arrays = pipeline.status_tracker.arrays
    statuses = arrays.statuses[slots]
    alerts = arrays.alerts[slots]
    clocks = pipeline.scheduler.stream_arrays.clocks[slots]
    posteriors = pipeline.filter_bank.get_posteriors(slots)
    forecasts = posteriors @ pipeline.filter_bank.forecast_matrices
    state_indices = statuses["state_number"] - 1

    # Adding the time since the last step keeps the totals current, and they never decrease.
    state_seconds = arrays.state_seconds[slots]
    if math.isfinite(now):
        known_seconds, unknown_seconds = pipeline.scheduler.compute_pending_seconds(slots, now)
        state_seconds[np.arange(len(slots)), state_indices] += known_seconds
        state_seconds[:, -1] += unknown_seconds

    return StreamStatuses(
        names=get_stream_names(pipeline, slots),
        step_counts=statuses["step"],
        state_indices=state_indices,
        state_entry_times=statuses["state_entry_time"],
        posteriors=posteriors,
        forecasts=forecasts.swapaxes(0, 1),
        state_seconds=state_seconds,
        transition_counts=arrays.transition_counts[slots],
        is_firing=alerts["is_firing"],
        alert_probabilities=alerts["probability"],
        is_stale=statuses["is_stale"],
        is_misfit=statuses["is_misfit"],
        surprises=statuses["surprise"],
        has_readings=clocks["has_sample"],
        last_reading_times=clocks["last_seen_at"],
    )


def get_state_seconds_keys(pipeline: Pipeline) -> list[str]:
    """Return the name of each column of `StreamStatuses.state_seconds`."""
    states = list(pipeline.model.states)
    return [*states, get_unknown_state_name(states)]


def get_filter_history(pipeline: Pipeline, slot: int, max_step_count: int) -> FilterHistory:
    """Copy the last steps of a stream, as far as its filter's ring buffers still hold them."""
    return pipeline.filter_bank.get_history(slot, max_step_count)


def has_same_result_layout(pipeline: Pipeline, other: Pipeline) -> bool:
    """Whether the step batches of `other` can be read with the model and options of `pipeline`."""
    return pipeline.filter_bank.has_same_layout(other.filter_bank)


class AcceptedInput(NamedTuple):
    """What the scheduler has taken from one message, through one input."""

    binding: InputBinding
    topic: str
    stream: str | None
    """None if the message sets streams offline."""
    values: FloatArray
    """The encoded signals, with one row per sample."""


def observe_accepted_inputs(pipeline: Pipeline, callback: Callable[[AcceptedInput], None]) -> None:
    """Call `callback` for each later reading that is not dropped, and for each `offline`."""

    def report_batch(messages: RecordArray, samples: FloatArray, topics: list[str]) -> None:
        sample_start = 0
        for message, topic in zip(messages, topics, strict=True):
            binding = pipeline.input_bindings[message["input_index"]]
            values = samples[sample_start : message["sample_end"], FIRST_SIGNAL_COLUMN:]
            sample_start = message["sample_end"]
            if message["kind"] == MESSAGE_OFFLINE:
                callback(AcceptedInput(binding, topic, stream=None, values=values))
            elif message["classification"] >= ACCEPTED:
                stream = pipeline.stream_table.names[message["slot"]]
                callback(AcceptedInput(binding, topic, stream, values))

    pipeline.input_queue.on_scheduled = report_batch
