"""A model's state transitions, in discrete or continuous time."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import UserError, quote_value
from streamhmm.hmm.kernels import transitions
from streamhmm.hmm.kernels.probability import compute_log
from streamhmm.hmm.markov_chain import compute_matrix_power

# Keeps the period finite for a chain whose rates are all 0.
_MIN_UNIFORMIZATION_RATE = 1e-12


class Dynamics:
    """A Markov chain that applies `jump_matrix` (K, K) once per `period`.

    A `continuous` chain is stored uniformized: it jumps once per `period` seconds on average. The
    jump matrix has the chain's stationary distribution and reachability in either case.
    """

    def __init__(
        self, jump_matrix: FloatArray, continuous: bool = False, period: float = 1.0
    ) -> None:
        self.jump_matrix = jump_matrix
        self.continuous = continuous
        self.period = period

    @classmethod
    def from_rates(cls, rates: FloatArray) -> Self:
        """Uniformize a rate matrix (K, K) per second, whose rows sum to 0."""
        max_exit_rate = max(float(-rates.diagonal().min()), _MIN_UNIFORMIZATION_RATE)
        jump_matrix = np.eye(len(rates)) + rates / max_exit_rate
        return cls(jump_matrix, continuous=True, period=1 / max_exit_rate)

    @cached_property
    def tables(self) -> transitions.TransitionTables:
        if self.continuous:
            return transitions.build_continuous_tables(self.jump_matrix)
        return transitions.build_discrete_tables(self.jump_matrix)

    @cached_property
    def single_period_cache(self) -> transitions.TransitionCache:
        log_matrix = compute_log(self.jump_matrix)
        return transitions.create_single_period_cache(self.jump_matrix, log_matrix)

    def compute_transition_matrix(self, span: float) -> FloatArray:
        """Return the transition matrix (K, K) over `span` steps, or seconds if continuous."""
        if not 0 <= span < math.inf or not (self.continuous or span == int(span)):
            unit = "finite number of seconds" if self.continuous else "whole number of steps"
            raise UserError(f"span must be a non-negative {unit}, but is {quote_value(span)}")
        if not self.continuous:
            return compute_matrix_power(self.jump_matrix, int(span))
        matrix: FloatArray = self.compute_transition_matrices(np.array([span]))[0]
        return matrix

    def compute_transition_matrices(self, spans: FloatArray) -> FloatArray:
        """Return the transition matrices (N, K, K) over each of `spans` (N,)."""
        matrices = np.empty((len(spans), *self.jump_matrix.shape))
        cache = transitions.create_cache(self.tables, working_set_size=1)
        transitions.write_transitions(cache, spans / self.period, matrices)
        return matrices

    def compute_hitting_probabilities(self, states: Sequence[int], span: float) -> FloatArray:
        """Return the probability (K,) of visiting one of `states` within `span`, from each state.

        It equals the probability of ending in one of them once they are made absorbing.
        """
        state_count = len(self.jump_matrix)
        is_target = np.zeros(state_count, bool)
        is_target[list(states)] = True
        jump_matrix = np.where(is_target[:, None], np.eye(state_count), self.jump_matrix)
        absorbing_chain = Dynamics(jump_matrix, self.continuous, self.period)
        transition = absorbing_chain.compute_transition_matrix(span)
        return np.where(is_target, 1.0, transition[:, is_target].sum(axis=1).clip(max=1))
