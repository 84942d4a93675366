"""Publisher-to-subscriber latency at 1,000 readings a second, with and without a ticking fleet.

python -m benchmarks.latency [--seconds 20]
"""

import argparse
import time
from collections import deque
from contextlib import closing
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.load import ClosedLoopClient, run_daemon
from benchmarks.throughput import FASTEST_BASELINE, run_baseline
from benchmarks.workloads import Workload
from streamhmm.daemon.database import Journal
from tests.support.load_generator import publish_burst

READINGS_PER_SECOND = 1000
FLEET_SIZE = 100_000
TICK_SECONDS = 10


def measure_commit_times():
    """Time journal commits on the disk that the benchmarked daemons use."""
    with TemporaryDirectory() as directory, closing(Journal(Path(directory), "rwc")) as journal:
        for offset in range(1, 2001):
            start_time = time.perf_counter()
            journal.append(offset, bytes(100), 0)
            yield time.perf_counter() - start_time


def measure_latencies(broker, packets, seconds):
    """Relies on results arriving in the order of their readings."""
    with ClosedLoopClient(broker, "streamhmm/p/+/posterior") as client:
        repeated_packets = cycle(packets)
        send_times = deque()
        latencies = []
        client.run_load(repeated_packets, 1)
        next_send_time = time.perf_counter()
        while len(latencies) < seconds * READINGS_PER_SECOND:
            if (now := time.perf_counter()) >= next_send_time:
                client.send_packets([next(repeated_packets)])
                send_times.append(now)
                next_send_time += 1 / READINGS_PER_SECOND
            result_count = client.receive_results(next_send_time - time.perf_counter())
            now = time.perf_counter()
            latencies += [now - send_times.popleft() for _ in range(result_count)]
        return latencies


def print_percentiles(label, durations):
    median, p99, maximum = np.percentile(list(durations), [50, 99, 100]) * 1000
    print(f"{label:<44}median {median:6.2f} ms   p99 {p99:7.2f} ms   max {maximum:5.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=20)
    seconds = parser.parse_args().seconds
    workload = Workload()
    packets = workload.encode_packets()
    config = workload.build_config()
    print_percentiles("a disk commit", measure_commit_times())
    with run_baseline(FASTEST_BASELINE) as (broker, _):
        latencies = measure_latencies(broker, packets, seconds)
        print_percentiles(f"{FASTEST_BASELINE}, which stores nothing", latencies)
    with run_daemon(config) as (broker, _):
        print_percentiles("streamhmm", measure_latencies(broker, packets, seconds))

    fleet_overrides = {"inputs": [{"topic": "fleet/{stream}"}], "every": TICK_SECONDS}
    config["pipelines"]["fleet"] = config["pipelines"]["p"] | fleet_overrides
    with (
        run_daemon(config) as (broker, daemon),
        ClosedLoopClient(broker, "streamhmm/fleet/0/posterior") as fleet_client,
    ):
        publish_burst(broker, ((f"fleet/{index}", b'{"x0": 1}') for index in range(FLEET_SIZE)))
        daemon.wait_for_metric("streams", FLEET_SIZE, pipeline="fleet")
        latencies = measure_latencies(broker, packets, max(seconds, 3 * TICK_SECONDS))
        print_percentiles(f"with {FLEET_SIZE:,} streams ticking every {TICK_SECONDS} s", latencies)
        fleet_client.receive_results()
        assert fleet_client.received_count >= 3
        assert b'"loglik":0.0' not in fleet_client.last_chunk, "ticks were missed"


if __name__ == "__main__":
    main()
