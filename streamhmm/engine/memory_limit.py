"""Checks a new configuration's `max_memory` against the streams that already exist."""

from collections.abc import Mapping

import msgspec

from streamhmm.common.errors import UserError
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import compute_stream_bytes
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.hmm.model import Model


class MemoryUsage(msgspec.Struct, forbid_unknown_fields=True):
    """The size of one pipeline. A cluster's progress records store it under these field names."""

    stream_count: int
    bytes_per_stream: int


def measure_memory_usage(engine: Engine) -> dict[str, MemoryUsage]:
    """Include the inactive pipelines, whose streams are migrated if they are configured again."""
    return {
        name: MemoryUsage(len(pipeline.stream_table), pipeline.bytes_per_stream)
        for name, pipeline in (engine.inactive_pipelines | engine.pipelines).items()
    }


def find_memory_errors(spec: EngineSpec, usages: Mapping[str, MemoryUsage]) -> dict[str, str]:
    """Return an error message for each pipeline that `spec` would grow beyond `max_memory`.

    A lower limit alone is accepted: it allocates nothing, and only rejects new streams.
    """
    errors = {}
    for name, pipeline_spec in spec.pipelines.items():
        usage = usages.get(name)
        if usage is None:
            continue
        bytes_per_stream = compute_stream_bytes(pipeline_spec, Model(pipeline_spec.model))
        required_bytes = usage.stream_count * bytes_per_stream
        if bytes_per_stream > usage.bytes_per_stream and required_bytes > pipeline_spec.max_memory:
            errors[name] = (
                f"pipelines.{name}: its {usage.stream_count:,} existing streams would grow from "
                f"{usage.bytes_per_stream:,} to {bytes_per_stream:,} bytes each, which is "
                f"{required_bytes:,} bytes, but `max_memory` is {pipeline_spec.max_memory:,}. "
                "Increase `max_memory`, or reduce `lag`, `window` or the number of states"
            )
    return errors


def check_memory_limits(spec: EngineSpec, usages: Mapping[str, MemoryUsage]) -> None:
    if errors := find_memory_errors(spec, usages):
        raise UserError("\n".join(errors.values()))
