"""Progress reporting for long-running fits."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class ProgressTracker(Protocol):
    """Yields `items` while reporting progress, like `rich.progress.track`."""

    def __call__(self, items: Sequence[T], description: str, /) -> Iterable[T]: ...


def track_silently(items: Sequence[T], description: str, /) -> Iterable[T]:
    return items
