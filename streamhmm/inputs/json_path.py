"""Paths into a document: `env.co2`, `axes[2]`, `["pm2.5"]`, `values[id=amps].v`, or `.` (root)."""

import re
from contextlib import suppress
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

import msgspec

from streamhmm.common.errors import quote_value

JsonPath = tuple[str, ...]

ABSENT: Any = object()
"""The result of looking up a path that does not exist. It differs from JSON's null."""

_SEGMENT_PATTERN = re.compile(
    r"""\["[^"]*"\]|\['[^']*'\]|\[-?\d+\]|[^.\[\]]+"""
    r"""|\[[^=\[\]"']+=(?:"[^"]*"|'[^']*'|[^\]]+)\]"""
)
_PATH_PATTERN = re.compile(rf"(?>{_SEGMENT_PATTERN.pattern})(?:\.?(?>{_SEGMENT_PATTERN.pattern}))*")


class KeyOrIndex(str):
    """A path segment that selects `key` in an object, and `array_index` in an array."""

    array_index: int

    @classmethod
    def from_key(cls, key: str, array_index: int) -> Self:
        segment = cls(key)
        segment.array_index = array_index
        return segment

    def __int__(self) -> int:
        return self.array_index


class ElementSelector(str):
    """The path segment `[key=value]`, which selects the last matching element of a list.

    Applied to an object, such as one of an input's `samples`, it selects that object if it matches.
    """

    def __init__(self, text: str) -> None:
        key, _, value = text[1:-1].partition("=")
        self.key_path = parse_path(key.strip())
        self.value = _remove_quotes(value.strip())
        self._accepted_values: list[object] = [self.value]
        with suppress(ValueError):  # a number or a boolean
            self._accepted_values.append(msgspec.json.decode(self.value))

    def select_element(self, document: Any) -> Any:
        for element in reversed(document) if type(document) is list else [document]:
            if get_value(element, self.key_path) in self._accepted_values:
                return element
        return ABSENT


def _remove_quotes(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def _parse_segment(text: str) -> str:
    if not text.startswith("["):
        return text
    is_selector = "=" in text and text[1] not in "\"'"
    return ElementSelector(text) if is_selector else _remove_quotes(text[1:-1])


def has_element_selector(path: JsonPath) -> bool:
    return any(type(segment) is ElementSelector for segment in path)


def parse_path(text: str) -> JsonPath:
    if text == ".":
        return ()
    if not _PATH_PATTERN.fullmatch(text):
        raise ValueError(
            f"""{quote_value(text)} is not a path such as env.co2, a[0], a["pm2.5"] or a[id=x]"""
        )
    return tuple(map(_parse_segment, _SEGMENT_PATTERN.findall(text)))


def get_value(document: Any, path: JsonPath) -> Any:
    """Return the value at `path`, or ABSENT. A numeric segment is an array index or a key."""
    for segment in path:
        if type(segment) is ElementSelector:
            document = segment.select_element(document)
        elif type(document) is dict:
            document = document.get(segment, ABSENT)
        elif type(document) is list:
            try:
                document = document[int(segment)]
            except (ValueError, IndexError):
                return ABSENT
        else:
            return ABSENT
    return document


def get_values(documents: list[Any], path: JsonPath) -> list[Any]:
    """Return `get_value` of each document. This is fastest if all have the same structure."""
    values = documents
    try:
        for segment in path:
            value_types = set(map(type, values))
            if value_types not in ({dict}, {list}) or type(segment) is ElementSelector:
                raise LookupError
            key = segment if value_types == {dict} else int(segment)
            values = list(map(itemgetter(key), values))
    except (LookupError, ValueError):
        return [get_value(document, path) for document in documents]
    return values


def set_value(document: Any, path: JsonPath, value: object) -> None:
    """Store `value` at the non-empty `path`, and create the intermediate objects and lists."""
    for segment, next_segment in pairwise(path):
        if type(segment) is not ElementSelector:
            is_list = type(next_segment) is ElementSelector
            document = document.setdefault(segment, [] if is_list else {})
            continue
        if segment.select_element(document) is ABSENT:
            document.append({})
            set_value(document[-1], segment.key_path, segment.value)
        document = segment.select_element(document)
    document[path[-1]] = value
