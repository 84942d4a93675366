"""The specs of a pipeline, and of the engine that runs all pipelines."""

from collections.abc import Iterable, Sequence
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from streamhmm.common.errors import FieldError, ReferencedFileError, UserError, quote_value
from streamhmm.common.limits import MAX_ALERTS
from streamhmm.common.schema import ConfigModel, Name
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.engine.spec.alerts import AlertSpec, PublishSpec, check_state_names
from streamhmm.engine.spec.home_assistant import HomeAssistantConfig, TopicPrefix
from streamhmm.engine.spec.scheduler import SchedulerSpec, resolve_existing_file
from streamhmm.engine.spec.validation import check_scalar_calibrations
from streamhmm.hmm.output_spec import OutputSpec
from streamhmm.hmm.spec import ModelSpec
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.topics import TopicTemplate, escape_topic_level, merge_overlapping_filters


class _FilterSpec(OutputSpec):
    """The keys of the HMM filter. As the last base class, it has its keys validated first."""

    model: ModelSpec

    @field_validator("model", mode="before")
    @classmethod
    def _load_model_file(cls, model: object, info: ValidationInfo) -> object:
        if not isinstance(model, str):
            return model
        path = resolve_existing_file(model, info)
        try:
            return load_yaml_file(path, ModelSpec.model_validate)
        except UserError as error:
            raise ReferencedFileError(str(error)) from None


class PipelineSpec(SchedulerSpec, _FilterSpec):
    alerts: dict[Name, AlertSpec] = Field(default={}, max_length=MAX_ALERTS)
    publish: PublishSpec = PublishSpec()

    @classmethod
    def _get_feature_names(cls, info: ValidationInfo) -> list[str]:
        model = info.data.get("model")  # absent if it is invalid
        return [feature.name for feature in model.build_features()] if model else []

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self.resolve_horizons(self.model.continuous)
        self._check_signals(self.model.build_features(), self.get_score_groups())
        for name, alert in self.alerts.items():
            alert.check_against_model(self.model, self, "alerts", name)
        check_state_names(self.publish.time_to, self.model.states, "publish", "time_to")
        self._check_clock(allows_irregular_steps=self.model.continuous)
        return self

    @model_validator(mode="after")
    def _check_scalar_calibrations(self, info: ValidationInfo) -> Self:
        # Version 0.1.0 accepted these, and the configurations that it stored must load.
        if not (info.context or {}).get("is_stored"):
            signals = self.build_feature_graph(self.model.build_features()).signals
            check_scalar_calibrations(self.streams, signals)
        return self

    def get_score_groups(self) -> dict[str, list[str]]:
        """Map the name of each `scores` emission to its members, which are the model's states."""
        return {
            name: self.model.states
            for name, emission in self.model.emissions.items()
            if emission.type == "scores"
        }


class OutputConfig(ConfigModel):
    """The topics that results are published to."""

    prefix: TopicPrefix = "streamhmm"
    home_assistant: HomeAssistantConfig | None = None
    daemon_id: Name | None = None
    """A daemon replaces None with its MQTT client id. A cluster has none."""

    @field_validator("home_assistant", mode="before")
    @classmethod
    def _parse_boolean(cls, setting: object) -> object:
        """Accept true for the defaults and false for none, also as environment variable text."""
        if setting in (True, "true"):
            return {}
        if setting in (False, "false"):
            return None
        return setting

    @property
    def status_topic(self) -> str:
        return f"{self.prefix}/status"

    @property
    def daemon_status_topic(self) -> str:
        if self.daemon_id is None:
            return self.status_topic
        return f"{self.status_topic}/{escape_topic_level(self.daemon_id)}"

    def build_topic_filters(self, inputs: Iterable[InputSpec]) -> list[str]:
        """Return the unmerged MQTT filters of `inputs` and Home Assistant's birth topic."""
        topic_filters = [
            TopicTemplate(template).filter
            for input_spec in inputs
            for template in (input_spec.subscribed_topic, *input_spec.availability)
        ]
        if self.home_assistant:
            topic_filters.append(self.home_assistant.birth_topic)
        return topic_filters

    def is_output_topic(self, topic: str) -> bool:
        if self.home_assistant and self.home_assistant.is_discovery_topic(topic):
            return True
        return topic.startswith(f"{self.prefix}/")

    def _check_input_topics(self, pipeline_name: str, inputs: Sequence[InputSpec]) -> None:
        for input_index, input_spec in enumerate(inputs):
            if input_spec.topic.startswith(f"{self.prefix}/"):
                message = (
                    f"{quote_value(input_spec.topic)} is under the output prefix {self.prefix}/, "
                    "which the daemon never reads; change the topic or `prefix`"
                )
                key_path = ("pipelines", pipeline_name, "inputs", input_index, "topic")
                raise FieldError(message, *key_path)


class EngineSpec(OutputConfig):
    pipelines: dict[Name, PipelineSpec] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        for name, pipeline in self.pipelines.items():
            if escape_topic_level(name) != name:
                raise FieldError("a pipeline name must not contain /, +, # or %", "pipelines", name)
            self._check_input_topics(name, pipeline.inputs)
        return self

    @property
    def output_config(self) -> OutputConfig:
        return OutputConfig(
            prefix=self.prefix, home_assistant=self.home_assistant, daemon_id=self.daemon_id
        )

    def build_subscriptions(self) -> list[str]:
        return merge_overlapping_filters(self.list_input_filters())

    def list_input_filters(self) -> list[str]:
        return self.build_topic_filters(self._list_inputs())

    def _list_inputs(self) -> list[InputSpec]:
        return [
            input_spec for pipeline in self.pipelines.values() for input_spec in pipeline.inputs
        ]
