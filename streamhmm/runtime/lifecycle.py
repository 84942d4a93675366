"""The lifecycle of a long-running service: the daemon, a cluster ingest or a cluster worker.

1. Open: a `ServiceFactory` recovers the state and starts the HTTP server.
2. Run: `Service.run` starts the tasks. If one raises, the others are cancelled.
3. Reload: each SIGHUP calls `Service.reload`, while the tasks keep running.
4. Shut down: the stop event makes the service drain its work, and then cancels its tasks.
"""

import asyncio
import gc
import logging
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from pathlib import Path

from streamhmm.common.errors import UserError
from streamhmm.config.loader import Config, load_config
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.monitoring.metrics import MetricsSnapshot
from streamhmm.runtime.condition import ConditionNotifier
from streamhmm.runtime.control import ReloadOutcome
from streamhmm.runtime.systemd import notify_systemd
from streamhmm.runtime.tasks import run_until_event

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 4
"""The limit for each step of a shutdown. The log holds what is needed to resume after a timeout."""

ConfigLoader = Callable[[], Config]


class Service(ABC):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.counters = EventCounters()
        self._notifier = ConditionNotifier()

    async def run(self, stop_event: asyncio.Event) -> None:
        """Run the service's tasks until `stop_event` is set, and then shut down."""
        gc.freeze()  # exclude the objects created at startup from every later collection
        async with asyncio.TaskGroup() as group:
            tasks = self._start_tasks(group)
            await stop_event.wait()
            log.info("stopping")
            await self._drain()
            for task in tasks:
                task.cancel()

    @abstractmethod
    def _start_tasks(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        """Create the long-running tasks in `group`, and return all of them."""

    @abstractmethod
    async def _drain(self) -> None:
        """Stop accepting input and finish the work in progress, before the tasks are cancelled."""

    @abstractmethod
    async def reload(self, config_loader: ConfigLoader) -> ReloadOutcome:
        """Handle a reload request. An invalid configuration must not stop the service."""

    @abstractmethod
    def get_readiness_errors(self) -> list[str]:
        """Return the lines of the /readyz response, or an empty list if the service is ready."""

    @abstractmethod
    def collect_metrics(self) -> MetricsSnapshot:
        """Return the content of the /metrics response."""


class ReloadableService(Service):
    """A service that can switch to a new configuration while it runs."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._reload_lock = asyncio.Lock()

    async def reload(self, config_loader: ConfigLoader) -> ReloadOutcome:
        async with self._reload_lock:
            try:
                loaded_config = await asyncio.to_thread(config_loader)
                deferred_keys = loaded_config.find_restart_only_changes(self.config)
                config = loaded_config.keep_restart_only_settings(self.config)
                await self._apply_reloaded_config(config)
            except UserError as error:
                self.counters.event_counts["reload_failures"] += 1
                log.error("reload failed, keeping the current configuration: %s", error)
                return ReloadOutcome(error=str(error))
            self.config = config
            self.counters.event_counts["reloads"] += 1
            log.info("reloaded the configuration")
            return ReloadOutcome(deferred_keys=deferred_keys)

    @abstractmethod
    async def _apply_reloaded_config(self, config: Config) -> None:
        """Switch to `config`, or raise UserError before changing anything."""


ServiceFactory = Callable[[Config], AbstractAsyncContextManager[Service]]


async def run_service(
    config_path: Path, open_service: ServiceFactory, stop_event: asyncio.Event
) -> None:
    """Open a service, and run it until `stop_event` is set."""
    reload_event = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload_event.set)
    config_loader = partial(load_config, config_path)

    async def handle_reloads(service: Service) -> None:
        while True:
            await reload_event.wait()
            reload_event.clear()
            notify_systemd("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            await service.reload(config_loader)
            notify_systemd("READY=1")

    async def supervise_service(service: Service) -> None:
        # Readiness for systemd excludes the broker, or a broker outage would block the boot.
        notify_systemd("READY=1")
        await run_until_event(stop_event, handle_reloads(service))
        notify_systemd("STOPPING=1")

    async with AsyncExitStack() as stack:
        # Opening must be cancellable: it blocks while the disk is full or RabbitMQ is down.
        service_context = open_service(config_loader())
        service = await run_until_event(stop_event, stack.enter_async_context(service_context))
        if service is not None:
            async with asyncio.TaskGroup() as group:
                group.create_task(supervise_service(service))
                await service.run(stop_event)
