"""The baseline: an efficient incremental filter in plain numpy."""

import math
from collections import deque
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np


class FilterResult(NamedTuple):
    step: int
    posterior: np.ndarray
    forecast: np.ndarray
    """(H, K)"""
    smoothed: np.ndarray | None
    viterbi: list[int]
    loglik: float

    def get_viterbi_runs(self):
        """Run-length encode the Viterbi window as (state, step count) pairs."""
        return [(state, len(list(run))) for state, run in groupby(self.viterbi)]


class NumpyFilter:
    """One stream with independent Gaussian features. `mean` and `sd` are (K, D)."""

    def __init__(self, start, transition, mean, sd, forecast=(1,), lag=5, window=32):
        self.start = np.array(start, float)
        self.transition = np.array(transition, float)
        self.mean = np.array(mean, float)
        sd = np.array(sd, float)
        self.precision = 1 / (sd * math.sqrt(2))
        self.constant = -np.log(sd * math.sqrt(math.tau)).sum(axis=1)
        with np.errstate(divide="ignore"):
            self.log_start = np.log(self.start)
            self.log_transition_transposed = np.log(self.transition.T).copy()
        powers = [np.linalg.matrix_power(self.transition, steps) for steps in forecast]
        self.horizons = np.array(powers).reshape(-1, *self.transition.shape)
        self.states = np.arange(len(self.start))
        self.lag = lag
        self.window = window
        self.step = 0
        self.prior = self.start
        self.scores = None
        self.posteriors = deque(maxlen=lag + 1)
        self.weights = deque(maxlen=lag)
        self.backpointers = deque(maxlen=window)

    @classmethod
    def from_model(cls, model, **outputs):
        """`model` must have only Gaussian emissions."""
        emissions = model.spec.emissions.values()
        state_count = len(model.states)
        mean = np.column_stack(
            [np.broadcast_to(emission.mean, state_count) for emission in emissions]
        )
        sd = np.column_stack([np.broadcast_to(emission.sd, state_count) for emission in emissions])
        return cls(model.start, model.transition, mean, sd, **outputs)

    def update(self, values):
        """Process one reading (D,) with no missing values."""
        self.step += 1
        distance = (values - self.mean) * self.precision
        log_density = self.constant - np.vecdot(distance, distance)
        max_log_density = max(log_density.tolist())
        weight = np.exp(log_density - max_log_density)
        normalizer = self.prior.dot(weight)
        weight /= normalizer
        posterior = self.prior * weight
        self.prior = posterior.dot(self.transition)
        return FilterResult(
            self.step,
            posterior,
            posterior.dot(self.horizons),
            self._smooth(posterior, weight) if self.lag else None,
            self._decode(log_density) if self.window else [],
            max_log_density + math.log(normalizer),
        )

    def _smooth(self, posterior, weight):
        self.posteriors.append(posterior)
        self.weights.appendleft(self.transition * weight)
        if self.step <= self.lag:
            return None
        backward = np.ones(len(posterior))
        for matrix in self.weights:
            backward = matrix.dot(backward)
        return self.posteriors[0] * backward

    def _decode(self, log_density):
        if self.scores is None:
            scores = self.log_start + log_density
        else:
            candidates = self.log_transition_transposed + self.scores
            predecessors = candidates.argmax(axis=1)
            self.backpointers.appendleft(predecessors.tolist())
            scores = candidates[self.states, predecessors] + log_density
        state = int(scores.argmax())
        self.scores = scores - scores[state]
        path = [state]
        for predecessors in islice(self.backpointers, self.window - 1):
            state = predecessors[state]
            path.append(state)
        path.reverse()
        return path
