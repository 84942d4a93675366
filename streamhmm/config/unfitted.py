"""Loading one pipeline of a configuration file without its model, to read a recording with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamhmm.common.errors import UserError
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.config.environment import apply_environment_overrides
from streamhmm.engine.spec.pipeline import EngineSpec, OutputConfig
from streamhmm.engine.spec.unfitted import UnfittedEngineSpec, UnfittedPipelineSpec


def load_unfitted_pipeline(
    path: Path, pipeline_name: str | None, feature_names: Sequence[str]
) -> UnfittedPipelineSpec:
    """Load the pipeline `pipeline_name`, or the only one if that is None.

    Its model is read only if `feature_names` is empty, and then supplies the names.
    """
    context = {"config_directory": path.parent}

    def build_spec(content: dict[str, Any]) -> UnfittedPipelineSpec:
        apply_environment_overrides(content, EngineSpec.model_fields, path.parent)
        output_keys = {key: content[key] for key in OutputConfig.model_fields if key in content}
        key = _select_pipeline_key(path, content.get("pipelines"), pipeline_name)
        pipeline = content["pipelines"][key]
        names = list(feature_names)
        if not names:
            fitted_content = output_keys | {"pipelines": {key: pipeline}}
            engine_spec = EngineSpec.model_validate(fitted_content, context=context)
            (pipeline_spec,) = engine_spec.pipelines.values()
            names = [feature.name for feature in pipeline_spec.model.build_features()]
        unfitted_content = output_keys | {"pipelines": {key: pipeline | {"feature_names": names}}}
        unfitted_spec = UnfittedEngineSpec.model_validate(unfitted_content, context=context)
        (spec,) = unfitted_spec.pipelines.values()
        output_config = OutputConfig.model_validate(output_keys)
        return spec.copy_with_output_config(output_config)

    return load_yaml_file(path, build_spec)


def _select_pipeline_key(path: Path, pipelines: object, pipeline_name: str | None) -> object:
    """Return the key in `pipelines`, which YAML may have read as a number."""
    if not isinstance(pipelines, dict):
        raise UserError(f"{path}: `pipelines` must be a mapping from names to pipelines")
    keys = [key for key in pipelines if pipeline_name in (None, str(key))]
    if len(keys) != 1:
        raise UserError(f"{path}: set --pipeline to one of {', '.join(map(str, pipelines))}")
    if not isinstance(pipelines[keys[0]], dict):
        raise UserError(f"{path}: pipelines.{keys[0]} must be a mapping with `inputs`")
    return keys[0]
