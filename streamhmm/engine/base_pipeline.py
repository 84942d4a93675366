"""The part of a pipeline that precedes the model: its streams, input queue and scheduler."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.engine.ingress.input_queue import EventBatch, InputQueue
from streamhmm.engine.result_size import MIN_EVENT_BYTES
from streamhmm.engine.results import Diagnostic, ProcessResult, WarningKind
from streamhmm.engine.scheduler.scheduler import Scheduler
from streamhmm.engine.scheduler.timers import compute_next_tick
from streamhmm.engine.spec.pipeline import OutputConfig
from streamhmm.engine.stream_table import StreamTable

_MAX_IDLE_CHECK_INTERVAL_SECONDS = 60


class SortKeys(NamedTuple):
    """The keys by which the publications of several pipelines are merged."""

    times: FloatArray
    """The engine's clock at the event that caused each publication."""
    message_indices: IntArray
    """The index of that event's message in the batch, or -1 for a timer event."""


class OutputOrder(NamedTuple):
    """The scheduler event that caused each publication of one EventBatch."""

    batch: EventBatch
    event_indices: IntArray

    def compute_sort_keys(self) -> SortKeys:
        events = self.batch.events[self.event_indices]
        # A timer event has message index -1, which selects the appended -1.
        batch_indices = np.append(self.batch.messages["batch_index"], -1)
        return SortKeys(events["now"], batch_indices[events["message_index"]])


class BasePipeline(ABC):
    """What `BaseEngine` drives. A subclass decides what to do with the scheduler's events."""

    def __init__(
        self,
        name: str,
        output_config: OutputConfig,
        stream_table: StreamTable,
        scheduler: Scheduler,
    ) -> None:
        self.name = name
        self.spec = scheduler.spec
        self.output_config = output_config
        self.stream_table = stream_table
        self.scheduler = scheduler
        self.input_bindings = scheduler.input_bindings
        self.signals = scheduler.signals
        self.input_queue = InputQueue(name, scheduler, stream_table)
        self.event_bytes = MIN_EVENT_BYTES
        """The memory that the results of one scheduler event can take."""

    @abstractmethod
    def process_queue(
        self, end_time: float, is_live: bool, result: ProcessResult
    ) -> Iterator[OutputOrder]:
        """Process the queued messages and the timers due by `end_time`, one batch per iteration."""

    @abstractmethod
    def _publish_removals(self, slots: IntArray, time: float, result: ProcessResult) -> None:
        """Add to `result` the publications for the idle streams that are about to be removed."""

    def register_configured_streams(self, now: float) -> None:
        """Create the streams that the configuration lists, so that they can become stale."""
        table = self.stream_table
        new_slots = []
        for name in self.spec.streams:
            if name not in table.slots and table.owns_stream(name):
                new_slots.append(table.add_stream(name, is_configured=True))
        self.scheduler.register_streams(np.array(new_slots, int), now)

    def remove_idle_streams(
        self, now: float, next_input_time: float, result: ProcessResult
    ) -> float:
        """Remove the streams that have been idle for `forget_after`. Configured streams stay.

        Return the time of the next check, given that no input arrives before `next_input_time`.
        """
        idle_timeout = self.spec.forget_after
        if idle_timeout is None:
            return math.inf
        # A check scans every stream, so checks run only at multiples of this interval.
        check_interval = min(idle_timeout / 10, _MAX_IDLE_CHECK_INTERVAL_SECONDS)
        next_check_time = compute_next_tick(check_interval, now)
        check_time = compute_next_tick(check_interval, next_check_time - 1.5 * check_interval)

        table = self.stream_table
        configured_slots = [
            table.slots[name] for name in self.spec.streams if table.owns_stream(name)
        ]
        slots = np.setdiff1d(table.get_used_slots(), configured_slots, assume_unique=True)
        last_seen_times = self.scheduler.stream_arrays.clocks["last_seen_at"][slots]
        listening_since = self.scheduler.persistent_state.listening_since
        deadlines = np.maximum(last_seen_times, listening_since) + idle_timeout

        idle_slots = slots[deadlines < check_time]
        if len(idle_slots):
            self._publish_removals(idle_slots, check_time, result)
            table.remove_streams(idle_slots)
            result.diagnostics.append(
                Diagnostic(self.name, WarningKind.FORGOTTEN, increment=len(idle_slots))
            )
        remaining_deadlines = deadlines[deadlines >= check_time]
        next_deadline = remaining_deadlines.min(initial=next_input_time + idle_timeout)
        return compute_next_tick(check_interval, next_deadline)
