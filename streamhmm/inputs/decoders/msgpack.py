"""MessagePack."""

from typing import Any

import msgspec

from streamhmm.inputs.decoders.base import PayloadDecoder
from streamhmm.inputs.decoders.documents import convert_to_document

_decode = msgspec.msgpack.Decoder().decode


class MessagePackDecoder(PayloadDecoder):
    limits_nesting = True

    def parse(self, payload: bytes) -> Any:
        try:
            return convert_to_document(_decode(payload))
        except (TypeError, OverflowError) as error:  # an unhashable key, or an invalid timestamp
            raise ValueError(f"invalid MessagePack: {error}") from None

    def encode(self, document: Any) -> bytes:
        return msgspec.msgpack.encode(document)
