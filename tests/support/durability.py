"""Runs a daemon under load, and verifies that it applies every reading exactly once."""

import json
import random
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from itertools import zip_longest

from streamhmm.config.loader import load_config
from streamhmm.daemon.state import DaemonState
from streamhmm.daemon.state_directory import StateDirectory
from streamhmm.engine.engine import Engine
from streamhmm.inputs.message import Message
from streamhmm.runtime.entries import decode_entry
from tests.support.configs import make_pipeline
from tests.support.daemons import DaemonProcess
from tests.support.faults import enable_frequent_snapshots
from tests.support.waiting import repeat_in_background, wait_until

_STREAM_COUNT = 5
_MAX_PENDING_READINGS = 500  # without a limit, the backlog on a busy host grows with every kill
_RARE_READING_INTERVAL = 3000  # every nth reading goes to a stream that becomes stale in between
_RETRY_PROBABILITY = 0.05
# Few values make equal payloads common. Ambiguous values make each result depend on the history.
_READING_VALUES = (5, 20.5, 21, 21.3, 21.6, 100)
_CLOCKED_SETTINGS = {
    "every": "200ms",
    "stale_after": "1s",
    "alerts": {"busy": {"state": "run", "above": 0.8, "clear_below": 0.6}},
}
_SENTINEL_TOPIC = "streamhmm/test/end/sentinel"
_ARCHIVE_TRIMMED_ENTRIES_SQL = """
    CREATE TABLE trimmed (number INTEGER PRIMARY KEY, data BLOB);
    CREATE TRIGGER archive_entry BEFORE DELETE ON entries BEGIN
        INSERT INTO trimmed VALUES (old.number, old.data);
    END;"""
_SELECT_ALL_ENTRIES_SQL = """
    SELECT number, data FROM trimmed UNION SELECT number, data FROM entries ORDER BY number"""


class DurabilityHarness:
    """The daemon connects to `broker_url`, and `connect` creates clients of the same broker."""

    def __init__(self, directory, broker_url, connect, protocol="5", use_sequence_numbers=False):
        input_spec = {"topic": "in/{stream}"}
        if use_sequence_numbers:
            input_spec["sequence"] = "n"
        pipelines = {
            "m": make_pipeline(inputs=[input_spec]),
            "clocked": make_pipeline(inputs=[input_spec], **_CLOCKED_SETTINGS),
        }
        config = {"broker": {"protocol": protocol}, "pipelines": pipelines}
        self.daemon = DaemonProcess(directory, broker_url, config)
        with StateDirectory(self.daemon.state_dir), self._open_journal() as journal:
            journal.executescript(_ARCHIVE_TRIMMED_ENTRIES_SQL)
        self._publisher = connect()
        self.subscriber = connect("streamhmm/+/+/+")
        self.readings = []
        """The (topic, payload) pairs published so far, without retries."""
        self._use_sequence_numbers = use_sequence_numbers
        self._rng = random.Random(1)
        self._sequence_numbers = Counter()
        self._received_posteriors = set()
        self._scanned_message_count = 0

    def _open_journal(self):
        return closing(sqlite3.connect(self.daemon.state_dir / "journal.db"))

    def get_journal_size(self):
        with self._open_journal() as journal:
            (byte_count,) = journal.execute("SELECT total(length(data)) FROM entries").fetchone()
        return byte_count

    def start(self, ready=True, patch=enable_frequent_snapshots):
        self.daemon.start(ready, patch=patch)

    def publish_readings(self, count):
        """With sequence numbers, also publish retries of some recent readings."""
        messages = []
        for _ in range(count):
            reading = self._generate_reading()
            self.readings.append(reading)
            messages.append(reading)
            if self._use_sequence_numbers and self._rng.random() < _RETRY_PROBABILITY:
                messages.append(self._rng.choice(self.readings[-4:]))
        self._publisher.publish_all(messages)

    def _generate_reading(self):
        if len(self.readings) % _RARE_READING_INTERVAL == 0:
            topic = "in/rare"
        else:
            topic = f"in/s{self._rng.randrange(_STREAM_COUNT)}"
        fields = {"w": self._rng.choice(_READING_VALUES)}
        if self._use_sequence_numbers:
            self._sequence_numbers[topic] += 1
            fields["n"] = self._sequence_numbers[topic]
        return topic, json.dumps(fields)

    def _count_pending_readings(self):
        new_messages = self.subscriber.messages[self._scanned_message_count :]
        self._scanned_message_count += len(new_messages)
        self._received_posteriors.update(
            message for message in new_messages if _is_unclocked_posterior(message.topic)
        )
        return len(self.readings) - len(self._received_posteriors)

    def generate_load(self):
        """Return a context manager that publishes readings in the background."""

        def publish_batch():
            if self._count_pending_readings() < _MAX_PENDING_READINGS:
                self.publish_readings(20)

        return repeat_in_background(publish_batch, interval_seconds=0.008)

    def wait_for_new_results(self):
        """Wait for a posterior that is not a repeat. Requires `generate_load`."""
        initial_count = len(self._received_posteriors)
        wait_until(lambda: len(self._received_posteriors) > initial_count)

    def wait_until_disconnected(self):
        wait_until(lambda: not (self._publisher.is_connected or self.subscriber.is_connected))

    def verify_delivery(self):
        """Drain and stop the daemon, assert the delivery guarantee, and return statistics."""
        published = self._drain_daemon()
        replayed = self._replay_journal()
        actual_posteriors = _select_unclocked_posteriors(replayed)
        expected_posteriors = _select_unclocked_posteriors(self._process_without_faults())
        actual_counts = Counter(topic for topic, _ in actual_posteriors)
        expected_counts = Counter(topic for topic, _ in expected_posteriors)
        lost_count = (expected_counts - actual_counts).total()
        duplicate_count = (actual_counts - expected_counts).total()
        assert lost_count == 0, f"{lost_count} readings were lost"
        assert duplicate_count == 0, f"{duplicate_count} readings were applied twice"
        assert_same_results(
            remove_timestamps(actual_posteriors),
            remove_timestamps(expected_posteriors),
            "an uninterrupted run",
        )
        # Without its exact duplicates, the published output must equal the replay.
        assert_same_results(
            dict.fromkeys(published), dict.fromkeys(replayed), "the replay of the journal"
        )
        assert dict(published) == dict(replayed), "the last message on a topic is stale"
        clocked_topics = [topic for topic, _ in replayed if "/clocked/" in topic]
        return {
            "readings": len(self.readings),
            "lost": lost_count,
            "applied twice": duplicate_count,
            "results": len(replayed),
            "ticks": sum(topic.endswith("/posterior") for topic in clocked_topics),
            "alerts": sum(b'"type":"alert"' in payload for _, payload in replayed),
            "stale": sum(b'"type":"stale"' in payload for _, payload in replayed),
            "identical repeats": len(published) - len(replayed),
        }

    def _drain_daemon(self):
        """Stop the daemon after a final reading, and return everything that it has published."""
        final_reading = ("in/last", '{"w": 5}')
        self.readings.append(final_reading)
        self._publisher.publish_all([final_reading])
        self.subscriber.wait_for_messages(1, "streamhmm/m/last/posterior", timeout=200)
        assert self.daemon.stop() == 0
        self._publisher.publish(_SENTINEL_TOPIC, "")
        wait_until(lambda: self.subscriber.messages[-1].topic == _SENTINEL_TOPIC)
        return [(message.topic, message.payload) for message in self.subscriber.messages[:-1]]

    def _replay_journal(self):
        state = DaemonState()
        publications = []
        with self._open_journal() as journal:
            for offset, encoded_entry in journal.execute(_SELECT_ALL_ENTRIES_SQL):
                for result_slice in state.apply_in_slices(decode_entry(encoded_entry)):
                    result = result_slice.result
                    publications += zip(result.topics, result.payloads, strict=True)
                assert offset == state.offset
        return publications

    def _process_without_faults(self):
        messages = [Message(2e9, topic, payload.encode()) for topic, payload in self.readings]
        result = Engine(load_config(self.daemon.config_path)).process(messages)
        return list(zip(result.topics, result.payloads, strict=True))


def _is_unclocked_posterior(topic):
    return topic.startswith("streamhmm/m/") and topic.endswith("/posterior")


def _select_unclocked_posteriors(publications):
    return [(topic, payload) for topic, payload in publications if _is_unclocked_posterior(topic)]


def remove_timestamps(publications):
    """Decode the payloads of (topic, payload) pairs, and omit every `time` key."""

    def omit_time_key(items):
        return {key: value for key, value in items if key != "time"}

    return [
        (topic, json.loads(payload, object_pairs_hook=omit_time_key))
        for topic, payload in publications
    ]


def _group_by_topic(publications):
    payloads_by_topic = defaultdict(list)
    for topic, payload in publications:
        payloads_by_topic[topic].append(payload)
    return payloads_by_topic


def assert_same_results(actual, expected, expected_source):
    """Compare (topic, payload) pairs in order within each topic. Report the first difference."""
    actual_by_topic = _group_by_topic(actual)
    expected_by_topic = _group_by_topic(expected)
    for topic in sorted(actual_by_topic.keys() | expected_by_topic.keys()):
        payload_pairs = zip_longest(actual_by_topic[topic], expected_by_topic[topic])
        for actual_payload, expected_payload in payload_pairs:
            assert actual_payload == expected_payload, (
                f"{topic} has {actual_payload}, but {expected_source} has {expected_payload}"
            )
