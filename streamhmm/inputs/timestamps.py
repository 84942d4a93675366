"""Device timestamps: ISO 8601 strings, or Unix time in seconds, ms, µs or ns."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

INVALID_TIMESTAMP = 0.0
"""The scheduler treats this like the time of a device whose clock was never set."""

# The magnitude identifies the unit, for dates between 1973 and 5138.
_UPPER_BOUNDS_AND_UNITS_PER_SECOND = ((1e11, 1.0), (1e14, 1e3), (1e17, 1e6), (1e20, 1e9))


class RelativeTime(float):
    """A timestamp in seconds after the message's arrival."""


def parse_timestamp(value: object, zone: ZoneInfo, arrival_time: float) -> float:
    """Return Unix seconds, or INVALID_TIMESTAMP. `zone` applies to strings without an offset."""
    if not isinstance(value, str | int | float):
        return INVALID_TIMESTAMP
    if type(value) is RelativeTime:
        return arrival_time + value
    try:
        number = float(value)
    except OverflowError:
        return INVALID_TIMESTAMP
    except ValueError:
        return _parse_iso_timestamp(str(value).strip(), zone, arrival_time)
    for upper_bound, units_per_second in _UPPER_BOUNDS_AND_UNITS_PER_SECOND:
        if 0 < number < upper_bound:
            return number / units_per_second
    return INVALID_TIMESTAMP


def parse_timestamps(values: list[object], zone: ZoneInfo, arrival_time: float) -> list[float]:
    """Return `parse_timestamp` of each value, vectorized if all are numbers in one unit."""
    if set(map(type, values)) <= {int, float}:
        numbers = np.array(values)
        for upper_bound, units_per_second in _UPPER_BOUNDS_AND_UNITS_PER_SECOND:
            if (
                numbers.dtype != object
                and upper_bound / 1e3 <= numbers.min() <= numbers.max() < upper_bound
            ):
                return list((numbers / units_per_second).tolist())
    return [parse_timestamp(value, zone, arrival_time) for value in values]


def _parse_iso_timestamp(text: str, zone: ZoneInfo, arrival_time: float) -> float:
    try:
        parsed_datetime = datetime.fromisoformat(text.upper())
        if parsed_datetime.tzinfo:
            return parsed_datetime.timestamp()
        # A local time is ambiguous when daylight saving time ends.
        candidates = [
            parsed_datetime.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)
        ]
    except (ValueError, OverflowError):
        return INVALID_TIMESTAMP
    return min(candidates, key=lambda candidate: abs(candidate - arrival_time))
