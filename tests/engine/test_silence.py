"""`stale_after: auto`, steps without evidence, and late history."""

import json

import numpy as np
import pytest

from streamhmm.engine import query
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import dump_spec, load_spec
from tests.support.configs import make_config, make_model
from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message

HOUR = 3600
FINISHED_ALERT = {"finished": {"state": "idle", "for": "3m", "after": {"state": "run"}}}
TWO_SENSOR_MODEL = make_model(
    emissions=make_model()["emissions"] | {"motion": {"type": "bernoulli", "p": [0.02, 0.55]}}
)


def send_reports(harness, times, values):
    reports = zip(times, values, strict=True)
    return harness.process_messages(*(make_message(time, "in/a", value) for time, value in reports))


def get_stale_times(harness):
    return [event["time"] - START_TIME for event in harness.get_events("stale") if event["stale"]]


def get_alert_times(harness):
    return [event["time"] - START_TIME for event in harness.get_events("alert")]


@pytest.mark.parametrize(("interval", "timeout"), [(1, 30), (10, 50), (600, 3000)])
def test_plug_that_dies_on_a_low_reading_becomes_stale_and_fires_no_alert(interval, timeout):
    alerts = {"finished": FINISHED_ALERT["finished"] | {"for": 2 * timeout}}
    harness = EngineHarness(every=interval, alerts=alerts)
    send_reports(harness, np.arange(101) * interval, [100] * 100 + [5])
    harness.advance_to(100 * interval + 10 * timeout)
    assert get_stale_times(harness) == pytest.approx([100 * interval + timeout])
    assert get_alert_times(harness) == []


@pytest.mark.parametrize("noise", [0, 3])
def test_value_of_a_dead_sensor_expires_while_the_other_sensor_counts(noise):
    rng = np.random.default_rng(0)
    harness = EngineHarness(every=30, model=TWO_SENSOR_MODEL).enable_explanations()
    for minute in range(120):
        time = 60 * minute + rng.uniform(0, 5)
        if minute < 60 and minute != 50:
            harness.send_message(time, {"w": 100 + rng.normal(0, noise)})
        harness.send_message(time + 1, {"motion": minute < 60})
    values = dict(zip(harness.times, harness.get_feature_values(), strict=True))
    assert all(
        (value is None) == (time > 64 * 60) for time, value in values.items() if time != 3840
    )
    assert harness.posteriors[-1]["state"] == "idle"
    assert get_stale_times(harness) == []


def generate_on_change_plug():
    values = 100 + np.random.default_rng(0).normal(0, 5, 300)
    return np.arange(302) * 10, [*values.tolist(), 5.2, 5.1]


def generate_short_burst():
    return np.arange(41), [100] * 20 + [5] * 21


def generate_irregular_repeats():
    return np.cumsum(np.random.default_rng(0).exponential(40, 60)), [100] * 30 + [5] * 30


def generate_cached_repeats():
    """A bridge repeats `motion` whenever the power changes, which it does only while running."""
    times, values = generate_on_change_plug()
    return times, [{"w": value, "motion": False} for value in values]


@pytest.mark.parametrize(
    "generate_reports",
    [
        generate_on_change_plug,
        generate_short_burst,
        generate_irregular_repeats,
        generate_cached_repeats,
    ],
)
def test_device_that_reports_on_change_keeps_its_value_for_25_hours(generate_reports):
    times, values = generate_reports()
    payloads = [value if isinstance(value, dict) else {"w": value} for value in values]
    harness = EngineHarness(every=10, model=TWO_SENSOR_MODEL, alerts=FINISHED_ALERT)
    send_reports(harness, times, payloads).advance_to(27 * HOUR)
    assert len(get_alert_times(harness)) == 1
    assert get_stale_times(harness) == pytest.approx([times[-1] + 25 * HOUR], abs=1e-3, rel=0)


@pytest.mark.parametrize(
    ("input_options", "pipeline_options", "report_count"),
    [
        ({"availability": "up/{stream}"}, {}, 1),
        ({"report_by_exception": True}, {}, 100),
        ({}, {"stale_after": "never"}, 100),
    ],
)
def test_value_is_held_indefinitely(input_options, pipeline_options, report_count):
    inputs = [{"topic": "in/{stream}"} | input_options]
    harness = EngineHarness(every="1h", inputs=inputs, **pipeline_options).enable_explanations()
    send_reports(harness, np.arange(report_count) * 10, [5] * report_count).advance_to(100 * HOUR)
    assert harness.get_feature_values()[-1] == 5
    assert get_stale_times(harness) == []


def test_end_of_regular_pulses_is_not_staleness():
    inputs = [{"topic": "in/{stream}", "event": True}]
    harness = EngineHarness(every=10, inputs=inputs, derived={"w": {"sum": "w"}})
    send_reports(harness.enable_explanations(), range(200), [10] * 200).advance_to(HOUR)
    assert harness.get_feature_values()[-1] == 0


def test_samples_of_one_message_count_as_one_report():
    harness = EngineHarness(inputs=[{"topic": "in/{stream}", "samples": ".", "sample_rate": 1}])
    send_reports(harness, np.arange(10) * 300, [[5] * 300] * 10).advance_to(2 * HOUR)
    assert get_stale_times(harness) == [2700 + 5 * 300]


def test_upload_of_stored_samples_is_not_periodic():
    inputs = [{"topic": "in/{stream}", "time": "t"}]
    harness = EngineHarness(every=60, clock="device", inputs=inputs).enable_explanations()
    payloads = [{"t": START_TIME - 60 * (200 - index), "w": 5} for index in range(200)]
    send_reports(harness, range(200), payloads).advance_to(HOUR)
    assert set(harness.get_feature_values()) == {5}
    assert get_stale_times(harness) == []


def test_stored_configuration_without_a_timeout_still_means_never():
    document = json.loads(dump_spec(EngineSpec.model_validate(make_config())))
    assert load_spec(EngineSpec, json.dumps(document)).pipelines["m"].stale_after == "auto"
    document["pipelines"]["m"]["stale_after"] = None
    assert load_spec(EngineSpec, json.dumps(document)).pipelines["m"].stale_after is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stale_after", ["auto", "never", "1h"])
def test_reload_with_a_silent_configured_stream_raises_no_warning(stale_after):
    harness = EngineHarness(every=10, streams=["a"], stale_after="never")
    config = make_config(every=10, streams=["a"], stale_after=stale_after, lag=1)
    harness.engine.configure(EngineSpec.model_validate(config))
    assert harness.send_message(1, 5).advance_to(10).times == [10]


def test_reload_keeps_the_expiry_of_a_periodic_signal():
    harness = send_reports(EngineHarness(every=10), range(1, 101), [100] * 100)
    harness.engine.configure(EngineSpec.model_validate(make_config(every=10, lag=1)))
    harness.enable_explanations().published.clear()
    assert harness.advance_to(150).get_feature_values() == [100, 100, 100, None, None]
    assert get_stale_times(harness) == [130]


def run_live(harness, seconds, value=None):
    for time in seconds:
        messages = [] if value is None else [make_message(time, "in/a", value)]
        harness.process_messages(*messages, now=time)


def test_outage_step_changes_no_state_and_fires_no_alert():
    harness = EngineHarness(every=1, alerts={"vacant": {"state": "idle"}})
    run_live(harness, [0.5], 100)
    run_live(harness, range(1, 5))
    harness.engine.resume_input(START_TIME + 60.5)
    run_live(harness, range(61, 65))
    assert "idle" in harness.get_posterior_values("state")
    assert harness.get_events("alert") == []
    assert harness.get_events("change") == []


@pytest.mark.parametrize("options", [{}, {"every": 1}, {"model": make_continuous_model()}])
def test_forward_step_of_the_system_clock_does_not_advance_an_alert(options):
    harness = EngineHarness(alerts={"busy": {"state": "run", "for": "10m"}}, **options)
    run_live(harness, range(6), 100)
    run_live(harness, range(HOUR + 6, HOUR + 610), 100)
    assert get_alert_times(harness) == pytest.approx([HOUR + 600], abs=4)
    assert harness.diagnostic_counts == {"clock_fault": 1}


def make_gateway_harness(**options):
    """Return a harness that has stepped across a gap from minute 9 to minute 60."""
    harness = EngineHarness(
        model=make_continuous_model(),
        inputs=[{"topic": "in/{stream}", "time": "t"}],
        alerts={"down": {"state": "idle", "for": "10m"}},
        **options,
    )
    for minute in [*range(10), 60]:
        harness.send_message(60 * minute, {"t": START_TIME + 60 * minute, "w": 100})
    return harness


@pytest.mark.parametrize("options", [{}, {"every": 60}, {"every": 60, "clock": "device"}])
@pytest.mark.parametrize("stored_minutes", [range(10, 60), range(59, 9, -1)])
def test_late_history_is_counted_and_changes_no_result(options, stored_minutes):
    reference = make_gateway_harness(**options)
    harness = make_gateway_harness(**options)
    for index, minute in enumerate(stored_minutes):
        harness.send_message(HOUR + 1 + index / 2, {"t": START_TIME + 60 * minute, "w": 5})
    for gateway in reference, harness:
        for minute in range(61, 70):
            gateway.send_message(60 * minute, {"t": START_TIME + 60 * minute, "w": 100})
    assert harness.published == reference.published
    assert harness.diagnostic_counts == {"late_history": 50}
    pipeline = harness.engine.pipelines["m"]
    statuses = query.get_stream_statuses(pipeline, query.select_slots(pipeline), START_TIME + 4140)
    assert statuses.state_seconds.sum() == pytest.approx(4140, abs=60)


@pytest.mark.parametrize("shift_minutes", [20, 40, 600])
def test_clock_that_is_set_back_after_a_gap_loses_no_reading(shift_minutes):
    harness = make_gateway_harness()
    for minute in range(61, 90):
        harness.send_message(60 * minute, {"t": START_TIME + 60 * (minute - shift_minutes), "w": 5})
    assert len(harness.posteriors) == 11 + 29
    assert harness.diagnostic_counts == {"clock_fault": 1}
