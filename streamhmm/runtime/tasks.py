"""Cancellation of asyncio tasks."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def run_until_event(event: asyncio.Event, coroutine: Coroutine[Any, Any, T]) -> T | None:
    """Return the result of `coroutine`, or cancel it and return None if `event` is set first."""
    async with asyncio.TaskGroup() as group:
        main_task = group.create_task(coroutine)
        event_task = group.create_task(event.wait())
        main_task.add_done_callback(lambda _: event_task.cancel())
        event_task.add_done_callback(lambda _: main_task.cancel())
    return None if main_task.cancelled() else main_task.result()
