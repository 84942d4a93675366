"""The name and the creation arguments of a RabbitMQ stream."""

from typing import NamedTuple

from streamhmm.config.cluster import ClusterConfig

# Retention deletes whole segments, so a segment must be a small fraction of the retained bytes.
_SEGMENTS_PER_STREAM = 8
_MAX_SEGMENT_BYTES = 500_000_000


class StreamDefinition(NamedTuple):
    cluster: ClusterConfig
    name: str
    retention_bytes: int

    @property
    def arguments(self) -> dict[str, object]:
        """The arguments with which RabbitMQ creates the stream."""
        segment_bytes = min(self.retention_bytes // _SEGMENTS_PER_STREAM, _MAX_SEGMENT_BYTES)
        return {
            "max-length-bytes": self.retention_bytes,
            "stream-max-segment-size-bytes": segment_bytes,
            "initial-cluster-size": self.cluster.replicas,
            "queue-leader-locator": "balanced",
        }
