"""The dependencies that a worker shares among its partitions."""

from typing import NamedTuple

from streamhmm.cluster.worker.shared_outbox import SharedOutbox
from streamhmm.config.loader import Config
from streamhmm.monitoring.event_counters import EventCounters


class WorkerContext(NamedTuple):
    config: Config
    worker_name: str
    accept_loss: bool
    shared_outbox: SharedOutbox
    counters: EventCounters

    @property
    def connection_name(self) -> str:
        """The name under which RabbitMQ lists this worker's connections."""
        return f"streamhmm worker {self.worker_name}"
