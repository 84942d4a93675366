"""`streamhmm run`."""

from functools import partial
from pathlib import Path

from streamhmm.cli.signal_handling import run_until_stopped
from streamhmm.daemon.service import open_daemon
from streamhmm.runtime.lifecycle import run_service


def run_daemon(config_path: Path) -> None:
    run_until_stopped(partial(run_service, config_path, partial(open_daemon, config_path)))
