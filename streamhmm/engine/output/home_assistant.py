"""Home Assistant MQTT discovery. Each stream is announced as one device."""

import hashlib
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from streamhmm.engine.results import Publication

_DEFAULT_OUTPUT_PREFIX = "streamhmm"
_MAX_ID_PART_LENGTH = 64
_DIGEST_LENGTH = 12

Component = dict[str, Any]
"""The discovery configuration of one entity."""


class DiscoveryRecord(msgspec.Struct, forbid_unknown_fields=True):
    """The components that a configuration announced. Snapshots store it under these field names."""

    prefix: str
    platforms: dict[str, str]
    """By component id."""


class DiscoveryEncoder:
    def __init__(
        self,
        discovery_prefix: str,
        output_prefix: str,
        status_topic: str,
        pipeline: str,
        states: Sequence[str],
        alerts: Sequence[str],
    ) -> None:
        self.prefix = discovery_prefix
        self._output_prefix = output_prefix
        self._status_topic = status_topic
        self._pipeline = pipeline
        self._origin = {"name": "streamhmm", "sw_version": version("streamhmm")}
        # By the last level of the topic that the components read.
        self._components_by_topic = {
            "state": _build_status_components(states, alerts),
            "posterior": _build_probability_components(states),
        }

    def build_record(self) -> DiscoveryRecord:
        platforms = {
            component_id: component["platform"]
            for components in self._components_by_topic.values()
            for component_id, component in components.items()
        }
        return DiscoveryRecord(prefix=self.prefix, platforms=platforms)

    def encode_device(
        self, stream: str, base_topic: str, previous: DiscoveryRecord | None
    ) -> list[Publication]:
        """Announce a stream, and remove the components that only `previous` has."""
        device_id = build_device_id(self._output_prefix, self._pipeline, stream)
        components = {
            component_id: {
                **component,
                "unique_id": f"{device_id}_{component_id}",
                "state_topic": f"{base_topic}/{topic_level}",
            }
            for topic_level, topic_components in self._components_by_topic.items()
            for component_id, component in topic_components.items()
        }
        config = {
            "device": {"identifiers": [device_id], "name": stream, "model": self._pipeline},
            "origin": self._origin,
            "availability": [
                {"topic": self._status_topic},
                {"topic": f"{base_topic}/availability"},
            ],
            "availability_mode": "all",
            "components": components,
        }
        configs = [config]
        if previous and previous.prefix == self.prefix:
            # Home Assistant removes a component when an update lists it with only its platform.
            removals = {
                component_id: {"platform": platform}
                for component_id, platform in previous.platforms.items()
                if component_id not in components
            }
            if removals:
                configs.insert(0, config | {"components": components | removals})
        topic = build_config_topic(self.prefix, device_id)
        return [Publication(topic, msgspec.json.encode(body), retain=True) for body in configs]


def build_device_id(output_prefix: str, pipeline: str, stream: str) -> str:
    if output_prefix == _DEFAULT_OUTPUT_PREFIX:
        return f"streamhmm_{_build_identifier(pipeline, stream)}"
    return f"streamhmm_{_build_identifier(output_prefix, pipeline, stream)}"


def build_config_topic(discovery_prefix: str, device_id: str) -> str:
    return f"{discovery_prefix}/device/{device_id}/config"


def _build_identifier(*names: str) -> str:
    """Join `names` using only letters, digits, _ and -. A digest keeps sanitized names unique."""
    parts = [re.sub(r"[^A-Za-z0-9-]", "-", name)[:_MAX_ID_PART_LENGTH] for name in names]
    if parts != list(names):
        parts.append(hashlib.sha256(msgspec.json.encode(names)).hexdigest()[:_DIGEST_LENGTH])
    return "_".join(parts)


def _quote_jinja_string(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _build_binary_sensor(name: str, jinja_condition: str, **options: str) -> Component:
    template = f"{{{{ 'ON' if {jinja_condition} else 'OFF' }}}}"
    return {"platform": "binary_sensor", "name": name, "value_template": template, **options}


def _build_status_components(states: Sequence[str], alerts: Sequence[str]) -> dict[str, Component]:
    components = {
        "state": {
            "platform": "sensor",
            "name": "State",
            "device_class": "enum",
            "options": list(states),
            "value_template": "{{ value_json.state }}",
        },
        "misfit": _build_binary_sensor(
            "Model misfit",
            "value_json.misfit",
            device_class="problem",
            entity_category="diagnostic",
        ),
    }
    for alert in alerts:
        condition = f"{_quote_jinja_string(alert)} in value_json.alerts"
        components[_build_identifier("alert", alert)] = _build_binary_sensor(alert, condition)
    return components


def _build_probability_components(states: Sequence[str]) -> dict[str, Component]:
    components = {}
    for state in states:
        probability = f"value_json.posterior[{_quote_jinja_string(state)}]"
        components[_build_identifier("p", state)] = {
            "platform": "sensor",
            "name": f"{state} probability",
            "unit_of_measurement": "%",
            "state_class": "measurement",
            "value_template": f"{{{{ (100 * {probability}) | round(1) }}}}",
        }
    return components
