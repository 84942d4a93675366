"""Importing a single daemon's state directory into the partitions of a new cluster."""

import asyncio
from contextlib import ExitStack

from streamhmm.cluster import topology
from streamhmm.cluster.checkpoints import CheckpointStore, ProgressRecord
from streamhmm.cluster.entries import encode_record
from streamhmm.cluster.ingest.sequence_log import SequenceLog
from streamhmm.cluster.partition_state import IngestState, PartitionSnapshot, PartitionState
from streamhmm.cluster.rabbitmq.connection import RabbitConnection
from streamhmm.cluster.rabbitmq.stream_client import StreamClient, read_chunk
from streamhmm.common.errors import UserError
from streamhmm.config.cluster import ClusterConfig
from streamhmm.config.loader import Config
from streamhmm.daemon.state import DaemonState
from streamhmm.daemon.state_directory import StateDirectory
from streamhmm.engine.engine import Engine
from streamhmm.engine.query import count_streams
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.snapshot import capture_full_snapshot
from streamhmm.engine.stream_table import StreamPredicate
from streamhmm.monitoring.event_counters import EventCounters

_CONNECTION_NAME = "streamhmm import"


def capture_partition_snapshot(
    engine: Engine, owns_stream: StreamPredicate, partition_state: PartitionState
) -> PartitionSnapshot:
    """Return a snapshot with the streams of `engine` that satisfy `owns_stream`."""
    snapshot = capture_full_snapshot(engine, owns_stream)
    return PartitionSnapshot(state=partition_state, engine=snapshot.header, blocks=snapshot.blocks)


async def import_state_directory(config: Config) -> dict[str, int]:
    """Return the stream count of each pipeline. An interrupted import can be repeated."""
    cluster = config.cluster
    path = config.state_dir
    if not (path.is_dir() and any(path.iterdir())):
        raise UserError(f"{path}: there is no state directory to import")
    if cluster.ingests:
        raise UserError(
            "cluster.ingests: must not be set during an import, because a single ingest takes over "
            "the daemon's MQTT session. Remove it, and add it again after the import"
        )
    with StateDirectory(path) as directory:
        state = _recover_confirmed_state(directory)
        await topology.ensure_streams(cluster)
        partition_indexes = range(cluster.partitions)
        usage_checks = [_is_partition_used(cluster, index) for index in partition_indexes]
        if any(await asyncio.gather(*usage_checks)):
            raise UserError(
                f"cluster {cluster.name} has been used, and an import would overwrite its state. "
                "Import before any ingest or worker starts, or set a new `cluster.name`"
            )
        partition_state = await _transfer_mqtt_session(cluster, directory.client_id, state)
        for index in partition_indexes:
            owns_stream = topology.build_ownership_predicate(index, cluster.partitions)
            snapshot = capture_partition_snapshot(state.engine, owns_stream, partition_state)
            await _write_initial_snapshot(cluster, index, snapshot)
    pipelines = state.engine.inactive_pipelines | state.engine.pipelines
    return {name: count_streams(pipeline) for name, pipeline in pipelines.items()}


def _recover_confirmed_state(directory: StateDirectory) -> DaemonState:
    def reject_unconfirmed_result(offset: int, result: ProcessResult) -> None:
        if result.topics:
            raise UserError(
                f"{directory.path}: the broker has not confirmed the results of journal entry "
                f"{offset}. Start the daemon once more, and stop it with SIGTERM or Ctrl-C"
            )

    return directory.recover(reject_unconfirmed_result).state


async def _is_partition_used(cluster: ClusterConfig, partition_index: int) -> bool:
    """Whether its log has entries, or it has an owner, which would not load the new snapshot."""
    log_name = topology.get_log_stream(cluster, partition_index).name
    with (
        ExitStack() as exit_stack,
        await RabbitConnection.connect_to_leader(cluster, log_name, _CONNECTION_NAME) as connection,
    ):
        last_chunk = await read_chunk(connection, log_name, "last")
        checkpoint_store = _open_checkpoint_store(cluster, partition_index, exit_stack)
        progress = await checkpoint_store.read_progress()
        return bool(last_chunk or progress.applied_offset or progress.owner)


async def _transfer_mqtt_session(
    cluster: ClusterConfig, client_id: str, state: DaemonState
) -> PartitionState:
    """Let the ingest receive the daemon's queued messages, and detect redeliveries among them.

    Return the partition state in which the daemon's recent messages count as applied.
    """
    (ingest_name,) = cluster.ingest_names
    stream = topology.get_sequence_stream(cluster, ingest_name)
    with StreamClient(stream, _CONNECTION_NAME, EventCounters()) as stream_client:
        sequence_log = SequenceLog(stream_client)
        await sequence_log.begin_epoch(resumed=False)
        sequence_log.session.client_id = client_id
        sequence_log.session.subscribed = state.subscribed
        await sequence_log.append_fingerprints(list(state.redeliveries.fingerprints))
        await sequence_log.append_session()
    ingest_state = IngestState(last_sequence_number=sequence_log.session.last_sequence_number)
    return PartitionState(ingests={ingest_name: ingest_state})


async def _write_initial_snapshot(
    cluster: ClusterConfig, partition_index: int, snapshot: PartitionSnapshot
) -> None:
    data = encode_record(snapshot)
    stream_count = sum(header.slot_count for header in snapshot.engine.pipelines.values())
    with ExitStack() as exit_stack:
        checkpoint_store = _open_checkpoint_store(cluster, partition_index, exit_stack)
        if retention_error := checkpoint_store.get_retention_error(len(data)):
            raise UserError(f"partition {partition_index}: {retention_error}")
        manifest = await checkpoint_store.write_snapshot(offset=0, data=data)
        progress = ProgressRecord(stream_count=stream_count, snapshot=manifest)
        await checkpoint_store.append_progress(progress)


def _open_checkpoint_store(
    cluster: ClusterConfig, partition_index: int, exit_stack: ExitStack
) -> CheckpointStore:
    return CheckpointStore(cluster, partition_index, _CONNECTION_NAME, exit_stack, EventCounters())
