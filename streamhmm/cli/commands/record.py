"""`streamhmm record`: append the input messages to a recording."""

import logging
import os
import sys
from pathlib import Path
from typing import BinaryIO

from streamhmm.cli.console import format_count
from streamhmm.cli.subscriber import run_subscriber
from streamhmm.common.errors import UserError
from streamhmm.config.loader import load_recorder_config
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.message import Message
from streamhmm.inputs.recording import encode_recording

log = logging.getLogger(__name__)

_RECORDING_PREFIX = b'{"time"'
_DETECTION_BYTES = 4096


def run_record(config_path: Path, output_path: Path, duration: float | None) -> None:
    config = load_recorder_config(config_path)
    # Recording only matches topics, so it needs neither signals nor a model.
    input_bindings = [
        InputBinding(index=index, spec=spec, signals=[], groups={})
        for index, spec in enumerate(config.inputs)
    ]
    message_count = 0

    def is_input_topic(topic: str) -> bool:
        return not config.is_output_topic(topic) and any(
            binding.match_topic(topic) for binding in input_bindings
        )

    try:
        with _open_for_append(output_path) as file:

            def write_messages(messages: list[Message]) -> None:
                nonlocal message_count
                input_messages = [message for message in messages if is_input_topic(message.topic)]
                file.write(encode_recording(input_messages))
                file.flush()
                message_count += len(input_messages)

            topic_filters = config.build_topic_filters(config.inputs)
            run_subscriber(config, topic_filters, write_messages, duration)
    except* OSError as group:
        cause = getattr(group.exceptions[0], "strerror", group)
        raise UserError(f"{output_path}: {cause}") from None
    log.info("recorded %s in %s", format_count(message_count, "message"), output_path)


def _open_for_append(path: Path) -> BinaryIO:
    """Open a new or existing recording, or standard output for `-`."""
    if str(path) == "-":
        return sys.stdout.buffer
    if path.is_file() and path.stat().st_size:
        with path.open("r+b") as file:
            if not file.read(_DETECTION_BYTES).lstrip().startswith(_RECORDING_PREFIX):
                raise UserError(
                    f"{path}: the file exists and is not a recording; choose another --output"
                )
            # An interrupted recording may end in an incomplete line.
            file.seek(-1, os.SEEK_END)
            if file.read() != b"\n":
                file.write(b"\n")
    return path.open("ab")
