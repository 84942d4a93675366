"""Availability payloads, which are JSON or plain text whatever the input's `format` is."""

from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.hmm.features import normalize_value
from streamhmm.inputs.decoders.base import quote_payload
from streamhmm.inputs.decoders.json import JsonDecoder

_ONLINE_VALUES = ("online", "available", "connected", "up", "ready", "true", "on", 1.0)
_OFFLINE_VALUES = ("offline", "unavailable", "disconnected", "down", "lost", "false", "off", 0.0)
_IS_ONLINE_BY_VALUE = dict.fromkeys(_ONLINE_VALUES, True) | dict.fromkeys(_OFFLINE_VALUES, False)
_STATUS_KEYS = ("state", "status", "online")
_DECODER = JsonDecoder(options=None)


def decode_availability(payload: bytes) -> bool | None:
    """Return whether the device is online, or raise MessageRejectedError.

    An empty payload only clears a retained message, and returns None.
    """
    value = _DECODER.decode(payload, allow_plain_text=True)
    if isinstance(value, dict):
        value = next((value[key] for key in _STATUS_KEYS if key in value), value)
    if value == "":
        return None
    # `normalize_value` maps "unavailable" to NaN, so the string itself is looked up first.
    is_online = _IS_ONLINE_BY_VALUE.get(value.casefold()) if isinstance(value, str) else None
    if is_online is None:
        is_online = _IS_ONLINE_BY_VALUE.get(normalize_value(value))
    if is_online is None:
        raise MessageRejectedError(
            RejectReason.BAD_VALUE,
            f"the availability payload {quote_payload(payload)} is neither online nor offline",
        )
    return is_online
