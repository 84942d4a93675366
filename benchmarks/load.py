"""A closed-loop load generator on raw sockets, so that it is never the bottleneck."""

import select
import socket
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from tests.support.brokers import HOST, MosquittoBroker
from tests.support.daemons import DaemonProcess
from tests.support.load_generator import CONNECT_BODY, encode_packet

_RECEIVE_TIMEOUT_SECONDS = 120
_CONNECT = 0x10
_SUBSCRIBE = 0x82
_CONNACK_BYTES = 4
_SUBACK_BYTES = 5
_RESULT_MARKER = b"/posterior{"


class Throughput(NamedTuple):
    readings_per_second: float
    cpu_seconds_per_reading: float
    """Summed over all threads of the daemon."""


def _connect_socket(broker):
    connection = socket.create_connection((HOST, broker.port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(encode_packet(_CONNECT, CONNECT_BODY))
    connection.recv(_CONNACK_BYTES)
    return connection


class ClosedLoopClient:
    """Publishes readings at QoS 1, and counts the posteriors that it receives."""

    def __init__(self, broker, result_filter="streamhmm/+/+/posterior"):
        self._publisher = _connect_socket(broker)
        self._subscriber = _connect_socket(broker)
        encoded_filter = result_filter.encode()
        body = b"\0\1" + len(encoded_filter).to_bytes(2) + encoded_filter + b"\0"
        self._subscriber.sendall(encode_packet(_SUBSCRIBE, body))
        self._subscriber.recv(_SUBACK_BYTES)
        self.sent_count = 0
        self.received_count = 0
        self.last_chunk = b""
        self._partial_marker = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._publisher.close()
        self._subscriber.close()

    def send_packets(self, packets):
        self._publisher.sendall(b"".join(packets))
        self.sent_count += len(packets)

    def receive_results(self, timeout=_RECEIVE_TIMEOUT_SECONDS):
        """Return the number of results received."""
        readable, _, _ = select.select([self._subscriber, self._publisher], [], [], max(timeout, 0))
        if not readable and timeout == _RECEIVE_TIMEOUT_SECONDS:
            raise TimeoutError(f"{self.received_count:,} results for {self.sent_count:,} messages")
        if self._publisher in readable:
            self._publisher.recv(2**20)
        if self._subscriber not in readable:
            return 0
        self.last_chunk = self._partial_marker + self._subscriber.recv(2**20)
        self._partial_marker = self.last_chunk[1 - len(_RESULT_MARKER) :]
        result_count = self.last_chunk.count(_RESULT_MARKER)
        self.received_count += result_count
        return result_count

    def run_load(self, packets, seconds, max_in_flight=1000):
        """Send `packets` for `seconds` or until they end, then wait for every result."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            free_capacity = max_in_flight - (self.sent_count - self.received_count)
            if free_capacity >= max(1, max_in_flight // 20):
                batch = list(islice(packets, free_capacity))
                if not batch:
                    break
                self.send_packets(batch)
            self.receive_results()
        while self.received_count < self.sent_count:
            self.receive_results()


def get_cpu_seconds(pid):
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def time_load(client, pid, packets, seconds, readings_per_packet=1, max_in_flight=1000):
    start_count = client.sent_count
    start_cpu = get_cpu_seconds(pid)
    start_time = time.monotonic()
    client.run_load(packets, seconds, max_in_flight)
    reading_count = (client.sent_count - start_count) * readings_per_packet
    return Throughput(
        readings_per_second=reading_count / (time.monotonic() - start_time),
        cpu_seconds_per_reading=(get_cpu_seconds(pid) - start_cpu) / reading_count,
    )


def measure_throughput(broker, pid, packets, seconds, warm_up_seconds=2.0):
    """Measure after a warm-up that creates the streams."""
    with ClosedLoopClient(broker) as client:
        repeated_packets = cycle(packets)
        client.run_load(repeated_packets, warm_up_seconds)
        return time_load(client, pid, repeated_packets, seconds)


@contextmanager
def run_broker():
    with TemporaryDirectory() as directory:
        broker = MosquittoBroker(Path(directory)).start()
        try:
            yield broker
        finally:
            broker.kill()


@contextmanager
def run_daemon(config):
    """Yield a broker, and `streamhmm run` in a new interpreter, as a user would start it."""
    with run_broker() as broker:
        daemon = DaemonProcess(broker.directory / "daemon", broker.url, config)
        try:
            yield broker, daemon.start(fresh=True)
        finally:
            daemon.kill()
