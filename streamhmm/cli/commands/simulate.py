"""`streamhmm simulate`: publish readings that are sampled from the models."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamhmm.cli.signal_handling import open_cli_connection, run_until_stopped
from streamhmm.cli.simulator import SimulatedMessage, simulate_stream
from streamhmm.config.loader import Config, load_config
from streamhmm.engine.engine import Engine
from streamhmm.mqtt.errors import BrokerRefusedError
from streamhmm.mqtt.protocol.session import Receipt
from streamhmm.runtime.tasks import run_until_event

log = logging.getLogger(__name__)

_MAX_UNCONFIRMED_MESSAGES = 1000


def run_simulation(
    config_path: Path,
    *,
    stream_count: int,
    rate: float,
    step_count: int | None,
    duration: float | None,
    seed: int | None,
) -> None:
    config = load_config(config_path)

    async def publish_until_stopped(stop_event: asyncio.Event) -> None:
        publisher = publish_simulated_readings(
            config, stream_count=stream_count, rate=rate, step_count=step_count, seed=seed
        )
        await run_until_event(stop_event, publisher)

    run_until_stopped(publish_until_stopped, duration)


async def publish_simulated_readings(
    config: Config, *, stream_count: int, rate: float, step_count: int | None, seed: int | None
) -> None:
    """Publish `rate` steps per second for each stream, without end if `step_count` is None."""
    simulators = _create_simulators(config, stream_count, interval=1 / rate, seed=seed)
    loop = asyncio.get_running_loop()
    pending_receipts: deque[Receipt] = deque()
    async with await open_cli_connection(config.broker) as connection:

        async def wait_for_confirmations(max_pending_count: int) -> None:
            while len(pending_receipts) > max_pending_count:
                if reason := await connection.wait_for_confirmation(pending_receipts.popleft()):
                    raise BrokerRefusedError(f"the broker refused a reading: {reason}")

        log.info("simulating %d streams at %s", len(simulators), config.broker.redacted_url)
        start_time = loop.time()
        steps = itertools.count() if step_count is None else range(step_count)
        for step in steps:
            await asyncio.sleep(start_time + step / rate - loop.time())
            for simulator in simulators:
                for message in next(simulator):
                    receipt = await connection.publish(message.topic, message.payload)
                    pending_receipts.append(receipt)
                await wait_for_confirmations(_MAX_UNCONFIRMED_MESSAGES)
        await wait_for_confirmations(max_pending_count=0)


def _create_simulators(
    config: Config, stream_count: int, interval: float, seed: int | None
) -> list[Iterator[list[SimulatedMessage]]]:
    """Create `stream_count` simulators per pipeline, or one if its inputs have a fixed stream."""
    rng = np.random.default_rng(seed)
    simulators = []
    for pipeline in Engine(config).pipelines.values():
        is_multi_stream = any(binding.is_multi_stream for binding in pipeline.input_bindings)
        for index in range(stream_count if is_multi_stream else 1):
            simulators.append(simulate_stream(pipeline, f"sim{index + 1}", rng, interval))
    return simulators
