"""The recording format: JSON Lines of `{"time": ..., "topic": ..., "payload": ...}`."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, BinaryIO

import msgspec

from streamhmm.common.errors import UserError
from streamhmm.common.limits import MAX_PAYLOAD_BYTES
from streamhmm.inputs.message import Message

# A JSON escape sequence takes up to six bytes for one byte of payload.
_MAX_LINE_BYTES = 8 * MAX_PAYLOAD_BYTES
_BATCH_BYTES = 2**17


class _RecordedMessage(msgspec.Struct, gc=False, omit_defaults=True):
    time: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    topic: str
    payload: Any
    retained: bool = False
    base64: bytes | None = None
    """The exact payload, if it is not UTF-8 text."""


_decode_line = msgspec.json.Decoder(_RecordedMessage, strict=False).decode
_encode_lines = msgspec.json.Encoder().encode_lines


def encode_recording(messages: Iterable[Message]) -> bytes:
    records = []
    for message in messages:
        text = message.payload.decode(errors="replace")
        is_utf8 = text.encode() == message.payload
        records.append(
            _RecordedMessage(
                time=message.time,
                topic=message.topic,
                payload=text,
                retained=message.retained,
                base64=None if is_utf8 else message.payload,
            )
        )
    return _encode_lines(records)


def read_recording(file: BinaryIO, file_name: str) -> Iterator[list[Message]]:
    """Yield batches of messages. An invalid line raises UserError after all earlier messages."""
    line_count = 0
    while chunk := file.read(_BATCH_BYTES):
        chunk += file.readline(_MAX_LINE_BYTES)
        lines = chunk.removesuffix(b"\n").split(b"\n")
        try:
            records = list(map(_decode_line, lines))
        except (ValueError, RecursionError):
            yield from _read_irregular_lines(lines, file_name, first_line_number=line_count + 1)
        else:
            yield _build_messages(records)
        line_count += len(lines)


def _read_irregular_lines(
    lines: list[bytes], file_name: str, first_line_number: int
) -> Iterator[list[Message]]:
    """Read `lines` one by one, as some are blank or invalid, or have a byte order mark."""
    records = []
    line_error = None
    for line_number, line in enumerate(lines, start=first_line_number):
        text = line.removeprefix(codecs.BOM_UTF8)
        try:
            if text.strip():
                records.append(_decode_line(text))
        except (ValueError, RecursionError) as error:
            line_error = UserError(f"{file_name}:{line_number}: {_describe_error(line, error)}")
            break
    if records:
        yield _build_messages(records)
    if line_error:
        raise line_error


def _build_messages(records: list[_RecordedMessage]) -> list[Message]:
    messages = []
    for record in records:
        content = record.payload
        payload = content.encode() if type(content) is str else msgspec.json.encode(content)
        messages.append(
            Message(record.time, record.topic, record.base64 or payload, record.retained)
        )
    return messages


def _describe_error(line: bytes, error: Exception) -> str:
    if len(line) >= _MAX_LINE_BYTES:
        return f"the line is longer than the limit of {_MAX_LINE_BYTES >> 20} MiB"
    return (
        f"{error}. Each line must be UTF-8 JSON of the form "
        '{"time": <Unix seconds>, "topic": "...", "payload": "..."}'
    )
