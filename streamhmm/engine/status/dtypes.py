"""The arrays that the status kernels read and write, for K states, A alerts and D features."""

from typing import NamedTuple

from streamhmm.common.arrays import FloatArray, IntArray, RecordArray, make_record_dtype

# Action flags: what must be published for a scheduler event.
PUBLISH_POSTERIOR = 1 << 0
ANNOUNCE_STREAM = 1 << 1
STATE_CHANGED = 1 << 2
ALERT_CHANGED = 1 << 3
STALENESS_CHANGED = 1 << 4
MISFIT_CHANGED = 1 << 5
STATE_MESSAGE_MASK = (
    ANNOUNCE_STREAM | STATE_CHANGED | ALERT_CHANGED | STALENESS_CHANGED | MISFIT_CHANGED
)
"""The flags that require a new retained `state` message."""

TIME_TOLERANCE_SECONDS = 1e-4
"""Covers the rounding error of a sum of differences between Unix timestamps."""

STATUS_DTYPE = make_record_dtype(
    state_number=int,  # the index of the most probable state plus 1, or 0 before the first step
    step=int,
    step_time=float,
    state_entry_time=float,
    dwell_seconds=float,  # in the current state
    surprise=float,
    seconds_since_publish=float,
    has_published=bool,
    is_stale=bool,
    is_misfit=bool,
)

# Measures how long a condition has been true without interruption.
TIMER_DTYPE = make_record_dtype(is_running=bool, elapsed_seconds=float)

ALERT_DTYPE = make_record_dtype(
    is_firing=bool,
    is_armed=bool,  # the `after` precondition has been met since the alert last fired
    has_changed=bool,  # it fired or resolved in the latest step
    probability=float,
    condition_timer=TIMER_DTYPE,
    precondition_timer=TIMER_DTYPE,
)

CONDITION_DTYPE = make_record_dtype(threshold=float, min_seconds=float)

ALERT_RULE_DTYPE = make_record_dtype(
    condition=CONDITION_DTYPE,
    precondition=CONDITION_DTYPE,  # the `after` option
    clear_threshold=float,
    has_precondition=bool,
    uses_smoothed=bool,
)

UPDATE_DTYPE = make_record_dtype(
    action_flags=int,
    previous_state=int,  # with `previous_dwell_seconds`, set only for STATE_CHANGED
    previous_dwell_seconds=float,
    status=STATUS_DTYPE,
)


class StatusConfig(NamedTuple):
    """The parameters of the kernels, derived from the pipeline's configuration and model."""

    alert_rules: RecordArray
    """(A,) ALERT_RULE_DTYPE"""
    condition_weights: FloatArray
    """(A, K): an alert's probability is the dot product of its row with the state distribution."""
    precondition_weights: FloatArray
    """(A, K)"""
    expected_logliks: FloatArray
    """(D, K): see Model.typical_logliks."""
    misfit_thresholds: FloatArray
    """(E,): the thresholds in the model's `misfit` section, which may be absent."""
    publish_tolerance: float
    min_publish_interval: float


class StatusArrays(NamedTuple):
    """The persistent status of all streams. The first axis is the slot."""

    statuses: RecordArray
    """(slots,) STATUS_DTYPE"""
    alerts: RecordArray
    """(slots, A) ALERT_DTYPE"""
    state_seconds: FloatArray
    """(slots, K + 1): the total time in each state. The last column is the unknown state."""
    transition_counts: IntArray
    """(slots, K): the number of transitions into each state."""
    published_posteriors: FloatArray
    """(slots, K): the last published posterior, or (slots, 0) without `publish.tolerance`."""
    emission_surprises: FloatArray
    """(slots, E): the average surprise of each emission that has a misfit threshold."""


class StatusUpdates(NamedTuple):
    """The output for one batch. The first axis is the scheduler event.

    The stream's status is copied only for events with a flag in STATE_MESSAGE_MASK.
    """

    records: RecordArray
    """(events,) UPDATE_DTYPE"""
    alerts: RecordArray
    """(events, A) ALERT_DTYPE"""
    state_seconds: FloatArray
    """(events, K + 1)"""
    emission_surprises: FloatArray
    """(events, E)"""
