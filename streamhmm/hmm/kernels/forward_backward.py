"""Filtering, smoothing and Viterbi decoding of a whole sequence."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BackpointerArray, FloatArray, IntArray
from streamhmm.common.jit import bind_signature, inline_kernel, kernel
from streamhmm.hmm.kernels.filter_step import (
    condition_scaled,
    predict,
    score_paths,
    write_probabilities,
)
from streamhmm.hmm.kernels.linalg import copy_vector, extend_paths
from streamhmm.hmm.kernels.probability import to_log
from streamhmm.hmm.kernels.smoothing import SCRATCH_ROW_COUNT, smooth_backward
from streamhmm.hmm.kernels.transitions import TransitionCache, get_log_transition, get_transition

_bound_kernels: dict[Callable[..., None], Callable[..., None]] = {}


class Trellis(NamedTuple):
    """The inputs of inference on T steps. All arrays must be C-contiguous float64."""

    start_belief: FloatArray
    transitions: TransitionCache
    periods: FloatArray
    """(T,): the time before each step, as transitions.py counts it. If empty, each is 1."""
    log_densities: FloatArray
    """(T, K). Filtering and smoothing overwrite it, to save memory."""


def filter_sequence(
    trellis: Trellis, temperature: float, calibration_bias: FloatArray
) -> FloatArray:
    """Return the filtered probabilities (T, K)."""
    beliefs = _compute_filtered_beliefs(trellis, logliks=np.empty(0))
    to_probabilities(beliefs, temperature, calibration_bias)
    return beliefs


def smooth_sequence(
    trellis: Trellis, temperature: float, calibration_bias: FloatArray
) -> FloatArray:
    """Return the smoothed probabilities (T, K)."""
    beliefs = _compute_filtered_beliefs(trellis, logliks=np.empty(0))
    if len(beliefs):
        smoothed = beliefs[-1].copy()
        scratch = np.empty((SCRATCH_ROW_COUNT, len(smoothed)))
        _call_kernel(
            _run_backward,
            trellis.transitions,
            trellis.periods,
            beliefs,
            float(temperature),
            calibration_bias,
            smoothed,
            scratch,
        )
    return beliefs


def compute_step_logliks(trellis: Trellis) -> FloatArray:
    """Return the log-likelihood (T,) of each reading, given the previous ones."""
    logliks = np.empty(len(trellis.log_densities))
    _compute_filtered_beliefs(trellis, logliks)
    return logliks


def find_viterbi_path(trellis: Trellis) -> IntArray:
    """Return the most probable state sequence (T,)."""
    step_count, state_count = trellis.log_densities.shape
    path = np.empty(step_count, np.int64)
    backpointers = np.empty((step_count, state_count), np.uint16)
    extended_scores = np.empty(state_count)
    path_scores = np.empty(state_count)
    _call_kernel(
        _run_viterbi,
        trellis.start_belief,
        trellis.transitions,
        trellis.periods,
        trellis.log_densities,
        path,
        backpointers,
        extended_scores,
        path_scores,
    )
    return path


@kernel
def to_probabilities(beliefs: FloatArray, temperature: float, calibration_bias: FloatArray) -> None:
    """Overwrite `beliefs` (T, K) with probabilities at `temperature`."""
    for step in range(len(beliefs)):
        write_probabilities(beliefs[step], temperature, calibration_bias, beliefs[step])


def _compute_filtered_beliefs(trellis: Trellis, logliks: FloatArray) -> FloatArray:
    """Return the beliefs (T, K), and fill `logliks` unless it is empty."""
    rows = trellis.log_densities
    prior = trellis.start_belief.copy()
    posterior = np.empty(len(prior))
    _call_kernel(
        _run_forward, trellis.transitions, trellis.periods, rows, logliks, prior, posterior
    )
    return rows


def _call_kernel(function: Callable[..., None], *args: object) -> None:
    """Skip numba's type dispatch, which is slow for a NamedTuple argument.

    Every call of `function` must have the same argument types as the first.
    """
    if function not in _bound_kernels:
        _bound_kernels[function] = bind_signature(function, *args)
    _bound_kernels[function](*args)


@inline_kernel
def _get_periods_before(periods: FloatArray, step: int) -> float:
    return float(periods[step]) if len(periods) else 1.0


@kernel
def _run_forward(
    transitions: TransitionCache,
    periods: FloatArray,
    rows: FloatArray,
    logliks: FloatArray,
    prior: FloatArray,
    posterior: FloatArray,
) -> None:
    """Overwrite the log-densities in `rows` with beliefs. `prior` begins as the start belief."""
    for step in range(len(rows)):
        if step:
            transition = get_transition(transitions, _get_periods_before(periods, step))
            predict(posterior, transition, prior)
        likelihood = condition_scaled(prior, rows[step], posterior)
        if len(logliks):
            logliks[step] = likelihood.log_scale + math.log(likelihood.total)
        copy_vector(posterior, rows[step])


@kernel
def _run_backward(
    transitions: TransitionCache,
    periods: FloatArray,
    rows: FloatArray,
    temperature: float,
    calibration_bias: FloatArray,
    smoothed: FloatArray,
    scratch: FloatArray,
) -> None:
    """Overwrite the beliefs in `rows` with smoothed probabilities.

    `smoothed` begins as a copy of the last belief.
    """
    for step in range(len(rows) - 1, -1, -1):
        write_probabilities(smoothed, temperature, calibration_bias, rows[step])
        if step:
            transition = get_transition(transitions, _get_periods_before(periods, step))
            smooth_backward(rows[step - 1], transition, smoothed, temperature > 1, scratch)


@kernel
def _run_viterbi(
    start_belief: FloatArray,
    transitions: TransitionCache,
    periods: FloatArray,
    log_densities: FloatArray,
    path: IntArray,
    backpointers: BackpointerArray,
    extended_scores: FloatArray,
    path_scores: FloatArray,
) -> None:
    for state in range(len(start_belief)):
        extended_scores[state] = to_log(start_belief[state])
    best_state = 0
    for step in range(len(path)):
        if step:
            log_transition = get_log_transition(transitions, _get_periods_before(periods, step))
            extend_paths(path_scores, log_transition, extended_scores, backpointers[step])
        best_state = score_paths(extended_scores, log_densities[step], path_scores)
    for step in range(len(path) - 1, -1, -1):
        path[step] = best_state
        best_state = backpointers[step, best_state]
