"""Sparkplug B payloads. Their meaning depends on earlier ones: see `inputs/sparkplug/`."""

from typing import Any

from streamhmm.common.schema import ConfigModel
from streamhmm.inputs.decoders.base import PayloadDecoder
from streamhmm.inputs.sparkplug.schema import build_payload_class


class SparkplugOptions(ConfigModel):
    rebirth: bool = True


class SparkplugDecoder(PayloadDecoder):
    """Unlike other decoders, it returns a protobuf message, which `SessionTable` reads."""

    options_model = SparkplugOptions

    def __init__(self, options: SparkplugOptions) -> None:
        # Imported here, so that a configuration without Sparkplug does not load the library.
        from google.protobuf.message import DecodeError

        super().__init__(options)
        self._parse_payload = build_payload_class().FromString
        self._decode_error_class = DecodeError

    def parse(self, payload: bytes) -> Any:
        try:
            return self._parse_payload(payload)
        except self._decode_error_class:
            raise ValueError("invalid Sparkplug B protobuf") from None

    def may_exceed_nesting_limit(self, payload: bytes) -> bool:
        return False  # the depth of templates is checked while they are read
