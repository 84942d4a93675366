import http.client
import json
import shutil
from contextlib import closing

import pytest

from tests.support.configs import POSTERIOR_FILTER, make_config, make_model, make_pipeline
from tests.support.processes import run_cli
from tests.support.waiting import wait_until

REORDERED_MODEL = make_model(
    states=["run", "idle"],
    transition=[[0.8, 0.2], [0.1, 0.9]],
    emissions={"w": {"type": "gaussian", "mean": [100, 5], "sd": [10, 2]}},
)
parametrize_method = pytest.mark.parametrize("method", ["reload", "restart"])


def apply_config(daemon, method, config):
    if method == "reload":
        subscription_count = daemon.log.count("subscribed over")
        daemon.reload(config)
        daemon.wait_for_log("subscribed over", subscription_count + 1)
    else:
        assert daemon.stop() == 0
        daemon.write_config(config)
        daemon.start()


def send_reading(client, topic, value):
    """Publish a reading, and return its posterior message."""
    previous_count = len(client.messages)
    client.publish(topic, value)
    return client.wait_for_json(previous_count + 1)[-1]


@parametrize_method
def test_beliefs_are_migrated_by_state_name(broker, connect, start_daemon, method):
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    send_reading(client, "in/reference", 100)
    send_reading(client, "in/a", 100)
    expected_posterior = send_reading(client, "in/reference", 21)["posterior"]
    apply_config(daemon, method, make_config(model=REORDERED_MODEL))
    result = send_reading(client, "in/a", 21)
    assert result["step"] == 2
    assert list(result["posterior"]) == ["run", "idle"]
    assert result["posterior"] == pytest.approx(expected_posterior, abs=1e-6)


@parametrize_method
def test_belief_resets_to_start_when_no_state_name_matches(broker, connect, start_daemon, method):
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    send_reading(client, "in/a", 100)
    # `start` is the stationary distribution, so an initial transition makes no difference.
    renamed_model = make_model(states=["low", "high"], start=[2 / 3, 1 / 3])
    apply_config(daemon, method, make_config(model=renamed_model))
    migrated_result = send_reading(client, "in/a", 21)
    new_stream_result = send_reading(client, "in/new", 21)
    assert migrated_result["step"] == 2
    assert migrated_result["posterior"] == new_stream_result["posterior"]


@parametrize_method
def test_ring_buffers_refill_after_lag_and_window_change(broker, connect, start_daemon, method):
    daemon = start_daemon(broker, make_config(lag=1, window=2))
    client = connect(broker, POSTERIOR_FILTER)
    for _ in range(4):
        send_reading(client, "in/a", 5)
    apply_config(daemon, method, make_config(lag=3, window=5))
    results = [send_reading(client, "in/a", 100) for _ in range(6)]
    assert [result["step"] for result in results] == list(range(5, 11))
    assert results[0]["smoothed"] is None
    assert results[-1]["smoothed"]["step"] == 7
    assert results[-1]["viterbi"] == [{"state": "run", "steps": 5}]


def test_reload_rereads_the_model_file_and_rejects_an_invalid_one(
    tmp_path, broker, connect, start_daemon
):
    model_path = tmp_path / "model.yaml"
    model_path.write_text(json.dumps(make_model()))
    daemon = start_daemon(broker, make_config(model=model_path))
    client = connect(broker, POSTERIOR_FILTER)
    unnormalized_model = make_model(transition=[[0.9, 0.9], [0.2, 0.8]])
    for invalid_text in (json.dumps(unnormalized_model), "states: ["):
        model_path.write_text(invalid_text)
        daemon.reload()
        assert "model.yaml" in daemon.log.splitlines()[-1]
        assert list(send_reading(client, "in/a", 5)["posterior"]) == ["idle", "run"]
    assert daemon.get_metric("reload_failures_total") == 2
    model_path.write_text(json.dumps(REORDERED_MODEL))
    daemon.reload()
    assert list(send_reading(client, "in/a", 5)["posterior"]) == ["run", "idle"]


def test_restart_only_change_is_logged_and_not_applied(broker, connect, start_daemon):
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    daemon.reload(make_config() | {"prefix": "other"})
    assert "prefix takes effect at the next start" in daemon.log
    assert send_reading(client, "in/a", 5)["step"] == 1


def test_recovery_replays_each_entry_with_its_original_model(mosquitto, connect, start_daemon):
    def make_config_with_means(means):
        emissions = {"w": {"type": "gaussian", "mean": means, "sd": [2, 2]}}
        return make_config(model=make_model(emissions=emissions))

    daemon = start_daemon(mosquitto, make_config_with_means([5, 100]))
    client = connect(mosquitto, POSTERIOR_FILTER)
    send_reading(client, "in/a", 100)
    daemon.reload(make_config_with_means([5, 200]))
    send_reading(client, "in/b", 100)
    assert daemon.get_metric("snapshots_total") == 0
    daemon.kill()
    daemon.write_config(make_config_with_means([100, 99]))
    daemon.start()
    assert daemon.get_metric("state_probability", stream="a", state="run") == 1
    assert daemon.get_metric("state_probability", stream="b", state="run") == 0


@parametrize_method
def test_removed_pipeline_unsubscribes_and_keeps_its_streams(
    start_mosquitto, connect, start_daemon, method
):
    broker = start_mosquitto(log_type="all")
    full_config = {"pipelines": {"m": make_pipeline(), "old": make_pipeline("legacy/{stream}")}}
    daemon = start_daemon(broker, full_config)
    client = connect(broker, POSTERIOR_FILTER)
    send_reading(client, "legacy/a", 100)
    apply_config(daemon, method, make_config())
    client.publish("legacy/ignored", 5)
    send_reading(client, "in/a", 5)
    assert broker.log.count("'legacy/ignored'") == 1  # received, and not forwarded

    assert daemon.stop() == 0
    assert (
        "old has 1 stream, but is not in config.yaml" in run_cli("state", daemon.config_path).stdout
    )
    apply_config(daemon.start(), method, full_config)
    assert send_reading(client, "legacy/a", 21)["step"] == 2

    assert daemon.stop() == 0
    drop_output = run_cli("state", daemon.config_path, "--drop", "old").stdout
    _heading, pipeline_listing = drop_output.split("\n", 1)
    assert "old" not in pipeline_listing
    assert run_cli("state", daemon.config_path, "--drop", "old").returncode == 2
    daemon.start()
    assert send_reading(client, "legacy/a", 21)["step"] == 1
    assert send_reading(client, "in/a", 5)["step"] == 2


def test_change_that_exceeds_max_memory_is_not_journaled(broker, connect, start_daemon):
    config = make_config(max_memory="1MiB")
    oversized_config = make_config(max_memory="1MiB", lag=10_000)
    daemon = start_daemon(broker, config)
    client = connect(broker, POSTERIOR_FILTER)
    client.publish_all((f"in/{index}", 5) for index in range(20))
    client.wait_for_messages(20)

    daemon.reload(oversized_config)
    assert "20 existing streams would grow" in daemon.log
    daemon.kill()
    assert daemon.start(ready=False).wait() == 2
    assert "`max_memory` is 1,048,576" in daemon.log

    daemon.write_config(config)
    daemon.start()
    client.messages.clear()
    client.publish_all([("in/0", 5)] * 5)
    assert wait_until(lambda: any(message.json["smoothed"] for message in client.messages))
    daemon.reload(make_config(max_memory="4KiB"))  # allocates nothing
    assert daemon.get_metric("reload_failures_total") == 0


def test_reload_command_reports_the_outcome(broker, connect, start_daemon):
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)

    def run_reload(config):
        daemon.write_config(config)
        return run_cli("reload", daemon.config_path)

    accepted = run_reload(make_config(model=REORDERED_MODEL) | {"prefix": "other"})
    assert accepted.returncode == 0
    assert "prefix takes effect at the next start" in accepted.stdout
    refused = run_reload(make_config(lag=-1))
    assert refused.returncode == 2
    assert "keeps its current configuration" in refused.stderr
    assert "pipelines.m.lag" in refused.stderr
    assert list(send_reading(client, "in/a", 5)["posterior"]) == ["run", "idle"]

    other_path = shutil.copy(daemon.config_path, daemon.directory / "other.yaml")
    assert f"was started with {daemon.config_path}" in run_cli("reload", other_path).stderr
    with closing(http.client.HTTPConnection(daemon.address)) as connection:
        connection.request("POST", "/control/reload")
        assert connection.getresponse().status == 403

    daemon.kill()
    assert "no daemon is running" in run_reload(make_config()).stderr
    assert daemon.start().stop() == 0
    assert "no daemon is running" in run_reload(make_config()).stderr
