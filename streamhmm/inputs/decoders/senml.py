"""SenML (RFC 8428) in JSON: a list of records, whose base fields apply to the later ones too."""

import math
from typing import Any

from streamhmm.inputs.decoders.json import JsonDecoder
from streamhmm.inputs.timestamps import RelativeTime

_MIN_ABSOLUTE_TIME = 2**28
_BASE_LABELS = {"bn", "bt", "bu", "bv", "bs"}


class SenmlDecoder(JsonDecoder):
    """Resolves the records. Each gets `bn`, a time in `t`, and its value of any type in `v`."""

    def parse(self, payload: bytes) -> Any:  # type: ignore[override]
        return _resolve_records(JsonDecoder.parse(payload))

    def parse_rejected(self, payload: bytes, error: ValueError) -> Any:
        return _resolve_records(super().parse_rejected(payload, error))


def _resolve_records(records: Any) -> list[dict[str, Any]]:
    if type(records) is not list:
        raise ValueError("SenML must be a list of records")
    base: dict[str, Any] = {}
    for record in records:
        if type(record) is not dict:
            raise ValueError("a SenML record must be an object")
        for label in record:
            if label in _BASE_LABELS:
                base[label] = record[label]
            elif label.endswith("_"):
                raise ValueError("a SenML label that ends in _ requires an unsupported extension")
        if "bn" in base:
            record["bn"] = base["bn"]
        if "bu" in base:
            record.setdefault("u", base["bu"])
        if "v" in record:
            if "bv" in base:
                record["v"] = _add_numbers(base["bv"], record["v"])
        elif "vb" in record or "vs" in record:
            record["v"] = record.get("vb", record.get("vs"))
        if "s" in record and "bs" in base:
            record["s"] = _add_numbers(base["bs"], record["s"])
        time = _add_numbers(base.get("bt", 0), record.get("t", 0))
        is_relative = type(time) is float and time < _MIN_ABSOLUTE_TIME
        record["t"] = RelativeTime(time) if is_relative else time
    return records


def _add_numbers(base_value: Any, value: Any) -> Any:
    """Return the sum, or a string that the field which reads it will reject."""
    try:
        total = float(base_value) + float(value)
    except (TypeError, ValueError, OverflowError):
        return "not a number"
    return total if math.isfinite(total) else str(total)
