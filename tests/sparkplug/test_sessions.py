"""Sparkplug messages in the engine, without a broker."""

import random
from functools import partial
from itertools import pairwise

import msgspec
import pytest
from pydantic import ValidationError

from streamhmm.cluster.ingest.router import PartitionRouter
from streamhmm.cluster.topology import build_ownership_predicate
from streamhmm.engine import snapshot
from streamhmm.engine.engine import Engine
from streamhmm.inputs.sparkplug import sessions
from tests.sparkplug import payloads
from tests.sparkplug.payloads import (
    AMPS_ALIAS,
    FLOAT,
    SPARKPLUG_INPUT,
    TEMP_ALIAS,
    TEMPLATE,
    EdgeNode,
    encode_metric,
    make_sparkplug_config,
)
from tests.support.engines import START_TIME, EngineHarness, make_message, parse_engine_spec


class SparkplugHarness(EngineHarness):
    def __init__(self, *inputs, **pipeline_overrides):
        super().__init__(make_sparkplug_config(inputs or [SPARKPLUG_INPUT], **pipeline_overrides))
        self.enable_explanations()
        self.commands = []
        self.seconds = 0

    def collect_result(self, result):
        self.commands += result.commands
        super().collect_result(result)

    def send_all(self, *messages, interval=1, retained=False):
        for topic, payload in messages:
            self.seconds += interval
            self.process_messages(make_message(self.seconds, topic, payload, retained))
        return self

    def run_live(self, duration, make_next_message=None):
        """Run for `duration` seconds, and return the times of the rebirth requests."""
        request_times = []
        for _ in range(duration):
            self.seconds += 1
            messages = (
                [make_message(self.seconds, *make_next_message())] if make_next_message else []
            )
            previous_count = len(self.commands)
            self.process_messages(*messages, now=self.seconds)
            request_times += [self.seconds] * (len(self.commands) - previous_count)
        return request_times

    def get_stale_streams(self):
        is_stale = {event["stream"]: event["stale"] for event in self.get_events("stale")}
        return {stream for stream in is_stale if is_stale[stream]}


def restore_copy(engine, owns_stream=None):
    encoded = msgspec.msgpack.encode(snapshot.capture_full_snapshot(engine, owns_stream))
    header, blocks = msgspec.msgpack.decode(encoded, type=snapshot.FullSnapshot)
    return snapshot.restore_engine(header, blocks.__getitem__, owns_stream or (lambda _: True))


@pytest.fixture
def node():
    return EdgeNode()


def test_values_by_alias_are_held_until_bad_quality_or_death(node):
    harness = SparkplugHarness(every="10s").advance_to(-9)
    harness.seconds = -9
    harness.send_all(
        node.make_node_birth(),
        node.make_device_birth(),
        node.make_data(10.5),
        node.make_data(2**32 - 5, alias=TEMP_ALIAS),
        node.make_data(0.0, quality=0),
        node.make_data(9.0, is_historical=True),
        node.make_message("DDEATH", "pump"),
        interval=10,
    )
    assert harness.get_feature_values("amps") == [1, 10.5, 10.5, None, None]
    assert harness.get_feature_values("temp") == [20, 20, -5, -5, -5]
    assert harness.get_stale_streams() == {"plant/edge/pump"}
    assert harness.diagnostic_counts == {"historical": 1, "reported_missing": 1}


def test_silence_is_not_staleness(node):
    harness = SparkplugHarness(every="1h")
    harness.send_all(node.make_node_birth(), node.make_device_birth())
    harness.send_all(*(node.make_data(2.0) for _ in range(30))).advance_to(3 * 86400)
    assert harness.get_feature_values("amps")[-1] == 2
    assert not harness.get_events("stale")


@pytest.mark.parametrize(
    ("datatype", "sent_value", "expected_value"),
    [
        (payloads.INT8, 251, -5),
        (payloads.INT8, 2**32 - 5, -5),
        (payloads.INT16, 2**15, -(2**15)),
        (payloads.INT32, 2**31 - 1, 2**31 - 1),
        (payloads.INT64, 2**64 - 5, -5),
        (payloads.UINT32, 2**32 - 5, 2**32 - 5),
        (payloads.STRING, "2.5", 2.5),
    ],
)
def test_node_metric_is_read_by_its_datatype(node, datatype, sent_value, expected_value):
    birth = node.make_node_birth(encode_metric("Temp", sent_value, datatype, alias=0))
    data = node.make_message("NDATA", "", encode_metric(0, sent_value, datatype))
    harness = SparkplugHarness().send_all(birth, data)
    assert harness.get_feature_values("temp") == [expected_value] * 2
    assert set(harness.get_posterior_values("stream")) == {"plant/edge"}


@pytest.mark.parametrize(
    ("value", "quality", "expected_value"), [(3.0, 192, 3), (3.0, 500, None), (None, None, None)]
)
def test_quality_and_null(node, value, quality, expected_value):
    harness = SparkplugHarness(every="10s")
    harness.send_all(node.make_node_birth(), node.make_device_birth())
    harness.send_all(node.make_data(value, quality=quality)).advance_to(11)
    assert harness.get_feature_values("amps") == [expected_value]


def test_boolean_event_is_not_repeated_by_a_rebirth(node):
    field = {"path": "Alarm", "map": {"true": 10}, "event": True, "otherwise": 1}
    harness = SparkplugHarness({"preset": "sparkplug", "fields": {"amps": field}})
    for _ in range(2):
        harness.send_all(node.make_node_birth(encode_metric("Alarm", True)))
    assert harness.get_feature_values("amps") == [10]


def test_template_members_have_the_instance_as_prefix(node):
    birth_metric = encode_metric("Motor", [encode_metric("Amps", 1.0, FLOAT)], TEMPLATE, alias=5)
    harness = SparkplugHarness(every="10s").send_all(node.make_node_birth())
    harness.send_all(
        node.make_message("DBIRTH", "pump", birth_metric),
        node.make_data([encode_metric("Amps", 9.0)], alias=5),
        node.make_data(None, alias=5),
        interval=10,
    )
    assert harness.advance_to(41).get_feature_values("amps") == [1, 9, None]


def test_several_changes_in_one_message_are_applied_in_time_order(node):
    metrics = [encode_metric(AMPS_ALIAS, float(index), timestamp=index) for index in (3, 2, 4)]
    harness = SparkplugHarness().send_all(node.make_node_birth(), node.make_device_birth())
    harness.send_all(node.make_message("DDATA", "pump", *metrics))
    assert harness.get_feature_values("amps") == [1, 2, 3, 4]


def test_node_death_counts_only_with_the_bd_seq_of_the_birth(node):
    harness = SparkplugHarness().send_all(node.make_node_birth())
    harness.send_all(node.make_device_birth("a"), node.make_device_birth("b"))
    other_node = EdgeNode("other")
    harness.send_all(other_node.make_node_birth(), other_node.make_device_birth())
    assert not harness.send_all(node.make_node_death(node.bd_seq - 1)).get_stale_streams()
    harness.send_all(node.make_node_death(node.bd_seq), node.make_data(9.0, "a"))
    assert harness.get_stale_streams() == {"plant/edge/a", "plant/edge/b"}
    harness.send_all(node.make_node_birth(), node.make_device_birth("a"))
    assert harness.get_stale_streams() == {"plant/edge/b"}


def test_new_birth_replaces_the_aliases_and_drops_absent_devices(node):
    harness = SparkplugHarness().send_all(node.make_node_birth())
    harness.send_all(node.make_device_birth(), node.make_device_birth("removed"))
    metric = encode_metric("Temp", 30.0, FLOAT, alias=AMPS_ALIAS)
    harness.send_all(node.make_node_birth(), node.make_message("DBIRTH", "pump", metric))
    harness.send_all(node.make_data(31.0))
    assert harness.get_feature_values("temp")[-1] == 31
    assert [event["stream"] for event in harness.get_events("stale")] == ["plant/edge/removed"]


def test_retries_and_old_retained_births_count_once(node):
    births = [node.make_node_birth(), node.make_device_birth()]
    data = node.make_data(9.0)
    harness = SparkplugHarness().send_all(*births, data, data).send_all(*births, retained=True)
    assert harness.send_all(node.make_data(8.0)).get_feature_values("amps") == [1, 9, 8]
    assert harness.diagnostic_counts == {"retry": 1, "retained": 2}


def test_seq_is_shared_by_devices_and_wraps(node):
    harness = SparkplugHarness(SPARKPLUG_INPUT | {"device": "plant/edge/a"})
    harness.send_all(node.make_node_birth(), *map(node.make_device_birth, "ab"))
    assert not harness.run_live(300, lambda: node.make_data(2.0, "ab"[node.seq % 2]))
    node.seq += 3
    assert len(harness.run_live(2, partial(node.make_data, 2.0, "b"))) == 1
    assert harness.diagnostic_counts == {"sequence_gap": 3, "rebirth_request": 1}
    assert set(harness.get_posterior_values("stream")) == {"plant/edge/a"}


def test_rebirth_requests_back_off_and_end_with_the_birth(node):
    harness = SparkplugHarness()
    request_times = harness.run_live(100, partial(node.make_data, 9.0))
    assert [end - start for start, end in pairwise(request_times)] == [5, 5, 5, 10, 20, 40]
    assert {command.topic for command in harness.commands} == {"spBv1.0/plant/NCMD/edge"}
    assert not harness.published
    harness.send_all(node.make_node_birth(), node.make_device_birth())
    assert not harness.run_live(100, partial(node.make_data, 9.0))


def test_no_rebirth_request_in_a_replay_or_without_the_option(node):
    assert not SparkplugHarness().send_all(node.make_data(9.0), node.make_data(9.0)).commands
    harness = SparkplugHarness(SPARKPLUG_INPUT | {"rebirth": False})
    assert not harness.run_live(10, partial(node.make_data, 9.0))
    assert harness.diagnostic_counts == {"missing_birth": 10}


def test_reload_keeps_the_aliases_and_requests_the_added_metric(node):
    harness = SparkplugHarness({"preset": "sparkplug", "fields": {"amps": "Motor/Amps"}})
    harness.send_all(node.make_node_birth(), node.make_device_birth())
    harness.engine.configure(parse_engine_spec(make_sparkplug_config()))
    harness.enable_explanations().send_all(node.make_data(33, alias=TEMP_ALIAS))
    assert harness.get_feature_values("temp") == [None, 33]
    assert len(harness.run_live(3)) == 1


def test_reconnect_requests_the_changes_that_were_missed(node):
    harness = SparkplugHarness().send_all(node.make_node_birth(), node.make_device_birth())
    harness.engine.resume_input(START_TIME + harness.seconds)
    assert len(harness.run_live(5)) == 1


def test_two_inputs_join_devices_into_one_stream(node):
    inputs = [
        SPARKPLUG_INPUT | {"device": device, "stream": "line", "fields": fields}
        for device, fields in [
            ("a", {"amps": "Motor/Amps", "temp": None}),
            ("plant/edge/b", {"amps": None, "temp": "Temp"}),
        ]
    ]
    harness = SparkplugHarness(*inputs, every="10s").send_all(node.make_node_birth())
    harness.send_all(node.make_device_birth("a", 3.0), node.make_device_birth("b", 9.0))
    harness.send_all(node.make_node_death(node.bd_seq), interval=10)
    assert harness.posteriors[0]["explain"]["features"] == {"amps": 3, "temp": 20}
    assert harness.get_stale_streams() == {"line"}


def test_commands_and_host_states_are_ignored():
    topics = ["spBv1.0/STATE/host", "spBv1.0/plant/NCMD/edge", "spBv1.0/plant/DCMD/edge/pump"]
    harness = SparkplugHarness().send_all(*((topic, "{}") for topic in topics))
    assert not harness.diagnostics


def test_misspelled_metric_is_reported(node):
    harness = SparkplugHarness({"preset": "sparkplug", "fields": {"amps": "Motor/Amp"}})
    (diagnostic,) = harness.send_all(node.make_node_birth(), node.make_device_birth()).diagnostics
    assert "no value for the metrics Motor/Amp, temp" in diagnostic.description


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [({"topic": "plant/#"}, "not a filter of the form"), ({"within": "a"}, "does not apply")],
)
def test_invalid_options_are_refused(options, expected_error):
    with pytest.raises(ValidationError, match=expected_error):
        SparkplugHarness(SPARKPLUG_INPUT | options)


def test_alias_tables_are_bounded_and_offline_nodes_are_evicted(monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SPARKPLUG_SESSION_BYTES", 6000)
    nodes = [EdgeNode(f"edge{index}") for index in range(4)]
    harness = SparkplugHarness()
    for node in nodes:
        harness.send_all(node.make_node_birth(), node.make_device_birth())
    assert harness.diagnostic_counts == {"stream_limit": 4}
    harness.send_all(nodes[0].make_node_death(nodes[0].bd_seq), interval=100)
    harness.send_all(nodes[3].make_node_birth(), nodes[3].make_device_birth())
    assert harness.get_posterior_values("stream")[-1] == "plant/edge3/pump"
    assert set(harness.engine.sparkplug_host.sessions.state.nodes) == {"plant/edge1", "plant/edge3"}


def generate_traffic(rng, count):
    """Return births, deaths and data of several nodes, of which some are lost."""
    nodes = [EdgeNode(f"edge{index}") for index in range(3)]
    devices = "abcd"
    messages = []
    while len(messages) < count:
        node = rng.choice(nodes)
        draw = rng.random()
        if draw < 0.08:
            present_devices = rng.sample(devices, 3)
            messages += [node.make_node_birth(), *map(node.make_device_birth, present_devices)]
        elif draw < 0.11:
            messages.append(node.make_node_death(rng.choice([node.bd_seq, 0])))
        elif draw < 0.14:
            messages.append(node.make_message("DDEATH", rng.choice(devices)))
        elif draw < 0.18:
            node.seq = (node.seq + 1) % 256
        else:
            messages.append(node.make_data(rng.choice([1.0, 10.0, None]), rng.choice(devices)))
    return [make_message(index, *message) for index, message in enumerate(messages)]


def list_outputs(result):
    commands = [(command.topic, command.payload) for command in result.commands]
    return sorted([*zip(result.topics, result.payloads, strict=True), *commands])


def test_restored_and_partitioned_engines_have_the_output_of_one_engine():
    spec = parse_engine_spec(make_sparkplug_config(every="5s"))
    reference = Engine(spec)
    messages = generate_traffic(random.Random(1), 300)
    reference.process(messages[:100])
    predicates = [build_ownership_predicate(index, 3) for index in range(3)]
    partitions = [restore_copy(reference, predicate) for predicate in predicates]
    router = PartitionRouter(Engine(spec), len(partitions))
    restored = reference
    command_count = 0
    for index, message in enumerate(messages[100:]):
        if index % 20 == 0:
            restored = restore_copy(restored)
        result = reference.process([message], message.time)
        command_count += len(result.commands)
        assert list_outputs(restored.process([message], message.time)) == list_outputs(result)
        batches = router.split_batch([message], [0])
        outputs = []
        for partition_index, partition in enumerate(partitions):
            batch = batches[partition_index].messages
            outputs += list_outputs(partition.process(batch, message.time))
        assert sorted(outputs) == list_outputs(result)
    assert command_count


def test_mutated_payloads_never_raise():
    rng = random.Random(1)
    node = EdgeNode()
    template = encode_metric("Motor", [encode_metric("Amps", "x", quality=192)], TEMPLATE, alias=3)
    originals = [
        node.make_node_birth(template),
        node.make_device_birth(),
        node.make_message("DDATA", "pump", template, encode_metric(AMPS_ALIAS, 2.0, timestamp=1)),
        node.make_data(2**64 - 1, alias=TEMP_ALIAS, datatype=payloads.INT64),
        node.make_node_death(node.bd_seq),
    ]
    messages = []
    for index in range(20_000):
        topic, payload = rng.choice(originals)
        mutated = bytearray(payload)
        for _ in range(rng.randrange(3)):
            start = rng.randrange(len(mutated))
            mutated[start : start + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        messages.append(make_message(index / 1000, topic, bytes(mutated)))
    harness = SparkplugHarness(SPARKPLUG_INPUT | {"time": "timestamp"}).process_messages(*messages)
    assert harness.diagnostic_counts["malformed"] > 1000
    assert harness.reading_count > 1000
    restore_copy(harness.engine)


@pytest.mark.parametrize(("depth", "expected_reason"), [(40, "too_deep"), (1000, "malformed")])
def test_deep_templates_are_rejected(node, depth, expected_reason):
    metric = encode_metric("a", 1.0)
    for _ in range(depth):
        metric = encode_metric("a", [metric])
    harness = SparkplugHarness().send_all(node.make_node_birth(metric))
    assert harness.diagnostic_counts == {expected_reason: 1}
