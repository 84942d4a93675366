"""Home Assistant MQTT discovery."""

import json
import re

import jinja2

from streamhmm.engine.snapshot import capture_full_snapshot, restore_engine
from streamhmm.engine.spec.pipeline import EngineSpec
from tests.support.configs import make_config, make_model, make_pipeline
from tests.support.engines import START_TIME, EngineHarness

CONFIG_TOPIC = "homeassistant/device/streamhmm_m_a/config"
AVAILABILITY_TOPIC = "streamhmm/m/a/availability"
BIRTH_TOPIC = "homeassistant/status"


def make_discovery_config(**pipeline_options):
    defaults = {"alerts": {"busy": {"state": "run"}}, "stale_after": 60, "forget_after": 600}
    return make_config(**defaults | pipeline_options) | {"home_assistant": True}


def render_entities(retained_messages):
    """Render each entity's template as Home Assistant does, keyed by device and entity name."""
    entity_values = {}
    unique_ids = set()
    for topic, payload in retained_messages.items():
        if not topic.endswith("/config"):
            continue
        assert re.fullmatch(r"homeassistant/device/[A-Za-z0-9_-]+/config", topic)
        config = json.loads(payload)
        assert config["device"]["identifiers"]
        assert config["origin"]["name"]
        for component in config["components"].values():
            value_json = json.loads(retained_messages[component["state_topic"]])
            value = jinja2.Template(component["value_template"]).render(value_json=value_json)
            if "options" in component:
                assert value in component["options"]
            entity_values[config["device"]["name"], component["name"]] = value
            unique_ids.add(component["unique_id"])
    assert len(unique_ids) == len(entity_values)
    return entity_values


def test_device_has_state_probability_alert_and_misfit_entities():
    harness = EngineHarness(make_discovery_config()).send_message(0, 100)
    retained_messages = harness.get_retained_messages()
    assert render_entities(retained_messages) == {
        ("a", "State"): "run",
        ("a", "idle probability"): "0.0",
        ("a", "run probability"): "100.0",
        ("a", "busy"): "ON",
        ("a", "Model misfit"): "OFF",
    }
    config = json.loads(retained_messages[CONFIG_TOPIC])
    assert config["availability_mode"] == "all"
    availability_topics = [entry["topic"] for entry in config["availability"]]
    assert availability_topics == ["streamhmm/status", AVAILABILITY_TOPIC]


def test_special_characters_are_escaped_and_ids_stay_unique():
    template_state = "{{ 7 * 7 }}"
    quoted_state = 'it\'s "on" \\ ü'
    alert_name = '" or "{%'
    config = make_discovery_config(
        model=make_model(states=[template_state, quoted_state]),
        alerts={alert_name: {"state": template_state}},
    )
    harness = EngineHarness(config)
    for stream in ["Küche 1", "K?che 1", "K-che-1"]:
        harness.send_message(0, 100, f"in/{stream}")
    entity_values = render_entities(harness.get_retained_messages())
    assert len(entity_values) == 15
    assert entity_values["Küche 1", "State"] == quoted_state
    assert entity_values["Küche 1", f"{quoted_state} probability"] == "100.0"
    assert entity_values["Küche 1", alert_name] == "OFF"


def test_device_is_unavailable_while_stale_and_deleted_with_its_stream():
    harness = EngineHarness(make_discovery_config()).send_message(0, 100)
    assert harness.get_retained_messages()[AVAILABILITY_TOPIC] == b"online"
    harness.advance_to(100)
    assert harness.get_retained_messages()[AVAILABILITY_TOPIC] == b"offline"
    harness.advance_to(1000)
    assert harness.get_retained_messages() == {}


def test_devices_are_announced_again_after_a_birth_message_and_a_reconnect():
    harness = EngineHarness(make_discovery_config()).send_message(0, 100)

    def count_announcements():
        return sum(topic == CONFIG_TOPIC for topic, _, _ in harness.published)

    harness.send_message(10, "online", BIRTH_TOPIC)
    assert count_announcements() == 1
    harness.advance_to(14)
    assert count_announcements() == 2
    harness.engine.resume_input(START_TIME + 20)
    harness.advance_to(20)
    assert count_announcements() == 3


def test_reload_deletes_removed_components_and_devices():
    harness = EngineHarness(make_discovery_config()).send_message(0, 100)
    harness.engine.configure(EngineSpec.model_validate(make_discovery_config(alerts={})))
    _, removal_config, final_config = harness.advance_to(1).get_payloads("config")
    assert removal_config["components"]["alert_busy"] == {"platform": "binary_sensor"}
    assert "alert_busy" not in final_config["components"]

    harness.engine.configure(EngineSpec.model_validate(make_config()))
    assert list(harness.advance_to(2).get_retained_messages()) == ["streamhmm/m/a/state"]


def test_late_subscriber_receives_the_retained_device(mosquitto, start_daemon, connect):
    daemon = start_daemon(mosquitto, make_discovery_config(topic="#", stale_after=None))
    early_client = connect(mosquitto, CONFIG_TOPIC, AVAILABILITY_TOPIC)
    early_client.publish("a", "100")
    early_client.wait_for_messages(2)
    early_client.publish(BIRTH_TOPIC, "online")
    early_client.wait_for_messages(2, CONFIG_TOPIC)
    late_client = connect(mosquitto, "homeassistant/#", "streamhmm/m/#")
    messages = late_client.wait_for_messages(4)
    retained_messages = {message.topic: message.payload for message in messages}
    assert render_entities(retained_messages)["a", "State"] == "run"
    assert daemon.get_metric("streams", pipeline="m") == 1


def test_prefix_change_leaves_nothing_retained_under_the_old_prefix():
    harness = EngineHarness(make_discovery_config()).send_message(0, 100)
    old_topics = set(harness.get_retained_messages())
    spec = EngineSpec.model_validate(make_discovery_config() | {"prefix": "plant"})
    harness.collect_result(harness.engine.configure(spec))
    topics = set(harness.advance_to(1).get_retained_messages())
    assert "plant/m/a/state" in topics
    assert not topics & old_topics


def test_removed_pipeline_is_withdrawn_once_as_another_daemon_may_take_it_over():
    engine = EngineHarness().send_message(0, 100).engine
    other_spec = EngineSpec.model_validate({"pipelines": {"other": make_pipeline()}})
    assert engine.configure(other_spec).topics == ["streamhmm/m/a/state"]
    snapshot = capture_full_snapshot(engine)
    assert restore_engine(snapshot.header, snapshot.blocks.get).configure(other_spec).topics == []
