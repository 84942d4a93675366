"""Formatting of pydantic validation errors as `file:line: key.path: message`."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import MappingNode, SequenceNode

from streamhmm.common.errors import FieldError, ReferencedFileError

EXPECTED_MAPPING_MESSAGE = "expected a mapping of `key: value` entries"

_MAX_REPORTED_ERRORS = 10
_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is required",
    "model_type": EXPECTED_MAPPING_MESSAGE,
    "union_tag_not_found": "the key `type` is required",
}


class _Location(NamedTuple):
    line_number: int | None
    dotted_path: str


def format_validation_error(error: ValidationError, origin: str, root_node: object = None) -> str:
    """Return one line per error. `root_node`, the file's YAML node tree, supplies line numbers."""
    reported_errors = error.errors(include_url=False)[:_MAX_REPORTED_ERRORS]
    lines = [_format_error(details, origin, root_node) for details in reported_errors]
    unique_lines = dict.fromkeys(lines)
    return "\n".join(unique_lines)


def _format_error(details: ErrorDetails, origin: str, root_node: object) -> str:
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, ReferencedFileError):
        return str(cause)
    key_path = details["loc"]
    if isinstance(cause, FieldError):
        key_path += cause.key_path
    pydantic_message = details["msg"].removeprefix("Input ")
    message = str(cause or _MESSAGE_BY_ERROR_TYPE.get(details["type"], pydantic_message))
    location = _locate_key(root_node, key_path)
    prefix = f"{origin}:{location.line_number}" if location.line_number else origin
    return ": ".join(part for part in (prefix, location.dotted_path, message) if part)


def _locate_key(node: object, key_path: Sequence[str | int]) -> _Location:
    """Resolve `key_path` below `node`. The line number is that of the deepest key that exists."""
    line_number = None
    dotted_path = ""
    for key in key_path:
        if str(key).startswith(("<", "[")):
            continue  # A union member's tag or pydantic's `[key]` marker, not a key of the file.
        if isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            node = node.value[key]
            line_number = node.start_mark.line + 1
        elif isinstance(node, MappingNode):
            key_nodes = {str(key_node.value): key_node for key_node, _ in node.value}
            value_nodes = {str(key_node.value): value_node for key_node, value_node in node.value}
            if str(key) in key_nodes:
                node = value_nodes[str(key)]
                line_number = key_nodes[str(key)].start_mark.line + 1
            elif "type" in value_nodes and value_nodes["type"].value == key:
                continue  # pydantic inserts the tag of a discriminated union into the path.
        dotted_path += f"[{key}]" if isinstance(key, int) else f".{key}"
    return _Location(line_number=line_number, dotted_path=dotted_path.removeprefix("."))
