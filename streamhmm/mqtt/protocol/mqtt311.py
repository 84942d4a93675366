"""MQTT 3.1.1 encoding for the packet classes of `mqtt5`. Fields that 3.1.1 lacks are omitted."""

import mqtt5
from mqtt5 import ConnAckReasonCode, QoS

from streamhmm.mqtt.protocol import fixed_header
from streamhmm.mqtt.protocol.fixed_header import add_fixed_header, decode_fixed_header

_PROTOCOL_NAME_AND_LEVEL = b"\x00\x04MQTT\x04"
_REQUEST_FLAGS = 0b0010
_RETAIN_FLAG = 0b0001
_QOS_1_FLAG = 0b0010
_QOS_2_FLAG = 0b0100
_DUP_FLAG = 0b1000
_CONNACK_REASON_CODES = {
    0: ConnAckReasonCode.SUCCESS,
    1: ConnAckReasonCode.UNSUPPORTED_PROTOCOL_VERSION,
    2: ConnAckReasonCode.CLIENT_ID_NOT_VALID,
    3: ConnAckReasonCode.SERVER_UNAVAILABLE,
    4: ConnAckReasonCode.BAD_USER_NAME_OR_PASSWORD,
    5: ConnAckReasonCode.NOT_AUTHORIZED,
}
_SUBACK_REASON_CODES = {
    0x00: mqtt5.SubAckReasonCode.GRANTED_QOS_AT_MOST_ONCE,
    0x01: mqtt5.SubAckReasonCode.GRANTED_QOS_AT_LEAST_ONCE,
    0x02: mqtt5.SubAckReasonCode.GRANTED_QOS_EXACTLY_ONCE,
    0x80: mqtt5.SubAckReasonCode.UNSPECIFIED_ERROR,
}


def encode_packet(packet: "mqtt5.Packet") -> bytes:
    match packet:
        case mqtt5.PublishPacket():
            packet_id = packet.packet_id.to_bytes(2) if packet.packet_id else b""
            body = _encode_string(packet.topic) + packet_id + packet.payload
            return add_fixed_header(
                fixed_header.PUBLISH, packet.qos.value << 1 | packet.retain, body
            )
        case mqtt5.PubAckPacket():
            return add_fixed_header(fixed_header.PUBACK, 0, packet.packet_id.to_bytes(2))
        case mqtt5.ConnectPacket():
            return _encode_connect(packet)
        case mqtt5.SubscribePacket():
            body = packet.packet_id.to_bytes(2)
            for topic_filter in packet.topic_filters:
                body += _encode_string(topic_filter.pattern) + bytes([topic_filter.max_qos.value])
            return add_fixed_header(fixed_header.SUBSCRIBE, _REQUEST_FLAGS, body)
        case mqtt5.UnsubscribePacket():
            body = packet.packet_id.to_bytes(2) + b"".join(map(_encode_string, packet.patterns))
            return add_fixed_header(fixed_header.UNSUBSCRIBE, _REQUEST_FLAGS, body)
        case mqtt5.PingReqPacket() | mqtt5.DisconnectPacket():
            return packet.write()  # without a reason code, both versions have the same encoding
    raise TypeError(f"a client does not send {type(packet).__name__}")


def _encode_connect(packet: mqtt5.ConnectPacket) -> bytes:
    flags = packet.clean_start << 1
    payload = _encode_string(packet.client_id)
    if will := packet.will:
        flags |= 1 << 2 | will.qos.value << 3 | will.retain << 5
        payload += _encode_string(will.topic) + _encode_binary(will.payload or b"")
    # MQTT 3.1.1 allows a password only after a username.
    if packet.username is not None or packet.password is not None:
        flags |= 1 << 7
        payload += _encode_string(packet.username or "")
    if packet.password is not None:
        flags |= 1 << 6
        payload += _encode_binary(packet.password)
    body = _PROTOCOL_NAME_AND_LEVEL + bytes([flags]) + packet.keep_alive.to_bytes(2) + payload
    return add_fixed_header(fixed_header.CONNECT, 0, body)


def _encode_string(text: str) -> bytes:
    return _encode_binary(text.encode())


def _encode_binary(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def decode_packet(data: memoryview) -> "tuple[mqtt5.Packet, int]":
    header = decode_fixed_header(data)
    if len(data) < header.packet_size:
        raise IndexError("the packet is incomplete")
    body = bytes(data[header.header_size : header.packet_size])
    if header.packet_type == fixed_header.PUBLISH:
        return _decode_publish(header.flags, body), header.packet_size
    if header.flags:
        raise ValueError(f"packet type {header.packet_type} has the flags {header.flags:#x}")
    return _decode_response(header.packet_type, body), header.packet_size


def _decode_publish(flags: int, body: bytes) -> mqtt5.PublishPacket:
    if flags & _QOS_2_FLAG:
        raise ValueError("a PUBLISH has a QoS above 1")
    has_packet_id = flags & _QOS_1_FLAG
    topic_end = 2 + int.from_bytes(body[:2])
    payload_start = topic_end + 2 if has_packet_id else topic_end
    if payload_start > len(body):
        raise ValueError("a PUBLISH ends before its payload")
    return mqtt5.PublishPacket(
        body[2:topic_end].decode(),
        body[payload_start:],
        qos=QoS.AT_LEAST_ONCE if has_packet_id else QoS.AT_MOST_ONCE,
        retain=bool(flags & _RETAIN_FLAG),
        packet_id=int.from_bytes(body[topic_end:payload_start]) if has_packet_id else None,
        duplicate=bool(has_packet_id and flags & _DUP_FLAG),
    )


def _decode_response(packet_type: int, body: bytes) -> "mqtt5.Packet":
    packet_id = int.from_bytes(body[:2])
    match packet_type:
        case fixed_header.PUBACK if len(body) == 2:
            return mqtt5.PubAckPacket(packet_id)
        case fixed_header.CONNACK if len(body) == 2 and body[1] in _CONNACK_REASON_CODES:
            return mqtt5.ConnAckPacket(
                session_present=bool(body[0] & 1), reason_code=_CONNACK_REASON_CODES[body[1]]
            )
        case fixed_header.SUBACK if len(body) > 2 and set(body[2:]) <= set(_SUBACK_REASON_CODES):
            return mqtt5.SubAckPacket(packet_id, [_SUBACK_REASON_CODES[code] for code in body[2:]])
        case fixed_header.UNSUBACK if len(body) == 2:
            return mqtt5.UnsubAckPacket(packet_id, [mqtt5.UnsubAckReasonCode.SUCCESS])
        case fixed_header.PINGRESP if not body:
            return mqtt5.PingRespPacket()
    raise ValueError(f"packet type {packet_type} with a body of {len(body):,} bytes is invalid")
