"""Pipelines with `every`."""

import numpy as np
import pytest

from streamhmm import Filter, Model
from streamhmm.inputs.message import Message
from tests.support.configs import make_model
from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message

OCCUPANCY_MODEL = {
    "states": ["empty", "occupied"],
    "transition": [[0.99, 0.01], [0.02, 0.98]],
    "emissions": {"motion": {"type": "bernoulli", "p": [0.02, 0.6]}},
}


def make_clocked_harness(input_options=None, **pipeline_options):
    inputs = [{"topic": "in/{stream}"} | (input_options or {})]
    options = {"every": "10s", "inputs": inputs} | pipeline_options
    return EngineHarness(**options).enable_explanations()


def get_run_probabilities(harness):
    return [posterior["run"] for posterior in harness.get_posterior_values("posterior")]


def test_steps_are_at_multiples_of_the_period_and_use_the_latest_value():
    harness = make_clocked_harness()
    harness.send_message(3, 5)
    harness.send_message(7, 6)
    harness.send_message(20, 100)
    harness.advance_to(45)
    assert harness.times == [10, 20, 30, 40]
    assert harness.get_feature_values() == [6, 6, 100, 100]
    reference_filter = Filter(Model.from_dict(make_model()))
    expected = [
        reference_filter.update([value]).posterior[1] for value in harness.get_feature_values()
    ]
    assert get_run_probabilities(harness) == pytest.approx(expected, abs=1e-6)


def test_reading_exactly_on_a_fractional_tick_belongs_to_the_next_tick():
    harness = make_clocked_harness(every="100ms")
    for tenth in range(1, 40):
        harness.process_messages(
            Message(float(f"{START_TIME + tenth / 10:.1f}"), "in/a", b"%d" % tenth)
        )
    assert harness.get_feature_values() == list(range(1, 39))
    assert harness.get_posterior_values("time")[:2] == [1773042000.2, 1773042000.3]


def test_repeated_values_do_not_change_the_output():
    single_report = make_clocked_harness(model=OCCUPANCY_MODEL)
    single_report.send_message(1, {"motion": True})
    single_report.advance_to(600)
    repeated_reports = make_clocked_harness(model=OCCUPANCY_MODEL)
    for second in range(1, 600, 7):
        repeated_reports.send_message(second, {"motion": True, "battery": 100 - second // 60})
    assert repeated_reports.advance_to(600).published == single_report.published


def test_held_false_value_moves_the_belief_to_empty():
    harness = make_clocked_harness(model=OCCUPANCY_MODEL)
    harness.send_message(1, True)
    harness.send_message(61, False)
    harness.advance_to(7200)
    assert len(harness.posteriors) == 720
    assert harness.get_posterior_values("state")[5] == "occupied"
    assert harness.posteriors[-1]["posterior"]["empty"] > 0.98


def test_value_is_held_until_its_device_goes_offline():
    emissions = {
        "door": {"type": "categorical", "symbols": ["open", "closed"], "p": [[0.1, 0.9]] * 2}
    }
    input_options = {"value": "door", "availability": "up/{stream}"}
    harness = make_clocked_harness(input_options, model=make_model(emissions=emissions), every="1h")
    harness.send_message(1, "closed")
    harness.send_message(2, "online", "up/a")
    harness.send_message(24 * 3600 + 1, "offline", "up/a")
    assert harness.advance_to(26 * 3600).get_feature_values("door") == ["closed"] * 24 + [None] * 2
    assert harness.get_posterior_values("loglik")[-2:] == [0, 0]
    assert [event["stale"] for event in harness.get_events("stale")] == [True]


@pytest.mark.parametrize("payload", ["unavailable", "nan", "", '{"w": null}'])
def test_value_reported_as_missing_is_invalidated(payload):
    harness = make_clocked_harness()
    harness.send_message(1, 5)
    harness.send_message(15, payload)
    harness.send_message(25, 6)
    harness.advance_to(30)
    assert harness.get_feature_values() == [5, None, 6]
    assert harness.diagnostic_counts == {"reported_missing": 1}


def test_message_without_the_field_keeps_the_held_value():
    harness = make_clocked_harness()
    harness.send_message(1, 5).send_message(15, {"battery": 3}).advance_to(20)
    assert harness.get_feature_values() == [5, 5]


@pytest.mark.parametrize(
    ("input_options", "pipeline_options"), [({"max_age": "25s"}, {}), ({}, {"stale_after": "25s"})]
)
def test_held_value_expires(input_options, pipeline_options):
    harness = make_clocked_harness(input_options, **pipeline_options)
    harness.send_message(1, 5)
    harness.advance_to(40)
    assert harness.get_feature_values() == [5, 5, None, None]


def test_reloaded_max_age_applies_to_held_values():
    harness = make_clocked_harness().send_message(1, 5).advance_to(10)
    for max_age, end_seconds in ("25s", 30), ("45s", 50):
        harness.engine.configure(make_clocked_harness({"max_age": max_age}).engine.spec)
        harness.enable_explanations().advance_to(end_seconds)
    assert harness.get_feature_values() == [5, 5, None, 5, None]


def test_inputs_on_one_topic_each_supply_signals_with_their_own_options():
    model = make_model(emissions=make_model()["emissions"] | OCCUPANCY_MODEL["emissions"])
    shared_options = {"topic": "in/{stream}", "sequence": "n"}
    inputs = [shared_options, shared_options | {"fields": {"motion": "pir"}, "max_age": 15}]
    harness = make_clocked_harness(model=model, inputs=inputs, derived={"w": {"sum": "w"}})
    for _ in range(2):
        harness.send_message(1, {"w": 5, "pir": True, "n": 1})
    harness.advance_to(20)
    assert harness.get_feature_values("w") == [5, 0]
    assert harness.get_feature_values("motion") == [True, None]


def test_event_applies_to_one_tick():
    harness = make_clocked_harness({"event": True})
    harness.send_message(1, 100)
    harness.send_message(2, "")
    harness.send_message(25, 100)
    harness.advance_to(40)
    assert harness.get_feature_values() == [100, None, 100, None]


def test_event_default_value_applies_until_the_device_goes_offline():
    input_options = {"fields": {"w": {"event": True, "otherwise": 0}}, "availability": "up"}
    harness = make_clocked_harness(input_options)
    harness.send_message(1, 100)
    harness.send_message(25, "offline", "up")
    harness.advance_to(30)
    assert harness.get_feature_values() == [100, 0, None]


def test_unmapped_value_of_an_event_field_becomes_the_default_value():
    field = {"path": "action", "map": {"single": True}, "event": True, "otherwise": False}
    harness = make_clocked_harness({"fields": {"motion": field}}, model=OCCUPANCY_MODEL)
    harness.send_message(1, {"action": "double"})
    harness.send_message(11, {"action": "single"})
    harness.advance_to(30)
    assert harness.get_feature_values("motion") == [False, True, False]
    assert harness.diagnostics == []


def test_immediate_input_steps_when_its_value_changes():
    harness = make_clocked_harness({"immediate": True}, model=make_continuous_model())
    harness.send_message(1, 5)
    harness.send_message(2, 5)
    harness.send_message(13.5, 100)
    harness.send_message(14, 100)
    harness.advance_to(20)
    assert harness.times == [1, 10, 13.5, 20]
    expected = Model.from_dict(make_continuous_model()).filter(
        [[5], [5], [100], [100]], times=harness.times
    )
    assert get_run_probabilities(harness) == pytest.approx(expected[:, 1], abs=1e-6)


def test_ticks_missed_in_an_outage_become_one_step_without_evidence():
    harness = make_clocked_harness(lag=0)
    harness.process_messages(make_message(1, "in/a", 100), now=1)
    harness.process_messages(now=5)
    harness.process_messages(now=10)
    harness.engine.resume_input(START_TIME + 95)
    harness.process_messages(now=95).process_messages(now=100)
    assert harness.times == [10, 90, 100]
    assert harness.get_feature_values() == [100, None, 100]
    expected = np.linalg.matrix_power(make_model()["transition"], 8)[1]
    assert list(harness.posteriors[1]["posterior"].values()) == pytest.approx(expected, abs=1e-6)


def test_suspended_live_engine_skips_to_the_newest_tick():
    harness = make_clocked_harness(stale_after="never")
    harness.process_messages(make_message(1, "in/a", 100), now=1)
    harness.process_messages(now=10**7 + 5)
    assert harness.times == [10**7 - 10, 10**7]
    assert harness.get_feature_values() == [None, 100]


def test_live_engine_processes_input_between_batches_of_ticks():
    harness = make_clocked_harness()
    harness.process_messages(*(make_message(1, f"in/{index}", 5) for index in range(5000)), now=1)
    harness.process_messages(now=6)
    harness.process_messages(now=10)
    first_batch_size = len(harness.posteriors)
    assert 0 < first_batch_size < 5000
    harness.process_messages(make_message(10.1, "in/4999", 100), now=10.1)
    while harness.engine.next_deadline <= START_TIME + 10.2:
        harness.process_messages(now=10.2)
    assert sorted(harness.get_posterior_values("stream")) == sorted(map(str, range(5000)))
    assert set(harness.get_feature_values()) == {5}


def test_setting_the_system_clock_back_preserves_ticks_and_staleness_timers():
    harness = make_clocked_harness(stale_after="1m")
    harness.send_message(3601, 5)
    harness.advance_to(3615)
    harness.send_message(2, 6)
    harness.advance_to(70)
    assert harness.times == [3610, *range(10, 71, 10)]
    assert [event["time"] - START_TIME for event in harness.get_events("stale")] == [62]
    assert harness.diagnostic_counts == {"clock_fault": 1}


def test_replay_of_a_long_gap_flushes_bounded_batches():
    harness = make_clocked_harness(every="1s", publish={"tolerance": 0.5})
    step_counts = []

    def flush_results(result):
        step_counts.append(result.step_count)
        result.clear()

    flush_results(
        harness.engine.process(
            [make_message(0, "in/a", 5), make_message(200_000, "in/a", 5)],
            flush_results=flush_results,
        )
    )
    assert sum(step_counts) == 200_000
    assert max(step_counts) < 25_000


def make_device_clock_harness(**pipeline_options):
    return make_clocked_harness({"time": "t"}, clock="device", **pipeline_options)


def send_timestamped_samples(harness, arrival_seconds, *samples):
    """Each sample is a pair of device time, in seconds after START_TIME, and value."""
    return harness.process_messages(
        *(
            make_message(arrival_seconds, "in/a", {"t": START_TIME + seconds, "w": value})
            for seconds, value in samples
        )
    )


def test_device_timestamps_drive_the_ticks():
    harness = send_timestamped_samples(
        make_device_clock_harness(), 9000, (1, 1), (12, 2), (45, 3), (50, 4)
    )
    harness.advance_to(99_000)
    assert harness.times == [10, 20, 30, 40, 50]
    assert harness.get_feature_values() == [1, 2, 2, 2, 3]


def test_slightly_late_sample_belongs_to_the_open_tick():
    harness = send_timestamped_samples(
        make_device_clock_harness(), 9000, (1, 1), (12, 2), (8, 3), (21, 4)
    )
    assert harness.times == [10, 20]
    assert harness.get_feature_values() == [1, 3]
    assert harness.diagnostic_counts == {"clock_fault": 1}


def test_large_backward_jump_restarts_the_device_ticks():
    harness = send_timestamped_samples(
        make_device_clock_harness(), 9000, (3601, 1), (3612, 2), (1, 3), (11, 4), (21, 5)
    )
    assert harness.times == [3610, 3620, 10, 20]
    assert harness.get_feature_values() == [1, 2, 3, 4]


def test_single_old_timestamp_causes_no_ticks_for_the_jump_forward():
    harness = send_timestamped_samples(
        make_device_clock_harness(), 9000, (1, 1), (11, 2), (-86_379, 3), (31, 4), (41, 5)
    )
    assert harness.times == [10, 20, -86_370, 40]
    assert harness.get_feature_values() == [1, 2, 3, 4]


def test_gap_of_years_becomes_one_skipped_step():
    harness = send_timestamped_samples(
        make_device_clock_harness(), 9000, (-5e8 + 1, 1), (1, 2), (11, 3)
    )
    assert harness.times == [-5e8 + 10, 0, 10]
    assert harness.get_feature_values() == [1, None, 2]
