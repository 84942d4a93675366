"""A partition's position relative to both ends of its log."""

from typing import NamedTuple

from streamhmm.cluster.checkpoints import ProgressRecord
from streamhmm.cluster.rabbitmq.connection import Chunk


class ConsumerLag(NamedTuple):
    entry_count: int = 0
    seconds: float = 0.0


def compute_lag(progress: ProgressRecord, last_chunk: Chunk | None) -> ConsumerLag:
    """Return the distance from the last applied entry to `last_chunk`, the end of the log."""
    if not last_chunk or last_chunk.end_offset <= progress.applied_offset:
        return ConsumerLag()
    applied_timestamp = progress.applied_timestamp or last_chunk.timestamp
    return ConsumerLag(
        entry_count=last_chunk.end_offset - progress.applied_offset,
        seconds=max(last_chunk.timestamp - applied_timestamp, 0),
    )


def format_retention_gap(required_offset: int, first_offset: int) -> str:
    """Return the error message for a log that starts at `first_offset`, after `required_offset`."""
    return (
        f"retention has deleted offsets {required_offset:,} to {first_offset - 1:,} of the log, "
        "which no snapshot covers"
    )
