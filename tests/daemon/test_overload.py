import pytest

from tests.support.configs import STATUS_TOPIC, make_config
from tests.support.load_generator import publish_burst

# Above the number of packet ids, and far above the capacity of the daemon's queues.
BACKLOG_SIZE = 70_000
MAX_QUEUE_DEPTH = 20_000


@pytest.mark.parametrize(("build", "protocol"), [("system", "3.1.1"), ("newer", "5")])
def test_backlog_of_equal_readings_is_applied_exactly_once_across_kills(
    start_mosquitto, start_daemon, connect, build, protocol
):
    broker = start_mosquitto(build)
    daemon = start_daemon(broker, make_config() | {"broker": {"protocol": protocol}})
    assert daemon.stop() == 0
    publish_burst(broker, [("in/a", b"5")] * BACKLOG_SIZE + [("in/last", b"5")])

    def has_processed(reading_count):
        assert daemon.get_metric("queue_depth") < MAX_QUEUE_DEPTH
        if daemon.get_metric("readings_total") >= reading_count:
            return True
        return daemon.get_metric("streams") == 2  # `in/last` marks the end of the backlog

    for _ in range(3):
        daemon.start(ready=False).wait_until(lambda: has_processed(15_000))
        daemon.kill()
    daemon.start(ready=False).wait_until(lambda: has_processed(BACKLOG_SIZE))
    daemon.wait_until_ready()
    daemon.wait_for_metric("queue_depth", 0)
    client = connect(broker, "streamhmm/m/a/posterior")
    client.publish("in/a", 5)
    assert client.wait_for_json()[0]["step"] == BACKLOG_SIZE + 1


def test_unconfirmed_output_applies_backpressure_to_the_input(mosquitto, start_proxy, start_daemon):
    proxy = start_proxy(mosquitto)
    daemon = start_daemon(proxy, make_config())
    proxy.drop_traffic("broker", connect_contains=STATUS_TOPIC.encode())
    publish_burst(mosquitto, [("in/a", b"5")] * 30_000)
    daemon.wait_until(lambda: daemon.get_metric("queue_depth", queue="output") >= 8192)
    daemon.wait_until(lambda: daemon.get_metric("queue_depth", queue="input") >= 4096)
    assert daemon.get_metric("readings_total") < 12_000
    assert daemon.get_metric("queue_depth") < MAX_QUEUE_DEPTH
    proxy.close_connections()
    daemon.wait_for_metric("readings_total", 30_000)
    daemon.wait_for_metric("queue_depth", 0)
    assert daemon.get_metric("readings_total") == 30_000
