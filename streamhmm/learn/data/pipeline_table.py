"""The steps that a pipeline takes on a table, whose rows are sent to it as messages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import UserError, quote_value
from streamhmm.common.timezones import load_zone, subtract_utc_offsets
from streamhmm.engine.spec.unfitted import UnfittedPipelineSpec
from streamhmm.hmm.features import Feature
from streamhmm.inputs.converters import ValueConverter
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.message import Message
from streamhmm.inputs.spec import FieldSpec, InputSpec
from streamhmm.learn.data.dataset import Dataset, build_recorded_dataset
from streamhmm.learn.data.recording import RecordedSteps, run_pipeline
from streamhmm.learn.data.row_order import order_rows
from streamhmm.learn.data.table_loader import clean_values, remove_non_readings
from streamhmm.tables import Table
from streamhmm.tables.home_assistant import HISTORY_COLUMNS, is_history_export, remove_hourly_means
from streamhmm.tables.long_format import find_long_columns, pivot_table
from streamhmm.tables.numbers import MISSING_VALUE_PATTERN, is_numeric, read_numbers
from streamhmm.tables.table import match_cells
from streamhmm.tables.timestamps import MIN_UNIX_SECONDS, resolve_time_columns

MAX_TICKS = 50_000_000
_BATCH_ROW_COUNT = 2048
_DEFAULT_STREAM = "table"


class _SignalSource(NamedTuple):
    """An input that can carry `signal`, and a name that the signal's column may have."""

    signal: Feature
    input_index: int
    field: FieldSpec
    column_name: str


class _Rows(NamedTuple):
    """The rows of a table, in chronological order."""

    table: Table
    times: FloatArray
    streams: list[str]


def list_column_names(spec: UnfittedPipelineSpec) -> list[str]:
    """Return every name that the column of one of the pipeline's signals may have."""
    return [
        source.column_name
        for signal in _get_signals(spec)
        for source in _list_sources(spec, signal)
    ]


def build_pipeline_dataset(
    table: Table,
    spec: UnfittedPipelineSpec,
    label_columns: Sequence[str],
    time_column: str | None,
    stream_column: str | None,
    timezone: str | None,
) -> Dataset:
    """Run `table` through the fields, clock and derived features of `spec`."""
    table = remove_non_readings(table)
    if stream_column is None and table.find_columns("stream"):
        stream_column = "stream"
    names = [*list_column_names(spec), *label_columns]
    long_columns = None
    if is_history_export(table):
        table = remove_hourly_means(table, names, spec.every)
        long_columns = HISTORY_COLUMNS
    elif table.dialect.long or not all(
        _find_source(table, spec, signal) for signal in _get_signals(spec)
    ):
        long_columns = find_long_columns(table, names)
    if long_columns:
        table = pivot_table(table, long_columns, names, time_column, stream_column)
    sources = [_require_source(table, spec, signal) for signal in _get_signals(spec)]
    table = clean_values(table, [source.column_name for source in sources])
    rows = _sort_rows(table, spec, time_column, stream_column, timezone)
    _check_tick_count(rows, spec.every)

    table_spec = spec.model_copy(update={"inputs": _build_inputs(spec, sources)})
    cells = [_read_cells(rows.table, source) for source in sources]
    steps = run_pipeline(table_spec, lambda: _generate_messages(spec, sources, rows, cells))
    for name in label_columns:
        labels = _join_labels(rows, steps, name, bool(spec.every), holds_labels=bool(long_columns))
        steps.columns[name] = labels
    if stream_column:
        steps.columns.setdefault(stream_column, np.array(steps.streams, object))
    if not steps.streams:
        raise UserError(f"{table.origin}: the rows produce no step; check the values and `every`")
    dataset = build_recorded_dataset(steps, table.origin, spec.every, time_column is not None)
    dialect = replace(dataset.table.dialect, time_format=table.dialect.time_format)
    return replace(
        dataset, table=replace(dataset.table, dialect=dialect), notes=list(rows.table.notes)
    )


def _get_signals(spec: UnfittedPipelineSpec) -> Sequence[Feature]:
    return spec.build_feature_graph(spec.build_features()).signals


def _list_sources(spec: UnfittedPipelineSpec, signal: Feature) -> list[_SignalSource]:
    """Return the candidates in order of preference: explicit fields first, and paths first."""
    sources = []
    for input_index, input_spec in enumerate(spec.inputs):
        field = input_spec.fields.get(signal.name, FieldSpec())
        if field is None or input_spec.value not in (None, signal.name):
            continue
        path = field.path or signal.name
        full_path = f"{input_spec.within}.{path}" if input_spec.within else path
        for name in dict.fromkeys([full_path, path, signal.name, path.rpartition(".")[-1] or path]):
            sources.append(_SignalSource(signal, input_index, field, name))
    return sorted(
        sources, key=lambda source: signal.name not in spec.inputs[source.input_index].named_signals
    )


def _find_source(table: Table, spec: UnfittedPipelineSpec, signal: Feature) -> _SignalSource | None:
    sources = _list_sources(spec, signal)
    return next((source for source in sources if table.find_columns(source.column_name)), None)


def _require_source(table: Table, spec: UnfittedPipelineSpec, signal: Feature) -> _SignalSource:
    if source := _find_source(table, spec, signal):
        return source
    names = list(dict.fromkeys(source.column_name for source in _list_sources(spec, signal)))
    raise UserError(
        f"{table.origin}: the pipeline's signal {quote_value(signal.name)} needs a column called "
        f"{' or '.join(map(quote_value, names))}; the columns are {quote_value(table.column_names)}"
    )


def _sort_rows(
    table: Table,
    spec: UnfittedPipelineSpec,
    time_column: str | None,
    stream_column: str | None,
    timezone: str | None,
) -> _Rows:
    device_times = [input_spec.time for input_spec in spec.inputs if input_spec.time]
    time_columns = resolve_time_columns(table, time_column, device_times)
    # The daemon reads a device's timestamps in its input's zone.
    timezone = timezone or next((source.zone for source in spec.inputs if source.time), None)
    order = order_rows(table, ",".join(time_columns) or None, stream_column)
    if order.times is None:
        raise UserError(f"{table.origin}: --config needs the time of each row; add --time")
    times = order.times.seconds
    if not order.times.is_utc and times.max() > MIN_UNIX_SECONDS:
        times = subtract_utc_offsets(times, load_zone(timezone) if timezone else None)
    chronological_order = times.argsort(kind="stable")
    table = table.take_rows(order.source_rows[chronological_order])
    for note in order.notes:
        table = table.add_note(note)
    if stream_column:
        streams = table.get_text(stream_column).to_pylist()
    elif len(spec.streams) == 1:
        streams = list(spec.streams) * len(table)
    else:
        streams = [spec.inputs[0].stream or _DEFAULT_STREAM] * len(table)
        is_calibrated = any(stream.scale or stream.offset for stream in spec.streams.values())
        if is_calibrated and streams[0] not in spec.streams:
            table = table.add_note("No stream's `scale` or `offset` was applied. Add --stream.")
    return _Rows(table, times[chronological_order], streams)


def _check_tick_count(rows: _Rows, tick_interval: float | None) -> None:
    duration = rows.times[-1] - rows.times[0]
    if tick_interval and duration / tick_interval * len(set(rows.streams)) > MAX_TICKS:
        raise UserError(
            f"{rows.table.origin}: the {duration:,.0f} s from line {rows.table.line_numbers[0]} to "
            f"line {rows.table.line_numbers[-1]} exceed the limit of {MAX_TICKS:,} ticks over all "
            "streams; correct these times, or split the table into several files"
        )


def _make_topic(spec: UnfittedPipelineSpec, input_index: int) -> str:
    """Inputs with the same topic receive one message, as in the daemon."""
    topics = [input_spec.topic for input_spec in spec.inputs]
    return f"table/{topics.index(topics[input_index])}"


def _build_inputs(spec: UnfittedPipelineSpec, sources: list[_SignalSource]) -> list[InputSpec]:
    """Return inputs with the conversions and timing of the pipeline's, for flat JSON payloads."""
    inputs = []
    for input_index in sorted({source.input_index for source in sources}):
        original = spec.inputs[input_index]
        fields: dict[str, FieldSpec | None] = {}
        for index, source in enumerate(sources):
            # A row has no quality beside each value, so a field's quality check does not apply.
            field = source.field.model_copy(update={"path": f"signal{index}", "quality": None})
            fields[source.signal.name] = field if source.input_index == input_index else None
        input_spec = InputSpec(
            topic=_make_topic(spec, input_index),
            stream_from=["stream"],
            time="time" if original.has_device_time else None,
        )
        timing = {key: getattr(original, key) for key in ("max_age", "event", "immediate")}
        inputs.append(input_spec.model_copy(update={"fields": fields, **timing}))
    return inputs


def _read_cells(table: Table, source: _SignalSource) -> list[Any]:
    """Return the payload values: UNSET for a blank cell, and None or NaN for a missing value."""
    name = source.column_name
    text = table.get_text(name)
    has_words = bool(source.field.map) or any(
        isinstance(code, str) for code in source.field.missing
    )
    if is_numeric(table, name) and not has_words:
        cells = read_numbers(table, name).astype(object)
    else:
        texts, codes = table.factorize_column(name)
        is_missing = match_cells(pa.array(texts), MISSING_VALUE_PATTERN)
        values = np.array(texts, object)
        values[is_missing & ~np.isin(values, list(source.field.map))] = None
        discards = DiscardLog()
        converter = ValueConverter(source.signal, source.field, discards)
        for code, value in enumerate(values):
            converter.convert_value(value)
            if discards.pop_rejection():
                cause = f"is not {source.signal.expected}"
                raise table.make_cell_error(int((codes == code).argmax()), name, cause)
        cells = values[codes]
    cells[match_cells(text, "")] = msgspec.UNSET
    return list(cells)


def _generate_messages(
    spec: UnfittedPipelineSpec, sources: list[_SignalSource], rows: _Rows, cells: list[list[Any]]
) -> Iterator[list[Message]]:
    cells_by_topic: dict[str, dict[str, list[Any]]] = {}
    for index, source in enumerate(sources):
        topic = _make_topic(spec, source.input_index)
        cells_by_topic.setdefault(topic, {})[f"signal{index}"] = cells[index]
    for start in range(0, len(rows.times), _BATCH_ROW_COUNT):
        messages = []
        for row, time in enumerate(rows.times[start : start + _BATCH_ROW_COUNT].tolist(), start):
            for topic, cells_by_key in cells_by_topic.items():
                values = {
                    key: column[row]
                    for key, column in cells_by_key.items()
                    if column[row] is not msgspec.UNSET
                }
                if values:
                    document = {"stream": rows.streams[row], "time": time, **values}
                    messages.append(Message(time, topic, msgspec.json.encode(document)))
        yield messages


def _join_labels(
    rows: _Rows, steps: RecordedSteps, name: str, has_ticks: bool, holds_labels: bool
) -> Any:
    """Return each step's label from the latest row of its stream that the step includes."""
    text = rows.table.get_text(name)
    labels = text.to_numpy(zero_copy_only=False)
    is_candidate = ~match_cells(text, "") | (not holds_labels)
    rows_by_stream = _group_indices(rows.streams)
    step_labels = np.full(len(steps.streams), "", object)
    for stream, step_indices in _group_indices(steps.streams).items():
        stream_rows = rows_by_stream[stream]
        stream_rows = stream_rows[is_candidate[stream_rows]]
        row_times = rows.times[stream_rows]
        step_times = steps.times[step_indices]
        if has_ticks:
            # A reading exactly on a tick belongs to the next tick.
            row_indices = row_times.searchsorted(step_times) - 1
        elif len(row_times) == len(step_times) and not holds_labels:
            row_indices = np.arange(len(step_times))  # Rows may share a timestamp.
        else:
            row_indices = row_times.searchsorted(step_times, side="right") - 1
        is_labelled = row_indices >= 0
        step_labels[step_indices[is_labelled]] = labels[stream_rows[row_indices[is_labelled]]]
    return step_labels


def _group_indices(streams: list[str]) -> dict[str, IntArray]:
    indices: dict[str, list[int]] = {}
    for index, stream in enumerate(streams):
        indices.setdefault(stream, []).append(index)
    return {stream: np.array(stream_indices) for stream, stream_indices in indices.items()}
