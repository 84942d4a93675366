"""Blocked cross-validation: each fold holds out one contiguous range of time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.em.baum_welch import ModelEstimate
from streamhmm.learn.em.e_step import filter_in_place
from streamhmm.learn.em.transition_estimator import build_transition_matrices
from streamhmm.learn.selection.calibration import ValidationScore

# Takes held-out beliefs (N, K) and their labels (N,).
Scorer = Callable[[FloatArray, IntArray], ValidationScore]

_MIN_BLOCK_COUNT = 5
_MAX_BLOCK_COUNT = 10
_MAX_HELD_OUT_STEPS_PER_SPLIT = 40_000
_MIN_TRAINING_STEPS_PER_STATE = 2
_EMISSION_WEIGHTS = (1.0, 0.5, 0.2, 0.05)
_MAX_WEIGHT_PASSES = 2
_RELATIVE_TOLERANCE = 0.03
_ABSOLUTE_TOLERANCE = 2e-4


def is_significantly_better(score: ValidationScore, baseline: ValidationScore) -> bool:
    """Return whether the Brier score is below that of `baseline` by more than the tolerance."""
    return score.brier * (1 + _RELATIVE_TOLERANCE) + _ABSOLUTE_TOLERANCE < baseline.brier


class Fold(NamedTuple):
    training_steps: IntArray
    held_out: Sequences
    is_state_trained: BoolArray
    """(K,): whether the training steps have enough labels of each state."""
    scored_steps: IntArray
    """The steps of `held_out` that are labelled with such a state."""
    is_half: bool
    """Whether the fold belongs to the split into halves."""

    @property
    def scored_labels(self) -> IntArray:
        return self.held_out.labels[self.scored_steps]


def create_folds(data: Sequences, state_count: int) -> list[Fold]:
    """Split `data` into halves, which expose sensor drift, and again into 5 to 10 blocks.

    The boundaries weight all states equally, so that a rare state falls into several blocks.
    """
    labels = data.labels[data.labelled_steps]
    label_counts = np.bincount(labels, minlength=state_count)
    step_weights = np.zeros(len(data))
    step_weights[data.labelled_steps] = 1 / label_counts[labels]
    cumulative_weights = step_weights.cumsum() / step_weights.sum()
    fine_block_count = min(max(_MIN_BLOCK_COUNT, state_count + 1), _MAX_BLOCK_COUNT)
    folds = []
    for block_count in (2, fine_block_count):
        blocks = (cumulative_weights * block_count).astype(np.int64).clip(max=block_count - 1)
        for block in range(block_count):
            held_out = data.select_steps(np.flatnonzero(blocks == block))
            held_out_labels = held_out.labels[held_out.labelled_steps]
            training_counts = label_counts - np.bincount(held_out_labels, minlength=state_count)
            is_state_trained = training_counts >= _MIN_TRAINING_STEPS_PER_STATE
            held_out = held_out.subsample(_MAX_HELD_OUT_STEPS_PER_SPLIT // block_count)
            is_scored = is_state_trained[held_out.labels[held_out.labelled_steps]]
            if is_state_trained.sum() > 1 and is_scored.any():
                fold = Fold(
                    training_steps=np.flatnonzero(blocks != block),
                    held_out=held_out,
                    is_state_trained=is_state_trained,
                    scored_steps=held_out.labelled_steps[is_scored],
                    is_half=block_count == 2,
                )
                folds.append(fold)
    return folds


class WeightSearchResult(NamedTuple):
    weights: tuple[float, ...]
    score: ValidationScore
    log_densities: list[FloatArray]
    """The weighted log-densities of each fold's held-out steps."""


class CrossValidator:
    """Scores one candidate. `estimates` has its fit to the training steps of each of `folds`."""

    def __init__(self, folds: list[Fold], estimates: list[ModelEstimate], scorer: Scorer) -> None:
        self._folds = folds
        self._estimates = estimates
        self._scorer = scorer
        self._labels = np.concatenate([fold.scored_labels for fold in folds])
        self._matrices: list[FloatArray] = []
        self._log_densities: list[FloatArray] = []
        for fold, estimate in zip(folds, estimates, strict=True):
            matrices = build_transition_matrices(estimate.chain, fold.held_out.transitions)
            self._matrices.append(matrices)
            log_densities = estimate.compute_log_densities(fold.held_out.values)
            log_densities[:, ~fold.is_state_trained] = -np.inf
            self._log_densities.append(log_densities)

    def compute_penalised_loglik(self) -> float:
        """Return the held-out log-density under the labels, minus a penalty per parameter."""
        loglik = sum(
            log_densities[fold.scored_steps, fold.scored_labels].sum()
            for fold, log_densities in zip(self._folds, self._log_densities, strict=True)
        )
        return float(loglik - self._estimates[0].count_parameters() * np.log(len(self._labels)))

    def compute_score(self) -> ValidationScore:
        return self.score_log_densities(self._log_densities)

    def search_weights(self) -> WeightSearchResult:
        """Choose the emission weights by coordinate descent on the Brier score.

        A slow or drifting sensor repeats its evidence at every step, and so outweighs the others.
        """
        emission_count = len(self._estimates[0].estimators)
        best = WeightSearchResult(
            weights=(1.0,) * emission_count,
            score=self.compute_score(),
            log_densities=self._log_densities,
        )
        for _ in range(_MAX_WEIGHT_PASSES):
            previous = best
            for emission_index in range(emission_count):
                alternative = self._find_best_alternative(best, emission_index)
                if is_significantly_better(alternative.score, best.score):
                    best = alternative
            if best is previous:
                break
        return best

    def _find_best_alternative(
        self, current: WeightSearchResult, emission_index: int
    ) -> WeightSearchResult:
        """Try every other weight for one emission."""
        contributions = [
            estimate.compute_log_densities(fold.held_out.values, emission_index)
            for fold, estimate in zip(self._folds, self._estimates, strict=True)
        ]
        alternatives = []
        for weight in _EMISSION_WEIGHTS:
            weight_change = weight - current.weights[emission_index]
            if not weight_change:
                continue
            weights = list(current.weights)
            weights[emission_index] = weight
            log_densities = [
                total + weight_change * contribution
                for total, contribution in zip(current.log_densities, contributions, strict=True)
            ]
            score = self.score_log_densities(log_densities)
            alternatives.append(WeightSearchResult(tuple(weights), score, log_densities))
        return min(alternatives, key=lambda alternative: alternative.score.brier)

    def score_log_densities(self, log_densities_by_fold: list[FloatArray]) -> ValidationScore:
        """Filter each fold's held-out steps on other evidence, with the candidate's transitions."""
        scored_beliefs = []
        for fold, matrices, log_densities in zip(
            self._folds, self._matrices, log_densities_by_fold, strict=True
        ):
            beliefs = np.where(fold.is_state_trained, log_densities, -np.inf)
            filter_in_place(matrices, fold.held_out.transitions.matrix_indices, beliefs)
            scored_beliefs.append(beliefs[fold.scored_steps])
        return self._scorer(np.concatenate(scored_beliefs), self._labels)
