"""The default format: a JSON document, or a single value in plain text such as `21.7` or `ON`."""

import re
from typing import Any

import msgspec

from streamhmm.common.limits import MAX_NESTING
from streamhmm.inputs.decoders.base import PayloadDecoder

_SIBLING_BOUNDARIES = (b"},{", b"}, {", b"],[", b"], [")
_STRING_OR_NON_FINITE_PATTERN = re.compile(
    rb'"(?:[^"\\]|\\.)*+"?|(-?(?:nan|inf(?:inity)?))', re.IGNORECASE | re.DOTALL
)
# A float that overflows, such as 1e999, is valid as a string.
_decode_floats_as_strings = msgspec.json.Decoder(float_hook=str).decode


class JsonDecoder(PayloadDecoder):
    document_prefixes = (b'"', b"{", b"[")
    min_bytes_per_level = 2

    # Assigned directly, because a wrapper method would add a Python call per message.
    parse = staticmethod(msgspec.json.Decoder().decode)

    def parse_rejected(self, payload: bytes, error: ValueError) -> Any:
        """Many devices write a failed measurement as NaN or Infinity, which JSON does not allow."""
        return _decode_floats_as_strings(_STRING_OR_NON_FINITE_PATTERN.sub(_quote_token, payload))

    def may_exceed_nesting_limit(self, payload: bytes) -> bool:
        # Each level needs an opening bracket that does not follow a sibling's closing bracket.
        bracket_count = payload.count(b"{") + payload.count(b"[")
        if bracket_count <= MAX_NESTING:
            return False
        return bracket_count - sum(map(payload.count, _SIBLING_BOUNDARIES)) > MAX_NESTING

    def encode(self, document: Any) -> bytes:
        return document.encode() if isinstance(document, str) else msgspec.json.encode(document)


def _quote_token(match: re.Match[bytes]) -> bytes:
    return b'"%s"' % match[1] if match[1] else match[0]
