"""Pauses reading from a transport: for backpressure, and briefly to make reads larger."""

import asyncio

from streamhmm.mqtt.transport import Transport

READ_INTERVAL_SECONDS = 0.002


class ReadGate:
    def __init__(self, transport: Transport) -> None:
        self.is_blocked = False
        self._transport = transport
        self._delay_timer: asyncio.TimerHandle | None = None
        self._is_paused = False

    def set_blocked(self, is_blocked: bool) -> None:
        self.is_blocked = is_blocked
        self._update_transport()

    def delay_next_read(self) -> None:
        """A broker writes each packet separately, and a read costs as much as many packets."""
        if not self._delay_timer:
            loop = asyncio.get_running_loop()
            self._delay_timer = loop.call_later(READ_INTERVAL_SECONDS, self._end_delay)
            self._update_transport()

    def cancel_delay(self) -> None:
        if self._delay_timer:
            self._delay_timer.cancel()

    def _end_delay(self) -> None:
        self._delay_timer = None
        self._update_transport()

    def _update_transport(self) -> None:
        should_pause = self.is_blocked or self._delay_timer is not None
        if should_pause == self._is_paused:
            return
        self._is_paused = should_pause
        if should_pause:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()
