"""Files as loggers, dashboards and databases export them, through the data loading of commands."""

import gzip
import io
import zipfile
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest

from streamhmm import Model, UserError, decode, evaluate, fit
from streamhmm.cli.commands.fit import run_fit
from streamhmm.cli.data_loading import read_dataset
from streamhmm.cli.learn_options import DataOptions, LabelOptions
from streamhmm.learn.data.dataset import load_dataset
from streamhmm.tables.numbers import read_numbers
from tests.support.processes import run_cli

IS_RUNNING = np.arange(60) // 15 % 2 == 1
AMPS = (np.where(IS_RUNNING, 8, 1) + np.random.default_rng(0).normal(0, 0.2, 60)).round(2)
TIMES = pd.date_range("2025-03-10 09:13:20", periods=60, freq="min")
FRAME = pd.DataFrame({"time": TIMES, "amps": AMPS})
MODEL = Model.from_dict(
    {
        "states": ["idle", "run"],
        "dwell": ["15m", "15m"],
        "emissions": {"amps": {"type": "gaussian", "mean": [1, 8], "sd": [1, 1]}},
    }
)


def format_table(header, row_format):
    rows = [
        row_format.format(time=time, amps=amps, milliamps=1000 * amps)
        for time, amps in zip(TIMES, AMPS, strict=True)
    ]
    return "\n".join([header, *rows, ""]).encode()


def make_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/data.csv", content)
        archive.writestr("__MACOSX/export/._data.csv", b"\0")
    return buffer.getvalue()


def make_workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        pd.DataFrame({"author": ["maintenance"]}).to_excel(writer, sheet_name="About")
        FRAME.to_excel(writer, sheet_name="Data", startrow=2, startcol=1, index=False)
    return buffer.getvalue()


def fit_means(path, feature, states="2", emissions=(), **options):
    """Return the feature's mean in each state, and the report."""
    output = path.with_name("model.yaml")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as stdout:
        arguments = ([feature], states, list(emissions))
        run_fit([path], DataOptions(**options), LabelOptions(), output, *arguments, restarts=2)
    stdout.seek(0)
    return Model.load(output).feature_means[feature], " ".join(stdout.read().split())


PLAIN = format_table("time,amps", "{time},{amps}")
EXPORTS = {
    "thermostat.csv": format_table(
        "entity_id,state,last_changed,current_temperature,hvac_action\n"
        "climate.hall,heat,2025-03-10T09:13:20.000Z,20,idle",
        "sensor.amps,{amps},{time:%Y-%m-%dT%H:%M:%S}.000Z",
    ),
    "short-rows.csv": format_table("time,amps,serial", "{time},{amps}").replace(
        b"\n2025-03-10 09:14", b",0042\n2025-03-10 09:14"
    ),
    "unit-rows.dat": format_table(
        '"TOA5","pump","CR1000"\n"TIMESTAMP","amps"\n"TS","A"\n"","Avg"', '"{time}",{amps}'
    ),
    "units.csv": format_table("time,amps", "{time},{milliamps:.0f} mA").replace(b"000 mA", b" A"),
    "zone.csv": format_table("time,amps", "{time} UTC,{amps}"),
    "trailing-spaces.txt": format_table("time amps", "{time:%Y-%m-%dT%H:%M:%S} {amps:6}  "),
    "long.csv": format_table("_time,_field,_value", "{time},amps,{amps}\n{time},vib,99"),
    "annotated.csv": format_table(
        "#group,false,false,true\n#datatype,dateTime:RFC3339,double,string\n,_time,_value,_field",
        ",{time},{amps},amps\n,{time},on,relay",
    ),
    "repeated-header.csv": PLAIN.replace(b"\n2025-03-10 09:30", b"\ntime,amps\n2025-03-10 09:30"),
    "data.csv.gz": gzip.compress(PLAIN),
    "data.zip": make_zip(PLAIN),
    "data.xlsx": make_workbook(),
}


@pytest.mark.parametrize("file_name", EXPORTS)
def test_export_gives_the_readings_and_their_two_levels(tmp_path, file_name):
    path = tmp_path / file_name
    path.write_bytes(EXPORTS[file_name])
    dataset = read_dataset([path], DataOptions(), ["amps"])
    np.testing.assert_allclose(read_numbers(dataset.table, "amps"), AMPS)
    assert dataset.gaps.tolist() == [0] + [60] * 59
    means, _ = fit_means(path, "amps")
    np.testing.assert_allclose(means, [1, 8], atol=0.2)


def test_column_name_may_contain_commas(tmp_path):
    name = "Curr, A (S/N: 1, S/N: 2)"
    path = tmp_path / "logger.csv"
    path.write_bytes(format_table(f'time,"{name}"', "{time},{amps}"))
    means, _ = fit_means(path, name, emissions=[f"{name}=gaussian"])
    np.testing.assert_allclose(means, [1, 8], atol=0.2)


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("_start,_time,amps", "2025-03-10 09:00:00,{time},{amps}"),
        ("_start,_time,amps", "{time:%Y-%m-%d %H}:00:00,{time},{amps}"),
        ("exported,date,time,amps", "2025-04-01 12:00,{time:%Y-%m-%d,%H:%M:%S},{amps}"),
    ],
)
def test_time_column_is_the_one_that_advances(tmp_path, header, row_format):
    (tmp_path / "data.csv").write_bytes(format_table(header, row_format))
    assert ((decode(MODEL, tmp_path / "data.csv")["viterbi"] == "run") == IS_RUNNING).all()


def test_continuous_time_model_rejects_a_constant_date():
    with pytest.raises(UserError, match="needs --time"):
        decode(MODEL, FRAME.assign(time="2025-03-10"))


@pytest.mark.parametrize("code", [-9999, -999.9, -127, 9999, 65535, 3276.7, -3.4e38, -5000])
def test_missing_value_code_is_excluded_and_reported(tmp_path, code):
    path = tmp_path / "data.csv"
    FRAME.assign(amps=FRAME["amps"].mask(FRAME.index.isin(range(10, 20)), code)).to_csv(path)
    means, report = fit_means(path, "amps")
    np.testing.assert_allclose(means, [1, 8], atol=0.2)
    assert f"code {code:g} in 10 of 60 rows" in report


@pytest.mark.parametrize(
    "values",
    [[0, 999] * 9, [0, 0, 0, *range(990, 1000)], [-127, *range(-120, -40)], [0, 0, *AMPS + 230]],
)
def test_real_level_is_not_a_missing_value_code(values):
    dataset = load_dataset({"w": values}, ["w"])
    assert read_numbers(dataset.table, "w").tolist() == values


@pytest.mark.parametrize(
    ("codes", "expected"),
    [(["85", "err"], [np.nan, np.nan, -9999, 20]), (["none", "ERR"], [85, np.nan, -9999, 20])],
)
def test_declared_codes_replace_detection(tmp_path, codes, expected):
    (tmp_path / "data.csv").write_text("n,t\n1,85.0\n2,ERR\n3,-9999\n4,20\n")
    dataset = read_dataset([tmp_path / "data.csv"], DataOptions(missing=codes), ["t"])
    np.testing.assert_array_equal(read_numbers(dataset.table, "t"), expected)


def write_history(path, hour_count, raw_count):
    hours = pd.date_range(end="2025-03-10 09:00", periods=hour_count, freq="h")
    rows = [f"sensor.amps,4.5,{time:%Y-%m-%dT%H:%M:%S}.000Z" for time in hours]
    raw_rows = format_table("", "sensor.amps,{amps},{time:%Y-%m-%dT%H:%M:%S}.123Z").decode().split()
    path.write_text("\n".join(["entity_id,state,last_changed", *rows, *raw_rows[:raw_count]]))
    return path


def test_hourly_means_are_excluded_and_reported(tmp_path):
    means, report = fit_means(write_history(tmp_path / "history.csv", 48, 60), "amps")
    np.testing.assert_allclose(means, [1, 8], atol=0.2)
    assert "excluded 48 hourly means" in report


def test_history_of_only_hourly_means_needs_hourly_ticks(tmp_path):
    path = write_history(tmp_path / "history.csv", 48, 0)
    with pytest.raises(UserError, match="--every 1h"):
        read_dataset([path], DataOptions(), ["amps"])
    assert len(read_dataset([path], DataOptions(every="1h"), ["amps"])) == 48


def test_long_option_resolves_an_ambiguous_value_column():
    table = FRAME.rename(columns={"amps": "mean"}).assign(tag="amps", peak=20)
    with pytest.raises(UserError, match="--long NAME,VALUE"):
        decode(MODEL, table)
    assert decode(MODEL, table, long=["tag", "mean"])["amps"].tolist() == AMPS.tolist()


def test_long_table_of_several_series_needs_the_stream_option():
    table = pd.concat([FRAME.assign(host="a"), FRAME.assign(host="b")]).melt(["time", "host"])
    with pytest.raises(UserError, match="add --stream 'host'"):
        decode(MODEL, table)
    assert decode(MODEL, table, stream="host")["amps"].tolist() == AMPS.tolist() * 2


def test_long_table_merges_tags_by_time_and_masks_bad_quality():
    table = {
        "ts": [10, 30, 20, 30],
        "tag": ["a", "a", "b", "b"],
        "value": [1, 0, 3, 4],
        "quality": ["Good", "Bad", "Good", "Good"],
    }
    wide_table = load_dataset(table, ["a", "b"]).table
    np.testing.assert_array_equal(read_numbers(wide_table, "a"), [1, np.nan, np.nan])
    np.testing.assert_array_equal(read_numbers(wide_table, "b"), [np.nan, 3, 4])


@pytest.fixture
def two_files(tmp_path):
    """Files that differ in separator, decimal mark, column order and letter case."""
    table = FRAME.assign(mode=np.where(IS_RUNNING, "run", "idle"))
    table[:40].to_csv(tmp_path / "a.csv", index=False)
    second_table = table[40:].rename(columns={"amps": "Amps"}).iloc[:, ::-1]
    second_table.to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False)
    return [tmp_path / "a.csv", str(tmp_path / "b.csv")]


def test_each_file_is_a_sequence_of_its_own(two_files):
    decoded = decode(MODEL, two_files)
    separate = pd.concat([decode(MODEL, path) for path in two_files])
    assert decoded["amps"].tolist() == AMPS.tolist()
    assert decoded["filtered_run"].tolist() == separate["filtered_run"].tolist()
    assert decoded["file"].tolist() == [str(two_files[0])] * 40 + [two_files[1]] * 20
    assert evaluate(MODEL, two_files, label="mode").steps == 60
    model = fit([FRAME[:30], FRAME[30:]], ["amps"], states=2, restarts=2).model
    np.testing.assert_allclose(model.feature_means["amps"], [1, 8], atol=0.2)


def test_decode_command_takes_several_files(two_files, tmp_path):
    fit(two_files, ["amps"], states=2, restarts=2).save(tmp_path / "model.yaml")
    completed = run_cli("decode", "model.yaml", "a.csv", "b.csv", cwd=tmp_path)
    decoded = pd.read_csv(io.StringIO(completed.stdout))
    assert ((decoded["viterbi"] == "state2") == IS_RUNNING).all()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("time,amps\n2025-03-10 09:00,1\n2025-03-10 09:01,oops\n", r"b\.csv:3: amps: 'oops'"),
        ("time,volts\n2025-03-10 09:00,1\n", r"b\.csv: no column 'amps'"),
    ],
)
def test_error_names_the_file_that_causes_it(two_files, tmp_path, content, expected_message):
    (tmp_path / "b.csv").write_text(content)
    with pytest.raises(UserError, match=expected_message):
        decode(MODEL, two_files)
