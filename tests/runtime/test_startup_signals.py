"""Signals that arrive while the daemon, an ingest or a worker starts."""

import os
import signal
import sys
import threading
from functools import partial

import pytest

from streamhmm.engine.engine import Engine
from tests.support.configs import make_config
from tests.support.daemons import DaemonProcess
from tests.support.processes import CliProcess


def send_signals_during_import(module_name):
    """Patch a command to get SIGHUP and then SIGTERM when it imports its implementation."""

    def send_signals(event, arguments):
        if event == "exec" and arguments[0].co_filename.endswith(f"commands/{module_name}.py"):
            os.kill(os.getpid(), signal.SIGHUP)
            os.kill(os.getpid(), signal.SIGTERM)

    sys.modules.pop(f"streamhmm.cli.commands.{module_name}", None)
    sys.addaudithook(send_signals)


def block_compilation():
    def wait_forever(_):
        print("blocked in warm_up", file=sys.stderr, flush=True)
        threading.Event().wait()

    Engine.warm_up = wait_forever


@pytest.mark.parametrize("command", [["run"], ["cluster", "ingest"], ["cluster", "work"]])
def test_sighup_during_imports_is_ignored_and_sigterm_exits(tmp_path, command):
    patch = partial(send_signals_during_import, command[0])
    process = CliProcess(tmp_path, *command, tmp_path / "missing.yaml", patch=patch)
    assert process.wait() == 0
    assert process.log == ""


def test_sigterm_stops_a_daemon_that_compiles(tmp_path, broker):
    daemon = DaemonProcess(tmp_path, broker.url, make_config())
    daemon.start(ready=False, patch=block_compilation)
    try:
        daemon.wait_for_log("blocked in warm_up")
        daemon.send_signal(signal.SIGHUP)
        assert daemon.stop() == 0
    finally:
        daemon.kill()
    assert "Traceback" not in daemon.log
