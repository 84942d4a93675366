"""The environment variables that override keys of the configuration file."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from streamhmm.common.errors import UserError
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.config.connection import RelativePath

DEFAULT_STATE_DIRECTORY = Path("state")
_VARIABLE_PREFIX = "STREAMHMM_"
_INDEX_DIGITS = 8

_Section = dict[Any, Any] | list[Any]


class _StateSettings(BaseModel):
    state_dir: RelativePath = Field(default=DEFAULT_STATE_DIRECTORY, validate_default=True)


def read_state_directory(config_path: Path) -> Path:
    """Return the file's `state_dir`, without validating its other keys or loading the engine."""

    def validate_content(content: dict[str, Any]) -> Path:
        apply_environment_overrides(content, _StateSettings.model_fields, config_path.parent)
        context = {"config_directory": config_path.parent}
        return _StateSettings.model_validate(content, context=context).state_dir

    return load_yaml_file(config_path, validate_content)


def apply_environment_overrides(
    content: dict[str, Any], top_level_keys: Collection[str], config_directory: Path
) -> None:
    """For example, STREAMHMM_BROKER__URL sets `content["broker"]["url"]`."""
    key_paths = {
        variable: variable.removeprefix(_VARIABLE_PREFIX).lower().split("__")
        for variable in os.environ
        if variable.startswith(_VARIABLE_PREFIX)
    }

    def get_sort_key(variable: str) -> list[str]:
        """A section precedes its keys, and index 2 precedes index 10."""
        return [key.zfill(_INDEX_DIGITS) for key in key_paths[variable]]

    for variable in sorted(key_paths, key=get_sort_key):
        key_path = key_paths[variable]
        # Ignore unknown keys: Kubernetes sets STREAMHMM_PORT for a service of that name.
        if key_path[0] in top_level_keys:
            try:
                _set_nested_value(content, key_path, os.environ[variable], config_directory)
            except UserError as error:
                raise UserError(f"{variable}: {error}") from None


def _set_nested_value(
    content: dict[str, Any], key_path: list[str], value: str, config_directory: Path
) -> None:
    section: _Section = content
    for depth, name in enumerate(key_path[:-1], start=1):
        key = _find_or_add_key(section, name)
        subsection = section[key]
        is_model = key_path[0] == "pipelines" and depth == 3 and name == "model"
        if is_model and isinstance(subsection, str):
            subsection = load_yaml_file(config_directory / subsection, dict)
        elif subsection is None or isinstance(subsection, bool):
            subsection = [] if key_path[depth] == "0" else {}
        elif not isinstance(subsection, dict | list):
            raise UserError(f"`{name}` holds a single value, so it has no key `{key_path[depth]}`")
        # Copied, because YAML anchors let several pipelines share one section.
        section[key] = subsection.copy()
        section = section[key]
    section[_find_or_add_key(section, key_path[-1])] = value


def _find_or_add_key(section: _Section, name: str) -> Any:
    """Return the key or index that the lower-case `name` denotes. A new one holds None."""
    if isinstance(section, dict):
        key = next((key for key in section if str(key).lower() == name), name)
        section.setdefault(key, None)
        return key
    if not (name.isdecimal() and int(name) <= len(section)):
        raise UserError(f"expected a list index from 0 to {len(section)}, got `{name}`")
    if int(name) == len(section):
        section.append(None)
    return int(name)
