"""Each example in docs/devices.md, run through mosquitto with typical messages of its device."""

import re
import time
from typing import NamedTuple

import pytest
from ruamel.yaml import YAML

from streamhmm.inputs.presets import load_presets
from tests.support.configs import make_model
from tests.support.shared import REPOSITORY_ROOT

YAML_BLOCKS = re.findall(
    r"```yaml\n(- .*?)```", (REPOSITORY_ROOT / "docs" / "devices.md").read_text(), re.DOTALL
)
DOCUMENTED_INPUTS = {
    inputs[0]["preset"]: inputs for inputs in map(YAML(typ="safe").load, YAML_BLOCKS)
}
SEND_TIME = time.time() - 60
ISO_TIMESTAMP = time.strftime("%Y-%m-%dT%H:%M:%S.250318467Z", time.gmtime(SEND_TIME))
UNIX_TIMESTAMP = int(SEND_TIME) + 0.25


def make_shelly_payload(method, timestamp, **params):
    return {"src": "plug-a", "method": method, "params": {"ts": timestamp} | params}


def make_things_stack_payload(frame_count, **decoded_payload):
    uplink = {"f_port": 2} | ({"f_cnt": frame_count} if frame_count else {})
    return {
        "received_at": ISO_TIMESTAMP,
        "uplink_message": uplink | {"decoded_payload": decoded_payload},
    }


def make_rtl_433_payload(**fields):
    return {"time": "2026-03-09 08:41:12", "model": "Example-TH", "battery_ok": 1} | fields


def make_telegraf_metric(name, machine, amps):
    return {
        "name": name,
        "tags": {"machine": machine},
        "fields": {"amps": amps},
        "timestamp": UNIX_TIMESTAMP,
    }


class PresetCase(NamedTuple):
    messages: list[tuple[str, object]]
    """The topic and payload of each message."""
    expected_readings: list[tuple[str, float]]
    """The stream and value of each reading."""
    expected_stale_streams: list[str]
    expected_rejection_count: int


CASES = {
    "zigbee2mqtt": PresetCase(
        messages=[
            ("zigbee2mqtt/bridge/state", {"state": "online"}),
            ("zigbee2mqtt/bridge/devices", [{"occupancy": True}]),
            ("zigbee2mqtt/hall/pir/set", {"occupancy": True}),
            ("zigbee2mqtt/hall/pir/get", {"occupancy": ""}),
            ("zigbee2mqtt/hall/pir", {"occupancy": True, "battery": 71}),
            ("zigbee2mqtt/lamp", {"state": "ON"}),
            ("zigbee2mqtt/hall/pir/availability", ""),
            ("zigbee2mqtt/hall/pir/availability", {"state": "offline"}),
            ("zigbee2mqtt/porch", {"occupancy": False}),
            ("zigbee2mqtt/bridge/state", {"state": "offline"}),
        ],
        expected_readings=[("hall/pir", 1), ("porch", 0)],
        expected_stale_streams=["hall/pir", "porch"],
        expected_rejection_count=1,
    ),
    "tasmota": PresetCase(
        messages=[
            ("tele/dryer/LWT", "Online"),
            ("tele/dryer/STATE", {"POWER": "ON"}),
            ("tele/dryer/SENSOR", {"Time": "1970-01-01T00:00:09", "ENERGY": {"Power": 412}}),
            ("tele/dryer/LWT", "Offline"),
        ],
        expected_readings=[("dryer", 412)],
        expected_stale_streams=["dryer"],
        expected_rejection_count=0,
    ),
    "esphome": PresetCase(
        messages=[
            ("air/debug", "[D][sensor]: 731"),
            *(("air/sensor/co2/state", text) for text in ("nan", "None", "731.0")),
            ("air/status", "offline"),
        ],
        expected_readings=[("air", 731)],
        expected_stale_streams=["air"],
        expected_rejection_count=2,
    ),
    "shelly_gen1": PresetCase(
        messages=[
            ("shellies/announce", {"id": "shelly1-a"}),
            ("shellies/shelly1-a/online", "true"),
            *(("shellies/shelly1-a/ext_temperature/0", text) for text in ("999", "21.5")),
            ("shellies/shelly1-a/online", "false"),
        ],
        expected_readings=[("shelly1-a", 21.5)],
        expected_stale_streams=["shelly1-a"],
        expected_rejection_count=1,
    ),
    "shelly": PresetCase(
        messages=[
            ("plug-a/events/rpc", make_shelly_payload("NotifyEvent", UNIX_TIMESTAMP, events=[])),
            *[
                (
                    "plug-a/events/rpc",
                    make_shelly_payload(
                        "NotifyStatus", UNIX_TIMESTAMP, **{"switch:0": {"apower": 86}}
                    ),
                )
            ]
            * 2,
            (
                "plug-a/events/rpc",
                make_shelly_payload(
                    "NotifyStatus", UNIX_TIMESTAMP, **{"switch:0": {"output": True}}
                ),
            ),
            (
                "plug-a/events/rpc",
                make_shelly_payload(
                    "NotifyFullStatus", UNIX_TIMESTAMP, **{"switch:0": {"apower": 9}}
                ),
            ),
            ("plug-a/online", "false"),
        ],
        expected_readings=[("plug-a", 86), ("plug-a", 9)],
        expected_stale_streams=["plug-a"],
        expected_rejection_count=1,
    ),
    "statestream": PresetCase(
        messages=[
            ("homeassistant/sensor/study_co2/friendly_name", '"CO2"'),
            *(
                ("homeassistant/sensor/study_co2/state", state)
                for state in ("unavailable", "unknown", "640")
            ),
            ("homeassistant/sensor/study_co2/last_updated", ISO_TIMESTAMP),
        ],
        expected_readings=[("study", 640)],
        expected_stale_streams=[],
        expected_rejection_count=2,
    ),
    "things_stack": PresetCase(
        messages=[
            ("v3/app@ttn/devices/desk-7/join", {"received_at": ISO_TIMESTAMP}),
            ("v3/app@ttn/devices/desk-7/up", make_things_stack_payload(0, co2=731)),
            *[("v3/app/devices/desk-8/up", make_things_stack_payload(88, co2=500))] * 2,
        ],
        expected_readings=[("desk-7", 731), ("desk-8", 500)],
        expected_stale_streams=[],
        expected_rejection_count=0,
    ),
    "chirpstack": PresetCase(
        messages=[
            ("application/1/device/00aa/event/status", {"batteryLevel": 80}),
            ("application/1/device/00aa/event/up", {"deviceInfo": {"deviceName": "desk-7"}}),
            (
                "application/1/device/00aa/event/up",
                {
                    "time": ISO_TIMESTAMP,
                    "deviceInfo": {"deviceName": "desk-7"},
                    "object": {"co2": 731},
                },
            ),
        ],
        expected_readings=[("desk-7", 731)],
        expected_stale_streams=[],
        expected_rejection_count=1,
    ),
    "rtl_433": PresetCase(
        messages=[
            *[
                (
                    "rtl_433/pi/events",
                    make_rtl_433_payload(id=52, channel=2, temperature_C=6.3, rssi=-level),
                )
                for level in range(3)
            ],
            ("rtl_433/pi/devices/Example-TH/2/52/temperature_C", "6.3"),
            ("rtl_433/pi/events", make_rtl_433_payload(id="a7", temperature_C=8)),
            (
                "rtl_433/pi/events",
                make_rtl_433_payload(id=1, model="Neighbours-Car", temperature_C=40),
            ),
            ("rtl_433/pi/availability", "offline"),
        ],
        expected_readings=[("Example-TH/52/2", 6.3), ("Example-TH/a7", 8)],
        expected_stale_streams=["Example-TH/52/2", "Example-TH/a7"],
        expected_rejection_count=0,
    ),
    "telegraf": PresetCase(
        messages=[
            ("telegraf/host/spindle", make_telegraf_metric("spindle", "m4", 7.9)),
            (
                "telegraf/host/spindle",
                {
                    "metrics": [
                        make_telegraf_metric("spindle", f"m{number}", number) for number in (4, 5)
                    ]
                    + [make_telegraf_metric("fan", "m4", 1)]
                },
            ),
        ],
        expected_readings=[("m4", 7.9), ("m4", 4), ("m5", 5)],
        expected_stale_streams=[],
        expected_rejection_count=0,
    ),
}


def test_every_preset_has_a_documented_example_and_a_test_case():
    tested_presets = {*CASES, "sparkplug"}  # see tests/sparkplug
    assert set(DOCUMENTED_INPUTS) == tested_presets == set(load_presets())


@pytest.mark.parametrize("preset", CASES)
def test_preset_reads_typical_device_messages(preset, mosquitto, start_daemon, connect):
    case = CASES[preset]
    (feature,) = DOCUMENTED_INPUTS[preset][0].get("fields") or [
        DOCUMENTED_INPUTS[preset][0]["value"]
    ]
    # With a standard normal density, the log-likelihood determines the absolute value.
    standard_normal = {"type": "gaussian", "mean": [0, 0], "sd": [1, 1]}
    inputs = [*DOCUMENTED_INPUTS[preset], {"topic": "end", "value": feature}]
    config = {
        "pipelines": {
            "p": {"model": make_model(emissions={feature: standard_normal}), "inputs": inputs}
        }
    }
    if preset == "zigbee2mqtt":  # Convert the boolean to a number.
        config["pipelines"]["p"]["derived"] = {feature: {"magnitude": [feature]}}
    if preset == "things_stack":
        config["broker"] = {"protocol": "3.1.1", "qos": 0}
    daemon = start_daemon(mosquitto, config)
    client = connect(mosquitto, "streamhmm/p/#")
    client.publish_all([*case.messages, ("end", "1")], qos=0 if preset == "things_stack" else 1)
    client.wait_for_messages(1, "streamhmm/p/end/posterior")

    results = client.wait_for_json(1, "streamhmm/p/+/posterior")[:-1]
    assert [result["stream"] for result in results] == [
        stream for stream, _ in case.expected_readings
    ]
    values = [abs(-2 * result["loglik"] - 1.837877) ** 0.5 for result in results]
    assert values == pytest.approx([value for _, value in case.expected_readings], abs=2e-3)
    if preset in ("shelly", "things_stack", "chirpstack", "telegraf"):
        assert [result["time"] for result in results] == pytest.approx(
            [UNIX_TIMESTAMP] * len(results), abs=1e-3
        )
    events = [message.json for message in client.get_messages("streamhmm/p/+/event")]
    assert [
        event["stream"] for event in events if event["type"] == "stale"
    ] == case.expected_stale_streams
    assert (
        daemon.get_metric("rejected_total", pipeline="p", reason="no_features")
        == case.expected_rejection_count
    )
    assert "malformed" not in daemon.log
    assert daemon.get_metric("clock_faults_total", pipeline="p") == 0
