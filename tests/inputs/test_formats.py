"""CBOR, MessagePack, CSV, line protocol and SenML: their values, their limits and fuzzing."""

import math
from datetime import UTC, datetime

import cbor2
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamhmm.common.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, MAX_SAMPLES
from streamhmm.inputs.recording import encode_recording, read_recording
from streamhmm.inputs.spec import InputSpec
from tests.support.configs import make_model
from tests.support.engines import START_TIME, EngineHarness, make_message

EMISSION = make_model()["emissions"]["w"]
BINARY_ENCODERS = {"cbor": cbor2.dumps, "msgpack": msgspec.msgpack.encode}
FORMAT_OPTIONS = {
    "csv": {"columns": ["id", "t", "a", "b"]},
    "senml": {"samples": ".", "fields": {"a": "[n=a].v", "b": "[n=b].s"}},
}
SEED_DOCUMENT = {"id": "x", "t": datetime.now(UTC), "a": 1.5, "b": [1, {2: b"x", "c": None}]}
SEED_PAYLOADS = {
    "json": b'{"id": "x\\"y", "t": 1773042000, "a": NaN, "b": 1.5}',
    "cbor": cbor2.dumps(SEED_DOCUMENT),
    "msgpack": msgspec.msgpack.encode(SEED_DOCUMENT),
    "csv": b'x,1773042000,1.5,2\r\n"y,z",1773042001,,3',
    "influx": b'm,id=x\\ y a=1.5,b=2i,s="a \\" b",t=5 1773042000\nm,id=z a=t',
    "senml": b'[{"bn":"x","id":1,"bt":5,"bv":1,"bs":2,"n":"a","v":1},{"id":2,"n":"b","t":1,"s":2}]',
}


def make_harness(format_name, **input_options):
    options = {"topic": "in/{stream}", "format": format_name} | FORMAT_OPTIONS.get(format_name, {})
    model = make_model(emissions={"a": EMISSION, "b": EMISSION})
    return EngineHarness(model=model, inputs=[options | input_options]).enable_explanations()


def get_steps(harness):
    return list(zip(harness.get_feature_values("a"), harness.get_feature_values("b"), strict=True))


@pytest.mark.parametrize("format_name", BINARY_ENCODERS)
class TestBinaryFormat:
    def test_integer_keys_and_timestamps_are_read(self, format_name):
        document = {0: datetime.fromtimestamp(START_TIME - 5, UTC), 1: 8, "b": b"2.5"}
        harness = make_harness(format_name, time="0", fields={"a": 1})
        harness.send_message(0, BINARY_ENCODERS[format_name](document))
        assert get_steps(harness) == [(8, 2.5)]
        assert harness.times == [-5]

    def test_non_finite_float_affects_only_its_field(self, format_name):
        harness = make_harness(format_name)
        for value in math.nan, math.inf:
            harness.send_message(0, BINARY_ENCODERS[format_name]({"a": value, "b": 1.0}))
        assert get_steps(harness) == [(None, 1)] * 2
        assert harness.diagnostic_counts == {"bad_value": 1}

    def test_bare_value_is_read_and_text_is_malformed(self, format_name):
        harness = make_harness(format_name, value="a").send_message(0, "21.5")
        assert get_steps(harness.send_message(1, BINARY_ENCODERS[format_name](7))) == [(7, None)]
        assert harness.diagnostic_counts == {"malformed": 1}

    def test_nesting_is_limited(self, format_name):
        harness = make_harness(format_name)
        nested = {}
        for _ in range(MAX_NESTING - 2):
            nested = [nested]
        for value in nested, [nested]:
            harness.send_message(0, BINARY_ENCODERS[format_name]({"a": 1, "x": value}))
        array_header = BINARY_ENCODERS[format_name]([0])[:1]
        assert get_steps(harness.send_message(0, array_header * 100_000)) == [(1, None)]
        assert harness.diagnostic_counts == {"too_deep": 2}

    def test_payload_survives_a_recording(self, format_name, tmp_path):
        message = make_message(0, "in/a", BINARY_ENCODERS[format_name]({"a": 1.5}))
        path = tmp_path / "recording.jsonl"
        path.write_bytes(encode_recording([message]))
        with path.open("rb") as file:
            (messages,) = read_recording(file, path.name)
        assert get_steps(make_harness(format_name).process_messages(*messages)) == [(1.5, None)]


def test_cbor_references_are_refused():
    shared = [1, 2]
    harness = make_harness("cbor")
    harness.send_message(0, cbor2.dumps({"a": 1, "x": [shared, shared]}, value_sharing=True))
    assert harness.diagnostic_counts == {"malformed": 1}


def test_csv_lines_are_samples_and_a_bad_line_affects_no_other():
    payload = '\ufeffid,t,a,b\r\n007,,1,2\r\n\r\n007,,1,5,2,5\n"x,y",,n/a, 3,\n007,,4\n'
    harness = make_harness("csv", stream_from="id").send_message(0, payload)
    assert harness.get_posterior_values("stream") == ["a/007", "a/007", "a/x,y"]
    assert get_steps(harness) == [(1, 2), (4, None), (None, 3)]
    assert harness.diagnostic_counts == {"malformed": 1}


@pytest.mark.parametrize(
    ("line", "expected_tags", "expected_fields"),
    [
        ("m x=1,y=-2i,z=3u,e=1e3", {}, {"x": 1, "y": -2, "z": 3, "e": 1000}),
        ("m,k=v,l=w on=T,off=false 17", {"k": "v", "l": "w"}, {"on": True, "off": False}),
        (r"m,a\ b=c\,d\=e f\ g=1", {"a b": "c,d=e"}, {"f g": 1}),
        (r'm s="a, b=\"c\" \\",x=1 -5', {}, {"s": 'a, b="c" \\', "x": 1}),
        ("m x=18446744073709551615u,y=oops", {}, {"x": 2**64 - 1, "y": "oops"}),
    ],
)
def test_line_protocol_values_and_escapes(line, expected_tags, expected_fields):
    sample = InputSpec(topic="in", format="influx").create_decoder().decode(line.encode())
    assert sample["tags"] == expected_tags
    assert sample["fields"] == expected_fields


def test_influx_lines_of_one_time_form_one_step():
    time = int(START_TIME * 1e9)
    payload = f'# note\npower a=1 {time}\nfan rpm=9 {time}\nbroken\nm a="x\nshake b=2i {time}'
    harness = make_harness("influx", time="timestamp").send_message(5, payload)
    assert get_steps(harness) == [(1, 2)]
    assert harness.times == [0]
    assert harness.diagnostic_counts == {"malformed": 1}


def test_telegraf_preset_reads_line_protocol():
    inputs = [{"preset": "telegraf", "entity": "m", "format": "influx", "stream_from": "tags.id"}]
    payload = "\n".join(f"m,id={name} w=5 {int(START_TIME)}" for name in "xy")
    harness = EngineHarness(inputs=inputs).send_message(0, payload, "telegraf/host/m")
    assert harness.get_posterior_values("stream") == ["x", "y"]


@pytest.mark.parametrize("format_name", SEED_PAYLOADS)
def test_size_is_limited(format_name):
    harness = make_harness(format_name).send_message(0, b"1" * (MAX_PAYLOAD_BYTES + 1))
    assert harness.diagnostic_counts == {"too_large": 1}


@pytest.mark.parametrize("format_name", ["csv", "influx"])
def test_line_count_is_limited(format_name):
    harness = make_harness(format_name).send_message(0, b"m a=1\n" * (MAX_SAMPLES + 1))
    assert harness.diagnostic_counts == {"too_large": 1}


@st.composite
def mutate_payload(draw, payload):
    fragments = st.binary(max_size=4) | st.sampled_from(
        [bytes([code]) for code in b'\\", =\n\r[{-e9']
    )
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(payload)))
        payload = payload[:start] + draw(fragments) + payload[start + draw(st.integers(0, 3)) :]
    return payload


@pytest.mark.parametrize("format_name", SEED_PAYLOADS)
def test_any_payload_gives_a_step_or_a_diagnostic(format_name):
    harness = make_harness(format_name, stream_from="id", time="t", sequence="b")

    @given(mutate_payload(SEED_PAYLOADS[format_name]) | st.binary(max_size=40))
    def check_payload(payload):
        harness.published.clear()
        harness.diagnostics.clear()
        harness.send_message(0, payload)
        assert harness.posteriors or harness.diagnostics
        assert all(
            sum(step["posterior"].values()) == pytest.approx(1) for step in harness.posteriors
        )

    check_payload()
