"""Detects redeliveries: committed messages whose acknowledgement did not reach the broker."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from streamhmm.inputs.message import Message
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.redelivery_matching import (
    are_payloads_distinct,
    find_longest_overlap,
    is_distinctive,
)

# Must be below the 65,535 packet ids. Otherwise, when the ids wrap around, a new message would
# have the id of the oldest fingerprint, and a sensor's payloads are often equal.
_MAX_FINGERPRINTS = 50_000
_PACKET_ID_BITS = 16
_PACKET_ID_MASK = 2**_PACKET_ID_BITS - 1


class ResentMessages(NamedTuple):
    """The first QoS 1 messages of a connection, while they have the DUP flag."""

    messages: list[Message]
    is_complete: bool
    """False if more of them may follow."""


def compute_fingerprint(message: Message) -> int:
    """Return the CRC of the topic and payload in the high bits, and the packet id in the low."""
    checksum = crc32(message.payload, crc32(message.topic.encode()))
    return checksum << _PACKET_ID_BITS | (message.packet_id or 0)


def redact_message(message: Message) -> Message:
    """Return a placeholder that has the fingerprint of `message`, but no topic or payload."""
    return Message(
        time=message.time,
        topic="",
        payload=b"",
        retained=False,
        packet_id=message.packet_id,
        skip=True,
        fingerprint=compute_fingerprint(message),
    )


def record_doubt(counters: EventCounters, message_count: int) -> None:
    """Count and log the result of `RedeliveryDetector.locate_redeliveries`."""
    if message_count:
        counters.record_warning(
            "possibly_redelivered",
            f"kept {message_count:,} resent messages that may already have been applied: their "
            "payloads repeat, and their packet ids do not identify them. A `sequence` number or "
            "a timestamp in the payload removes the doubt",
            increment=message_count,
        )


class RedeliveryDetector:
    """Compares the first messages of a resumed session with the last committed messages.

    Messages are acknowledged in order, so the redeliveries are a suffix of the committed messages.
    The suffix is located by packet id if the broker keeps its ids, and otherwise by content.
    """

    def __init__(self, fingerprints: Iterable[int] = ()) -> None:
        self.fingerprints = deque(fingerprints, maxlen=_MAX_FINGERPRINTS)
        self._expected_fingerprints: deque[int] = deque()
        self._is_suffix_located = False
        self._is_renumbered = False

    def record_messages(self, messages: Iterable[Message]) -> None:
        """Record committed messages. QoS 0 messages have no packet id and are not redelivered."""
        self.fingerprints.extend(
            [
                message.fingerprint or compute_fingerprint(message)
                for message in messages
                if message.packet_id
            ]
        )

    def handle_connect(self, session_resumed: bool) -> None:
        if not session_resumed:
            self.fingerprints.clear()
        self._expected_fingerprints = self.fingerprints.copy()
        self._is_suffix_located = False
        self._is_renumbered = False

    @property
    def expected_count(self) -> int:
        """The maximum number of redeliveries that can still arrive on this connection."""
        return len(self._expected_fingerprints)

    def locate_redeliveries(self, resent: ResentMessages) -> int:
        """Decide how many of `resent` are committed. Call this before `is_redelivery`.

        Return the number of messages that may be redeliveries, but will be treated as new.
        """
        committed = list(self._expected_fingerprints)
        self._expected_fingerprints.clear()
        self._is_suffix_located = True
        if not (committed and resent.messages):
            return 0
        fingerprints = [compute_fingerprint(message) for message in resent.messages]
        if suffix := _find_suffix_by_packet_id(committed, fingerprints, resent.is_complete):
            self._expected_fingerprints.extend(suffix)
            return 0

        contents = _remove_packet_ids(committed)
        resent_contents = _remove_packet_ids(fingerprints)
        length = find_longest_overlap(contents, resent_contents)
        if not length:
            # The overlap can be longer than an incomplete `resent`.
            is_possible = not resent.is_complete and resent_contents[0] in contents
            return len(resent.messages) if is_possible else 0
        next_packet_id = (committed[-1] & _PACKET_ID_MASK) % _PACKET_ID_MASK + 1
        # A broker that keeps its ids continues them like this when it has nothing to redeliver.
        has_consecutive_ids = resent.messages[0].packet_id == next_packet_id
        # Then a single message, or the whole first cycle of a session, can repeat by coincidence.
        is_ambiguous = has_consecutive_ids and length in (1, len(committed))
        if is_distinctive(contents, length) and not is_ambiguous:
            self._expected_fingerprints.extend(committed[-length:])
            self._is_renumbered = True
            return 0
        return 0 if has_consecutive_ids else length

    def is_redelivery(self, message: Message, dup: bool) -> bool:
        """Call once for each message of a connection, in order. `dup` is its MQTT DUP flag."""
        if not (message.packet_id and self._expected_fingerprints):
            return False
        if dup and not self._is_suffix_located:
            self.locate_redeliveries(ResentMessages([message], is_complete=False))
        expected = self._expected_fingerprints
        if dup and expected:
            difference = expected.popleft() ^ compute_fingerprint(message)
            if self._is_renumbered:
                difference >>= _PACKET_ID_BITS
            if not difference:
                return True
        expected.clear()
        return False


def _remove_packet_ids(fingerprints: list[int]) -> list[int]:
    return [fingerprint >> _PACKET_ID_BITS for fingerprint in fingerprints]


def _find_suffix_by_packet_id(
    committed: list[int], resent: list[int], is_complete: bool
) -> list[int]:
    """Return the suffix of `committed` that `resent` repeats with the same ids, if there is one."""
    packet_id = resent[0] & _PACKET_ID_MASK
    indices = reversed(range(len(committed)))
    start = next(
        (index for index in indices if committed[index] & _PACKET_ID_MASK == packet_id), None
    )
    if start is None:
        return []
    suffix = committed[start:]
    matches = []
    for committed_fingerprint, resent_fingerprint in zip(suffix, resent, strict=False):
        if committed_fingerprint != resent_fingerprint:
            break
        matches.append(resent_fingerprint)
    is_whole_suffix = len(matches) == len(suffix)
    is_whole_input = len(matches) == len(resent) and not is_complete
    # A broker that restarts its ids on each connection matches id 1 whenever payloads are equal.
    if (is_whole_suffix or is_whole_input) and packet_id != 1:
        return suffix
    if are_payloads_distinct(_remove_packet_ids(committed), _remove_packet_ids(matches)):
        return suffix
    return []
