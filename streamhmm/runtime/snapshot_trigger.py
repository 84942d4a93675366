"""The rule for when a snapshot is due, which bounds the recovery time and the size of a log."""


class SnapshotTrigger:
    """Accumulates the cost of replaying the log entries that no snapshot covers.

    A snapshot is due at a cost of 1, which is `max_bytes` of entries or `max_cpu_seconds` of
    processing. Each entry adds the larger of its two fractions.
    """

    def __init__(self, max_bytes: float, max_cpu_seconds: float) -> None:
        self.max_bytes = max_bytes
        self.max_cpu_seconds = max_cpu_seconds
        self.replay_cost = 0.0

    @property
    def is_due(self) -> bool:
        return self.replay_cost >= 1

    def record_entries(self, byte_count: float, cpu_seconds: float) -> None:
        self.replay_cost += max(byte_count / self.max_bytes, cpu_seconds / self.max_cpu_seconds)

    def request_snapshot(self) -> None:
        """Make a snapshot due now."""
        self.replay_cost = max(self.replay_cost, 1)

    def record_snapshot(self, covered_cost: float) -> None:
        """Subtract `covered_cost`, the value of `replay_cost` when the snapshot was captured."""
        self.replay_cost -= covered_cost
