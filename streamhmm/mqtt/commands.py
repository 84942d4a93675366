"""Publishes commands to devices, such as Sparkplug rebirth requests."""

import asyncio

from streamhmm.common.errors import UserError, quote_value
from streamhmm.config.broker import BrokerConfig
from streamhmm.engine.results import ProcessResult
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.errors import BrokerUnavailableError

_TIMEOUT_SECONDS = 10
_RECONNECT_DELAY_SECONDS = 1


class CommandPublisher:
    """Sends each command at most once, because the engine repeats one that has no effect.

    It connects only while it has commands, and apart from the results: some brokers enforce an
    ACL by disconnecting the client.
    """

    def __init__(self, broker: BrokerConfig, client_id: str, counters: EventCounters) -> None:
        self._broker = broker
        self._client_id = client_id
        self._counters = counters
        self._payloads_by_topic: dict[str, bytes] = {}
        self._wakeup_event = asyncio.Event()

    def add_commands(self, result: ProcessResult) -> None:
        """Queue the commands of `result`. Each replaces an unsent one with the same topic."""
        for command in result.commands:
            self._payloads_by_topic[command.topic] = command.payload
        self._wakeup_event.set()

    async def run(self) -> None:
        """Publish until cancelled."""
        while True:
            await self._wakeup_event.wait()
            try:
                async with await Connection.open(self._broker, self._client_id) as connection:
                    while self._payloads_by_topic:
                        await self._publish_next_command(connection)
            except (BrokerUnavailableError, UserError, TimeoutError) as error:
                self._counters.record_warning(
                    "command_failed",
                    f"cannot send a rebirth request as client {self._client_id}: "
                    f"{str(error) or 'timeout'}. Check the broker's ACL, or set `rebirth: false`",
                )
                await asyncio.sleep(_RECONNECT_DELAY_SECONDS)
            if not self._payloads_by_topic:
                self._wakeup_event.clear()

    async def _publish_next_command(self, connection: Connection) -> None:
        topic = next(iter(self._payloads_by_topic))
        payload = self._payloads_by_topic.pop(topic)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            receipt = await connection.publish(topic, payload, retain=False)
            refusal_reason = await connection.wait_for_confirmation(receipt)
        if refusal_reason:
            self._counters.record_warning(
                "command_failed",
                f"the broker refused a rebirth request on {quote_value(topic)}: {refusal_reason}. "
                "Allow that topic in its ACL, or set `rebirth: false`",
            )
