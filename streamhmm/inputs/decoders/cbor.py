"""CBOR (RFC 8949)."""

from io import BytesIO
from typing import Any

import cbor2

from streamhmm.inputs.decoders.base import PayloadDecoder
from streamhmm.inputs.decoders.documents import convert_to_document

# Big numbers, big floats, string references, fractions, regular expressions, MIME messages and
# sets. Decoding one may take time or memory out of proportion to its size.
_UNSUPPORTED_TAGS = (2, 3, 5, 25, 30, 35, 36, 256, 258)
_SEMANTIC_DECODERS = dict.fromkeys(_UNSUPPORTED_TAGS, lambda _value, _immutable: "a tagged value")


class CborDecoder(PayloadDecoder):
    limits_nesting = True

    def parse(self, payload: bytes) -> Any:
        stream = BytesIO(payload)
        try:
            value = cbor2.load(stream, semantic_decoders=_SEMANTIC_DECODERS, value_sharing=False)
        except cbor2.CBORDecodeError as error:
            if "nesting depth" in str(error):
                raise RecursionError from None
            raise ValueError(f"invalid CBOR: {error}") from None
        # Without this check, the text 21.5 would be read as -19, the value of its first byte.
        if stream.tell() < len(payload):
            raise ValueError(f"invalid CBOR: the value ends at byte {stream.tell()}")
        return convert_to_document(value)

    def encode(self, document: Any) -> bytes:
        return cbor2.dumps(document)
