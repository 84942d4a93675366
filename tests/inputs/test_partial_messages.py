"""An invalid value, a refused device or an offline gateway affects only its own readings."""

import pytest

from tests.support.configs import make_model
from tests.support.engines import START_TIME, EngineHarness

EMISSION = make_model()["emissions"]["w"]
TWO_FEATURE_MODEL = make_model(emissions={"a": EMISSION, "b": EMISSION})


@pytest.mark.parametrize("bad_value", ['"error"', "[1]", "Infinity", "-inf", "1e999", "true"])
def test_bad_value_ends_its_held_value_and_the_other_field_counts(bad_value):
    harness = EngineHarness(model=TWO_FEATURE_MODEL, every=10).enable_explanations()
    harness.send_message(1, {"a": 1, "b": 1}).send_message(11, f'{{"a": 8.5, "b": {bad_value}}}')
    harness.advance_to(20)
    assert harness.get_feature_values("a") == [1, 8.5]
    assert harness.get_feature_values("b") == [1, None]
    assert harness.diagnostic_counts == {"bad_value": 1}
    assert harness.diagnostics[0].description.startswith("b: ")


def test_nan_token_is_a_missing_value_and_strings_are_unchanged():
    inputs = [{"topic": "in", "stream_from": "id"}]
    harness = EngineHarness(model=TWO_FEATURE_MODEL, inputs=inputs).enable_explanations()
    harness.send_message(0, '{"id": "x\\"NaN", "a": 2, "b": NaN}', "in")
    assert harness.get_posterior_values("stream") == ['x"NaN']
    assert harness.get_feature_values("b") == [None]


def test_bad_bare_value_ends_the_held_value():
    harness = EngineHarness(every=10).enable_explanations().send_message(1, 5)
    assert harness.send_message(11, "error").advance_to(20).get_feature_values() == [5, None]
    assert harness.diagnostic_counts["bad_value"] == 1


@pytest.mark.parametrize(
    ("bad_row", "reason"),
    [
        ({"id": "x", "w": "ERR"}, "bad_value"),
        ({"id": "y", "w": 1}, "stream_limit"),
        ({"id": "z" * 300, "w": 1}, "bad_stream_name"),
        ({"w": 1}, "bad_stream_name"),
        (None, "bad_stream_name"),
    ],
)
def test_bad_device_does_not_discard_the_others(bad_row, reason):
    inputs = [{"topic": "gw", "samples": "rows", "stream_from": "id"}]
    harness = EngineHarness(inputs=inputs, max_streams=2)
    rows = [{"id": "a", "w": 1}, {"id": "b", "w": 8}]
    harness.send_message(0, {"rows": rows}, "gw").send_message(1, {"rows": [bad_row, *rows]}, "gw")
    assert harness.get_posterior_values("stream") == ["a", "b", "a", "b"]
    assert harness.diagnostic_counts == {reason: 1}


def test_bad_sample_does_not_discard_the_batch():
    harness = EngineHarness(inputs=[{"topic": "in/{stream}", "samples": "."}]).enable_explanations()
    assert harness.send_message(0, [1, "ERR", "ERR", 3]).get_feature_values() == [1, None, None, 3]
    assert harness.diagnostic_counts == {"bad_value": 1}


@pytest.mark.parametrize(
    ("component", "expected_values"),
    [("temperature:0", [21, 21]), ("temperature:100", [None, None])],
)
def test_only_a_battery_shelly_keeps_its_value_while_offline(component, expected_values):
    inputs = [{"preset": "shelly", "fields": {"w": f"{component}.tC"}}]
    harness = EngineHarness(inputs=inputs, every=60).enable_explanations()
    status = {"method": "NotifyFullStatus", "params": {"ts": START_TIME, component: {"tC": 21}}}
    harness.send_message(1, status, "ht/events/rpc").send_message(3, "false", "ht/online")
    assert harness.advance_to(120).get_feature_values() == expected_values


def test_first_generation_battery_shelly_keeps_its_value_while_it_sleeps():
    inputs = [{"preset": "shelly_gen1", "entity": "sensor/temperature"}]
    harness = EngineHarness(inputs=inputs, every=60).enable_explanations()
    harness.send_message(1, 21, "shellies/ht/sensor/temperature")
    harness.send_message(3, "false", "shellies/ht/online")
    assert harness.advance_to(120).get_feature_values() == [21, 21]


def test_offline_rtl_433_host_ends_only_its_own_streams():
    harness = EngineHarness(inputs=[{"preset": "rtl_433"}])
    harness.send_message(0, {"model": "a", "w": 5}, "rtl_433/attic/events")
    harness.send_message(0, {"model": "b", "w": 5}, "rtl_433/shed/events")
    harness.send_message(1, "offline", "rtl_433/old-name/availability", retained=True)
    assert not harness.get_events("stale")
    harness.send_message(2, "offline", "rtl_433/shed/availability")
    assert [event["stream"] for event in harness.get_events("stale")] == ["b"]
