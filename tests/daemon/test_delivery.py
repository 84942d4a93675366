import pytest
from aiomqtt import ProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.configs import POSTERIOR_FILTER, make_config, make_pipeline
from tests.support.load_generator import publish_burst

parametrize_protocol = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


def set_protocol(config, protocol):
    return config | {"broker": {"protocol": protocol}}


def collect_steps(client, min_count):
    """Return the (stream, step) of all posteriors. A sentinel reading flushes unexpected ones."""
    client.publish("in/last", 5)
    client.wait_for_messages(1, "streamhmm/m/last/posterior")
    *results, _sentinel = client.wait_for_json(min_count, POSTERIOR_FILTER)
    return [(result["stream"], result["step"]) for result in results]


@parametrize_protocol
def test_retained_reading_is_applied_once_across_restarts(
    mosquitto, connect, start_daemon, protocol
):
    client = connect(mosquitto, POSTERIOR_FILTER)
    client.publish("in/a", 5, retain=True)
    daemon = start_daemon(mosquitto, set_protocol(make_config(), protocol))
    client.wait_for_messages(1)
    for _ in range(10):
        assert daemon.stop() == 0
        daemon.start()
    assert collect_steps(client, 1) == [("a", 1)]


@parametrize_protocol
def test_retained_value_that_returns_during_the_first_restart_is_a_reading(
    start_mosquitto, connect, start_daemon, protocol
):
    broker = start_mosquitto(queue_qos0_messages="false")
    client = connect(broker, "#")
    client.publish("in/a", 5, retain=True)
    daemon = start_daemon(broker, set_protocol(make_config(), protocol))
    client.wait_for_messages(1, POSTERIOR_FILTER)
    client.publish("in/a", 100, qos=0, retain=True)
    daemon.wait_for_metric("duplicates_total", 1, kind="retained")
    daemon.kill()
    client.publish("in/a", 5, qos=0, retain=True)
    client.wait_for_messages(3, "in/a")
    daemon.start()
    client.publish("in/last", 5)
    client.wait_for_messages(1, "streamhmm/m/last/posterior")
    results = client.wait_for_json(1, "streamhmm/m/a/posterior")
    states_by_step = {result["step"]: result["state"] for result in results}
    assert states_by_step == {1: "idle", 2: "run", 3: "idle"}


@parametrize_protocol
def test_retained_offline_message_is_received_after_a_restart(
    start_mosquitto, connect, start_daemon, protocol
):
    broker = start_mosquitto(queue_qos0_messages="false")
    config = make_config(inputs=[{"topic": "in/{stream}", "availability": "up/{stream}"}])
    daemon = start_daemon(broker, set_protocol(config, protocol))
    client = connect(broker, "#")
    client.publish("in/a", 5, retain=True)
    client.wait_for_messages(1, POSTERIOR_FILTER)
    assert daemon.stop() == 0
    client.publish("up/a", "offline", qos=0, retain=True)
    client.wait_for_messages(1, "up/a")
    daemon.start()
    assert client.wait_for_json(2, "streamhmm/m/a/state")[-1]["stale"]
    assert collect_steps(client, 1) == [("a", 1)]


def test_message_that_matches_no_input_is_not_stored(broker, connect, start_daemon):
    inputs = [{"topic": "in/{stream...}"}, {"topic": "+/{stream}/air"}]
    daemon = start_daemon(broker, make_config(inputs=inputs))
    client = connect(broker, POSTERIOR_FILTER)
    daemon.wait_for_log("to +/#")
    client.publish_all([("alarm/panel", "private"), ("in/a", {"w": 5, "note": "relevant"})])
    client.wait_for_messages(1)
    stored_bytes = b"".join(path.read_bytes() for path in daemon.state_dir.iterdir())
    assert b"relevant" in stored_bytes
    assert b"private" not in stored_bytes
    assert b"panel" not in stored_bytes


def test_daemon_never_consumes_its_own_output(broker, connect, start_daemon):
    # Posteriors have a numeric `step`, so consuming one would produce another.
    daemon = start_daemon(broker, make_config(inputs=[{"topic": "#", "fields": {"w": "step"}}]))
    client = connect(broker, POSTERIOR_FILTER)
    for reading_count in range(1, 4):
        client.publish("a", {"step": 5})
        results = client.wait_for_json(reading_count, POSTERIOR_FILTER)
    steps = [(result["stream"], result["step"]) for result in results]
    assert steps == [("a", 1), ("a", 2), ("a", 3)]
    assert daemon.get_metric("readings_total") == 3
    assert daemon.get_metric("rejected_total") == 0


def test_duplicates_within_repeat_window_produce_one_step(broker, connect, start_daemon):
    input_spec = {"topic": "in/{stream}", "repeat_window": "30s"}
    daemon = start_daemon(broker, make_config(inputs=[input_spec]))
    client = connect(broker, POSTERIOR_FILTER)
    client.publish_all([("in/a", 5)] * 3 + [("in/a", 100)])
    assert collect_steps(client, 2) == [("a", 1), ("a", 2)]
    assert daemon.get_metric("duplicates_total", kind="repeat") == 2


def test_retries_are_dropped_and_sequence_gaps_are_reported(broker, connect, start_daemon):
    daemon = start_daemon(broker, make_config(inputs=[{"topic": "in/{stream}", "sequence": "n"}]))
    client = connect(broker, POSTERIOR_FILTER)
    client.publish_all([("in/a", {"n": number, "w": 5}) for number in (1, 2, 3, 2, 3, 7)])
    client.publish("in/a", {"n": 8, "w": 100})
    assert [result["state"] for result in client.wait_for_json(5)] == ["idle"] * 4 + ["run"]
    assert daemon.get_metric("duplicates_total", kind="retry") == 2
    assert daemon.get_metric("sequence_missed_total") == 3
    assert "skipped 3 messages" in daemon.log


@parametrize_protocol
def test_overlapping_filters_do_not_duplicate_a_reading(
    start_mosquitto, connect, start_daemon, protocol
):
    broker = start_mosquitto(allow_duplicate_messages="true")
    config = make_config(inputs=[{"topic": "in/{stream}"}, {"topic": "+/{stream}"}])
    config["pipelines"]["other"] = make_pipeline(inputs=[{"topic": "in/a", "stream": "b"}])
    start_daemon(broker, set_protocol(config, protocol))
    client = connect(broker, POSTERIOR_FILTER)
    client.publish_all([("in/a", 5)] * 2)
    assert sorted(collect_steps(client, 4)) == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]


def test_shared_subscription_is_rejected_with_the_reason(broker, start_daemon):
    daemon = start_daemon(broker, make_config("$share/group/in/{stream}"), ready=False)
    assert daemon.wait() == 2
    assert "every posterior would be wrong" in daemon.log


@pytest.mark.parametrize("qos", [0, 1])
def test_readings_published_during_downtime_are_processed(mosquitto, connect, start_daemon, qos):
    daemon = start_daemon(mosquitto, make_config())
    assert daemon.stop() == 0
    client = connect(mosquitto, POSTERIOR_FILTER)
    client.publish_all([("in/a", 5)] * 1500, qos)  # above mosquitto's default queue limit
    client.publish("in/a", 5)
    daemon.start()
    assert collect_steps(client, 1501) == [("a", step) for step in range(1, 1502)]


@parametrize_protocol
def test_oversized_messages_block_neither_processing_nor_recovery(
    mosquitto, connect, start_daemon, protocol
):
    daemon = start_daemon(mosquitto, set_protocol(make_config(), protocol))
    client = connect(mosquitto, POSTERIOR_FILTER)
    invalid_messages = [
        ("in/a", b"5" + b" " * 2**20),
        ("in/a", b"5" + b" " * 20 * 2**20),
        ("in/a", b"[" * 100_000),
        ("in/a", b"\xff\x00"),
        (f"in/{'a' * 60_000}", b"5"),
    ]
    publish_burst(mosquitto, invalid_messages)
    client.publish("in/a", 5)
    client.wait_for_messages(1)
    for reason in ("too_large", "too_deep", "malformed", "bad_stream_name"):
        assert daemon.get_metric("rejected_total", reason=reason) >= 1
    assert "connection is down" not in daemon.log
    daemon.kill()
    daemon.start()
    assert set(collect_steps(client, 1)) == {("a", 1)}


@pytest.mark.parametrize("build", ["system", "newer"])
def test_undecodable_properties_do_not_block_the_input(
    start_mosquitto, connect, start_daemon, build
):
    broker = start_mosquitto(build)
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = [("key", "v" * 60_000)] * 50  # above MAX_BUFFERED_BYTES
    publisher = connect(broker, protocol=ProtocolVersion.V5, clean_session=None)
    publisher.publish("in/a", 5)
    publisher.publish("in/a", 5, properties=properties)
    assert collect_steps(client, 2) == [("a", 1), ("a", 2)]
    assert "a malformed packet" in daemon.log
