"""Reconnecting to the broker with exponential backoff."""

import logging
import time
from collections.abc import Awaitable, Callable

from streamhmm.common.errors import UserError
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.errors import BrokerUnavailableError
from streamhmm.runtime.backoff import ExponentialBackoff

log = logging.getLogger(__name__)

_INITIAL_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 10.0
_BACKOFF_RESET_SECONDS = 30.0
# Many brokers give no reason code for a session takeover, so repeated disconnects get a hint.
_TAKEOVER_HINT_DISCONNECT_COUNT = 3


class Reconnector:
    """Opens a connection and runs a session on it, again after each failure.

    `connection_name` and `client_id` identify the connection in the log.
    """

    def __init__(self, connection_name: str, client_id: str) -> None:
        self.client_id = client_id
        self.connection: Connection | None = None
        self.is_established = False
        """Set by the caller once a session has worked. Until then, a UserError is not retried."""
        self.last_error: Exception | None = None
        """The error that ended the last session or connection attempt."""
        self._connection_name = connection_name
        self._backoff = ExponentialBackoff(_INITIAL_DELAY_SECONDS, _MAX_DELAY_SECONDS)

    def skip_backoff(self) -> None:
        """Reconnect immediately, because the last disconnect was not a network failure."""
        self._backoff.clear_delay()

    async def run(
        self,
        open_connection: Callable[[], Awaitable[Connection]],
        run_session: Callable[[Connection], Awaitable[None]],
    ) -> None:
        """Retry until `run_session` returns."""
        backoff = self._backoff
        disconnect_count = 0
        logged_reason = ""
        while True:
            start_time = time.monotonic()
            was_connected = False
            try:
                async with await open_connection() as self.connection:
                    was_connected = True
                    await run_session(self.connection)
                    return
            except (BrokerUnavailableError, UserError) as error:
                if isinstance(error, UserError) and not self.is_established:
                    raise
                self.last_error = error
                reason = str(error)
            finally:
                self.connection = None

            if was_connected and time.monotonic() - start_time > _BACKOFF_RESET_SECONDS:
                backoff.reset_delay()
                disconnect_count = 0
            is_unexpected = backoff.delay > 0
            if was_connected and is_unexpected:
                disconnect_count += 1
            else:
                disconnect_count = 0
            if disconnect_count >= _TAKEOVER_HINT_DISCONNECT_COUNT:
                reason += f"; check whether another client uses the client id {self.client_id}"
            if is_unexpected and (was_connected or reason != logged_reason):
                log.warning("%s connection is down, retrying: %s", self._connection_name, reason)
                logged_reason = reason
            await backoff.sleep()
            backoff.increase_delay()
