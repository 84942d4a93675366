import asyncio

import pytest

from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt.connection import Connection
from tests.support.configs import POSTERIOR_FILTER, make_config
from tests.support.load_generator import publish_burst


def test_auto_protocol_falls_back_to_mqtt_311(embedded_broker, connect, start_daemon):
    daemon = start_daemon(embedded_broker, make_config() | {"broker": {"protocol": "auto"}})
    client = connect(embedded_broker, POSTERIOR_FILTER)
    client.publish("in/a", 5)
    assert client.wait_for_json()[0]["state"] == "idle"
    assert "subscribed over MQTT 3.1.1" in daemon.log


async def test_batch_size_is_limited_in_bytes(mosquitto):
    """A message can hold thousands of samples, and all results of a batch are held in memory."""
    broker_config = BrokerConfig.model_validate({"url": mosquitto.url})
    async with await Connection.open(broker_config, "reader", persistent=True) as connection:
        await connection.subscribe(["in/a"])
        publish_burst(mosquitto, [("in/a", b"5," * 25_000)] * 100)
        while connection.count_pending_messages() < 100:
            await asyncio.sleep(0.01)
        assert 0 < len(connection.take_batch().messages) < 10


def test_keepalive_detects_an_unresponsive_broker(mosquitto, start_proxy, start_daemon):
    proxy = start_proxy(mosquitto)
    daemon = start_daemon(proxy, make_config() | {"broker": {"keepalive": 1}})
    proxy.drop_traffic("broker")
    daemon.wait_for_log("timed out waiting for a response")
    daemon.wait_for_log("subscribed over", 2)


@pytest.mark.parametrize("build", ["system", "newer"])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_client_id_takeover_is_logged(start_mosquitto, start_daemon, build, protocol):
    broker = start_mosquitto(build)
    config = make_config() | {"broker": {"client_id": "duplicate", "protocol": protocol}}
    first_daemon = start_daemon(broker, config)
    start_daemon(broker, config, ready=False)
    first_daemon.wait_for_log("another client")
    assert "client id" in first_daemon.log
