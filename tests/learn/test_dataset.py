"""Conversion of table rows to steps in chronological order."""

import numpy as np
import pandas as pd

from streamhmm import fit
from streamhmm.learn.data.dataset import load_dataset
from tests.learn.simulated import simulate_machine

MINUTES = pd.date_range("2025-03-10", periods=30, freq="min")


def test_repeated_hour_at_the_end_of_dst_keeps_its_row_order():
    times = pd.date_range("2025-10-26 01:00", periods=24, freq="10min", tz="Europe/Berlin")
    dataset = load_dataset({"t": times.tz_localize(None), "w": range(24)}, ["w"], time="t")
    assert dataset.source_rows.tolist() == list(range(24))
    assert dataset.gaps.tolist() == [0] + [600] * 23


def test_unnamed_datetime_index_orders_the_rows():
    frame = pd.DataFrame({"w": range(30)}, index=MINUTES)
    assert load_dataset(frame[::-1], ["w"]).source_rows.tolist() == list(range(30))[::-1]


def test_blank_timestamp_adds_a_note_that_timestamps_were_ignored():
    times = [str(timestamp) for timestamp in MINUTES]
    times[3] = ""
    (note,) = load_dataset({"t": times, "w": range(30)}, ["w"]).notes
    assert "The timestamps were ignored" in note


def test_unique_stream_per_row_adds_a_note():
    (note,) = load_dataset({"id": range(30), "w": range(30)}, ["w"], stream="id").notes
    assert "single row" in note


def test_history_export_holds_each_value_until_the_next(tmp_path):
    (tmp_path / "history.csv").write_text(
        "entity_id,state,last_changed\n"
        "sensor.co2,500,2024-07-13T08:00:10.000Z\n"
        "sensor.co2,unavailable,2024-07-13T08:02:00.000Z\n"
        "sensor.co2,640,2024-07-13T08:03:30.000Z\n"
        "binary_sensor.pir,on,2024-07-13T08:01:20.000Z\n"
    )
    dataset = load_dataset(tmp_path / "history.csv", ["co2"])
    assert dataset.table.get_text("co2").to_pylist() == ["500", "500", "unavailable", "640"]
    assert dataset.table.get_text("binary_sensor.pir").to_pylist() == ["", "on", "on", "on"]
    assert dataset.gaps.tolist() == [0, 60, 60, 60]


def test_history_export_gives_the_same_model_as_the_full_table():
    table = simulate_machine()
    history = table.melt("time", var_name="entity_id", value_name="state")
    has_changed = history["state"] != history["state"].shift()
    history = history[has_changed].rename(columns={"time": "last_changed"})
    history_result = fit(history, ["w"], label="mode")
    table_result = fit(table, ["w"], label="mode")
    assert "`every: 60s`" in str(history_result)
    np.testing.assert_allclose(history_result.model.transition, table_result.model.transition)
