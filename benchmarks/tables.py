"""CPU time to load each kind of table, at a usual size and at ten times that size.

    python -m benchmarks.tables

Loading covers everything before fitting: reading, reshaping, ordering and parsing the numbers.
Linear growth gives a ratio of 10.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamhmm.cli.data_loading import read_dataset
from streamhmm.cli.learn_options import DataOptions
from streamhmm.tables.numbers import read_numbers

USUAL_ROW_COUNT = 10_080  # One week, at one row per minute.
SIZE_FACTOR = 10
ROUND_COUNT = 3
PIPELINE = {
    "every": "1m",
    "inputs": [{"topic": "plant/{stream}"}],
    "derived": {"amps": {"mean": "amps"}},
}


class TableKind(NamedTuple):
    name: str
    file_name: str
    write: Callable[[pd.DataFrame, Path], None]
    file_count: int = 1
    uses_config: bool = False


def write_csv(frame, path):
    frame.to_csv(path, index=False)


def write_workbook(frame, path):
    frame.to_excel(path, index=False)


def write_short_rows(frame, path):
    path.write_text("time,amps,vib,serial\n" + frame.to_csv(index=False, header=False))


def write_units(frame, path):
    cells = [f"{amps} A" if amps > 4 else f"{1000 * amps:.0f} mA" for amps in frame["amps"]]
    write_csv(frame.assign(amps=cells), path)


def write_zone_names(frame, path):
    times = frame["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    write_csv(frame.assign(time=times.dt.strftime("%Y-%m-%d %H:%M:%S %Z")), path)


def write_missing_codes(frame, path):
    write_csv(frame.assign(amps=frame["amps"].mask(frame.index % 50 == 0, -9999)), path)


def write_long_table(frame, path):
    write_csv(frame.melt("time"), path)


def write_history(frame, path):
    history = frame.melt("time", var_name="entity_id", value_name="state")
    write_csv(history.rename(columns={"time": "last_changed"}), path)


TABLE_KINDS = [
    TableKind("CSV", "data.csv", write_csv),
    TableKind("gzip", "data.csv.gz", write_csv),
    TableKind("zip", "data.zip", write_csv),
    TableKind("workbook", "data.xlsx", write_workbook),
    TableKind("short rows", "data.csv", write_short_rows),
    TableKind("units in cells", "data.csv", write_units),
    TableKind("zone names", "data.csv", write_zone_names),
    TableKind("missing-value codes", "data.csv", write_missing_codes),
    TableKind("long table", "data.csv", write_long_table),
    TableKind("Home Assistant", "data.csv", write_history),
    TableKind("three files", "data.csv", write_csv, file_count=3),
    TableKind("with --config", "data.csv", write_csv, uses_config=True),
]


def generate_frame(row_count):
    generator = np.random.default_rng(0)
    levels = np.where(np.arange(row_count) // 30 % 2, 8, 1)
    return pd.DataFrame(
        {
            "time": pd.date_range("2025-03-10 09:00:20", periods=row_count, freq="min"),
            "amps": generator.normal(levels, 0.2).round(2),
            "vib": generator.normal(100, 1, row_count).round(2),
        }
    )


def measure_loading(kind, row_count, directory):
    """Return the lowest CPU time of several rounds, in seconds."""
    path = directory / kind.file_name
    kind.write(generate_frame(row_count), path)
    config = directory / "config.json"
    config.write_text(json.dumps({"pipelines": {"pump": PIPELINE}}))
    options = DataOptions(config=config if kind.uses_config else None)
    durations = []
    for _ in range(ROUND_COUNT):
        start_time = time.process_time()
        dataset = read_dataset([path] * kind.file_count, options, ["amps"])
        amps = read_numbers(dataset.table, "amps")
        durations.append(time.process_time() - start_time)
        assert abs(len(amps) - row_count * kind.file_count) <= 1
        assert abs(np.nanmean(amps) - 4.5) < 0.1
    return min(durations)


def main():
    large_row_count = SIZE_FACTOR * USUAL_ROW_COUNT
    print(f"| Table | {USUAL_ROW_COUNT:,} rows | {large_row_count:,} rows | Ratio |")
    print("|---|---:|---:|---:|")
    with TemporaryDirectory() as directory:
        for kind in TABLE_KINDS:
            usual_seconds = measure_loading(kind, USUAL_ROW_COUNT, Path(directory))
            large_seconds = measure_loading(kind, large_row_count, Path(directory))
            ratio = large_seconds / usual_seconds
            print(f"| {kind.name} | {usual_seconds:.3f} s | {large_seconds:.3f} s | {ratio:.1f} |")


if __name__ == "__main__":
    main()
