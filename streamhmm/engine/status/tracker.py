"""Owns the status arrays of a pipeline's streams, and runs the status kernels on them."""

import msgspec
import numpy as np

from streamhmm.common.arrays import ArraysByName, FloatArray, IntArray, RecordArray
from streamhmm.engine.spec.pipeline import PipelineSpec
from streamhmm.engine.status.alert_rules import build_alert_table
from streamhmm.engine.status.dtypes import (
    ALERT_DTYPE,
    STATUS_DTYPE,
    UPDATE_DTYPE,
    StatusArrays,
    StatusConfig,
    StatusUpdates,
)
from streamhmm.engine.status.update_loop import apply_events
from streamhmm.hmm.batch_result import BatchResult
from streamhmm.hmm.misfit import SurpriseCalculator
from streamhmm.hmm.model import Model

_NO_SURPRISES = np.empty((0, 0))


class StatusResult(msgspec.Struct, gc=False):
    """The updates for one batch, with counts that let the caller skip scanning them."""

    updates: StatusUpdates
    posterior_count: int
    state_message_count: int
    impossible_count: int


class StatusTracker:
    def __init__(self, spec: PipelineSpec, model: Model, capacity: int) -> None:
        self.slot_arrays = self.allocate_arrays(spec, capacity)
        self.arrays = StatusArrays(**self.slot_arrays)
        self._model_spec = spec.model
        self._states = model.states
        self._alert_names = list(spec.alerts)
        thresholds = spec.model.misfit_thresholds
        self._surprise_calculator = None
        if thresholds:
            self._surprise_calculator = SurpriseCalculator(model.joint_density, list(thresholds))
        alert_table = build_alert_table(spec, model)
        self._config = StatusConfig(
            alert_rules=alert_table.rules,
            condition_weights=alert_table.condition_weights,
            precondition_weights=alert_table.precondition_weights,
            expected_logliks=np.ascontiguousarray(model.typical_logliks()),
            misfit_thresholds=np.array(list(thresholds.values()), np.float64),
            publish_tolerance=float(spec.publish.tolerance or 0),
            min_publish_interval=float(spec.publish.at_most_every or 0),
        )

    @staticmethod
    def allocate_arrays(spec: PipelineSpec, capacity: int) -> ArraysByName:
        state_count = len(spec.model.states)
        published_width = 0 if spec.publish.tolerance is None else state_count
        return StatusArrays(
            statuses=np.zeros(capacity, STATUS_DTYPE),
            alerts=np.zeros((capacity, len(spec.alerts)), ALERT_DTYPE),
            state_seconds=np.zeros((capacity, state_count + 1)),
            transition_counts=np.zeros((capacity, state_count), np.int64),
            published_posteriors=np.zeros((capacity, published_width)),
            emission_surprises=np.zeros((capacity, len(spec.model.misfit_thresholds))),
        )._asdict()

    def apply_events(
        self, events: RecordArray, feature_values: FloatArray, results: BatchResult
    ) -> StatusResult:
        """Apply scheduler events. `feature_values` and `results` are those of their steps."""
        event_count = len(events)
        step_surprises = _NO_SURPRISES
        average_surprises = _NO_SURPRISES
        if calculator := self._surprise_calculator:
            step_surprises = calculator.compute_surprises(feature_values, results.posteriors)
            average_surprises = np.empty((event_count, step_surprises.shape[1]))
        updates = StatusUpdates(
            records=np.empty(event_count, UPDATE_DTYPE),
            alerts=np.empty((event_count, len(self._alert_names)), ALERT_DTYPE),
            state_seconds=np.empty((event_count, len(self._states) + 1)),
            emission_surprises=average_surprises,
        )
        posterior_count, state_message_count, impossible_count = apply_events(
            events, feature_values, results, step_surprises, self._config, self.arrays, updates
        )
        return StatusResult(updates, posterior_count, state_message_count, impossible_count)

    def migrate_from(self, old_tracker: "StatusTracker", slots: IntArray) -> None:
        """Copy the status of `slots` after a reload, matching states and alerts by name."""
        new = self.arrays
        old = old_tracker.arrays
        # Indexed by the old state number. A removed state maps to 0, which is no state.
        new_state_numbers = np.zeros(len(old_tracker._states) + 1, np.int64)
        for new_index, state in enumerate(self._states):
            if state in old_tracker._states:
                old_index = old_tracker._states.index(state)
                new_state_numbers[old_index + 1] = new_index + 1
                new.state_seconds[slots, new_index] = old.state_seconds[slots, old_index]
                new.transition_counts[slots, new_index] = old.transition_counts[slots, old_index]
        new.state_seconds[slots, -1] = old.state_seconds[slots, -1]

        for new_index, alert in enumerate(self._alert_names):
            if alert in old_tracker._alert_names:
                old_index = old_tracker._alert_names.index(alert)
                new.alerts[slots, new_index] = old.alerts[slots, old_index]

        statuses = old.statuses[slots]
        statuses["state_number"] = new_state_numbers[statuses["state_number"]]
        statuses["has_published"] = False
        if self._model_spec != old_tracker._model_spec:
            statuses["surprise"] = 0
            statuses["is_misfit"] = False
        else:
            new.emission_surprises[slots] = old.emission_surprises[slots]
        new.statuses[slots] = statuses
