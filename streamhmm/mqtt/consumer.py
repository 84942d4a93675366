"""The input connection: subscribe, commit each batch of messages, and only then acknowledge it."""

import asyncio
import time
from typing import Protocol

from streamhmm.config.broker import BrokerConfig
from streamhmm.inputs.message import Message
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.advice import BrokerAdvisor
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.errors import BrokerRefusedError, BrokerUnavailableError, MalformedPacketError
from streamhmm.mqtt.inbox import MessageBatch
from streamhmm.mqtt.reconnect import Reconnector
from streamhmm.mqtt.retain_probe import RetainProbe
from streamhmm.mqtt.subscriptions import SubscriptionManager, SubscriptionState
from streamhmm.runtime.condition import ConditionNotifier
from streamhmm.runtime.entries import ConnectEntry, Entry, MessageBatchEntry
from streamhmm.runtime.lifecycle import DRAIN_TIMEOUT_SECONDS

_MAX_IDLE_SECONDS = 60


class CommitSink(SubscriptionState, Protocol):
    """The durable destination of entries: the daemon's journal, or a cluster's partition logs."""

    @property
    def has_capacity(self) -> bool:
        """False while the consumer must pause. The sink notifies when it becomes true again."""

    @property
    def next_deadline(self) -> float:
        """The Unix time at which to commit an empty batch, so that timers fire without input."""

    def select_new_messages(self, batch: MessageBatch) -> list[Message]:
        """Return the messages of `batch` to commit. Call exactly once for each batch."""

    async def commit(self, entry: Entry) -> None:
        """Return when `entry` is durable."""


class MqttConsumer:
    """Moves messages from a persistent MQTT session to `sink`, and reconnects after failures."""

    def __init__(
        self,
        broker: BrokerConfig,
        client_id: str,
        sink: CommitSink,
        counters: EventCounters,
        notifier: ConditionNotifier,
    ) -> None:
        self.reconnector = Reconnector("input", client_id)
        self.subscriptions = SubscriptionManager(sink, self.commit, counters)
        self._broker = broker
        self._retain_probe = RetainProbe(self.subscriptions.request_sync)
        self._advisor = BrokerAdvisor(broker)
        self._sink = sink
        self._counters = counters
        self._notifier = notifier
        self._commit_lock = asyncio.Lock()
        self._wakeup_event = asyncio.Event()
        self._is_stopping = False
        self._task: asyncio.Task[None] | None = None

    def start(self, group: asyncio.TaskGroup) -> asyncio.Task[None]:
        """Create the task that consumes until `stop` is called."""
        self._task = group.create_task(
            self.reconnector.run(self._open_connection, self._run_session)
        )
        return self._task

    async def stop(self) -> None:
        """Disconnect, commit the messages that were already received, and end the task."""
        assert self._task is not None
        self._is_stopping = True
        self._wakeup_event.set()
        self._notifier.notify()
        if self.reconnector.connection:
            await asyncio.wait([self._task], timeout=DRAIN_TIMEOUT_SECONDS)
        self._task.cancel()

    async def commit(self, entry: Entry) -> None:
        """Commit `entry` to the sink, serialized with the batches of messages."""
        async with self._commit_lock:
            await self._sink.commit(entry)

    def resubscribe(self) -> None:
        """Apply the sink's current topic filters and deadline, after a reload."""
        self.subscriptions.request_sync()
        self._wakeup_event.set()

    def count_pending_messages(self) -> int:
        connection = self.reconnector.connection
        return connection.count_pending_messages() if connection else 0

    async def _open_connection(self) -> Connection:
        broker = self._broker
        if isinstance(self.reconnector.last_error, MalformedPacketError):
            # Brokers forward any properties that a publisher sets, and MQTT 3.1.1 has none.
            broker = broker.model_copy(update={"protocol": "3.1.1"})
        return await Connection.open(broker, self.reconnector.client_id, persistent=True)

    async def _run_session(self, connection: Connection) -> None:
        """Return after `stop`, or raise the error that closed the connection."""
        if self._sink.subscribed.filters and not connection.session_resumed:
            self._counters.record_warning(
                "session_lost",
                f"the broker has lost the session of client id {self.reconnector.client_id}, "
                "including the readings published while it was disconnected. "
                + self._advisor.get_session_loss_remedy(connection),
            )
        self._advisor.check_capabilities(connection)
        await self.commit(ConnectEntry(time.time(), connection.session_resumed))
        connection.on_activity = self._wakeup_event.set
        # The SUBACK can be queued behind a backlog, so messages must be consumed concurrently.
        subscription_task = asyncio.create_task(self._maintain_subscriptions(connection))
        try:
            await self._consume_messages(connection)
            self.subscriptions.request_sync()  # wakes the task, which sees the closed connection
            subscription_error = await subscription_task
        finally:
            subscription_task.cancel()
            self.subscriptions.set_subscribed(False)
        if not self._is_stopping:
            raise subscription_error or connection.get_disconnect_error()
        # An empty batch records when the downtime starts.
        await self.commit(MessageBatchEntry([], time.time()))

    async def _consume_messages(self, connection: Connection) -> None:
        sink = self._sink
        while True:
            await self._notifier.wait_until(lambda: sink.has_capacity or self._is_stopping)
            await connection.fill_batch()
            await connection.wait_for_resent_messages()
            self._wakeup_event.clear()
            batch = connection.take_batch()
            now = time.time()
            if batch.messages or (now >= sink.next_deadline and not connection.is_closed):
                self.subscriptions.normalize_batch(batch)
                messages = sink.select_new_messages(batch)
                self._advisor.check_messages(messages)
                self._retain_probe.inspect_messages(messages)
                await self.commit(MessageBatchEntry(messages, now))
                connection.acknowledge(batch)
            elif connection.is_closed:
                return
            elif not self._is_stopping:
                await self._wait_for_wakeup(timeout=sink.next_deadline - now)
            if self._is_stopping:
                await self._disconnect_when_drained(connection)

    async def _disconnect_when_drained(self, connection: Connection) -> None:
        """Acknowledge everything first, so that no committed message is redelivered.

        QoS 0 messages still arrive during `disconnect`, and the caller keeps consuming them.
        """
        connection.stop_input()
        if not connection.count_pending_messages():
            await connection.disconnect()

    async def _wait_for_wakeup(self, timeout: float) -> None:
        delay = min(timeout, _MAX_IDLE_SECONDS)
        timer = asyncio.get_running_loop().call_later(delay, self._wakeup_event.set)
        await self._wakeup_event.wait()
        timer.cancel()

    async def _maintain_subscriptions(self, connection: Connection) -> Exception | None:
        """On failure, disconnect and return the error, so that buffered messages are committed."""
        try:
            await self.subscriptions.run_session(connection)
        except (BrokerUnavailableError, BrokerRefusedError) as error:
            await connection.disconnect()
            return error
        return None
