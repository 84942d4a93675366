"""Journal entries: every event that changes the daemon's state.

Tags and field names are part of the stored format. A new field needs a default, which older
entries get when they are decoded.
"""

import msgspec

from streamhmm.inputs.message import Message


class MessageBatchEntry(msgspec.Struct, tag="arrivals", forbid_unknown_fields=True):
    """Received messages, possibly none. The engine's clock advances to `now`."""

    messages: list[Message]
    now: float


class ConfigEntry(msgspec.Struct, tag="configured", forbid_unknown_fields=True):
    """The configuration that applies to all later entries."""

    spec: str
    """An EngineSpec, as JSON."""


class ConnectEntry(msgspec.Struct, tag="connected", forbid_unknown_fields=True):
    """The input connection was established at `now`."""

    now: float
    resumed: bool
    """Whether the broker still had the MQTT session."""


class SubscriptionEntry(msgspec.Struct, tag="subscribed", forbid_unknown_fields=True):
    """The MQTT session has at most these topic `filters`, and exactly these if `granted`."""

    filters: list[str]
    granted: bool


class DropPipelineEntry(msgspec.Struct, tag="dropped", forbid_unknown_fields=True):
    """The user deleted the stored streams of a pipeline."""

    pipeline: str


Entry = MessageBatchEntry | ConfigEntry | ConnectEntry | SubscriptionEntry | DropPipelineEntry

encode_entry = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode
