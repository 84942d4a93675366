"""Clients that request a large response and never read it."""

import asyncio
import socket
from contextlib import ExitStack

import pytest
from aiohttp import web

from streamhmm.config.connection import Address
from streamhmm.monitoring import http_server

LARGE_BODY = bytes(16 * 2**20)


async def count_connections_until_first_close(client_count):
    transports = []

    async def handle_request(request):
        transports.append(request.transport)
        return web.Response(body=LARGE_BODY)

    app = web.Application()
    app.router.add_get("/", handle_request)
    async with http_server.serve_http(app, Address("127.0.0.1", 0)) as address:
        with ExitStack() as exit_stack:
            for _ in range(client_count):
                client = exit_stack.enter_context(socket.create_connection(address))
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            async with asyncio.timeout(20):
                while len(transports) < client_count or not transports[0].is_closing():
                    await asyncio.sleep(0.01)
            return sum(not transport.is_closing() for transport in transports)


@pytest.mark.parametrize(
    ("limit_name", "limit", "client_count"),
    [("SEND_TIMEOUT_SECONDS", 0.05, 1), ("_MAX_BLOCKED_RESPONSES", 2, 3)],
)
def test_oldest_client_is_disconnected(monkeypatch, caplog, limit_name, limit, client_count):
    monkeypatch.setattr(http_server, limit_name, limit)
    assert asyncio.run(count_connections_until_first_close(client_count)) == client_count - 1
    assert not caplog.records
