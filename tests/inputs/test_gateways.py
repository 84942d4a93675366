"""Lists of named values, device names as keys, `quality`, `bit`, and the documented recipes."""

import json
import re

import cbor2
import msgspec
import numpy as np
import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from streamhmm.cli.simulator import simulate_stream
from streamhmm.cluster.ingest.router import PartitionRouter
from streamhmm.cluster.topology import compute_partition_index
from streamhmm.inputs.json_path import ABSENT, get_value, parse_path
from tests.support.configs import make_config, make_model
from tests.support.engines import START_TIME, EngineHarness, make_message, parse_engine_spec
from tests.support.shared import REPOSITORY_ROOT

EMISSION = make_model()["emissions"]["w"]
BOOLEAN_EMISSION = {"type": "bernoulli", "p": [0.1, 0.8]}
RECIPES = re.findall(
    r"```yaml\n# (.*?)\n(- .*?)```", (REPOSITORY_ROOT / "docs/devices.md").read_text(), re.DOTALL
)


def make_gateway_config(*inputs, features=("amps", "vib"), emission=EMISSION, **pipeline_options):
    model = make_model(emissions=dict.fromkeys(features, emission))
    inputs = [{"topic": "in/{stream}"} | input_options for input_options in inputs]
    return make_config(model=model, inputs=inputs, **pipeline_options)


def make_harness(*inputs, **options):
    return EngineHarness(make_gateway_config(*inputs, **options)).enable_explanations()


def get_steps(harness):
    return [tuple(step["features"].values()) for step in harness.get_posterior_values("explain")]


@pytest.fixture(params=RECIPES, ids=range(len(RECIPES)))
def recipe(request):
    """Return a harness for the recipe's input, its payload, and the expected features."""
    payload, text = request.param
    (input_options,) = YAML(typ="safe").load(text)
    payload, _, binary_format = payload.partition(", in ")
    if binary_format:
        encode = cbor2.dumps if binary_format == "CBOR" else msgspec.msgpack.encode
        payload = encode(json.loads(payload))
    features = list(input_options.get("fields", ["amps", "vib"]))
    if "bit:" in text:
        harness = make_harness(input_options, features=features, emission=BOOLEAN_EMISSION)
        return harness, payload, (True, False)
    return make_harness(input_options, features=features), payload, (8.2, 3.1)


def test_recipe_reads_its_payload(recipe):
    harness, payload, expected_features = recipe
    topic = harness.engine.pipelines["m"].spec.inputs[0].topic.replace("{stream}", "a")
    assert get_steps(harness.send_message(0, payload, topic)) == [expected_features]
    assert harness.get_posterior_values("stream") == ["a"]
    assert not harness.diagnostics


def test_recipe_reads_simulated_payloads(recipe, monkeypatch):
    harness, _, _ = recipe
    monkeypatch.setattr("time.time", lambda: START_TIME)
    steps = simulate_stream(harness.engine.pipelines["m"], "a", np.random.default_rng(0))
    for _ in range(20):
        for message in next(steps):
            harness.send_message(0, message.payload, message.topic)
    assert harness.get_posterior_values("stream") == ["a"] * 20
    assert all(None not in step for step in get_steps(harness))
    assert len(set(get_steps(harness))) > 2
    assert not harness.diagnostics


def test_recipe_is_routed_to_the_partition_of_its_stream(recipe):
    harness, payload, _ = recipe
    topic = harness.engine.pipelines["m"].spec.inputs[0].topic.replace("{stream}", "a")
    batches = PartitionRouter(harness.engine, 97).split_batch(
        [make_message(0, topic, payload)], [1]
    )
    assert list(batches) == [compute_partition_index("a", 97)]


@pytest.mark.parametrize(
    ("path", "expected_value"),
    [
        ("l[id=a].v", 4),
        ("l[id=7].v", 2),
        ("l[id=x.y z].v", 3),
        ('l[id="[0]"].v', 5),
        ("l[tag.on=true].v", 6),
        ("l[id=b].v", ABSENT),
        ('["a=b"]', 1),
    ],
)
def test_path_selects_the_last_matching_element(path, expected_value):
    names = ["a", 7, "x.y z", "a", "[0]"]
    elements = [{"id": name, "v": value} for value, name in enumerate(names, 1)]
    document = {"l": [*elements, {"tag": {"on": True}, "v": 6}, None, 5], "a=b": 1}
    assert get_value(document, parse_path(path)) == expected_value


@pytest.mark.parametrize(
    "inputs",
    [
        [
            {"samples": "values", "where": {"id": name}, "fields": {name: "v"}}
            for name in ("amps", "vib")
        ],
        [{"fields": {name: f"values[id={name}].v"}} for name in ("amps", "vib")],
        [{"samples": "values", "fields": {name: f"[id={name}].v" for name in ("amps", "vib")}}],
    ],
)
def test_named_values_in_one_message_make_one_step(inputs):
    values = [{"id": "amps", "v": 8.2}, {"id": "other", "v": "text"}, {"id": "vib", "v": 3.1}]
    harness = make_harness(*inputs).send_message(0, {"values": values})
    harness.send_message(1, {"values": values[::-1]}).send_message(2, {"values": values[1:]})
    assert get_steps(harness) == [(8.2, 3.1), (8.2, 3.1), (None, 3.1)]
    assert not harness.diagnostics


def test_inputs_that_pick_from_one_list_may_differ_in_max_age():
    inputs = [
        {"samples": ".", "where": {"id": name}, "fields": {name: "v"}, "max_age": max_age}
        for name, max_age in [("amps", 15), ("vib", 60)]
    ]
    harness = make_harness(*inputs, every=10)
    harness.send_message(1, [{"id": "amps", "v": 1}, {"id": "vib", "v": 2}]).advance_to(20)
    assert get_steps(harness) == [(1, 2), (None, 2)]


def test_named_values_are_joined_by_time():
    inputs = [
        {"samples": ".", "time": "t", "where": {"id": name}, "fields": {name: "v"}}
        for name in ("amps", "vib")
    ]
    entries = [("amps", -1, 1), ("amps", 0, 2), ("vib", -2, 3), ("vib", 0, 4)]
    values = [{"id": name, "t": START_TIME + second, "v": value} for name, second, value in entries]
    harness = make_harness(*inputs).send_message(0, values)
    assert get_steps(harness) == [(None, 3), (1, None), (2, 4)]
    assert harness.times == [-2, -1, 0]


def test_senml_base_fields_apply_until_they_are_replaced():
    fields = {"amps": "[n=amps].v", "vib": "[n=vib].v"}
    options = {
        "format": "senml",
        "samples": ".",
        "time": "t",
        "stream_from": "bn",
        "fields": fields,
    }
    records = [
        {"bn": "p", "bt": START_TIME - 9, "bv": 10, "n": "amps", "v": 1},
        {"n": "amps", "t": 5, "v": 2},
        {"n": "vib", "t": 5, "vs": "7"},
        {"bn": "q", "bt": 0, "bv": 0, "n": "vib", "t": -3, "v": 4},
    ]
    harness = make_harness(options).send_message(0, records)
    assert harness.get_posterior_values("stream") == ["a/p", "a/p", "a/q"]
    assert get_steps(harness) == [(11, None), (12, 7), (None, 4)]
    assert harness.times == [-9, -4, -3]


@pytest.mark.parametrize(
    ("options", "document"),
    [
        ({}, {"uptime": 9, "a": {"amps": 1}, "b": {"amps": 2}}),
        ({}, {"a": 1, "b": 2}),
        ({"value": "amps", "time": "ts"}, {"ts": START_TIME, "a": 1, "b": 2}),
        ({"samples": "."}, {"a": [{"amps": 1}], "b": [{"amps": 2}]}),
        (
            {"samples": "s", "time": "t"},
            {"t": START_TIME, "a": {"s": [{"amps": 1}]}, "b": {"amps": 2}},
        ),
        (
            {"where": {"on": 1}},
            {"a": {"amps": 1, "on": 1}, "x": {"amps": 5}, "b": {"amps": 2, "on": 1}},
        ),
    ],
)
def test_each_key_names_a_stream(options, document):
    harness = make_harness({"topic": "gw", "streams_by_key": "."} | options, features=["amps"])
    assert get_steps(harness.send_message(0, document, "gw")) == [(1,), (2,)]
    assert harness.get_posterior_values("stream") == ["a", "b"]
    assert not harness.diagnostics


def test_bad_keyed_device_does_not_discard_the_others():
    harness = make_harness({"streams_by_key": "d", "samples": "s"})
    harness.send_message(0, {"d": {"x": {"s": 5}, "y": {"amps": "ERR"}, "z": {"amps": 1}}})
    assert harness.get_posterior_values("stream") == ["a/z"]
    assert harness.diagnostic_counts == {"malformed": 1, "bad_value": 1}


def test_keyed_devices_may_have_their_own_sequence_numbers():
    harness = make_harness({"streams_by_key": ".", "sequence": "n"})
    for number in 1, 2, 2, 5:
        harness.send_message(0, {"x": {"n": number, "amps": 1}})
    assert harness.diagnostic_counts == {"retry": 1, "sequence_gap": 2}


@pytest.mark.parametrize("samples", [None, "."])
def test_bad_quality_ends_the_held_value(samples):
    field = {"path": "F.Value", "quality": {"path": "F.Status", "good": [None, 0]}}
    harness = make_harness({"samples": samples, "fields": {"amps": field}}, every=10)
    members = [
        {"Value": 1},
        {},
        {"Value": 2, "Status": 2**31},
        {"Value": 3, "Status": 0},
        {"Status": 5},
    ]
    for index, member in enumerate(members):
        sample = {"F": member, "vib": 0}
        harness.send_message(1 + 10 * index, [sample] if samples else sample)
    assert harness.advance_to(50).get_feature_values("amps") == [1, 1, None, 3, None]


def test_quality_of_columns_is_a_list_or_a_single_value():
    field = {"quality": {"path": "q", "good": "Good"}}
    harness = make_harness({"samples": ".", "fields": {"amps": field}})
    for quality in ["GOOD", "Bad"], "Good":
        harness.send_message(0, {"amps": [1, 2], "q": quality})
    assert harness.get_feature_values("amps") == [1, None, 1, 2]


@pytest.mark.parametrize(
    ("status", "expected_bits"),
    [
        (2**63 + 1, (1, 1)),
        (2**63, (0, 1)),
        (-2, (0, 1)),
        (3.0, (1, 0)),
        ("0x0b", (1, 0)),
        ("010", (0, 0)),
    ],
)
def test_bits_are_read_from_any_integer(status, expected_bits):
    fields = {"amps": {"path": "s", "bit": 0}, "vib": {"path": "s", "bit": 63}}
    assert get_steps(make_harness({"fields": fields}).send_message(0, {"s": status})) == [
        expected_bits
    ]


def test_bit_of_a_fraction_is_a_bad_value():
    harness = make_harness({"fields": {"amps": {"bit": 0}}})
    harness.send_message(0, {"amps": 1.5, "vib": 1}).send_message(1, {"amps": None, "vib": 2})
    assert get_steps(harness) == [(None, 1), (None, 2)]
    assert harness.diagnostic_counts == {"bad_value": 1}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"streams_by_key": ".", "stream_from": "id"}, "already names the stream"),
        ({"fields": {"amps": "values[id=].v"}}, "is not a path"),
        ({"fields": {"amps": {"bit": 64}}}, "63"),
        ({"format": "csv", "columns": ["amps", "amps"]}, "appears twice"),
    ],
)
def test_invalid_option_is_refused(options, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        parse_engine_spec(make_gateway_config(options))
