"""Process-level and per-pipeline Prometheus metrics. Gauges are computed at scrape time."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from prometheus_client import Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from streamhmm.common.errors import RejectReason
from streamhmm.engine.engine import Engine
from streamhmm.engine.query import PipelineStats, compute_pipeline_stats
from streamhmm.engine.results import WarningKind
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.monitoring.exposition import SeriesTable, render_series
from streamhmm.monitoring.stream_metrics import STREAM_METRICS, collect_stream_series

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class _CounterDefinition(NamedTuple):
    name: str
    help_text: str


class _DiagnosticGroup(NamedTuple):
    """A counter with one series per pipeline and diagnostic kind."""

    name: str
    help_text: str
    label: str
    kinds: list[str]


_DIAGNOSTIC_GROUPS = [
    _DiagnosticGroup(
        name="rejected",
        help_text="Messages rejected, in whole or in part.",
        label="reason",
        kinds=list(RejectReason),
    ),
    _DiagnosticGroup(
        name="duplicates",
        help_text="Duplicate readings dropped.",
        label="kind",
        kinds=[WarningKind.RETAINED, WarningKind.RETRY, WarningKind.REPEAT],
    ),
]
_WARNING_COUNTERS = {
    WarningKind.IMPOSSIBLE: _CounterDefinition(
        "impossible_readings", "Readings with zero likelihood in every reachable state."
    ),
    WarningKind.SEQUENCE_GAP: _CounterDefinition(
        "sequence_missed", "Messages lost, as detected by gaps in sequence numbers."
    ),
    WarningKind.SEQUENCE_RESTART: _CounterDefinition(
        "sequence_restarts", "Sequence numbers that did not increase."
    ),
    WarningKind.LATE_HISTORY: _CounterDefinition(
        "late_samples", "Samples from a gap that their stream had already stepped across."
    ),
    WarningKind.CLOCK_FAULT: _CounterDefinition(
        "clock_faults", "Timestamps that were implausible or went backward, and system clock jumps."
    ),
    WarningKind.FILTERED: _CounterDefinition("filtered", "Messages dropped by a `where` filter."),
    WarningKind.OUT_OF_RANGE: _CounterDefinition(
        "out_of_range", "Values dropped because they were outside their valid range."
    ),
    WarningKind.REPORTED_MISSING: _CounterDefinition(
        "reported_missing", "Messages that only marked a held value as missing."
    ),
    WarningKind.HISTORICAL: _CounterDefinition(
        "historical_values", "Sparkplug values skipped because they were marked as historical."
    ),
    WarningKind.MISSING_BIRTH: _CounterDefinition(
        "missing_births", "Sparkplug messages whose birth had not been received."
    ),
    WarningKind.REBIRTH_REQUEST: _CounterDefinition(
        "rebirth_requests", "Requests that a Sparkplug edge node repeat its births."
    ),
    WarningKind.FORGOTTEN: _CounterDefinition(
        "streams_forgotten", "Idle streams removed after forget_after."
    ),
}
# By key in EventCounters.event_counts.
_EVENT_COUNTERS = {
    "redelivered": _CounterDefinition(
        "redeliveries", "Messages redelivered by the broker and dropped as duplicates."
    ),
    "possibly_redelivered": _CounterDefinition(
        "possible_redeliveries", "Resent messages that were kept, although they may be duplicates."
    ),
    "session_lost": _CounterDefinition(
        "sessions_lost", "Connections on which the broker did not resume the MQTT session."
    ),
    "refused": _CounterDefinition("results_refused", "Published results rejected by the broker."),
    "command_failed": _CounterDefinition(
        "rebirth_failures", "Rebirth requests refused or not sent."
    ),
    "disk": _CounterDefinition("disk_errors", "Failed writes to the state directory."),
    "snapshots": _CounterDefinition("snapshots", "Snapshots written."),
    "reloads": _CounterDefinition("reloads", "Successful configuration reloads."),
    "reload_failures": _CounterDefinition(
        "reload_failures", "Configuration reloads rejected because of an invalid file."
    ),
}


def create_latency_histogram() -> Histogram:
    return Histogram(
        "streamhmm_latency_seconds",
        "Time from the arrival of a batch's first message until the broker has acknowledged "
        "all its results.",
        buckets=_LATENCY_BUCKETS,
        registry=None,
    )


def build_gauge(name: str, help_text: str, values: Mapping[str, float], label: str = "") -> Metric:
    """Build a gauge whose `values` are keyed by the value of `label`, or by "" without a label."""
    family = GaugeMetricFamily(f"streamhmm_{name}", help_text, labels=[label] if label else [])
    for label_value, value in values.items():
        family.add_metric([label_value] if label else [], value)
    return family


def _create_counter(name: str, help_text: str, labels: list[str]) -> CounterMetricFamily:
    return CounterMetricFamily(f"streamhmm_{name}", help_text, labels=labels)


def collect_counters(engine: Engine, counters: EventCounters) -> Iterator[Metric]:
    """Yield all counters. Zero series are included, or rate() would miss their first increase."""
    family = _create_counter("readings", "Readings accepted.", ["pipeline"])
    for pipeline in engine.pipelines:
        family.add_metric([pipeline], counters.reading_counts[pipeline])
    yield family

    for group in _DIAGNOSTIC_GROUPS:
        family = _create_counter(group.name, group.help_text, ["pipeline", group.label])
        for pipeline in engine.pipelines:
            for kind in group.kinds:
                count = counters.diagnostic_counts.get((pipeline, kind), 0)
                family.add_metric([pipeline, str(kind)], count)
        yield family

    for kind, definition in _WARNING_COUNTERS.items():
        family = _create_counter(definition.name, definition.help_text, ["pipeline"])
        for pipeline in engine.pipelines:
            family.add_metric([pipeline], counters.diagnostic_counts.get((pipeline, kind), 0))
        yield family

    for event, definition in _EVENT_COUNTERS.items():
        family = _create_counter(definition.name, definition.help_text, [])
        family.add_metric([], counters.event_counts[event])
        yield family


def _collect_pipeline_gauges(engine: Engine) -> list[Metric]:
    """Return the stream counts, which cover every stream regardless of `http.max_series`."""
    stats_by_pipeline = {
        name: compute_pipeline_stats(pipeline) for name, pipeline in engine.pipelines.items()
    }

    def build_total(name: str, help_text: str, get_count: Callable[[PipelineStats], int]) -> Metric:
        counts = {pipeline: get_count(stats) for pipeline, stats in stats_by_pipeline.items()}
        return build_gauge(name, help_text, counts, label="pipeline")

    def build_breakdown(
        name: str, help_text: str, label: str, get_counts: Callable[[PipelineStats], dict[str, int]]
    ) -> Metric:
        family = GaugeMetricFamily(f"streamhmm_{name}", help_text, labels=["pipeline", label])
        for pipeline, stats in stats_by_pipeline.items():
            for label_value, count in get_counts(stats).items():
                family.add_metric([pipeline, label_value], count)
        return family

    return [
        build_total("streams", "Number of streams.", lambda stats: stats.stream_count),
        build_total("streams_limit", "Maximum number of streams.", lambda stats: stats.max_streams),
        build_total("streams_stale", "Number of stale streams.", lambda stats: stats.stale_count),
        build_total(
            "streams_misfit",
            "Number of streams that the model does not fit.",
            lambda stats: stats.misfit_count,
        ),
        build_breakdown(
            "streams_in_state",
            "Number of streams by most probable state.",
            "state",
            lambda stats: stats.counts_by_state,
        ),
        build_breakdown(
            "streams_firing",
            "Number of streams on which the alert is firing.",
            "alert",
            lambda stats: stats.counts_by_alert,
        ),
    ]


@dataclass
class MetricsSnapshot:
    """The values of all metrics at one time. The engine keeps running while they are rendered."""

    families: list[Metric]
    series_tables: list[SeriesTable]
    """The per-stream series."""

    @classmethod
    def from_engine(cls, engine: Engine, families: list[Metric], max_series: int) -> Self:
        """Add the engine's gauges and at most `max_series` per-stream series to `families`."""
        stream_series = collect_stream_series(engine, max_series)
        unexported_gauge = build_gauge(
            "streams_unexported",
            "Number of streams without per-stream series because of http.max_series.",
            stream_series.unexported_counts,
            label="pipeline",
        )
        return cls(
            families=[*families, *_collect_pipeline_gauges(engine), unexported_gauge],
            series_tables=stream_series.tables,
        )

    def collect(self) -> list[Metric]:
        """Implement the Collector interface of prometheus-client, without per-stream series."""
        return self.families

    async def render_text(self) -> bytes:
        """Render the Prometheus text format, yielding to the event loop between chunks."""
        chunks = [generate_latest(self)]
        for chunk in render_series(STREAM_METRICS, self.series_tables):
            chunks.append(chunk)
            await asyncio.sleep(0)
        return b"".join(chunks)
