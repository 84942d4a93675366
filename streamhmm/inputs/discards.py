"""The parts of a payload that were discarded while the rest of it was read."""

from dataclasses import dataclass

from streamhmm.common.errors import MessageRejectedError, RejectReason


@dataclass(slots=True)
class Discard:
    description: str
    """Of the first value that was discarded."""
    count: int = 1


class DiscardLog(dict[RejectReason | None, Discard]):
    """One entry per reason, however long the payload is. Values out of range have the key None."""

    def add_rejection(self, error: MessageRejectedError) -> None:
        self._add_entry(error.reason, str(error))

    def add_out_of_range(self, description: str) -> None:
        self._add_entry(None, description)

    def pop_rejection(self) -> MessageRejectedError | None:
        """Remove and return the first rejection, if there is one."""
        for reason in self:
            if reason is not None:
                return MessageRejectedError(reason, self.pop(reason).description)
        return None

    def _add_entry(self, reason: RejectReason | None, description: str) -> None:
        if reason in self:
            self[reason].count += 1
        else:
            self[reason] = Discard(description)
