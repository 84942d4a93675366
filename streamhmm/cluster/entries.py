"""The entries of a partition's log: every event that changes the partition's state.

Tags and stored field names are part of the stored format. A new field needs a default, which older
entries get when they are decoded.
"""

from typing import NamedTuple

import msgspec

from streamhmm.engine.storage.version import FORMAT_VERSION, check_format_version
from streamhmm.inputs.message import Message


class ConfigEntry(msgspec.Struct, tag="configured", forbid_unknown_fields=True):
    """The configuration that applies to all later entries."""

    spec: str
    """An EngineSpec, as JSON."""
    pipelines_by_ingest: dict[str, list[str]] = msgspec.field(name="feeds")
    """The pipelines for which each ingest receives messages."""
    format_version: int = msgspec.field(default=FORMAT_VERSION, name="format")


class EntryId(NamedTuple):
    """It increases with each entry of an ingest, which identifies duplicates."""

    epoch: int
    """Identifies the ingest's MQTT connection."""
    counter: int


class IngestEntry(msgspec.Struct, forbid_unknown_fields=True):
    """An entry that an ingest appends while it is connected to the MQTT broker."""

    ingest: str
    entry_id: EntryId = msgspec.field(name="turn")
    now: float


class ConnectEntry(IngestEntry, tag="connected"):
    resumed: bool
    """Whether the broker still had the MQTT session."""


class MessageBatchEntry(IngestEntry, tag="arrivals"):
    """Received messages, possibly none. The partition's clock advances to `now`."""

    messages: list[Message]
    sequence_numbers: list[int] = msgspec.field(name="serials")
    """One for each message, and 0 at QoS 0. A redelivered message keeps its number."""


class _VersionField(msgspec.Struct):
    format_version: int = msgspec.field(default=FORMAT_VERSION, name="format")


Entry = ConfigEntry | ConnectEntry | MessageBatchEntry

encode_record = msgspec.msgpack.Encoder().encode
_entry_decoder = msgspec.msgpack.Decoder(Entry)


def decode_entry(record: bytes) -> Entry:
    try:
        entry: Entry = _entry_decoder.decode(record)
    except msgspec.ValidationError:
        # Report a newer format as such, rather than as its first unknown field.
        check_format_version(msgspec.msgpack.decode(record, type=_VersionField).format_version)
        raise
    return entry
