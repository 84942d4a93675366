"""Topic templates such as `sensors/{stream}/air`, and set operations on MQTT topic filters."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import zip_longest
from urllib.parse import quote

from streamhmm.common.errors import quote_value
from streamhmm.inputs.filter_index import FilterIndex

STREAM_PLACEHOLDER = "{stream}"
MULTILEVEL_STREAM_PLACEHOLDER = "{stream...}"
"""Matches one or more complete levels, for stream names that contain slashes."""

_MAX_TOPIC_BYTES = 65535
_WILDCARD_REGEXES = {"+": "[^/]*", "#": ".*", MULTILEVEL_STREAM_PLACEHOLDER: "(.*)"}
_RESERVED_CHARACTER_PATTERN = re.compile("[/+#%]")


class TopicTemplate:
    """An MQTT topic filter in which `{stream}` marks the part that names the stream."""

    def __init__(self, text: str) -> None:
        _validate_template(text)
        self._levels = text.split("/")
        self.has_stream_placeholder = (
            STREAM_PLACEHOLDER in text or MULTILEVEL_STREAM_PLACEHOLDER in text
        )
        self.filter = _build_filter(text)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Compiled on first use, because validation creates many templates that match nothing."""
        regex = "/".join(map(_build_level_regex, self._levels))
        if self._levels[-1] == "#" and len(self._levels) > 1:
            regex = regex.removesuffix("/.*") + "(?:/.*)?"  # `a/#` also matches `a`.
        if self.filter.startswith(("+", "#")):
            regex = r"(?!\$)" + regex  # A leading wildcard does not match topics such as $SYS.
        return re.compile(regex, re.DOTALL)

    def match_stream(self, topic: str) -> str | None:
        """Return the stream name in `topic`, or None if it does not match.

        Without a placeholder, the name is the whole topic.
        """
        match = self._pattern.fullmatch(topic)
        if match is None:
            return None
        return "/".join(match.groups()) if match.groups() else topic

    def make_example_topic(self, stream: str) -> str:
        """Return a matching topic, with `stream` for each placeholder and wildcard."""
        return "/".join(
            stream if level in _WILDCARD_REGEXES else level.replace(STREAM_PLACEHOLDER, stream)
            for level in self._levels
        )


def _validate_template(text: str) -> None:
    if text.startswith(("$share/", "$queue/")):
        raise ValueError(
            "a shared subscription distributes each stream's readings among several clients, "
            "so every posterior would be wrong; remove the $share/<group>/ or $queue/ prefix"
        )
    if not (text and text.isprintable() and len(text.encode()) <= _MAX_TOPIC_BYTES):
        raise ValueError(
            f"{quote_value(text)} is not a topic of 1 to {_MAX_TOPIC_BYTES} bytes of printable text"
        )
    levels = text.split("/")
    if MULTILEVEL_STREAM_PLACEHOLDER in levels:
        levels.remove(MULTILEVEL_STREAM_PLACEHOLDER)
        if "#" in levels:
            raise ValueError(
                f"{quote_value(text)} contains both {MULTILEVEL_STREAM_PLACEHOLDER} and #; "
                "remove one of them"
            )
    for level_number, level in enumerate(levels, start=1):
        literal_text = level.replace(STREAM_PLACEHOLDER, "")
        if level.count(STREAM_PLACEHOLDER) > 1 or "{" in literal_text or "}" in literal_text:
            raise ValueError(
                f"the level {quote_value(level)} has an invalid placeholder; use "
                f"{STREAM_PLACEHOLDER} at most once per level, or {MULTILEVEL_STREAM_PLACEHOLDER} "
                "once, as a complete level"
            )
        if ("+" in level or "#" in level) and len(level) > 1:
            raise ValueError(f"+ and # must each be a complete level, unlike {quote_value(level)}")
        if level == "#" and level_number < len(levels):
            raise ValueError(f"# must be the last level of {quote_value(text)}")


def _build_filter(template: str) -> str:
    prefix, multilevel_placeholder, _ = template.partition(MULTILEVEL_STREAM_PLACEHOLDER)
    if multilevel_placeholder:
        prefix += "#"
    return "/".join("+" if STREAM_PLACEHOLDER in level else level for level in prefix.split("/"))


def _build_level_regex(level: str) -> str:
    if level in _WILDCARD_REGEXES:
        return _WILDCARD_REGEXES[level]
    return "([^/]*)".join(map(re.escape, level.split(STREAM_PLACEHOLDER)))


def filters_overlap(first: str, second: str) -> bool:
    """Return whether any topic matches both filters."""
    if first.startswith("$") != second.startswith("$"):
        return False
    for left, right in zip_longest(first.split("/"), second.split("/")):
        if "#" in (left, right):
            return True
        if left is None or right is None or (left != right and "+" not in (left, right)):
            return False
    return True


def intersect_filters(first: str, second: str) -> str:
    """Return the filter that matches exactly the topics common to two overlapping filters."""
    first_levels = first.split("/")
    second_levels = second.split("/")
    levels: list[str] = []
    for index, (left, right) in enumerate(zip(first_levels, second_levels, strict=False)):
        if "#" in (left, right):
            narrower_levels = second_levels if left == "#" else first_levels
            return "/".join(levels + narrower_levels[index:])
        levels.append(right if left == "+" else left)
    return "/".join(levels)


def _merge_filters(first: str, second: str) -> str:
    """Return the narrowest filter that matches every topic of two overlapping filters."""
    levels: list[str] = []
    for left, right in zip_longest(first.split("/"), second.split("/")):
        if "#" in (left, right):
            return "/".join([*levels, "#"])
        levels.append(left if left == right else "+")
    return "/".join(levels)


def merge_overlapping_filters(filters: Iterable[str]) -> list[str]:
    """Return disjoint filters that cover `filters`, as a broker may send one copy per match."""
    disjoint_filters: set[str] = set()
    index = FilterIndex[str]()
    for topic_filter in sorted(set(filters)):
        while overlapping_filter := next(index.find_overlapping(topic_filter), None):
            disjoint_filters.remove(overlapping_filter)
            index.remove(overlapping_filter)
            topic_filter = _merge_filters(topic_filter, overlapping_filter)
        disjoint_filters.add(topic_filter)
        index.add(topic_filter, topic_filter)
    return sorted(disjoint_filters)


def escape_topic_level(name: str) -> str:
    """Percent-encode reserved and unprintable characters, so that `name` is one topic level."""
    if name.isprintable():
        if not _RESERVED_CHARACTER_PATTERN.search(name):
            return name
        return name.replace("%", "%25").replace("/", "%2F").replace("+", "%2B").replace("#", "%23")
    return "".join(
        character
        if character.isprintable() and not _RESERVED_CHARACTER_PATTERN.match(character)
        else quote(character, safe="")
        for character in name
    )
