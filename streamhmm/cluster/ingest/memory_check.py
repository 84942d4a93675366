"""Refuses a configuration that the streams of a partition would not fit, before it is logged."""

import asyncio
from functools import partial

from streamhmm.cluster.rabbitmq.connection import RabbitUnavailableError
from streamhmm.cluster.rabbitmq.stream_client import retry_with_backoff
from streamhmm.cluster.status import fetch_progress
from streamhmm.config.loader import Config
from streamhmm.engine.memory_limit import MemoryUsage, check_memory_limits
from streamhmm.monitoring.event_counters import EventCounters


async def check_partition_memory(config: Config, counters: EventCounters) -> None:
    """Raise UserError if `config` exceeds `max_memory` for the streams that the workers report."""
    requests = [
        retry_with_backoff(
            partial(fetch_progress, config.cluster, partition_index),
            counters,
            retryable_errors=(RabbitUnavailableError,),
        )
        for partition_index in range(config.cluster.partitions)
    ]
    largest_usages: dict[str, MemoryUsage] = {}
    for progress in await asyncio.gather(*requests):
        for name, usage in progress.memory_usages.items():
            if name not in largest_usages or usage.stream_count > largest_usages[name].stream_count:
                largest_usages[name] = usage
    await asyncio.to_thread(check_memory_limits, config, largest_usages)
