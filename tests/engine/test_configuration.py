"""Validation of a pipeline's configuration."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhmm.common.errors import UserError
from streamhmm.config.loader import load_config
from streamhmm.engine.engine import Engine
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import dump_spec
from tests.support.configs import make_config
from tests.support.engines import EngineHarness, make_continuous_model
from tests.support.shared import REPOSITORY_ROOT


def write_and_load_config(directory, content):
    path = directory / "config.yaml"
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return load_config(path)


def make_inputs(**options):
    return {"inputs": [{"topic": "in/{stream}"} | options]}


@pytest.mark.parametrize(
    ("pipeline", "expected_message"),
    [
        ({"lagg": 3}, "m.lagg: unknown key; did you mean lag?"),
        (make_inputs(topic="$share/g/in/#"), "topic: a shared subscription"),
        (make_inputs(topic="streamhmm/#"), "is under the output prefix streamhmm/"),
        (make_inputs(fields={"watts": "p"}), "fields.watts: unknown signal 'watts'"),
        (
            make_inputs(fields={"w": {"map": {"a": "high"}}}),
            "map: w: 'high' is not a finite number",
        ),
        (make_inputs(fields={"w": {"otherwise": 0}}), "requires `event: true`"),
        (make_inputs(fields={"w": "a..b"}), "is not a path"),
        (make_inputs(stream="x"), "already names the stream"),
        (make_inputs(zone="CEST+2"), "is not a time zone"),
        (make_inputs(sample_rate=5), "needs `samples`"),
        (make_inputs(value="w", time="t"), "a bare payload has no `time`"),
        (make_inputs(immediate=True), "immediate: requires `every`"),
        ({"inputs": [{"preset": "zigbee"}]}, "preset: 'zigbee' is not one of zigbee2mqtt"),
        ({"inputs": [{"preset": "esphome"}]}, "entity: is required"),
        ({"inputs": [{"preset": "rtl_433", "device": "x"}]}, "device: is not used"),
        ({"clock": "device", "every": 1}, "requires `time` or `sample_rate`"),
        ({"forecast": ["10m"]}, "forecast"),
        ({"model": make_continuous_model(), "forecast": [1]}, "forecast"),
        ({"derived": {"w": {"mean": "w"}}}, "derived.w: `mean` requires `every`"),
        ({"derived": {"x": {"log": "w"}}}, "derived.x: is neither a feature of the model"),
        ({"derived": {"w": {"log": "a"}, "a": {"log": "b"}}}, "'a' must be defined before w"),
        ({"derived": {"w": {"log": "a", "change": "a"}}}, "must have exactly one of"),
        ({"derived": {"w": {"lgo": "w"}}}, "derived.w.lgo: unknown key; did you mean log?"),
        ({"derived": {"w": {"log": "w", "plus": "x"}}}, "derived.w.plus: "),
        ({"derived": {"w": {"change": "w", "plus": 1}}}, "w.plus: applies only to `log`"),
        ({"derived": {"w": "log"}}, "derived.w: "),
        ({"derived": {"h": {"hour": "UTC"}, "w": {"log": "h"}}}, "'h' is not a numeric"),
        ({"derived": {"s": {"since": "a"}, "w": {"since": "s"}}}, "requires a value per sample"),
        ({"alerts": {"x": {"state": "on"}}}, "x.state: the model has no state 'on'"),
        ({"alerts": {"x": {"state": "run", "clear_below": 0.9}}}, "must not exceed `above`"),
        ({"alerts": {"x": {"state": "run", "within": "5m"}}}, "x.within"),
        ({"alerts": {"x": {"state": "run", "on": "smoothed"}}, "lag": 0}, "requires a `lag`"),
        ({"streams": {"a": {"scale": {"amps": 2}}}}, "streams.a.scale: unknown signal 'amps'"),
        ({"streams": {"a": {"labels": {"state": "x"}}}}, "a label's name"),
        ({"streams": "nowhere.csv"}, "nowhere.csv does not exist"),
    ],
)
def test_error_names_the_line_and_the_key(tmp_path, pipeline, expected_message):
    with pytest.raises(UserError, match=r"config\.yaml:\d+: pipelines\.") as error_info:
        write_and_load_config(tmp_path, make_config(**pipeline))
    assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    "csv_text",
    [
        "stream,w_scale,offset,Hall\n007,0.5,1,A\nlathe 4,,,B\n",
        "\ufeffMachines\r\n\r\nHall;Stream;W scale;Offset\r\nA;007;0,5;1\r\n;;;\r\nB;lathe 4;;\r\n",
    ],
)
def test_stream_list_file_is_read_in_spreadsheet_dialects(tmp_path, csv_text):
    (tmp_path / "plant.csv").write_text(csv_text)
    streams = (
        write_and_load_config(tmp_path, make_config(streams="plant.csv")).pipelines["m"].streams
    )
    assert {name: stream_spec.model_dump() for name, stream_spec in streams.items()} == {
        "007": {"scale": {"w": 0.5}, "offset": 1, "labels": {"hall": "A"}},
        "lathe 4": {"scale": {}, "offset": {}, "labels": {"hall": "B"}},
    }


@pytest.mark.parametrize(
    ("csv_text", "expected_message"),
    [
        ("stream,hall\nsüd,A\nsu\u0308d,B\n", ":3: stream: .* appears twice"),
        ("stream,hall\na,A\n,B\n", ":3: stream: '' is not a valid stream name"),
        ("stream,scale\na,2\nb,inf\n", ":3: scale: 'inf' is not a finite number"),
        ("scale,hall\n2,A\n3,B\n", ": needs a `stream` column"),
        ("stream,scale,w_scale\na,2,3\n", ": give `scale` for all signals or for each"),
    ],
)
def test_error_in_a_stream_list_file_names_the_line(tmp_path, csv_text, expected_message):
    (tmp_path / "plant.csv").write_text(csv_text)
    with pytest.raises(UserError, match=rf"plant\.csv{expected_message}"):
        write_and_load_config(tmp_path, make_config(streams="plant.csv"))


EXAMPLE_TEXTS = [
    path.read_text().replace("models/", f"{path.parent}/models/")
    for path in sorted((REPOSITORY_ROOT / "config").glob("*.yaml"))
]
REPLACEMENT_VALUES = [
    "",
    "[]",
    "{}",
    "null",
    "0",
    "-1",
    "1e999",
    "true",
    "x",
    "'{stream}'",
    "[[1]]",
    "{a: b}",
]


@settings(max_examples=250)
@given(st.sampled_from(EXAMPLE_TEXTS), st.data())
def test_mutated_example_is_rejected_or_round_trips_through_json(tmp_path_factory, text, data):
    lines = [line.split(" #")[0] for line in text.splitlines() if not line.startswith("#")]
    line_index = data.draw(st.integers(0, len(lines) - 1))
    key = lines[line_index].rsplit(":", 1)[0]
    lines[line_index] = data.draw(
        st.sampled_from(["", *(f"{key}: {value}" for value in REPLACEMENT_VALUES)])
    )
    with suppress(UserError):
        config = write_and_load_config(tmp_path_factory.getbasetemp(), "\n".join(lines))
        stored = EngineSpec.model_validate_json(dump_spec(Engine(config).spec))
        assert stored.pipelines == config.pipelines


def test_numeric_name_keeps_its_notation_and_numeric_option_keeps_its_value(tmp_path):
    content = """
    pipelines:
      m:
        model:
          states: [01, 02]
          transition: [[0.90, 0.10], [0.20, 0.80]]
          emissions: {w: {type: categorical, symbols: [01, 1.50], p: [[1, 0], [0, 1]]}}
        inputs: [{topic: "in/{stream}"}]
        streams: {007: {}, 1.10: {}, 1_2: {}, 3: {}}
        lag: 010
        stale_after: never
    """
    config = write_and_load_config(tmp_path, content)
    pipeline = config.pipelines["m"]
    assert list(pipeline.streams) == ["007", "1.10", "1_2", "3"]
    assert (pipeline.model.states, pipeline.lag, pipeline.stale_after) == (["01", "02"], 10, None)
    stored = EngineSpec.model_validate_json(dump_spec(config))
    for spec in config, stored:
        (result,) = EngineHarness(spec).enable_explanations().send_message(1, 1.5).posteriors
        assert (result["state"], result["explain"]["features"]) == ("02", {"w": 1.5})
