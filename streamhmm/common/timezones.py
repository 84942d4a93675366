"""Time zone lookup, and conversion of Unix time to local time."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import UserError, quote_value

# A zone's UTC offset changes only at multiples of 15 minutes, so one lookup covers an interval.
_OFFSET_INTERVAL_SECONDS = 900
_HOUR_SECONDS = 3600


def load_zone(name: str) -> ZoneInfo:
    """Return the IANA time zone called `name`, or raise UserError."""
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise UserError(f"{quote_value(name)} is not a time zone such as Europe/Berlin") from None


def add_utc_offsets(timestamps: FloatArray, zone: ZoneInfo | None) -> FloatArray:
    """Convert Unix `timestamps` to local seconds since 1970. None selects the system's zone."""
    interval_starts, interval_indices = np.unique(
        timestamps // _OFFSET_INTERVAL_SECONDS * _OFFSET_INTERVAL_SECONDS, return_inverse=True
    )
    offsets = [
        datetime.fromtimestamp(start, UTC).astimezone(zone).utcoffset()
        for start in interval_starts.tolist()
    ]
    offset_seconds = np.array([offset.total_seconds() if offset else 0 for offset in offsets])
    local_seconds: FloatArray = timestamps + offset_seconds[interval_indices]
    return local_seconds


def subtract_utc_offsets(local_seconds: FloatArray, zone: ZoneInfo | None) -> FloatArray:
    """Convert local seconds since 1970 to Unix time. None selects the system's zone.

    A time in a repeated hour is its second occurrence if the clock went back within that hour.
    """
    steps = np.diff(local_seconds, prepend=local_seconds[0])
    is_setback = (steps >= -_HOUR_SECONDS) & (steps < 0)
    setback_indices = np.maximum.accumulate(np.where(is_setback, np.arange(len(steps)), -1))
    seconds_since_setback = np.abs(local_seconds - local_seconds[setback_indices])
    is_repeated = (setback_indices >= 0) & (seconds_since_setback < _HOUR_SECONDS)
    timestamps = local_seconds.copy()
    for fold in (0, 1):
        rows = np.flatnonzero(is_repeated == fold)
        interval_starts, interval_indices = np.unique(
            local_seconds[rows] // _OFFSET_INTERVAL_SECONDS * _OFFSET_INTERVAL_SECONDS,
            return_inverse=True,
        )
        offsets = [
            start - datetime.fromtimestamp(start, UTC).replace(tzinfo=zone, fold=fold).timestamp()
            for start in interval_starts.tolist()
        ]
        timestamps[rows] -= np.array(offsets)[interval_indices]
    return timestamps
