"""`rate`, `add`, `subtract`, `sin`, `cos` and `ewma`, and a stream's `scale`."""

import json

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.signal import lfilter

from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import load_spec
from tests.support.configs import make_config, make_model
from tests.support.engines import EngineHarness, parse_engine_spec


def compute_values(operation, payloads, interval=60):
    harness = EngineHarness(derived={"w": operation}).enable_explanations()
    for index, payload in enumerate(payloads):
        harness.send_message(interval * index, payload)
    return harness.get_feature_values()


@pytest.mark.parametrize(
    ("totals", "expected_rates"),
    [
        ([100, 101, 102, 0, 1, 2], [None, 1, 1, None, 1, 1]),
        ([65534, 65535, 40000, 40002], [None, 1, None, 2]),
        ([100, 101, 0, 0, 104, 105], [None, 1, None, 0, None, 1]),
        ([2, 0, 1, 2, 3], [None, None, 1, 1, 1]),
    ],
)
def test_rate_has_no_spike_at_a_counter_reset(totals, expected_rates):
    assert compute_values({"rate": "x"}, totals, interval=1) == expected_rates


def test_add_and_subtract_are_missing_without_an_operand():
    payloads = [{"a": 1, "b": 2, "c": 4}, {"a": 1, "b": None, "c": 4}]
    assert compute_values({"add": ["a", "b", "c"]}, payloads) == [7, None]
    assert compute_values({"subtract": ["c", "b"]}, payloads) == [2, None]


@pytest.mark.parametrize(("key", "oracle"), [("sin", np.sin), ("cos", np.cos)])
def test_sinusoid_has_the_given_period(key, oracle):
    degrees = [0, 30, 90, 359, 725, -45]
    values = compute_values({key: "x", "period": 360}, degrees)
    assert values == pytest.approx(oracle(np.radians(degrees)), abs=1e-6)


def test_ewma_matches_a_first_order_filter():
    inputs = [0, *np.random.default_rng(0).normal(50, 10, 40).tolist()]
    decay = np.exp(-60 / 600)
    values = compute_values({"ewma": "x", "span": "10m"}, inputs)
    assert values == pytest.approx(lfilter([1 - decay], [1, -decay], inputs), abs=1e-5)


def test_ewma_does_not_depend_on_the_reporting_rate():
    operation = {"ewma": "x", "span": "10m"}
    slow_values = compute_values(operation, [10, 20, 20], interval=60)
    fast_values = compute_values(operation, [10, *[20] * 12], interval=10)
    assert fast_values[-1] == pytest.approx(slow_values[-1])


def test_scale_for_all_signals_is_refused_with_a_count_but_a_stored_one_loads():
    emissions = make_model()["emissions"] | {"parts": {"type": "poisson", "rate": [1, 5]}}
    config = make_config(model=make_model(emissions=emissions), streams={"a": {"scale": 2}})
    with pytest.raises(ValidationError, match="cannot apply to parts"):
        parse_engine_spec(config)
    assert load_spec(EngineSpec, json.dumps(config)).pipelines["m"].streams["a"].scale == 2
