import re

import pytest

from tests.support.configs import make_config, make_model
from tests.support.processes import run_cli
from tests.support.shared import REPOSITORY_ROOT


@pytest.mark.parametrize("example_name", ["casino", "machine", "office", "wearable"])
def test_check_summarizes_example_config(example_name):
    result = run_cli("check", REPOSITORY_ROOT / "config" / f"{example_name}.yaml")
    assert result.returncode == 0
    for phrase in "mean dwell time", "stationary distribution", "memory per stream", "is valid":
        assert phrase in result.stdout


def test_check_reports_zero_emission_probabilities(write_config):
    emissions = {"door": {"type": "categorical", "symbols": ["a", "b"], "p": [[1, 0], [0.5, 0.5]]}}
    result = run_cli("check", write_config(make_config(model=make_model(emissions=emissions))))
    assert "door = b makes idle impossible" in result.stdout
    assert re.search(r"idle +50.0% +10.0 steps +66.7%", result.stdout)


def test_check_reports_absorbing_and_unreachable_states(write_config):
    model = make_model(transition=[[1, 0], [0.5, 0.5]], start=[1, 0])
    report = run_cli("check", write_config(make_config(model=model))).stdout
    assert re.search(r"idle +100.0% +infinite +100.0%", report)
    assert "The state idle is absorbing" in report
    assert "The state run is unreachable" in report


def test_check_live_reports_values_and_rejections_by_topic(write_config, broker, connect):
    inputs = [{"topic": "in/{stream}", "availability": "up"}, {"topic": "typo/{stream}"}]
    config_path = write_config(make_config(inputs=inputs), broker)
    messages = [("in/a", {"w": 7}), ("in/b", {"watts": 7}), ("up", "online")]
    connect(broker).publish_all(messages, retain=True)
    report = run_cli("check", config_path, "--live", "--duration", 3).stdout
    assert (
        "'in/a' received 1 message for stream 'a'.\n      The latest values are w = 7.0." in report
    )
    assert "rejected as no_features: no value for w in '{\"watts\": 7}' (1 time)." in report
    assert "online = True" in report
    assert "The input typo/{stream} matched no messages." in report


def test_check_live_shows_no_value_for_an_input_that_the_engine_ignores(
    write_config, broker, connect
):
    inputs = [{"topic": "in/{stream}"}, {"topic": "+/{stream}", "fields": {"w": "other"}}]
    config_path = write_config(make_config(inputs=inputs), broker)
    connect(broker).publish("in/a", {"w": 7, "other": 99}, retain=True)
    report = run_cli("check", config_path, "--live", "--duration", 2).stdout
    assert "w = 7.0" in report
    assert "w = 99" not in report
    assert "'in/a' received 1 message.\n      This input took no value from it." in report


def test_check_live_shows_the_values_of_inputs_that_share_a_list(write_config, broker, connect):
    emissions = {name: {"type": "gaussian", "mean": [0, 9], "sd": [1, 1]} for name in "ab"}
    inputs = [
        {"topic": "in", "samples": "values", "where": {"id": name}, "fields": {name: "v"}}
        for name in "ab"
    ]
    config = make_config(model=make_model(emissions=emissions), inputs=inputs)
    payload = {"values": [{"id": "a", "v": 1}, {"id": "b", "v": 2}]}
    connect(broker).publish("in", payload, retain=True)
    report = run_cli("check", write_config(config, broker), "--live", "--duration", 2).stdout
    assert "a = 1.0, b = 2.0" in report
    assert "matched no messages" not in report
