"""The daemon's delivery guarantee on RabbitMQ's MQTT plugin, which renumbers resent messages."""

import signal
from functools import partial
from types import SimpleNamespace

import pytest

from tests.cluster.rabbitmq import RabbitCluster
from tests.support.brokers import HOST, allocate_port
from tests.support.configs import make_config
from tests.support.durability import DurabilityHarness
from tests.support.waiting import wait_until

parametrize_protocol = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


@pytest.fixture(scope="module")
def mqtt_plugin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rabbitmq")
    plugins_path = directory / "enabled_plugins"
    plugins_path.write_text("[rabbitmq_mqtt, rabbitmq_stream].")
    port = allocate_port()
    settings = {"mqtt.listeners.tcp.1": f"{HOST}:{port}"}
    env = {"RABBITMQ_ENABLED_PLUGINS_FILE": str(plugins_path)}
    with RabbitCluster(directory, 1, settings, env):
        yield SimpleNamespace(port=port, url=f"mqtt://{HOST}:{port}")


@parametrize_protocol
@pytest.mark.parametrize("has_equal_payloads", [False, True], ids=["varied", "equal"])
def test_stalled_and_dropped_connections_lose_no_reading(
    mqtt_plugin, start_proxy, connect, start_daemon, print_statistics, protocol, has_equal_payloads
):
    proxy = start_proxy(mqtt_plugin)
    daemon = start_daemon(proxy, make_config() | {"broker": {"protocol": protocol}})
    publisher = connect(mqtt_plugin)
    values = []

    def publish_readings(reading_count):
        start = len(values)
        values.extend(
            5 if has_equal_payloads else 5 + index / 1000
            for index in range(start, start + reading_count)
        )
        publisher.publish_all([("in/a", value) for value in values[start:]])

    def wait_until_processed():
        daemon.wait_until(lambda: (daemon.get_metric("readings_total") or 0) >= len(values))

    for disconnect_count, sender in enumerate(["broker", "client"] * 3, start=1):
        publish_readings(200)
        wait_until_processed()
        previous_count = proxy.dropped_byte_count
        proxy.drop_traffic(sender)
        publish_readings(50)
        wait_until(lambda threshold=previous_count: proxy.dropped_byte_count > threshold)
        proxy.close_connections()
        daemon.wait_for_log("subscribed over", disconnect_count + 1)
    publisher.publish("in/last", 5)
    daemon.wait_for_metric("streams", 2)

    extra_count = daemon.get_metric("readings_total") - len(values) - 1
    doubt_count = daemon.get_metric("possible_redeliveries_total")
    print_statistics({"readings": len(values), "applied twice": extra_count, "doubt": doubt_count})
    assert 0 <= extra_count <= doubt_count
    if not has_equal_payloads:
        assert doubt_count == 0
        assert daemon.get_metric("redeliveries_total") > 0


@parametrize_protocol
def test_kills_preserve_the_delivery_guarantee(
    tmp_path, mqtt_plugin, connect, print_statistics, request, protocol
):
    connect_client = partial(connect, mqtt_plugin)
    harness = DurabilityHarness(
        tmp_path, mqtt_plugin.url, connect_client, protocol, use_sequence_numbers=True
    )
    harness.start()
    request.addfinalizer(harness.daemon.kill)
    with harness.generate_load():
        for _ in range(5):
            harness.daemon.wait_until(lambda: harness.daemon.get_metric("readings_total"))
            assert harness.daemon.kill() == -signal.SIGKILL
            harness.start()
    print_statistics(harness.verify_delivery())


def test_topics_with_dots_reach_their_inputs(mqtt_plugin, connect, start_daemon):
    inputs = [{"topic": "plant.a/{stream}"}, {"topic": "named/{stream...}"}]
    daemon = start_daemon(mqtt_plugin, make_config(inputs=inputs))
    client = connect(mqtt_plugin, "streamhmm/m/+/posterior")
    client.publish_all([("plant.a/pump", 5), ("named/room.1", 5)])
    assert {result["stream"] for result in client.wait_for_json(2)} == {"pump", "room/1"}
    assert "keeps the session for only 86,400 s" in daemon.log
