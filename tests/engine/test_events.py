"""State changes, segments, staleness, time in each state, misfit and publish policies."""

import json

import numpy as np
import pytest

from streamhmm import Model
from streamhmm.engine import query
from tests.support.configs import make_model
from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message

READING_INTERVAL = 10


def process_values(values, **pipeline_options):
    """Send `values` to stream a of a new engine, one every READING_INTERVAL seconds."""
    messages = [
        make_message(READING_INTERVAL * index, "in/a", float(value))
        for index, value in enumerate(values)
    ]
    return EngineHarness(**pipeline_options).process_messages(*messages)


def sample_values(model_definition, step_count, seed):
    readings, _ = Model.from_dict(model_definition).sample(step_count, seed)
    return readings[:, 0]


def get_retained_state(harness, stream):
    return json.loads(harness.get_retained_messages()[f"streamhmm/m/{stream}/state"])


def test_change_event_has_the_dwell_time_of_the_previous_state():
    harness = process_values([5, 5, 5, 100, 100, 5])
    changes = [
        (event["from"], event["to"], event["duration"], event["step"])
        for event in harness.get_events("change")
    ]
    assert changes == [("idle", "run", 30, 4), ("run", "idle", 20, 6)]
    assert get_retained_state(harness, "a") == {
        "stream": "a",
        "state": "idle",
        "step": 6,
        "time": START_TIME + 50,
        "since": START_TIME + 50,
        "alerts": [],
        "stale": False,
        "misfit": False,
        "seconds": {"idle": 30, "run": 20, "unknown": 0},
    }
    assert len(harness.get_payloads("state")) == 3


@pytest.mark.parametrize("seed", range(4))
def test_segments_concatenate_to_the_offline_viterbi_path(seed):
    noisy_model = make_model(emissions={"w": {"type": "gaussian", "mean": [0, 1], "sd": [1, 1]}})
    values = sample_values(noisy_model, step_count=400, seed=seed)
    segments = process_values(values, model=noisy_model, window=400).get_events("segment")
    assert len(segments) > 3
    path = []
    for segment in segments:
        path += [segment["state"]] * (segment["end_step"] - segment["start_step"] + 1)
        assert segment["start"] == START_TIME + READING_INTERVAL * (segment["start_step"] - 1)
        assert segment["end"] == START_TIME + READING_INTERVAL * (segment["end_step"] - 1)
        assert segment["forced"] is False
    model = Model.from_dict(noisy_model)
    expected_path = [model.states[state] for state in model.viterbi(values[:, np.newaxis])]
    assert path == expected_path[: len(path)]


def test_stream_becomes_stale_without_readings_and_recovers():
    harness = EngineHarness(stale_after="1m")
    harness.send_message(0, 5).send_message(60, 5).send_message(300, 100)
    events = harness.get_events("stale")
    assert [event["stale"] for event in events] == [True, False]
    assert [event["time"] - START_TIME for event in events] == [120, 300]
    assert harness.get_payloads("state")[-1]["seconds"] == {"idle": 120, "run": 0, "unknown": 180}


def test_configured_stream_without_readings_becomes_stale_and_is_not_removed():
    harness = EngineHarness(streams=["a", "b"], stale_after="1m", forget_after="2m")
    harness.send_message(0, 5).advance_to(999)
    expected_fields = {"state": None, "step": 0, "stale": True, "time": START_TIME + 60}
    assert get_retained_state(harness, "b").items() >= expected_fields.items()
    assert query.count_streams(harness.engine.pipelines["m"]) == 2


def test_downtime_counts_as_unknown_time_and_does_not_cause_staleness():
    harness = EngineHarness(stale_after="1m")
    harness.process_messages(make_message(0, "in/a", 5), now=0)
    harness.process_messages(now=15)
    harness.engine.resume_input(START_TIME + 1015)
    harness.process_messages(make_message(1020, "in/a", 100), now=1020)
    assert not harness.get_events("stale")
    assert harness.get_payloads("state")[-1]["seconds"] == {"idle": 20, "run": 0, "unknown": 1000}


def test_state_seconds_never_decrease_between_steps():
    rng = np.random.default_rng(2)
    harness = EngineHarness(stale_after=20)
    pipeline = harness.engine.pipelines["m"]
    harness.process_messages(make_message(0, "in/a", 5), now=0)
    slots = query.select_slots(pipeline)
    now = 0.0
    totals = []
    for _ in range(600):
        now += rng.uniform(0, 4)
        if rng.random() < 0.02:
            now += 50
            harness.engine.resume_input(START_TIME + now)
        value = int(rng.choice([5, 100]))
        messages = [make_message(now, "in/a", value)] if rng.random() < 0.1 else []
        harness.process_messages(*messages, now=now)
        statuses = query.get_stream_statuses(pipeline, slots, harness.engine.clock)
        totals.append(statuses.state_seconds[0])
    assert np.diff(totals, axis=0).min() > -1e-5
    assert totals[-1].sum() == pytest.approx(now)
    assert totals[-1].min() > 100


def test_removed_stream_clears_its_retained_messages_and_restarts_at_step_1():
    harness = EngineHarness(every=10, forget_after="1m").send_message(1, 100).advance_to(86400)
    assert harness.times == list(range(10, 61, 10))
    assert [event["step"] for event in harness.get_events("forgotten")] == [6]
    assert not harness.get_retained_messages()
    harness.send_message(86401, 5).advance_to(86410)
    assert harness.get_posterior_values("step")[-1] == 1


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_misfit_detects_a_sustained_offset_and_ignores_an_outlier(scale):
    emission = {"type": "gaussian", "mean": [5 * scale, 100 * scale], "sd": [2 * scale, 10 * scale]}
    model = make_model(emissions={"w": emission})
    values = sample_values(model, step_count=3000, seed=1)
    values[500] = 1e6 * scale
    values[1000:1200] += 45 * scale
    start_event, end_event = process_values(values, model=model).get_events("misfit")
    assert start_event["misfit"] is True
    assert 1000 < start_event["step"] < 1100
    assert end_event["misfit"] is False
    assert 1200 < end_event["step"] < 1400


@pytest.mark.parametrize("policy", [{"tolerance": 0.2}, {"at_most_every": "1m"}])
def test_publish_policy_omits_posteriors_and_changes_nothing_else(policy):
    values = sample_values(make_model(), step_count=300, seed=4)
    unthrottled = process_values(values)
    throttled = process_values(values, publish=policy)
    all_posteriors = unthrottled.posteriors
    published_steps = throttled.get_posterior_values("step")
    assert 10 < len(published_steps) < 100
    assert throttled.posteriors == [all_posteriors[step - 1] for step in published_steps]
    assert throttled.get_payloads("event") == unthrottled.get_payloads("event")
    assert throttled.get_payloads("state") == unthrottled.get_payloads("state")


def test_at_most_every_publishes_one_posterior_per_interval():
    values = sample_values(make_model(), step_count=300, seed=4)
    harness = process_values(values, publish={"at_most_every": "1m"})
    assert harness.get_posterior_values("step") == list(range(1, 301, 6))


def test_tolerance_compares_with_the_last_published_posterior():
    inputs = [{"topic": "in/a", "event": True}]
    harness = EngineHarness(every=1, publish={"tolerance": 0.3}, inputs=inputs)
    harness.send_message(0, 100).advance_to(99)
    probabilities = [posterior["run"] for posterior in harness.get_posterior_values("posterior")]
    assert probabilities[:2] == [1, 0.66]
    assert all(abs(difference) > 0.3 for difference in np.diff(probabilities))


def test_only_enabled_event_types_are_published():
    harness = process_values([5, 100, 100, 5, 5], publish={"events": ["change"]})
    assert {event["type"] for event in harness.get_payloads("event")} == {"change"}


@pytest.mark.parametrize(
    ("pipeline_options", "expected_time"),
    [({}, 5), ({"every": 30}, 150), ({"model": make_continuous_model()}, 2100)],
)
def test_time_left_is_the_mean_dwell_time_of_a_certain_state(pipeline_options, expected_time):
    harness = EngineHarness(publish={"time_left": True}, **pipeline_options)
    harness.send_message(0, 100).advance_to(30)
    assert harness.posteriors[0]["time_left"] == pytest.approx(expected_time)


def test_forecast_mean_has_each_horizon_and_numeric_feature():
    harness = EngineHarness(publish={"forecast_mean": True}, forecast=[1, 2]).send_message(0, 5)
    assert harness.posteriors[0]["forecast_mean"] == {"1": {"w": 14.5}, "2": {"w": 21.15}}
