"""Configurations that share a directory or a broker."""

import pytest

from tests.support.configs import POSTERIOR_FILTER, STATUS_TOPIC, make_config, make_pipeline
from tests.support.processes import run_cli

OTHER_CONFIG = {"pipelines": {"other": make_pipeline("other/{stream}")}}


def switch_file(daemon, file_name, config):
    daemon.config_path = daemon.directory / file_name
    daemon.write_config(config)


def test_directory_of_another_file_is_refused_and_its_backlog_kept(
    mosquitto, connect, start_daemon
):
    daemon = start_daemon(mosquitto, make_config())
    assert daemon.stop() == 0
    client = connect(mosquitto, POSTERIOR_FILTER)
    client.publish("in/a", 5)
    for config in [OTHER_CONFIG, make_config("other/{stream}"), make_config() | {"prefix": "b"}]:
        switch_file(daemon, "other.yaml", config)
        assert daemon.start(ready=False).wait() == 2
        assert f"belongs to {daemon.directory / 'config.yaml'}" in daemon.log
    switch_file(daemon, "config.yaml", make_config())
    daemon.start()
    assert client.wait_for_json(1)[0]["stream"] == "a"


def test_edited_copied_renamed_and_released_files_keep_the_directory(broker, start_daemon):
    daemon = start_daemon(broker, OTHER_CONFIG)

    def restart_with_file(file_name, config):
        assert daemon.stop() == 0
        switch_file(daemon, file_name, config)
        daemon.start()

    restart_with_file("config.yaml", make_config())
    restart_with_file("copy.yaml", make_config(lag=2))
    daemon.config_path.unlink()
    restart_with_file("renamed.yaml", OTHER_CONFIG)
    daemon.write_config(OTHER_CONFIG | {"state_dir": "elsewhere"})
    restart_with_file("successor.yaml", make_config())


@pytest.mark.parametrize("stop_method", ["kill", "stop"])
def test_home_assistant_devices_follow_the_status_of_their_own_daemon(
    mosquitto, connect, start_daemon, stop_method
):
    client = connect(mosquitto, f"{STATUS_TOPIC}/#", "homeassistant/#")

    def get_status_topic(input_topic, device_id):
        client.publish(input_topic, 5)
        config = client.wait_for_json(1, f"homeassistant/device/{device_id}/config")[0]
        status_entry, _stream_entry = config["availability"]
        client.wait_for_last_payload(status_entry["topic"], b"online")
        return status_entry["topic"]

    first_daemon = start_daemon(mosquitto, make_config() | {"home_assistant": True})
    first_topic = get_status_topic("in/a", "streamhmm_m_a")
    assert f"status topic: {first_topic}" in first_daemon.log
    getattr(first_daemon, stop_method)()
    client.wait_for_last_payload(STATUS_TOPIC, b"offline")
    client.wait_for_last_payload(first_topic, b"offline")

    start_daemon(mosquitto, OTHER_CONFIG | {"home_assistant": True, "daemon_id": "north"})
    assert get_status_topic("other/a", "streamhmm_other_a") == "streamhmm/status/north"
    assert connect(mosquitto, first_topic).wait_for_messages(1)[0].payload == b"offline"


def test_retained_messages_follow_a_pipeline_through_removal_return_and_drop(
    mosquitto, connect, start_daemon
):
    config = make_config(alerts={"busy": {"state": "run"}}) | {"home_assistant": True}
    renamed_config = config | {"pipelines": {"renamed": config["pipelines"]["m"]}}
    state_topic = "streamhmm/m/a/state"
    availability_topic = "streamhmm/m/a/availability"
    daemon = start_daemon(mosquitto, config)
    client = connect(mosquitto, "streamhmm/m/#", "homeassistant/#")
    client.publish("in/a", 100)
    client.wait_for_last_payload(availability_topic, b"online")

    daemon.reload(renamed_config)
    client.wait_for_last_payload(state_topic, b"")
    client.wait_for_last_payload(availability_topic, b"offline")

    daemon.reload(config)
    client.wait_for_last_payload(availability_topic, b"online")
    assert client.get_messages(state_topic)[-1].json["alerts"] == ["busy"]

    assert daemon.stop() == 0
    assert run_cli("state", daemon.config_path, "--drop", "m").returncode == 0
    daemon.start()
    for topic in {message.topic for message in client.messages} - {"streamhmm/m/a/event"}:
        client.wait_for_last_payload(topic, b"")
