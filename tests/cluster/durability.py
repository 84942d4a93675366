"""Generates load on a cluster, and verifies that it applied every reading exactly once."""

import random
import threading
import time
from collections import Counter
from typing import NamedTuple

from streamhmm.cluster import topology
from streamhmm.cluster.entries import MessageBatchEntry
from streamhmm.cluster.worker.partition import Partition
from streamhmm.config.loader import load_config
from streamhmm.engine.engine import Engine
from streamhmm.inputs.message import Message
from tests.cluster.workload import STREAM_NAMES, generate_message
from tests.support.durability import assert_same_results, remove_timestamps
from tests.support.waiting import repeat_in_background, wait_until

_THROTTLE_BACKLOG_COUNT = 3000
_RESULT_TIMEOUT_SECONDS = 120


class Publication(NamedTuple):
    topic: str
    payload: bytes


class _LogReplay(NamedTuple):
    publications: list[Publication]
    duplicate_count: int
    """The number of messages that a log held for the second time."""


class _DeliveryErrors(NamedTuple):
    lost_count: int
    repeated_count: int


def get_publications(result):
    return list(map(Publication, result.topics, result.payloads))


def _is_posterior_topic(topic):
    """Match only the pipeline without a clock, which publishes one posterior per reading."""
    return topic.startswith("streamhmm/m/") and topic.endswith("/posterior")


def _select_posteriors(publications):
    return [publication for publication in publications if _is_posterior_topic(publication.topic)]


class DurabilityHarness:
    def __init__(self, cluster, connect):
        self._cluster = cluster
        self._connect = connect
        self._rng = random.Random(1)
        self._publisher = connect()
        self.subscriber = connect("streamhmm/+/+/+")
        self.sent_messages = []
        self._reading_counts = Counter()
        """The number of readings sent, by stream."""
        self._last_steps = Counter()
        self._scanned_message_count = 0
        self._lock = threading.Lock()

    def publish_messages(self, message_count):
        messages = [generate_message(self._rng) for _ in range(message_count)]
        for message in messages:
            self.sent_messages.append(message)
            self._reading_counts.update(message.stream_names)
        self._publisher.publish_all([(message.topic, message.payload) for message in messages])

    def generate_load(self):
        """Return a context manager that publishes messages in the background."""

        def publish_batch():
            backlog_count = self._reading_counts.total() - self._get_last_steps().total()
            self.publish_messages(20 if backlog_count < _THROTTLE_BACKLOG_COUNT else 10)

        return repeat_in_background(publish_batch, 0.05)

    def get_received_publications(self):
        return [Publication(message.topic, message.payload) for message in self.subscriber.messages]

    def get_unique_publications(self):
        """Return the received publications in order, without exact duplicates."""
        return list(dict.fromkeys(self.get_received_publications()))

    def _get_last_steps(self):
        """Return the highest published step of each stream."""
        with self._lock:
            new_messages = self.subscriber.messages[self._scanned_message_count :]
            self._scanned_message_count += len(new_messages)
            for message in new_messages:
                if _is_posterior_topic(message.topic):
                    posterior = message.json
                    stream = posterior["stream"]
                    self._last_steps[stream] = max(self._last_steps[stream], posterior["step"])
            return self._last_steps.copy()

    def _wait_for_steps(self, expected_steps):
        wait_until(
            lambda: self._get_last_steps() >= expected_steps,
            lambda: expected_steps - self._get_last_steps(),
            timeout=_RESULT_TIMEOUT_SECONDS,
        )

    def wait_for_new_results(self):
        """Wait until every stream has the result of a reading that is sent after this call."""
        reading_counts = dict(self._reading_counts)  # an atomic copy, as the load thread updates it
        self._wait_for_steps(Counter(reading_counts) + Counter(STREAM_NAMES))

    def wait_for_all_results(self):
        self._wait_for_steps(self._reading_counts)

    def measure_recovery_seconds(self, inject_fault):
        start_time = time.monotonic()
        inject_fault()
        self.wait_for_new_results()
        return round(time.monotonic() - start_time, 2)

    def assert_matches_single_engine(self, publications, check_payloads=True):
        """Assert one posterior per reading, and with `check_payloads` a single engine's values."""
        actual = _select_posteriors(publications)
        expected = _select_posteriors(self._run_single_engine())
        actual_counts = Counter(publication.topic for publication in actual)
        expected_counts = Counter(publication.topic for publication in expected)
        errors = _DeliveryErrors(
            lost_count=(expected_counts - actual_counts).total(),
            repeated_count=(actual_counts - expected_counts).total(),
        )
        assert errors == _DeliveryErrors(lost_count=0, repeated_count=0), errors
        if check_payloads:
            assert_same_results(
                remove_timestamps(actual), remove_timestamps(expected), "a single engine"
            )
        return errors

    def verify_delivery(self, ingests):
        """Wait for all results, stop `ingests` and verify the delivery guarantee.

        Return statistics of the run.
        """
        self.wait_for_all_results()
        for ingest in ingests:
            assert ingest.stop() == 0
        replay = self._replay_logs()
        replayed = replay.publications
        # The order of a stream's readings is undefined if they pass through different ingests.
        errors = self.assert_matches_single_engine(replayed, check_payloads=len(ingests) == 1)
        self._assert_published(replayed)
        self._assert_states_retained(replayed)
        statistics = {
            "readings": self._reading_counts.total(),
            "lost": errors.lost_count,
            "applied twice": errors.repeated_count,
            "duplicates dropped": replay.duplicate_count,
            "results": len(replayed),
            "clocked results": sum("/clocked/" in result.topic for result in replayed),
            "alerts": sum(b'"type":"alert"' in result.payload for result in replayed),
            "identical republications": len(self.get_received_publications()) - len(replayed),
        }
        assert statistics["clocked results"]
        assert statistics["alerts"]
        return statistics

    def _assert_published(self, expected):
        """Apart from exact duplicates, no publication may be missing, extra or different."""
        wait_until(
            lambda: set(self.get_received_publications()) >= set(expected),
            lambda: "the subscriber has not received all results of the log replay",
        )
        assert_same_results(
            self.get_unique_publications(), dict.fromkeys(expected), "the log replay"
        )

    def _assert_states_retained(self, expected):
        last_states = {topic: payload for topic, payload in expected if topic.endswith("/state")}
        wait_until(
            lambda: last_states.items() <= dict(self.get_received_publications()).items(),
            lambda: "the last `state` message of a stream differs from the log replay",
        )
        retained = self._connect("streamhmm/+/+/state").wait_for_messages(len(last_states))
        assert {message.topic: message.payload for message in retained} == last_states

    def _replay_logs(self):
        partition_count = self._cluster.partition_count
        publications = []
        duplicate_count = 0
        for partition_index in range(partition_count):
            entries = self._cluster.read_log(partition_index)
            assert any(isinstance(entry, MessageBatchEntry) and entry.messages for entry in entries)
            owns_stream = topology.build_ownership_predicate(partition_index, partition_count)
            partition = Partition(owns_stream)
            for entry in entries:
                for result in partition.apply(entry):
                    publications += get_publications(result)
            duplicate_count += partition.duplicate_count
        return _LogReplay(publications, duplicate_count)

    def _run_single_engine(self):
        messages = [
            Message(2e9, message.topic, message.payload.encode()) for message in self.sent_messages
        ]
        engine = Engine(load_config(self._cluster.config_path))
        return get_publications(engine.process(messages))
