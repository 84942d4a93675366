"""The interface of a payload format, and the limits that apply to every format."""

from abc import ABC, abstractmethod
from itertools import islice
from typing import Any, ClassVar, final

from streamhmm.common.errors import MessageRejectedError, RejectReason, UserError, quote_value
from streamhmm.common.limits import MAX_NESTING, MAX_PAYLOAD_BYTES
from streamhmm.common.nesting import iter_nesting_levels
from streamhmm.common.schema import ConfigModel
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.json_path import JsonPath

_MAX_QUOTED_BYTES = 100


class PayloadDecoder(ABC):
    """Converts payloads to documents: dicts with string keys, lists, and JSON's scalar types.

    Floats must be finite; None is a missing value. A subclass must implement `parse`, and the
    other members have defaults. Each input creates an instance and calls `decode`, which enforces
    the limits on size and nesting.
    """

    options_model: ClassVar[type[ConfigModel]] = ConfigModel
    """Declares the keys that this format adds to an input, beside `format`."""

    document_prefixes: ClassVar[tuple[bytes, ...]] = (b"",)
    """Where an input accepts a single value, a payload with none of these is plain text."""

    min_bytes_per_level: ClassVar[int] = 0
    """A lower bound on the size of one nesting level, so that short payloads need no check."""

    limits_nesting: ClassVar[bool] = False
    """Whether `parse` never returns a document that is nested deeper than MAX_NESTING."""

    samples_path: ClassVar[JsonPath | None] = None
    """Where a document has its list of samples, if the format fixes that, in place of `samples`."""

    merges_samples: ClassVar[bool] = False
    """Whether samples of the same time may each hold some of the signals."""

    def __init__(self, options: Any) -> None:
        self.options = options
        """An instance of `options_model`."""
        self.discards = DiscardLog()
        """The parts of a payload that `parse` left out. The input's reader adds its own."""
        self._max_shallow_bytes = self.min_bytes_per_level * MAX_NESTING
        if self.limits_nesting:
            self._max_shallow_bytes = MAX_PAYLOAD_BYTES

    @abstractmethod
    def parse(self, payload: bytes, /) -> Any:
        """Return the document in `payload`. Raise ValueError if it is malformed."""

    def parse_rejected(self, payload: bytes, error: ValueError) -> Any:
        """Parse a payload that `parse` rejected because of single values, or raise `error`."""
        raise error

    def may_exceed_nesting_limit(self, payload: bytes) -> bool:
        """Return False only if `payload` cannot exceed MAX_NESTING. That skips the traversal."""
        return True

    def encode(self, document: Any) -> bytes:
        """Return the payload for `document`. Only `simulate` and `demo` need this."""
        raise UserError(f"cannot simulate this `format`: {type(self).__name__} has no encoder")

    @final
    def decode(self, payload: bytes, allow_plain_text: bool = False) -> Any:
        """Return the document in `payload`, or raise MessageRejectedError."""
        size = len(payload)
        if size > MAX_PAYLOAD_BYTES:
            raise MessageRejectedError(
                RejectReason.TOO_LARGE,
                f"the payload is larger than the limit of {MAX_PAYLOAD_BYTES >> 20} MiB",
            )
        try:
            if allow_plain_text and not payload.lstrip().startswith(self.document_prefixes):
                return payload.decode("utf-8-sig").strip()
            try:
                document = self.parse(payload)
            except ValueError as error:
                document = self.parse_rejected(payload, error)
        except MessageRejectedError:
            raise
        except RecursionError:
            raise _make_nesting_error() from None
        except UnicodeDecodeError:
            description = f"the payload {quote_value(payload[:40])} is not UTF-8 text"
            raise MessageRejectedError(RejectReason.MALFORMED, description) from None
        except ValueError as error:
            description = f"{error}, in the payload {quote_payload(payload)}"
            raise MessageRejectedError(RejectReason.MALFORMED, description) from None
        if (
            size > self._max_shallow_bytes
            and self.may_exceed_nesting_limit(payload)
            and any(islice(iter_nesting_levels(document), MAX_NESTING, None))
        ):
            raise _make_nesting_error()
        return document


def quote_payload(payload: bytes) -> str:
    """Format the start of `payload` for an error message."""
    return quote_value(payload[:_MAX_QUOTED_BYTES].decode(errors="replace"))


def _make_nesting_error() -> MessageRejectedError:
    return MessageRejectedError(
        RejectReason.TOO_DEEP,
        f"the payload is nested deeper than the limit of {MAX_NESTING} levels",
    )
