"""Breadth-first traversal of a decoded document, to measure it without recursion."""

from collections.abc import Iterator

_CONTAINER_TYPES = (list, dict)


def iter_nesting_levels(document: object) -> Iterator[list[list[object] | dict[object, object]]]:
    """Yield the containers at depth 1, 2 and so on. A cyclic `document` yields without end."""
    values = [document]
    while containers := [value for value in values if isinstance(value, _CONTAINER_TYPES)]:
        yield containers
        values = [
            value
            for container in containers
            for value in (container.values() if isinstance(container, dict) else container)
        ]
