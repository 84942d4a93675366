"""The HTTP server and the metrics that the ingest and the worker have in common."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily

from streamhmm.cluster.rabbitmq.connection import RabbitUnavailableError
from streamhmm.cluster.rabbitmq.stream_client import retry_with_backoff
from streamhmm.cluster.topology import ensure_streams
from streamhmm.monitoring.http_server import build_app, serve_http
from streamhmm.monitoring.metrics import build_gauge
from streamhmm.runtime.lifecycle import Service

log = logging.getLogger(__name__)

_EVENT_HELP_TEXTS = {
    "rabbitmq_errors": "Failed requests to a RabbitMQ stream.",
    "retained_repairs": "Stale retained messages that were republished.",
    "snapshots_refused": "Snapshots too large for cluster.snapshot_retention.",
    "losses_accepted": "Data losses that a partition skipped because of --accept-loss.",
}
"""Each key of EventCounters.event_counts here is also the name of its metric."""
_PROCESS_COLLECTOR = ProcessCollector(registry=None)


def collect_common_metrics(service: Service, is_connected: bool) -> Iterator[Metric]:
    for event, help_text in _EVENT_HELP_TEXTS.items():
        event_count = service.counters.event_counts[event]
        yield CounterMetricFamily(f"streamhmm_{event}", help_text, event_count)
    is_ready = not service.get_readiness_errors()
    yield build_gauge(
        "broker_connected", "1 while connected to the MQTT broker.", {"": is_connected}
    )
    yield build_gauge("ready", "1 while /readyz returns 200.", {"": is_ready})
    yield from _PROCESS_COLLECTOR.collect()


@asynccontextmanager
async def serve_cluster_service(service: Service) -> AsyncIterator[None]:
    """Start the HTTP server, and then wait until the cluster's streams exist in RabbitMQ."""
    config = service.config
    app = build_app(service.collect_metrics, service.get_readiness_errors)
    async with serve_http(app, config.http.listen, lambda: service.config.http.hosts) as address:
        log.info("metrics at http://%s/metrics", address)
        await retry_with_backoff(
            partial(ensure_streams, config.cluster),
            service.counters,
            retryable_errors=(RabbitUnavailableError,),
        )
        yield
