"""Splits a byte stream into packets, in bounded memory."""

from collections.abc import Iterator

import mqtt5

from streamhmm.common.limits import MAX_PAYLOAD_BYTES
from streamhmm.mqtt.protocol.codecs import Codec
from streamhmm.mqtt.protocol.fixed_header import PUBLISH, add_fixed_header, decode_fixed_header

MAX_BUFFERED_BYTES = 2 * MAX_PAYLOAD_BYTES


class PacketReader:
    """Buffers at most MAX_BUFFERED_BYTES of one packet.

    A longer PUBLISH is truncated instead of refused, because the broker would redeliver it on
    every connection. Its payload still exceeds MAX_PAYLOAD_BYTES, so the engine rejects it.
    """

    def __init__(self, codec: Codec) -> None:
        self._decode_packet = codec.decode_packet
        self._partial_packet = bytearray()
        self._missing_byte_count = 0
        """The bytes of the partial packet yet to arrive, or 0 while its header is incomplete."""

    def read_packets(self, data: bytes) -> "Iterator[mqtt5.Packet]":
        """Yield the packets that `data` completes. Raise ValueError at a malformed packet."""
        if self._missing_byte_count:
            view = self._extend_partial_packet(memoryview(data))
            if self._missing_byte_count:
                return
            yield self._decode_buffered_packet()
        else:
            view = memoryview(bytes(self._partial_packet) + data)
        self._partial_packet = bytearray()
        decode_packet = self._decode_packet
        while view:
            try:
                packet, packet_size = decode_packet(view)
            except IndexError:
                self._start_partial_packet(view)
                return
            view = view[packet_size:]
            yield packet

    def _start_partial_packet(self, data: memoryview) -> None:
        try:
            header = decode_fixed_header(data)
        except IndexError:
            self._partial_packet += data
            return
        if header.packet_size <= len(data):
            raise ValueError("a field extends past the end of its packet")
        if header.packet_size > MAX_BUFFERED_BYTES and header.packet_type != PUBLISH:
            raise ValueError(f"packet type {header.packet_type} has {header.packet_size:,} bytes")
        self._missing_byte_count = header.packet_size
        self._extend_partial_packet(data)

    def _extend_partial_packet(self, data: memoryview) -> memoryview:
        """Return the part of `data` that follows the packet."""
        byte_count = min(len(data), self._missing_byte_count)
        free_byte_count = MAX_BUFFERED_BYTES - len(self._partial_packet)
        self._partial_packet += data[: min(byte_count, free_byte_count)]
        self._missing_byte_count -= byte_count
        return data[byte_count:]

    def _decode_buffered_packet(self) -> "mqtt5.Packet":
        data = memoryview(bytes(self._partial_packet))
        header = decode_fixed_header(data)
        is_truncated = header.packet_size > len(data)
        if is_truncated:
            body = bytes(data[header.header_size :])
            data = memoryview(add_fixed_header(PUBLISH, header.flags, body))
        try:
            packet, _ = self._decode_packet(data)
        except IndexError:
            raise ValueError("a field extends past the end of its packet") from None
        if is_truncated:
            assert isinstance(packet, mqtt5.PublishPacket)
            if len(packet.payload) <= MAX_PAYLOAD_BYTES:
                raise ValueError("the properties of a PUBLISH are too large")
        return packet
