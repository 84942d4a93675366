"""The kernel that applies a batch of scheduler events to the status of their streams."""

import math

from streamhmm.common.arrays import FloatArray, RecordArray
from streamhmm.common.jit import internal_kernel, kernel
from streamhmm.engine.scheduler.dtypes import EVENT_ANNOUNCE, EVENT_STALE, EVENT_STEP
from streamhmm.engine.status.alerts import update_alerts
from streamhmm.engine.status.dtypes import (
    ALERT_CHANGED,
    ANNOUNCE_STREAM,
    MISFIT_CHANGED,
    PUBLISH_POSTERIOR,
    STALENESS_CHANGED,
    STATE_MESSAGE_MASK,
    StatusArrays,
    StatusConfig,
    StatusUpdates,
)
from streamhmm.engine.status.misfit import update_calibrated_misfit, update_misfit
from streamhmm.engine.status.publish_policy import apply_publish_policy
from streamhmm.engine.status.state_changes import update_state
from streamhmm.hmm.batch_result import BatchResult


@kernel
def apply_events(
    events: RecordArray,
    feature_values: FloatArray,
    results: BatchResult,
    step_surprises: FloatArray,
    config: StatusConfig,
    arrays: StatusArrays,
    updates: StatusUpdates,
) -> tuple[int, int, int]:
    """Update `arrays` and fill `updates`. `feature_values` (D, N) and `results` are the N steps.

    Return the number of posteriors to publish, of `state` messages, and of impossible readings.
    The tuple is a plain one because numba is slow to return a NamedTuple.
    """
    posterior_count = 0
    state_message_count = 0
    impossible_count = 0
    for index, event in enumerate(events):
        update = updates.records[index]
        status = arrays.statuses[event.slot]
        if event.kind == EVENT_STEP:
            row = event.step_index
            posterior = results.posteriors[row]
            loglik = results.logliks[row]
            is_impossible = math.isnan(loglik)
            if is_impossible:
                impossible_count += 1
            status.step = results.steps[row]
            status.step_time = event.time

            has_evidence = event.has_evidence and not is_impossible
            state = results.states[row]
            if not has_evidence and status.state_number > 0:
                state = status.state_number - 1
            action_flags = update_state(event, state, arrays, update)
            if len(config.alert_rules) and update_alerts(
                arrays.alerts[event.slot],
                config,
                posterior,
                results.smoothed[row],
                results.smoothed_times[row],
                event.interval - event.unobserved_seconds,
                has_evidence and not status.is_stale,
            ):
                action_flags |= ALERT_CHANGED
            has_misfit_changed = False
            if event.has_evidence and len(config.misfit_thresholds):
                averages = arrays.emission_surprises[event.slot]
                has_misfit_changed = update_calibrated_misfit(
                    status, config.misfit_thresholds, averages, step_surprises[row]
                )
            elif event.has_evidence:
                has_misfit_changed = update_misfit(
                    status, config.expected_logliks, feature_values[:, row], posterior, loglik
                )
            if has_misfit_changed:
                action_flags |= MISFIT_CHANGED
            if apply_publish_policy(
                status,
                arrays.published_posteriors[event.slot],
                posterior,
                event.interval,
                config.publish_tolerance,
                config.min_publish_interval,
            ):
                action_flags |= PUBLISH_POSTERIOR
                posterior_count += 1
        elif event.kind == EVENT_ANNOUNCE:
            action_flags = ANNOUNCE_STREAM
        else:
            status.is_stale = event.kind == EVENT_STALE
            action_flags = STALENESS_CHANGED

        update.action_flags = action_flags
        if action_flags & STATE_MESSAGE_MASK:
            state_message_count += 1
            _copy_status(arrays, event.slot, updates, index)
    return posterior_count, state_message_count, impossible_count


@internal_kernel
def _copy_status(arrays: StatusArrays, slot: int, updates: StatusUpdates, index: int) -> None:
    """Copy the status now, because a later event in the batch may change it again."""
    updates.records[index].status = arrays.statuses[slot]
    for alert_index, alert in enumerate(arrays.alerts[slot]):
        updates.alerts[index, alert_index] = alert
    for state, seconds in enumerate(arrays.state_seconds[slot]):
        updates.state_seconds[index, state] = seconds
    for emission, surprise in enumerate(arrays.emission_surprises[slot]):
        updates.emission_surprises[index, emission] = surprise
