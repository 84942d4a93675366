"""When alerts fire and resolve."""

import itertools

import numpy as np
import pytest

from streamhmm import Model
from tests.support.configs import make_model
from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message

# With uniform transitions and a uniform prior, the posterior equals the scores that were sent.
PASSTHROUGH_MODEL = make_model(transition=[[0.5, 0.5]] * 2, emissions={"p": {"type": "scores"}})


def run_alert(alert_options, run_probabilities, interval=10):
    """Run one alert, by default on state "run", over the given posteriors of that state."""
    alerts = {"busy": {"state": "run"} | alert_options}
    harness = EngineHarness(model=PASSTHROUGH_MODEL, alerts=alerts)
    for index, probability in enumerate(run_probabilities):
        harness.send_message(interval * index, {"p": [1 - probability, probability]})
    return harness


def get_alert_changes(harness):
    return [(event["status"], event["step"]) for event in harness.get_events("alert")]


def get_last_state_message(harness):
    return harness.get_payloads("state")[-1]


def test_hysteresis_fires_once_and_resolves_once():
    harness = run_alert({"above": 0.8, "clear_below": 0.6}, [0.79, 0.81, 0.78, 0.82, 0.55])
    base_event = {"type": "alert", "name": "busy", "stream": "a"}
    assert harness.get_events("alert") == [
        base_event | {"status": "firing", "step": 2, "time": START_TIME + 10, "probability": 0.81},
        base_event
        | {"status": "resolved", "step": 5, "time": START_TIME + 40, "probability": 0.55},
    ]
    assert [message["alerts"] for message in harness.get_payloads("state")] == [[], ["busy"], []]


def test_for_timer_uses_step_times_and_resets_below_the_threshold():
    harness = run_alert({"above": 0.8, "for": "20s"}, [0.9, 0.9, 0.7, 0.9, 0.9, 0.9, 0.9])
    assert get_alert_changes(harness) == [("firing", 6)]


def test_for_timer_tolerates_rounding_errors():
    harness = run_alert({"for": "1s"}, [0.9] * 15, interval=0.1)
    assert get_alert_changes(harness) == [("firing", 11)]


def test_after_precondition_must_be_met_again_for_each_firing():
    alert_options = {"state": "idle", "for": "10s", "after": {"state": "run", "for": "20s"}}
    run_probabilities = np.repeat([0.1, 0.9, 0.1, 0.9, 0.1, 0.9, 0.1], [3, 2, 3, 3, 3, 1, 3])
    harness = run_alert(alert_options, run_probabilities.tolist())
    assert get_alert_changes(harness) == [("firing", 13), ("resolved", 15)]


def test_alert_does_not_resolve_without_readings():
    alerts = {"busy": {"state": "run", "above": 0.8}}
    harness = EngineHarness(every=10, stale_after=25, alerts=alerts)
    harness.send_message(1, 100).advance_to(600)
    assert harness.posteriors[-1]["posterior"]["run"] < 0.4
    assert get_alert_changes(harness) == [("firing", 1)]
    assert harness.get_events("stale") == [
        {"type": "stale", "stale": True, "stream": "a", "step": 2, "time": START_TIME + 26}
    ]
    assert get_last_state_message(harness).items() >= {"alerts": ["busy"], "stale": True}.items()

    harness.send_message(601, 5).advance_to(610)
    assert get_alert_changes(harness) == [("firing", 1), ("resolved", 61)]
    assert get_last_state_message(harness).items() >= {"alerts": [], "stale": False}.items()


def test_stale_stream_neither_starts_nor_advances_a_timer():
    alerts = {
        "finished": {"state": "idle", "after": {"state": "run"}},
        "busy": {"state": "run", "for": "20s"},
    }
    harness = EngineHarness(every=10, stale_after=15, alerts=alerts)
    harness.send_message(1, 100).advance_to(600)
    assert harness.posteriors[-1]["state"] == "idle"
    assert harness.get_events("alert") == []

    harness.send_message(601, 5).advance_to(610)
    assert get_last_state_message(harness)["alerts"] == ["finished"]


def test_impossible_reading_and_hour_feature_do_not_resolve_an_alert():
    hour_emission = {"type": "gaussian", "mean": [8, 20], "sd": [1, 1]}
    harness = EngineHarness(
        model=make_model(emissions=make_model()["emissions"] | {"hour": hour_emission}),
        inputs=[{"topic": "in/{stream}", "max_age": 10}],
        derived={"hour": {"hour": "UTC"}},
        every=10,
        alerts={"busy": {"state": "run", "above": 0.9}},
    )
    harness.send_message(1, 100).send_message(11, 1e308).advance_to(60)
    assert harness.get_posterior_values("loglik")[1] is None
    assert harness.posteriors[-1]["state"] == "idle"
    assert get_alert_changes(harness) == [("firing", 1)]


def test_alerts_can_use_the_smoothed_or_the_forecast_probability():
    alerts = {
        "smoothed": {"state": "run", "on": "smoothed"},
        "forecast": {"state": ["run"], "forecast": 2},
    }
    harness = EngineHarness(lag=2, forecast=[2], alerts=alerts)
    for seconds, value in enumerate([5, 100, 100, 100]):
        harness.send_message(seconds, value)
    forecast_event, smoothed_event = harness.get_events("alert")
    assert forecast_event.items() >= {"name": "forecast", "step": 2}.items()
    assert forecast_event["probability"] == harness.posteriors[1]["forecast"]["2"]["run"] == 0.66
    assert smoothed_event.items() >= {"name": "smoothed", "step": 4}.items()


@pytest.mark.parametrize("seed", range(5))
def test_within_probability_matches_path_enumeration(seed):
    rng = np.random.default_rng(seed)
    transition = rng.dirichlet(np.ones(4), 4)
    model = Model.from_dict(
        {
            "states": list("abcd"),
            "start": rng.dirichlet(np.ones(4)),
            "transition": transition,
            "emissions": {"w": {"type": "gaussian", "mean": [0, 1, 2, 3], "sd": [1] * 4}},
        }
    )
    alerts = {"upcoming": {"state": ["b", "d"], "within": 3, "above": 0}}
    harness = EngineHarness(model=model.to_dict(), alerts=alerts).send_message(0, 0.5)
    (event,) = harness.get_events("alert")

    (posterior,) = model.filter([[0.5]])
    target_states = {1, 3}
    expected_probability = 0
    for path in itertools.product(range(4), repeat=4):
        if target_states & set(path):
            factors = [transition[source, target] for source, target in itertools.pairwise(path)]
            expected_probability += posterior[path[0]] * np.prod(factors)
    assert event["probability"] == pytest.approx(expected_probability, abs=1e-6)


def test_within_accepts_a_duration_for_a_continuous_time_model():
    alerts = {"upcoming": {"state": "run", "within": "80m", "above": 0}}
    harness = EngineHarness(model=make_continuous_model(), alerts=alerts).send_message(0, 5)
    (event,) = harness.get_events("alert")
    assert event["probability"] == pytest.approx(1 - np.exp(-1), abs=1e-6)


def test_reload_matches_firing_alerts_by_name():
    alerts = {"busy": {"state": "run"}}
    harness = EngineHarness(alerts=alerts).send_message(0, 100)
    new_alerts = {"new": {"state": "idle", "above": 0.9}} | alerts
    harness.engine.configure(EngineHarness(alerts=new_alerts).engine.spec)
    harness.process_messages(make_message(1, "in/a", 100), make_message(2, "in/a", 5))
    events = harness.get_events("alert")
    assert [(event["name"], event["status"], event["step"]) for event in events] == [
        ("busy", "firing", 1),
        ("new", "firing", 3),
        ("busy", "resolved", 3),
    ]
