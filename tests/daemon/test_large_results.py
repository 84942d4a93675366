"""One message whose results are much larger than the outbox."""

import signal

import pytest

from streamhmm.engine import result_size
from tests.support.configs import POSTERIOR_FILTER, make_config
from tests.support.engines import EngineHarness, make_message
from tests.support.waiting import wait_until

SAMPLE_COUNT = 1600
SAMPLE_INPUT = {"topic": "in/{stream}", "samples": "v", "value": "w", "sample_rate": 10}
CONFIG = make_config(inputs=[SAMPLE_INPUT], window=10_000, publish={"events": []})
# Each sample starts a Viterbi run, so each posterior is larger than the one before.
PAYLOAD = {"v": [5, 100] * (SAMPLE_COUNT // 2)}


def test_slice_size_does_not_change_the_results(monkeypatch):
    config = make_config(
        inputs=[SAMPLE_INPUT], stale_after=5, alerts={"busy": {"state": "run"}}, window=4
    )
    messages = [
        make_message(4 * index, f"in/{index % 3}", {"v": [5, 5, 100, 100, 21, 5, 100]})
        for index in range(12)
    ]
    expected = EngineHarness(config).process_messages(*messages)
    harness = EngineHarness(config)
    monkeypatch.setattr(
        result_size, "MAX_SLICE_BYTES", 5 * harness.engine.pipelines["m"].event_bytes
    )
    assert harness.process_messages(*messages).published == expected.published
    assert expected.get_events("stale") and expected.get_events("segment")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_results_wait_for_the_broker_live_and_in_recovery(
    start_mosquitto, start_proxy, connect, start_daemon, signal_number
):
    broker = start_mosquitto()
    proxy = start_proxy(broker)
    daemon = start_daemon(proxy, CONFIG)
    client = connect(broker, POSTERIOR_FILTER)

    def assert_outbox_is_bounded():
        queue_depth = daemon.wait_until(lambda: daemon.get_metric("queue_depth", queue="output"))
        assert queue_depth < 2 * SAMPLE_COUNT  # a posterior and a state for each sample

    proxy.drop_traffic("client", connect_contains=b"out")
    client.publish("in/a", PAYLOAD)
    assert_outbox_is_bounded()
    daemon.stop(signal_number)

    broker.stop()
    daemon.write_config(CONFIG | {"broker": {"url": broker.url}})
    daemon.start(ready=False)
    assert_outbox_is_bounded()
    broker.start()
    daemon.wait_until_ready()

    client.publish("in/a", {"v": [5]})
    last_step = SAMPLE_COUNT + 1
    wait_until(lambda: len(client.messages) >= last_step)
    assert client.messages[-1].json["step"] == last_step
    assert len({message.payload for message in client.messages}) == last_step
