"""Fitting without labels: random restarts, the choice of the state count, and the state order."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.em.baum_welch import (
    MAX_ITERATIONS,
    ModelEstimate,
    fit_emissions,
    run_e_step,
    run_em,
)
from streamhmm.learn.em.estimators import create_estimators
from streamhmm.learn.em.transition_estimator import TransitionEstimator
from streamhmm.learn.progress import ProgressTracker
from streamhmm.learn.selection.candidates import is_selectable
from streamhmm.learn.selection.clustering import build_points, cluster_points, convert_to_ranks
from streamhmm.learn.selection.residuals import compute_effective_sample_ratio, compute_state_means
from streamhmm.learn.topology import infer_allowed_transitions

MAX_AUTO_STATES = 8
_MAX_SEARCH_STEPS = 30_000
_SHORT_RUN_ITERATIONS = 20
_FINAL_RUN_ITERATIONS = 100
_CONVERGED_RESTART_COUNT = 3
_RANKED_RESTART_PERIOD = 3
_MAX_STATES_FOR_PRUNING = 12


class UnsupervisedResult(NamedTuple):
    estimate: ModelEstimate
    """Its states are sorted by their feature means, with the unused ones last."""
    unused_state_count: int


@dataclass(frozen=True, kw_only=True)
class UnsupervisedTrainer:
    data: Sequences
    columns: list[Column]
    transition_estimator: TransitionEstimator
    restart_count: int
    seed: int
    track: ProgressTracker

    def run(self, state_count: int | None) -> UnsupervisedResult:
        """Search on a subsample, then refine on all the data. None selects the count by BIC."""
        search = replace(self, data=self.data.subsample(_MAX_SEARCH_STEPS))
        if state_count:
            estimate = search._fit_with_restarts(state_count)
        else:
            estimate = search._select_state_count()
        estimate = search._try_student_t(estimate)
        if len(search.data) < len(self.data):
            for _ in self.track([estimate], "refining on all rows"):
                estimate = self.run_em(estimate, _FINAL_RUN_ITERATIONS)

        unused_states = search._find_unused_states(estimate) if state_count else []
        is_unused = np.isin(np.arange(estimate.state_count), unused_states)
        means = compute_state_means(self.data.values, self._compute_posteriors(estimate))
        order = np.lexsort([*means[::-1], is_unused])  # the last key has the highest priority
        return UnsupervisedResult(estimate.select_states(order), len(unused_states))

    def refit_absorbing_states(self, estimate: ModelEstimate) -> ModelEstimate | None:
        """Make the states that the data never leaves absorbing. Return None if there are none."""
        if self.data.is_sequence_start.sum() == 1:
            return None
        path = self._compute_posteriors(estimate).argmax(axis=1)
        mask = infer_allowed_transitions(path, self.data.is_sequence_start, estimate.state_count)
        if mask is None:
            return None
        constrained = replace(self.transition_estimator, learn_start=True, allowed_transitions=mask)
        return run_em(estimate, self.data, constrained, _SHORT_RUN_ITERATIONS)

    def _fit_with_restarts(self, state_count: int) -> ModelEstimate:
        rng = np.random.default_rng([self.seed, state_count])
        points = build_points(self.data, self.columns)
        ranked_points = convert_to_ranks(points)
        restart_indices = range(self.restart_count if state_count > 1 else 1)
        estimates = []
        for restart_index in self.track(restart_indices, f"{state_count} states: restarts"):
            uses_ranks = restart_index % _RANKED_RESTART_PERIOD == _RANKED_RESTART_PERIOD - 1
            path = cluster_points(
                ranked_points if uses_ranks else points, state_count, restart_index, rng
            )
            initial = self.initialize_from_path(path, state_count)
            estimates.append(self.run_em(initial, _SHORT_RUN_ITERATIONS))
        estimates.sort(key=lambda estimate: -estimate.loglik)
        best_estimates = self.track(
            estimates[:_CONVERGED_RESTART_COUNT], f"{state_count} states: converging"
        )
        return max(map(self.run_em, best_estimates), key=lambda estimate: estimate.loglik)

    def _select_state_count(self) -> ModelEstimate:
        """Add states until two consecutive counts fail to improve the BIC."""
        best = self._fit_with_restarts(1)
        for state_count in range(2, min(MAX_AUTO_STATES, len(self.data) // 2) + 1):
            larger = self._fit_with_restarts(state_count)
            if self._improves_bic(larger, best):
                best = larger
            elif state_count > best.state_count + 1:
                break
        return best

    def _try_student_t(self, estimate: ModelEstimate) -> ModelEstimate:
        """Replace the suggested Gaussians with Student-t emissions if that improves the BIC."""
        if not any(map(is_selectable, self.columns)):
            return estimate
        columns = [
            replace(column, family="student_t") if is_selectable(column) else column
            for column in self.columns
        ]
        estimators = create_estimators(columns)
        posteriors = self._compute_posteriors(estimate)
        emissions = fit_emissions(estimators, self.data.values, posteriors, iteration_count=5)
        initial = ModelEstimate(estimate.chain, estimators, emissions)
        student_t = self.run_em(initial, _SHORT_RUN_ITERATIONS)
        return self.run_em(student_t) if self._improves_bic(student_t, estimate) else estimate

    def _find_unused_states(self, estimate: ModelEstimate) -> list[int]:
        """Return the states whose removal, rarest first, improves the BIC."""
        posteriors = self._compute_posteriors(estimate)
        occupancy = posteriors.sum(axis=0)
        if estimate.state_count > _MAX_STATES_FOR_PRUNING:
            return [int(state) for state in np.flatnonzero(occupancy < 1)]
        pruned = self.run_em(estimate.select_states(occupancy.argsort()), max_iterations=1)
        state = 0
        while pruned.state_count > max(state, 1):
            other_states = np.delete(np.arange(pruned.state_count), state)
            smaller = self.run_em(pruned.select_states(other_states), _SHORT_RUN_ITERATIONS)
            if pruned.loglik - smaller.loglik < self._compute_bic_penalty(pruned, smaller):
                pruned = smaller
            else:
                state += 1
        # EM may have shifted the remaining states, so match them to the originals by overlap.
        unused_states = list(range(estimate.state_count))
        for overlaps in self._compute_posteriors(pruned).T @ posteriors:
            del unused_states[overlaps[unused_states].argmax()]
        return unused_states

    def _improves_bic(self, larger: ModelEstimate, smaller: ModelEstimate) -> bool:
        """Compare by BIC, discounting the likelihood gain for autocorrelated readings."""
        posteriors = self._compute_posteriors(larger)
        sample_ratio = compute_effective_sample_ratio(self.data.values, posteriors)
        loglik_gain = (larger.loglik - smaller.loglik) * sample_ratio
        return loglik_gain > self._compute_bic_penalty(larger, smaller)

    def _compute_bic_penalty(self, larger: ModelEstimate, smaller: ModelEstimate) -> float:
        extra_parameter_count = larger.count_parameters() - smaller.count_parameters()
        return extra_parameter_count * math.log(len(self.data)) / 2

    def _compute_posteriors(self, estimate: ModelEstimate) -> FloatArray:
        return run_e_step(estimate, self.data).posteriors

    def run_em(
        self, estimate: ModelEstimate, max_iterations: int = MAX_ITERATIONS
    ) -> ModelEstimate:
        return run_em(estimate, self.data, self.transition_estimator, max_iterations)

    def initialize_from_path(self, path: IntArray, state_count: int) -> ModelEstimate:
        """Smooth the counts of `path`, so that EM can still move steps between states."""
        weights = np.eye(state_count)[path] + 1e-4
        estimators = create_estimators(self.columns)
        emissions = fit_emissions(estimators, self.data.values, weights, iteration_count=1)
        transition_estimator = replace(
            self.transition_estimator, exit_pseudocount=1 + 0.01 * len(path) / state_count
        )
        chain = transition_estimator.estimate_from_counts(path, state_count, self.data.transitions)
        return ModelEstimate(chain, estimators, emissions)
