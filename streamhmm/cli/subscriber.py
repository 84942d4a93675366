"""A command's MQTT subscription, which reconnects until it is cancelled."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from streamhmm.cli.signal_handling import open_cli_connection, run_until_stopped
from streamhmm.config.loader import ServiceConfig
from streamhmm.inputs.message import Message
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.filter_selection import FilterSelection
from streamhmm.mqtt.overlap import OverlapDetector
from streamhmm.mqtt.reconnect import Reconnector
from streamhmm.runtime.tasks import run_until_event

log = logging.getLogger(__name__)

MessageHandler = Callable[[list[Message]], None]


def run_subscriber(
    config: ServiceConfig,
    topic_filters: list[str],
    handle_messages: MessageHandler,
    duration: float | None,
) -> None:
    """Consume messages until SIGINT, SIGTERM or the end of `duration` seconds."""

    async def consume_until_stopped(stop_event: asyncio.Event) -> None:
        await run_until_event(stop_event, consume_messages(config, topic_filters, handle_messages))

    run_until_stopped(consume_until_stopped, duration)


async def consume_messages(
    config: ServiceConfig, topic_filters: list[str], handle_messages: MessageHandler
) -> None:
    """Subscribe to `topic_filters`, and pass each batch to `handle_messages` until cancelled."""
    reconnector = Reconnector("broker", "of this command")
    selection = FilterSelection(topic_filters)

    async def run_session(connection: Connection) -> None:
        receive_task = asyncio.create_task(_receive_messages(connection, handle_messages))
        try:
            result = await selection.subscribe(connection, retain_handling="if new")
            if selection.fall_back(result.refusal_reasons):
                result = await selection.subscribe(connection, retain_handling="if new")
            result.raise_for_refusal()
            reconnector.is_established = True
            log.info("subscribed at %s", config.broker.redacted_url)
            await receive_task
        finally:
            receive_task.cancel()

    await reconnector.run(partial(open_cli_connection, config.broker), run_session)


async def _receive_messages(connection: Connection, handle_messages: MessageHandler) -> None:
    """Handle every received message, including those pending at a disconnect or cancellation."""
    activity_event = asyncio.Event()
    connection.on_activity = activity_event.set
    overlap_detector = OverlapDetector()

    def take_messages() -> list[Message]:
        batch = connection.take_batch()
        overlap_detector.mark_copies(batch)
        return [message for message in batch.messages if not message.skip]

    try:
        while (messages := take_messages()) or not connection.is_closed:
            activity_event.clear()
            handle_messages(messages)
            if not connection.is_closed:
                await activity_event.wait()
    except asyncio.CancelledError:
        while connection.count_pending_messages():
            handle_messages(take_messages())
        raise
    raise connection.get_disconnect_error()
