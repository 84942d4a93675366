"""Buffering the messages that follow an outage, until the broker has emptied its queue.

MQTT does not mark the end of a backlog. It has ended when the message rate is back to normal.
Snapshots store both classes, so a restart in the middle of a backlog changes nothing.
"""

import math
from collections.abc import Sequence

import msgspec

from streamhmm.inputs.message import Message

_WINDOW_SECONDS = 1.0
"""The longest pause in the delivery of a backlog."""
_FIRST_WINDOW_SECONDS = 0.25
"""The delay of the first messages if they turn out not to be a backlog."""
_MIN_BURST_MESSAGES = 8  # less than the in-flight limit of any common broker
_BURST_RATE_FACTOR = 2
_MIN_DRAIN_SECONDS = 2.0
_MAX_DRAIN_SECONDS = 30.0
_MAX_BUFFERED_MESSAGES = 100_000
_MAX_BUFFERED_BYTES = 16 * 2**20
_RATE_TIME_CONSTANT_SECONDS = 60.0


class RateMeter(msgspec.Struct, forbid_unknown_fields=True):
    """A moving average of the message rate outside of outages."""

    message_count: float = 0
    seconds: float = 0

    @property
    def rate(self) -> float:
        return self.message_count / max(self.seconds, _WINDOW_SECONDS)

    def record_batch(self, message_count: int, seconds: float) -> None:
        decay = math.exp(-seconds / _RATE_TIME_CONSTANT_SECONDS)
        self.message_count = self.message_count * decay + message_count
        self.seconds = self.seconds * decay + seconds


class Backlog(msgspec.Struct, forbid_unknown_fields=True):
    """The messages since an outage, and the window in which their rate is being measured."""

    outage_start: float
    usual_rate: float
    """In messages per second."""
    outage_end: float = 0
    messages: list[Message] = []
    byte_count: int = 0
    total_count: int = 0
    """Includes the messages that were released because the buffer was full."""
    window_start: float = 0
    window_end: float = 0
    window_count: int = 0

    @property
    def is_full(self) -> bool:
        has_max_messages = len(self.messages) >= _MAX_BUFFERED_MESSAGES
        return has_max_messages or self.byte_count >= _MAX_BUFFERED_BYTES

    def end_outage(self, now: float) -> None:
        self.outage_end = now
        self._start_window(now, _WINDOW_SECONDS)

    def add_messages(self, messages: Sequence[Message], now: float) -> None:
        """Buffer a batch. Call this only if the backlog has not ended before it."""
        if messages and not self.total_count:
            self._start_window(now, _FIRST_WINDOW_SECONDS)
        elif now >= self.window_end and self._is_draining(now):
            self._start_window(now, _WINDOW_SECONDS)
        self.messages += messages
        self.byte_count += sum(len(message.topic) + len(message.payload) for message in messages)
        self.total_count += len(messages)
        self.window_count += len(messages)

    def take_messages(self) -> list[Message]:
        messages = self.messages
        self.messages = []
        self.byte_count = 0
        return messages

    def has_ended(self, time: float) -> bool:
        return time >= self.window_end and not self._is_draining(time)

    def _is_draining(self, time: float) -> bool:
        burst_rate = _BURST_RATE_FACTOR * self.usual_rate
        # Traffic can also have grown for good, which must not delay the results for long.
        is_larger_than_expected = self.total_count > burst_rate * (time - self.outage_start)
        timeout = _MIN_DRAIN_SECONDS if is_larger_than_expected else _MAX_DRAIN_SECONDS
        burst_count = _MIN_BURST_MESSAGES + burst_rate * (self.window_end - self.window_start)
        return self.window_count >= burst_count and time - self.outage_end < timeout

    def _start_window(self, now: float, seconds: float) -> None:
        self.window_start = now
        self.window_end = now + seconds
        self.window_count = 0
