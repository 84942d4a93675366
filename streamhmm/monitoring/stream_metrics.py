"""The per-stream metrics, and which streams are exported within `http.max_series`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import IntArray
from streamhmm.engine import query
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.monitoring.exposition import SeriesTable, SeriesValues, format_label_suffixes

MAX_EXTRA_FIRING_SERIES = 100_000
"""The limit on `alert_firing` series of streams that are otherwise not exported."""

STREAM_METRICS = {
    "state": "1 for the most probable state, and 0 for the other states.",
    "state_probability": "Posterior probability of the state.",
    "forecast_probability": "Predicted probability of the state at the forecast horizon.",
    "transitions_total": "Changes of the most probable state, by destination state.",
    "state_seconds_total": "Time spent in the state. Stale time and downtime count as unknown.",
    "alert_firing": "1 while the alert is firing.",
    "alert_probability": "Probability that the alert compares with its threshold.",
    "last_reading_timestamp_seconds": "Arrival time of the last reading, in Unix seconds.",
    "stale": "1 while the stream is stale.",
    "misfit": "1 while the model does not fit the stream.",
    "surprise": "Moving average of the expected minus the observed log-likelihood, per feature.",
}
"""The help text of each metric."""


class StreamSeries(NamedTuple):
    tables: list[SeriesTable]
    unexported_counts: dict[str, int]
    """By pipeline name: the number of streams that exceed `http.max_series`."""


def count_series_per_stream(pipeline: Pipeline) -> int:
    """Return the number of series that `_build_table` creates for one stream."""
    state_count = len(pipeline.model.states)
    horizon_count = len(pipeline.horizon_keys)
    alert_count = len(pipeline.spec.alerts)
    return state_count * (4 + horizon_count) + 2 * alert_count + 5


def collect_stream_series(engine: Engine, max_series: int) -> StreamSeries:
    """Copy the values of at most `max_series` series, and of the other streams' firing alerts."""
    # Each pipeline gets an equal quota. The smallest go first, so that the larger ones get the
    # unused remainder.
    pipelines = sorted(
        engine.pipelines.values(),
        key=lambda pipeline: query.count_streams(pipeline) * count_series_per_stream(pipeline),
    )
    result = StreamSeries(tables=[], unexported_counts={})
    remaining_quota = max_series
    for index, pipeline in enumerate(pipelines):
        quota = remaining_quota // (len(pipelines) - index)
        series_per_stream = count_series_per_stream(pipeline)
        slots = _select_exported_slots(pipeline, max_count=quota // series_per_stream)
        remaining_quota -= len(slots) * series_per_stream
        result.unexported_counts[pipeline.name] = query.count_streams(pipeline) - len(slots)
        result.tables.append(_build_table(pipeline, slots, engine.clock))
        firing_quota = MAX_EXTRA_FIRING_SERIES // len(pipelines)
        result.tables.extend(_build_firing_tables(pipeline, slots, firing_quota))
    return result


def _select_exported_slots(pipeline: Pipeline, max_count: int) -> IntArray:
    """Prefer configured streams, so that many unexpected stream names cannot displace them."""
    configured_slots = query.get_configured_slots(pipeline, max_count)
    first_slots = query.select_slots(pipeline)[:max_count]
    other_slots = np.setdiff1d(first_slots, configured_slots, assume_unique=True)
    return np.concatenate([configured_slots, other_slots])[:max_count]


def _build_table(pipeline: Pipeline, slots: IntArray, now: float) -> SeriesTable:
    statuses = query.get_stream_statuses(pipeline, slots, now)
    states = list(pipeline.model.states)
    state_labels = format_label_suffixes("state", states)
    time_labels = format_label_suffixes("state", query.get_state_seconds_keys(pipeline))
    alert_labels = format_label_suffixes("alert", list(pipeline.spec.alerts))
    forecast_labels = [
        state_label + horizon_label
        for horizon_label in format_label_suffixes("horizon", pipeline.horizon_keys)
        for state_label in state_labels
    ]
    forecasts = statuses.forecasts.reshape(len(slots), len(forecast_labels))
    is_current_state = statuses.state_indices[:, np.newaxis] == np.arange(len(states))
    has_steps = statuses.step_counts > 0
    values_by_metric = {
        "state": SeriesValues(is_current_state, state_labels, has_steps),
        "state_probability": SeriesValues(statuses.posteriors.round(6), state_labels, has_steps),
        "forecast_probability": SeriesValues(forecasts.round(6), forecast_labels, has_steps),
        "transitions_total": SeriesValues(statuses.transition_counts, state_labels),
        "state_seconds_total": SeriesValues(statuses.state_seconds.round(3), time_labels),
        "alert_firing": SeriesValues(statuses.is_firing, alert_labels),
        "alert_probability": SeriesValues(
            statuses.alert_probabilities.round(6), alert_labels, has_steps
        ),
        "last_reading_timestamp_seconds": SeriesValues(
            statuses.last_reading_times, stream_mask=statuses.has_readings
        ),
        "stale": SeriesValues(statuses.is_stale),
        "misfit": SeriesValues(statuses.is_misfit),
        "surprise": SeriesValues(statuses.surprises.round(3), stream_mask=has_steps),
    }
    return SeriesTable(pipeline.name, statuses.names, pipeline.spec.streams, values_by_metric)


def _build_firing_tables(
    pipeline: Pipeline, exported_slots: IntArray, max_series: int
) -> Iterator[SeriesTable]:
    """Yield `alert_firing` for the firing alerts of the streams outside `exported_slots`."""
    remaining_quota = max_series
    for alert, firing_slots in query.find_firing_slots(pipeline).items():
        is_exported = np.isin(firing_slots, exported_slots, kind="table")
        slots = firing_slots[~is_exported][:remaining_quota]
        remaining_quota -= len(slots)
        values = SeriesValues(
            np.ones((len(slots), 1), bool), format_label_suffixes("alert", [alert])
        )
        yield SeriesTable(
            pipeline=pipeline.name,
            streams=query.get_stream_names(pipeline, slots),
            stream_specs=pipeline.spec.streams,
            values_by_metric={"alert_firing": values},
        )
