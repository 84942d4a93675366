"""The stored form of a configuration, as journals, logs and snapshots contain it."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from streamhmm.common.validation_errors import format_validation_error
from streamhmm.engine.spec.pipeline import EngineSpec, OutputConfig, PipelineSpec
from streamhmm.engine.storage.migrations import insert_added_spec_keys
from streamhmm.engine.storage.version import StoredFormatError

SpecT = TypeVar("SpecT", bound=BaseModel)


def dump_spec(spec: OutputConfig | PipelineSpec) -> str:
    """Return JSON with all models and defaults, so that changing them cannot alter a replay."""
    included_keys = set(EngineSpec.model_fields) if isinstance(spec, EngineSpec) else None
    return spec.model_dump_json(include=included_keys, by_alias=True)


def load_spec(spec_class: type[SpecT], spec_json: str) -> SpecT:
    """Parse the output of `dump_spec`, which an earlier version may have written."""
    document = json.loads(spec_json)
    is_pipeline = issubclass(spec_class, PipelineSpec)
    insert_added_spec_keys({"pipelines": [document]} if is_pipeline else document)
    try:
        return spec_class.model_validate_json(json.dumps(document), context={"is_stored": True})
    except ValidationError as error:
        raise StoredFormatError(format_validation_error(error, "stored configuration")) from None
