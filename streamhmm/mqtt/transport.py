"""The byte stream to a broker, over TCP or TLS."""

import asyncio
import ssl
from collections.abc import Callable
from typing import NamedTuple, Protocol

from streamhmm.config.connection import Address

# Reading pauses only between reads, so this bounds the messages in excess of a limit.
_READ_BUFFER_BYTES = 32 * 2**10


class TransportCallbacks(NamedTuple):
    on_data: Callable[[bytes], None]
    on_writable: Callable[[bool], None]
    """Called with False when the write buffer is full, and with True when it has drained."""
    on_close: Callable[[BaseException | None], None]


class Transport(Protocol):
    """The part of asyncio.Transport that a connection uses."""

    def write(self, data: bytes) -> None: ...

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def abort(self) -> None: ...


class _SocketProtocol(asyncio.BufferedProtocol):
    """Reads into one buffer, because asyncio.Protocol allocates 256 KiB for every read."""

    def __init__(self, callbacks: TransportCallbacks) -> None:
        self._callbacks = callbacks
        self._buffer = memoryview(bytearray(_READ_BUFFER_BYTES))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._callbacks.on_data(bytes(self._buffer[:nbytes]))

    def pause_writing(self) -> None:
        self._callbacks.on_writable(False)

    def resume_writing(self) -> None:
        self._callbacks.on_writable(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._callbacks.on_close(exc)


async def open_socket(
    address: Address, tls_context: ssl.SSLContext | None, callbacks: TransportCallbacks
) -> Transport:
    transport, _ = await asyncio.get_running_loop().create_connection(
        lambda: _SocketProtocol(callbacks), address.host, address.port, ssl=tls_context
    )
    return transport
