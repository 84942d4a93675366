"""A raw-socket MQTT publisher for bursts and backlogs. It is much faster than a client library."""

import socket
import threading
from itertools import islice

from tests.support.brokers import HOST
from tests.support.waiting import wait_until

# MQTT 3.1.1, clean session, no keepalive, empty client id.
CONNECT_BODY = b"\x00\x04MQTT\x04\x02\x00\x00\x00\x00"
_CONNECT_HEADER = 0x10
_PUBLISH_QOS1_HEADER = 0x32
_PACKET_ID = b"\x00\x01"  # mosquitto acknowledges each packet immediately, so one id is enough
_ACK_BYTES = 4  # the size of a CONNACK and of a PUBACK
_PACKETS_PER_SEND = 500


def encode_packet(header_byte, body):
    header = bytearray([header_byte])
    remaining_length = len(body)
    while remaining_length > 127:
        header.append(remaining_length & 127 | 128)
        remaining_length >>= 7
    header.append(remaining_length)
    return bytes(header) + body


def encode_publish(topic, payload):
    """Return a QoS 1 PUBLISH packet."""
    encoded_topic = topic.encode()
    body = len(encoded_topic).to_bytes(2) + encoded_topic + _PACKET_ID + payload
    return encode_packet(_PUBLISH_QOS1_HEADER, body)


class LoadGenerator:
    """A context manager. On exit, it waits until the broker has acknowledged every packet."""

    def __init__(self, broker):
        self.sent_count = 0
        self._received_bytes = 0
        self._socket = socket.create_connection((HOST, broker.port))
        self._socket.sendall(encode_packet(_CONNECT_HEADER, CONNECT_BODY))
        self._reader_thread = threading.Thread(target=self._read_acks, daemon=True)
        self._reader_thread.start()

    def _read_acks(self):
        while data := self._socket.recv(2**16):
            self._received_bytes += len(data)

    def send_packets(self, packets):
        packets = iter(packets)
        while batch := list(islice(packets, _PACKETS_PER_SEND)):
            self._socket.sendall(b"".join(batch))
            self.sent_count += len(batch)

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        with self._socket:
            if exception_type is None:
                wait_until(lambda: self._received_bytes > self.sent_count * _ACK_BYTES, timeout=300)
            self._socket.shutdown(socket.SHUT_RDWR)
            self._reader_thread.join()


def publish_burst(broker, messages):
    """Publish (topic, payload bytes) pairs, and wait until the broker has acknowledged them."""
    with LoadGenerator(broker) as generator:
        generator.send_packets(encode_publish(topic, payload) for topic, payload in messages)
