"""`streamhmm state`: list or drop the pipelines in a state directory."""

import sqlite3
from pathlib import Path

from streamhmm.cli.console import format_count
from streamhmm.common.errors import UserError, quote_value
from streamhmm.config.loader import load_config
from streamhmm.daemon.state import DaemonState
from streamhmm.daemon.state_directory import StateDirectory
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.query import count_streams
from streamhmm.runtime.entries import DropPipelineEntry, encode_entry


def show_state(config_path: Path, pipeline_to_drop: str | None) -> None:
    config = load_config(config_path)
    if not config.state_dir.is_dir():
        raise UserError(
            f"{config.state_dir}: there is no state directory yet; `streamhmm run` creates it"
        )
    with StateDirectory(config.state_dir) as directory:
        state = directory.recover(lambda *_: None).state
        if pipeline_to_drop is not None:
            if pipeline_to_drop not in _get_stored_pipelines(state):
                raise UserError(
                    f"--drop: {config.state_dir} has no pipeline named "
                    f"{quote_value(pipeline_to_drop)}; omit --drop to list its pipelines"
                )
            _drop_pipeline(directory, state, pipeline_to_drop)
        print(
            f"The state directory {config.state_dir} has format {directory.format_version}. "
            f"Its MQTT client id is: {directory.client_id}"
        )
        for name, pipeline in sorted(_get_stored_pipelines(state).items()):
            line = f"Pipeline {name} has {format_count(count_streams(pipeline), 'stream')}"
            if name not in config.pipelines:
                line += f", but is not in {config_path.name}"
            print(f"{line}.")


def _get_stored_pipelines(state: DaemonState) -> dict[str, Pipeline]:
    return state.engine.inactive_pipelines | state.engine.pipelines


def _drop_pipeline(directory: StateDirectory, state: DaemonState, name: str) -> None:
    entry = DropPipelineEntry(name)
    journal = directory.open_for_writing().journal
    try:
        journal.append(state.offset + 1, encode_entry(entry), journal.read_confirmed_offset())
    except sqlite3.Error as error:
        raise directory.build_access_error(error) from None
    state.engine.drop_pipeline(name)
