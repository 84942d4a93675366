"""The values of derived features and of per-stream calibrations."""

import math

import numpy as np
import pytest

from tests.support.configs import make_model
from tests.support.engines import EngineHarness


def make_derived_harness(derived, input_options=None, **pipeline_options):
    inputs = [{"topic": "in/{stream}"} | (input_options or {})]
    return EngineHarness(derived=derived, inputs=inputs, **pipeline_options).enable_explanations()


def test_change_is_the_rate_per_second_between_samples():
    harness = make_derived_harness({"w": {"change": "total"}})
    for second, total in (0, 100), (10, 150), (10, 160), (30, 120):
        harness.send_message(second, {"total": total})
    assert harness.get_feature_values() == [None, 5, 5, -2]


def test_logarithm_of_zero_is_missing():
    harness = make_derived_harness({"w": {"log": "w", "plus": 1}})
    harness.send_message(0, 9)
    harness.send_message(1, -1)
    harness.send_message(2, 0)
    assert harness.get_feature_values() == [pytest.approx(math.log(10)), None, 0]


def test_magnitude_combines_held_values_from_separate_topics():
    inputs = [{"topic": f"{axis}/{{stream}}", "value": axis} for axis in "xy"]
    harness = EngineHarness(
        derived={"w": {"magnitude": ["x", "y"]}}, inputs=inputs, every=10
    ).enable_explanations()
    harness.send_message(1, 3, "x/a").send_message(11, -4, "y/a").advance_to(20)
    assert harness.get_feature_values() == [None, 5]


def test_since_counts_from_the_last_event():
    harness = make_derived_harness({"w": {"since": "press"}}, {"event": True}, every=10)
    harness.send_message(4, "ON").send_message(27, "ON").advance_to(40)
    assert harness.get_feature_values() == [6, 16, 3, 13]


def test_since_counts_from_the_falling_edge_and_ignores_repeats():
    harness = make_derived_harness({"w": {"since": "motion"}}, every=10)
    harness.send_message(1, True).send_message(14, False).send_message(25, False).advance_to(30)
    assert harness.get_feature_values() == [0, 6, 16]


@pytest.mark.parametrize(
    ("operation", "oracle", "empty_tick_value"),
    [
        ("mean", np.mean, -7),
        ("sd", np.std, None),
        ("rms", lambda values: np.sqrt(np.mean(np.square(values))), 7),
        ("max", np.max, -7),
        ("sum", np.sum, 0),
    ],
)
def test_aggregates_cover_one_tick(operation, oracle, empty_tick_value):
    samples_by_tick = [[1e6 + 1, 1e6 + 4, 1e6 + 2], [-3, -5, -7]]
    harness = make_derived_harness({"w": {operation: "w"}}, every=10)
    for tick, values in enumerate(samples_by_tick):
        for second, value in enumerate(values):
            harness.send_message(10 * tick + second, value)
    assert harness.advance_to(30).get_feature_values() == pytest.approx(
        [*map(oracle, samples_by_tick), empty_tick_value]
    )


def test_derived_value_that_is_invalid_for_its_feature_is_missing_and_counted():
    poisson_model = make_model(emissions={"w": {"type": "poisson", "rate": [1, 5]}})
    harness = make_derived_harness({"w": {"mean": "w"}}, model=poisson_model, every=10)
    harness.send_message(1, 2)
    harness.send_message(2, 3)
    harness.send_message(11, 3)
    harness.send_message(12, 5)
    harness.advance_to(20)
    assert harness.get_feature_values() == [None, 4]
    assert harness.diagnostic_counts == {"out_of_range": 1}


def test_hour_follows_daylight_saving_time():
    hour_emission = {"type": "categorical", "symbols": list(range(24)), "p": [[1 / 24] * 24] * 2}
    emissions = make_model()["emissions"] | {
        "hour": hour_emission,
        "exact": make_model()["emissions"]["w"],
    }
    derived = {name: {"hour": "Europe/Berlin"} for name in ("hour", "exact")}
    harness = make_derived_harness(derived, model=make_model(emissions=emissions))
    harness.send_message(0, {"w": 5}).send_message(30 * 86400, {"w": 5})
    assert harness.get_feature_values("hour") == [8, 9]
    assert harness.get_feature_values("exact") == pytest.approx([8 + 2 / 3, 9 + 2 / 3])


def test_stream_scale_and_offset_apply_only_to_that_stream():
    streams = {
        "big": {"scale": 0.1},
        "odd": {"scale": {"w": 2}, "offset": {"w": -1}},
        "plain": None,
    }
    harness = EngineHarness(streams=streams).enable_explanations()
    for name in "big", "odd", "plain", "unlisted":
        harness.send_message(0, 50, f"in/{name}")
    assert harness.get_feature_values() == [5, 99, 50, 50]
