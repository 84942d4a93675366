"""Sends twice the daemon's maximum throughput, and monitors its memory, disk and /metrics.

python -m benchmarks.overload [--seconds 600]
"""

import argparse
import threading
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.support.brokers import MosquittoBroker, find_mosquitto
from tests.support.configs import make_config
from tests.support.daemons import DaemonProcess
from tests.support.load_generator import LoadGenerator, encode_publish

STREAM_COUNT = 1000
BACKLOG_SIZE = 100_000
REPORT_ROW_COUNT = 20
# The broker queues the excess up to this limit, so the daemon is never idle.
BROKER_QUEUE_SIZE = 500_000


def generate_packets():
    values = b'{"w": 5.2}', b'{"w": 21.4}', b'{"w": 98}'
    return cycle(
        [encode_publish(f"in/{n}", value) for value in values for n in range(STREAM_COUNT)]
    )


def measure_capacity(broker, daemon):
    """Return the readings per second at which the daemon drains a backlog."""
    daemon.pause()
    with LoadGenerator(broker) as publisher:
        publisher.send_packets(islice(generate_packets(), BACKLOG_SIZE))
    start_time = time.monotonic()
    daemon.resume()
    while daemon.get_metric("readings_total") < BACKLOG_SIZE:
        time.sleep(0.25)
    return BACKLOG_SIZE / (time.monotonic() - start_time)


def send_at_rate(publisher, rate, stop):
    packets = generate_packets()
    start_time = time.monotonic()
    while not stop.wait(0.005):
        due_count = int((time.monotonic() - start_time) * rate) - publisher.sent_count
        publisher.send_packets(islice(packets, min(due_count, 5000)))


def monitor_daemon(daemon, publisher, seconds):
    process = psutil.Process(daemon.pid)
    start_time = time.monotonic()
    initial_count = daemon.get_metric("readings_total")
    print("seconds     sent/s   done/s  memory MiB  disk MiB  /metrics ms")
    for row in range(1, REPORT_ROW_COUNT + 1):
        memory = disk = scrape_seconds = 0
        while (
            not scrape_seconds or time.monotonic() < start_time + seconds * row / REPORT_ROW_COUNT
        ):
            time.sleep(min(2, seconds / REPORT_ROW_COUNT))
            request_time = time.monotonic()
            assert daemon.http_get("/metrics")[0] == 200
            scrape_seconds = max(scrape_seconds, time.monotonic() - request_time)
            memory = max(memory, process.memory_info().rss)
            disk = max(disk, sum(file.stat().st_size for file in daemon.state_dir.iterdir()))
        processed_count = daemon.get_metric("readings_total") - initial_count
        elapsed = time.monotonic() - start_time
        print(
            f"{elapsed:7.0f} {publisher.sent_count / elapsed:10,.0f}"
            f" {processed_count / elapsed:8,.0f}"
            f" {memory / 2**20:11.1f} {disk / 2**20:9.1f} {scrape_seconds * 1000:12.0f}",
            flush=True,
        )
    print("Rates are cumulative means. The other columns are maxima since the previous row.")
    print(
        f"The offered load was {publisher.sent_count / processed_count:.1f} times the throughput."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--build", choices=["system", "newer"], default="system")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        program = find_mosquitto(options.build)
        broker = MosquittoBroker(
            Path(directory, "broker"), program, max_queued_messages=BROKER_QUEUE_SIZE
        ).start()
        daemon = DaemonProcess(Path(directory, "daemon"), broker.url, make_config())
        stop = threading.Event()
        try:
            daemon.start(fresh=True)
            rate = measure_capacity(broker, daemon)
            print(f"A backlog drains at {rate:,.0f} readings/s, over {STREAM_COUNT:,} streams.")
            with LoadGenerator(broker) as publisher:
                sender_thread = threading.Thread(
                    target=send_at_rate, args=(publisher, 2 * rate, stop)
                )
                sender_thread.start()
                try:
                    monitor_daemon(daemon, publisher, options.seconds)
                finally:
                    stop.set()
                    sender_thread.join()
            print(*(line for line in daemon.log.splitlines() if " INFO " not in line), sep="\n")
        finally:
            daemon.kill()
            broker.kill()


if __name__ == "__main__":
    main()
