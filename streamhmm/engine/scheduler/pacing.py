"""Reconstructing when the messages of a backlog would have arrived without the outage.

The reports of a steady signal are spaced by its usual interval, if their number fits the length
of the outage. Any other reading is marked as unpaced, and keeps its position in its stream.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray, RecordArray
from streamhmm.engine.scheduler.dtypes import ALL_SLOTS, MESSAGE_INVALIDATION, MESSAGE_READING
from streamhmm.engine.scheduler.periodicity import MIN_STEADY_COUNT
from streamhmm.engine.scheduler.scheduler import Coverage, Scheduler
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, TIME_COLUMN

MAX_REPLAYED_TICKS = 5_000_000
"""The missed ticks of one pipeline that may run after an outage. They delay the live results."""

_COUNT_TOLERANCE = 0.15
_MAX_SINGLE_REPORT_INTERVALS = 1.9
_MIN_MISSED_REPORTS = 3
_MAX_DETECTION_SECONDS = 120.0


class Outage(NamedTuple):
    start_time: float
    end_time: float
    is_drained: bool
    """False if the broker has yet to deliver a part of the backlog."""


class _Cadences(NamedTuple):
    """(slot_count, signal_count): the last report and the usual interval of each signal."""

    report_times: FloatArray
    intervals: FloatArray
    """Infinite if the signal is not steady."""


class _SignalTiming(NamedTuple):
    times: list[float]
    """Of the first reports. Any others were not queued."""
    is_paced: bool


def _read_cadences(scheduler: Scheduler, slot_count: int, start_time: float) -> _Cadences:
    held_values = scheduler.stream_arrays.held_values[:slot_count]
    last_seen_times = scheduler.stream_arrays.clocks["last_seen_at"][:slot_count, np.newaxis]
    report_times = np.where(
        held_values["has_value"], last_seen_times - held_values["report_age"], start_time
    )
    intervals = held_values["usual_interval"].astype(float)
    is_steady = (held_values["steady_count"] >= MIN_STEADY_COUNT) & (intervals > 0)
    # A connection can fail some time before the failure is noticed.
    is_current = start_time - report_times <= 2 * intervals + _MAX_DETECTION_SECONDS
    return _Cadences(report_times, np.where(is_steady & is_current, intervals, math.inf))


def has_steady_streams(scheduler: Scheduler, slot_count: int, time: float) -> bool:
    return bool(np.isfinite(_read_cadences(scheduler, slot_count, time).intervals).any())


def count_interrupted_reports(
    scheduler: Scheduler, slot_count: int, start_time: float, end_time: float
) -> float:
    """Count the missing reports of the streams that were on time until `start_time`."""
    cadences = _read_cadences(scheduler, slot_count, start_time)
    counts = (end_time - start_time) // cadences.intervals
    was_on_time = start_time - cadences.report_times <= 2 * cadences.intervals
    counts[~was_on_time | (counts < _MIN_MISSED_REPORTS)] = 0
    return float(counts.max(axis=1, initial=0).sum())


def _time_reports(
    arrival_times: list[float], report_time: float, interval: float, outage: Outage
) -> _SignalTiming | None:
    """Time the reports of a steady signal after `report_time`, or return None."""
    count = len(arrival_times)
    elapsed_seconds = arrival_times[-1] - report_time
    expected_count = elapsed_seconds / interval
    tolerance = 1 + _COUNT_TOLERANCE * expected_count
    if elapsed_seconds <= 0 or count > expected_count + tolerance:
        return None
    if count == 1 and expected_count > _MAX_SINGLE_REPORT_INTERVALS:
        return None  # it may be a live report that follows a lost one

    spacing = interval
    is_complete = count >= expected_count - tolerance
    if not is_complete:
        has_usual_rate = count <= (arrival_times[-1] - arrival_times[0]) / interval + 2
        was_overdue = outage.start_time - report_time > 2 * interval
        if has_usual_rate or was_overdue:
            return None
        # The live reports that follow the queued ones keep their arrival times.
        while (
            outage.is_drained
            and count > 1
            and arrival_times[count - 1] - arrival_times[count - 2] > interval / 2
        ):
            count -= 1
    elif outage.is_drained:
        # The last report precedes its arrival by no more than one interval.
        spacing = max(spacing, (elapsed_seconds - interval) / count)
    spacing = min(spacing, elapsed_seconds / count)
    # A full queue drops messages, and it is unknown which, so an incomplete series is unpaced.
    return _SignalTiming(
        times=[report_time + spacing * number for number in range(1, count + 1)],
        is_paced=is_complete or not outage.is_drained,
    )


class BacklogPacer:
    """Rewrites the times of one pipeline's queued `messages`, which the `outage` has delayed."""

    def __init__(
        self,
        scheduler: Scheduler,
        slot_count: int,
        messages: RecordArray,
        samples: FloatArray,
        outage: Outage,
    ) -> None:
        self._scheduler = scheduler
        self._messages = messages
        self._samples = samples
        self._outage = outage
        self._cadences = _read_cadences(scheduler, slot_count, outage.start_time)
        self._arrival_times: list[float] = messages["now"].tolist()
        self._times = self._arrival_times.copy()
        self._is_paced = [False] * len(messages)
        # Without a backlog, a stream has missed nothing until its next report is due.
        due_times = self._cadences.report_times + self._cadences.intervals
        first_due_times = due_times.min(axis=1, initial=math.inf)
        self._coverage = Coverage(
            complete_until=np.where(np.isfinite(first_due_times), first_due_times, -math.inf),
            has_backlog=np.zeros(slot_count, bool),
        )

    def reconstruct_times(self) -> Coverage:
        if not self._fits_tick_limit():
            self._coverage.complete_until[:] = -math.inf
        elif len(self._messages):
            has_signal = self._find_reported_signals()
            indices_by_slot = defaultdict(list)
            for index, slot in enumerate(self._messages["slot"].tolist()):
                indices_by_slot[slot].append(index)
            indices_by_slot.pop(ALL_SLOTS, None)
            for slot, indices in indices_by_slot.items():
                self._time_stream(slot, indices, has_signal)
        if len(self._messages):
            self._write_times()
        return self._coverage

    def _fits_tick_limit(self) -> bool:
        spec = self._scheduler.spec
        if not (spec.every and spec.uses_arrival_ticks):
            return True
        steady_stream_count = int(np.isfinite(self._cadences.intervals).any(axis=1).sum())
        outage_seconds = self._outage.end_time - self._outage.start_time
        return steady_stream_count * outage_seconds / spec.every <= MAX_REPLAYED_TICKS

    def _count_samples(self) -> IntArray:
        return np.diff(self._messages["sample_end"], prepend=0)

    def _find_reported_signals(self) -> list[list[bool]]:
        """Return, by signal and then by message, whether the message is a report of the signal."""
        messages = self._messages
        message_indices = np.repeat(np.arange(len(messages)), self._count_samples())
        sample_indices, signal_indices = np.nonzero(
            ~np.isnan(self._samples[:, FIRST_SIGNAL_COLUMN:])
        )
        has_signal = np.zeros((len(self._scheduler.signals), len(messages)), bool)
        has_signal[signal_indices, message_indices[sample_indices]] = True
        has_signal &= np.isin(messages["kind"], (MESSAGE_READING, MESSAGE_INVALIDATION))
        reported_signals: list[list[bool]] = has_signal.tolist()
        return reported_signals

    def _time_stream(self, slot: int, indices: list[int], has_signal: list[list[bool]]) -> None:
        """Time the messages at `indices`. The fastest signal fixes times, and others fit in."""
        intervals = self._cadences.intervals[slot].tolist()
        estimates: dict[int, float] = {}
        anchors: dict[int, float] = {}
        for signal_index in sorted(range(len(intervals)), key=intervals.__getitem__):
            interval = intervals[signal_index]
            reports = [index for index in indices if has_signal[signal_index][index]]
            if math.isinf(interval) or not reports:
                continue
            timing = _time_reports(
                arrival_times=[self._arrival_times[index] for index in reports],
                report_time=float(self._cadences.report_times[slot, signal_index]),
                interval=interval,
                outage=self._outage,
            )
            if timing is None:
                continue
            if not anchors:
                self._coverage.complete_until[slot] = timing.times[-1] + interval
                self._coverage.has_backlog[slot] = True
            for index, time in zip(reports, timing.times, strict=False):
                if index not in estimates:
                    estimates[index] = time
                    self._is_paced[index] = timing.is_paced
            anchors = anchors or estimates.copy()

        # Without an estimate, a message gets the latest time that the order allows.
        next_time = math.inf
        for index in reversed(indices):
            next_time = anchors.get(index, min(next_time, estimates.get(index, math.inf)))
            next_time = min(next_time, self._arrival_times[index])
            self._times[index] = next_time
        previous_time = -math.inf
        for index in indices:  # a slower signal's estimate may precede an earlier anchor
            previous_time = max(previous_time, self._times[index])
            self._times[index] = previous_time

    def _write_times(self) -> None:
        messages = self._messages
        times = np.array(self._times)
        is_broadcast = messages["slot"] == ALL_SLOTS
        earliest_later_times = np.minimum.accumulate(times[::-1])[::-1]
        times[is_broadcast] = earliest_later_times[is_broadcast]
        min_times = np.where(is_broadcast, self._outage.start_time, self._get_min_times())
        is_paced = np.array(self._is_paced) & (times >= min_times)
        times = np.minimum(np.maximum(times, min_times), messages["now"])

        inputs = self._scheduler.config.inputs[messages["input_index"]]
        is_device_timed: BoolArray = inputs["has_timestamps"].copy()
        is_device_timed &= not self._scheduler.spec.uses_arrival_ticks
        shifts = np.where(is_device_timed, 0, times - messages["now"])
        # These samples were timed backward from their arrival, by `sample_rate`.
        sample_shifts = np.where(inputs["has_timestamps"], 0, shifts)
        self._samples[:, TIME_COLUMN] += np.repeat(sample_shifts, self._count_samples())
        messages["arrival_time"] += shifts
        messages["now"] = times
        messages["is_unpaced"] = ~(is_paced | is_device_timed)

    def _get_min_times(self) -> FloatArray:
        """Return for each message the time up to which its stream has already been processed."""
        clocks = self._scheduler.stream_arrays.clocks[self._messages["slot"]]
        min_times: FloatArray = np.where(
            clocks["is_stale"], clocks["stale_since"], clocks["last_seen_at"]
        )
        if self._scheduler.spec.uses_arrival_ticks:
            min_times = np.maximum(min_times, clocks["last_step_time"])
        return min_times
