"""The protocol between `streamhmm reload` and a running daemon.

The daemon writes its HTTP address and a random token to a file in its state directory, so only
those who can read that directory can request a reload.
"""

import msgspec

CONTROL_FILE_NAME = "control.json"
RELOAD_PATH = "/control/reload"
TOKEN_HEADER = "X-Streamhmm-Token"


class ControlEndpoint(msgspec.Struct):
    """The content of the control file."""

    host: str
    port: int
    token: str
    config_path: str
    """The absolute path of the file that the daemon reloads."""


class ReloadOutcome(msgspec.Struct):
    error: str = ""
    """Why the configuration was refused, or empty if it was accepted."""
    deferred_keys: list[str] = []
    """The changed keys that take effect only at the next start."""
