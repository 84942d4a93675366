"""Compiled: recognizing samples that a device stored during a gap, and forwards afterwards.

A clock that is set back can land in a gap too. Its samples replace the current ones,
whereas stored samples start where the gap starts, or arrive between the current ones.
"""

from streamhmm.common.arrays import Record
from streamhmm.common.jit import internal_kernel

_GAP_INTERVAL_COUNT = 2.5
"""An interval of more than this many usual intervals is a gap."""
_GROWTH_PER_GAP = 1.1
"""Lets the usual interval follow a device that has slowed down, but not a single gap."""
_RELATIVE_JITTER = 0.25
_MAX_UPLOAD_PAUSE_SECONDS = 60.0


@internal_kernel
def track_gap(gap: Record, clock: Record, message: Record, sample_time: float) -> None:
    """Record the interval before a current sample if it is a gap."""
    interval = sample_time - clock.last_sample_time
    if interval <= 0:
        return
    if gap.usual_interval == 0:
        gap.usual_interval = interval
    # The interval is also long if the clock was set forward, but then the arrivals have no gap.
    was_silent = message.arrival_time - clock.last_arrival_time >= interval / 2
    if was_silent and interval > _GAP_INTERVAL_COUNT * gap.usual_interval:
        # An unstable link causes a series of gaps, whose samples are forwarded together.
        is_adjacent = clock.last_sample_time - gap.end_time <= gap.end_time - gap.start_time
        if not (is_adjacent and gap.start_time < clock.last_sample_time):
            gap.start_time = clock.last_sample_time
        gap.end_time = sample_time
        gap.last_late_time = clock.last_sample_time
        gap.input_index = message.input_index
        gap.usual_interval *= _GROWTH_PER_GAP
    else:
        gap.usual_interval = min(interval, _GAP_INTERVAL_COUNT * gap.usual_interval)


@internal_kernel
def classify_late_sample(gap: Record, clock: Record, message: Record, sample_time: float) -> bool:
    """Return whether the sample at `sample_time` is late history, and if so, record it."""
    is_in_gap = gap.start_time <= sample_time <= gap.end_time
    is_behind = sample_time < clock.last_sample_time
    if not (is_in_gap and is_behind and message.input_index == gap.input_index):
        return False

    gap_seconds = _GAP_INTERVAL_COUNT * gap.usual_interval
    seconds_since_current = message.arrival_time - clock.last_arrival_time
    seconds_since_late = message.arrival_time - gap.last_late_arrival_time
    advance = sample_time - gap.last_late_time
    if seconds_since_late <= max(gap_seconds, _MAX_UPLOAD_PAUSE_SECONDS):
        runs_in_real_time = abs(advance - seconds_since_late) < _RELATIVE_JITTER * advance
        is_reset = runs_in_real_time and seconds_since_current > gap_seconds
    else:
        continues_history = 0 <= advance <= gap_seconds
        starts_history = sample_time - gap.start_time <= gap_seconds
        is_current_due = seconds_since_current >= (1 - _RELATIVE_JITTER) * gap.usual_interval
        is_reset = is_current_due and not (continues_history or starts_history)
    if is_reset:
        gap.start_time = 0.0
        gap.end_time = 0.0
        return False
    gap.last_late_time = sample_time
    gap.last_late_arrival_time = message.arrival_time
    return True
