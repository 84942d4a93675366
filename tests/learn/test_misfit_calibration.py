"""Calibrated misfit, from `fit` through to the engine's events."""

import numpy as np
import pandas as pd
import pytest

from streamhmm import Model, UserError, fit
from tests.support.engines import EngineHarness, make_message
from tests.support.shared import get_data_file


def run_engine(model, rows, **pipeline_options):
    harness = EngineHarness(
        model=model.to_dict(), inputs=[{"topic": "in/{stream}"}], **pipeline_options
    )
    records = rows[list(model.features)].to_dict("records")
    streams = rows.get("stream", ["a"] * len(rows))
    harness.process_messages(
        *(
            make_message(index, f"in/{stream}", record)
            for index, (stream, record) in enumerate(zip(streams, records, strict=True))
        )
    )
    return harness


def mark_misfit_steps(model, rows):
    """Return whether each row's stream is a misfit after it. Streams must be contiguous."""
    is_misfit = np.zeros(len(rows), bool)
    for event in run_engine(model, rows).get_events("misfit"):
        stream_rows = np.flatnonzero(rows["stream"] == event["stream"])
        is_misfit[stream_rows[event["step"] - 1 :]] = event["misfit"]
    return is_misfit


def simulate_sensors(seed):
    values = np.random.default_rng(seed).normal(size=(1500, 6))
    return pd.DataFrame(values, columns=list("abcdef"))


def test_fault_in_one_of_many_sensors_is_detected_and_named():
    model = fit(simulate_sensors(0), list("abcdef"), states=1).model
    rows = simulate_sensors(1)
    rows.loc[500:900, "c"] += 3
    started, ended = run_engine(model, rows).get_events("misfit")
    assert (started["misfit"], started["features"]) == (True, ["c"])
    assert 500 < started["step"] < 560
    assert (ended["misfit"], ended["features"]) == (False, [])
    assert 900 < ended["step"] < 1100


def test_quantised_sensor_is_no_misfit_on_its_training_data():
    flow = np.random.default_rng(0).choice([31, 32, 33], 1200, p=[0.07, 0.86, 0.07])
    rows = pd.DataFrame({"flow": flow})
    model = fit(rows, ["flow"], states=1).model
    assert not run_engine(model, rows).get_events("misfit")
    assert run_engine(model, rows - 3).get_events("misfit")


def test_threshold_of_an_unknown_emission_is_rejected():
    document = fit(simulate_sensors(0), ["a"], states=1).model.to_dict()
    with pytest.raises(UserError, match=r"misfit.thresholds.z: is not one of the emissions"):
        Model.from_dict(document | {"misfit": {"thresholds": {"z": 2}}})


def test_healthy_pump_data_is_enough_to_detect_valve_faults():
    train = pd.read_csv(get_data_file("tasks/skab/train.csv"))
    test = pd.read_csv(get_data_file("tasks/skab/test.csv"))
    healthy = train[train["label"] == "normal"].reset_index(drop=True)
    features = list(train.columns.drop(["stream", "label"]))
    model = fit(healthy, features, states=1, stream="stream").model
    assert mark_misfit_steps(model, healthy).mean() < 0.01
    is_detected = mark_misfit_steps(model, test) & (test["label"] == "fault")
    assert test["stream"][is_detected].nunique() >= 5


def test_time_to_is_published_in_seconds_or_as_null():
    model = Model.from_dict(
        {
            "states": ["ok", "worn", "failed"],
            "start": [1, 0, 0],
            "dwell": ["10h", "2h", "forever"],
            "next": [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
            "emissions": {"x": {"type": "gaussian", "mean": [0, 100, 200], "sd": 1}},
        }
    )
    rows = pd.DataFrame({"x": [0.0, 100.0, 200.0]})
    harness = run_engine(model, rows, publish={"time_to": ["failed"]})
    assert harness.get_posterior_values("time_to") == pytest.approx([12 * 3600, 2 * 3600, 0])
    harness = run_engine(model, rows, publish={"time_to": ["ok"]})
    assert harness.get_posterior_values("time_to") == [0, None, None]
