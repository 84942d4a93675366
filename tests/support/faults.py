"""Fault injection inside a daemon process. Pass these as the `patch` argument of CliProcess.

Targets are object references or go through `mock.patch.object`, so a renamed target raises
AttributeError and cannot silently disable a fault.
"""

import os
import pkgutil
import signal
import sqlite3
import time
from inspect import iscoroutinefunction
from itertools import count
from unittest import mock

from streamhmm.daemon import commit_log
from streamhmm.daemon.database import Journal


def enable_frequent_snapshots():
    mock.patch.object(commit_log, "SNAPSHOT_BYTES", 8192).start()


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_process_after_delay():
    time.sleep(0.2)
    kill_process()


def raise_disk_full():
    raise sqlite3.OperationalError("database or disk is full")


def fail_journal_appends():
    mock.patch.object(Journal, "append", lambda *_: raise_disk_full()).start()


def inject_fault(fault, phase, method, call_number):
    """Call `fault` "before" or "after" one call of `method`. The first call has number 1."""
    if phase not in ("before", "after"):
        raise ValueError(f"phase must be 'before' or 'after', not {phase!r}")
    enable_frequent_snapshots()
    call_numbers = count(1)

    def trigger_fault(current_phase, current_number):
        if current_phase == phase and current_number == call_number:
            fault()

    def call_method(*args, **kwargs):
        current_number = next(call_numbers)
        trigger_fault("before", current_number)
        result = method(*args, **kwargs)
        trigger_fault("after", current_number)
        return result

    async def call_async_method(*args, **kwargs):
        current_number = next(call_numbers)
        trigger_fault("before", current_number)
        result = await method(*args, **kwargs)
        trigger_fault("after", current_number)
        return result

    class_name, _, method_name = method.__qualname__.rpartition(".")
    defining_class = pkgutil.resolve_name(f"{method.__module__}:{class_name}")
    wrapper = call_async_method if iscoroutinefunction(method) else call_method
    mock.patch.object(defining_class, method_name, wrapper).start()
