"""Reading a recording through a pipeline whose model is yet to be fitted."""

import io
import json
import os

import numpy as np
import pytest

from streamhmm.common.errors import UserError
from streamhmm.config.unfitted import load_unfitted_pipeline
from streamhmm.inputs.recording import encode_recording
from streamhmm.learn.data.recording import extract_steps
from tests.support.configs import make_config, make_model
from tests.support.engines import EngineHarness, make_message


@pytest.fixture
def load_spec(tmp_path):
    def write_and_load_spec(feature_names, **pipeline_options):
        path = tmp_path / "config.yaml"
        path.write_text(json.dumps(make_config(**{"model": "absent.yaml"} | pipeline_options)))
        return load_unfitted_pipeline(path, None, feature_names)

    return write_and_load_spec


def encode_payloads(*payloads):
    return encode_recording(
        make_message(second, "in/a", payload) for second, payload in enumerate(payloads)
    )


def extract_columns(spec, *payloads):
    steps = extract_steps(spec, io.BytesIO(encode_payloads(*payloads)), "recording")
    return {name: column.tolist() for name, column in steps.columns.items()}


@pytest.mark.parametrize("scale", [0.1, 3])
def test_stream_scale_applies_to_measurements_but_not_to_booleans(load_spec, scale):
    spec = load_spec(["w", "door"], streams={"a": {"scale": scale}})
    columns = extract_columns(spec, {"w": 10, "door": True}, {"w": 20, "door": "OFF"})
    assert columns == {"w": [10 * scale, 20 * scale], "door": [1, 0]}


def test_map_may_convert_numbers_to_strings(load_spec):
    field = {"map": {1: "eco", 2: "boost"}}
    spec = load_spec(["mode"], inputs=[{"topic": "in/{stream}", "fields": {"mode": field}}])
    columns = extract_columns(spec, {"mode": 1}, {"mode": 2}, {"mode": 7}, {"mode": 1})
    assert columns == {"mode": ["eco", "boost", "7", "eco"]}


def test_large_number_is_not_mistaken_for_a_string(load_spec):
    assert extract_columns(load_spec(["w"]), 1e200, 5) == {"w": [1e200, 5]}


def test_strings_are_read_from_a_pipe(load_spec):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as writer:
        writer.write(encode_payloads("eco", "boost"))
    with os.fdopen(read_descriptor, "rb") as reader:
        steps = extract_steps(load_spec(["mode"]), reader, "-")
    assert steps.columns["mode"].tolist() == ["eco", "boost"]


def test_model_supplies_the_feature_names_by_default(load_spec):
    assert extract_columns(load_spec([], model=make_model()), 5) == {"w": [5]}


def test_error_in_the_pipeline_names_the_line_and_the_key(load_spec):
    with pytest.raises(UserError, match=r"config\.yaml:1: pipelines\.m\.every: .*10ms"):
        load_spec(["w"], every="1ms")


def test_steps_equal_those_of_the_engine_across_clock_jumps_and_idle_streams(load_spec):
    options = {"every": 10, "forget_after": 60, "derived": {"w": {"mean": "w"}}}
    arrivals = [(1, "a"), (4, "a"), (25, "b"), (200, "a"), (215, "b"), (100, "a"), (130, "a")]
    messages = [make_message(second, f"in/{stream}", second) for second, stream in arrivals]
    harness = EngineHarness(**options).enable_explanations().process_messages(*messages)
    assert harness.diagnostic_counts.keys() == {"forgotten", "clock_fault"}

    recording = io.BytesIO(encode_recording(messages))
    steps = extract_steps(load_spec(["w"], **options), recording, "recording")

    assert steps.streams == harness.get_posterior_values("stream")
    assert steps.times.tolist() == harness.get_posterior_values("time")
    np.testing.assert_array_equal(steps.columns["w"], np.array(harness.get_feature_values(), float))


def test_only_the_configured_prefix_is_excluded_from_the_inputs(tmp_path):
    path = tmp_path / "config.yaml"
    inputs = [{"topic": "streamhmm/{stream}"}, {"topic": "+/other"}]
    path.write_text(json.dumps(make_config(inputs=inputs) | {"prefix": "results"}))
    messages = [make_message(0, "streamhmm/a", 5), make_message(1, "results/other", 100)]
    spec = load_unfitted_pipeline(path, None, [])
    steps = extract_steps(spec, io.BytesIO(encode_recording(messages)), "recording")
    assert steps.columns["w"].tolist() == [5]
