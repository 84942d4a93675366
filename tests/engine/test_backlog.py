"""Messages that the broker queued during an outage."""

import math
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from streamhmm.engine import backlog, query
from streamhmm.engine.spec.pipeline import EngineSpec
from tests.engine.test_determinism import restore_from_snapshot
from tests.support.configs import make_config
from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message

FINISHED_ALERT = {"finished": {"state": "idle", "for": 2, "after": {"state": "run", "for": 3}}}
ROUND_TRIP_SECONDS = 0.01


class Report(NamedTuple):
    time: float
    topic: str
    payload: object


class Interruption(NamedTuple):
    kind: str
    """`reconnect`, `restart`, `stall` or `reload`."""
    start: float
    seconds: float = 0


class LiveRun:
    """Drives an engine as the consumer does, from a broker that queues during interruptions."""

    def __init__(self, reports, batch_size=20, restores_each_batch=False, **pipeline_options):
        self.harness = EngineHarness(**pipeline_options).enable_explanations()
        self._pipeline_options = pipeline_options
        self._queue = deque(sorted(reports, key=lambda report: report.time))
        self._batch_size = batch_size
        self._restores_each_batch = restores_each_batch
        self._stored_blocks = defaultdict(dict)
        self._now = 0.0

    def run(self, end_time, *interruptions):
        for interruption in interruptions:
            self._consume_until(interruption.start)
            self._interrupt(interruption)
        self._consume_until(end_time)
        return self.harness

    def _interrupt(self, interruption):
        self._now = float(max(self._now, interruption.start) + interruption.seconds)
        if interruption.kind == "reload":
            lag = self.harness.engine.pipelines["m"].spec.lag or 0
            config = make_config(**self._pipeline_options, lag=lag + 1)
            self.harness.engine.configure(EngineSpec.model_validate(config))
        if interruption.kind == "restart":
            self._restore_engine()
        if interruption.kind in ("restart", "reconnect"):
            self.harness.engine.resume_input(START_TIME + self._now)
        self.harness.enable_explanations()

    def _restore_engine(self):
        self.harness.engine = restore_from_snapshot(self.harness.engine, self._stored_blocks)
        self.harness.enable_explanations()

    def _consume_until(self, end_time):
        while True:
            next_report_time = self._queue[0].time if self._queue else math.inf
            deadline = self.harness.engine.next_deadline - START_TIME + 1e-4
            wakeup_time = max(self._now, min(next_report_time, deadline))
            if wakeup_time >= end_time:
                return
            self._now = wakeup_time
            messages = []
            while self._queue and self._queue[0].time <= self._now:
                report = self._queue.popleft()
                messages.append(make_message(self._now, report.topic, report.payload))
                if len(messages) == self._batch_size:
                    break
            self.harness.process_messages(*messages, now=self._now)
            if len(messages) == self._batch_size:
                self._now += ROUND_TRIP_SECONDS
            if self._restores_each_batch and self.harness.engine.backlog:
                self._restore_engine()


def make_reports(get_payload, end_time=40, interval=0.25, topic="in/a", phase=0.1):
    times = np.arange(phase, end_time, interval).tolist()
    return [Report(time, topic, get_payload(time)) for time in times]


def get_cycle_power(time):
    return 100 if 11 < time < 16 else 5


def get_alerts(harness):
    events = harness.get_events("alert")
    return sorted(
        (event["stream"], event["time"], event["name"], event["status"]) for event in events
    )


@pytest.mark.parametrize("kind", ["reconnect", "restart", "stall"])
@pytest.mark.parametrize("options", [{}, {"every": 1}, {"model": make_continuous_model()}])
def test_machine_cycle_inside_an_outage_fires_its_alert_on_time(kind, options):
    reports = make_reports(get_cycle_power)
    reference = LiveRun(reports, alerts=FINISHED_ALERT, **options).run(40)
    harness = LiveRun(reports, alerts=FINISHED_ALERT, **options).run(40, Interruption(kind, 10, 10))
    assert len(get_alerts(harness)) == 1
    assert get_alerts(harness)[0][1] == pytest.approx(get_alerts(reference)[0][1], abs=0.3, rel=0)
    assert harness.times == pytest.approx(reference.times, abs=0.05)
    assert harness.get_feature_values() == reference.get_feature_values()


PACE_DEPENDENT_CASES = [
    ({"derived": {"w": {"change": "w"}}}, lambda time: 5 * time, 5),
    ({"derived": {"w": {"change": "w"}}, "every": 1}, lambda time: 5 * time, 5),
    ({"derived": {"w": {"sum": "w"}}, "every": 1}, lambda time: 1.25, 5),
    ({"derived": {"w": {"since": "w"}}, "every": 1}, lambda time: int(time % 1 < 0.2), 0.65),
]


@pytest.mark.parametrize(("options", "get_payload", "expected"), PACE_DEPENDENT_CASES)
def test_pace_dependent_feature_keeps_its_value_in_a_backlog(options, get_payload, expected):
    harness = LiveRun(make_reports(get_payload), **options).run(40, Interruption("restart", 10, 10))
    values = harness.get_feature_values()[1:]
    assert len(values) >= 38
    assert values == pytest.approx([expected] * len(values), rel=0.05)


@pytest.mark.parametrize(("options", "get_payload", "expected"), PACE_DEPENDENT_CASES[:3])
@pytest.mark.parametrize(
    ("outage_start", "lost_from"),
    [(0.5, math.inf), (10, 15), (10, 10)],
    ids=["interval_unknown", "queue_overflowed", "nothing_queued"],
)
def test_pace_dependent_feature_is_missing_if_the_pace_is_unknown(
    options, get_payload, expected, outage_start, lost_from
):
    reports = [report for report in make_reports(get_payload) if not lost_from < report.time < 20.5]
    outage = Interruption("restart", outage_start, 20.5 - outage_start)
    values = LiveRun(reports, **options).run(40, outage).get_feature_values()[1:]
    known_values = [value for value in values if value is not None]
    assert 15 < len(known_values) < len(values)
    assert known_values == pytest.approx([expected] * len(known_values), rel=0.05)


@pytest.mark.parametrize("outage_start", [0.5, 10])
def test_repeat_window_drops_no_distinct_reading_of_a_backlog(outage_start):
    reports = make_reports(lambda time: 5)
    inputs = [{"topic": "in/{stream}", "repeat_window": "100ms"}]
    harness = LiveRun(reports, inputs=inputs).run(40, Interruption("restart", outage_start, 10))
    assert harness.reading_count == len(reports)


def test_live_readings_keep_their_times_if_nothing_was_queued():
    reports = [report for report in make_reports(get_cycle_power) if not 10 < report.time < 20]
    run = LiveRun(reports)
    harness = run.run(20.4, Interruption("reconnect", 10, 10))
    assert harness.times[-1] == pytest.approx(20.35)
    assert run.run(40).times == pytest.approx([report.time for report in reports], abs=1e-5)


def test_signals_with_different_intervals_keep_their_own_pace():
    model = make_continuous_model()
    model["emissions"] |= {"v": model["emissions"]["w"]}
    reports = make_reports(lambda time: {"w": 5}, 60)
    reports += make_reports(lambda time: {"v": 5}, 60, interval=3, phase=0.2)
    harness = LiveRun(reports, model=model).run(60, Interruption("restart", 20, 20))
    assert harness.times == pytest.approx(sorted(report.time for report in reports), abs=0.05)


def test_snapshots_in_the_middle_of_a_backlog_change_no_result():
    reports = make_reports(get_cycle_power)
    outage = Interruption("reconnect", 10, 10)
    options = {"batch_size": 10, "every": 1, "alerts": FINISHED_ALERT}
    restored = LiveRun(reports, restores_each_batch=True, **options).run(40, outage)
    assert restored.published == LiveRun(reports, **options).run(40, outage).published


def test_backlog_larger_than_the_buffer_keeps_its_pace(monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_BUFFERED_MESSAGES", 50)
    reports = make_reports(lambda time: 1.25, 100)
    run = LiveRun(reports, every=1, derived={"w": {"sum": "w"}})
    assert run.run(100, Interruption("restart", 10, 80)).get_feature_values() == [5] * 99


PIPELINE_OPTIONS = [
    {},
    {"every": 2},
    {"model": make_continuous_model()},
    {"model": make_continuous_model(), "every": 2},
]
# Each phase lasts 12 s or 60 s, so a timing error of a few intervals cannot change an alert.
PHASE_SECONDS = [12, 60]
CYCLE_ALERTS = {
    "busy": {"state": "run", "for": 35},
    "finished": {"state": "idle", "for": 35, "after": {"state": "run", "for": 35}},
}
RUN_SECONDS = 300


def generate_steady_device(rng, topic):
    interval = rng.choice([0.5, 1, 2, 3])
    phase_ends = np.cumsum(rng.choice(PHASE_SECONDS, 30))
    last_phase = np.searchsorted(phase_ends, RUN_SECONDS - 60)
    times = np.arange(rng.uniform(0, interval), RUN_SECONDS, interval)
    phases = np.minimum(np.searchsorted(phase_ends, times), last_phase)
    times += rng.uniform(0, 0.05 * interval, len(times))
    values = np.where(phases % 2, 100, 5)
    return [
        Report(float(time), topic, int(value)) for time, value in zip(times, values, strict=True)
    ]


def generate_interruptions(rng):
    interruptions = []
    start = 20 + rng.uniform(0, 40)
    while start < RUN_SECONDS - 100:
        kind = rng.choice(["reconnect", "restart", "stall", "reload"])
        seconds = 0 if kind == "reload" else rng.choice([0.3, 4, 20, 70]) * rng.uniform(0.5, 1)
        interruptions.append(Interruption(kind, start, seconds))
        start += seconds + rng.choice([0.5, 5, 30])
    return interruptions


def get_state_seconds(harness):
    pipeline = harness.engine.pipelines["m"]
    slots = query.select_slots(pipeline)
    return query.get_stream_statuses(pipeline, slots, START_TIME + RUN_SECONDS).state_seconds


@pytest.mark.parametrize("options", PIPELINE_OPTIONS)
@settings(max_examples=5, phases=[Phase.generate])  # a smaller seed is no simpler
@given(seed=st.integers(0, 2**32))
def test_interrupted_run_has_the_alerts_and_state_seconds_of_an_uninterrupted_one(options, seed):
    rng = np.random.default_rng(seed)
    reports = [report for name in "ab" for report in generate_steady_device(rng, f"in/{name}")]
    reference = LiveRun(reports, alerts=CYCLE_ALERTS, **options).run(RUN_SECONDS)
    run = LiveRun(reports, batch_size=rng.choice([10, 1000]), alerts=CYCLE_ALERTS, **options)
    harness = run.run(RUN_SECONDS, *generate_interruptions(rng))

    assert get_alerts(harness) == [
        (stream, pytest.approx(time, abs=10, rel=0), name, status)
        for stream, time, name, status in get_alerts(reference)
    ]
    assert harness.get_events("stale") == []
    assert harness.reading_count == reference.reading_count
    seconds = get_state_seconds(harness)
    expected_seconds = get_state_seconds(reference)
    assert seconds.sum(axis=1) == pytest.approx(expected_seconds.sum(axis=1), abs=0.01)
    assert seconds == pytest.approx(expected_seconds, abs=15)
