"""Polling for conditions, and repeating actions in a background thread."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


def wait_until(condition, describe_failure=None, timeout=60):
    """Return the first true value of `condition()`.

    After `timeout` seconds, raise a TimeoutError that includes `describe_failure()`.
    """
    deadline = time.monotonic() + timeout
    poll_interval = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            details = describe_failure() if describe_failure else ""
            raise TimeoutError(f"the condition is still false after {timeout} s\n{details}")
        time.sleep(poll_interval)
        poll_interval = min(poll_interval * 1.5, 0.05)
    return value


@contextmanager
def repeat_in_background(action, interval_seconds):
    """Call `action` periodically in a thread. Its exception is raised when the block ends."""
    stop_event = threading.Event()

    def repeat_action():
        while not stop_event.wait(interval_seconds):
            action()

    with ThreadPoolExecutor(max_workers=1) as executor:
        future = executor.submit(repeat_action)
        try:
            yield
        finally:
            stop_event.set()
    future.result()
