"""Reads plain YAML documents with libyaml, which is many times faster than ruamel.yaml's parser.

A plain document has only mappings, lists and scalars, as generated models and configurations do.
libyaml implements YAML 1.1, so it supplies only the structure, and ruamel.yaml reads the rest.
"""

from collections.abc import Callable
from typing import Any

import yaml

from streamhmm.common.limits import MAX_NESTING

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class NotPlainError(Exception):
    """The document is invalid, is nested too deeply, or has a tag, anchor, merge or directive."""


def parse_plain_document(source: bytes, convert_scalar: Callable[[str], object]) -> object:
    """Return the only document in `source`. `convert_scalar` takes an unquoted scalar's text."""
    try:
        reader = _DocumentReader(_Parser(source).get_event, convert_scalar)
        return reader.read_document()
    except yaml.YAMLError:
        raise NotPlainError from None


class _DocumentReader:
    def __init__(
        self, get_event: Callable[[], Any], convert_scalar: Callable[[str], object]
    ) -> None:
        self._get_event = get_event
        self._convert_scalar = convert_scalar

    def read_document(self) -> object:
        self._get_event()  # the start of the stream
        start_event = self._get_event()
        if type(start_event) is not yaml.DocumentStartEvent or start_event.version:
            raise NotPlainError
        documents = self._read_items(yaml.DocumentEndEvent, depth=0)
        if type(self._get_event()) is not yaml.StreamEndEvent:
            raise NotPlainError
        return documents[0]

    def _read_items(self, end_event_type: type, depth: int) -> list[Any]:
        """Return the values up to the next `end_event_type`."""
        items: list[Any] = []
        convert_scalar = self._convert_scalar
        for event in iter(self._get_event, None):
            event_type = type(event)
            if event_type is end_event_type:
                break
            if event.anchor or event.tag:
                raise NotPlainError
            if event_type is yaml.ScalarEvent:
                items.append(event.value if event.style else convert_scalar(event.value))
            else:
                items.append(self._read_collection(event_type, depth + 1))
        return items

    def _read_collection(self, start_event_type: type, depth: int) -> object:
        if depth > MAX_NESTING:
            raise NotPlainError
        if start_event_type is yaml.SequenceStartEvent:
            return self._read_items(yaml.SequenceEndEvent, depth)
        items = self._read_items(yaml.MappingEndEvent, depth)
        keys = items[::2]
        if any(isinstance(key, list | dict) for key in keys) or len(set(keys)) < len(keys):
            raise NotPlainError
        return dict(zip(keys, items[1::2], strict=True))
