"""The daemon's CPU time per reading, with one parameter of the reference load changed at a time.

python -m benchmarks.shapes [--seconds 4] [NAME ...]
"""

import argparse
import threading
import time
from contextlib import contextmanager, nullcontext

import psutil

from benchmarks.load import ClosedLoopClient, measure_throughput, run_daemon
from benchmarks.workloads import Workload
from tests.support.load_generator import encode_publish

ALERTS = {
    "busy": {"state": "s1", "above": 0.8, "clear_below": 0.6, "for": "100ms"},
    "soon": {"state": ["s2", "s3"], "within": 10, "above": 0.9},
    "done": {"state": "s0", "after": {"state": "s1"}, "on": "smoothed"},
}
IDLE_STREAM_COUNT = 1_000_000
LARGE_FLEET = {"max_streams": IDLE_STREAM_COUNT + 1, "max_memory": "2GiB", "stale_after": "1h"}
PAGE_REQUESTS = ["/api/status", "/api/streams", "/api/stream?pipeline=p&stream=m1"]
WORKLOADS = {
    "reference": Workload(),
    "one stream": Workload(stream_count=1),
    "100,000 streams": Workload(stream_count=100_000),
    "one active and a million idle": Workload(stream_count=1, pipeline_overrides=LARGE_FLEET),
    "64 states": Workload(state_count=64),
    "lag 100": Workload(stream_count=10, pipeline_overrides={"lag": 100}),
    "lag 1,000": Workload(stream_count=10, pipeline_overrides={"lag": 1000}),
    "window 320": Workload(stream_count=10, pipeline_overrides={"window": 320}),
    "30 features": Workload(feature_count=30),
    "nested payloads": Workload(nested=True),
    "continuous time": Workload(continuous=True),
    "on a clock, each reading immediate": Workload(
        continuous=True, pipeline_overrides={"every": "1h"}
    ),
    "three alerts": Workload(pipeline_overrides={"alerts": ALERTS}),
    "the page open": Workload(),
}


@contextmanager
def poll_page(daemon):
    """Send the live page's requests once a second."""
    stop = threading.Event()

    def send_requests():
        while not stop.is_set():
            for path in PAGE_REQUESTS:
                status, _ = daemon.http_get(path)
                assert status == 200
            time.sleep(1)

    thread = threading.Thread(target=send_requests)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def measure_workload(name, workload, seconds):
    """Return the throughput and the daemon's resident memory."""
    config = workload.build_config()
    packets = workload.encode_packets()
    pipeline = config["pipelines"]["p"]
    if pipeline.get("every"):
        pipeline["inputs"][0]["immediate"] = True
        pipeline["forecast"] = ["1h", "2h", "3h"]
    with run_daemon(config) as (broker, daemon):
        with ClosedLoopClient(broker) as client:
            if "idle" in name:
                topics = (f"in/idle{index}" for index in range(IDLE_STREAM_COUNT))
                client.run_load((encode_publish(topic, b'{"x0": 1}') for topic in topics), 3600)
            client.run_load(iter(packets[-workload.stream_count :]), 3600)
        with poll_page(daemon) if "page" in name else nullcontext():
            throughput = measure_throughput(broker, daemon.pid, packets, seconds, warm_up_seconds=1)
        return throughput, psutil.Process(daemon.pid).memory_info().rss


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    reference_cpu = None
    print(f"{'':<36}{'readings/s':>11}{'CPU µs each':>13}{'of reference':>14}{'MiB':>7}")
    for name in ["reference", *options.names] if options.names else WORKLOADS:
        (rate, cpu), memory = measure_workload(name, WORKLOADS[name], options.seconds)
        reference_cpu = reference_cpu or cpu
        print(
            f"{name:<36}{rate:>11,.0f}{cpu * 1e6:>13.1f}{cpu / reference_cpu:>13.2f}x"
            f"{memory / 2**20:>7.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
