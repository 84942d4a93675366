"""The daemon: connects the MQTT consumer, the commit log, the MQTT publisher and the web API."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from prometheus_client import ProcessCollector

from streamhmm.common.background import run_in_daemon_thread
from streamhmm.config.connection import Address
from streamhmm.config.loader import Config
from streamhmm.daemon.commit_log import CommitLog
from streamhmm.daemon.control_api import ControlApi
from streamhmm.daemon.ownership import claim_directory
from streamhmm.daemon.state_directory import RecoveryResult, StateDirectory
from streamhmm.daemon.status_publisher import StatusPublisher
from streamhmm.daemon.web.api import WebApi
from streamhmm.engine.engine import Engine
from streamhmm.engine.storage.specs import dump_spec
from streamhmm.monitoring.http_server import build_app, serve_http
from streamhmm.monitoring.metrics import MetricsSnapshot, build_gauge, collect_counters
from streamhmm.mqtt.consumer import MqttConsumer
from streamhmm.mqtt.outbox import STATUS_OFFLINE, STATUS_ONLINE
from streamhmm.mqtt.publisher import MqttPublisher
from streamhmm.runtime.compilation import compile_with_progress, load_cached_kernels
from streamhmm.runtime.entries import ConfigEntry
from streamhmm.runtime.lifecycle import DRAIN_TIMEOUT_SECONDS, ReloadableService

log = logging.getLogger(__name__)


def _warm_up_kernels(config: Config) -> None:
    """This also validates `config`: a journal entry must apply now and in every recovery."""
    Engine(config).warm_up()


class Daemon(ReloadableService):
    def __init__(
        self,
        config: Config,
        directory: StateDirectory,
        recovery: RecoveryResult,
        config_path: Path,
        is_compiled: bool,
    ) -> None:
        """Unless `is_compiled`, the daemon only journals its input until it has compiled."""
        super().__init__(config)
        self.http_address: Address = config.http.listen
        client_id = config.broker.client_id or directory.client_id
        self._publisher = MqttPublisher(config, client_id, self.counters, self._notifier)
        self._outbox = self._publisher.outbox
        self._daemon_id = config.daemon_id or client_id
        self._status_publisher = StatusPublisher(
            self._set_daemon_id(config), client_id, self._outbox, self.counters, self._notifier
        )
        self.commit_log = CommitLog(
            directory,
            recovery,
            self._outbox,
            self.counters,
            self._notifier,
            check_stored_spec=lambda spec: claim_directory(directory, spec, config, config_path),
            defer_entries=not is_compiled,
        )
        self.control_api = ControlApi(directory.path, config_path, self.reload)
        self._consumer = MqttConsumer(
            config.broker, client_id, self.commit_log, self.counters, self._notifier
        )
        self._process_collector = ProcessCollector(registry=None)
        self.web_api = WebApi(lambda: self.engine, self.counters, self.get_readiness_errors)
        self.commit_log.on_result = self.web_api.recent_results.record_result
        self.commit_log.on_failing_writes_change = self._update_status
        self._consumer.subscriptions.on_change = self._update_status

    @property
    def engine(self) -> Engine:
        # A query of the streams would call a kernel, and block the event loop until it is compiled.
        return Engine() if self.commit_log.deferred_head else self.commit_log.state.engine

    def _set_daemon_id(self, config: Config) -> Config:
        return config.model_copy(update={"daemon_id": self._daemon_id})

    def get_readiness_errors(self) -> list[str]:
        errors = [
            f"cannot write {description} to the state directory"
            for description in sorted(self.commit_log.failing_writes)
        ]
        if self.commit_log.deferred_head:
            errors.append("compiling the kernels")
        if not self._consumer.subscriptions.is_subscribed:
            errors.append("not subscribed at the broker")
        is_online_pending = not errors and self._outbox.published_status != STATUS_ONLINE
        if is_online_pending or not self._publisher.is_connected:
            errors.append("not publishing to the broker")
        return errors

    async def wait_until_ready(self) -> None:
        await self._notifier.wait_until(lambda: not self.get_readiness_errors())

    def collect_metrics(self) -> MetricsSnapshot:
        is_connected = self._consumer.subscriptions.is_subscribed and self._publisher.is_connected
        is_ready = not self.get_readiness_errors()
        queue_depths: dict[str, float] = {
            "input": self._consumer.count_pending_messages(),
            "output": len(self._outbox),
        }
        families = [
            *collect_counters(self.engine, self.counters),
            build_gauge("broker_connected", "1 while both connections are up.", {"": is_connected}),
            build_gauge("ready", "1 while /readyz returns 200.", {"": is_ready}),
            build_gauge("queue_depth", "Messages queued in the process.", queue_depths, "queue"),
            *self._publisher.latency_histogram.collect(),
            *self._process_collector.collect(),
        ]
        return MetricsSnapshot.from_engine(self.engine, families, self.config.http.max_series)

    async def prepare(self) -> None:
        """Commit the initial configuration, after as much of the recovery as it requires."""
        if head := self.commit_log.deferred_head:
            log.info(
                "compiling the kernels, once per installation; readings are journaled meanwhile"
            )
            await run_in_daemon_thread(Engine, self.config)  # validates it
            if head.may_exceed_memory(self.config):
                log.info(
                    "subscribing only after the recovery, which `max_memory` is checked against"
                )
                await self._publish_during(self._compile_and_catch_up)
        elif self.commit_log.has_pending_results:
            log.info("recovery continues as the broker confirms the journal's results")
            await self._publish_during(self.commit_log.finish_recovery)
        await self._commit_config(self.config)

    async def _publish_during(self, recover: Callable[[], Awaitable[None]]) -> None:
        """Publish the recovered results at once, as there may be too many to keep in memory."""
        async with asyncio.TaskGroup() as group:
            publisher_task = self._publisher.start(group)
            await recover()
            await self._notifier.wait_until(lambda: len(self._outbox) == 0)
            publisher_task.cancel()

    async def _compile_and_catch_up(self) -> None:
        if not self.commit_log.deferred_head:
            return
        await compile_with_progress(partial(_warm_up_kernels, self.config))
        gc.freeze()  # exclude the compiler's objects from every later collection
        await self.commit_log.apply_deferred_entries()
        self._update_status()

    async def _commit_config(self, config: Config) -> None:
        """Commit the engine's part of `config` to the journal, if it has changed."""
        spec_json = dump_spec(self._set_daemon_id(config))
        stored_spec = self.commit_log.head.engine.spec
        if not stored_spec or dump_spec(stored_spec) != spec_json:
            await self._consumer.commit(ConfigEntry(spec_json))
        for name in self.engine.inactive_pipelines:
            log.info("pipeline %s is not configured; its stored streams are kept", name)

    async def _apply_reloaded_config(self, config: Config) -> None:
        await self._notifier.wait_until(lambda: not self.commit_log.deferred_head)
        await compile_with_progress(partial(_warm_up_kernels, config))
        await self._commit_config(config)
        self._consumer.resubscribe()

    def _update_status(self) -> None:
        is_subscribed = self._consumer.subscriptions.is_subscribed
        if is_subscribed:
            self._consumer.reconnector.is_established = True
            self._publisher.reconnector.is_established = True
        is_blocked = self.commit_log.failing_writes or self.commit_log.deferred_head
        is_online = is_subscribed and not is_blocked
        self._outbox.set_status(STATUS_ONLINE if is_online else STATUS_OFFLINE)

    def _start_tasks(self, group: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        self.control_api.open(self.http_address)
        log.info("status topic: %s", self._set_daemon_id(self.config).daemon_status_topic)
        return [
            self._consumer.start(group),
            group.create_task(self._status_publisher.run()),
            self._publisher.start(group),
            self.commit_log.start_snapshot_task(group),
            group.create_task(self._compile_and_catch_up()),
        ]

    async def _drain(self) -> None:
        """Commit the received messages, publish their results and `offline`, and snapshot."""
        outbox = self._outbox

        def is_output_finished() -> bool:
            is_flushed = outbox.published_status == STATUS_OFFLINE and len(outbox) == 0
            is_finished = is_flushed or not self._publisher.is_connected
            return is_finished and not self._status_publisher.is_online

        self.control_api.close()
        await self._consumer.stop()
        outbox.set_status(STATUS_OFFLINE)
        await self._notifier.wait_with_timeout(is_output_finished, DRAIN_TIMEOUT_SECONDS)
        if len(outbox) == 0 and not self.commit_log.failing_writes:
            await self.commit_log.write_final_snapshot()


@asynccontextmanager
async def open_daemon(config_path: Path, config: Config) -> AsyncIterator[Daemon]:
    """Yield a daemon that has recovered its state and serves HTTP, but is not yet running."""
    with StateDirectory(config.state_dir) as directory:
        recovery = directory.start_recovery()
        is_compiled = await load_cached_kernels(partial(_warm_up_kernels, config))
        daemon = Daemon(config, directory, recovery, config_path, is_compiled)
        with closing(daemon.commit_log):
            app = build_app(daemon.collect_metrics, daemon.get_readiness_errors)
            app.add_routes(daemon.web_api.build_routes())
            app.add_routes(daemon.control_api.build_routes())
            http_server = serve_http(app, config.http.listen, lambda: daemon.config.http.hosts)
            async with http_server as daemon.http_address:
                log.info("web page and metrics at http://%s/", daemon.http_address)
                await daemon.prepare()
                yield daemon
