"""Renders per-stream series from arrays in the Prometheus text format.

prometheus-client allocates objects for each sample, which is too slow for 100,000 series.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import BoolArray
from streamhmm.inputs.stream_spec import StreamSpec

_LINES_PER_CHUNK = 4000


class SeriesValues(NamedTuple):
    """The values of one metric, which has C series for each of n streams."""

    values: NDArray[Any]
    """(n, C), or (n,) for a metric without labels other than those of the stream."""
    label_suffixes: list[str] | None = None
    """The additional labels of each of the C series, from `format_label_suffixes`."""
    stream_mask: BoolArray | None = None
    """The streams that have this metric, or None if all have it."""


class SeriesTable(NamedTuple):
    """The series of some streams of one pipeline."""

    pipeline: str
    streams: list[str]
    stream_specs: Mapping[str, StreamSpec]
    """The configured streams, which may have labels."""
    values_by_metric: dict[str, SeriesValues]


def _format_label(name: str, value: str) -> str:
    escaped_value = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'{name}="{escaped_value}"'


def format_label_suffixes(name: str, values: list[str]) -> list[str]:
    """Return `,name="value"` for each value."""
    return [f",{_format_label(name, value)}" for value in values]


def render_series(help_texts: Mapping[str, str], tables: list[SeriesTable]) -> Iterator[bytes]:
    """Yield the metrics in `help_texts`, in chunks that each take a few milliseconds at most."""
    labels_by_table: list[list[str]] = []
    for table in tables:
        stream_labels: list[str] = []
        for start in range(0, len(table.streams), _LINES_PER_CHUNK):
            streams = table.streams[start : start + _LINES_PER_CHUNK]
            stream_labels += _format_stream_labels(table, streams)
            yield b""  # lets the caller yield to the event loop
        labels_by_table.append(stream_labels)

    for metric, help_text in help_texts.items():
        full_name = f"streamhmm_{metric}"
        metric_type = "counter" if metric.endswith("_total") else "gauge"
        yield f"# HELP {full_name} {help_text}\n# TYPE {full_name} {metric_type}\n".encode()
        for table, stream_labels in zip(tables, labels_by_table, strict=True):
            if metric in table.values_by_metric:
                yield from _render_samples(full_name, stream_labels, table.values_by_metric[metric])


def _format_stream_labels(table: SeriesTable, streams: list[str]) -> list[str]:
    """Return the labels that all series of each stream have in common."""
    pipeline_label = _format_label("pipeline", table.pipeline)
    labels = [f"{pipeline_label},{_format_label('stream', stream)}" for stream in streams]
    if table.stream_specs:
        for index, stream in enumerate(streams):
            if stream in table.stream_specs:
                for name, value in table.stream_specs[stream].labels.items():
                    labels[index] += f",{_format_label(name, value)}"
    return labels


def _render_samples(metric: str, stream_labels: list[str], series: SeriesValues) -> Iterator[bytes]:
    values = series.values
    suffixes = series.label_suffixes
    if suffixes is None:
        values = values[:, np.newaxis]
        suffixes = [""]
    if values.dtype == bool:
        values = values.astype(np.int8)
    rows = np.arange(len(values))
    if series.stream_mask is not None:
        rows = rows[series.stream_mask]
    rows_per_chunk = _LINES_PER_CHUNK // (len(suffixes) + 1) + 1
    for start in range(0, len(rows), rows_per_chunk):
        chunk_rows = rows[start : start + rows_per_chunk]
        chunk_values = values[chunk_rows] + 0  # normalizes -0.0 to 0.0
        lines = [
            f"{metric}{{{stream_labels[row]}{suffix}}} {value}\n"
            for row, row_values in zip(chunk_rows.tolist(), chunk_values.tolist(), strict=True)
            for suffix, value in zip(suffixes, row_values, strict=True)
        ]
        yield "".join(lines).encode()
