"""Sparkplug payloads, encoded by the specification and without the product's schema."""

import struct

from tests.support.configs import make_config, make_model

INT8 = 1
INT16 = 2
INT32 = 3
INT64 = 4
UINT32 = 7
UINT64 = 8
FLOAT = 9
STRING = 12
TEMPLATE = 19

AMPS_ALIAS = 1
TEMP_ALIAS = 2
SPARKPLUG_INPUT = {"preset": "sparkplug", "fields": {"amps": "Motor/Amps", "temp": "Temp"}}


def make_sparkplug_config(inputs=(SPARKPLUG_INPUT,), **pipeline_overrides):
    emissions = {
        "amps": {"type": "gaussian", "mean": [1, 10], "sd": [1.5, 1.5]},
        "temp": {"type": "gaussian", "mean": [20, 20], "sd": [30, 30]},
    }
    model = make_model(emissions=emissions)
    return make_config(model=model, inputs=list(inputs), **pipeline_overrides)


def encode_varint(number):
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def encode_field(field_number, value):
    """The wire type follows from the type of `value`. None is omitted."""
    if value is None:
        return b""
    if isinstance(value, float):
        return encode_varint(field_number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return encode_varint(field_number << 3) + encode_varint(value)
    data = value.encode() if isinstance(value, str) else value
    return encode_varint(field_number << 3 | 2) + encode_varint(len(data)) + data


def encode_metric(
    key, value, datatype=None, alias=None, quality=None, is_historical=None, timestamp=None
):
    """`key` is a name or an alias. A list is a template's members, and None is a null value."""
    name = key if isinstance(key, str) else None
    encoded = encode_field(1, name) + encode_field(2, alias if name else key)
    encoded += encode_field(3, timestamp) + encode_field(4, datatype)
    encoded += encode_field(5, is_historical)
    if quality is not None:
        quality_value = encode_field(1, INT32) + encode_field(3, quality)
        encoded += encode_field(9, encode_field(1, "Quality") + encode_field(2, quality_value))
    if value is None:
        return encoded + encode_field(7, True)
    if isinstance(value, list):
        return encoded + encode_field(18, encode_payload(*value))
    is_long = datatype in (INT64, UINT64)
    field_numbers = {int: 11 if is_long else 10, float: 12, bool: 14, str: 15}
    return encoded + encode_field(field_numbers[type(value)], value)


def encode_payload(*metrics, seq=None, timestamp=None):
    encoded_metrics = b"".join(encode_field(2, metric) for metric in metrics)
    return encode_field(1, timestamp) + encoded_metrics + encode_field(3, seq)


class EdgeNode:
    """Each method returns the topic and the payload of the node's next message."""

    def __init__(self, name="edge", bd_seq=7):
        self.name = name
        self.bd_seq = bd_seq
        self.seq = 0
        self._timestamp = 1_773_042_000_000

    def make_message(self, message_type, device, *metrics):
        self._timestamp += 1
        payload = encode_payload(*metrics, seq=self.seq, timestamp=self._timestamp)
        self.seq = (self.seq + 1) % 256
        return f"spBv1.0/plant/{message_type}/{self.name}/{device}".removesuffix("/"), payload

    def make_node_birth(self, *metrics):
        self.seq = 0
        return self.make_message("NBIRTH", "", encode_metric("bdSeq", self.bd_seq, INT64), *metrics)

    def make_node_death(self, bd_seq):
        payload = encode_payload(encode_metric("bdSeq", bd_seq, INT64))
        return f"spBv1.0/plant/NDEATH/{self.name}", payload

    def make_device_birth(self, device="pump", amps=1.0):
        amps_metric = encode_metric("Motor/Amps", amps, FLOAT, alias=AMPS_ALIAS)
        temp_metric = encode_metric("Temp", 20, INT32, alias=TEMP_ALIAS)
        return self.make_message("DBIRTH", device, amps_metric, temp_metric)

    def make_data(self, value, device="pump", alias=AMPS_ALIAS, **metric_options):
        return self.make_message("DDATA", device, encode_metric(alias, value, **metric_options))
