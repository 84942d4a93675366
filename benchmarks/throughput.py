"""Compares the daemon with the baselines on the reference load, and on messages of 100 samples.

python -m benchmarks.throughput [--seconds 8] [--rounds 3]
"""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import contextmanager
from itertools import cycle, islice

from benchmarks.baselines import BASELINES
from benchmarks.load import (
    ClosedLoopClient,
    Throughput,
    measure_throughput,
    run_broker,
    run_daemon,
    time_load,
)
from benchmarks.workloads import Workload
from tests.support.load_generator import encode_publish

FASTEST_BASELINE = "gmqtt + numpy"
MESSAGES_PER_MARKER = 20


@contextmanager
def run_baseline(name):
    with run_broker() as broker:
        command = [sys.executable, "-m", "benchmarks.baselines", name, str(broker.port)]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            try:
                assert process.stdout.readline() == b"ready\n"
                yield broker, process
            finally:
                process.kill()


def measure_multi_sample_throughput(seconds):
    """The publish policy omits most results, so a second pipeline echoes progress markers."""
    workload = Workload(
        samples_per_message=100,
        mean_dwell_steps=5000,
        pipeline_overrides={"publish": {"at_most_every": "1s"}},
    )
    config = workload.build_config()
    reference_pipeline = Workload().build_config()["pipelines"]["p"]
    config["pipelines"]["marker"] = reference_pipeline | {"inputs": [{"topic": "marker"}]}
    packets = cycle(workload.encode_packets())
    marker = encode_publish("marker", b'{"x0": 1}')
    batches = iter(lambda: b"".join([*islice(packets, MESSAGES_PER_MARKER), marker]), None)
    with (
        run_daemon(config) as (broker, daemon),
        ClosedLoopClient(broker, "streamhmm/marker/+/posterior") as client,
    ):
        client.run_load(batches, 1, max_in_flight=10)
        readings_per_batch = MESSAGES_PER_MARKER * workload.samples_per_message
        return time_load(client, daemon.pid, batches, seconds, readings_per_batch, max_in_flight=10)


def compute_median(measurements):
    return Throughput(*map(statistics.median, zip(*measurements, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    workload = Workload()
    packets = workload.encode_packets()
    measurements = {name: [] for name in ["streamhmm", *BASELINES]}
    for _ in range(options.rounds):
        for name, results in measurements.items():
            runner = (
                run_baseline(name) if name in BASELINES else run_daemon(workload.build_config())
            )
            with runner as (broker, process):
                results.append(measure_throughput(broker, process.pid, packets, options.seconds))

    medians = {name: compute_median(results) for name, results in measurements.items()}
    print(f"{'':<36}{'readings/s':>12}{'CPU µs each':>13}{'speed-up':>10}")
    for name, (rate, cpu) in medians.items():
        speed_up = cpu / medians["streamhmm"].cpu_seconds_per_reading
        print(f"{name:<36}{rate:>12,.0f}{cpu * 1e6:>13.1f}{speed_up:>9.1f}x")
    rate, cpu = compute_median(
        [measure_multi_sample_throughput(options.seconds) for _ in range(options.rounds)]
    )
    print(
        f"messages of 100 samples, with a publish policy: {rate:,.0f} readings/s, "
        f"{1 / cpu:,.0f} per CPU second, "
        f"{medians[FASTEST_BASELINE].cpu_seconds_per_reading / cpu:.0f}x {FASTEST_BASELINE}"
    )


if __name__ == "__main__":
    main()
