"""A worker's metrics: the engine's, summed over its partitions, and the per-partition gauges."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from streamhmm.cluster.worker.context import WorkerContext
from streamhmm.cluster.worker.partition_consumer import PartitionConsumer
from streamhmm.engine.engine import Engine
from streamhmm.monitoring.metrics import MetricsSnapshot, build_gauge, collect_counters

_LabelPairs = tuple[tuple[str, str], ...]


def collect_worker_metrics(
    context: WorkerContext, consumers: list[PartitionConsumer], service_families: list[Metric]
) -> MetricsSnapshot:
    engines = [consumer.partition.engine for consumer in consumers]
    max_series_per_engine = context.config.http.max_series // max(len(engines), 1)
    snapshots = [
        MetricsSnapshot.from_engine(engine, [], max_series_per_engine) for engine in engines
    ]
    # The counters are labelled by pipeline, and a partition that is still restoring has none.
    reference_engine = max(engines, key=lambda engine: len(engine.pipelines), default=Engine())
    families = [
        *service_families,
        *collect_counters(reference_engine, context.counters),
        *_sum_gauges(family for snapshot in snapshots for family in snapshot.families),
        *_collect_partition_gauges(context, consumers),
    ]
    series_tables = [table for snapshot in snapshots for table in snapshot.series_tables]
    return MetricsSnapshot(families, series_tables)


def _sum_gauges(gauges: Iterable[Metric]) -> Iterator[Metric]:
    """Merge gauges with the same name, adding the samples that have the same labels."""
    help_texts: dict[str, str] = {}
    totals_by_name: dict[str, Counter[_LabelPairs]] = {}
    for gauge in gauges:
        help_texts[gauge.name] = gauge.documentation
        totals = totals_by_name.setdefault(gauge.name, Counter())
        for sample in gauge.samples:
            totals[tuple(sample.labels.items())] += int(sample.value)
    for name, totals in totals_by_name.items():
        merged_gauge = Metric(name, help_texts[name], "gauge")
        for label_pairs, total in totals.items():
            merged_gauge.add_sample(name, dict(label_pairs), total)
        yield merged_gauge


def _collect_partition_gauges(
    context: WorkerContext, consumers: list[PartitionConsumer]
) -> Iterator[Metric]:
    def build_partition_gauge(
        name: str, help_text: str, get_value: Callable[[PartitionConsumer], float]
    ) -> Metric:
        values = {str(consumer.partition_index): get_value(consumer) for consumer in consumers}
        return build_gauge(name, help_text, values, label="partition")

    partition_count = context.config.cluster.partitions
    yield build_gauge("partitions", "Number of partitions in the cluster.", {"": partition_count})
    owner_gauge = GaugeMetricFamily(
        "streamhmm_partition_owner",
        "1 for each partition that is assigned to this worker.",
        labels=["partition", "worker"],
    )
    for consumer in consumers:
        owner_gauge.add_metric([str(consumer.partition_index), context.worker_name], 1)
    yield owner_gauge
    yield build_partition_gauge(
        "partition_lag_entries",
        "Number of log entries that the partition's owner has not applied.",
        lambda consumer: consumer.lag.entry_count,
    )
    yield build_partition_gauge(
        "partition_lag_seconds",
        "Seconds between the last applied entry and the last entry of the log.",
        lambda consumer: consumer.lag.seconds,
    )
    yield build_partition_gauge(
        "partition_trouble",
        "1 if the partition has stopped, or its snapshot is too large for snapshot_retention.",
        lambda consumer: consumer.has_error,
    )
