"""Formatting of numbers and tables for the reports."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_UNLIMITED_WIDTH = 10**6


def format_percent(fraction: float) -> str:
    return "<0.01%" if 0 < fraction < 0.00005 else f"{fraction:.2%}"


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_column_count: int = 1
) -> str:
    """The first `text_column_count` columns are left-aligned, and the others right-aligned."""
    # Text objects keep rich from reading a state's name as markup.
    columns = [
        Column(Text(title), justify="left" if index < text_column_count else "right")
        for index, title in enumerate(header)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    output = io.StringIO()
    Console(file=output, width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(
        table
    )
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
