import time

import pytest

from tests.support.configs import make_pipeline

INTERVAL_SECONDS = 0.2


def publish_steadily(client, start_time, values, first_index):
    """Publish on a fixed schedule: the pace is the input that this test is about."""
    for index, value in enumerate(values, first_index):
        time.sleep(max(start_time + index * INTERVAL_SECONDS - time.time(), 0))
        client.publish("in/a", value)


@pytest.mark.parametrize("options", [{}, {"every": "400ms"}])
def test_machine_cycle_during_a_restart_fires_its_alert(mosquitto, connect, start_daemon, options):
    alerts = {"finished": {"state": "idle", "for": 0.5, "after": {"state": "run", "for": 1}}}
    daemon = start_daemon(mosquitto, {"pipelines": {"m": make_pipeline(alerts=alerts, **options)}})
    client = connect(mosquitto, "streamhmm/m/a/event")
    start_time = time.time()
    publish_steadily(client, start_time, [5] * 15, first_index=0)
    daemon.wait_for_metric("readings_total", 15)
    daemon.kill()
    outage_start = time.time()
    publish_steadily(client, start_time, [5] * 3 + [100] * 12 + [5] * 10, first_index=15)

    daemon.start(ready=False)
    index = 40

    def get_alerts():
        events = [message.json for message in client.get_messages()]
        return [event for event in events if event["type"] == "alert"]

    while not get_alerts():
        assert index < 400, daemon.log
        publish_steadily(client, start_time, [5], index)
        index += 1
    (alert,) = get_alerts()
    assert alert["status"] == "firing"
    assert outage_start < alert["time"] < start_time + 45 * INTERVAL_SECONDS
