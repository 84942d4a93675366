"""Which transitions a fitted chain may have: absorbing states and left-to-right models."""

from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.learn.data.labels import StateLabels
from streamhmm.learn.data.sequences import UNLABELLED

# A single sequence must end in some state, which says little about that state.
_MIN_ABSORBED_SEQUENCES = 2


class _StateChanges(NamedTuple):
    sources: IntArray
    targets: IntArray


def _find_state_changes(path: IntArray, is_sequence_start: BoolArray) -> _StateChanges:
    """Return the changes between consecutive labelled steps of a sequence."""
    is_labelled = path != UNLABELLED
    states = path[is_labelled]
    sequence_numbers = is_sequence_start.cumsum()[is_labelled]
    is_change = (np.diff(states) != 0) & (np.diff(sequence_numbers) == 0)
    return _StateChanges(sources=states[:-1][is_change], targets=states[1:][is_change])


def infer_allowed_transitions(
    path: IntArray, is_sequence_start: BoolArray, state_count: int, left_to_right: bool = False
) -> BoolArray | None:
    """Return the allowed transitions (K, K) for a partly labelled `path`, or None for all.

    A state is absorbing if several sequences enter it and none leaves it.
    """
    if left_to_right:
        return build_left_to_right_mask(path, is_sequence_start, state_count)
    changes = _find_state_changes(path, is_sequence_start)
    entry_counts = np.bincount(changes.targets, minlength=state_count)
    exit_counts = np.bincount(changes.sources, minlength=state_count)
    # An unlabelled step after the last label may hide an exit.
    is_sequence_end = np.append(is_sequence_start[1:], True)
    final_counts = np.bincount(path[is_sequence_end & (path != UNLABELLED)], minlength=state_count)
    is_absorbing = np.minimum(entry_counts, final_counts) >= _MIN_ABSORBED_SEQUENCES
    is_absorbing &= exit_counts == 0
    if not is_absorbing.any():
        return None
    return np.asarray(~is_absorbing[:, None] | np.eye(state_count, dtype=bool))


def build_left_to_right_mask(
    path: IntArray, is_sequence_start: BoolArray, state_count: int
) -> BoolArray:
    """Allow each state to continue, to lead to the next, and to skip as it does in `path`."""
    is_allowed = np.eye(state_count, dtype=bool) | np.eye(state_count, k=1, dtype=bool)
    changes = _find_state_changes(path, is_sequence_start)
    is_allowed[changes.sources, changes.targets] = True
    return is_allowed


def sort_left_to_right(state_labels: StateLabels, is_sequence_start: BoolArray) -> StateLabels:
    """Renumber the states in the order in which the sequences pass through them."""
    states = state_labels.states
    changes = _find_state_changes(state_labels.labels, is_sequence_start)
    leads_to = np.zeros((len(states), len(states)), bool)
    leads_to[changes.sources, changes.targets] = True
    order: list[int] = []
    remaining = list(range(len(states)))
    while remaining:
        first_states = [state for state in remaining if not leads_to[remaining, state].any()]
        if not first_states:
            names = ", ".join(states[state] for state in remaining)
            raise UserError(
                f"--left-to-right: the labels return to an earlier state among {names}. Give "
                "each run its own --stream value, or remove --left-to-right"
            )
        order.append(first_states[0])
        remaining.remove(first_states[0])
    new_indices = np.append(np.argsort(order), UNLABELLED)
    return StateLabels(
        states=[states[state] for state in order], labels=new_indices[state_labels.labels]
    )
