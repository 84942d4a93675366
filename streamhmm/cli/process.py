"""The start and the exit of the process. This module must be quick to import."""

import os
import signal
import sys
from contextlib import suppress

from streamhmm.common.background import has_background_threads


def install_startup_signal_handlers() -> None:
    """Handle signals while a service imports its modules, until its event loop takes over."""
    # The configuration has not been read yet, so there is nothing to reload or to save.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: os._exit(0))


def exit_if_threads_remain(exit_status: int) -> None:
    """Skip the interpreter's shutdown, which would destroy LLVM under a thread that compiles."""
    if has_background_threads():
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(exit_status)
