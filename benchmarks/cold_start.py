"""Measures a start with an empty kernel cache, as after an installation or an upgrade.

python -m benchmarks.cold_start [--baseline CHECKOUT]
"""

import argparse
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.restart import READING, print_row
from benchmarks.workloads import Workload
from tests.support.brokers import MosquittoBroker
from tests.support.clients import MqttClient
from tests.support.configs import POSTERIOR_FILTER
from tests.support.daemons import DaemonProcess
from tests.support.waiting import repeat_in_background, wait_until

READING_INTERVAL_SECONDS = 0.1


class Elapsed(NamedTuple):
    seconds: float
    cpu_seconds: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU"


def measure_cold_start(broker, daemon, checkout=None):
    """Print the measurements, kill the daemon, and return the time to the first result."""
    with (
        TemporaryDirectory() as cache_directory,
        closing(MqttClient(broker.port, POSTERIOR_FILTER)) as client,
    ):
        sent_times = []
        stream = Path(cache_directory).name

        def publish_reading():
            sent_times.append(time.monotonic())
            client.publish(f"in/{stream}", READING, qos=0)  # which the broker does not queue

        def measure_elapsed():
            cpu_times = psutil.Process(daemon.pid).cpu_times()
            return Elapsed(time.monotonic() - start_time, cpu_times.user + cpu_times.system)

        def count_results():
            return len(client.get_messages(f"streamhmm/+/{stream}/posterior"))

        env = {"NUMBA_CACHE_DIR": cache_directory, "NUMBA_CACHE_LOCATOR_CLASSES": ""}
        start_time = time.monotonic()
        daemon.start(ready=False, fresh=True, env=env, cwd=checkout)
        daemon.wait_until(lambda: "subscribed" in daemon.log, timeout=600)
        print_row("  subscribed", measure_elapsed())
        with repeat_in_background(publish_reading, READING_INTERVAL_SECONDS):
            daemon.wait_until(count_results, timeout=600)
            first_result = measure_elapsed()
        print_row("  first result", first_result)
        wait_until(lambda: count_results() >= len(sent_times), count_results)
        print_row(
            "  results of the readings since subscribing", f"{count_results()} of {len(sent_times)}"
        )
        daemon.kill()
        return first_result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--baseline", type=Path, help="a checkout of a version to compare with")
    baseline = parser.parse_args().baseline
    with TemporaryDirectory() as directory:
        broker = MosquittoBroker(Path(directory, "broker")).start()
        daemon = DaemonProcess(Path(directory, "daemon"), broker.url, Workload().build_config())
        try:
            print("the baseline, in a new state directory" if baseline else "a new state directory")
            first_start = measure_cold_start(broker, daemon, baseline)
            print("this version, in that state directory after kill -9")
            second_start = measure_cold_start(broker, daemon)
            if baseline:
                ratio = second_start.cpu_seconds / first_start.cpu_seconds
                print_row("CPU time to the first result, relative", f"{ratio:.2f}")
        finally:
            daemon.kill()
            broker.kill()


if __name__ == "__main__":
    main()
