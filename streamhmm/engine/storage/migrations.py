"""The declared differences between stored snapshots and the current code.

Stored columns are matched by name. A difference that this module does not declare raises
StoredFormatError. tests/formats/README.md explains how to change a stored format.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from numpy.typing import NDArray

from streamhmm.engine.storage import format1
from streamhmm.engine.storage.layout import Columns
from streamhmm.engine.storage.version import FORMAT_VERSION, StoredFormatError

ADDED_COLUMNS: dict[str, float] = {
    "sources.*": 0,
    "sequence_windows.*": 0,
    "availability_scopes": 0,
    "clocks.is_unpaced": False,
    "gaps.*": 0,
    "held_values.repeat_count": 0,
    "held_values.report_age": 0,
    "held_values.steady_count": 0,
    "held_values.usual_interval": 0,
}
"""The initial value of each column that older snapshots lack, such as `"clocks.interval": 0`.

A name may contain `*`. The value applies to restored streams; new streams start with zeros.
"""

ADDED_SPEC_KEYS: dict[str, object] = {"pipelines.*.inputs.*.format": "json"}
"""For each key that older stored specs lack, the value that reproduces their behaviour.

Without an entry the key gets its current default, which can change the results of replaying a
journal.
"""

MigrationStep = Callable[[Columns, dict[str, Any]], Columns]
"""Takes the columns of a block and the pipeline's stored spec, and returns new columns."""

MIGRATION_STEPS: dict[int, MigrationStep] = {1: format1.migrate_columns}
"""Each step renames, drops or converts the columns of one format version to those of the next."""


def migrate_columns(columns: Columns, format_version: int, spec: dict[str, Any]) -> Columns:
    """Convert `columns` from `format_version` to the current version."""
    for version in range(format_version, FORMAT_VERSION):
        if version in MIGRATION_STEPS:
            columns = MIGRATION_STEPS[version](columns, spec)
    return columns


def copy_columns(stored_columns: Columns, target_columns: Columns) -> None:
    """Fill each target column from the stored column of the same name, type and shape."""
    for name, stored in stored_columns.items():
        if name not in target_columns and stored.size:
            raise StoredFormatError(f"stored column {name} is unknown to this version")
    for name, target in target_columns.items():
        if name in stored_columns:
            _check_column_type(name, stored_columns[name], target)
            target[...] = stored_columns[name]
        elif target.size:
            target[...] = _get_initial_value(name)


def _check_column_type(name: str, stored: NDArray[Any], target: NDArray[Any]) -> None:
    # A dtype's name omits its byte order, which the assignment converts.
    if stored.dtype.name != target.dtype.name or stored.shape != target.shape:
        raise StoredFormatError(
            f"stored column {name} has type {stored.dtype.name} and shape {stored.shape[1:]}, but "
            f"this version expects {target.dtype.name} and {target.shape[1:]}"
        )


def _get_initial_value(column_name: str) -> float:
    for pattern, initial_value in ADDED_COLUMNS.items():
        if fnmatchcase(column_name, pattern):
            return initial_value
    raise StoredFormatError(f"column {column_name} is not stored and has no declared initial value")


def insert_added_spec_keys(engine_spec: dict[str, Any]) -> None:
    """Add the ADDED_SPEC_KEYS that the stored `engine_spec` lacks, in place."""
    for key_path, value in ADDED_SPEC_KEYS.items():
        _set_default(engine_spec, key_path, value)


def _set_default(node: object, key_path: str, value: object) -> None:
    key, _, remaining_path = key_path.partition(".")
    if key == "*" and isinstance(node, dict | list):
        children = node.values() if isinstance(node, dict) else node
        for child in children:
            _set_default(child, remaining_path, value)
    elif isinstance(node, dict) and remaining_path:
        _set_default(node.get(key), remaining_path, value)
    elif isinstance(node, dict):
        node.setdefault(key, value)
