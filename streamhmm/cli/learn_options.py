"""The groups of options that `fit`, `evaluate` and `decode` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


def make_option(metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read DATA."""

    time: Annotated[
        str | None,
        make_option(
            "COLUMN",
            "The timestamp column, or DATE,TIME for two columns. With it, fit learns a "
            "continuous-time model.",
        ),
    ] = None
    stream: Annotated[
        str | None, make_option("COLUMN", "The column that identifies each row's sequence.")
    ] = None
    config: Annotated[
        Path | None, make_option("FILE", "Pass DATA through this configuration's pipeline.")
    ] = None
    pipeline: Annotated[
        str | None, make_option("NAME", "The pipeline to use, if --config has several.")
    ] = None
    every: Annotated[
        str | None,
        make_option("DURATION", "The resampling period of a Home Assistant export. Default: 1m."),
    ] = None
    columns: Annotated[
        str | None, make_option("A,B", "The column names of a table without a header.")
    ] = None
    separator: Annotated[str | None, make_option("CHAR", "The cell separator.")] = None
    decimal: Annotated[str | None, make_option("CHAR", "The decimal mark: . or ,")] = None
    time_format: Annotated[
        str | None,
        make_option("FORMAT", "day-first, month-first, s, ms, us, ns, days, or a pattern with %."),
    ] = None
    timezone: Annotated[
        str | None,
        make_option("ZONE", "The time zone of timestamps without one. Default: the local zone."),
    ] = None
    missing: Annotated[
        list[str] | None,
        make_option(
            "CODE", "A code for a missing value, such as -9999. Repeatable. Default: detect codes."
        ),
    ] = None
    long: Annotated[
        str | None,
        make_option("NAME,VALUE", "The tag and value columns of a table with one row per tag."),
    ] = None
    sheet: Annotated[str | None, make_option("NAME", "The sheet of a workbook.")] = None


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """Where the true states are."""

    label: Annotated[
        str | None, make_option("COLUMN", "The column of true states. Cells may be blank.")
    ] = None
    labels: Annotated[
        Path | None, make_option("FILE", "A table of labelled intervals: start, end and label.")
    ] = None
    otherwise: Annotated[str | None, make_option("STATE", "The label of unlabelled steps.")] = None

    @property
    def data_columns(self) -> list[str]:
        """The columns of DATA that hold labels."""
        return [self.label] if self.label and not self.labels else []
