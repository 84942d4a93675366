"""Loading the format-1 fixtures, and comparing publications with the expected ones."""

import base64
import gzip
import json
import shutil
from functools import cache
from pathlib import Path

import pytest

from streamhmm.inputs.message import Message
from streamhmm.runtime.entries import MessageBatchEntry

FORMAT1_DIRECTORY = Path(__file__).parent / "format1"
# Payloads have six decimal places, and another CPU may round the last one differently.
FLOAT_TOLERANCE = 1.5e-6


@cache
def load_json_fixture(name):
    return json.loads(gzip.decompress((FORMAT1_DIRECTORY / f"{name}.json.gz").read_bytes()))


def extract_state_directory(path):
    shutil.unpack_archive(FORMAT1_DIRECTORY / "state_directory.zip", path)
    return path


def load_further_entries():
    """Return the input that follows the journal of the fixture's state directory."""
    entries = []
    for batch in load_json_fixture("state_directory_expected")["further_batches"]:
        messages = [
            Message(**fields | {"payload": fields["payload"].encode()})
            for fields in batch["messages"]
        ]
        entries.append(MessageBatchEntry(messages=messages, now=batch["now"]))
    return entries


def load_stream_records(stream_name):
    """Return the records of one of the fixture's RabbitMQ streams, by offset."""
    stream = load_json_fixture("cluster_streams")[stream_name]
    records = map(base64.b64decode, stream["records"])
    return dict(enumerate(records, start=stream["first_offset"]))


def count_streams(engine):
    pipelines = engine.inactive_pipelines | engine.pipelines
    return {name: len(pipeline.stream_table) for name, pipeline in pipelines.items()}


class PublicationRecorder:
    """Collects the publications of processing results, in the form of the fixture files."""

    def __init__(self):
        self.publications = []

    def record_result(self, offset, result):
        for topic, payload, retain in zip(
            result.topics, result.payloads, result.retain_flags, strict=True
        ):
            self.publications.append(
                {"offset": offset, "topic": topic, "payload": payload.decode(), "retain": retain}
            )


def assert_same_publications(actual_publications, expected_publications):
    for actual, expected in zip(actual_publications, expected_publications, strict=True):
        if actual != expected:
            assert _parse_payload(actual) == add_float_tolerance(_parse_payload(expected))


def _parse_payload(publication):
    if not publication["payload"].startswith("{"):
        return publication
    payload = json.loads(publication["payload"])
    # A Home Assistant discovery message contains the version of streamhmm.
    payload.get("origin", {}).pop("sw_version", None)
    return publication | {"payload": payload}


def add_float_tolerance(value):
    """Replace each float in a JSON value by one that compares within FLOAT_TOLERANCE."""
    if isinstance(value, dict):
        return {key: add_float_tolerance(item) for key, item in value.items()}
    if isinstance(value, list):
        return [add_float_tolerance(item) for item in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=0, abs=FLOAT_TOLERANCE)
    return value
