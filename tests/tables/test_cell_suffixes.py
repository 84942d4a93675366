"""Units after numbers, and zone names after times."""

import pandas as pd
import pytest

from streamhmm.common.errors import UserError
from streamhmm.tables import Dialect, read_table
from streamhmm.tables.numbers import is_numeric, read_numbers
from streamhmm.tables.timestamps import read_timestamps


@pytest.fixture
def read_cells(write_table):
    def write_and_read(cells, **options):
        content = "n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells)
        return read_table(write_table(content), Dialect(**options))

    return write_and_read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["324 W", "1.73 kW", "0", "2MW", "5 mW"], [324, 1730, 0, 2e6, 0.005]),
        (["1,5\u00a0kWh", "2,25 kWh"], [1500, 2250]),
        (["5 m", "20 mm"], [5, 0.02]),
        (["-3.5 °C", "1e1°C"], [-3.5, 10]),
        (["45%", "50 %"], [45, 50]),
        (["12 µg/m³", "13 µg/m³"], [12, 13]),
    ],
)
def test_quantities_are_converted_to_the_base_unit(read_cells, cells, expected):
    table = read_cells(cells)
    assert is_numeric(table, "x")
    assert read_numbers(table, "x").tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "expected_message"),
    [
        (["1 W", "2 kWh"], "csv:3: x: '2 kWh' is not in W"),
        (["20 °C", "70 °F"], "is not in °C"),
        (["20 mph", "70 kph"], "is not in mph"),
        (["1 kW", "2 kW", "300"], "csv:4: x: '300' has no unit"),
        (["11", "12", "1O"], "csv:4: x: '1O' is not a number"),
    ],
)
def test_inconsistent_units_are_rejected(read_cells, cells, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_numbers(read_cells(cells), "x")


def test_symbols_that_start_with_a_digit_are_not_quantities(read_cells):
    assert not is_numeric(read_cells(["1st", "2nd", "1st"]), "x")


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Chicago", "Europe/London"])
@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%d %H:%M:%S %Z",
        "%m/%d/%Y %I:%M %p %Z",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%d.%m.%Y %H:%M {zone}",
        "%Y-%m-%dT%H:%M:%S GMT%z",
    ],
)
def test_zone_names_give_unix_time_across_the_end_of_dst(read_cells, zone, time_format):
    times = pd.date_range("2025-10-25", "2025-11-03", freq="30min", tz=zone)
    timestamps = read_timestamps(read_cells(times.strftime(time_format.format(zone=zone))), ["x"])
    assert timestamps.is_utc
    assert timestamps.seconds.tolist() == [time.timestamp() for time in times]


def test_ambiguous_abbreviation_gives_local_time(read_cells):
    timestamps = read_timestamps(read_cells(["1970-01-01 00:01 IST"]), ["x"])
    assert (timestamps.seconds.tolist(), timestamps.is_utc) == ([60], False)


@pytest.mark.parametrize("time_format", [None, "%d %d"])
def test_malformed_time_or_pattern_is_a_user_error(read_cells, time_format):
    table = read_cells(["0:1/02/2024 09:05", "13/02/2024 09:06"], time_format=time_format)
    with pytest.raises(UserError, match="--time-format"):
        read_timestamps(table, ["x"])
