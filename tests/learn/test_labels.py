"""Labels from a table of intervals."""

import pandas as pd
import pytest

from streamhmm import UserError
from streamhmm.learn.data.dataset import load_dataset
from streamhmm.learn.data.labels import LabelSource, derive_states_from_labels
from streamhmm.learn.data.sequences import UNLABELLED

HOURS = pd.date_range("2024-07-13 08:00", periods=6, freq="h")


def apply_intervals(directory, csv_text, data=None, stream=None, **options):
    """Return the first letter of each step's label, or "-" for an unlabelled step."""
    labels_file = directory / "labels.csv"
    labels_file.write_text(csv_text)
    dataset = load_dataset(data or {"t": HOURS}, [], stream=stream)
    source = LabelSource(intervals=labels_file, stream=stream, **options)
    result = derive_states_from_labels(dataset, source, max_states=8)
    return "".join(
        "-" if label == UNLABELLED else result.states[label][0] for label in result.labels
    )


@pytest.mark.parametrize(
    "csv_text",
    [
        "start,end,label\n2024-07-13 09:00,2024-07-13 12:00,in\n",
        "State;From;To\nin;9:00;11:30\n",
        "date,start,end,label\n13/07/2024,9:00 AM,11:30 AM,in\n",
        "start,end,label\n2024-07-13T07:00Z,2024-07-13T10:00Z,in\n",
    ],
)
def test_interval_includes_its_start_and_excludes_its_end(tmp_path, csv_text):
    assert apply_intervals(tmp_path, csv_text, otherwise="out", timezone="Europe/Paris") == "oiiioo"


def test_variant_spellings_of_a_label_are_one_state(tmp_path):
    csv_text = "start,end,label\n8:00,10:00,in\n10:00,11:00,IN.\n11:00,12:00,out\n"
    assert apply_intervals(tmp_path, csv_text) == "iiio--"


def test_local_intervals_match_utc_steps_through_the_timezone(tmp_path):
    data = {"t": HOURS.tz_localize("Asia/Kolkata").tz_convert("UTC")}
    csv_text = "start,end,label\n9:00,11:00,in\n12:00,12:30,out\n"
    assert apply_intervals(tmp_path, csv_text, data, timezone="Asia/Kolkata") == "-ii-o-"


def test_interval_without_a_stream_applies_to_all_streams(tmp_path):
    data = {"t": HOURS.append(HOURS), "room": ["a"] * 6 + ["b"] * 6}
    csv_text = "room,start,end,label\nb,9:00,11:00,in\n,12:00,14:00,out\n"
    assert apply_intervals(tmp_path, csv_text, data, stream="room") == "----oo" + "-ii-oo"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("9:00,11:00,in\n10:00,12:00,out", "csv:3: start: '10:00' overlaps line 2"),
        ("2024-07-13 11:00,2024-07-13 09:00,in", "is before the start"),
        ("2023-07-13 09:00,2023-07-13 11:00,in", "no interval covers any step"),
        ("9:00,11:00,in", "--otherwise"),
    ],
)
def test_invalid_intervals_are_rejected(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        apply_intervals(tmp_path, f"start,end,label\n{rows}\n")


def test_times_of_day_require_a_date_if_the_data_spans_several_days(tmp_path):
    data = {"t": HOURS + pd.Timedelta("14h")}
    with pytest.raises(UserError, match="add a column `date`"):
        apply_intervals(tmp_path, "start,end,label\n9:00,11:00,in\n", data)
