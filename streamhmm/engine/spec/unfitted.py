"""The spec of a pipeline that has feature names in place of a model, which is yet to be fitted."""

from typing import Self

from pydantic import ValidationInfo, model_validator

from streamhmm.common.schema import ConfigModel, Name
from streamhmm.engine.spec.pipeline import OutputConfig, PipelineSpec
from streamhmm.engine.spec.scheduler import SchedulerSpec
from streamhmm.hmm.features import Feature
from streamhmm.inputs.converters import SignalFeature, UntypedFeature

_MODEL_DEPENDENT_KEYS = PipelineSpec.model_fields.keys() - SchedulerSpec.model_fields.keys()


class _FeatureNames(ConfigModel):
    """As the last base class, it has its key validated before `streams`."""

    feature_names: list[Name]


class UnfittedPipelineSpec(SchedulerSpec, _FeatureNames):
    _output_config: OutputConfig = OutputConfig()  # private, as it is not a key of a pipeline

    @property
    def output_config(self) -> OutputConfig:
        """The file's output topics, which no input reads."""
        return self._output_config

    def copy_with_output_config(self, output_config: OutputConfig) -> Self:
        spec = self.model_copy()
        spec._output_config = output_config
        return spec

    @model_validator(mode="before")
    @classmethod
    def _drop_model_dependent_keys(cls, content: object) -> object:
        if not isinstance(content, dict):
            return content
        return {key: value for key, value in content.items() if key not in _MODEL_DEPENDENT_KEYS}

    @classmethod
    def _get_feature_names(cls, info: ValidationInfo) -> list[str]:
        return list(info.data.get("feature_names", []))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self._check_signals(self.build_features(), groups={})
        self._check_clock(allows_irregular_steps=True)
        return self

    def build_features(self) -> list[Feature]:
        """Derived features and their operands are numeric. The data decides the other types."""
        operands = {name for derived in self.derived.values() for name in derived.operands}
        features: list[Feature] = []
        for name in dict.fromkeys(self.feature_names):
            if name in self.derived:
                features.append(Feature(name))
            elif name in operands:
                features.append(SignalFeature(name))
            else:
                features.append(UntypedFeature(name))
        return features


class UnfittedEngineSpec(OutputConfig):
    pipelines: dict[Name, UnfittedPipelineSpec]

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        for name, pipeline in self.pipelines.items():
            self._check_input_topics(name, pipeline.inputs)
        return self
