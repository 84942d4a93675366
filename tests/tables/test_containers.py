"""Archives and workbooks."""

import gzip
import zipfile

import openpyxl
import pytest

from streamhmm.common.errors import UserError
from streamhmm.tables import Dialect, archives, read_table


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_formula_without_a_stored_result_stays_text(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", data=[["w", "note"], [1.5, "=1+1"]])
    assert read_table(path).get_text("note").to_pylist() == ["=1+1"]


def test_sheet_option_selects_among_similar_sheets(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", may=[["w"], [1]], june=[["w"], [2]])
    with pytest.raises(UserError, match=r"--sheet .*may.*june"):
        read_table(path, expected_columns=["w"])
    assert read_table(path, Dialect(sheet="June")).get_text("w").to_pylist() == ["2"]


def test_sparse_sheet_beyond_the_cell_limit_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "w"
    workbook.active["XFD5000"] = 1
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="limit of 20,000,000 cells"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize("file_name", ["a.gz", "a.zip", "a.xlsx"])
def test_content_beyond_the_size_limit_is_rejected(tmp_path, monkeypatch, file_name):
    monkeypatch.setattr(archives, "MAX_DECOMPRESSED_BYTES", 1000)
    content = b"w\n" + b"1\n" * 1000
    if file_name.endswith(".gz"):
        (tmp_path / file_name).write_bytes(gzip.compress(content))
    else:
        with zipfile.ZipFile(tmp_path / file_name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", content)
    with pytest.raises(UserError, match="decompressed content is larger"):
        read_table(tmp_path / file_name)


@pytest.mark.parametrize("file_name", ["a.gz", "a.zip", "a.xlsx"])
def test_truncated_file_is_rejected(tmp_path, file_name):
    (tmp_path / file_name).write_bytes(gzip.compress(b"w\n1\n")[:-9])
    with pytest.raises(UserError, match="cannot read"):
        read_table(tmp_path / file_name)


def test_archive_of_several_files_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("may.csv", "w\n1\n")
        archive.writestr("june.csv", "w\n2\n")
    with pytest.raises(UserError, match=r"may\.csv.*june\.csv"):
        read_table(tmp_path / "a.zip")
