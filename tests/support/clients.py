"""An aiomqtt client in a background thread, so that tests can be synchronous."""

import asyncio
import json
import secrets
import socket
import threading
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import aiomqtt
from paho.mqtt.client import topic_matches_sub

from tests.support.brokers import HOST
from tests.support.waiting import wait_until

_MAX_IN_FLIGHT = 20


class ReceivedMessage(NamedTuple):
    topic: str
    payload: bytes
    retained: bool

    @property
    def json(self):
        return json.loads(self.payload)


class MqttClient:
    """Publishes, and collects the messages on `filters`. Its session survives a broker restart.

    Payloads other than text and bytes are sent as JSON. `options` are passed to aiomqtt.Client.
    """

    def __init__(self, port, *filters, **options):
        self.messages = []
        self._connected_event = threading.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=(self._run_client(port, filters, options),), daemon=True
        )
        self._thread.start()
        self.wait_until_connected()

    async def _run_client(self, port, filters, options):
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        defaults = {
            "identifier": f"test{secrets.token_hex(6)}",
            "clean_session": not filters,
            "socket_options": [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            "max_inflight_messages": _MAX_IN_FLIGHT,
            "timeout": 60,
        }
        with suppress(asyncio.CancelledError):
            while True:
                self._client = aiomqtt.Client(HOST, port, **defaults | options)
                self._client.pending_calls_threshold = _MAX_IN_FLIGHT
                with suppress(aiomqtt.MqttError):
                    await self._receive_messages(filters)
                    return
                self._connected_event.clear()
                await asyncio.sleep(0.05)

    async def _receive_messages(self, filters):
        async with self._client as client:
            if filters:
                await client.subscribe([(topic_filter, 1) for topic_filter in filters])
            self._connected_event.set()
            try:
                async for message in client.messages:
                    self._store_message(message)
            except asyncio.CancelledError:
                return
            finally:
                # aiomqtt has acknowledged these already, so the broker will not redeliver them.
                while not client._queue.empty():
                    self._store_message(client._queue.get_nowait())

    def _store_message(self, message):
        self.messages.append(
            ReceivedMessage(message.topic.value, message.payload, bool(message.retain))
        )

    @property
    def is_connected(self):
        return self._connected_event.is_set()

    def wait_until_connected(self):
        assert self._connected_event.wait(60), "the test client did not connect within 60 s"

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join(5)

    def publish(self, topic, payload, qos=1, retain=False, **options):
        self.publish_all([(topic, payload)], qos, retain, **options)

    def publish_all(self, messages, qos=1, retain=False, **options):
        """Send (topic, payload) pairs in order. Returns when the broker has confirmed them all."""

        def publish_message(topic, payload):
            if not isinstance(payload, str | bytes):
                payload = json.dumps(payload)
            return self._client.publish(topic, payload, qos, retain, **options)

        async def publish_batches():
            iterator = iter(messages)
            while batch := list(islice(iterator, _MAX_IN_FLIGHT)):
                await asyncio.gather(*(publish_message(topic, payload) for topic, payload in batch))

        self.wait_until_connected()
        asyncio.run_coroutine_threadsafe(publish_batches(), self._loop).result()

    def get_messages(self, topic_filter="#"):
        """Return the messages received so far that match `topic_filter`."""
        messages = self.messages.copy()
        topics = {message.topic for message in messages}
        matching_topics = {topic for topic in topics if topic_matches_sub(topic_filter, topic)}
        return [message for message in messages if message.topic in matching_topics]

    def wait_for_messages(self, count=1, topic_filter="#", timeout=60):
        """Wait until at least `count` messages match `topic_filter`, and return all that do."""

        def describe_failure():
            received_count = len(self.get_messages(topic_filter))
            return (
                f"received {received_count} of {count} messages on {topic_filter}; "
                f"the last on any topic: {self.messages[-3:]}"
            )

        wait_until(
            lambda: len(self.messages) >= count and len(self.get_messages(topic_filter)) >= count,
            describe_failure,
            timeout,
        )
        return self.get_messages(topic_filter)

    def wait_for_last_payload(self, topic, payload):
        wait_until(
            lambda: [message.payload for message in self.get_messages(topic)[-1:]] == [payload],
            lambda: self.get_messages(topic),
        )

    def wait_for_json(self, count=1, topic_filter="#", timeout=60):
        """Like `wait_for_messages`, but return the decoded JSON payloads."""
        return [message.json for message in self.wait_for_messages(count, topic_filter, timeout)]
