import time
from itertools import pairwise

import numpy as np
import pytest

from streamhmm.engine.scheduler.timers import OVERLOAD_THRESHOLD_SECONDS
from tests.support.configs import STATUS_TOPIC, make_config, make_model
from tests.support.load_generator import publish_burst
from tests.support.waiting import wait_until

TICK_SECONDS = 0.2
TRANSITION = [[0.99, 0.01], [0.02, 0.98]]  # mixes slowly, so the posterior reveals a gap's length
CLOCKED_CONFIG = make_config(every="200ms", model=make_model(transition=TRANSITION))


def assert_gap_is_one_prediction_step(client, gap_start, gap_end):
    """Assert that one step without evidence replaces all ticks between the two Unix times."""

    def has_evidence_after_gap():
        return any(
            result["time"] > gap_end and result["loglik"] for result in client.wait_for_json()
        )

    wait_until(has_evidence_after_gap)
    results_by_step = {result["step"]: result for result in client.wait_for_json()}
    results = list(results_by_step.values())
    assert [result["step"] for result in results] == list(range(1, len(results) + 1))
    pairs_across_gap = [
        (earlier, later)
        for earlier, later in pairwise(results)
        if earlier["time"] <= gap_start < later["time"]
    ]
    assert len(pairs_across_gap) == 1
    result_before, result_after = pairs_across_gap[0]
    assert result_after["time"] > gap_end - 3 * TICK_SECONDS
    assert result_after["loglik"] == 0
    tick_count = round((result_after["time"] - result_before["time"]) / TICK_SECONDS)
    gap_transition = np.linalg.matrix_power(TRANSITION, tick_count)
    expected_posterior = list(result_before["posterior"].values()) @ gap_transition
    assert list(result_after["posterior"].values()) == pytest.approx(expected_posterior, abs=2e-6)


@pytest.mark.parametrize("failed_component", ["broker", "daemon"])
def test_ticks_missed_in_an_outage_become_one_step(
    mosquitto, connect, start_daemon, failed_component
):
    daemon = start_daemon(mosquitto, CLOCKED_CONFIG)
    client = connect(mosquitto, "streamhmm/m/a/posterior")
    client.publish("in/a", 100)
    client.wait_for_messages(2)
    if failed_component == "broker":
        mosquitto.stop()
        daemon.wait_for_log("input connection is down")
    else:
        daemon.kill()
    gap_start = time.time()
    time.sleep(6 * TICK_SECONDS)
    gap_end = time.time()
    if failed_component == "broker":
        mosquitto.start()
    else:
        daemon.start()
    assert_gap_is_one_prediction_step(client, gap_start, gap_end)


def test_ticks_pause_while_output_is_blocked(mosquitto, start_proxy, connect, start_daemon):
    proxy = start_proxy(mosquitto)
    daemon = start_daemon(proxy, CLOCKED_CONFIG)
    client = connect(mosquitto, "streamhmm/m/0/posterior")
    publish_burst(mosquitto, ((f"in/{index}", b"100") for index in range(500)))
    client.wait_for_messages(2)
    proxy.drop_traffic("broker", connect_contains=STATUS_TOPIC.encode())
    daemon.wait_until(lambda: daemon.get_metric("queue_depth", queue="output") >= 8192)
    gap_start = time.time()
    queue_depth = daemon.get_metric("queue_depth", queue="output")
    time.sleep(
        OVERLOAD_THRESHOLD_SECONDS + 3 * TICK_SECONDS
    )  # after a shorter gap, every tick runs
    assert daemon.get_metric("queue_depth", queue="output") == queue_depth
    gap_end = time.time()
    proxy.close_connections()
    assert_gap_is_one_prediction_step(client, gap_start, gap_end)
