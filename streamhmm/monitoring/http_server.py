"""The HTTP server, with /metrics, /healthz and /readyz."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from streamhmm.common.errors import UserError, quote_value
from streamhmm.config.connection import Address
from streamhmm.monitoring.metrics import MetricsSnapshot

SEND_TIMEOUT_SECONDS = 30
_MAX_BLOCKED_RESPONSES = 16
_METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROBE_PATHS = ("/healthz", "/readyz")
# The public DNS does not resolve names with these suffixes.
_PRIVATE_DOMAIN_SUFFIXES = (".local", ".localhost", ".internal", ".home.arpa", ".lan", ".svc")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def build_app(
    collect_metrics: Callable[[], MetricsSnapshot], get_readiness_errors: Callable[[], list[str]]
) -> web.Application:
    scrape_lock = asyncio.Lock()

    async def handle_metrics(_: web.Request) -> web.Response:
        async with scrape_lock:
            body = await collect_metrics().render_text()
        return web.Response(body=body, headers={"Content-Type": _METRICS_CONTENT_TYPE})

    async def handle_liveness(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def handle_readiness(_: web.Request) -> web.Response:
        if errors := get_readiness_errors():
            return web.Response(text="\n".join(errors) + "\n", status=503)
        return web.Response(text="ready\n")

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_RESPONSE_HEADERS)

    app = web.Application()
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/metrics", handle_metrics)
    app.router.add_get("/healthz", handle_liveness)
    app.router.add_get("/readyz", handle_readiness)
    return app


def is_allowed_host(host_header: str, listen_address: Address, extra_hosts: Sequence[str]) -> bool:
    """Whether `host_header` is in `extra_hosts` or is a name that no public web site can have."""
    hostname = _parse_hostname(host_header)
    if _is_ip_address(hostname):
        return True
    listen_host = listen_address.host
    if hostname in [name.lower() for name in ("localhost", listen_host, *extra_hosts)]:
        return True
    is_loopback = listen_host.startswith("127.") or listen_host in ("localhost", "::1")
    is_private_name = "." not in hostname or hostname.endswith(_PRIVATE_DOMAIN_SUFFIXES)
    return is_private_name and not is_loopback


def _parse_hostname(host_header: str) -> str:
    """Remove the port, the brackets of an IPv6 address and a trailing dot."""
    hostname = host_header if host_header.endswith("]") else host_header.rsplit(":", 1)[0]
    return hostname.strip("[]").rstrip(".").lower()


def _is_ip_address(hostname: str) -> bool:
    try:
        ipaddress.ip_address(hostname)
    except ValueError:
        return False
    return True


def _create_host_middleware(
    listen_address: Address, get_extra_hosts: Callable[[], Sequence[str]]
) -> Middleware:
    """Prevent DNS rebinding, where another site resolves its name to this server's address."""

    @web.middleware
    async def check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_probe = request.path in _PROBE_PATHS
        if not is_probe and not is_allowed_host(request.host, listen_address, get_extra_hosts()):
            # Prometheus shows the reason phrase on its targets page.
            raise web.HTTPForbidden(
                reason="Host not in http.hosts",
                text=f"host {quote_value(request.host)} is not allowed; "
                "use an IP address or localhost, or add the name to `http.hosts`\n",
            )
        return await handler(request)

    return check_host


def _create_send_middleware() -> Middleware:
    """Disconnect a client that does not read its response, which would stay in memory."""
    blocked_transports: list[asyncio.Transport] = []

    @web.middleware
    async def send_response(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        transport = request.transport
        if transport is None or not isinstance(response, web.Response):
            return response
        open_transports = [blocked for blocked in blocked_transports if not blocked.is_closing()]
        if len(open_transports) >= _MAX_BLOCKED_RESPONSES:
            open_transports[0].abort()
        blocked_transports.append(transport)
        timer = asyncio.get_running_loop().call_later(SEND_TIMEOUT_SECONDS, transport.abort)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
        finally:
            timer.cancel()
            blocked_transports.remove(transport)
        return response

    return send_response


@asynccontextmanager
async def serve_http(
    app: web.Application,
    listen_address: Address,
    get_extra_hosts: Callable[[], Sequence[str]] = tuple,
) -> AsyncIterator[Address]:
    """Serve `app` and yield the bound address, whose port is assigned if 0 was requested."""
    app.middlewares.insert(0, _create_send_middleware())
    app.middlewares.append(_create_host_middleware(listen_address, get_extra_hosts))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listen_address.host, listen_address.port).start()
        except OSError as error:
            raise UserError(
                f"http.listen: cannot listen on {listen_address}: {error.strerror}"
            ) from None
        host, port, *_ = runner.addresses[0]
        yield Address(host, port)
    finally:
        await runner.cleanup()
