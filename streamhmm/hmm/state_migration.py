"""Transfer of streams to a filter state with a different model or different outputs."""

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.filter_state import FilterState, read_ring, write_ring
from streamhmm.hmm.kernels.probability import (
    compute_log,
    convert_beliefs_to_logs,
    convert_logs_to_beliefs,
)
from streamhmm.hmm.model import Model

_REMOVED = -1


def migrate_streams(
    old_state: FilterState,
    old_model: Model,
    new_state: FilterState,
    new_model: Model,
    slots: IntArray,
) -> None:
    """Initialize `slots` of `new_state` with their latest beliefs, matching states by name.

    A stream whose belief cannot be transferred restarts from `new_model.start`.
    """
    state_map = _match_states(old_model, new_model)
    old_counters = old_state.counters[slots]
    steps = old_counters["step"]
    old_log_beliefs = convert_beliefs_to_logs(read_ring(old_state.beliefs, slots, steps))
    log_beliefs = _remap_log_beliefs(old_log_beliefs, state_map, new_model.start)
    has_belief = (
        (log_beliefs.max(axis=1) > -np.inf)
        & (old_counters["history_length"] > 0)
        & (state_map != _REMOVED).any()
    )
    log_beliefs[~has_belief] = compute_log(new_model.start)
    log_beliefs -= log_beliefs.max(axis=1, keepdims=True)
    log_beliefs -= np.log(np.exp(log_beliefs).sum(axis=1, keepdims=True))

    new_state.counters["step"][slots] = steps
    # A transferred belief is the first ring buffer entry. At length 0, the next step uses `start`.
    new_state.counters["history_length"][slots] = np.where(has_belief, 1, 0)
    write_ring(new_state.beliefs, slots, steps, convert_logs_to_beliefs(log_beliefs))
    write_ring(new_state.step_times, slots, steps, read_ring(old_state.step_times, slots, steps))
    new_state.path_scores[slots] = log_beliefs
    if new_state.segment_progress.size:
        _migrate_segments(old_state, new_state, slots, state_map, log_beliefs.argmax(axis=1))


def _match_states(old_model: Model, new_model: Model) -> IntArray:
    """Return the new index of each old state: by position if only names changed, else by name."""
    if old_model.spec.model_copy(update={"states": new_model.spec.states}) == new_model.spec:
        return np.arange(len(old_model.states))
    new_indexes = {name: index for index, name in enumerate(new_model.states)}
    return np.array([new_indexes.get(name, _REMOVED) for name in old_model.states])


def _remap_log_beliefs(
    old_log_beliefs: FloatArray, state_map: IntArray, new_start: FloatArray
) -> FloatArray:
    """Reorder the columns by `state_map`, the new index of each old state.

    Added states divide the probability of removed states, because a state may have been renamed.
    """
    log_beliefs = np.full((len(old_log_beliefs), len(new_start)), -np.inf)
    is_kept = state_map != _REMOVED
    log_beliefs[:, state_map[is_kept]] = old_log_beliefs[:, is_kept]
    added_states = np.setdiff1d(np.arange(len(new_start)), state_map)
    weights = new_start[added_states]
    if not weights.any():
        weights = np.ones(len(added_states))
    log_removed = np.logaddexp.reduce(old_log_beliefs[:, ~is_kept], axis=1, keepdims=True)
    log_beliefs[:, added_states] = log_removed + compute_log(weights / weights.sum())
    return log_beliefs


def _migrate_segments(
    old_state: FilterState,
    new_state: FilterState,
    slots: IntArray,
    state_map: IntArray,
    most_probable_states: IntArray,
) -> None:
    """The survivor paths are discarded, so the steps not yet emitted become one forced segment."""
    steps = new_state.counters["step"][slots]
    emitted_steps = steps
    open_states = most_probable_states
    if old_state.segment_progress.size:
        old_progress = old_state.segment_progress[slots, 0]
        emitted_steps = old_progress["emitted_step"]
        is_open = old_progress["decided_step"] > emitted_steps
        mapped_states = state_map[old_progress["open_state"]]
        keeps_state = is_open & (mapped_states != _REMOVED)
        open_states = np.where(keeps_state, mapped_states, most_probable_states)
        new_state.segment_start_times[slots, 0] = np.where(
            is_open,
            old_state.segment_start_times[slots, 0],
            read_ring(old_state.step_times, slots, emitted_steps + 1),
        )
    progress = new_state.segment_progress[:, 0]
    progress["emitted_step"][slots] = emitted_steps
    progress["decided_step"][slots] = steps
    progress["open_state"][slots] = open_states
    progress["forced_step"][slots] = steps
