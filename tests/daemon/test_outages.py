import random
import time

import pytest

from tests.support.configs import POSTERIOR_FILTER, STATUS_TOPIC, make_config
from tests.support.waiting import wait_until


@pytest.mark.parametrize("build", ["system", "newer"])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_connection_loss_preserves_the_delivery_guarantee(
    start_mosquitto, start_proxy, start_harness, build, protocol
):
    broker = start_mosquitto(build)
    proxy = start_proxy(broker)
    harness = start_harness(broker, proxy=proxy, protocol=protocol)
    daemon = harness.daemon
    for disconnect_count, sender in enumerate(["client", "broker", "client"], start=1):
        harness.publish_readings(100)
        previous_count = proxy.dropped_byte_count
        proxy.drop_traffic(sender)
        harness.publish_readings(100)
        if sender == "client":  # these readings are committed, but their PUBACKs are dropped
            daemon.wait_for_metric("readings_total", len(harness.readings), pipeline="m")
        wait_until(lambda threshold=previous_count: proxy.dropped_byte_count > threshold)
        proxy.close_connections()
        daemon.wait_for_log("subscribed over", disconnect_count + 1)
        daemon.wait_until_ready()
    daemon.wait_until(lambda: daemon.get_metric("redeliveries_total") >= 200)
    harness.verify_delivery()


@pytest.mark.parametrize("build", ["system", "newer"])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_restart_of_a_persistent_broker_preserves_the_delivery_guarantee(
    start_mosquitto, start_harness, build, protocol
):
    broker = start_mosquitto(build)
    rng = random.Random(0)
    harness = start_harness(broker, protocol=protocol)
    for restart_count in range(1, 4):
        harness.daemon.pause()  # so that the broker stops with messages in flight
        harness.publish_readings(500)
        harness.daemon.resume()
        time.sleep(rng.uniform(0, 0.03))
        broker.stop()
        harness.wait_until_disconnected()
        broker.start()
        harness.daemon.wait_for_log("subscribed over", restart_count + 1)
    assert harness.daemon.get_metric("sessions_lost_total") == 0
    harness.verify_delivery()


def test_second_crash_republishes_only_unconfirmed_results(
    mosquitto, start_proxy, connect, start_daemon
):
    proxy = start_proxy(mosquitto)
    client = connect(mosquitto)
    daemon = start_daemon(proxy, make_config())
    client.publish_all([("in/confirmed", 5)] * 50)
    daemon.wait_for_metric("readings_total", 50)
    daemon.wait_for_metric("queue_depth", 0)
    # Only the output connection has the status topic, as its will, in its CONNECT packet.
    proxy.drop_traffic("broker", connect_contains=STATUS_TOPIC.encode())
    client.publish("in/unconfirmed", 5)
    daemon.wait_for_metric("readings_total", 51)
    unconfirmed_count = daemon.get_metric("queue_depth", queue="output")
    assert 0 < unconfirmed_count < 50
    daemon.kill()
    proxy.close()

    daemon.start(ready=False)
    daemon.wait_for_log("nothing is listening")
    daemon.reload(make_config("other/{stream}"))  # writes to the journal before any confirmation
    daemon.kill()

    daemon.start(ready=False)
    assert daemon.get_metric("queue_depth", queue="output") == unconfirmed_count


def test_beliefs_survive_a_broker_restart_without_persistence(
    start_mosquitto, connect, start_daemon
):
    broker = start_mosquitto(persistence="false")
    daemon = start_daemon(broker, make_config())
    connect(broker).publish("in/a", 100)
    daemon.wait_for_metric("readings_total", 1)
    daemon.wait_for_metric("queue_depth", 0)
    assert daemon.get_metric("broker_connected") == 1

    broker.stop()
    daemon.wait_for_metric("broker_connected", 0)
    assert daemon.http_get("/readyz").status == 503
    assert daemon.http_get("/healthz").status == 200
    daemon.wait_for_log(f"nothing is listening at {broker.url}")

    broker.start()
    daemon.wait_for_metric("broker_connected", 1)
    assert connect(broker, "streamhmm/m/a/state").wait_for_json()[0]["state"] == "run"
    client = connect(broker, POSTERIOR_FILTER)
    client.publish("in/a", 21)
    (result,) = client.wait_for_json()
    assert result["step"] == 2
    assert result["state"] == "run"  # from the start distribution, 21 would give `idle`
    assert daemon.get_metric("sessions_lost_total") == 1
    assert "the broker has lost the session" in daemon.log


def test_daemon_waits_for_a_broker_that_starts_later(mosquitto, start_daemon):
    mosquitto.stop()
    daemon = start_daemon(mosquitto, make_config(), ready=False)
    daemon.wait_for_log("nothing is listening")
    response = daemon.http_get("/readyz")
    assert response.status == 503
    assert "not subscribed" in response.text
    mosquitto.start()
    daemon.wait_until_ready()


def test_shutdown_succeeds_while_the_broker_is_down(mosquitto, start_daemon):
    daemon = start_daemon(mosquitto, make_config())
    mosquitto.stop()
    daemon.wait_for_log("connection is down")
    assert daemon.stop() == 0
