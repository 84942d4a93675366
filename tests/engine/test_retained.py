"""Retained messages, and reloads that change how a value is read."""

import pytest

from tests.support.configs import make_config, make_model
from tests.support.engines import START_TIME, EngineHarness, parse_engine_spec

DOOR_MODEL = make_model(
    states=["shut", "open"],
    emissions={
        "door": {
            "type": "categorical",
            "symbols": ["shut", "open"],
            "p": [[0.999, 0.001], [0.001, 0.999]],
        }
    },
)


def send_messages(harness, script):
    """Send the words of `script`: a value, with the prefix `r` if it is retained."""
    for second, word in enumerate(script.split()):
        harness.send_message(second, word.removeprefix("r"), retained=word.startswith("r"))
    return harness


def make_door_config(door_map, **pipeline_options):
    inputs = [{"topic": "in/{stream}", "value": "door", "fields": {"door": {"map": door_map}}}]
    return make_config(model=DOOR_MODEL, inputs=inputs, **pipeline_options)


def reload_config(harness, config):
    harness.engine.configure(parse_engine_spec(config))
    return harness.enable_explanations()


@pytest.mark.parametrize(
    ("script", "expected_values"),
    [
        ("r1 r1 r2 r2 r1", [1, 2, 1]),
        ("1 r1 r2", [1, 2]),
        ("1 2 r1", [1, 2, 1]),
        ("r1 2 3 r1 r1 r4", [1, 2, 3, 4]),
        ("r1 r2 3 r2", [1, 2, 3]),
        ("r1 2 r2 1 r2", [1, 2, 1, 2]),
    ],
)
def test_retained_message_counts_only_if_it_is_newer(script, expected_values):
    harness = send_messages(EngineHarness().enable_explanations(), script)
    assert harness.get_feature_values() == expected_values


@pytest.mark.parametrize("topics", [["x/1", "x/2"], ["x/+"]])
def test_retained_messages_of_one_signal_are_compared_by_topic(topics):
    harness = EngineHarness(inputs=[{"topic": topic, "stream": "a"} for topic in topics])
    harness.enable_explanations().send_message(0, 1, "x/1").send_message(1, 2, "x/2")
    for second, (topic, value) in enumerate([("x/1", 1), ("x/2", 2), ("x/1", 3), ("x/2", 2)], 2):
        harness.send_message(second, value, topic, retained=True)
    assert harness.get_feature_values() == [1, 2, 3]


def test_retained_message_with_an_older_device_time_is_not_new():
    harness = EngineHarness(inputs=[{"topic": "in/{stream}", "time": "t"}]).enable_explanations()
    for second, retained in (1, False), (2, False), (1, True), (3, True):
        harness.send_message(5, {"t": START_TIME + second, "w": second}, retained=retained)
    assert harness.get_feature_values() == [1, 2, 3]


def test_retained_missing_value_ends_the_held_value():
    harness = EngineHarness(every=10).enable_explanations().send_message(1, 5)
    harness.send_message(11, "unavailable", retained=True).send_message(21, 5, retained=True)
    assert harness.advance_to(30).get_feature_values() == [5, None, 5]


def test_reload_that_corrects_a_map_discards_the_value_and_rereads_the_retained_one():
    harness = EngineHarness(make_door_config({True: "open", False: "shut"}, every=10))
    harness.enable_explanations().send_message(1, True, retained=True).advance_to(11)
    reload_config(harness, make_door_config({True: "shut", False: "open"}, every=10))
    harness.send_message(21, True, retained=True).advance_to(30)
    assert harness.get_feature_values("door") == ["open", None, "shut"]


@pytest.mark.parametrize(
    ("input_options", "streams", "expected_value"),
    [
        ({"fields": {"w": {"scale": 0.1}}}, {}, None),
        ({"fields": {"w": {"missing": 50}}}, {}, None),
        ({"fields": {"w": "other"}}, {}, None),
        ({}, {"a": {"scale": 2}}, None),
        ({}, {"b": {"scale": 2}}, 50),
        ({"fields": {"w": "w"}, "max_age": "1h"}, {}, 50),
    ],
)
def test_held_value_survives_a_reload_only_if_its_conversion_is_unchanged(
    input_options, streams, expected_value
):
    harness = EngineHarness(every=10).send_message(1, {"w": 50})
    inputs = [{"topic": "in/{stream}"} | input_options]
    reload_config(harness, make_config(every=10, inputs=inputs, streams=streams))
    assert harness.advance_to(10).get_feature_values() == [expected_value]


def test_corrected_scale_causes_no_spike_in_a_derived_change():
    def make_scaled_config(scale):
        inputs = [{"topic": "in/{stream}", "fields": {"x": {"scale": scale}}}]
        return make_config(inputs=inputs, derived={"w": {"change": "x"}})

    harness = EngineHarness(make_scaled_config(1)).enable_explanations().send_message(0, 10)
    reload_config(harness, make_scaled_config(100)).send_message(1, 10).send_message(2, 11)
    assert harness.get_feature_values() == [None, None, 100]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_door_that_opens_during_a_restart_is_read_once(
    protocol, start_mosquitto, start_daemon, connect
):
    mosquitto = start_mosquitto(queue_qos0_messages="false")
    client = connect(mosquitto, "streamhmm/m/+/posterior")
    client.publish("in/leftover", "open", retain=True)
    config = make_config(model=DOOR_MODEL) | {"broker": {"protocol": protocol}}
    daemon = start_daemon(mosquitto, config)
    client.wait_for_messages(1)
    client.publish("in/leftover", "shut", qos=0)
    client.publish("in/door", "shut", qos=0, retain=True)
    client.wait_for_messages(3)

    for restart_index, dropped_count in enumerate([1, 2]):
        daemon.stop()
        if restart_index == 0:
            client.publish("in/door", "open", qos=0, retain=True)
            client.publish("unrelated", "")  # its acknowledgement confirms the QoS 0 message too
        daemon.start()
        daemon.wait_for_metric("duplicates_total", dropped_count, kind="retained")
        client.wait_for_messages(4)
    client.publish("in/end", "shut")
    client.wait_for_messages(1, "streamhmm/m/end/posterior")
    for stream, expected_states in ("door", ["shut", "open"]), ("leftover", ["open", "shut"]):
        results = client.wait_for_json(2, f"streamhmm/m/{stream}/posterior")
        assert [result["state"] for result in results] == expected_states
