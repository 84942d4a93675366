"""Converts a pipeline's configured alerts to the arrays that alerts.py evaluates."""

from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, Record, RecordArray
from streamhmm.engine.spec.alerts import AlertSpec, ConditionSpec
from streamhmm.engine.spec.pipeline import PipelineSpec
from streamhmm.engine.status.dtypes import ALERT_RULE_DTYPE
from streamhmm.hmm.model import Model


class AlertTable(NamedTuple):
    """One row per alert. See the fields of StatusConfig."""

    rules: RecordArray
    condition_weights: FloatArray
    precondition_weights: FloatArray


def build_alert_table(spec: PipelineSpec, model: Model) -> AlertTable:
    weights_shape = (len(spec.alerts), len(model.states))
    table = AlertTable(
        rules=np.zeros(len(spec.alerts), ALERT_RULE_DTYPE),
        condition_weights=np.zeros(weights_shape),
        precondition_weights=np.zeros(weights_shape),
    )
    for index, alert in enumerate(spec.alerts.values()):
        rule = table.rules[index]
        rule["clear_threshold"] = alert.clear_below or alert.above
        rule["uses_smoothed"] = alert.on == "smoothed"
        _write_condition(rule["condition"], alert)
        table.condition_weights[index] = _compute_condition_weights(alert, spec, model)
        if alert.after:
            rule["has_precondition"] = True
            _write_condition(rule["precondition"], alert.after)
            table.precondition_weights[index] = np.isin(model.states, alert.after.state)
    return table


def _write_condition(record: Record, condition: ConditionSpec) -> None:
    record["threshold"] = condition.above
    record["min_seconds"] = condition.seconds or 0


def _compute_condition_weights(alert: AlertSpec, spec: PipelineSpec, model: Model) -> FloatArray:
    """Return the probability of the alert's condition given each current state."""
    is_target = np.isin(model.states, alert.state)
    if alert.forecast:
        horizon = spec.resolve_horizon(alert.forecast, model.continuous)
        return model.transition_over(horizon) @ is_target.astype(np.float64)
    if alert.within:
        horizon = spec.resolve_horizon(alert.within, model.continuous)
        return model.entering(np.flatnonzero(is_target).tolist(), horizon)
    return is_target.astype(np.float64)
