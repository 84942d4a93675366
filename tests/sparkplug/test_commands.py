"""Sparkplug through the daemon and the other commands."""

import json
import subprocess
from pathlib import Path

import pytest

from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.inputs.recording import encode_recording
from tests.sparkplug.payloads import SPARKPLUG_INPUT, EdgeNode, make_sparkplug_config
from tests.support.engines import make_message
from tests.support.processes import run_cli
from tests.support.shared import REPOSITORY_ROOT
from tests.support.waiting import wait_until

PYSPARKPLUG_PYTHON = REPOSITORY_ROOT / ".tools/pysparkplug/bin/python"
STREAM_TOPIC = "streamhmm/m/plant%2Fedge%2Fpump"
COMMAND_TOPIC = "spBv1.0/plant/NCMD/edge"


@pytest.fixture
def start_edge_node(request, mosquitto):
    if not PYSPARKPLUG_PYTHON.exists():
        pytest.skip("needs .tools/pysparkplug (see .ci/run)")

    def start_process():
        script_path = Path(__file__).with_name("pysparkplug_node.py")
        arguments = [PYSPARKPLUG_PYTHON, "-I", script_path, str(mosquitto.port)]
        process = subprocess.Popen(arguments, stdin=subprocess.PIPE, bufsize=0)
        request.addfinalizer(process.communicate)
        request.addfinalizer(process.kill)
        return process

    return start_process


def wait_for_state(client, expected_state, is_stale=False):
    def has_expected_state():
        states = [message.json for message in client.get_messages(f"{STREAM_TOPIC}/state")]
        return states and (states[-1]["state"], states[-1]["stale"]) == (expected_state, is_stale)

    wait_until(has_expected_state, lambda: client.messages[-10:])


def write_config(directory, config):
    path = directory / "config.yaml"
    path.write_text(json.dumps(config))
    return path


def test_pysparkplug_through_late_start_crash_and_node_death(
    mosquitto, connect, start_daemon, start_edge_node
):
    client = connect(mosquitto, "streamhmm/#", "spBv1.0/#")
    edge_node = start_edge_node()
    client.wait_for_messages(1, "spBv1.0/plant/DBIRTH/#")
    config = make_sparkplug_config(every=0.1)
    daemon = start_daemon(mosquitto, config)
    edge_node.stdin.write(b"10\n")
    wait_for_state(client, "run")
    assert daemon.get_metric("missing_births_total") == 1
    assert daemon.get_metric("rebirth_requests_total") == 1

    # Without rebirths, only the recovered aliases can explain the next values.
    daemon.reload(make_sparkplug_config([SPARKPLUG_INPUT | {"rebirth": False}], every=0.1))
    daemon.kill()
    edge_node.stdin.write(b"1\n")
    daemon.start()
    wait_for_state(client, "idle")
    assert daemon.stop() == 0
    daemon.start()
    edge_node.stdin.write(b"10\n")
    wait_for_state(client, "run")
    assert len(client.get_messages(COMMAND_TOPIC)) == 1

    edge_node.kill()
    wait_for_state(client, "run", is_stale=True)
    start_edge_node()
    wait_for_state(client, "idle")
    events = [message.json for message in client.get_messages(f"{STREAM_TOPIC}/event")]
    changes = {event["step"]: event["to"] for event in events if event["type"] == "change"}
    assert list(changes.values()) == ["idle", "run", "idle"]

    late_client = connect(mosquitto, "spBv1.0/#")
    late_client.publish("spBv1.0/end", "")
    late_client.wait_for_messages(1, "spBv1.0/end")
    assert not any(message.retained for message in late_client.messages)


def test_refused_rebirth_request_does_not_affect_results(
    tmp_path, start_mosquitto, connect, start_daemon
):
    acl_path = tmp_path / "acl"
    acl_path.write_text(f"topic readwrite #\ntopic deny {COMMAND_TOPIC}\n")
    broker = start_mosquitto(acl_file=acl_path)
    daemon = start_daemon(broker, make_sparkplug_config())
    client = connect(broker, "streamhmm/#")
    node = EdgeNode()
    client.publish(*node.make_data(10.0))
    daemon.wait_for_log("the broker refused a rebirth request")
    client.publish_all([node.make_node_birth(), node.make_device_birth(amps=10.0)])
    wait_for_state(client, "run")
    assert daemon.get_metric("rebirth_failures_total") >= 1
    assert daemon.get_metric("results_refused_total") == 0
    assert {message.payload for message in client.get_messages("streamhmm/status")} == {b"online"}


def test_record_and_check_live_read_what_a_node_sends(tmp_path, mosquitto, connect):
    config = make_sparkplug_config() | {"broker": {"url": mosquitto.url}}
    config_path = write_config(tmp_path, config)
    recording_path = tmp_path / "recording.jsonl"
    node = EdgeNode()
    messages = [node.make_node_birth(), node.make_device_birth(), node.make_data(10.5)]
    messages.append(EdgeNode("late").make_data(1.0))
    client = connect(mosquitto, "spBv1.0/+/NCMD/#")
    client.publish_all(messages, retain=True)

    report = run_cli("check", config_path, "--live", "--duration", 2).stdout
    assert "The latest values are amps = 1.0, temp = 20.0." in report
    assert "Node 'plant/edge' is online.\n    'bdSeq' = 7" in report
    assert "Device 'plant/edge/pump' is online.\n    'Motor/Amps' = 10.5\n    'Temp' = 20" in report
    assert "Device 'plant/late/pump' sent no birth" in report
    assert not client.messages

    run_cli("record", config_path, "-o", recording_path, "--duration", 2)
    result = run_cli("replay", config_path, recording_path, "--explain")
    assert '"features":{"amps":1.0,"temp":20.0}' in result.stdout
    assert "NCMD" not in result.stdout


def test_fit_reads_a_recording_through_the_aliases(tmp_path):
    node = EdgeNode()
    messages = [node.make_node_birth(), node.make_device_birth()]
    messages += [node.make_data((1, 10)[index // 20 % 2] + index % 7 / 10) for index in range(200)]
    recording_path = tmp_path / "recording.jsonl"
    recording_path.write_bytes(
        encode_recording(make_message(index, *message) for index, message in enumerate(messages))
    )
    config = make_sparkplug_config([{"preset": "sparkplug", "fields": {"amps": "Motor/Amps"}}])
    model_path = tmp_path / "model.yaml"
    options = ["--features", "amps", "--states", 2, "--emission", "amps=gaussian", "-o", model_path]
    result = run_cli("fit", recording_path, "--config", write_config(tmp_path, config), *options)
    assert result.returncode == 0, result.stderr
    means = load_yaml_file(model_path, dict)["emissions"]["amps"]["mean"]
    assert sorted(means) == pytest.approx([1.3, 10.3], abs=0.1)
