"""An in-process broker for the demo. It supports only MQTT 3.1.1, and does not redeliver."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from amqtt.broker import Broker
from amqtt.session import Session

_PLUGINS = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
_SHUTDOWN_TIMEOUT_SECONDS = 3


class _PatchedBroker(Broker):  # type: ignore[misc]
    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        # When a client connects, amqtt calls this for the subscriptions of all clients.
        topic_filter, _ = subscription
        subscribers = self._subscriptions.get(topic_filter, ())
        if any(subscriber.client_id == session.client_id for subscriber, _ in subscribers):
            await super()._publish_retained_messages_for_subscription(subscription, session)


def find_free_port(preferred_port: int = 0) -> int:
    """Return `preferred_port` if it is free on the loopback interface, or else any free port."""
    try:
        with socket.create_server(("127.0.0.1", preferred_port)) as probe:
            _, port = probe.getsockname()
            return int(port)
    except OSError:
        if not preferred_port:
            raise
        return find_free_port()


@asynccontextmanager
async def run_embedded_broker(port: int) -> AsyncIterator[None]:
    for logger_name in "amqtt", "transitions":
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    listener = {"type": "tcp", "bind": f"127.0.0.1:{port}"}
    broker = _PatchedBroker({"listeners": {"default": listener}, "plugins": _PLUGINS})
    await broker.start()
    try:
        yield
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), _SHUTDOWN_TIMEOUT_SECONDS)
