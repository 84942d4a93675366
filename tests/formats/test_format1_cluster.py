"""A cluster's RabbitMQ records in format 1 resume exactly as in the version that wrote them."""

import msgspec
import pytest

from streamhmm.cluster import topology
from streamhmm.cluster.checkpoints import decode_snapshot, merge_progress_records
from streamhmm.cluster.entries import decode_entry
from streamhmm.cluster.ingest.sequence_log import SequenceLog
from streamhmm.cluster.partition_state import PartitionSnapshot
from streamhmm.cluster.rabbitmq.stream_client import drop_markers
from streamhmm.cluster.worker.partition import Partition
from streamhmm.config.cluster import ClusterConfig
from tests.formats.fixture_files import (
    PublicationRecorder,
    assert_same_publications,
    count_streams,
    load_json_fixture,
    load_stream_records,
)

EXPECTED = load_json_fixture("cluster_expected")
CLUSTER = ClusterConfig.model_validate({"name": "plant", "partitions": 2})
PARTITION_INDEX = 1
OWNS_STREAM = topology.build_ownership_predicate(PARTITION_INDEX, CLUSTER.partitions)


class FixtureStreamReader:
    """Reads a RabbitMQ stream of the fixture, with the interface of StreamClient."""

    def __init__(self, definition):
        self.definition = definition

    async def read_tail(self, record_count):
        records = load_stream_records(self.definition.name).values()
        return drop_markers(list(records))[-record_count:]


@pytest.fixture
def progress():
    stream = topology.get_progress_stream(CLUSTER, PARTITION_INDEX)
    return merge_progress_records(drop_markers(list(load_stream_records(stream.name).values())))


@pytest.fixture
def partition(progress):
    manifest = progress.snapshot
    records = load_stream_records(topology.get_snapshot_stream(CLUSTER, PARTITION_INDEX).name)
    parts = [records[offset] for offset in range(manifest.start_offset, manifest.end_offset)]
    return Partition(OWNS_STREAM, decode_snapshot(manifest, parts))


def assert_resumes_exactly(partition):
    retained_payloads = {
        topic: partition.get_retained_payload(topic).decode()
        for topic in partition.get_retained_topics()
    }
    assert retained_payloads == EXPECTED["retained_payloads"]
    recorder = PublicationRecorder()
    log_records = load_stream_records(topology.get_log_stream(CLUSTER, PARTITION_INDEX).name)
    for offset, record in log_records.items():
        assert partition.state.offset == offset
        for result in partition.apply(decode_entry(record)):
            recorder.record_result(offset, result)
    assert_same_publications(recorder.publications, EXPECTED["publications"])
    assert partition.duplicate_count == EXPECTED["duplicate_count"]
    assert count_streams(partition.engine) == EXPECTED["stream_counts"]


def test_progress_records_keep_their_values(progress):
    assert progress.snapshot.format_version == 1
    assert EXPECTED["progress"] == {
        "owner": progress.owner,
        "timestamp": progress.timestamp,
        "applied_offset": progress.applied_offset,
        "applied_timestamp": progress.applied_timestamp,
        "confirmed_offset": progress.confirmed_offset,
        "stream_count": progress.stream_count,
        "error": progress.error,
        "snapshot_offset": progress.snapshot.offset,
    }


def test_snapshot_and_log_publish_the_expected_messages(partition):
    assert_resumes_exactly(partition)


def test_format2_snapshot_continues_with_a_format1_log(partition):
    snapshot = msgspec.msgpack.decode(partition.capture_snapshot(), type=PartitionSnapshot)
    assert all(header.layout for header in snapshot.engine.pipelines.values())
    assert_resumes_exactly(Partition(OWNS_STREAM, snapshot))


async def test_ingest_recovers_its_mqtt_session():
    sequence_log = SequenceLog(FixtureStreamReader(topology.get_sequence_stream(CLUSTER, "north")))
    await sequence_log.load()
    session = sequence_log.session
    assert EXPECTED["session"] == {
        "epoch": session.epoch,
        "client_id": session.client_id,
        "filters": session.subscribed.filters,
        "sequence_number": session.last_sequence_number,
        "fingerprints": list(sequence_log._redelivery_detector.fingerprints),
    }
