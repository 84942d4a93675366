"""The daemon's side of `streamhmm reload`."""

import asyncio
import logging
import os
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from streamhmm.config.connection import Address
from streamhmm.config.loader import load_config
from streamhmm.runtime.control import (
    CONTROL_FILE_NAME,
    RELOAD_PATH,
    TOKEN_HEADER,
    ControlEndpoint,
    ReloadOutcome,
)
from streamhmm.runtime.lifecycle import ConfigLoader
from streamhmm.runtime.tasks import run_until_event

log = logging.getLogger(__name__)

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}

ReloadFunction = Callable[[ConfigLoader], Coroutine[Any, Any, ReloadOutcome]]


class ControlApi:
    """Accepts reload requests between `open` and `close`."""

    def __init__(self, state_directory: Path, config_path: Path, reload: ReloadFunction) -> None:
        self._control_path = state_directory / CONTROL_FILE_NAME
        self._config_path = config_path
        self._reload = reload
        self._token = secrets.token_hex(32)
        self._closed_event = asyncio.Event()

    def build_routes(self) -> list[web.RouteDef]:
        return [web.post(RELOAD_PATH, self._handle_reload)]

    def open(self, address: Address) -> None:
        endpoint = ControlEndpoint(
            host=_LOOPBACK_BY_WILDCARD.get(address.host, address.host),
            port=address.port,
            token=self._token,
            config_path=os.fsencode(self._config_path.absolute()).decode(errors="replace"),
        )
        try:
            self._control_path.touch(mode=0o600)
            self._control_path.write_bytes(msgspec.json.encode(endpoint))
        except OSError as error:
            log.warning("`streamhmm reload` is unavailable, so use SIGHUP: %s", error)

    def close(self) -> None:
        """Remove the control file, and cancel the reloads in progress."""
        self._closed_event.set()
        with suppress(OSError):
            self._control_path.unlink()

    async def _handle_reload(self, request: web.Request) -> web.Response:
        token = request.headers.get(TOKEN_HEADER, "")
        if not (token.isascii() and secrets.compare_digest(token, self._token)):
            raise web.HTTPForbidden(text="use `streamhmm reload`\n")
        reload = self._reload(partial(load_config, self._config_path))
        outcome = await run_until_event(self._closed_event, reload)
        if outcome is None:
            raise web.HTTPServiceUnavailable(text="the daemon is stopping\n")
        return web.Response(body=msgspec.json.encode(outcome), content_type="application/json")
