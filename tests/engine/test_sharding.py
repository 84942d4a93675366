"""Several engines that each own a subset of the streams."""

import json

from streamhmm.engine.engine import Engine
from streamhmm.engine.snapshot import capture_full_snapshot, restore_engine
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.inputs.message import Message
from tests.support.configs import make_config

START_TIME = 2e9
SPEC = EngineSpec.model_validate(
    make_config(
        inputs=[{"topic": "gateway", "samples": "all", "stream_from": "id"}, {"topic": "gateway"}],
        streams=["a0", "b0"],
        stale_after="10s",
        forget_after="1h",
    )
)
SHARD_PREDICATES = [lambda name: name < "b", lambda name: name >= "b"]


def make_messages(timestamp):
    samples = [{"id": "a1", "w": 5}, {"id": "b1", "w": 90}, {"id": "a1", "w": 7}]
    payloads = [{"all": samples, "w": 1}, {"all": [{"id": "b1", "w": 90}], "w": 1}]
    return [Message(timestamp, "gateway", json.dumps(payload).encode()) for payload in payloads]


def process_messages(engine, timestamp):
    """Return the sorted topics and payloads that `engine` publishes."""
    result = engine.process(make_messages(timestamp))
    assert not result.diagnostics
    return sorted(zip(result.topics, result.payloads, strict=True))


def assert_same_publications(shards, unsharded_engine, timestamp):
    publications = []
    for shard in shards:
        shard_publications = process_messages(shard, timestamp)
        assert shard_publications
        publications += shard_publications
    assert sorted(publications) == process_messages(unsharded_engine, timestamp)


def restore_shard(snapshot, owns_stream):
    return restore_engine(snapshot.header, snapshot.blocks.get, owns_stream)


def list_stream_names(shards):
    return [sorted(shard.pipelines["m"].stream_table.slots) for shard in shards]


def test_shards_publish_the_same_as_one_engine_across_snapshots():
    unsharded_engine = Engine(SPEC)
    shards = [Engine(SPEC, owns_stream) for owns_stream in SHARD_PREDICATES]
    for timestamp in START_TIME, START_TIME + 60:
        assert_same_publications(shards, unsharded_engine, timestamp)
        shards = [
            restore_shard(capture_full_snapshot(shard), owns_stream)
            for shard, owns_stream in zip(shards, SHARD_PREDICATES, strict=True)
        ]
    assert list_stream_names(shards) == [["a0", "a1"], ["b0", "b1"]]


def test_engine_split_into_shards_continues_with_the_same_results():
    unsharded_engine = Engine(SPEC)
    # Enough streams for more than one block in each shard.
    samples = [{"id": f"{prefix}{index}", "w": index} for index in range(300) for prefix in "ab"]
    payload = json.dumps({"all": samples}).encode()
    unsharded_engine.process([Message(START_TIME, "gateway", payload)])
    shards = [
        restore_shard(capture_full_snapshot(unsharded_engine, owns_stream), owns_stream)
        for owns_stream in SHARD_PREDICATES
    ]
    assert [len(names) for names in list_stream_names(shards)] == [300, 300]
    assert_same_publications(shards, unsharded_engine, START_TIME + 60)
