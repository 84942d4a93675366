"""Loading the kernels from their cache, and compiling them with progress messages."""

import asyncio
import logging
import time
from collections.abc import Callable

from numba.core.event import Listener, install_listener

from streamhmm.common.background import run_in_daemon_thread

log = logging.getLogger(__name__)

_COMPILE_EVENT = "numba:compile"
_PROGRESS_INTERVAL_SECONDS = 3


class _CacheMissError(Exception):
    pass


class _CompilationBlocker(Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        raise _CacheMissError

    def on_end(self, _: object) -> None:
        pass


class _CompilationCounter(Listener):  # type: ignore[misc]
    function_count = 0

    def on_start(self, _: object) -> None:
        pass

    def on_end(self, _: object) -> None:
        self.function_count += 1


async def load_cached_kernels(warm_up: Callable[[], None]) -> bool:
    """Call `warm_up`, but return False at the first kernel that it would have to compile.

    No other thread may call a kernel meanwhile.
    """
    try:
        with install_listener(_COMPILE_EVENT, _CompilationBlocker()):
            await run_in_daemon_thread(warm_up)
    except _CacheMissError:
        return False
    return True


async def compile_with_progress(warm_up: Callable[[], None]) -> None:
    """Call `warm_up` in a thread, and log the progress if it compiles."""
    counter = _CompilationCounter()
    start_time = time.monotonic()

    def log_progress(action: str) -> None:
        if counter.function_count:
            elapsed_seconds = time.monotonic() - start_time
            log.info("%s: %d functions in %.0f s", action, counter.function_count, elapsed_seconds)

    async def log_periodically() -> None:
        while True:
            await asyncio.sleep(_PROGRESS_INTERVAL_SECONDS)
            log_progress("compiling the kernels")

    progress_task = asyncio.create_task(log_periodically())
    try:
        with install_listener(_COMPILE_EVENT, counter):
            await run_in_daemon_thread(warm_up)
    finally:
        progress_task.cancel()
    log_progress("compiled the kernels")
