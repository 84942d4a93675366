"""A trie of MQTT topic filters, so that a lookup does not compare every filter."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

ValueT = TypeVar("ValueT")


@dataclass(slots=True)
class _Node(Generic[ValueT]):
    children: dict[str, "_Node[ValueT]"] = field(default_factory=dict)
    """By topic level, which may be a wildcard."""
    values: list[ValueT] = field(default_factory=list)
    """Those of the filter that ends at this node."""


class FilterIndex(Generic[ValueT]):
    """Maps topic filters to values."""

    def __init__(self) -> None:
        # A wildcard in the first level never matches a topic that starts with $.
        self._system_root: _Node[ValueT] = _Node()
        self._root: _Node[ValueT] = _Node()

    def add(self, topic_filter: str, value: ValueT) -> None:
        node = self._get_root(topic_filter)
        for level in topic_filter.split("/"):
            node = node.children.setdefault(level, _Node())
        node.values.append(value)

    def remove(self, topic_filter: str) -> None:
        """Remove the values of `topic_filter`, and the nodes that only it needs."""
        levels = topic_filter.split("/")
        nodes = [self._get_root(topic_filter)]
        for level in levels:
            nodes.append(nodes[-1].children[level])
        nodes[-1].values.clear()
        for level in reversed(levels):
            node = nodes.pop()
            if node.values or node.children:
                break
            del nodes[-1].children[level]

    def find_overlapping(self, topic_filter: str) -> Iterator[ValueT]:
        """Yield the values of the filters that share a topic with a filter, or match a topic."""
        nodes = [self._get_root(topic_filter)]
        for level in topic_filter.split("/"):
            if level == "#":
                yield from _iter_subtree_values(nodes)
                return
            next_nodes = []
            for node in nodes:
                children = node.children
                if "#" in children:
                    yield from children["#"].values
                keys = children if level == "+" else (level, "+")
                next_nodes += [children[key] for key in keys if key != "#" and key in children]
            if not next_nodes:
                return
            nodes = next_nodes
        for node in nodes:
            yield from node.values
            if "#" in node.children:  # `a/#` also matches `a`
                yield from node.children["#"].values

    def _get_root(self, topic_filter: str) -> _Node[ValueT]:
        return self._system_root if topic_filter.startswith("$") else self._root


def _iter_subtree_values(nodes: list[_Node[ValueT]]) -> Iterator[ValueT]:
    while nodes:
        node = nodes.pop()
        yield from node.values
        nodes += node.children.values()
