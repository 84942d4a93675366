import numpy as np
import pandas as pd
import pytest

from streamhmm.common.errors import UserError
from streamhmm.tables import Dialect, read_table
from streamhmm.tables.numbers import read_numbers
from streamhmm.tables.timestamps import detect_time_columns, read_timestamps

FILE_VARIANTS = {
    "plain": "room,w\nhall,1.5\nlab,1200\n",
    "byte-order mark and CRLF": "\ufeffroom,w\r\nhall,1.5\r\nlab,1200",
    "CR line endings": "room,w\rhall,1.5\rlab,1200\r",
    "decimal commas": "room;w\nhall;1,5\nlab;1200\n",
    "thousands points": "room;w\nhall;1,5\nlab;1.200\n",
    "thousands spaces": "room;w\nhall;1,5\nlab;1\u00a0200\n",
    "thousands commas": 'room,w\nhall,1.5\nlab,"1,200"\n',
    "tabs": "room\tw\nhall\t1.5\nlab\t1200\n",
    "R": '"room","w"\n"7","hall",1.5\n"9","lab",1200\n',
    "R with spaces": '"room" "w"\n"1" "hall" 1.5\n"2" "lab" 1200\n',
    "pandas index": ",room,w\n0,hall,1.5\n1,lab,1200\n",
    "title": "Power by room\n\nroom,w\nhall,1.5\nlab,1200\n",
    "padded title": "Power,\n,\nroom,w\nhall,1.5\nlab,1200\n,\n,\n",
    "separator hint": "sep=;\nroom;w\nhall;1.5\nlab;1200\n",
    "spaces and case": 'Room , W \n hall, "1.5"\n   \n\nlab, 1200\n',
    "trailing separator": "room,w\nhall,1.5,\nlab,1200,\n",
    "JSON Lines": '{"room": "hall", "w": 1.5}\n\n{"w": "1200", "room": "lab"}\n',
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variants_parse_to_the_same_table(write_table, content):
    table = read_table(write_table(content))
    assert table.get_text("room").to_pylist() == ["hall", "lab"]
    assert read_numbers(table, "w").tolist() == [1.5, 1200]


def test_parquet_column_types_are_preserved(tmp_path):
    datetimes = pd.to_datetime(["2024-01-31 09:00", "2024-01-31 10:00"]).tz_localize("Europe/Paris")
    pd.DataFrame({"t": datetimes, "w": [1.5, None]}).to_parquet(tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet")
    np.testing.assert_array_equal(read_numbers(table, "w"), [1.5, np.nan])
    timestamps = read_timestamps(table, detect_time_columns(table))
    assert timestamps.is_utc
    assert timestamps.seconds.tolist() == [instant.timestamp() for instant in datetimes]


def test_table_without_a_header_keeps_its_first_row(write_table):
    path = write_table("15/05/2012 00:00:08;75;1\n15/05/2012 00:00:13;77;2\n")
    assert read_numbers(read_table(path), "column2").tolist() == [75, 77]
    assert read_numbers(read_table(path, Dialect(columns=("t", "w", "n"))), "n").tolist() == [1, 2]


def test_data_row_with_an_expected_column_name_is_not_the_header(write_table):
    assert read_table(
        write_table("entity,state\nw,1\nw,2\n"), expected_columns=["w"]
    ).column_names == [
        "entity",
        "state",
    ]


def test_missing_value_markers_parse_to_nan(write_table):
    table = read_table(write_table("n,w\n1,NA\n2,\n3,unavailable\n4,nan\n5,3\n"))
    np.testing.assert_array_equal(read_numbers(table, "w"), [np.nan] * 4 + [3])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "is empty"),
        ("n,w\n", "no rows"),
        ("n,watts\n1,2\n", "no column 'w'"),
        ("w,w\n1,2\n", "2 columns are called 'w'"),
        ("title\n\nn,w\n1,2\n \n\n2,about 3\n3,4\n", r"csv:7: w: 'about 3' is not a number"),
        ("n,w\n1,2\n2,inf\n", "csv:3: w: 'inf' is not a finite number"),
        ("n,w\n1,2\n2,3,4\n3,4\n", "csv:3: expected 2 cells"),
        ("n;w\n1;1,234\n2;5\n", "--decimal"),
        ("n;w\n1;1,5\n2;2.5\n", "decimal mark"),
        ("n,w\na,1,5\nb,2,5\n", "decimal comma"),
        ("n,w\né,1\n".encode("cp1252"), "UTF-8"),
        ("n,w\n1,1\n".encode("utf-16"), "UTF-8"),
        ('{"w": 1}\n{"w": \n', "csv:2: "),
        ('[\n {"w": 1}\n]', "is a JSON array"),
        (b"PAR1 and no more", "Parquet"),
    ],
)
def test_invalid_table_error_names_the_cause(write_table, content, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_numbers(read_table(write_table(content), expected_columns=["w"]), "w")


def test_decimal_option_resolves_an_ambiguous_separator(write_table):
    path = write_table("n;w\n1;1,234\n")
    assert read_numbers(read_table(path, Dialect(decimal=",")), "w").tolist() == [1.234]
    assert read_numbers(read_table(path, Dialect(decimal=".")), "w").tolist() == [1234]
