"""Payload formats. To add one, write a module with a PayloadDecoder and list it in DECODERS."""

from streamhmm.inputs.decoders.base import PayloadDecoder
from streamhmm.inputs.decoders.cbor import CborDecoder
from streamhmm.inputs.decoders.csv import CsvDecoder
from streamhmm.inputs.decoders.influx import InfluxDecoder
from streamhmm.inputs.decoders.json import JsonDecoder
from streamhmm.inputs.decoders.msgpack import MessagePackDecoder
from streamhmm.inputs.decoders.senml import SenmlDecoder
from streamhmm.inputs.decoders.sparkplug import SparkplugDecoder

DEFAULT_FORMAT = "json"

DECODERS: dict[str, type[PayloadDecoder]] = {
    "json": JsonDecoder,
    "sparkplug": SparkplugDecoder,
    "cbor": CborDecoder,
    "msgpack": MessagePackDecoder,
    "csv": CsvDecoder,
    "influx": InfluxDecoder,
    "senml": SenmlDecoder,
}
"""Decoder classes by the value of an input's `format` key."""
