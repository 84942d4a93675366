"""Step times and intervals that come from timestamps in the payload."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message


def make_timestamp_harness(**input_options):
    return EngineHarness(
        model=make_continuous_model(),
        inputs=[{"topic": "in/{stream}", "time": "t"} | input_options],
    )


def process_and_get_intervals(harness, messages):
    result = harness.engine.process(messages)
    intervals = [
        interval for step_batch in result.step_batches for interval in step_batch.intervals.tolist()
    ]
    harness.collect_result(result)
    return intervals


@pytest.mark.parametrize(
    "timestamp",
    [
        1773041990.25,
        1773041990250,
        1773041990250000,
        1773041990250000000,
        "1773041990.25",
        "2026-03-09T07:39:50.250Z",
        "2026-03-09t07:39:50.250000467z",
        "2026-03-09T08:39:50.25+01:00",
        "2026-03-09 08:39:50.25",
    ],
)
def test_common_timestamp_formats_are_parsed(timestamp):
    harness = make_timestamp_harness(zone="Europe/Berlin").send_message(0, {"t": timestamp, "w": 5})
    assert harness.times == pytest.approx([-9.75], abs=1e-6)
    assert not harness.diagnostics


def test_longer_interval_weakens_the_prior_state():
    after_one_second, after_six_hours = (
        make_timestamp_harness()
        .send_message(0, {"t": START_TIME, "w": 100})
        .send_message(interval, {"t": START_TIME + interval, "w": 21.2})
        .posteriors[1]
        for interval in (1, 6 * 3600)
    )
    assert after_one_second["posterior"]["run"] > 0.99
    assert 0.15 < after_six_hours["posterior"]["run"] < 0.85


@pytest.mark.parametrize(
    "invalid_timestamp", [0, 12, "1970-01-01T00:00:07", "2099-01-01T00:00:00", "soon", None]
)
def test_invalid_timestamp_is_counted_and_does_not_affect_other_samples(invalid_timestamp):
    timestamps = [
        START_TIME - 100,
        START_TIME - 98,
        invalid_timestamp,
        START_TIME - 80,
        START_TIME - 77,
    ]
    harness = make_timestamp_harness()
    messages = [
        make_message(10 * index, "in/a", {"t": timestamp, "w": 5})
        for index, timestamp in enumerate(timestamps)
    ]
    assert process_and_get_intervals(harness, messages) == [0, 2, 10, 10, 3]
    assert harness.times == [-100, -98, 20, -80, -77]
    assert harness.diagnostic_counts == {"clock_fault": 1}


@pytest.mark.parametrize("shifted_indices", [[1], [1, 2, 3]])
def test_temporary_backward_jump_does_not_distort_intervals(shifted_indices):
    timestamps = [START_TIME + 10 * index - 3e7 * (index in shifted_indices) for index in range(6)]
    harness = make_timestamp_harness()
    messages = [
        make_message(10 * index, "in/a", {"t": timestamp, "w": 5})
        for index, timestamp in enumerate(timestamps)
    ]
    assert process_and_get_intervals(harness, messages) == [0] + [10] * 5
    assert harness.diagnostic_counts == {"clock_fault": 1}


def test_long_interval_is_kept_after_a_permanent_backward_jump():
    readings = [(0, 0), (10, -3590), (7210, 3610)]
    messages = [
        make_message(arrival, "in/a", {"t": START_TIME + timestamp, "w": 5})
        for arrival, timestamp in readings
    ]
    assert process_and_get_intervals(make_timestamp_harness(), messages) == [0, 10, 7200]


def test_equal_timestamps_are_separate_readings():
    harness = make_timestamp_harness()
    messages = [make_message(index, "in/a", {"t": START_TIME, "w": 5}) for index in range(3)]
    assert process_and_get_intervals(harness, messages) == [0, 0, 0]
    assert not harness.diagnostics


@pytest.mark.parametrize(("zone", "fault_count"), [("Europe/London", 0), ("Etc/GMT-1", 1)])
def test_end_of_daylight_saving_time_loses_no_readings(zone, fault_count):
    start = datetime(2026, 10, 24, 23, tzinfo=UTC)
    utc_times = [start + timedelta(minutes=10 * index) for index in range(24)]
    local_times = [
        utc_time.astimezone(ZoneInfo("Europe/London")).replace(tzinfo=None)
        for utc_time in utc_times
    ]
    messages = [
        make_message(
            utc_time.timestamp() - START_TIME, "in/a", {"t": local_time.isoformat(), "w": 5}
        )
        for utc_time, local_time in zip(utc_times, local_times, strict=True)
    ]
    harness = make_timestamp_harness(zone=zone)
    assert process_and_get_intervals(harness, messages) == [0] + [600] * 23
    assert harness.diagnostic_counts["clock_fault"] == fault_count


def test_sequence_restart_loses_no_readings():
    harness = make_timestamp_harness(sequence="n")
    for second, sequence_number in enumerate([7, 8, 0, 1, 5]):
        harness.send_message(second, {"t": START_TIME + second, "n": sequence_number, "w": 5})
    assert harness.get_posterior_values("step") == [1, 2, 3, 4, 5]
    assert harness.diagnostic_counts == {"sequence_restart": 1, "sequence_gap": 3}


def test_last_sample_without_a_timestamp_is_timed_at_arrival():
    harness = make_timestamp_harness(time=None, samples=".", sample_rate=4)
    messages = [make_message(10, "in/a", [5, 5, 5]), make_message(10.1, "in/a", [5, 5])]
    assert process_and_get_intervals(harness, messages) == [0, 0.25, 0.25, 0.25, 0.25]
    assert harness.times == [9.5, 9.75, 10, 9.85, 10.1]
    assert not harness.diagnostics
