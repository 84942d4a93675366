"""The scheduler of one pipeline: it owns the kernels' arrays, and changes them between batches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamhmm.common.arrays import ArraysByName, BoolArray, FloatArray, IntArray
from streamhmm.engine.scheduler.config_tables import (
    assign_calibration_indices,
    build_scheduler_config,
)
from streamhmm.engine.scheduler.dtypes import EVENT_DTYPE, PROGRESS_DTYPE, LoopBuffers
from streamhmm.engine.scheduler.event_loop import BUFFER_LENGTH
from streamhmm.engine.scheduler.migration import StreamLayout, migrate_streams
from streamhmm.engine.scheduler.state import (
    SchedulerState,
    allocate_stream_arrays,
    get_stored_arrays,
    view_operator_states,
)
from streamhmm.engine.scheduler.timers import compute_next_tick
from streamhmm.engine.spec.feature_graph import FeatureGraph
from streamhmm.engine.spec.scheduler import SchedulerSpec
from streamhmm.engine.stream_table import StreamTable
from streamhmm.hmm.features import Feature
from streamhmm.inputs.field_binding import SignalGroups
from streamhmm.inputs.input_binding import bind_inputs


class PendingSeconds(NamedTuple):
    """The time since each stream's last step, which its next step will account for."""

    observed: FloatArray
    unobserved: FloatArray


class Coverage(NamedTuple):
    """How much of an outage each stream's backlog accounts for. The arrays are by slot."""

    complete_until: FloatArray
    """No report before this time is missing. It is -inf if that is unknown."""
    has_backlog: BoolArray
    """Whether some of the stream's messages have reconstructed times."""


class Scheduler:
    """Turns samples into steps with values for `features`. It knows nothing of the model."""

    def __init__(
        self,
        spec: SchedulerSpec,
        features: Sequence[Feature],
        signal_groups: SignalGroups,
        stream_table: StreamTable,
        capacity: int,
    ) -> None:
        self.spec = spec
        self._stream_table = stream_table
        self.feature_graph = spec.build_feature_graph(features)
        self.signals = self.feature_graph.signals
        self.input_bindings = bind_inputs(spec.inputs, self.signals, signal_groups)
        self.holds_values = bool(spec.every or spec.derived)
        """Whether a value can affect steps after the one of its own sample."""
        self.depends_on_pace = any(operator.depends_on_pace for operator in spec.derived.values())
        """Whether readings give wrong results if they are delivered in a burst."""
        self.depends_on_pace |= any(input_spec.repeat_window for input_spec in spec.inputs)
        self.calibration_indices = assign_calibration_indices(spec)
        self.config = build_scheduler_config(
            spec, self.feature_graph, self.input_bindings, self.calibration_indices
        )
        self.stream_arrays = allocate_stream_arrays(
            spec, self.feature_graph, capacity, stream_table.dirty_blocks
        )
        self.slot_arrays = get_stored_arrays(self.stream_arrays, self.feature_graph)
        self.buffers = _allocate_buffers(self.feature_graph)
        self._progress = self.buffers.progress[0]
        self.persistent_state = SchedulerState()

    @staticmethod
    def allocate_arrays(
        spec: SchedulerSpec, features: Sequence[Feature], capacity: int
    ) -> ArraysByName:
        """Allocate arrays like the `slot_arrays` of a scheduler, for example to measure them."""
        feature_graph = spec.build_feature_graph(features)
        dirty_blocks = np.zeros(0, bool)
        stream_arrays = allocate_stream_arrays(spec, feature_graph, capacity, dirty_blocks)
        return get_stored_arrays(stream_arrays, feature_graph)

    @property
    def next_deadline(self) -> float:
        """No timer is due before this time."""
        return float(self._progress["earliest_deadline"])

    @property
    def persistent_state(self) -> SchedulerState:
        field_names = SchedulerState.__struct_fields__
        return SchedulerState(**{name: float(self._progress[name]) for name in field_names})

    @persistent_state.setter
    def persistent_state(self, state: SchedulerState) -> None:
        for name, value in msgspec.structs.asdict(state).items():
            self._progress[name] = value
        self._progress["earliest_deadline"] = -math.inf

    def compute_pending_seconds(self, slots: IntArray, now: float) -> PendingSeconds:
        """Return the seconds that a step at `now` would account for.

        They are zero if ticks or device timestamps time the steps, because `now` then says nothing
        about the next step's interval.
        """
        if self.spec.every or any(input_spec.has_device_time for input_spec in self.spec.inputs):
            return PendingSeconds(observed=np.zeros(len(slots)), unobserved=np.zeros(len(slots)))
        clocks = self.stream_arrays.clocks[slots]
        state = self.persistent_state
        total_downtime = state.downtime
        if state.buffering_since < math.inf:  # the backlog may yet account for the outage
            now = min(now, state.buffering_since)
            total_downtime = state.downtime_before_buffering
        is_stale = clocks["is_stale"]
        seconds_since_arrival = np.maximum(now - clocks["last_arrival_time"], 0)
        intervals = np.where(clocks["has_sample"], seconds_since_arrival, 0)

        idle_since = np.maximum(clocks["last_seen_at"], state.listening_since)
        stale_deadlines = idle_since + (self.spec.fixed_stale_after or math.inf)
        stale_since = np.where(is_stale, clocks["stale_since"], stale_deadlines)
        stale_seconds = np.maximum(now - stale_since, 0)
        downtime = np.where(is_stale, 0, np.maximum(total_downtime - clocks["counted_downtime"], 0))
        unobserved = np.minimum(intervals, clocks["unobserved_seconds"] + stale_seconds + downtime)
        return PendingSeconds(observed=intervals - unobserved, unobserved=unobserved)

    def resume_input(self, now: float, downtime: float, connected: bool) -> None:
        """Restart the staleness timers at `now`, after `downtime` seconds without input.

        `connected` says that a new connection was made, so that the missed ticks are skipped.
        """
        self._progress["listening_since"] = now
        self._progress["downtime"] += downtime
        if connected:
            self._progress["connected_at"] = now

    def skip_missed_ticks(self, now: float) -> None:
        """Skip the ticks that a stall until `now` has delayed, except for the newest."""
        skip_until = now - (self.spec.every or 0)
        self._progress["connected_at"] = max(self._progress["connected_at"], skip_until)

    def expect_backlog(self, outage_start: float) -> None:
        """Stop the pending seconds at `outage_start`. Call this before `resume_input`."""
        self._progress["buffering_since"] = outage_start
        self._progress["downtime_before_buffering"] = self._progress["downtime"]

    def begin_backlog(self, coverage: Coverage, outage_end: float) -> FloatArray:
        """Let the covered ticks run, and reduce each stream's downtime to what is not covered.

        Return, by slot, the downtime that follows a backlog, to be passed to `add_downtime`.
        """
        self.buffers = self.buffers._replace(complete_until=coverage.complete_until)
        counted = self.stream_arrays.clocks["counted_downtime"][: len(coverage.complete_until)]
        uncounted = np.maximum(self._progress["downtime"] - counted, 0)
        uncovered = np.clip(outage_end - coverage.complete_until, 0, uncounted)
        later_downtime = np.where(coverage.has_backlog, uncovered, 0)
        slots = np.flatnonzero(np.isfinite(coverage.complete_until))
        counted[slots] = self._progress["downtime"] - (uncovered - later_downtime)[slots]
        self._stream_table.mark_dirty(slots)
        return later_downtime

    def add_downtime(self, seconds_by_slot: FloatArray) -> None:
        """Count these seconds as unobserved in each stream's next step."""
        self.stream_arrays.clocks["counted_downtime"][: len(seconds_by_slot)] -= seconds_by_slot
        self._stream_table.mark_dirty(np.flatnonzero(seconds_by_slot))

    def end_backlog(self) -> None:
        self._progress["buffering_since"] = math.inf
        self.buffers = self.buffers._replace(complete_until=np.zeros(0))

    def register_streams(self, slots: IntArray, now: float) -> None:
        """Start the staleness timers of streams that have not sent a message yet."""
        clocks = self.stream_arrays.clocks
        clocks["is_registered"][slots] = True
        clocks["last_seen_at"][slots] = now
        clocks["counted_downtime"][slots] = self._progress["downtime"]
        self._invalidate_deadlines(slots)

    def schedule_announcement(self, time: float) -> None:
        """Emit EVENT_ANNOUNCE at `time` for each stream that has a sample or is stale."""
        clocks = self.stream_arrays.clocks
        used_slots = self._stream_table.get_used_slots()
        slots = used_slots[clocks["has_sample"][used_slots] | clocks["is_stale"][used_slots]]
        clocks["is_announcement_pending"][slots] = True
        clocks["announce_at"][slots] = time
        self._invalidate_deadlines(slots)

    def rewind_clock(self, now: float, shift_seconds: float) -> None:
        """Preserve each timer's remaining time after the system clock was set back to `now`."""
        slots = self._stream_table.get_used_slots()
        for field_name in ("listening_since", "connected_at"):
            self._progress[field_name] -= shift_seconds
        for field_name in ("last_seen_at", "stale_since", "announce_at"):
            self.stream_arrays.clocks[field_name][slots] -= shift_seconds
        if self.spec.uses_arrival_ticks:
            self.stream_arrays.held_values["expires_at"][slots] -= shift_seconds
            for name, states in view_operator_states(
                self.stream_arrays, self.feature_graph
            ).items():
                for field_name in self.spec.derived[name].kernels.timestamp_fields:
                    states[field_name][slots] -= shift_seconds
            self._restart_ticks(slots, now)
        self._invalidate_deadlines(slots)

    def migrate_from(self, old: "Scheduler", slots: IntArray, now: float) -> None:
        """Copy the state of `slots` from the scheduler of the previous configuration."""
        self.persistent_state = old.persistent_state
        migrate_streams(old._get_layout(), self._get_layout(), slots)
        if self.spec.every != old.spec.every or self.spec.clock != old.spec.clock:
            self._restart_ticks(slots, now)
        self._invalidate_deadlines(slots)

    def _get_layout(self) -> StreamLayout:
        slots = self._stream_table.slots
        return StreamLayout(
            spec=self.spec,
            feature_graph=self.feature_graph,
            config=self.config,
            arrays=self.stream_arrays,
            input_bindings=self.input_bindings,
            calibration_indices={
                slots[name]: index
                for name, index in self.calibration_indices.items()
                if name in slots
            },
        )

    def _restart_ticks(self, slots: IntArray, now: float) -> None:
        """Restart arrival ticks from `now`. Device ticks restart at the next sample."""
        clocks = self.stream_arrays.clocks
        period = self.spec.every
        clocks["is_ticking"][slots] = False
        if period and self.spec.clock == "arrival" and math.isfinite(now):
            next_tick_time = compute_next_tick(period, now)
            clocks["is_ticking"][slots] = clocks["has_sample"][slots]
            clocks["next_tick_time"][slots] = next_tick_time
            clocks["last_step_time"][slots] = next_tick_time - period

    def _invalidate_deadlines(self, slots: IntArray) -> None:
        """Make the event loop recompute the deadlines of `slots` in its next call."""
        self.stream_arrays.deadlines[slots] = -math.inf
        self._progress["earliest_deadline"] = -math.inf
        self._stream_table.mark_dirty(slots)


def _allocate_buffers(feature_graph: FeatureGraph) -> LoopBuffers:
    channel_count = feature_graph.channel_count
    return LoopBuffers(
        progress=np.zeros(1, PROGRESS_DTYPE),
        events=np.zeros(BUFFER_LENGTH, EVENT_DTYPE),
        step_slots=np.zeros(BUFFER_LENGTH, np.int64),
        step_times=np.zeros(BUFFER_LENGTH),
        step_intervals=np.zeros(BUFFER_LENGTH),
        step_values=np.zeros((len(feature_graph.features), BUFFER_LENGTH)),
        sample_channels=np.zeros(channel_count),
        step_channels=np.zeros(channel_count),
        channel_availability=np.zeros(channel_count, bool),
        complete_until=np.zeros(0),
    )
