"""Finds the copies of a message that a broker sends for each of several overlapping filters.

Copies arrive consecutively, and MQTT 5 subscription ids tell them from equal messages.

Filters that stay overlapping each have a PERMANENT id, and a copy has an id not yet seen.

A switch from old to new filters cannot use that rule: the ids `old, new, old, new` could be two
messages, or one before the switch, one during it and one after it. It takes these steps instead:

    request                            ids of one message's copies
    one SUBSCRIBE of both, as SHARED   SHARED, SHARED
    SUBSCRIBE of the new, as NEW       SHARED, NEW in either order
    UNSUBSCRIBE of the old             NEW

Pairs thus start with the first SHARED id, and each one contains a SHARED id. The rule needs no
record of the switch, so it also holds for messages that stay queued across a restart.
"""

import random
from enum import IntEnum
from typing import NamedTuple
from zlib import crc32

from streamhmm.inputs.message import Message
from streamhmm.mqtt.inbox import MessageBatch

# An id has a role in its low bits, and above them a key that identifies the switch or the filter.
_ROLE_BITS = 2
_ROLE_MASK = 2**_ROLE_BITS - 1
_KEY_COUNT = 2**26


class _Role(IntEnum):
    SHARED = 1
    NEW = 2
    PERMANENT = 3


class SwitchIds(NamedTuple):
    shared_id: int
    new_id: int


def generate_switch_ids() -> SwitchIds:
    key = random.randrange(_KEY_COUNT) << _ROLE_BITS
    return SwitchIds(shared_id=key | _Role.SHARED, new_id=key | _Role.NEW)


def compute_permanent_id(topic_filter: str) -> int:
    return (crc32(topic_filter.encode()) % _KEY_COUNT) << _ROLE_BITS | _Role.PERMANENT


class OverlapDetector:
    def __init__(self) -> None:
        self._previous_message: Message | None = None
        self._previous_ids: list[int] = []
        """The ids of the copies of `_previous_message` so far."""
        self._ignored_id: int | None = None

    def cancel_switch(self, ids: SwitchIds) -> None:
        """Call when the broker has refused a new filter, so that messages come without a copy."""
        self._ignored_id = ids.shared_id

    def mark_copies(self, batch: MessageBatch) -> None:
        """Set `skip` on every copy of a message but the first."""
        if not any(batch.subscription_ids):
            if batch.messages:
                self._previous_message = None
            return
        for message, ids in zip(batch.messages, batch.subscription_ids, strict=True):
            # A broker that sends only one copy lists all ids in it.
            if len(ids) != 1 or ids[0] == self._ignored_id or message.retained:
                self._previous_message = None
            elif self._is_copy(message, ids[0]):
                message.skip = True
                self._previous_ids += ids
            else:
                self._previous_message = message
                self._previous_ids = ids.copy()

    def _is_copy(self, message: Message, subscription_id: int) -> bool:
        previous = self._previous_message
        if not previous or (message.topic, message.payload) != (previous.topic, previous.payload):
            return False
        first_id = self._previous_ids[0]
        roles = {first_id & _ROLE_MASK, subscription_id & _ROLE_MASK}
        if _Role.PERMANENT in roles:
            return len(roles) == 1 and subscription_id not in self._previous_ids
        is_same_switch = first_id >> _ROLE_BITS == subscription_id >> _ROLE_BITS
        return is_same_switch and _Role.SHARED in roles and len(self._previous_ids) == 1
