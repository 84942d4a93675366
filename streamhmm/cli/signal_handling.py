"""Running a command until SIGINT, SIGTERM or the end of its duration."""

import asyncio
import secrets
import signal
from collections.abc import Callable, Coroutine
from typing import Any

from streamhmm.common.errors import UserError
from streamhmm.config.broker import BrokerConfig
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.errors import BrokerUnavailableError

Command = Callable[[asyncio.Event], Coroutine[Any, Any, None]]
"""A coroutine function that returns soon after its stop event is set."""


def run_until_stopped(command: Command, duration: float | None = None) -> None:
    """Run `command`, and set its stop event on a signal or after `duration` seconds."""

    async def run_with_signal_handlers() -> None:
        stop_event = asyncio.Event()
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(signal_number, stop_event.set)
        if duration is not None:
            loop.call_later(duration, stop_event.set)
        await command(stop_event)

    try:
        asyncio.run(run_with_signal_handlers())
    except* BrokerUnavailableError as group:
        raise UserError(str(group.exceptions[0])) from None


async def open_cli_connection(broker: BrokerConfig) -> Connection:
    """Connect with a random client id, so that a command never takes over the daemon's session."""
    return await Connection.open(broker, f"streamhmmtool{secrets.token_hex(5)}")
