"""The Outbox that a worker's partitions share, and each partition's confirmed offset."""

from collections import deque
from typing import NamedTuple

from streamhmm.engine.results import ProcessResult
from streamhmm.mqtt.outbox import Outbox
from streamhmm.runtime.condition import ConditionNotifier


class SharedOutbox:
    """Numbers the results of all partitions in one sequence, which the Outbox uses as offsets."""

    def __init__(self, outbox: Outbox, notifier: ConditionNotifier) -> None:
        self.notifier = notifier
        self.added_count = 0
        self._outbox = outbox

    @property
    def confirmed_count(self) -> int:
        """The length of the prefix of added results that the MQTT broker has confirmed."""
        return self._outbox.confirmed_offset

    def add_result(self, result: ProcessResult, arrival_time: float | None = None) -> None:
        if result.topics or result.commands:
            self.added_count += 1
            self._outbox.add_results(self.added_count, result, arrival_time)

    async def wait_for_capacity(self) -> None:
        await self.notifier.wait_until(lambda: not self._outbox.is_full)


class _PendingOffset(NamedTuple):
    """`log_offset` is confirmed once the outbox's confirmed count reaches `result_count`."""

    result_count: int
    log_offset: int


class ConfirmationTracker:
    """Translates the shared outbox's confirmations to an offset in one partition's log."""

    def __init__(self, shared_outbox: SharedOutbox) -> None:
        self.confirmed_offset = 0
        """The MQTT broker has confirmed the results of all entries before this offset."""
        self._shared_outbox = shared_outbox
        self._pending_offsets: deque[_PendingOffset] = deque()

    def track_offset(self, log_offset: int) -> None:
        """Record that the results of all entries before `log_offset` are in the outbox."""
        result_count = self._shared_outbox.added_count
        if self._pending_offsets and self._pending_offsets[-1].result_count == result_count:
            self._pending_offsets.pop()
        self._pending_offsets.append(_PendingOffset(result_count, log_offset))
        self.update_confirmed_offset()

    def update_confirmed_offset(self) -> int:
        """Advance `confirmed_offset` to the outbox's confirmations, and return it."""
        confirmed_count = self._shared_outbox.confirmed_count
        while self._pending_offsets and self._pending_offsets[0].result_count <= confirmed_count:
            self.confirmed_offset = self._pending_offsets.popleft().log_offset
        return self.confirmed_offset

    async def wait_until_confirmed(self, log_offset: int) -> None:
        await self._shared_outbox.notifier.wait_until(
            lambda: self.update_confirmed_offset() >= log_offset
        )
