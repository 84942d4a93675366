"""A table with --config gives the steps that the daemon takes on the same readings."""

import json

import numpy as np
import pandas as pd
import pytest

from streamhmm.cli.data_loading import read_dataset
from streamhmm.cli.learn_options import DataOptions
from streamhmm.common.errors import UserError
from streamhmm.inputs.message import Message
from streamhmm.inputs.recording import encode_recording
from streamhmm.tables.numbers import read_numbers
from tests.support.configs import make_config

START = 1_741_597_200  # 2025-03-10 09:00 UTC
FEATURES = ["amps", "rise", "door"]
PIPELINE = {
    "inputs": [
        {"topic": "meter/{stream}", "fields": {"amps": {"path": "m.I", "scale": 0.1}}},
        {"topic": "door/{stream}", "value": "door", "event": True},
    ],
    "derived": {"rise": {"change": "amps"}},
    "streams": {"b": {"scale": {"amps": 2}}},
}


@pytest.fixture
def read_steps(tmp_path):
    def write_and_read(content, pipeline, features=FEATURES, label_columns=(), **options):
        config = tmp_path / "config.json"
        config.write_text(json.dumps(make_config(**{"model": "absent.yaml"} | pipeline)))
        (tmp_path / "data").write_bytes(content.encode())
        data_options = DataOptions(config=config, **options)
        return read_dataset([tmp_path / "data"], data_options, features, label_columns)

    return write_and_read


@pytest.mark.parametrize("clock", [{}, {"every": 10}], ids=["per reading", "ticks"])
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_table_gives_the_same_steps_as_a_recording(read_steps, clock, layout):
    generator = np.random.default_rng(0)
    rows = []
    messages = []
    for time in (START + generator.integers(1, 9, 80).cumsum()).tolist():
        stream = str(generator.choice(["a", "b"]))
        if generator.random() < 0.7:
            value = int(generator.integers(100))
            rows.append({"time": time, "stream": stream, "tag": "m.I", "value": value})
            payload = json.dumps({"m": {"I": value}})
            messages.append(Message(time, f"meter/{stream}", payload.encode()))
        else:
            value = str(generator.choice(["ON", "OFF"]))
            rows.append({"time": time, "stream": stream, "tag": "door", "value": value})
            messages.append(Message(time, f"door/{stream}", value.encode()))
    table = pd.DataFrame(rows)
    if layout == "wide":
        table = table.pivot(index=["stream", "time"], columns="tag", values="value").reset_index()

    expected = read_steps(encode_recording(messages).decode(), PIPELINE | clock)
    actual = read_steps(table.to_csv(index=False), PIPELINE | clock)

    assert len(actual) > 40
    np.testing.assert_array_equal(actual.gaps, expected.gaps)
    for name in ["time", *FEATURES]:
        expected_values = read_numbers(expected.table, name)
        assert not np.isnan(expected_values).all()
        np.testing.assert_array_equal(read_numbers(actual.table, name), expected_values)


def test_blank_cell_holds_the_value_and_each_tick_gets_the_latest_label(read_steps):
    content = "time,w,mode\n1,5,idle\n11,,idle\n20,NA,run\n31,7,\n41,8,run\n"
    table = read_steps(content, {"every": 10}, ["w"], ["mode"]).table
    np.testing.assert_array_equal(read_numbers(table, "w"), [5, 5, np.nan, 7])
    assert table.get_text("mode").to_pylist() == ["idle", "idle", "run", ""]


def test_local_times_are_converted_across_the_end_of_dst(read_steps):
    times = pd.date_range("2025-10-26 01:00", periods=18, freq="10min", tz="Europe/Berlin")
    content = pd.DataFrame({"t": times.tz_localize(None), "w": range(18)}).to_csv(index=False)
    dataset = read_steps(content, {}, ["w"], timezone="Europe/Berlin")
    assert dataset.times.seconds.tolist() == [time.timestamp() for time in times]


def test_history_export_passes_through_the_pipeline(read_steps):
    content = "entity_id,state,last_changed\n" + "".join(
        f"sensor.w,{state},2025-03-10T09:00:{second}.5Z\n"
        for second, state in [(11, 4), (12, 6), (25, "unavailable"), (35, 1)]
    )
    pipeline = {"every": 10, "derived": {"average": {"mean": "w"}}}
    table = read_steps(content, pipeline, ["average"]).table
    np.testing.assert_array_equal(read_numbers(table, "average"), [5, np.nan])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("n,w\n1,2\n", "add --time"),
        ("time,watts\n1,2\n", "signal 'w' needs a column"),
        ("time,w\n1,high\n2,low\n", "data:2: w: 'high' is not a finite number"),
        (f"time,w\n1,2\n{START},3\n", "from line 2 to line 3 exceed the limit"),
    ],
)
def test_invalid_table_error_names_the_cause(read_steps, content, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_steps(content, {"every": 1, "derived": {"rise": {"change": "w"}}}, ["rise"])
