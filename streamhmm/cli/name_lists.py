"""Comma-separated lists of column names, which may themselves contain commas."""

from collections.abc import Callable, Sequence

_MAX_PARTS_PER_NAME = 8


def split_names(arguments: Sequence[str], is_name: Callable[[str], bool]) -> list[str]:
    """Split `arguments` at commas, except within the longest texts that `is_name` accepts."""
    names = []
    for argument in arguments:
        parts = argument.split(",")
        while parts:
            candidates = _join_leading_parts(parts)
            name = next(filter(is_name, reversed(candidates)), candidates[0])
            parts = parts[name.count(",") + 1 :]
            names.append(name)
    return [name for name in names if name]


def list_possible_names(arguments: Sequence[str]) -> list[str]:
    """Return every name that `split_names` can return for `arguments`."""
    names = []
    for argument in arguments:
        parts = argument.split(",")
        for start in range(len(parts)):
            names += _join_leading_parts(parts[start:])
    return [name for name in names if name]


def _join_leading_parts(parts: list[str]) -> list[str]:
    max_count = min(len(parts), _MAX_PARTS_PER_NAME)
    return [",".join(parts[:count]).strip() for count in range(1, max_count + 1)]
