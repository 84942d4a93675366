"""Reading of tabular files: CSV and other delimited text, workbooks, Parquet and JSON Lines."""

from streamhmm.tables.readers import read_table
from streamhmm.tables.table import Dialect, Table

__all__ = ["Dialect", "Table", "read_table"]
