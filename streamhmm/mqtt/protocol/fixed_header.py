"""The fixed header, which starts every packet in both protocol versions."""

from typing import NamedTuple

CONNECT = 1
CONNACK = 2
PUBLISH = 3
PUBACK = 4
SUBSCRIBE = 8
SUBACK = 9
UNSUBSCRIBE = 10
UNSUBACK = 11
PINGRESP = 13

_MAX_HEADER_BYTES = 5


class FixedHeader(NamedTuple):
    packet_type: int
    flags: int
    header_size: int
    packet_size: int
    """Includes `header_size`."""


def decode_fixed_header(data: memoryview) -> FixedHeader:
    """Raise IndexError if `data` ends inside the header."""
    body_size = 0
    for index in range(1, _MAX_HEADER_BYTES):
        length_byte = data[index]
        body_size |= (length_byte & 0x7F) << 7 * (index - 1)
        if length_byte < 0x80:
            return FixedHeader(
                packet_type=data[0] >> 4,
                flags=data[0] & 0x0F,
                header_size=index + 1,
                packet_size=index + 1 + body_size,
            )
    raise ValueError("the remaining length has more than 4 bytes")


def add_fixed_header(packet_type: int, flags: int, body: bytes) -> bytes:
    header = [packet_type << 4 | flags]
    length = len(body)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return bytes(header) + body
