"""A payload format needs only a decoder class and an entry in the registry."""

import ast

import pytest
from pydantic import ValidationError

from streamhmm.common.limits import MAX_NESTING, MAX_PAYLOAD_BYTES
from streamhmm.common.schema import ConfigModel
from streamhmm.common.validation_errors import format_validation_error
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.inputs.decoders import DECODERS
from streamhmm.inputs.decoders.base import PayloadDecoder
from streamhmm.inputs.spec import InputSpec
from tests.support.engines import EngineHarness


class LiteralDecoder(PayloadDecoder):
    """Python literals: a nested format that implements only `parse`."""

    def parse(self, payload):
        try:
            return ast.literal_eval(payload.decode())
        except SyntaxError as error:
            raise ValueError(error.msg) from None


class DelimitedOptions(ConfigModel):
    columns: list[str]


class DelimitedDecoder(PayloadDecoder):
    """One line of comma-separated values: a format with an option."""

    options_model = DelimitedOptions

    def parse(self, payload):
        return dict(zip(self.options.columns, payload.decode().split(","), strict=True))


@pytest.fixture(autouse=True)
def registered_formats(monkeypatch):
    monkeypatch.setitem(DECODERS, "literal", LiteralDecoder)
    monkeypatch.setitem(DECODERS, "delimited", DelimitedDecoder)


def make_harness(**input_options):
    return EngineHarness(inputs=[{"topic": "in/{stream}"} | input_options]).enable_explanations()


def make_nested_literal(depth):
    return "{'w': 5, 'x': " + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("input_options", "payload", "expected_values"),
    [
        ({}, "{'w': 0x10}", [16]),
        ({}, "0x10", [16]),
        ({"value": "w"}, "0x10", [16]),
        ({"fields": {"w": {"path": "a[1]", "scale": 2}}}, "{'a': [None, 3]}", [6]),
        ({"samples": "v"}, "{'v': [{'w': 5}, {'w': 6}]}", [5, 6]),
        ({}, make_nested_literal(MAX_NESTING), [5]),
    ],
)
def test_registered_format_produces_posteriors(input_options, payload, expected_values):
    harness = make_harness(format="literal", **input_options).send_message(0, payload)
    assert harness.get_feature_values() == expected_values
    assert set(harness.get_posterior_values("state")) == {"idle"}


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        pytest.param(make_nested_literal(MAX_NESTING + 1), "too_deep", id="nesting"),
        pytest.param("{'w': 5}" + " " * MAX_PAYLOAD_BYTES, "too_large", id="size"),
        pytest.param("{'w': 5", "malformed", id="syntax"),
    ],
)
def test_limits_apply_to_registered_format(payload, reason):
    harness = make_harness(format="literal").send_message(0, payload)
    assert harness.published == []
    assert harness.diagnostic_counts == {reason: 1}


def test_availability_is_plain_text_in_any_format():
    harness = make_harness(format="literal", availability="up/{stream}")
    harness.send_message(0, "5").send_message(1, "offline", "up/a")
    assert [event["stale"] for event in harness.get_events("stale")] == [True]


def test_format_option_reaches_decoder_and_survives_serialization():
    harness = make_harness(format="delimited", columns=["volts", "w"])
    assert harness.send_message(0, "230,5").get_feature_values() == [5]
    serialized_spec = harness.engine.spec.model_dump_json(by_alias=True)
    restored = EngineHarness(EngineSpec.model_validate_json(serialized_spec)).enable_explanations()
    assert restored.send_message(0, "230,6").get_feature_values() == [6]


def test_default_format_is_json():
    assert InputSpec(topic="in") == InputSpec(topic="in", format="json")


@pytest.mark.parametrize(
    ("input_options", "expected_message"),
    [
        ({"format": "xml"}, "input: format: 'xml' is not one of json, "),
        ({"format": ["json"]}, "input: format: ['json'] is not one of json, "),
        ({"format": "delimited"}, "input: columns: is required"),
        ({"format": "delimited", "column": []}, "input: column: unknown key; did you mean columns"),
        ({"columns": ["w"]}, "input: columns: unknown key"),
    ],
)
def test_invalid_format_configuration_is_rejected(input_options, expected_message):
    with pytest.raises(ValidationError) as error_info:
        InputSpec.model_validate({"topic": "in"} | input_options)
    assert format_validation_error(error_info.value, "input").startswith(expected_message)
