"""A state directory in format 1 resumes exactly as it does in the version that wrote it."""

import json
from contextlib import closing

import numpy as np
import pytest
from paho.mqtt.client import topic_matches_sub

from streamhmm.common.errors import UserError
from streamhmm.daemon.database import SnapshotStore
from streamhmm.daemon.state import DaemonState
from streamhmm.daemon.state_directory import StateDirectory
from streamhmm.engine import query
from streamhmm.engine.storage.version import FORMAT_VERSION
from tests.formats.fixture_files import (
    PublicationRecorder,
    assert_same_publications,
    count_streams,
    extract_state_directory,
    load_further_entries,
    load_json_fixture,
)

EXPECTED = load_json_fixture("state_directory_expected")
STREAM_FILTER = "plant/+/+/+"
PLAIN_POSTERIOR_FILTER = "plant/plain/+/posterior"


@pytest.fixture
def state_path(tmp_path):
    return extract_state_directory(tmp_path / "state")


def describe_state(state):
    return {
        "offset": state.offset,
        "filters": state.subscribed.filters,
        "granted": state.subscribed.granted,
        "fingerprints": list(state.redeliveries.fingerprints),
        "stream_counts": count_streams(state.engine),
        "inactive_pipelines": sorted(state.engine.inactive_pipelines),
    }


def restore_snapshot(state_path):
    state = DaemonState()
    with closing(SnapshotStore(state_path, "ro")) as snapshot_store:
        state.restore_snapshot(snapshot_store.read_header(), snapshot_store.read_blocks)
    return state


def write_snapshot(state_path, snapshot):
    with StateDirectory(state_path) as directory:
        directory.open_for_writing().snapshot_store.write(snapshot)


def read_format_version(state_path):
    return json.loads((state_path / "streamhmm.json").read_text())["format"]


def assert_resumes_exactly(state_path):
    recorder = PublicationRecorder()
    with StateDirectory(state_path) as directory:
        state = directory.recover(recorder.record_result).state
        assert directory.client_id == EXPECTED["client_id"]
    assert describe_state(state) == EXPECTED["recovered_state"]
    for entry in load_further_entries():
        for result_slice in state.apply_in_slices(entry):
            recorder.record_result(result_slice.offset, result_slice.result)
    expected_publications = EXPECTED["recovered_publications"] + EXPECTED["further_publications"]
    assert_same_publications(recorder.publications, expected_publications)


def test_snapshot_restores_the_session_and_every_stream(state_path):
    assert describe_state(restore_snapshot(state_path)) == EXPECTED["snapshot_state"]


def test_snapshot_restores_the_values_that_no_publication_contains(state_path):
    engine = restore_snapshot(state_path).engine
    pipeline = engine.pipelines["plain"]
    slots = np.array([query.find_slot(pipeline, "s1")])
    statuses = query.get_stream_statuses(pipeline, slots, engine.clock)
    expected_status = EXPECTED["stream_status"]
    assert statuses.transition_counts.tolist() == [expected_status["state_entry_counts"]]
    assert statuses.alert_probabilities.tolist() == [expected_status["alert_probabilities"]]
    step_times = pipeline.slot_arrays["statuses"]["step_time"][slots]
    assert step_times.tolist() == [expected_status["last_step_time"]]

    # This configured stream was registered before the clock started, and has had no reading.
    pipeline = engine.pipelines["continuous"]
    slots = np.array([query.find_slot(pipeline, "listed")])
    statuses = query.get_stream_statuses(pipeline, slots, engine.clock)
    assert statuses.last_reading_times.tolist() == [-np.inf]


def test_recovery_and_further_input_publish_the_expected_messages(state_path):
    assert_resumes_exactly(state_path)
    assert read_format_version(state_path) == 1


def test_first_snapshot_migrates_every_block_and_later_ones_are_incremental(state_path):
    state = restore_snapshot(state_path)
    write_snapshot(state_path, state.capture_snapshot())
    assert_resumes_exactly(state_path)
    assert not state.capture_snapshot().blocks
    assert not restore_snapshot(state_path).capture_snapshot().blocks


def test_format_version_is_raised_before_the_first_write(state_path):
    with StateDirectory(state_path) as directory:
        directory.open_for_writing()
    assert read_format_version(state_path) == FORMAT_VERSION
    assert_resumes_exactly(state_path)


def test_interrupted_migration_leaves_the_format1_snapshot_intact(state_path):
    snapshot = restore_snapshot(state_path).capture_snapshot()
    snapshot.header.fingerprints.append(object())  # fails to encode, after the blocks are written
    with pytest.raises(TypeError, match="Encoding objects of type object"):
        write_snapshot(state_path, snapshot)
    assert_resumes_exactly(state_path)


def test_format1_block_under_a_format2_header_is_refused(state_path):
    snapshot = restore_snapshot(state_path).capture_snapshot()
    snapshot.blocks.popitem()
    write_snapshot(state_path, snapshot)
    with pytest.raises(UserError, match="does not match the snapshot's layout"):
        assert_resumes_exactly(state_path)


def describe_messages(messages):
    return [{"topic": message.topic, "payload": message.payload.decode()} for message in messages]


def select_publications(publications, topic_filter):
    return [
        {"topic": publication["topic"], "payload": publication["payload"]}
        for publication in publications
        if topic_matches_sub(topic_filter, publication["topic"])
    ]


def test_daemon_resumes_and_migrates_the_directory(mosquitto, connect, start_daemon, state_path):
    """Only the `plain` pipeline takes further input, as its results do not depend on the date."""
    client = connect(mosquitto, STREAM_FILTER)
    config = EXPECTED["config"] | {"state_dir": str(state_path)}
    daemon = start_daemon(mosquitto, config)
    replayed_publications = select_publications(EXPECTED["recovered_publications"], STREAM_FILTER)
    received_messages = client.wait_for_messages(len(replayed_publications))
    assert_same_publications(
        describe_messages(received_messages[: len(replayed_publications)]), replayed_publications
    )

    readings = [
        (message.topic, message.payload)
        for entry in load_further_entries()
        for message in entry.messages
        if message.topic.startswith("plain/")
    ]
    split_index = len(readings) // 2
    replayed_count = len(select_publications(replayed_publications, PLAIN_POSTERIOR_FILTER))
    client.publish_all(readings[:split_index])
    client.wait_for_messages(replayed_count + split_index, PLAIN_POSTERIOR_FILTER)
    assert daemon.stop() == 0
    assert read_format_version(state_path) == FORMAT_VERSION
    with closing(SnapshotStore(state_path, "ro")) as snapshot_store:
        assert snapshot_store.read_header().engine.pipelines["fleet"].layout

    daemon.start()
    client.publish_all(readings[split_index:])
    posteriors = client.wait_for_messages(replayed_count + len(readings), PLAIN_POSTERIOR_FILTER)
    assert_same_publications(
        describe_messages(posteriors[replayed_count:]),
        select_publications(EXPECTED["further_publications"], PLAIN_POSTERIOR_FILTER),
    )
