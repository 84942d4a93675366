"""Delays between retries."""

import asyncio
import random


class ExponentialBackoff:
    """A delay in seconds that doubles from `initial_delay` up to `max_delay`."""

    def __init__(self, initial_delay: float, max_delay: float) -> None:
        self.delay = initial_delay
        self._initial_delay = initial_delay
        self._max_delay = max_delay

    def reset_delay(self) -> None:
        self.delay = self._initial_delay

    def clear_delay(self) -> None:
        """Make the next retry immediate. The next increase returns to `initial_delay`."""
        self.delay = 0

    def increase_delay(self) -> None:
        self.delay = min(max(2 * self.delay, self._initial_delay), self._max_delay)

    async def sleep(self) -> None:
        """Sleep for 50% to 100% of the delay. The jitter keeps clients from retrying together."""
        await asyncio.sleep(self.delay * random.uniform(0.5, 1))
