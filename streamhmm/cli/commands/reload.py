"""`streamhmm reload`: make a running daemon reload its configuration, and report the outcome."""

import http.client
import os
from contextlib import closing
from http import HTTPStatus
from pathlib import Path

import msgspec

from streamhmm.common.errors import UserError
from streamhmm.config.environment import read_state_directory
from streamhmm.runtime.control import (
    CONTROL_FILE_NAME,
    RELOAD_PATH,
    TOKEN_HEADER,
    ControlEndpoint,
    ReloadOutcome,
)

_TIMEOUT_SECONDS = 600
"""A reload may have to compile kernels."""


def run_reload(config_path: Path) -> None:
    outcome = request_reload(config_path)
    if outcome.error:
        raise UserError(f"the daemon keeps its current configuration: {outcome.error}")
    print(f"The daemon has reloaded {config_path}.")
    if outcome.deferred_keys:
        print(f"The change to {', '.join(outcome.deferred_keys)} takes effect at the next start.")


def request_reload(config_path: Path) -> ReloadOutcome:
    """Wait for the daemon's answer. Raise UserError if no daemon runs `config_path`."""
    state_directory = read_state_directory(config_path)
    endpoint = _read_endpoint(state_directory)
    # The daemon's path may not exist here, if it runs in a container.
    if os.path.exists(endpoint.config_path) and not config_path.samefile(endpoint.config_path):  # noqa: PTH110, as Path.exists can raise
        raise UserError(
            f"{state_directory}: the daemon of this state directory was started with "
            f"{endpoint.config_path}, not with {config_path}"
        )
    connection = http.client.HTTPConnection(endpoint.host, endpoint.port, timeout=_TIMEOUT_SECONDS)
    try:
        with closing(connection):
            connection.request("POST", RELOAD_PATH, headers={TOKEN_HEADER: endpoint.token})
            response = connection.getresponse()
            body = response.read()
    except ConnectionRefusedError:
        raise _build_no_daemon_error(state_directory) from None
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"the daemon did not answer: {error}. Check its log") from None
    # After a crash, the control file remains and another process may have the port.
    if response.status != HTTPStatus.OK:
        raise _build_no_daemon_error(state_directory)
    try:
        return msgspec.json.decode(body, type=ReloadOutcome)
    except msgspec.DecodeError:
        raise _build_no_daemon_error(state_directory) from None


def _read_endpoint(state_directory: Path) -> ControlEndpoint:
    control_path = state_directory / CONTROL_FILE_NAME
    try:
        return msgspec.json.decode(control_path.read_bytes(), type=ControlEndpoint)
    except (FileNotFoundError, msgspec.DecodeError):
        raise _build_no_daemon_error(state_directory) from None
    except OSError as error:
        raise UserError(
            f"{control_path}: {error.strerror}. Run this command as the daemon's user"
        ) from None


def _build_no_daemon_error(state_directory: Path) -> UserError:
    return UserError(
        f"{state_directory}: no daemon is running on this state directory, or it is still starting"
    )
