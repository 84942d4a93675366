import csv
import io
import json

import numpy as np
import pytest
from matplotlib.image import imread

from streamhmm import Model
from tests.learn.simulated import simulate_machine
from tests.support.processes import run_cli


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A table as a German spreadsheet saves it, and the model fitted to it."""
    directory = tmp_path_factory.mktemp("fit")
    data = simulate_machine(400).assign(mode=lambda rows: rows["mode"].replace("run", "=run"))
    text = data.to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y %H:%M")
    (directory / "data.csv").write_text(f"\ufeffMaschine 7\n\n{text}")
    options = ["--features", "w", "--label", "mode", "--time", "time", "--emission", "w=gaussian"]
    completed = run_cli("fit", "data.csv", *options, "-o", "model.yaml", cwd=directory)
    assert (completed.returncode, completed.stderr) == (0, "")
    (directory / "report.txt").write_text(completed.stdout)
    return directory


def test_fit_reports_and_writes_a_commented_model(directory):
    report = (directory / "report.txt").read_text()
    text = (directory / "model.yaml").read_text()
    assert all(part in report for part in ("mean dwell time", "frequency", "Brier", "p >= 0.99"))
    assert "# idle: mean dwell time " in text
    assert "\ntemperature: 1\n" in text
    np.testing.assert_allclose(
        Model.load(directory / "model.yaml").feature_means["w"], [100, 5], atol=2
    )


def test_evaluate_prints_json_and_saves_a_plot(directory):
    options = ["--label", "mode", "--json", "--threshold", "0.8", "--plot", "scores.png"]
    result = json.loads(
        run_cli("evaluate", "model.yaml", "data.csv", *options, cwd=directory).stdout
    )
    assert (result["steps"], result["viterbi"]["accuracy"]) == (400, 1)
    assert result["days"] == pytest.approx(400 / 1440)
    assert {alert["threshold"] for alert in result["filtered"]["detection"]} == {0.8}
    assert imread(directory / "scores.png").std() > 0.1


def test_decode_prints_the_models_probabilities_and_saves_a_plot(directory):
    completed = run_cli("decode", "model.yaml", "data.csv", "--plot", "path.png", cwd=directory)
    rows = list(csv.DictReader(io.StringIO(completed.stdout)))
    data = simulate_machine(400)
    model = Model.load(directory / "model.yaml")
    assert list(rows[0])[:6] == ["time", "w", "mode", "viterbi", "filtered_=run", "filtered_idle"]
    smoothed = [float(row["smoothed_idle"]) for row in rows]
    np.testing.assert_allclose(smoothed, model.smooth(data, data["time"])[:, 1], atol=1e-6)
    assert [row["viterbi"] for row in rows] == data["mode"].replace("run", "'=run").tolist()
    assert imread(directory / "path.png").std() > 0.1


def test_decode_escapes_spreadsheet_formulas(directory):
    notes = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =x", 'a;=b,"c"\nd', "-1.5", "+7", "plain"]
    table = io.StringIO()
    csv.writer(table).writerows(
        [["t", "w", "=note"], *([n, 5, note] for n, note in enumerate(notes))]
    )
    completed = run_cli(
        "decode", "model.yaml", "-", "--time", "t", stdin=table.getvalue(), cwd=directory
    )
    echoed = [row["'=note"] for row in csv.DictReader(io.StringIO(completed.stdout))]
    assert echoed == [f"'{note}" for note in notes[:5]] + notes[5:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit data.csv --features w --states 2 -o data.csv", "would be overwritten"),
        ("fit data.csv --features w --states 2 -o none/m.yaml", "does not exist"),
        ("fit data.csv --features w --states many -o m.yaml", "--states must be auto or a number"),
        ("fit data.csv --features w --states 2 --emission w -o m.yaml", "needs a family"),
        ("decode model.yaml absent.csv", "absent.csv: No such file"),
        ("decode model.yaml data.csv --plot path.doc", ".png, .svg or .pdf"),
        ("evaluate model.yaml data.csv", "--label"),
    ],
)
def test_invalid_argument_exits_with_status_2_and_a_message(directory, arguments, message):
    completed = run_cli(*arguments.split(), cwd=directory)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert message in completed.stderr


def test_names_are_escaped_for_an_ascii_terminal(tmp_path):
    simulate_machine(50).replace("run", "läuft").to_csv(tmp_path / "data.csv")
    arguments = "fit data.csv --features w --label mode -o model.yaml"
    completed = run_cli(
        *arguments.split(), cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}, fresh=True
    )
    assert "l\\xe4uft" in completed.stdout
    assert "läuft" in Model.load(tmp_path / "model.yaml").states


def test_recording_is_fitted_on_the_pipelines_clock(tmp_path):
    """The plug reports only changes, so dwell times must come from the ticks."""
    source = {"topic": "plug/{stream}", "value": "w"}
    pipeline = {"model": "model.yaml", "inputs": [source], "every": "10s"}
    (tmp_path / "config.yaml").write_text(json.dumps({"pipelines": {"plug": pipeline}}))
    changes = [(1.7e9 + 400 * n + late, w) for n in range(20) for late, w in [(1, 0), (301, 80)]]
    changes.append((1.7e9 + 8001, 0))
    lines = [json.dumps({"time": t, "topic": "plug/a", "payload": str(w)}) for t, w in changes]
    (tmp_path / "plug.jsonl").write_text("\n".join(lines))
    arguments = ["fit", "plug.jsonl", "--features", "w", "--states", "2", "-o", "model.yaml"]

    assert "add --config" in run_cli(*arguments, cwd=tmp_path).stderr
    completed = run_cli(*arguments, "--config", "config.yaml", cwd=tmp_path)

    assert "`every: 10s`" in completed.stdout
    np.testing.assert_allclose(
        Model.load(tmp_path / "model.yaml").mean_stays(), [30, 10], rtol=0.05
    )
