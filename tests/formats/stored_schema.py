"""Describes everything that streamhmm stores, one line per field.

`python -m tests.formats.stored_schema` rewrites stored_schema.txt. The description contains stored
names only, so renaming a class, or a field that keeps its stored name, does not change it.
"""

from pathlib import Path

import msgspec
from pydantic import BaseModel

from streamhmm.cluster import entries as cluster_entries
from streamhmm.cluster.checkpoints import ProgressRecord
from streamhmm.cluster.ingest.sequence_log import BatchRecord, SessionRecord
from streamhmm.cluster.partition_state import PartitionSnapshot
from streamhmm.daemon.database import Journal, SnapshotStore
from streamhmm.daemon.state import SnapshotHeader
from streamhmm.daemon.state_directory import DirectoryMetadata
from streamhmm.engine.engine import Engine
from streamhmm.engine.scheduler.dtypes import AVAILABILITY_OFFLINE, AVAILABILITY_ONLINE
from streamhmm.engine.snapshot import Block
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.layout import split_columns
from streamhmm.engine.storage.version import FORMAT_VERSION
from streamhmm.hmm.kernels.backpointers import SELF_TRANSITION_BASE
from streamhmm.runtime import entries as journal_entries
from tests.formats.fixture_files import load_json_fixture
from tests.support.classifiers import make_stump_model
from tests.support.configs import make_pipeline

SCHEMA_PATH = Path(__file__).with_suffix(".txt")

STORED_TYPES = {
    "metadata": DirectoryMetadata,
    "journal_entry": journal_entries.Entry,
    "snapshot_header": SnapshotHeader,
    "snapshot_block": Block,
    "cluster_entry": cluster_entries.Entry,
    "cluster_snapshot": PartitionSnapshot,
    "cluster_progress": ProgressRecord,
    "cluster_sequence": SessionRecord | BatchRecord,
}

# Values that determine the meaning of stored array elements.
STORED_CONSTANTS = {
    "format_version": FORMAT_VERSION,
    "availability_online": AVAILABILITY_ONLINE,
    "availability_offline": AVAILABILITY_OFFLINE,
    "self_transition_base": SELF_TRANSITION_BASE,
}

# Pipelines for the operators, emission families and options that the format-1 fixture lacks.
ADDITIONAL_PIPELINES = {
    "classifier": make_pipeline(model=make_stump_model()),
    "angles": make_pipeline(
        derived={
            "s": {"sin": "x", "period": 360},
            "c": {"cos": "x", "period": 360},
            "d": {"subtract": ["s", "c"]},
            "w": {"add": ["d", "x"]},
        }
    ),
    "counters": make_pipeline(derived={"x": {"rate": "total"}, "w": {"ewma": "x", "span": "1h"}}),
}


def build_example_spec():
    config = load_json_fixture("state_directory_expected")["config"]
    pipelines = config["pipelines"] | ADDITIONAL_PIPELINES
    return EngineSpec.model_validate(config | {"pipelines": pipelines})


def describe_type(type_info, path):
    """Yield a line for each value within `type_info`, a type from `msgspec.inspect`."""
    if isinstance(type_info, msgspec.inspect.StructType | msgspec.inspect.NamedTupleType):
        yield from describe_fields(type_info, path)
    elif isinstance(type_info, msgspec.inspect.UnionType):
        for member in type_info.types:
            yield from describe_type(member, path)
    elif isinstance(type_info, msgspec.inspect.DictType):
        yield from describe_type(type_info.value_type, f"{path}.*")
    elif isinstance(type_info, msgspec.inspect.CollectionType):
        yield from describe_type(type_info.item_type, f"{path}[]")
    else:
        yield f"{path}: {type(type_info).__name__.removesuffix('Type').lower()}"


def describe_fields(type_info, path):
    is_struct = isinstance(type_info, msgspec.inspect.StructType)
    if is_struct:
        assert type_info.forbid_unknown_fields, (
            f"{type_info.cls.__name__} is stored, so it needs forbid_unknown_fields=True"
        )
    if is_struct and type_info.tag:
        path = f"{path}({type_info.tag})"
    is_positional = not is_struct or type_info.array_like
    for index, field in enumerate(type_info.fields):
        # A positional field's name is not stored, but it reveals a change of order.
        field_path = (
            f"{path}.{index}={field.name}" if is_positional else f"{path}.{field.encode_name}"
        )
        yield from describe_type(field.type, field_path)
        if field.default is not msgspec.NODEFAULT:
            yield f"{field_path} defaults to {field.default}"


def describe_spec_keys(value, path):
    if isinstance(value, BaseModel):
        if hasattr(value, "type"):
            path = f"{path}({value.type})"
        for name, field in type(value).model_fields.items():
            key_path = f"{path}.{field.alias or name}"
            yield key_path
            yield from describe_spec_keys(getattr(value, name), key_path)
    elif isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from describe_spec_keys(item, f"{path}.*")


def describe_columns(spec):
    """Yield each column's type, and its shapes across the pipelines of `spec`."""
    shapes_by_column = {}
    for pipeline in Engine(spec).pipelines.values():
        for name, column in split_columns(pipeline.slot_arrays).items():
            shapes_by_column.setdefault(f"{name}: {column.dtype}", set()).add(column.shape[1:])
    for description, shapes in shapes_by_column.items():
        yield f"column {description} {' '.join(map(str, sorted(shapes)))}"


def describe_stored_schema():
    spec = build_example_spec()
    lines = {*describe_columns(spec), *describe_spec_keys(spec, "spec")}
    for name, stored_type in STORED_TYPES.items():
        lines.update(describe_type(msgspec.inspect.type_info(stored_type), f"record {name}"))
    for name, value in STORED_CONSTANTS.items():
        lines.add(f"constant {name} = {value}")
    for database_class in Journal, SnapshotStore:
        lines.add(f"sql {database_class.file_name}: {' '.join(database_class.schema.split())}")
    return sorted(lines)


if __name__ == "__main__":
    SCHEMA_PATH.write_text("\n".join(describe_stored_schema()) + "\n")
