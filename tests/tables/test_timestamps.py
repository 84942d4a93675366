from datetime import UTC, datetime

import numpy as np
import pytest

from streamhmm.common.errors import UserError
from streamhmm.tables import Dialect, read_table
from streamhmm.tables.timestamps import detect_time_columns, read_timestamps


@pytest.mark.parametrize(
    ("first_cell", "second_cell", "time_format"),
    [
        ("2024-02-01 09:05:00", "2024-02-13T21:05", None),
        ("2024-02-01T10:05:00+01:00", "2024-02-13T21:05:00Z", None),
        ("2024/02/01 09:05:00", "2024/02/13 21:05:00", None),
        ("01/02/2024 09:05", "13/02/2024 21:05:00", None),
        ("2/1/24 9:05 AM", "2/13/24 9:05 PM", None),
        ("01.02.2024 09:05", "13.02.2024 21:05", None),
        ("1 Feb 2024 09:05", "13 Feb 2024 21:05", None),
        ("1706778300", "1707858300", None),
        ("1706778300000", "1707858300000", None),
        ("45323.378472222", "45335.878472222", "days"),
        ("202402010905", "202402132105", None),
        ("20240201090500", "20240213210500", None),
        ("010220240905", "130220242105", "%d%m%Y%H%M"),
    ],
)
def test_timestamp_formats_parse_to_the_same_time(
    write_table, first_cell, second_cell, time_format
):
    table = read_table(
        write_table(f"t,w\n{first_cell},1\n{second_cell},2\n"), Dialect(time_format=time_format)
    )
    expected_times = [
        datetime(2024, 2, 1, 9, 5, tzinfo=UTC),
        datetime(2024, 2, 13, 21, 5, tzinfo=UTC),
    ]
    assert read_timestamps(table, ["t"]).seconds.tolist() == [
        instant.timestamp() for instant in expected_times
    ]


@pytest.mark.parametrize("date", ["2017/12/{}", "2017-12-{} 00:00:00"])
def test_date_and_time_of_day_columns_are_detected_and_joined(write_table, date):
    rows = f"1,{date.format(22)},23:59:41\n2,{date.format(23)},00:00:12\n"
    table = read_table(write_table(f"w,Date,Time\n{rows}"))
    assert detect_time_columns(table) == ["Date", "Time"]
    assert np.diff(read_timestamps(table, ["Date", "Time"]).seconds).tolist() == [31]
    assert np.diff(read_timestamps(table, ["Time"]).seconds).tolist() == [31]


def test_ambiguous_day_and_month_order_requires_time_format(write_table):
    path = write_table("t,w\n01/02/2024 09:00,1\n02/02/2024 09:00,2\n")
    with pytest.raises(UserError, match="--time-format day-first"):
        read_timestamps(read_table(path), ["t"])
    for order, day_count in [("day-first", 1), ("month-first", 31)]:
        seconds = read_timestamps(read_table(path, Dialect(time_format=order)), ["t"]).seconds
        assert np.diff(seconds).tolist() == [day_count * 86400]


@pytest.mark.parametrize(
    ("cells", "expected_message"),
    [
        ("45323.37,1\n45323.38,2", "--time-format days"),
        ("2024-02-01 09:05,1\nsoon,2", "csv:3: t: 'soon' is not a time"),
        ("2024-02-01 09:05Z,1\n2024-02-01 09:06,2", "has no time zone"),
        ("13/02/2024,1\n02/14/2024,2", "is not a time in the format of the other rows"),
    ],
)
def test_invalid_timestamp_error_names_the_cause(write_table, cells, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_timestamps(read_table(write_table(f"t,w\n{cells}\n")), ["t"])
