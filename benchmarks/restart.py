"""Measures a daemon with many streams: memory, scrapes, snapshots and restarts.

python -m benchmarks.restart [--streams 100000]
"""

import argparse
import re
import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.workloads import Workload
from streamhmm.daemon import commit_log
from streamhmm.engine.stream_table import SLOTS_PER_BLOCK
from tests.support.brokers import MosquittoBroker
from tests.support.clients import MqttClient
from tests.support.configs import POSTERIOR_FILTER
from tests.support.daemons import DaemonProcess
from tests.support.load_generator import publish_burst

PROBE_SECONDS = 10
IDLE_SECONDS = 10
READING = b'{"x0": 2.1, "x1": 3.9, "x2": 0.2}'


def time_call(action):
    start_time = time.monotonic()
    action()
    return time.monotonic() - start_time


def print_row(label, value):
    print(f"{label:<48}{value}", flush=True)


def get_memory(daemon):
    return psutil.Process(daemon.pid).memory_info().rss


def get_peak_memory(daemon):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024


def measure_idle_cpu(daemon):
    process = psutil.Process(daemon.pid)
    return process.cpu_percent(IDLE_SECONDS)


def publish_to_all_streams(broker, stream_count):
    publish_burst(broker, ((f"in/machine{index}", READING) for index in range(stream_count)))


def wait_until_idle(daemon):
    """Poll the process's CPU use, because scraping this many streams uses CPU itself."""
    process = psutil.Process(daemon.pid)
    while process.cpu_percent(1) > 5:
        pass


def disable_snapshots():
    commit_log.SNAPSHOT_SECONDS = 3600


def snapshot_every_thousand_readings():
    disable_snapshots()
    commit_log.SNAPSHOT_BYTES = 80_000


def measure_round_trips(broker, stream_count):
    """Send each reading to another block of streams, so that snapshots copy every block."""
    with closing(MqttClient(broker.port, POSTERIOR_FILTER)) as client:
        deadline = time.monotonic() + PROBE_SECONDS
        latencies = []
        while (start_time := time.monotonic()) < deadline:
            client.publish(f"in/machine{len(latencies) * SLOTS_PER_BLOCK % stream_count}", READING)
            while len(client.messages) <= len(latencies):
                time.sleep(0.0002)
            latencies.append(time.monotonic() - start_time)
        return latencies


def run_measurements(broker, daemon, stream_count):
    daemon.start(fresh=True).stop()  # compiles the kernels, if necessary
    print_row("empty: start to ready", f"{time_call(lambda: daemon.start(fresh=True)):.2f} s")
    print_row("empty: idle CPU", f"{measure_idle_cpu(daemon):.1f}%")
    print_row("empty: memory", f"{(empty_memory := get_memory(daemon)) / 2**20:.0f} MiB")

    for _ in range(2):
        publish_to_all_streams(broker, stream_count)
        wait_until_idle(daemon)
    print_row(
        "memory per stream", f"{(get_memory(daemon) - empty_memory) / stream_count:,.0f} bytes"
    )
    peak_bytes = (get_peak_memory(daemon) - empty_memory) / stream_count
    print_row("peak memory per stream, during a snapshot", f"{peak_bytes:,.0f} bytes")
    print_row("idle CPU", f"{measure_idle_cpu(daemon):.1f}%")
    scrapes = [time_call(lambda: daemon.http_get("/metrics")) for _ in range(5)]
    print_row("scrape, median of 5", f"{statistics.median(scrapes) * 1000:.0f} ms")
    assert daemon.get_metric("streams") == stream_count
    disk = sum(file.stat().st_size for file in daemon.state_dir.iterdir())
    print_row("state directory", f"{disk / 2**20:.0f} MiB")

    daemon.kill()
    print_row(
        "killed while idle: start to ready", f"{time_call(lambda: daemon.start(fresh=True)):.2f} s"
    )
    publish_to_all_streams(broker, stream_count)
    daemon.kill()
    print_row(
        "killed with a backlog: start to ready",
        f"{time_call(lambda: daemon.start(fresh=True)):.2f} s",
    )
    wait_until_idle(daemon)

    for patch in disable_snapshots, snapshot_every_thousand_readings:
        daemon.stop()
        wait_until_idle(daemon.start(patch=patch))
        initial_count = daemon.get_metric("snapshots_total")
        latencies = measure_round_trips(broker, stream_count)
        snapshots = daemon.get_metric("snapshots_total") - initial_count
        print_row(
            f"reading to result, over {snapshots:.0f} snapshots",
            f"median {statistics.median(latencies) * 1000:.1f} ms, "
            f"max {max(latencies) * 1000:.0f} ms",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=100_000)
    stream_count = parser.parse_args().streams
    print(f"{stream_count:,} streams of 4 states, with the default lag and window")
    config = Workload(
        pipeline_overrides={"lag": 5, "window": 32, "max_streams": stream_count}
    ).build_config()
    with TemporaryDirectory() as directory:
        broker = MosquittoBroker(Path(directory, "broker")).start()
        daemon = DaemonProcess(Path(directory, "daemon"), broker.url, config)
        try:
            run_measurements(broker, daemon, stream_count)
        finally:
            daemon.kill()
            broker.kill()


if __name__ == "__main__":
    main()
