"""A daemon whose kernels are not cached: it journals readings, and applies them once compiled."""

import math
import signal
import threading
from functools import partial
from pathlib import Path

import pytest

from streamhmm.daemon import commit_log, service
from streamhmm.engine.engine import Engine
from tests.support.configs import POSTERIOR_FILTER, make_config, make_pipeline
from tests.support.faults import enable_frequent_snapshots
from tests.support.waiting import wait_until

READING = '{"w": 5}'


def compile_until_file_exists(path):
    """Patch a daemon to find no cached kernels, and to finish compiling when `path` exists."""

    async def report_cache_miss(_):
        return False

    enable_frequent_snapshots()
    # The limit is a multiple of the snapshot threshold, so it would pause the consumer at once.
    commit_log._MAX_REPLAY_COST = math.inf
    service.load_cached_kernels = report_cache_miss
    Engine.warm_up = lambda _: wait_until(Path(path).exists, timeout=threading.TIMEOUT_MAX)


@pytest.fixture
def compiled_marker(tmp_path):
    return tmp_path / "compiled"


@pytest.fixture
def cold_patch(compiled_marker):
    return partial(compile_until_file_exists, compiled_marker)


def get_steps(client, count):
    return [posterior["step"] for posterior in client.wait_for_json(count, POSTERIOR_FILTER)]


def test_first_start_keeps_qos_0_readings_and_defers_a_reload(
    mosquitto, connect, start_daemon, cold_patch, compiled_marker
):
    client = connect(mosquitto, POSTERIOR_FILTER)
    daemon = start_daemon(mosquitto, make_config(), ready=False, patch=cold_patch)
    daemon.wait_for_log("subscribed")
    daemon.send_signal(signal.SIGHUP)
    client.publish_all([("in/a", READING)] * 1500, qos=0)
    assert "compiling the kernels" in daemon.http_get("/readyz").text
    assert not client.messages
    compiled_marker.touch()
    assert get_steps(client, 1500) == list(range(1, 1501))
    daemon.wait_until_ready()
    daemon.wait_for_log("reloaded the configuration")
    assert daemon.get_metric("readings_total") == 1500


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM])
def test_restarts_while_compiling_preserve_the_delivery_guarantee(
    mosquitto, start_harness, cold_patch, compiled_marker, stop_signal
):
    harness = start_harness(mosquitto)
    with harness.generate_load():
        harness.subscriber.wait_for_messages(200)
        for _ in range(2):
            harness.daemon.stop(stop_signal)
            harness.start(ready=False, patch=cold_patch)
            harness.daemon.wait_for_log("subscribed")
            initial_size = harness.get_journal_size()
            # The background load pauses while results are outstanding.
            harness.publish_readings(20)
            wait_until(lambda size=initial_size: harness.get_journal_size() > size)
        compiled_marker.touch()
        harness.daemon.wait_until_ready()
    harness.verify_delivery()


def test_changed_configuration_applies_to_readings_that_arrive_while_compiling(
    mosquitto, connect, start_daemon, cold_patch, compiled_marker
):
    client = connect(mosquitto, POSTERIOR_FILTER)
    daemon = start_daemon(mosquitto, make_config())
    client.publish("in/a", READING)
    client.wait_for_messages(1)
    daemon.kill()
    daemon.write_config(make_config(topic="new/{stream}", lag=20))
    daemon.start(ready=False, patch=cold_patch).wait_for_log("subscribed")
    client.publish("new/a", READING)
    compiled_marker.touch()
    wait_until(lambda: client.messages[-1].json["step"] == 2, lambda: client.messages)


@pytest.mark.parametrize("existing_stream_count", [0, 100])
def test_configuration_that_cannot_apply_is_not_journaled(
    mosquitto, connect, start_daemon, cold_patch, compiled_marker, existing_stream_count
):
    """With existing streams, the limit suffices for one stream but not for those in the journal."""
    client = connect(mosquitto, POSTERIOR_FILTER)
    daemon = start_daemon(mosquitto, make_config())
    client.publish_all([(f"in/s{index}", READING) for index in range(existing_stream_count)])
    client.wait_for_messages(existing_stream_count)
    daemon.kill()
    max_memory = 2**20 if existing_stream_count else 2**16
    daemon.write_config({"pipelines": {"m": make_pipeline(lag=10_000, max_memory=max_memory)}})
    compiled_marker.touch()
    assert daemon.start(ready=False, patch=cold_patch).wait() == 2
    assert "max_memory" in daemon.log.splitlines()[-1]
    assert "subscribed" not in daemon.log
    daemon.write_config(make_config())
    assert (daemon.start().get_metric("streams") or 0) == existing_stream_count
