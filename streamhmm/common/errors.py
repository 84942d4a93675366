"""Exceptions for invalid user input, and safe quoting of that input in messages."""

import reprlib
from enum import StrEnum


class UserError(ValueError):
    """An error that the user can correct. The message names its location and its cause."""


class FieldError(UserError):
    """A validation error at `key_path`, relative to the section that is being validated."""

    def __init__(self, message: str, *key_path: str | int) -> None:
        super().__init__(message)
        self.key_path = key_path


class ReferencedFileError(UserError):
    """An error in a file that another file references. The message already has its location."""


class RejectReason(StrEnum):
    """Why a message was rejected: the `reason` label of `streamhmm_rejected_total`."""

    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    MALFORMED = "malformed"
    BAD_VALUE = "bad_value"
    UNKNOWN_SYMBOL = "unknown_symbol"
    NO_FEATURES = "no_features"
    BAD_STREAM_NAME = "bad_stream_name"
    STREAM_LIMIT = "stream_limit"


class MessageRejectedError(UserError):
    """A message or value cannot be converted to a reading."""

    def __init__(self, reason: RejectReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


_TRUNCATING_REPR = reprlib.Repr()
_TRUNCATING_REPR.maxstring = 120
_TRUNCATING_REPR.maxother = 120
_TRUNCATING_REPR.maxlevel = 2


def quote_value(value: object) -> str:
    """Format untrusted data for a message: truncated, with control characters escaped."""
    return _TRUNCATING_REPR.repr(value)
