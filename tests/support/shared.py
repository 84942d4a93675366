"""Paths of the repository, and of the public data sets in ../shared/data."""

import csv
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]


def get_data_file(name):
    path = REPOSITORY_ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public data file ../shared/data/{name}")
    return path


def read_occupancy_rows(name):
    """Return the rows as dicts. Each line starts with an R row name that has no header."""
    with get_data_file(f"occupancy/{name}").open(newline="") as file:
        header, *rows = csv.reader(file)
    return [dict(zip(header, values, strict=True)) for _row_name, *values in rows]
