"""`streamhmm run` as a process."""

import http.client
import json
import re
import signal
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import CliProcess


class HttpResponse(NamedTuple):
    status: int
    text: str


class DaemonProcess(CliProcess):
    """Keeps its configuration and state in `directory`, and can be started repeatedly."""

    def __init__(self, directory, broker_url, config):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self._broker_url = broker_url
        self.config_path = directory / "config.yaml"
        self.state_dir = directory / "state"
        self.write_config(config)

    def write_config(self, config):
        """Write `config`, with the broker's URL and an ephemeral HTTP port as defaults."""
        broker = {"url": self._broker_url} | config.get("broker", {})
        http = {"listen": "127.0.0.1:0"} | config.get("http", {})
        self.config_path.write_text(
            json.dumps(config | {"broker": broker, "http": http}, default=str)
        )

    def start(self, ready=True, **options):
        """Start with an empty log, and wait for /readyz if `ready`. `options` go to CliProcess."""
        super().__init__(self.directory, "run", self.config_path, **options)
        if ready:
            self.wait_until_ready()
        return self

    def reload(self, config=None):
        """Send SIGHUP, and wait until the daemon has accepted or rejected the configuration."""
        previous_count = self._count_reloads()
        if config:
            self.write_config(config)
        self.send_signal(signal.SIGHUP)
        self.wait_until(lambda: self._count_reloads() > previous_count)

    def _count_reloads(self):
        return len(re.findall("reloaded the configuration|reload failed", self.log))

    @property
    def address(self):
        """The HTTP server's `host:port`."""
        return self.wait_until(lambda: re.search(r"metrics at http://(\S+?)/", self.log))[1]

    def http_get(self, path, **headers):
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return HttpResponse(response.status, response.read().decode())
        finally:
            connection.close()

    def is_ready(self):
        try:
            return self.http_get("/readyz").status == 200
        except OSError:
            return False

    def wait_until_ready(self):
        self.wait_until(self.is_ready)

    def get_metric_samples(self, name, **labels):
        """Return the samples of `streamhmm_<name>` whose labels include `labels`."""
        name = f"streamhmm_{name}"
        exposition = self.http_get("/metrics").text
        lines = [line for line in exposition.split("\n") if line.startswith(name)]
        return [
            sample
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def get_metric(self, name, **labels):
        """Return the sum of the matching samples, or None if there are none."""
        samples = self.get_metric_samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def wait_for_metric(self, name, value, **labels):
        self.wait_until(lambda: self.get_metric(name, **labels) == value)
