"""Waiting for conditions on state that several tasks change."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

Condition = Callable[[], object]


class ConditionNotifier:
    """Like asyncio.Condition without the lock, so that synchronous functions can notify."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Condition] = {}

    def notify(self) -> None:
        """Wake the waiters whose condition is true. Call this after changing shared state."""
        for future, condition in self._waiters.items():
            if not future.done() and condition():
                future.set_result(None)

    async def wait_until(self, condition: Condition) -> None:
        while not condition():
            future = asyncio.get_running_loop().create_future()
            self._waiters[future] = condition
            try:
                await future
            finally:
                del self._waiters[future]

    async def wait_with_timeout(self, condition: Condition, timeout: float) -> bool:
        """Wait for at most `timeout` seconds, and return whether `condition` is true."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.wait_until(condition)
        return bool(condition())
