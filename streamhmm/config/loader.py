"""The top level of the configuration file."""

import logging
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from streamhmm.common.schema import ConfigModel, Name
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.config.broker import BrokerConfig
from streamhmm.config.cluster import ClusterConfig
from streamhmm.config.connection import Address, RelativePath
from streamhmm.config.environment import DEFAULT_STATE_DIRECTORY, apply_environment_overrides
from streamhmm.engine.spec.pipeline import EngineSpec, OutputConfig
from streamhmm.inputs.spec import InputSpec

log = logging.getLogger(__name__)

_RESTART_ONLY_KEYS = ("broker", "cluster", "state_dir", "prefix", "daemon_id")
_MAX_PORT = 65535


class HttpConfig(ConfigModel):
    listen: Address = Address("127.0.0.1", 9877)
    max_series: int = Field(default=100_000, ge=0)
    hosts: list[Name] = []

    @field_validator("listen", mode="before")
    @classmethod
    def _parse_address(cls, listen: object) -> object:
        host, _, port = str(listen).rpartition(":")
        if not (port.isdecimal() and int(port) <= _MAX_PORT):
            raise ValueError("expected host:port, such as 127.0.0.1:9877")
        return Address(host.strip("[]") or "127.0.0.1", int(port))


class ServiceConfig(OutputConfig):
    """Every top-level key except `pipelines`."""

    broker: BrokerConfig = BrokerConfig()
    http: HttpConfig = HttpConfig()
    cluster: ClusterConfig = ClusterConfig()
    state_dir: RelativePath = Field(default=DEFAULT_STATE_DIRECTORY, validate_default=True)


class Config(ServiceConfig, EngineSpec):
    def keep_restart_only_settings(self, running_config: Self) -> Self:
        """Return a copy with `running_config`'s values for the keys that a reload cannot change."""
        if changed_keys := self.find_restart_only_changes(running_config):
            log.warning("the change to %s takes effect at the next start", ", ".join(changed_keys))
        return self.model_copy(update=self._select_kept_values(running_config))

    def find_restart_only_changes(self, running_config: Self) -> list[str]:
        kept_values = self._select_kept_values(running_config)
        return [key for key, value in kept_values.items() if getattr(self, key) != value]

    def _select_kept_values(self, running_config: Self) -> dict[str, Any]:
        kept_values = {key: getattr(running_config, key) for key in _RESTART_ONLY_KEYS}
        kept_values["http"] = self.http.model_copy(update={"listen": running_config.http.listen})
        return kept_values


class _PipelineInputs(ConfigModel):
    inputs: list[InputSpec] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _drop_other_keys(cls, content: object) -> object:
        return {"inputs": content.get("inputs")} if isinstance(content, dict) else content


class RecorderConfig(ServiceConfig):
    """The keys that `record` needs. It ignores the models, which may not be fitted yet."""

    pipelines: dict[Name, _PipelineInputs] = Field(min_length=1)

    @property
    def inputs(self) -> list[InputSpec]:
        return [spec for pipeline in self.pipelines.values() for spec in pipeline.inputs]


ConfigT = TypeVar("ConfigT", bound=ServiceConfig)


def load_config(path: Path) -> Config:
    return _load_config_file(path, Config)


def load_recorder_config(path: Path) -> RecorderConfig:
    return _load_config_file(path, RecorderConfig)


def _load_config_file(path: Path, config_class: type[ConfigT]) -> ConfigT:
    def validate_content(content: dict[str, Any]) -> ConfigT:
        apply_environment_overrides(content, Config.model_fields, path.parent)
        return config_class.model_validate(content, context={"config_directory": path.parent})

    return load_yaml_file(path, validate_content)
