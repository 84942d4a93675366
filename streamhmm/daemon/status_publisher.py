"""Publishes the daemon's status on a topic that no other daemon shares.

An MQTT connection has only one last will, so this topic needs a connection of its own.
"""

import asyncio

from streamhmm.config.loader import Config
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.outbox import STATUS_OFFLINE, STATUS_ONLINE, Outbox
from streamhmm.mqtt.publisher import MqttPublisher
from streamhmm.runtime.condition import ConditionNotifier


class StatusPublisher:
    """Mirrors the status that `result_outbox` publishes on the shared status topic."""

    def __init__(
        self,
        config: Config,
        client_id: str,
        result_outbox: Outbox,
        counters: EventCounters,
        notifier: ConditionNotifier,
    ) -> None:
        self._publisher = MqttPublisher(config, client_id, counters, notifier, is_status_only=True)
        # A broker that refuses this connection must not stop the results.
        self._publisher.reconnector.is_established = True
        self._result_outbox = result_outbox
        self._notifier = notifier

    @property
    def is_online(self) -> bool:
        return self._publisher.outbox.published_status == STATUS_ONLINE

    async def run(self) -> None:
        def is_daemon_online() -> bool:
            return self._result_outbox.published_status == STATUS_ONLINE

        # Connecting earlier would repeat the other connections' errors in the log.
        await self._notifier.wait_until(is_daemon_online)
        async with asyncio.TaskGroup() as group:
            self._publisher.start(group)
            while True:
                self._publisher.outbox.set_status(STATUS_ONLINE)
                await self._notifier.wait_until(lambda: not is_daemon_online())
                self._publisher.outbox.set_status(STATUS_OFFLINE)
                await self._notifier.wait_until(is_daemon_online)
