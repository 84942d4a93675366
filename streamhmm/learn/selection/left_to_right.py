"""Fitting a left-to-right model without labels."""

from dataclasses import replace

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.selection.unsupervised import UnsupervisedResult, UnsupervisedTrainer
from streamhmm.learn.topology import build_left_to_right_mask

_SHORT_RUN_ITERATIONS = 20


def fit_left_to_right(trainer: UnsupervisedTrainer, state_count: int) -> UnsupervisedResult:
    """Restart from different ways to cut every sequence into `state_count` consecutive parts."""
    data = trainer.data
    mask = build_left_to_right_mask(data.labels, data.is_sequence_start, state_count)
    transition_estimator = replace(trainer.transition_estimator, allowed_transitions=mask)
    trainer = replace(trainer, transition_estimator=transition_estimator)
    rng = np.random.default_rng([trainer.seed, state_count])
    estimates = []
    for restart_index in trainer.track(range(trainer.restart_count), "restarts"):
        boundaries = np.arange(1, state_count) / state_count
        if restart_index:
            boundaries = np.sort(rng.random(state_count - 1))
        path: IntArray = boundaries.searchsorted(_compute_sequence_progress(data))
        initial = trainer.initialize_from_path(path, state_count)
        estimates.append(trainer.run_em(initial, _SHORT_RUN_ITERATIONS))
    best = max(estimates, key=lambda estimate: estimate.loglik)
    return UnsupervisedResult(trainer.run_em(best), unused_state_count=0)


def _compute_sequence_progress(data: Sequences) -> FloatArray:
    """Return the fraction of its sequence that lies before each step."""
    starts = np.flatnonzero(data.is_sequence_start)
    lengths = np.diff(starts, append=len(data))
    return np.asarray(
        (np.arange(len(data)) - starts.repeat(lengths) + 0.5) / lengths.repeat(lengths)
    )
