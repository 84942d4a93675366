"""The base class of text formats that have one sample per line."""

from abc import abstractmethod
from typing import Any

from streamhmm.common.errors import MessageRejectedError, RejectReason, quote_value
from streamhmm.common.limits import MAX_SAMPLES
from streamhmm.inputs.decoders.base import PayloadDecoder

_LINES_KEY = "\n"
"""No line can contain this key."""


class LineDecoder(PayloadDecoder):
    """The document of one line is an object. Several lines are a list under `samples_path`."""

    limits_nesting = True
    samples_path = (_LINES_KEY,)

    @abstractmethod
    def parse_line(self, line: str) -> dict[str, Any] | None:
        """Return None for a line without data. Raise ValueError if it is malformed."""

    @abstractmethod
    def encode_line(self, sample: dict[str, Any]) -> str: ...

    def parse(self, payload: bytes) -> Any:
        text = payload.decode().removeprefix("\ufeff").strip("\r\n")
        if "\n" not in text:
            return self.parse_line(text) or {}
        lines = text.split("\n", MAX_SAMPLES)
        if len(lines) > MAX_SAMPLES:
            description = f"the payload has more than the limit of {MAX_SAMPLES:,} lines"
            raise MessageRejectedError(RejectReason.TOO_LARGE, description)
        samples = []
        for line in lines:
            try:
                sample = self.parse_line(line.removesuffix("\r"))
            except ValueError as error:
                description = f"{error}, in the line {quote_value(line)}"
                self.discards.add_rejection(
                    MessageRejectedError(RejectReason.MALFORMED, description)
                )
                continue
            if sample:
                samples.append(sample)
        return {_LINES_KEY: samples}

    def encode(self, document: Any) -> bytes:
        return self.encode_line(document).encode()
