"""Partitions as deterministic functions of their logs, without RabbitMQ."""

import itertools
import json
import random
from typing import NamedTuple

import msgspec
import pytest

from streamhmm.cluster.checkpoints import ProgressRecord, SnapshotManifest, merge_progress_records
from streamhmm.cluster.config_entry import build_config_entry
from streamhmm.cluster.entries import (
    ConnectEntry,
    EntryId,
    MessageBatchEntry,
    decode_entry,
    encode_record,
)
from streamhmm.cluster.ingest.router import PartitionRouter
from streamhmm.cluster.partition_state import PartitionSnapshot
from streamhmm.cluster.topology import build_ownership_predicate, compute_partition_index
from streamhmm.cluster.worker.partition import Partition
from streamhmm.config.loader import Config
from streamhmm.engine.engine import Engine
from streamhmm.engine.stream_table import owns_all_streams
from streamhmm.inputs.message import Message
from tests.cluster.durability import get_publications
from tests.cluster.workload import PIPELINES, generate_message
from tests.support.configs import make_config
from tests.support.durability import assert_same_results

CONFIG = Config.model_validate({"pipelines": PIPELINES})
START_TIME = 2e9
PARTITION_COUNT = 3


class InputBatch(NamedTuple):
    now: float
    messages: list[Message]


def generate_batches():
    """Yield ten batches per second, with a gap that makes the streams stale."""
    rng = random.Random(0)
    for batch_index in range(1, 200):
        now = START_TIME + batch_index / 10
        message_count = 0 if 60 < batch_index < 140 else rng.randrange(8)
        messages = []
        for _ in range(message_count):
            message = generate_message(rng)
            messages.append(Message(now - 0.03, message.topic, message.payload.encode()))
        yield InputBatch(now, messages)


def build_logs():
    """Return each partition's entries for `generate_batches`."""
    router = PartitionRouter(Engine(CONFIG), PARTITION_COUNT)
    sequence_counter = itertools.count(1)
    connect_entry = ConnectEntry(
        ingest="main", entry_id=EntryId(epoch=1, counter=0), now=START_TIME, resumed=True
    )
    logs = [[build_config_entry(CONFIG), connect_entry] for _ in range(PARTITION_COUNT)]
    for counter, batch in enumerate(generate_batches(), start=1):
        sequence_numbers = [next(sequence_counter) for _ in batch.messages]
        partition_batches = router.split_batch(batch.messages, sequence_numbers)
        for partition_index, entries in enumerate(logs):
            partition_batch = partition_batches[partition_index]
            entry = MessageBatchEntry(
                ingest="main",
                entry_id=EntryId(epoch=1, counter=counter),
                now=batch.now,
                messages=partition_batch.messages,
                sequence_numbers=partition_batch.sequence_numbers,
            )
            entries.append(entry)
    return logs


def make_batch_entry(epoch, counter, sequence_numbers, now=START_TIME, ingest="main"):
    return MessageBatchEntry(
        ingest=ingest,
        entry_id=EntryId(epoch, counter),
        now=now,
        messages=[Message(now, "in/a", b'{"w": 5}') for _ in sequence_numbers],
        sequence_numbers=sequence_numbers,
    )


def apply_entries(partition, entries):
    """Apply `entries` after an encoding round trip, and return the publications."""
    publications = []
    for entry in entries:
        for result in partition.apply(decode_entry(encode_record(entry))):
            publications += get_publications(result)
    return publications


def compute_posteriors(config, entries):
    config_entry = build_config_entry(Config.model_validate(config))
    publications = apply_entries(Partition(owns_all_streams), [config_entry, *entries])
    return [json.loads(payload) for topic, payload in publications if topic.endswith("/posterior")]


def test_results_of_all_partitions_equal_a_single_engine():
    # Messages on an unrouted topic give the engine the logs' start and end time.
    messages = [Message(START_TIME, "other", b"")]
    for batch in generate_batches():
        messages += batch.messages
    messages.append(Message(START_TIME + 19.9, "other", b""))
    expected = get_publications(Engine(CONFIG).process(messages))

    actual = []
    for partition_index, entries in enumerate(build_logs()):
        partition = Partition(build_ownership_predicate(partition_index, PARTITION_COUNT))
        publications = apply_entries(partition, entries)
        assert any(b'"type":"stale"' in publication.payload for publication in publications)
        actual += publications
    assert_same_results(actual, expected, "a single engine")


@pytest.mark.parametrize("entries_per_snapshot", [1, 7, 50])
def test_restoring_a_snapshot_does_not_change_results(entries_per_snapshot):
    owns_stream = build_ownership_predicate(0, PARTITION_COUNT)
    entries = build_logs()[0]
    partition = Partition(owns_stream)
    actual = []
    while (offset := partition.state.offset) < len(entries):
        actual += apply_entries(partition, entries[offset : offset + entries_per_snapshot])
        snapshot = msgspec.msgpack.decode(partition.capture_snapshot(), type=PartitionSnapshot)
        partition = Partition(owns_stream, snapshot)
    expected = apply_entries(Partition(owns_stream), entries)
    assert_same_results(actual, expected, "an uninterrupted run")


@pytest.mark.parametrize(
    ("second_entry", "new_message_count"),
    [
        (make_batch_entry(epoch=2, counter=1, sequence_numbers=[1, 2, 0]), 0),
        (make_batch_entry(epoch=1, counter=9, sequence_numbers=[3, 0]), 0),
        (make_batch_entry(epoch=3, counter=1, sequence_numbers=[2, 3]), 1),
        (make_batch_entry(epoch=2, counter=2, sequence_numbers=[0, 0]), 2),
    ],
    ids=["duplicate entry", "fenced epoch", "redelivered message", "equal messages at QoS 0"],
)
def test_only_new_messages_produce_steps(second_entry, new_message_count):
    first_entry = make_batch_entry(epoch=2, counter=1, sequence_numbers=[1, 2, 0])
    posteriors = compute_posteriors(make_config(), [first_entry, second_entry])
    assert len(posteriors) == len(first_entry.messages) + new_message_count


def test_ticks_have_no_evidence_while_an_ingest_is_unavailable():
    inputs = [{"topic": "in/{stream}"}, {"topic": "other/{stream}"}]
    config = make_config(inputs=inputs, every="1s")
    config["cluster"] = {"ingests": {"a": "in/+", "b": "other/+"}}
    entries = []
    for second in range(30):
        available_ingests = ["b"] if 5 < second < 20 else ["a", "b"]
        for ingest in available_ingests:
            entry = make_batch_entry(
                epoch=1,
                counter=second,
                sequence_numbers=[1] if second == 1 else [],
                now=START_TIME + second + 0.001,
                ingest=ingest,
            )
            entries.append(entry)
    seconds_with_evidence = {
        posterior["time"] - START_TIME
        for posterior in compute_posteriors(config, entries)
        if posterior["loglik"]
    }
    assert seconds_with_evidence >= {2, 5, 22, 29}
    assert seconds_with_evidence.isdisjoint(range(9, 20))


def test_stale_owner_progress_does_not_override_a_later_snapshot():
    earlier_snapshot = SnapshotManifest(
        offset=10, token=b"", start_offset=0, end_offset=0, byte_count=0
    )
    later_snapshot = SnapshotManifest(
        offset=20, token=b"", start_offset=0, end_offset=0, byte_count=0
    )
    records = [
        ProgressRecord(owner="current", confirmed_offset=25, snapshot=later_snapshot),
        ProgressRecord(owner="stale", confirmed_offset=12, snapshot=earlier_snapshot),
    ]
    progress = merge_progress_records([encode_record(record) for record in records])
    assert progress.snapshot == later_snapshot
    assert progress.confirmed_offset == 25


def test_partition_index_is_the_crc32_of_the_stream_name():
    """Stored data depends on this mapping. 0xCBF43926 is the standard check value of CRC-32."""
    assert compute_partition_index("123456789", 1000) == 0xCBF43926 % 1000


def test_config_entry_contains_no_password():
    credentials = {"username": "me", "password": "horse"}
    config = Config.model_validate(make_config() | {"broker": credentials, "cluster": credentials})
    record = encode_record(build_config_entry(config))
    assert b"idle" in record
    assert b"horse" not in record


def test_partition_keeps_a_pipeline_whose_new_configuration_exceeds_max_memory():
    partition = Partition(owns_all_streams)
    batch_entry = make_batch_entry(1, 1, list(range(1, 21)))
    for index, message in enumerate(batch_entry.messages):
        message.topic = f"in/{index}"
    oversized_config = Config.model_validate(make_config(max_memory="1MiB", lag=10_000))
    entries = [
        build_config_entry(Config.model_validate(make_config(lag=3))),
        batch_entry,
        build_config_entry(oversized_config),
    ]
    apply_entries(partition, entries)
    assert partition.engine.pipelines["m"].spec.lag == 3


def test_removed_pipeline_is_cleared_in_the_retained_payloads():
    partition = Partition(owns_all_streams)
    config_entry = build_config_entry(Config.model_validate(make_config()))
    apply_entries(partition, [config_entry, make_batch_entry(1, 1, [1])])
    renamed_config = Config.model_validate({"pipelines": {"n": make_config()["pipelines"]["m"]}})
    publications = apply_entries(partition, [build_config_entry(renamed_config)])
    assert publications == [("streamhmm/m/a/state", b"")]
    assert partition.get_retained_payload("streamhmm/m/a/state") == b""
