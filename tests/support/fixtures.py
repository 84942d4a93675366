"""Fixtures that start brokers, clients, proxies and daemons, and stop them after the test."""

from itertools import count

import pytest

from tests.support.brokers import EmbeddedBroker, MosquittoBroker, find_mosquitto
from tests.support.clients import MqttClient
from tests.support.daemons import DaemonProcess
from tests.support.tcp_proxy import TcpProxy


@pytest.fixture
def start_mosquitto(request, tmp_path):
    """start_mosquitto(build="system" or "newer", **settings) returns a running broker."""
    broker_numbers = count(1)

    def start_broker(build="system", **settings):
        program = find_mosquitto(build)
        if not program:
            location = "in .tools/mosquitto (see .ci/run)" if build == "newer" else "on PATH"
            pytest.skip(f"needs mosquitto {location}")
        directory = tmp_path / f"broker{next(broker_numbers)}"
        broker = MosquittoBroker(directory, program, **settings).start()
        request.addfinalizer(broker.kill)
        return broker

    return start_broker


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def embedded_broker():
    broker = EmbeddedBroker().start()
    yield broker
    broker.kill()


@pytest.fixture
def broker(request):
    """`mosquitto` if it is installed, and otherwise `embedded_broker`."""
    return request.getfixturevalue("mosquitto" if find_mosquitto() else "embedded_broker")


@pytest.fixture
def connect(request):
    """connect(broker, *filters, **aiomqtt_options) returns a subscribed MqttClient."""

    def connect_client(broker, *filters, **options):
        client = MqttClient(broker.port, *filters, **options)
        request.addfinalizer(client.close)
        return client

    return connect_client


@pytest.fixture
def start_proxy(request):
    """start_proxy(broker) returns a TcpProxy in front of the broker."""

    def create_proxy(broker):
        proxy = TcpProxy(broker)
        request.addfinalizer(proxy.close)
        return proxy

    return create_proxy


@pytest.fixture
def start_daemon(tmp_path):
    """start_daemon(broker, config, ready=True, **process_options) returns a DaemonProcess."""
    daemons = []

    def start_process(broker, config, **options):
        if isinstance(broker, EmbeddedBroker):  # avoids the timeout of the MQTT 5 attempt
            config = config | {"broker": {"protocol": "3.1.1"} | config.get("broker", {})}
        daemon = DaemonProcess(tmp_path / f"daemon{len(daemons) + 1}", broker.url, config)
        daemons.append(daemon)
        return daemon.start(**options)

    yield start_process
    for daemon in daemons:
        daemon.kill()
        print(daemon.log)
    assert not any("Traceback" in daemon.log for daemon in daemons)
