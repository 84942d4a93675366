"""The contents of a partition's snapshot. Stored field names are part of the stored format."""

import math
from typing import NamedTuple

import msgspec

from streamhmm.cluster.entries import EntryId
from streamhmm.engine.snapshot import Block, EngineHeader


class ClockSkew(NamedTuple):
    """Both clocks, when an ingest's was first observed far behind the partition's."""

    partition_time: float
    ingest_time: float


class IngestState(msgspec.Struct, forbid_unknown_fields=True):
    """What a partition has applied from one ingest."""

    last_entry_id: EntryId = msgspec.field(default=EntryId(epoch=0, counter=0), name="turn")
    """Entries up to this id are duplicates, or come from a fenced epoch."""
    last_sequence_number: int = msgspec.field(default=0, name="serial")
    last_seen_at: float = msgspec.field(default=-math.inf, name="heard")
    """By the partition's clock."""
    clock_skew: ClockSkew | None = msgspec.field(default=None, name="stuck")


class PartitionState(msgspec.Struct, forbid_unknown_fields=True):
    """A partition's state outside the engine."""

    offset: int = 0
    """The offset of the next entry to apply."""
    pipelines_by_ingest: dict[str, list[str]] = msgspec.field(default_factory=dict, name="feeds")
    ingests: dict[str, IngestState] = msgspec.field(default_factory=dict, name="senders")
    retained_payloads: dict[str, bytes] = msgspec.field(default_factory=dict, name="retained")
    """The last payload of each `state` and `availability` topic."""
    tombstones: dict[str, None] = msgspec.field(default_factory=dict, name="cleared")
    """Those topics of recently removed streams, as an ordered set with the oldest first."""


class PartitionSnapshot(msgspec.Struct, forbid_unknown_fields=True):
    state: PartitionState = msgspec.field(name="standing")
    engine: EngineHeader
    blocks: dict[str, list[Block]]
    """By pipeline name."""
