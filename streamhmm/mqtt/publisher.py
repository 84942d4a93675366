"""The output connection, which publishes results and the online status."""

import asyncio
from functools import partial

from streamhmm.config.loader import Config
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.monitoring.metrics import create_latency_histogram
from streamhmm.mqtt.commands import CommandPublisher
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.handshake import LastWill
from streamhmm.mqtt.outbox import STATUS_OFFLINE, Outbox
from streamhmm.mqtt.reconnect import Reconnector
from streamhmm.runtime.condition import ConditionNotifier


class MqttPublisher:
    """Sends the content of `outbox` to the broker, and reconnects after failures.

    It has a separate connection, with the client id `<base_client_id>out`: on the input
    connection, unread messages would block the confirmations of the results.
    """

    def __init__(
        self,
        config: Config,
        base_client_id: str,
        counters: EventCounters,
        notifier: ConditionNotifier,
        is_status_only: bool = False,
    ) -> None:
        """With `is_status_only`, this is the connection of the daemon's own status topic."""
        if is_status_only:
            self.reconnector = Reconnector("status", f"{base_client_id}stat")
            status_topic = config.daemon_status_topic
        else:
            self.reconnector = Reconnector("output", f"{base_client_id}out")
            status_topic = config.status_topic
        self.latency_histogram = create_latency_histogram()
        self.outbox = Outbox(counters, status_topic)
        self.outbox.on_progress = notifier.notify
        self.outbox.on_latency = self.latency_histogram.observe
        self.outbox.on_suspected_refusal = self.reconnector.skip_backoff
        self._command_publisher = CommandPublisher(config.broker, f"{base_client_id}cmd", counters)
        self.outbox.on_commands = self._command_publisher.add_commands
        self._broker = config.broker
        self._will = LastWill(topic=status_topic, payload=STATUS_OFFLINE)

    @property
    def is_connected(self) -> bool:
        return self.outbox.published_status is not None

    def start(self, group: asyncio.TaskGroup) -> asyncio.Task[None]:
        """Create the task that publishes until it is cancelled."""
        command_task = group.create_task(self._command_publisher.run())
        client_id = self.reconnector.client_id
        open_connection = partial(Connection.open, self._broker, client_id, will=self._will)
        task = group.create_task(self.reconnector.run(open_connection, self.outbox.run_session))
        task.add_done_callback(lambda _: command_task.cancel())
        return task
