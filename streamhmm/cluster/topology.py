"""The assignment of streams to partitions, and the cluster's RabbitMQ streams.

The partition function and the RabbitMQ stream names are part of the stored format.
"""

import asyncio
import logging
from zlib import crc32

from streamhmm.cluster.rabbitmq.connection import RabbitConfigError, RabbitConnection
from streamhmm.cluster.rabbitmq.stream_definition import StreamDefinition
from streamhmm.config.cluster import ClusterConfig
from streamhmm.engine.stream_table import StreamPredicate

log = logging.getLogger(__name__)

_METADATA_RETENTION_BYTES = 16 * 2**20
_PARTITION_POLL_COUNT = 10
_PARTITION_POLL_INTERVAL_SECONDS = 0.5


def compute_partition_index(stream_name: str, partition_count: int) -> int:
    return crc32(stream_name.encode(errors="replace")) % partition_count


def build_ownership_predicate(partition_index: int, partition_count: int) -> StreamPredicate:
    def owns_stream(stream_name: str) -> bool:
        return compute_partition_index(stream_name, partition_count) == partition_index

    return owns_stream


def get_log_stream(cluster: ClusterConfig, partition_index: int) -> StreamDefinition:
    name = f"{cluster.name}-{partition_index}"
    return StreamDefinition(cluster, name, retention_bytes=int(cluster.log_retention))


def get_snapshot_stream(cluster: ClusterConfig, partition_index: int) -> StreamDefinition:
    name = f"{cluster.name}-{partition_index}.snapshots"
    return StreamDefinition(cluster, name, retention_bytes=int(cluster.snapshot_retention))


def get_progress_stream(cluster: ClusterConfig, partition_index: int) -> StreamDefinition:
    name = f"{cluster.name}-{partition_index}.progress"
    return StreamDefinition(cluster, name, retention_bytes=_METADATA_RETENTION_BYTES)


def get_sequence_stream(cluster: ClusterConfig, ingest_name: str) -> StreamDefinition:
    name = f"{cluster.name}.ingest.{ingest_name}"
    return StreamDefinition(cluster, name, retention_bytes=_METADATA_RETENTION_BYTES)


async def check_partition_count(connection: RabbitConnection, cluster: ClusterConfig) -> bool:
    """Return whether the super stream exists. Raise if it has another partition count."""
    for _ in range(_PARTITION_POLL_COUNT):
        partition_count = await connection.count_partitions(cluster.name)
        if not 0 < partition_count < cluster.partitions:
            break
        # Another process may still be creating the partitions.
        await asyncio.sleep(_PARTITION_POLL_INTERVAL_SECONDS)
    if partition_count not in (0, cluster.partitions):
        raise RabbitConfigError(
            f"cluster.partitions is {cluster.partitions}, but super stream '{cluster.name}' has "
            f"{partition_count} partitions. Set it to {partition_count}, or change cluster.name"
        )
    return partition_count > 0


async def ensure_streams(cluster: ClusterConfig) -> None:
    """Create those RabbitMQ streams of `cluster` that do not exist."""
    first_log = get_log_stream(cluster, 0)
    streams = [get_sequence_stream(cluster, name) for name in cluster.ingest_names]
    for partition_index in range(cluster.partitions):
        streams.append(get_snapshot_stream(cluster, partition_index))
        streams.append(get_progress_stream(cluster, partition_index))

    with await RabbitConnection.connect_to_any_node(cluster, "streamhmm setup") as connection:
        if not await check_partition_count(connection, cluster):
            await connection.ensure_stream(cluster.name, first_log.arguments, cluster.partitions)
            await check_partition_count(connection, cluster)
        for stream in streams:
            await connection.ensure_stream(stream.name, stream.arguments)
        replica_count = await connection.count_replicas(first_log.name)
    # RabbitMQ creates fewer replicas if it lacks nodes, and adds none when a node joins.
    if replica_count < cluster.replicas:
        log.warning(
            "only %d of the %d `cluster.replicas` are running, so a node failure may stop the "
            "cluster or lose readings",
            replica_count,
            cluster.replicas,
        )
