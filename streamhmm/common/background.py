"""Long computations, such as compiling kernels, that must not delay the exit of the process."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_THREAD_NAME = "background"


async def run_in_daemon_thread(function: Callable[..., T], *args: object) -> T:
    """Like asyncio.to_thread, but after a cancellation nothing waits for `function` to return."""
    import asyncio  # not at the top, as it would slow down `streamhmm --help`

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, name=_THREAD_NAME, daemon=True).start()
    return await asyncio.wrap_future(future)


def has_background_threads() -> bool:
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())
