"""`streamhmm demo`: run a daemon, a broker, simulated sensors and `watch` in one process."""

import asyncio
import logging
import shlex
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from streamhmm.cli.commands.simulate import publish_simulated_readings
from streamhmm.cli.commands.watch import watch_streams
from streamhmm.cli.embedded_broker import find_free_port, run_embedded_broker
from streamhmm.cli.signal_handling import run_until_stopped
from streamhmm.cli.simulator import simulate_stream
from streamhmm.config.broker import BrokerConfig
from streamhmm.config.loader import Config, HttpConfig, load_config
from streamhmm.daemon.service import Daemon, open_daemon
from streamhmm.runtime import compilation
from streamhmm.runtime.tasks import run_until_event


def run_demo(
    config_path: Path | None,
    *,
    stream_count: int,
    rate: float,
    duration: float | None,
    seed: int | None,
) -> None:
    logging.getLogger("streamhmm").setLevel(logging.WARNING)
    compilation.log.setLevel(logging.INFO)
    path = config_path or _find_examples_directory() / "demo.yaml"
    config = load_config(path)
    print(
        "Starting the demo. The first run is slower, as it compiles the kernels.", file=sys.stderr
    )

    async def simulate_and_watch(daemon: Daemon, stop_event: asyncio.Event) -> None:
        await daemon.wait_until_ready()
        _print_instructions(daemon)
        # The duration excludes the startup, which may include compilation.
        if duration is not None:
            asyncio.get_running_loop().call_later(duration, stop_event.set)
        await asyncio.gather(
            watch_streams(daemon.config),
            publish_simulated_readings(
                daemon.config, stream_count=stream_count, rate=rate, step_count=None, seed=seed
            ),
        )

    async def run_components(stop_event: asyncio.Event) -> None:
        with TemporaryDirectory(prefix="streamhmm-demo-") as state_directory:
            demo_config = _isolate_config(config, Path(state_directory))
            async with (
                run_embedded_broker(demo_config.broker.address.port),
                open_daemon(path, demo_config) as daemon,
                asyncio.TaskGroup() as group,
            ):
                group.create_task(daemon.run(stop_event))
                await run_until_event(stop_event, simulate_and_watch(daemon, stop_event))

    run_until_stopped(run_components)


def _find_examples_directory() -> Path:
    """A wheel contains config/ as streamhmm/examples; a checkout has it beside the package."""
    package_directory = Path(__file__).parents[2]
    bundled_directory = package_directory / "examples"
    return bundled_directory if bundled_directory.is_dir() else package_directory.parent / "config"


def _isolate_config(config: Config, state_directory: Path) -> Config:
    """Replace the broker, HTTP address and state directory, so that real ones are not affected."""
    broker = {"url": f"mqtt://127.0.0.1:{find_free_port()}", "protocol": "3.1.1"}
    http = {"listen": f"127.0.0.1:{find_free_port(config.http.listen.port)}"}
    return config.model_copy(
        update={
            "broker": BrokerConfig.model_validate(broker),
            "http": HttpConfig.model_validate(http),
            "state_dir": state_directory,
        }
    )


def _print_instructions(daemon: Daemon) -> None:
    print(f"The web page is at http://{daemon.http_address}/")
    print(f"The metrics are at http://{daemon.http_address}/metrics")
    print(f"The broker is at {daemon.config.broker.redacted_url}")
    print("To publish a reading for a new stream, run:")
    print(f"  {_build_publish_command(daemon)}")
    print("Press Ctrl-C to stop.\n", flush=True)


def _build_publish_command(daemon: Daemon) -> str:
    broker = daemon.config.broker
    pipeline = next(iter(daemon.engine.pipelines.values()))
    message, *_ = next(simulate_stream(pipeline, "example", np.random.default_rng(0)))
    if shutil.which("mosquitto_pub"):
        command = ["mosquitto_pub", "-h", broker.address.host, "-p", str(broker.address.port)]
    else:
        # amqtt_pub is installed with the embedded broker.
        command = [str(Path(sys.executable).with_name("amqtt_pub")), "--url", broker.redacted_url]
    return shlex.join([*command, "-t", message.topic, "-m", message.payload.decode()])
