"""One codec for each protocol version. Both use the packet classes of the `mqtt5` library."""

from collections.abc import Callable
from operator import methodcaller
from typing import NamedTuple

import mqtt5

from streamhmm.mqtt.errors import FIRST_ERROR_CODE, describe_reason_code
from streamhmm.mqtt.protocol import fixed_header, mqtt311


class Codec(NamedTuple):
    encode_packet: "Callable[[mqtt5.Packet], bytes]"
    decode_packet: "Callable[[memoryview], tuple[mqtt5.Packet, int]]"
    """Returns the first packet and its size. Raises IndexError if the packet is incomplete, and
    ValueError if it is malformed."""


def _decode_mqtt5_packet(data: memoryview) -> "tuple[mqtt5.Packet, int]":
    try:
        return mqtt5.read(data)
    except ValueError:
        header = fixed_header.decode_fixed_header(data)
        body = data[header.header_size : header.packet_size]
        if packet := _decode_nonstandard_refusal(header.packet_type, body):
            return packet, header.packet_size
        raise
    except BaseException as error:
        # The library panics on invalid UTF-8, and the exception's class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise ValueError("a string is not valid UTF-8") from None
        raise


def _decode_nonstandard_refusal(packet_type: int, body: memoryview) -> "mqtt5.Packet | None":
    """Decode the refusals that brokers send although MQTT 5 does not define them."""
    if packet_type == fixed_header.CONNACK and len(body) == 2:  # from an MQTT 3.1.1 broker
        return mqtt5.ConnAckPacket(reason_code=mqtt5.ConnAckReasonCode.UNSUPPORTED_PROTOCOL_VERSION)
    if packet_type == fixed_header.PUBACK and len(body) > 2 and body[2] >= FIRST_ERROR_CODE:
        # mosquitto's `message_size_limit` uses a reason code of DISCONNECT.
        return mqtt5.PubAckPacket(
            int.from_bytes(body[:2]),
            reason_code=mqtt5.PubAckReasonCode.UNSPECIFIED_ERROR,
            reason_str=describe_reason_code(body[2]),
        )
    return None


CODECS = {
    "5": Codec(encode_packet=methodcaller("write"), decode_packet=_decode_mqtt5_packet),
    "3.1.1": Codec(encode_packet=mqtt311.encode_packet, decode_packet=mqtt311.decode_packet),
}
