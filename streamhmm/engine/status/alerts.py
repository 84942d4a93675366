"""Kernels that decide when an alert fires and when it resolves."""

import math

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.status.dtypes import TIME_TOLERANCE_SECONDS, StatusConfig
from streamhmm.engine.status.expectation import compute_expectation


@internal_kernel
def update_alerts(
    alerts: RecordArray,
    config: StatusConfig,
    posterior: FloatArray,
    smoothed: FloatArray,
    smoothed_time: float,
    observed_seconds: float,
    has_evidence: bool,
) -> bool:
    """Update one stream's alerts for a step. Return whether any of them fired or resolved.

    `observed_seconds` is the step's interval, less any downtime and staleness.
    """
    any_changed = False
    for index, alert in enumerate(alerts):
        rule = config.alert_rules[index]
        alert.has_changed = False
        if rule.uses_smoothed and math.isnan(smoothed_time):
            continue  # there is no smoothed distribution during the first `lag` steps
        distribution = smoothed if rule.uses_smoothed else posterior
        alert.probability = compute_expectation(distribution, config.condition_weights[index])
        if not has_evidence:
            continue  # the belief has only drifted, which must not decide anything

        if rule.has_precondition:
            probability = compute_expectation(distribution, config.precondition_weights[index])
            _update_precondition(alert, rule.precondition, probability, observed_seconds)
        _fire_or_resolve(alert, rule, observed_seconds)
        any_changed |= alert.has_changed
    return any_changed


@internal_kernel
def _fire_or_resolve(alert: Record, rule: Record, interval: float) -> None:
    condition = rule.condition
    is_enabled = alert.is_armed or not rule.has_precondition
    is_true = is_enabled and alert.probability > condition.threshold
    is_due = _update_timer(alert.condition_timer, condition, is_true, interval)
    if alert.is_firing:
        if alert.probability < rule.clear_threshold:
            alert.is_firing = False
            alert.has_changed = True
    elif is_due:
        alert.is_firing = True
        alert.has_changed = True
        alert.is_armed = False


@internal_kernel
def _update_precondition(
    alert: Record, precondition: Record, probability: float, interval: float
) -> None:
    is_true = probability > precondition.threshold
    if _update_timer(alert.precondition_timer, precondition, is_true, interval):
        alert.is_armed = True


@internal_kernel
def _update_timer(timer: Record, condition: Record, is_true: bool, interval: float) -> bool:
    """Return whether the condition has now been true for `condition.min_seconds`."""
    if is_true and timer.is_running:
        timer.elapsed_seconds += interval
    else:
        timer.elapsed_seconds = 0.0
    timer.is_running = is_true
    has_expired = timer.elapsed_seconds >= condition.min_seconds - TIME_TOLERANCE_SECONDS
    return bool(is_true and has_expired)
