"""Reads each partition's owner, lag and errors from RabbitMQ, without writing to any stream."""

import asyncio
import time

import msgspec

from streamhmm.cluster import topology
from streamhmm.cluster.checkpoints import (
    RECENT_PROGRESS_COUNT,
    ProgressRecord,
    UnrecoverablePartitionError,
    merge_progress_records,
)
from streamhmm.cluster.lag import compute_lag, format_retention_gap
from streamhmm.cluster.rabbitmq.connection import RabbitConnection, RabbitUnavailableError
from streamhmm.cluster.rabbitmq.stream_client import read_chunk, read_last_records
from streamhmm.common.errors import UserError
from streamhmm.config.cluster import ClusterConfig

_CONNECTION_NAME = "streamhmm status"
_OWNER_TIMEOUT_SECONDS = 10


class PartitionStatus(msgspec.Struct, frozen=True, kw_only=True):
    """The encoded field names are the keys of `streamhmm cluster status --json`.

    The numbers are None if the partition's streams cannot be read.
    """

    partition_index: int = msgspec.field(name="partition")
    owner: str | None = None
    stream_count: int | None = msgspec.field(default=None, name="streams")
    entry_count: int | None = msgspec.field(default=None, name="entries")
    lag_entry_count: int | None = msgspec.field(default=None, name="lag_entries")
    lag_seconds: float | None = None
    snapshot_offset: int | None = msgspec.field(default=None, name="snapshot")
    replica_count: int | None = msgspec.field(default=None, name="replicas")
    error: str = msgspec.field(default="", name="trouble")


async def fetch_cluster_status(cluster: ClusterConfig) -> list[PartitionStatus]:
    with await RabbitConnection.connect_to_any_node(cluster, _CONNECTION_NAME) as connection:
        if not await topology.check_partition_count(connection, cluster):
            raise UserError(
                f"cluster.name is {cluster.name!r}, but RabbitMQ has no super stream with that "
                "name. Start an ingest to create it"
            )
    return await asyncio.gather(
        *(_fetch_partition_status(cluster, index) for index in range(cluster.partitions))
    )


async def fetch_progress(cluster: ClusterConfig, partition_index: int) -> ProgressRecord:
    """Unlike CheckpointStore.read_progress, this appends no marker."""
    stream_name = topology.get_progress_stream(cluster, partition_index).name
    connection = await RabbitConnection.connect_to_leader(cluster, stream_name, _CONNECTION_NAME)
    with connection:
        last_chunk = await read_chunk(connection, stream_name, "last")
        end_offset = last_chunk.end_offset if last_chunk else 0
        records = await read_last_records(
            connection, stream_name, end_offset, RECENT_PROGRESS_COUNT
        )
    return merge_progress_records(records)


async def _fetch_partition_status(cluster: ClusterConfig, partition_index: int) -> PartitionStatus:
    log_name = topology.get_log_stream(cluster, partition_index).name
    try:
        connection = await RabbitConnection.connect_to_leader(cluster, log_name, _CONNECTION_NAME)
        with connection:
            # Read the log's start first: a snapshot that covers it is then already in `progress`.
            first_chunk = await read_chunk(connection, log_name, 0)
            progress = await fetch_progress(cluster, partition_index)
            last_chunk = await read_chunk(connection, log_name, "last") if first_chunk else None
            replica_count = await connection.count_replicas(log_name)
    except (RabbitUnavailableError, UnrecoverablePartitionError) as error:
        return PartitionStatus(partition_index=partition_index, error=str(error))

    is_progress_recent = time.time() - progress.timestamp < _OWNER_TIMEOUT_SECONDS
    owner = progress.owner if progress.owner and is_progress_recent else None
    snapshot_offset = progress.snapshot.offset if progress.snapshot else 0
    if first_chunk and first_chunk.first_offset > snapshot_offset:
        gap_message = format_retention_gap(snapshot_offset, first_chunk.first_offset)
        error_message = progress.error or gap_message
    elif owner:
        error_message = progress.error
    else:
        error_message = "no worker is assigned to it. Start one with `streamhmm cluster work`"

    lag = compute_lag(progress, last_chunk)
    lag_seconds = lag.seconds
    if first_chunk and last_chunk and lag.entry_count and not progress.applied_timestamp:
        # The owner has applied no entry yet, so the lag spans the whole log.
        lag_seconds = last_chunk.timestamp - first_chunk.timestamp
    return PartitionStatus(
        partition_index=partition_index,
        owner=owner,
        stream_count=progress.stream_count,
        entry_count=last_chunk.end_offset if last_chunk else 0,
        lag_entry_count=lag.entry_count,
        lag_seconds=round(lag_seconds, 3),
        snapshot_offset=snapshot_offset,
        replica_count=replica_count,
        error=error_message,
    )
