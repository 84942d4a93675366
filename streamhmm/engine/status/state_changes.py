"""The kernel that detects a change of the most probable state and counts the time in each."""

from streamhmm.common.arrays import Record
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.status.dtypes import ANNOUNCE_STREAM, STATE_CHANGED, StatusArrays


@internal_kernel
def update_state(event: Record, state: int, arrays: StatusArrays, update: Record) -> int:
    """Apply a step whose most probable state is `state`, and return its action flags."""
    status = arrays.statuses[event.slot]
    previous_state = status.state_number - 1
    if previous_state >= 0:
        state_seconds = arrays.state_seconds[event.slot]
        unknown_state = len(state_seconds) - 1
        state_seconds[previous_state] += event.interval - event.unobserved_seconds
        state_seconds[unknown_state] += event.unobserved_seconds
    status.dwell_seconds += event.interval
    if state == previous_state:
        return 0

    update.previous_state = previous_state
    update.previous_dwell_seconds = status.dwell_seconds
    status.state_number = state + 1
    status.state_entry_time = event.time
    status.dwell_seconds = 0.0
    if previous_state < 0:
        return ANNOUNCE_STREAM
    arrays.transition_counts[event.slot, state] += 1
    return STATE_CHANGED
