"""The byte stream to a broker, over a WebSocket."""

import asyncio
import ssl
from contextlib import AsyncExitStack
from http import HTTPStatus

import aiohttp
from yarl import URL

from streamhmm.mqtt.transport import TransportCallbacks

_MAX_WRITE_BUFFER_BYTES = 64 * 2**10


class WebSocketTransport:
    """Gives aiohttp's WebSocket the interface of an asyncio transport."""

    def __init__(
        self,
        websocket: aiohttp.ClientWebSocketResponse,
        http_session: aiohttp.ClientSession,
        callbacks: TransportCallbacks,
    ) -> None:
        self._websocket = websocket
        self._http_session = http_session
        self._callbacks = callbacks
        self._write_buffer = bytearray()
        self._write_event = asyncio.Event()
        self._reading_event = asyncio.Event()
        self._reading_event.set()
        self._reader_task = asyncio.create_task(self._read_frames())
        self._writer_task = asyncio.create_task(self._write_frames())
        self._closer_task = asyncio.create_task(self._close_after_tasks())

    def write(self, data: bytes) -> None:
        self._write_buffer += data
        self._write_event.set()
        if len(self._write_buffer) > _MAX_WRITE_BUFFER_BYTES:
            self._callbacks.on_writable(False)

    def pause_reading(self) -> None:
        self._reading_event.clear()

    def resume_reading(self) -> None:
        self._reading_event.set()

    def abort(self) -> None:
        self._reader_task.cancel()
        self._writer_task.cancel()

    async def _read_frames(self) -> None:
        async for frame in self._websocket:
            if frame.type is not aiohttp.WSMsgType.BINARY:
                return
            self._callbacks.on_data(frame.data)
            await self._reading_event.wait()

    async def _write_frames(self) -> None:
        while True:
            await self._write_event.wait()
            self._write_event.clear()
            data = bytes(self._write_buffer)
            self._write_buffer.clear()
            await self._websocket.send_bytes(data)
            if not self._write_buffer:
                self._callbacks.on_writable(True)

    async def _close_after_tasks(self) -> None:
        tasks = [self._reader_task, self._writer_task]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.abort()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._http_session.close()
            self._callbacks.on_close(self._websocket.exception())


async def open_websocket(
    url: str,
    tls_context: ssl.SSLContext | None,
    max_frame_bytes: int,
    callbacks: TransportCallbacks,
) -> WebSocketTransport:
    """Raise OSError on failure. Its text omits `url`, whose query can contain a token."""
    async with AsyncExitStack() as cleanup:
        http_session = aiohttp.ClientSession(middlewares=[_refuse_redirect])
        cleanup.push_async_callback(http_session.close)
        try:
            websocket = await http_session.ws_connect(
                URL(url, encoded=True),
                protocols=["mqtt"],
                ssl=tls_context or True,
                max_msg_size=max_frame_bytes,
            )
        except aiohttp.ClientConnectorCertificateError as error:
            raise error.certificate_error from None
        except aiohttp.ClientConnectorError as error:
            raise error.os_error from None
        except aiohttp.WSServerHandshakeError as error:
            raise OSError(f"the WebSocket handshake got HTTP status {error.status}") from None
        except aiohttp.ClientError:
            raise OSError("the WebSocket handshake failed") from None
        cleanup.pop_all()
    return WebSocketTransport(websocket, http_session, callbacks)


async def _refuse_redirect(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A redirect would send the password to another host, possibly without TLS."""
    response = await handler(request)
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status)
    return response
