"""Fixed limits on tables."""

from streamhmm.common.errors import UserError

MAX_TABLE_BYTES = 2**31 - 1
MAX_DECOMPRESSED_BYTES = 2**30
MAX_WORKBOOK_CELLS = 20_000_000
MAX_RESHAPED_CELLS = 200_000_000
MAX_COLUMNS = 10_000
DETECTION_BYTES = 2**20
"""The length of the prefix from which a file's format and layout are detected."""


def check_column_count(column_count: int, origin: str) -> None:
    if column_count > MAX_COLUMNS:
        raise UserError(
            f"{origin}: the table has {column_count:,} columns, "
            f"more than the limit of {MAX_COLUMNS:,}"
        )
