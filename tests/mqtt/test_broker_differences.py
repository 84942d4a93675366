"""Brokers with other limits and behaviour than mosquitto's defaults."""

import ssl

import pytest
import trustme

from streamhmm.config.broker import BrokerConfig
from streamhmm.config.credentials import create_tls_context
from streamhmm.inputs.message import Message
from streamhmm.mqtt.dotted_topics import DottedTopicRestorer
from tests.support.configs import POSTERIOR_FILTER, make_config
from tests.support.mock_broker import MockBroker

OVERLAPPING_INPUTS = [{"topic": "in/{stream...}"}, {"topic": "+/{stream}/air"}]


@pytest.fixture
def start_mock_broker(request):
    def start_broker(**options):
        broker = MockBroker(**options)
        request.addfinalizer(broker.close)
        return broker

    return start_broker


@pytest.mark.parametrize("has_equal_payloads", [False, True])
@pytest.mark.parametrize("first_packet_id", [1, 20], ids=["restarted ids", "random ids"])
def test_renumbered_messages_are_never_lost(
    start_mock_broker, start_daemon, has_equal_payloads, first_packet_id
):
    broker = start_mock_broker(first_packet_ids=[1, first_packet_id])
    daemon = start_daemon(broker, make_config())
    for index in range(70):
        if index == 50:
            broker.wait_until_acknowledged()
            broker.ignores_pubacks = True
        payload = b"5" if has_equal_payloads else b"%d" % index
        broker.publish("in/a", payload, is_lost=index >= 60)
    daemon.wait_for_metric("readings_total", 60)
    broker.disconnect_subscriber()
    daemon.wait_for_log("subscribed over", 2)
    broker.publish("in/last", b"5")
    daemon.wait_for_metric("streams", 2)
    assert daemon.get_metric("readings_total") == (81 if has_equal_payloads else 71)
    assert daemon.get_metric("possible_redeliveries_total") == (20 if has_equal_payloads else 0)


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_refused_merged_filter_falls_back_to_the_input_filters(
    start_mock_broker, start_daemon, is_reloaded
):
    broker = start_mock_broker(denied_filters=["+/#"])
    config = make_config(inputs=OVERLAPPING_INPUTS)
    first_config = make_config(inputs=OVERLAPPING_INPUTS[:1]) if is_reloaded else config
    daemon = start_daemon(broker, first_config)
    if is_reloaded:
        daemon.reload(config)
    daemon.wait_for_log("to +/+/air, in/#")
    assert daemon.stop() == 0
    daemon.start()
    daemon.wait_for_log("to +/+/air, in/#")
    assert "refused" not in daemon.log
    assert set(broker.subscription_ids) == {"+/+/air", "in/#"}
    for topic in ["in/a/air"] * 3 + ["in/b"] * 2 + ["other/c/air"]:
        broker.publish(topic, b"5")
    daemon.wait_for_metric("streams", 4)
    assert daemon.get_metric("readings_total") == 9  # `in/a/air` matches both inputs


def test_missing_wildcard_support_is_reported(start_mock_broker, start_daemon):
    broker = start_mock_broker(wildcard_subscription_available=False)
    daemon = start_daemon(broker, make_config(), ready=False)
    assert daemon.wait() == 2
    assert "in/+: it does not support wildcard subscriptions" in daemon.log


def test_shortened_session_expiry_is_logged(start_mock_broker, start_daemon):
    daemon = start_daemon(start_mock_broker(session_expiry_interval=3600), make_config())
    assert "keeps the session for only 3,600 s" in daemon.log


@pytest.mark.parametrize(
    ("settings", "expected_warning"),
    [
        ({"retain_available": "false"}, "does not support retained messages"),
        ({"max_qos": 0}, "supports only QoS 0"),
        ({}, "queue_qos0_messages true"),
    ],
)
def test_broker_limit_is_accepted_and_logged_once(
    start_mosquitto, connect, start_daemon, settings, expected_warning
):
    broker = start_mosquitto("newer", **settings)
    daemon = start_daemon(broker, make_config() | {"broker": {"protocol": "auto"}})
    client = connect(broker, POSTERIOR_FILTER)
    for reading_count in (1, 2):
        client.publish("in/a", 5, qos=0)
        client.wait_for_messages(reading_count)
    assert daemon.log.count(expected_warning) == 1
    assert "connection is down" not in daemon.log


@pytest.mark.parametrize(
    ("filters", "topic", "expected_topic"),
    [
        (["plant.a/+"], "plant/a/pump", "plant.a/pump"),
        (["+/v1.2/#"], "x/v1/2/y/z", "x/v1.2/y/z"),
        (["plant.a/+", "plant/a/+"], "plant/a/pump", "plant/a/pump"),
        (["plant.a/+"], "plant/b/pump", "plant/b/pump"),
    ],
)
def test_dots_are_restored_only_in_unexpected_topics(filters, topic, expected_topic):
    message = Message(0.0, topic, b"5")
    DottedTopicRestorer(filters).restore_topics([message])
    assert message.topic == expected_topic


def test_private_ca_is_verified_without_the_strict_profile(tmp_path, monkeypatch):
    def create_strict_context(**options):
        context = create_default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
        return context

    create_default_context = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    config = BrokerConfig.model_validate({"url": "mqtts://127.0.0.1"})
    context = create_tls_context(config.model_copy(update={"ca_file": tmp_path / "ca.pem"}))
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert context.verify_mode == ssl.CERT_REQUIRED
    assert context.check_hostname
