import shutil
import socket
import subprocess

import pytest

from tests.support.brokers import HOST
from tests.support.clients import ReceivedMessage
from tests.support.configs import POSTERIOR_FILTER, STATUS_TOPIC, make_config
from tests.support.daemons import HttpResponse
from tests.support.load_generator import publish_burst


def test_metrics_match_the_published_probabilities(broker, connect, start_daemon):
    daemon = start_daemon(broker, make_config(forecast=[1, 2]))
    client = connect(broker, POSTERIOR_FILTER)
    client.publish_all([("in/a", 5), ("in/b", 100), ("in/b", 21)])
    latest_results = {result["stream"]: result for result in client.wait_for_json(3)}
    for stream, result in latest_results.items():
        labels = {"pipeline": "m", "stream": stream, "state": "run"}
        assert daemon.get_metric("state_probability", **labels) == result["posterior"]["run"]
        forecast_probability = daemon.get_metric("forecast_probability", horizon="2", **labels)
        assert forecast_probability == result["forecast"]["2"]["run"]
    assert daemon.get_metric("readings_total", pipeline="m") == 3
    assert daemon.get_metric("streams", pipeline="m") == 2
    daemon.wait_for_metric("queue_depth", 0)
    assert daemon.get_metric("latency_seconds_count") >= 1
    assert daemon.http_get("/healthz") == HttpResponse(200, "ok\n")
    assert daemon.http_get("/readyz") == HttpResponse(200, "ready\n")


def test_promtool_accepts_the_metrics(broker, connect, start_daemon):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, from Prometheus")
    daemon = start_daemon(broker, make_config())
    stream_name = 'a"b\\c} 1 é'
    connect(broker).publish(f"in/{stream_name}", 5)
    daemon.wait_for_metric("state_probability", 1, stream=stream_name, state="idle")
    exposition = daemon.http_get("/metrics").text
    promtool = subprocess.run(
        ["promtool", "check", "metrics"], input=exposition, text=True, capture_output=True
    )
    assert promtool.stderr == ""
    assert promtool.returncode == 0


def test_invalid_payloads_are_counted_logged_once_and_ignored(broker, connect, start_daemon):
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    invalid_messages = [("in/a", '{"w": ')] * 150 + [("in/other", '{"battery": 80}')] * 50
    client.publish_all([("in/a", 5), *invalid_messages, ("in/a", 5)])
    steps = [(result["stream"], result["step"]) for result in client.wait_for_json(2)]
    assert steps == [("a", 1), ("a", 2)]
    assert daemon.get_metric("rejected_total", reason="malformed") == 150
    assert daemon.get_metric("rejected_total", reason="no_features") == 50
    assert daemon.get_metric("streams") == 1
    rejection_lines = [line for line in daemon.log.splitlines() if "rejected" in line]
    malformed_line, no_features_line = rejection_lines
    assert "'in/a'" in malformed_line
    assert "truncated" in malformed_line
    assert "'in/other'" in no_features_line
    assert "battery" in no_features_line


def test_many_stream_names_respect_max_streams_and_max_series(mosquitto, connect, start_daemon):
    daemon = start_daemon(mosquitto, make_config(max_streams=1000) | {"http": {"max_series": 400}})
    client = connect(mosquitto, "streamhmm/m/known/posterior")
    client.publish("in/known", 100)
    publish_burst(mosquitto, ((f"in/{index}", b"5") for index in range(19_999)))
    client.publish("in/known", 21)
    states = [(result["step"], result["state"]) for result in client.wait_for_json(2)]
    assert states == [(1, "run"), (2, "run")]
    assert daemon.get_metric("streams") == 1000
    assert daemon.get_metric("rejected_total", reason="stream_limit") == 19_000
    state_samples = daemon.get_metric_samples("state_probability")
    forecast_samples = daemon.get_metric_samples("forecast_probability")
    assert 0 < len(state_samples) + len(forecast_samples) <= 400
    assert daemon.get_metric("streams_unexported") == 1000 - len(state_samples) / 2
    assert daemon.log.count("max_streams") == 1


def test_status_is_online_only_while_subscribed(mosquitto, connect, start_daemon):
    client = connect(mosquitto, STATUS_TOPIC, POSTERIOR_FILTER)
    daemon = start_daemon(mosquitto, make_config(), ready=False)
    client.wait_for_last_payload(STATUS_TOPIC, b"online")
    client.publish("in/a", 5, qos=0)
    assert client.wait_for_json(1, POSTERIOR_FILTER)[0]["step"] == 1
    daemon.kill()
    client.wait_for_last_payload(STATUS_TOPIC, b"offline")
    status_messages = connect(mosquitto, STATUS_TOPIC).wait_for_messages()
    assert status_messages == [ReceivedMessage(STATUS_TOPIC, b"offline", retained=True)]


def test_http_port_in_use_is_reported(broker, start_daemon):
    with socket.create_server((HOST, 0)) as other_server:
        host, port = other_server.getsockname()
        config = make_config() | {"http": {"listen": f"{host}:{port}"}}
        daemon = start_daemon(broker, config, ready=False)
        assert daemon.wait() == 2
    assert f"cannot listen on {host}:{port}" in daemon.log
