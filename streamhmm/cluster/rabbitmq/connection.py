"""One connection to a RabbitMQ node. This is the only module that imports rstream.

It builds on rstream's protocol client, because rstream's Producer and Consumer send on a timer and
reconnect through a single host.
"""

import asyncio
import itertools
import logging
import random
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Literal, NamedTuple, Self

from rstream import OffsetType, SlasMechanism, connection, exceptions, schema
from rstream.client import Client
from rstream.encoding import encode_frame

from streamhmm.common.errors import UserError
from streamhmm.config.cluster import ClusterConfig
from streamhmm.config.connection import Address
from streamhmm.config.credentials import create_tls_context, read_credentials

# rstream logs a traceback for each lost connection, and passwords at DEBUG level.
logging.getLogger("rstream").setLevel(logging.CRITICAL)
connection.CHUNK_SIZE = 2**16  # rstream's default socket read is 256 bytes

MAX_FRAME_BYTES = 16 * 2**20
_HEARTBEAT_INTERVAL_SECONDS = 3
# RabbitMQ revokes an unresponsive worker's partitions after about the same timeout.
_HEARTBEAT_TIMEOUT_SECONDS = 3 * _HEARTBEAT_INTERVAL_SECONDS
_DEFAULT_PREFETCH_COUNT = 16
_SUBSCRIPTION_ID_COUNT = 255
_PUBLISHER_ID = 0
_DELIVERY_QUEUE_ID = 0
_CONSUMER_GROUP_NAME = "workers"
_AUTH_ERROR_MESSAGES: dict[type[Exception], str] = {
    exceptions.AuthenticationFailure: "`cluster.username` or `cluster.password` is incorrect",
    exceptions.SASLAuthenticationFailureLoopback: (
        "`cluster.username` is restricted to loopback connections; configure another user"
    ),
    exceptions.VirtualHostAccessFailure: "the user has no access to `cluster.vhost`",
    exceptions.AccessRefused: "the user has no permission on the streams of `cluster.name`",
}

StartOffset = int | Literal["last", "next"]
ConsumerUpdateHandler = Callable[[bool], Awaitable[None]]
"""Called with True when the consumer becomes active, and with False when it becomes inactive."""


class RabbitUnavailableError(Exception):
    """The node or the stream is unreachable. A retry may succeed."""


class RabbitConfigError(UserError):
    """RabbitMQ's settings or certificate do not match the `cluster` configuration."""


class Chunk(NamedTuple):
    """Consecutive records that RabbitMQ stored and delivers as one unit."""

    first_offset: int
    timestamp: float
    records: list[bytes]

    @property
    def end_offset(self) -> int:
        return self.first_offset + len(self.records)


class _Subscription(NamedTuple):
    subscription_id: int
    receive_frame: Callable[[], Awaitable[Any]]


@contextmanager
def _propagate_cancellation() -> Iterator[None]:
    """Raise a cancellation that rstream suppressed.

    On Python 3.11, asyncio.wait_for drops a cancellation that coincides with the response.
    """
    task = asyncio.current_task()
    assert task
    initial_cancel_count = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > initial_cancel_count:
            raise asyncio.CancelledError


class RabbitConnection(Client):
    """A context manager that disconnects on exit.

    It never reconnects: after a failure, every request raises RabbitUnavailableError.
    """

    def __init__(self, cluster: ClusterConfig, address: Address, connection_name: str) -> None:
        uses_password = cluster.username or not cluster.cert_file
        super().__init__(
            host=address.host,
            port=address.port,
            ssl_context=create_tls_context(cluster),
            frame_max=MAX_FRAME_BYTES,
            heartbeat=_HEARTBEAT_INTERVAL_SECONDS,
            connection_name=connection_name,
            connection_closed_handler=lambda _: self.disconnect(),
            sasl_configuration_mechanism=SlasMechanism("PLAIN" if uses_password else "EXTERNAL"),
        )
        self.add_stream("")  # rstream calls connection_closed_handler only if a stream is added
        self._node_label = f"RabbitMQ at {address}"
        self._disconnect_error: RabbitUnavailableError | None = None
        self._id_counter = itertools.count(1)
        self._is_publisher_declared = False
        self._pending_confirms: dict[int, asyncio.Future[None]] = {}
        self._subscription_queues: dict[int, asyncio.Queue[Any]] = {}

    @classmethod
    async def connect_to_any_node(cls, cluster: ClusterConfig, connection_name: str) -> Self:
        error_messages = []
        for address in random.sample(cluster.addresses, len(cluster.addresses)):
            try:
                return await cls(cluster, address, connection_name)._open_session(cluster)
            except RabbitUnavailableError as error:
                error_messages.append(str(error))
        raise RabbitUnavailableError("; ".join(sorted(error_messages)))

    @classmethod
    async def connect_to_leader(
        cls, cluster: ClusterConfig, stream_name: str, connection_name: str
    ) -> Self:
        locator = await cls.connect_to_any_node(cluster, connection_name)
        with locator, locator._translate_errors():
            leader, _ = await locator.query_leader_and_replicas(stream_name)
        address = Address(host=leader.host, port=leader.port)
        return await cls(cluster, address, connection_name)._open_session(cluster)

    async def _open_session(self, cluster: ClusterConfig) -> Self:
        """Connect, authenticate and open `cluster.vhost`."""
        username, password = read_credentials(cluster)
        try:
            with self._translate_errors():
                async with asyncio.timeout(_HEARTBEAT_TIMEOUT_SECONDS):
                    await self.start()
                    self._register_frame_handlers()
                    await self.authenticate(
                        vhost=cluster.vhost,
                        username=username or "guest",
                        password=(password or b"guest").decode(errors="replace"),
                    )
            if 0 < self.frame_max < MAX_FRAME_BYTES:
                raise RabbitConfigError(
                    f"{self._node_label} limits frames to {self.frame_max} bytes. "
                    f"Set `stream.frame_max = {MAX_FRAME_BYTES}` in rabbitmq.conf"
                )
        except AssertionError:  # rstream asserts that the node offers the SASL mechanism
            self.disconnect()
            mechanism = self._sasl_configuration_mechanism.value
            raise RabbitConfigError(
                f"{self._node_label} does not support the SASL mechanism {mechanism}. "
                "Check `cluster.username`, and `auth_mechanisms` in rabbitmq.conf"
            ) from None
        except RabbitUnavailableError as error:
            self.disconnect()
            if not self._conn or not self._conn._writer:
                raise
            config_key = self._get_suspected_config_key(cluster)
            raise RabbitUnavailableError(
                f"{error} during the handshake; check `{config_key}`"
            ) from None
        except BaseException:
            self.disconnect()
            raise
        self.start_task("watchdog", self._monitor_heartbeats())
        return self

    def _get_suspected_config_key(self, cluster: ClusterConfig) -> str:
        """RabbitMQ rejects a vhost or a client certificate by disconnecting without a reason."""
        if self.is_started:
            return "cluster.vhost"
        return "cluster.cert_file" if cluster.uses_tls else "cluster.nodes"

    def _register_frame_handlers(self) -> None:
        self.remove_handler(schema.Close, "_on_close")
        self.add_handler(
            schema.Close, lambda frame: self.disconnect(f"closed by the node: {frame.reason}")
        )
        self.add_handler(
            schema.MetadataUpdate, lambda _: self.disconnect("the stream's topology changed")
        )
        self.add_handler(
            schema.PublishError, lambda _: self.disconnect("a published record was rejected")
        )
        self.add_handler(schema.PublishConfirm, self._handle_publish_confirm)
        self.add_handler(schema.ConsumerUpdateResponse, self._enqueue_frame)
        # rstream puts each Deliver frame on the queue whose id is the handler's name.
        self.add_handler(schema.Deliver, self._enqueue_frame, name=str(_DELIVERY_QUEUE_ID))
        self.start_task(
            "deliveries", self._run_delivery_handlers(_DELIVERY_QUEUE_ID, self._enqueue_frame)
        )

    async def _monitor_heartbeats(self) -> None:
        while time.monotonic() - self._last_heartbeat < _HEARTBEAT_TIMEOUT_SECONDS:
            await asyncio.sleep(1)
        self.disconnect(f"no heartbeat for {_HEARTBEAT_TIMEOUT_SECONDS} s")

    def _handle_publish_confirm(self, frame: schema.PublishConfirm) -> None:
        for publishing_id in frame.publishing_ids:
            confirmation = self._pending_confirms.pop(publishing_id, None)
            if confirmation and not confirmation.done():
                confirmation.set_result(None)

    def _enqueue_frame(self, frame: schema.Deliver | schema.ConsumerUpdateResponse) -> None:
        if frame_queue := self._subscription_queues.get(frame.subscription_id):
            frame_queue.put_nowait(frame)

    def disconnect(self, reason: str = "the connection was closed") -> None:
        """Close the socket, and fail every pending request and subscription with `reason`."""
        if self._disconnect_error:
            return
        self._disconnect_error = RabbitUnavailableError(f"{self._node_label}: {reason}")
        self._is_not_closed = False
        pending_futures: list[asyncio.Future[Any]] = [
            *self._waiters.values(),
            *self._pending_confirms.values(),
        ]
        for future in pending_futures:
            if not future.done():
                future.set_exception(self._disconnect_error)
                future.exception()  # marks it as retrieved, in case its waiter was cancelled
        for frame_queue in self._subscription_queues.values():
            frame_queue.put_nowait(None)
        for task in self._tasks.values():
            task.cancel()
        # Client.close waits for a response, which a failed node never sends.
        writer = self._conn._writer if self._conn else None
        if writer and not writer.is_closing():
            writer.write(encode_frame(schema.Close(correlation_id=0, code=1, reason="OK")))
            asyncio.get_running_loop().call_later(1, writer.transport.abort)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert rstream and socket errors to RabbitUnavailableError or RabbitConfigError."""
        if self._disconnect_error:
            raise self._disconnect_error
        try:
            with _propagate_cancellation():
                yield
        except exceptions.StreamDoesNotExist:
            raise RabbitUnavailableError(f"{self._node_label}: the stream does not exist") from None
        except ssl.SSLCertVerificationError as error:
            raise RabbitConfigError(
                f"the certificate of {self._node_label} is not trusted: {error.verify_message}; "
                "check the host name in `cluster.nodes`, and `cluster.ca_file`"
            ) from None
        except (exceptions.ServerError, exceptions.ClientError, OSError) as error:
            if auth_message := _AUTH_ERROR_MESSAGES.get(type(error)):
                raise RabbitConfigError(
                    f"{self._node_label} denied access: {auth_message}"
                ) from None
            if isinstance(error, ConnectionRefusedError):
                raise RabbitUnavailableError(f"{self._node_label}: connection refused") from None
            description = str(error) or type(error).__name__
            raise RabbitUnavailableError(f"{self._node_label}: {description}") from None

    async def ensure_stream(
        self, name: str, arguments: Mapping[str, object], partition_count: int = 0
    ) -> None:
        """Create the stream unless it exists. With a `partition_count`, it is a super stream."""
        binding_keys = [str(index) for index in range(partition_count)]
        with self._translate_errors():
            try:
                if partition_count:
                    partition_names = [f"{name}-{key}" for key in binding_keys]
                    await self.create_super_stream(
                        name, partition_names, binding_keys, dict(arguments)
                    )
                else:
                    await self.create_stream(name, dict(arguments))
            except exceptions.StreamAlreadyExists:
                pass

    async def count_partitions(self, super_stream_name: str) -> int:
        with self._translate_errors():
            return len(await self.partitions(super_stream_name))

    async def count_replicas(self, stream_name: str) -> int:
        """Count the running replicas, including the leader."""
        with self._translate_errors():
            _, followers = await self.query_leader_and_replicas(stream_name)
        return 1 + len(followers)

    async def append(self, stream_name: str, record: bytes) -> None:
        """Append `record`, and wait until a majority of the replicas has stored it.

        All calls on one connection must pass the same `stream_name`.
        """
        with self._translate_errors():
            if not self._is_publisher_declared:
                await self.declare_publisher(
                    stream_name, reference=None, publisher_id=_PUBLISHER_ID
                )
                self._is_publisher_declared = True
        # A second block, to detect a disconnect during the declaration.
        with self._translate_errors():
            publishing_id = next(self._id_counter)
            confirmation = asyncio.get_running_loop().create_future()
            self._pending_confirms[publishing_id] = confirmation
            message = schema.Message(publishing_id=publishing_id, filter_value=None, data=record)
            await self.send_publish_frame(
                schema.Publish(publisher_id=_PUBLISHER_ID, messages=[message])
            )
            if not self.is_connection_alive():
                self.disconnect()
            await confirmation

    def _allocate_subscription_id(self) -> int:
        """Ids rotate, so that a late chunk of a closed subscription cannot reach the next one."""
        while True:
            subscription_id = next(self._id_counter) % _SUBSCRIPTION_ID_COUNT
            if subscription_id not in self._subscription_queues:
                return subscription_id

    @asynccontextmanager
    async def _open_subscription(
        self, stream_name: str, start: StartOffset, initial_credit: int, properties: dict[str, str]
    ) -> AsyncIterator[_Subscription]:
        async def receive_frame() -> Any:
            frame = None if self._disconnect_error else await frame_queue.get()
            with self._translate_errors():  # raises if the connection has closed
                return frame

        if isinstance(start, str):
            offset_spec = schema.OffsetSpec.from_params(OffsetType[start.upper()], None)
        else:
            offset_spec = schema.OffsetSpec.from_params(OffsetType.OFFSET, start)
        subscription_id = self._allocate_subscription_id()
        frame_queue: asyncio.Queue[Any] = asyncio.Queue()
        self._subscription_queues[subscription_id] = frame_queue
        try:
            with self._translate_errors():
                await self.subscribe(
                    stream_name, subscription_id, offset_spec, initial_credit, properties
                )
            yield _Subscription(subscription_id, receive_frame)
        finally:
            del self._subscription_queues[subscription_id]
            await self.send_frame(schema.Unsubscribe(self._corr_id_seq.next(), subscription_id))

    @asynccontextmanager
    async def read_chunks(
        self, stream_name: str, start: StartOffset, prefetch_count: int = _DEFAULT_PREFETCH_COUNT
    ) -> AsyncIterator[Callable[[], Awaitable[Chunk]]]:
        """Subscribe at `start`, and yield a function that waits for the next chunk.

        The first chunk may begin before `start`, or after it if retention has deleted that offset.
        """

        async def receive_chunk() -> Chunk:
            frame: schema.Deliver = await subscription.receive_frame()
            await self.credit(subscription.subscription_id, 1)
            return Chunk(
                first_offset=frame.chunk_first_offset,
                timestamp=frame.timestamp / 1000,
                records=frame.get_messages(),
            )

        async with self._open_subscription(
            stream_name, start, initial_credit=prefetch_count, properties={}
        ) as subscription:
            yield receive_chunk

    @asynccontextmanager
    async def join_consumer_group(
        self, stream_name: str, super_stream_name: str | None = None
    ) -> AsyncIterator[Callable[[ConsumerUpdateHandler], Awaitable[None]]]:
        """Join the stream's single-active-consumer group.

        Yield a function that passes each consumer update to a handler until the connection closes.
        RabbitMQ activates the next consumer after `handle_update(False)` has returned.

        The subscription has no credit and receives no records: the active consumer learns its
        start offset from a snapshot, and then reads through `read_chunks`.
        """

        async def dispatch_updates(handle_update: ConsumerUpdateHandler) -> None:
            while True:
                update: schema.ConsumerUpdateResponse = await subscription.receive_frame()
                await handle_update(bool(update.active))
                offset_spec = schema.OffsetSpecification(OffsetType.NEXT, 0)
                await self.consumer_update(update.correlation_id, offset_spec)

        properties = {"single-active-consumer": "true", "name": _CONSUMER_GROUP_NAME}
        if super_stream_name:
            properties["super-stream"] = super_stream_name
        async with self._open_subscription(
            stream_name, "next", initial_credit=0, properties=properties
        ) as subscription:
            yield dispatch_updates
