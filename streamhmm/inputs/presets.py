"""Presets: the input options of common device types, defined in presets.yaml."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from streamhmm.common.errors import FieldError, quote_value
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.inputs.sparkplug.topics import SPARKPLUG_FORMAT, expand_device_pattern
from streamhmm.inputs.topics import STREAM_PLACEHOLDER

Options = dict[str, Any]

_PARAMETER_NAMES = ("base", "device", "entity")
_PARAMETER_PATTERN = re.compile(r"\{(base|device|entity)\}")


@cache
def load_presets() -> dict[str, Options]:
    return load_yaml_file(Path(__file__).with_name("presets.yaml"), dict)


def expand_preset(content: Options) -> Options:
    """Replace the keys `preset`, `base`, `device` and `entity` with ordinary input options."""
    user_options = dict(content)
    preset = _copy_preset(str(user_options.pop("preset")).lower())
    default_parameters = {
        "base": preset.pop("base", None),
        "device": preset.pop("any_device", STREAM_PLACEHOLDER),
    }
    user_parameters = {
        name: user_options.pop(name) for name in _PARAMETER_NAMES if name in user_options
    }
    _validate_parameters(user_parameters, preset["topic"])

    if any(user_options.get(key) for key in ("stream", "stream_from", "streams_by_key")):
        preset.pop("stream_from", None)
        default_parameters["device"] = re.sub(r"\{stream\.*\}", "+", default_parameters["device"])
    elif "device" in user_parameters and not set(user_parameters["device"]) & set("{+#"):
        preset["stream"] = user_parameters["device"]
    if preset.get("format") == SPARKPLUG_FORMAT and "device" in user_parameters:
        user_parameters["device"] = expand_device_pattern(user_parameters["device"])
    if "topic" in user_options:
        # The availability topics assume the layout of the topic that the user has replaced.
        preset.pop("availability", None)
        del preset["topic"]

    sleeping_pattern = preset.pop("sleeping_devices", None)
    if sleeping_pattern and _reads_matching_value(content, sleeping_pattern):
        preset.pop("availability", None)

    _substitute_parameters(preset, default_parameters | user_parameters)
    return _merge_options(preset, user_options)


def _copy_preset(name: str) -> Options:
    presets = load_presets()
    if name not in presets:
        raise FieldError(f"{quote_value(name)} is not one of {', '.join(presets)}", "preset")
    return dict(presets[name])


def _reads_matching_value(content: Options, pattern: str) -> bool:
    """Return whether `pattern` matches the input's entity, or a path that it reads."""
    return any(re.search(pattern, str(content.get(key))) for key in ("entity", "within", "fields"))


def _validate_parameters(parameters: Options, topic: str) -> None:
    for name, value in parameters.items():
        if f"{{{name}}}" not in topic:
            raise FieldError(f"is not used by this preset's topic, {topic}; remove it", name)
        if not isinstance(value, str):
            raise FieldError(f"{quote_value(value)} is not a string; put it in quotes", name)


def _substitute_parameters(preset: Options, parameters: Options) -> None:
    """Replace {base}, {device} and {entity} in the topics of `preset`, in place."""

    def substitute_in_template(template: str) -> str:
        for name in _PARAMETER_PATTERN.findall(template):
            if not parameters.get(name):
                raise FieldError(f"is required by the topic {template}", name)
        return _PARAMETER_PATTERN.sub(lambda match: parameters[match[1]], template)

    if "topic" in preset:
        preset["topic"] = substitute_in_template(preset["topic"])
    for key in "exclude", "availability":
        if key in preset:
            preset[key] = [substitute_in_template(template) for template in preset[key]]


def _merge_options(preset: Options, user_options: Options) -> Options:
    """User options override the preset's, except that `exclude` and `where` extend them."""
    merged_options = preset | user_options
    user_excludes = user_options.get("exclude")
    if isinstance(user_excludes, str):
        user_excludes = [user_excludes]
    if "exclude" in preset and isinstance(user_excludes, list):
        merged_options["exclude"] = [*user_excludes, *preset["exclude"]]
    if "where" in preset and isinstance(user_options.get("where"), dict):
        merged_options["where"] = preset["where"] | user_options["where"]
    return merged_options
