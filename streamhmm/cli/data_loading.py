"""Input and output that `fit`, `evaluate` and `decode` share."""

import codecs
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from streamhmm.cli.learn_options import DataOptions
from streamhmm.cli.name_lists import list_possible_names, split_names
from streamhmm.common.durations import Duration
from streamhmm.common.errors import UserError, quote_value
from streamhmm.common.files import open_seekable
from streamhmm.learn.data.dataset import (
    Dataset,
    build_recorded_dataset,
    concatenate_datasets,
    load_dataset,
)
from streamhmm.learn.data.table_loader import build_dialect
from streamhmm.tables import Dialect, Table, read_table
from streamhmm.tables.limits import DETECTION_BYTES
from streamhmm.tables.readers import read_table_file
from streamhmm.tables.table import normalize_name, to_text
from streamhmm.tables.timestamps import DAY_FIRST_BY_DATE_ORDER, SECONDS_PER_UNIT

log = logging.getLogger(__name__)

_TIME_FORMATS = (*DAY_FIRST_BY_DATE_ORDER, *SECONDS_PER_UNIT)
_TAG_SAMPLE_SIZE = 200


class TrainingData(NamedTuple):
    dataset: Dataset
    features: list[str]


def read_dataset(
    paths: Sequence[Path],
    options: DataOptions,
    features: Sequence[str],
    label_columns: Sequence[str] = (),
) -> Dataset:
    column_names = [*features, *label_columns]
    if not options.config:
        return _load_tables(_read_tables(paths, options, column_names), options, column_names)
    if options.every:
        raise UserError("--every conflicts with --config, whose pipeline sets the clock")
    datasets = [
        _read_with_pipeline(path, options.config, options, features, label_columns)
        for path in paths
    ]
    return concatenate_datasets(datasets, column_names)


def read_training_data(
    paths: Sequence[Path],
    options: DataOptions,
    feature_arguments: Sequence[str],
    label_columns: Sequence[str],
) -> TrainingData:
    """Read the data, whose column names determine which commas separate `feature_arguments`."""
    if options.config:
        features = split_names(feature_arguments, is_name=lambda _: False)
        return TrainingData(read_dataset(paths, options, features, label_columns), features)
    tables = _read_tables(paths, options, [*list_possible_names(feature_arguments), *label_columns])
    # In a long table, the names are in the cells.
    first_cells = [to_text(column[:_TAG_SAMPLE_SIZE]).to_pylist() for column in tables[0].columns]
    known_names = set(map(normalize_name, chain(tables[0].column_names, *first_cells)))
    features = split_names(feature_arguments, lambda text: normalize_name(text) in known_names)
    return TrainingData(_load_tables(tables, options, [*features, *label_columns]), features)


def print_report(report: object) -> None:
    """Print `report`, escaping characters that the terminal's encoding lacks."""
    print(str(report).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def log_notes(dataset: Dataset) -> None:
    for note in dataset.notes:
        log.warning("%s", note)


def check_output_path(output: Path, *inputs: Path | None) -> None:
    """Reject an unusable output path before a long computation starts."""
    if not output.parent.is_dir():
        raise UserError(f"{output}: the directory {output.parent} does not exist")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"{output}: the output is also an input, and would be overwritten")


def _read_tables(
    paths: Sequence[Path], options: DataOptions, column_names: Sequence[str]
) -> list[Table]:
    expected_columns = [*column_names, *filter(None, [options.time, options.stream])]
    return [read_table(path, _parse_dialect(options), expected_columns) for path in paths]


def _load_tables(tables: list[Table], options: DataOptions, column_names: Sequence[str]) -> Dataset:
    for table in tables:
        is_recording = {"time", "topic", "payload"} <= set(table.column_names)
        if is_recording and not options.long and not all(map(table.find_columns, column_names)):
            raise UserError(
                f"{table.origin}: the file is a recording; add --config to define how its "
                "messages are parsed"
            )
    tick_interval = _parse_tick_interval(options)
    return load_dataset(tables, column_names, options.time, options.stream, tick_interval)


def _read_with_pipeline(
    path: Path,
    config: Path,
    options: DataOptions,
    features: Sequence[str],
    label_columns: Sequence[str],
) -> Dataset:
    from streamhmm.config.unfitted import load_unfitted_pipeline
    from streamhmm.learn.data.pipeline_table import build_pipeline_dataset, list_column_names
    from streamhmm.learn.data.recording import extract_steps

    with open_seekable(path) as file:
        if _is_recording(file):
            if options.stream not in (None, "stream"):
                raise UserError("--stream conflicts with --config, whose topics name the streams")
            spec = load_unfitted_pipeline(config, options.pipeline, [*features, *label_columns])
            recorded = extract_steps(spec, file, str(path))
            return build_recorded_dataset(
                recorded, str(path), spec.every, is_continuous_time=options.time is not None
            )
        spec = load_unfitted_pipeline(config, options.pipeline, features)
        expected_columns = [*list_column_names(spec), *label_columns]
        table = read_table_file(file, str(path), _parse_dialect(options), expected_columns)
    return build_pipeline_dataset(
        table, spec, label_columns, options.time, options.stream, options.timezone
    )


def _is_recording(file: BinaryIO) -> bool:
    prefix = file.read(DETECTION_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    file.seek(0)
    first_line = prefix.partition(b"\n")[0]
    return first_line.startswith(b"{") and b'"payload"' in first_line


def _parse_tick_interval(options: DataOptions) -> float | None:
    try:
        return TypeAdapter(Duration).validate_python(options.every) if options.every else None
    except ValidationError:
        raise UserError(
            f"--every: {quote_value(options.every)} is not a duration such as 30s"
        ) from None


def _parse_dialect(options: DataOptions) -> Dialect:
    separator = "\t" if options.separator in ("tab", r"\t") else options.separator
    if separator is not None and (
        len(separator) != 1 or not separator.isascii() or separator in '"\r\n'
    ):
        raise UserError(f"--separator must be one character or `tab`, not {quote_value(separator)}")
    if options.decimal not in (None, ".", ","):
        raise UserError(f"--decimal must be . or , and not {quote_value(options.decimal)}")
    if options.time_format not in (None, *_TIME_FORMATS) and "%" not in str(options.time_format):
        raise UserError(f"--time-format must be {', '.join(_TIME_FORMATS)}, or a pattern with %")
    columns = tuple(name.strip() for name in options.columns.split(",")) if options.columns else ()
    long_columns = [name.strip() for name in options.long.split(",")] if options.long else None
    return replace(
        build_dialect(options.missing, long_columns),
        separator=separator,
        decimal=options.decimal,
        columns=columns,
        time_format=options.time_format,
        sheet=options.sheet,
    )
