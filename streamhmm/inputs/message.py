"""A received MQTT message."""

import msgspec


class Message(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """The journal stores the fields by position, so add new ones at the end, with a default."""

    time: float
    """The arrival time, in Unix seconds."""
    topic: str
    payload: bytes
    retained: bool = False
    packet_id: int | None = None
    skip: bool = False
    """The message matches no input, or is a duplicate from overlapping subscriptions."""
    fingerprint: int | None = None
    """The hash that the journal stores instead of the topic and payload of a skipped message."""
