"""Brokers on free loopback ports."""

import asyncio
import getpass
import os
import random
import shutil
import socket
import subprocess
from contextlib import suppress
from itertools import cycle

from tests.support.processes import fork_process
from tests.support.shared import REPOSITORY_ROOT
from tests.support.waiting import wait_until

HOST = "127.0.0.1"


def _create_port_iterator():
    """Each xdist worker cycles through a disjoint set, so two workers never get the same port."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    worker_count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    ports = range(20_000 + worker_index, 32_000, worker_count)
    return cycle(random.SystemRandom().sample(ports, len(ports)))


_port_iterator = _create_port_iterator()


def allocate_port():
    """Return a free port below the ephemeral range, so it stays free while its server is down."""
    while True:
        port = next(_port_iterator)
        with suppress(OSError), socket.create_server((HOST, port)):
            return port


def find_mosquitto(build="system"):
    """Return the path of the `system` build or the `newer` one from .ci/run, or None."""
    if build == "newer":
        return shutil.which(REPOSITORY_ROOT / ".tools/mosquitto/sbin/mosquitto")
    return shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


class MosquittoBroker:
    """Runs deploy/mosquitto.conf. `settings` override its options, and None removes an option."""

    def __init__(self, directory, program=None, **settings):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.port = allocate_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self._program = program or find_mosquitto()
        assert self._program, "mosquitto is not installed"
        self._log_path = directory / "mosquitto.log"
        self.configure(**settings)

    def configure(self, prefix_text="", suffix_text="", **settings):
        """Write mosquitto.conf, with `prefix_text` before the options and `suffix_text` after."""
        lines = (REPOSITORY_ROOT / "deploy/mosquitto.conf").read_text().splitlines()
        option_lines = [line for line in lines if line and not line.startswith("#")]
        default_settings = dict(line.split(maxsplit=1) for line in option_lines)
        test_settings = {
            "listener": f"{self.port} {HOST}",
            "persistence_location": f"{self.directory}/",
            # By default, root switches to a user that cannot read the directory.
            "user": getpass.getuser(),
        }
        options = default_settings | test_settings | settings
        text = "".join(f"{key} {value}\n" for key, value in options.items() if value is not None)
        (self.directory / "mosquitto.conf").write_text(f"{prefix_text}\n{text}{suffix_text}\n")

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def start(self):
        with self._log_path.open("w") as log_file:
            command = [self._program, "-c", self.directory / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stdout=log_file, stderr=log_file)
        wait_until(lambda: " running" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        """Stop gracefully, which persists the sessions."""

        def terminate_process():
            # Sent on every poll: mosquitto ignores a signal that arrives as it logs "running".
            self.process.terminate()
            return self.process.poll() is not None

        wait_until(terminate_process, lambda: self.log)

    def kill(self):
        self.process.kill()
        self.process.wait()


def _serve_embedded_broker(port):
    from streamhmm.cli.embedded_broker import run_embedded_broker

    async def serve_forever():
        async with run_embedded_broker(port):
            await asyncio.Event().wait()

    asyncio.run(serve_forever())


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class EmbeddedBroker:
    """The demo's broker: MQTT 3.1.1 only, and no queue for disconnected clients."""

    def __init__(self):
        self.port = allocate_port()
        self.url = f"mqtt://{HOST}:{self.port}"

    def start(self):
        self.process = fork_process(_serve_embedded_broker, self.port)
        wait_until(lambda: _is_listening(self.port))
        return self

    def kill(self):
        self.process.kill()
        self.process.join()

    stop = kill
