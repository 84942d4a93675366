"""Parsing and formatting of durations: `200ms`, `30s`, `1h30m`, `7d`, or a number of seconds."""

import math
import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from streamhmm.common.errors import quote_value

SECONDS_PER_DAY = 86400

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": SECONDS_PER_DAY}
_COMPONENT_PATTERN = re.compile(r"(\d{1,12}(?:\.\d{1,12})?) ?(ms|min|s|m|h|d) ?")
_NUMBER_PATTERN = re.compile(r"\d+(\.\d*)?|\.\d+")
_MAX_DURATION_SECONDS = 36525 * SECONDS_PER_DAY


def parse_duration(value: object) -> object:
    """Convert a string with units to seconds. A plain number is left for pydantic to validate."""
    if isinstance(value, str) and value and not _COMPONENT_PATTERN.sub("", value):
        components = _COMPONENT_PATTERN.findall(value)
        return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in components)
    if isinstance(value, bool) or (isinstance(value, str) and not _NUMBER_PATTERN.fullmatch(value)):
        raise ValueError(
            f"{quote_value(value)} is not a duration such as 200ms, 30s, 10m, 2h or 7d"
        )
    return value


Duration = Annotated[
    float, Field(ge=0.001, le=_MAX_DURATION_SECONDS), BeforeValidator(parse_duration)
]


def format_duration(seconds: float) -> str:
    """Round `seconds` for a report, in the largest unit that gives a value of at least 2."""
    if math.isinf(seconds):
        return "infinite"
    unit = next((unit for unit in ("d", "h", "min") if seconds >= 2 * _SECONDS_PER_UNIT[unit]), "s")
    amount = seconds / _SECONDS_PER_UNIT[unit]
    return f"{amount:,.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"
