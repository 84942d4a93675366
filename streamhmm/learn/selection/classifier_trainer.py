"""Fitting a classifier, and choosing its weight by cross-validation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.classifier.evidence import Classifier
from streamhmm.hmm.classifier.forest import encode_forest
from streamhmm.hmm.classifier.spec import ClassifierSpec
from streamhmm.hmm.markov_chain import normalize_rows
from streamhmm.learn.classifier.inputs import InputSet, extract_columns
from streamhmm.learn.classifier.trees import Tree, build_forest, convert_estimator, fit_estimator
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.progress import ProgressTracker
from streamhmm.learn.selection.calibration import ValidationScore
from streamhmm.learn.selection.cross_validation import (
    CrossValidator,
    Fold,
    is_significantly_better,
)

MAX_FOREST_CHARACTERS = 600_000
_TREE_COUNT = 150
_MIN_TREES_PER_FOLD = 15
_TREES_PER_HALF = 20
# In order of preference. Each step's columns already summarise the earlier readings, so a low
# weight makes the filter lag. A higher one overrules the transitions, and the state flickers.
_WEIGHTS = (6.0, 2.0, 1.0, 0.5)
# Dividing by the whole class frequency, and then applying the weight, would favour rare states
# in the smoother and the Viterbi path. The evidence keeps this power of the frequency.
_KEPT_FREQUENCY_POWER = 0.7
CALIBRATION_PRIOR_POWER = 0.5
"""The evidence keeps part of the class frequency, so calibration applies only this power of it."""

_MIN_ROWS_PER_STATE = 1000
_TYPICAL_ROWS_PER_TREE = 4000
_MAX_ROWS_PER_TREE = 5000
_MAX_POOL_ROWS = 100_000
_MAX_POOL_VALUES = 2**25


class ClassifierFit(NamedTuple):
    document: dict[str, Any]
    """The `classifier` section."""
    score: ValidationScore


def _choose_state_row_limit(label_counts: IntArray) -> int:
    """Return the most rows of one state in a tree's sample."""
    row_limit = max(_TYPICAL_ROWS_PER_TREE // len(label_counts), _MIN_ROWS_PER_STATE)
    while label_counts.clip(max=row_limit).sum() > _MAX_ROWS_PER_TREE:
        row_limit -= 1
    return row_limit


class ClassifierTrainer:
    """Each tree gets its own sample of the labelled steps, in which common states are capped."""

    def __init__(self, input_set: InputSet, data: Sequences, state_count: int, seed: int) -> None:
        self._input_set = input_set
        self._rng = np.random.default_rng(seed)
        self._state_count = state_count
        label_counts = np.bincount(data.labels[data.labelled_steps], minlength=state_count)
        self._max_rows_per_state = _choose_state_row_limit(label_counts)

        # The pool limits the memory for a large table.
        pool_size = min(_MAX_POOL_ROWS, _MAX_POOL_VALUES // input_set.column_count)
        self._pool_steps = np.sort(self._sample_by_state(data.labels, pool_size // state_count))
        self._pool_labels = data.labels[self._pool_steps]
        self._pool_columns = extract_columns(input_set, data, self._pool_steps)

        self._sample_prior = self._compute_sample_prior(self._pool_labels)
        prior = self._sample_prior / (label_counts + 1) ** _KEPT_FREQUENCY_POWER
        self._prior = [float(f"{value:.6g}") for value in prior / prior.sum()]

    def fit_all_steps(self) -> dict[str, Any]:
        """Return a `classifier` section of weight 1, for data that cannot be cross-validated."""
        return self._build_document(self._grow_trees(self._pool_steps, _TREE_COUNT))

    def cross_validate(
        self, folds: list[Fold], validator: CrossValidator, track: ProgressTracker
    ) -> ClassifierFit:
        """The result joins the trees of the folds, except those that saw only half of the data."""
        block_count = sum(not fold.is_half for fold in folds)
        trees_per_block = max(_TREE_COUNT // max(block_count, 1), _MIN_TREES_PER_FOLD)
        trees_by_block = []
        evidence_by_fold = []
        for fold in track(folds, "fitting the classifier"):
            tree_count = _TREES_PER_HALF if fold.is_half else trees_per_block
            trees = self._grow_trees(fold.training_steps, tree_count)
            evidence_by_fold.append(self._compute_evidence(trees, fold.held_out))
            if not fold.is_half:
                trees_by_block.append(trees)

        scores = {
            weight: validator.score_log_densities([weight * rows for rows in evidence_by_fold])
            for weight in _WEIGHTS
        }
        best_score = min(scores.values(), key=lambda score: score.brier)
        weight = next(
            weight for weight in _WEIGHTS if not is_significantly_better(best_score, scores[weight])
        )
        # Interleaved, so that a forest that must be truncated still covers every fold.
        trees = [tree for group in zip(*trees_by_block, strict=True) for tree in group]
        document = self._build_document(trees) if trees else self.fit_all_steps()
        return ClassifierFit(document | {"weight": weight}, scores[weight])

    def _sample_by_state(self, labels: IntArray, max_rows_per_state: int) -> IntArray:
        """Return random indexes into `labels`."""
        samples = []
        for state in range(self._state_count):
            rows = np.flatnonzero(labels == state)
            sample_size = min(len(rows), max_rows_per_state)
            samples.append(self._rng.choice(rows, sample_size, replace=False))
        return np.concatenate(samples)

    def _compute_sample_prior(self, labels: IntArray) -> FloatArray:
        """Return the state frequencies in a tree's sample of `labels`."""
        counts = np.bincount(labels, minlength=self._state_count)
        return normalize_rows(counts.clip(max=self._max_rows_per_state) + 1)

    def _grow_trees(self, training_steps: IntArray, tree_count: int) -> list[Tree]:
        rows = np.flatnonzero(np.isin(self._pool_steps, training_steps))
        labels = self._pool_labels[rows]
        # The trees of all folds must share one prior.
        state_weights = self._sample_prior / self._compute_sample_prior(labels)
        trees = []
        for _ in range(tree_count):
            sample = self._sample_by_state(labels, self._max_rows_per_state)
            columns = self._pool_columns[rows[sample]]
            estimator = fit_estimator(columns, labels[sample], self._rng)
            has_missing = np.isnan(columns.sum(axis=0))
            trees.append(convert_estimator(estimator, state_weights, has_missing, self._rng))
        return trees

    def _build_document(self, trees: Sequence[Tree]) -> dict[str, Any]:
        forest = encode_forest(build_forest(trees, self._input_set.column_count))
        if len(forest) > MAX_FOREST_CHARACTERS:
            kept_count = math.floor(len(trees) * MAX_FOREST_CHARACTERS / len(forest))
            return self._build_document(trees[:kept_count])
        return {"prior": self._prior, **self._input_set.to_document(), "forest": forest}

    def _compute_evidence(self, trees: list[Tree], data: Sequences) -> FloatArray:
        """Return the evidence (N, K) at weight 1, from the kernel that the model will run."""
        spec = ClassifierSpec.model_validate(self._build_document(trees))
        classifier = Classifier(spec, self._input_set.features, data.gaps is not None)
        log_densities = np.zeros((len(data), self._state_count))
        for steps in data.get_sequence_slices():
            gaps = None if data.gaps is None else data.gaps[steps]
            classifier.apply_to_sequence(data.values[:, steps], gaps, log_densities[steps])
        return log_densities
