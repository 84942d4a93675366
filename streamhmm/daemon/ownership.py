"""Detects a state directory that another configuration file uses.

Files in one directory share the default `state_dir`, and with it the MQTT session. One would
acknowledge and discard the messages that the broker has queued for the other.
"""

import os
from pathlib import Path

from streamhmm.common.errors import UserError
from streamhmm.config.environment import read_state_directory
from streamhmm.daemon.state_directory import StateDirectory
from streamhmm.engine.spec.pipeline import EngineSpec, OutputConfig
from streamhmm.inputs.topics import merge_overlapping_filters


def claim_directory(
    directory: StateDirectory, stored_spec: EngineSpec | None, spec: EngineSpec, config_path: Path
) -> None:
    """Record `config_path` as the owner of `directory`, or raise UserError if another file is."""
    # A link is recorded in place of its target, so changing the target counts as an edit.
    absolute_path = config_path.parent.resolve() / config_path.name
    state_path = directory.path.resolve()
    if directory.config_path and stored_spec and not _is_continuation(stored_spec, spec):
        owner_path = Path(os.path.normpath(state_path / directory.config_path))
        if _is_other_user(owner_path, absolute_path, state_path):
            raise UserError(
                f"{directory.path}: this state directory belongs to {owner_path} (pipelines: "
                f"{', '.join(stored_spec.pipelines)}), whose queued readings {config_path} would "
                f"discard. Nothing was changed. Set a different `state_dir` in {config_path}, or "
                f"if it replaces {owner_path.name}, rename or delete that file"
            )
    # Relative, so that it stays valid when the files and the directory move together.
    directory.record_config_path(os.path.relpath(absolute_path, state_path))


def _is_continuation(stored_spec: EngineSpec, spec: EngineSpec) -> bool:
    """Return whether some pipeline keeps its output topics and some of its input topics."""
    if stored_spec.prefix != spec.prefix:
        return False
    build_filters = OutputConfig().build_topic_filters
    for name in stored_spec.pipelines.keys() & spec.pipelines.keys():
        stored_filters = build_filters(stored_spec.pipelines[name].inputs)
        filters = build_filters(spec.pipelines[name].inputs)
        # Each list is disjoint, so they merge only if they overlap.
        all_filters = stored_filters + filters
        if len(merge_overlapping_filters(all_filters)) < len(all_filters):
            return True
    return False


def _is_other_user(owner_path: Path, config_path: Path, state_path: Path) -> bool:
    """Return whether `owner_path` is another file that exists and still names `state_path`."""
    if not os.path.isfile(owner_path) or owner_path.samefile(config_path):  # noqa: PTH113, as Path.is_file can raise
        return False
    try:
        return read_state_directory(owner_path).resolve() == state_path
    except UserError:
        return True  # a temporary syntax error does not release the directory
