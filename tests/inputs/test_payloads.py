import json

import pytest

from streamhmm.common.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, MAX_SAMPLES
from streamhmm.engine.query import count_streams
from tests.support.configs import make_model
from tests.support.engines import START_TIME, EngineHarness

POWER_EMISSION = make_model()["emissions"]["w"]
MOTION_EMISSION = {"type": "bernoulli", "p": [0.1, 0.8]}
DOOR_EMISSION = {
    "type": "categorical",
    "symbols": ["open", "closed", 1],
    "p": [[0.2, 0.8, 0], [0.5, 0.5, 0]],
}


def make_harness(emissions=None, **input_options):
    inputs = [{"topic": "in/{stream}"} | input_options]
    return EngineHarness(
        model=make_model(emissions=emissions or {"w": POWER_EMISSION}), inputs=inputs
    ).enable_explanations()


def test_invalid_values_are_counted_by_reason_and_create_no_stream():
    harness = make_harness()
    for text in "nan", "None", "unknown", "unavailable", "", "inf", "4,75":
        harness.send_message(0, text)
    assert harness.diagnostic_counts == {"no_features": 5, "bad_value": 2}
    assert count_streams(harness.engine.pipelines["m"]) == 0
    assert harness.send_message(0, "5").get_posterior_values("step") == [1]


@pytest.mark.parametrize("text", ['"23.4"', "23.4\n", " 2.34e1", '{"w": "23.4"}', "\ufeff23.4"])
def test_number_is_parsed_in_any_notation(text):
    assert make_harness().send_message(0, text).get_feature_values() == [23.4]


@pytest.mark.parametrize("text", ["ON", "on", "True", "1", "1.0", "yes\r\n", '{"m": true}'])
def test_boolean_is_parsed_in_any_notation(text):
    assert make_harness({"m": MOTION_EMISSION}).send_message(0, text).get_feature_values("m") == [
        True
    ]


def test_symbols_match_case_insensitively_and_unknown_symbols_are_rejected():
    harness = (
        make_harness({"door": DOOR_EMISSION})
        .send_message(0, "OPEN")
        .send_message(1, "ajar")
        .send_message(2, "1.0")
    )
    assert harness.get_feature_values("door") == ["open", 1]
    assert harness.get_posterior_values("loglik")[1] is None
    assert harness.diagnostic_counts == {"unknown_symbol": 1, "impossible": 1}


def test_absent_feature_adds_no_evidence():
    harness = make_harness(
        {"w": POWER_EMISSION, "vib": {"type": "gaussian", "mean": [0, 1], "sd": [1, 1]}}
    )
    harness.send_message(0, {"w": 98}).send_message(1, {"w": None, "vib": 0.5}).send_message(
        2, {"battery": 3}
    )
    assert [posterior["run"] for posterior in harness.get_posterior_values("posterior")] == [1, 0.8]
    assert harness.diagnostic_counts == {"no_features": 1}


def test_invalid_value_is_missing_and_the_rest_of_the_message_counts():
    harness = make_harness({"w": POWER_EMISSION, "m": MOTION_EMISSION}).send_message(
        0, {"w": 5, "m": "perhaps"}
    )
    assert harness.get_feature_values("w") == [5]
    assert harness.get_feature_values("m") == [None]
    assert harness.diagnostic_counts == {"bad_value": 1}
    assert "m: 'perhaps'" in harness.diagnostics[0].description


@pytest.mark.parametrize(
    ("path", "document"),
    [
        ("params.switch:0.apower", {"params": {"switch:0": {"apower": 7}}}),
        ("DS18B20-1.Air temperature", {"DS18B20-1": {"Air temperature": 7}}),
        ('air["pm2.5"]', {"air": {"pm2.5": 7}}),
        ("axes[1].v", {"axes": [{"v": 1}, {"v": 7}]}),
        ("[-1]", [1, 7]),
        (1, [1, 7]),
    ],
)
def test_field_path_selects_a_nested_value(path, document):
    assert make_harness(fields={"w": path}).send_message(0, document).get_feature_values() == [7]


def test_conversion_applies_missing_then_map_then_scale_then_range():
    field = {"missing": [999, "err"], "map": {"off": 0}, "scale": 0.1, "offset": -4, "max": 50}
    harness = make_harness(fields={"w": field})
    for value in 100, "999.0", "ERR", "OFF", 541:
        harness.send_message(0, value)
    assert harness.get_feature_values() == [6, -4]
    assert harness.diagnostic_counts == {"no_features": 3, "out_of_range": 1}


@pytest.mark.parametrize("field", [{"scale": 2}, {"max": 100}])
def test_boolean_is_rejected_for_a_numeric_field_with_arithmetic(field):
    harness = make_harness(fields={"w": field}).send_message(0, "ON").send_message(1, {"w": True})
    assert harness.diagnostic_counts == {"bad_value": 2}


def test_boolean_map_keys_match_any_boolean_notation():
    field = {"path": "contact", "map": {True: "closed", False: "open"}}
    harness = make_harness({"door": DOOR_EMISSION}, fields={"door": field})
    harness.send_message(0, {"contact": True}).send_message(1, {"contact": "OFF"})
    assert harness.get_feature_values("door") == ["closed", "open"]


def test_null_field_disables_the_signal():
    harness = make_harness(
        {"w": POWER_EMISSION, "m": MOTION_EMISSION}, fields={"w": None}
    ).send_message(0, {"w": "invalid", "m": 1})
    assert harness.get_feature_values() == [None]


def test_stream_name_joins_topic_levels_and_payload_fields():
    harness = make_harness(topic="{stream}/x/unit-{stream}", stream_from=["tags.line", "id"])
    harness.send_message(0, {"w": 5, "id": 7, "tags": {"line": "a+b"}}, "hall/x/unit-4")
    harness.send_message(0, {"w": 5}, "hall/x/unit-4")
    assert harness.get_posterior_values("stream") == ["hall/4/a+b/7"]
    assert harness.published[0][0] == "streamhmm/m/hall%2F4%2Fa%2Bb%2F7/posterior"
    assert harness.diagnostic_counts == {"bad_stream_name": 1}


def test_where_and_exclude_filter_messages():
    harness = make_harness(where={"kind": ["power", 3], "ok": True}, exclude="in/test")
    for kind, ok, topic in ("Power", True, "in/a"), (3.0, 1, "in/b"), ("volts", True, "in/c"):
        harness.send_message(0, {"w": 5, "kind": kind, "ok": ok}, topic)
    harness.send_message(0, {"w": 5, "kind": 3, "ok": True}, "in/test")
    assert harness.get_posterior_values("stream") == ["a", "b"]
    assert harness.diagnostic_counts == {"filtered": 1}


def test_where_selects_among_inputs_with_the_same_topic():
    inputs = [
        {"topic": "in/{stream}", "where": {"kind": name}, "fields": {name: "v"}} for name in "wm"
    ]
    harness = EngineHarness(
        model=make_model(emissions={"w": POWER_EMISSION, "m": MOTION_EMISSION}), inputs=inputs
    ).enable_explanations()
    harness.send_message(0, {"kind": "m", "v": 1}).send_message(1, {"kind": "w", "v": 1})
    assert harness.get_feature_values("m") == [True, None]
    assert harness.get_feature_values("w") == [None, 1]


@pytest.mark.parametrize(
    ("input_options", "document"),
    [
        (
            {"time": "t"},
            [
                {"t": START_TIME - 1, "w": 6},
                {"t": START_TIME - 2, "w": 5},
                {"t": START_TIME, "w": None},
            ],
        ),
        (
            {"time": "[0]", "fields": {"w": "[1]"}},
            [[START_TIME - 2, 5], [START_TIME - 1, "6"], [START_TIME]],
        ),
        ({"time": "t"}, {"t": [START_TIME - 2, START_TIME - 1, START_TIME], "w": [5, 6, None]}),
        ({"time": "t", "sample_rate": 1}, {"t": (START_TIME - 2) * 1000, "w": [5, 6, "nan"]}),
        ({"sample_rate": 1, "samples": "v", "value": "w"}, {"v": [5, 6, None]}),
        ({"sample_rate": 1}, [5, 6.0, None]),
    ],
)
def test_sample_batch_layouts_produce_the_same_readings(input_options, document):
    harness = make_harness(**{"samples": "."} | input_options).send_message(0, document)
    assert harness.times == [-2, -1, 0]
    assert harness.get_feature_values() == [5, 6, None]
    assert harness.reading_count == 3
    assert harness.get_posterior_values("loglik")[2] == 0


def test_retried_batch_is_dropped_entirely():
    harness = make_harness(samples="v", value="w", sequence="n")
    harness.send_message(0, {"n": 1, "v": [5, 6]}).send_message(
        1, {"n": 1, "v": [5, 6]}
    ).send_message(2, {"n": 2, "v": [7]})
    assert harness.get_feature_values() == [5, 6, 7]
    assert harness.diagnostic_counts == {"retry": 1}


def make_nested_payload(depth):
    return '{"w": 5, "x": ' + "[[], " * (depth - 2) + "[]" + "]" * (depth - 2) + "}"


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (make_nested_payload(MAX_NESTING + 1), "too_deep"),
        ('{"x": ' + "[" * 100_000, "too_deep"),
        (json.dumps({"w": 5, "x": "-" * MAX_PAYLOAD_BYTES}), "too_large"),
        ("5" * (MAX_PAYLOAD_BYTES + 1), "too_large"),
        (json.dumps({"list": [{"w": 5}] * (MAX_SAMPLES + 1)}), "too_large"),
        ('{"list": 5}', "malformed"),
        ('{"w": 5', "malformed"),
        (b"\xff\xfe", "malformed"),
    ],
    ids=range(8),
)
def test_oversized_and_malformed_payloads_are_rejected(payload, reason):
    harness = make_harness(samples="list").send_message(0, payload)
    assert harness.published == []
    assert harness.diagnostic_counts == {reason: 1}


def test_nesting_at_the_limit_is_accepted():
    assert make_harness().send_message(
        0, make_nested_payload(MAX_NESTING)
    ).get_feature_values() == [5]


@pytest.mark.parametrize(
    "payload", ["offline", "Offline", "false", "0", '{"state": "offline"}', "unavailable", "lost"]
)
def test_offline_payload_variants_mark_the_stream_stale(payload):
    harness = (
        make_harness(availability="up/{stream}").send_message(0, 5).send_message(1, "", "up/a")
    )
    assert not harness.get_events("stale")
    assert [
        event["stale"] for event in harness.send_message(2, payload, "up/a").get_events("stale")
    ] == [True]
    assert harness.send_message(3, "undefined", "up/a").diagnostic_counts == {"bad_value": 1}


def test_retained_value_of_offline_device_is_ignored_in_either_order():
    for order in 1, -1:
        harness = EngineHarness(
            inputs=[{"topic": "in/{stream}", "availability": "up/{stream}"}], every=10
        )
        for topic, payload in [("up/a", "offline"), ("in/a", 100)][::order]:
            harness.send_message(0, payload, topic, retained=True)
        assert set(harness.advance_to(20).get_posterior_values("loglik")) <= {0}
        assert harness.get_payloads("state")[-1]["stale"]
