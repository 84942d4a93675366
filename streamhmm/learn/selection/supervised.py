"""Fitting with labels: cross-validate the candidates, then fit the best one to all the data."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.hmm.markov_chain import normalize_rows
from streamhmm.learn.classifier.inputs import choose_inputs
from streamhmm.learn.data.sequences import UNLABELLED, Sequences
from streamhmm.learn.em.baum_welch import ModelEstimate, fit_emissions, run_e_step, run_em
from streamhmm.learn.em.estimators import create_estimators
from streamhmm.learn.em.transition_estimator import TransitionEstimator
from streamhmm.learn.progress import ProgressTracker
from streamhmm.learn.selection.calibration import (
    ValidationScore,
    calibrate_temperature,
    score_beliefs,
)
from streamhmm.learn.selection.candidates import (
    Candidate,
    EmissionStructure,
    is_selectable,
    list_structures,
)
from streamhmm.learn.selection.classifier_trainer import CALIBRATION_PRIOR_POWER, ClassifierTrainer
from streamhmm.learn.selection.cross_validation import (
    CrossValidator,
    Fold,
    Scorer,
    create_folds,
    is_significantly_better,
)
from streamhmm.learn.selection.residuals import compute_effective_sample_ratio

ClassifierMode = Literal["auto", "on", "off"]

_MAX_EM_ITERATIONS = 30
_WEIGHTED_CANDIDATE_COUNT = 3
# Below this effective sample ratio, the readings are treated as drifting within states.
_DRIFT_THRESHOLD = 0.7
# With drift, a plain HMM must beat the classifier's Brier score by this fraction. Its score is the
# best of many candidates, and it degrades far more when later readings leave the training range.
_DRIFT_MARGIN = 0.2


class CandidateScore(NamedTuple):
    candidate: Candidate
    score: ValidationScore
    penalised_loglik: float


class SupervisedResult(NamedTuple):
    estimate: ModelEstimate
    candidate_scores: list[CandidateScore]
    """The selected candidate first. Empty if there are too few labels to cross-validate."""
    calibration_prior: FloatArray
    """(K,): what the temperature shrinks toward."""
    classifier: dict[str, Any] | None = None
    """The `classifier` section, if one was selected."""


@dataclass(frozen=True, kw_only=True)
class SupervisedTrainer:
    data: Sequences
    """The training data, with outliers replaced by NaN."""
    raw_data: Sequences
    """The same data with its outliers, for validation."""
    state_count: int
    columns: list[Column]
    transition_estimator: TransitionEstimator
    temperature: float | None
    """A fixed temperature, or None to calibrate one."""
    classifier_mode: ClassifierMode
    seed: int
    track: ProgressTracker

    def run(self) -> SupervisedResult:
        candidate_scores = _rank_candidates(self._cross_validate())
        if candidate_scores:
            selected = candidate_scores[0].candidate
        else:
            selected = Candidate(EmissionStructure())
        estimate = self._fit_candidates(self.data, [selected])[selected]
        emissions = list(estimate.emissions)
        for index, weight in enumerate(selected.emission_weights):
            emissions[index] = {**emissions[index], "weight": weight}
        estimate = replace(estimate, emissions=emissions)
        result = SupervisedResult(estimate, candidate_scores, self._class_prior)
        return self._add_classifier(result) if self._should_try_classifier(result) else result

    @cached_property
    def _class_prior(self) -> FloatArray:
        labels = self.data.labels[self.data.labelled_steps]
        return normalize_rows(np.bincount(labels, minlength=self.state_count) + 1)

    @cached_property
    def _folds(self) -> list[Fold]:
        return create_folds(self.raw_data, self.state_count)

    @cached_property
    def _estimates_by_fold(self) -> list[dict[Candidate, ModelEstimate]]:
        candidates = self._list_candidates()
        return [
            self._fit_candidates(self.data.select_steps(fold.training_steps), candidates)
            for fold in self.track(self._folds, "fitting cross-validation folds")
        ]

    def _create_validator(self, candidate: Candidate, prior: FloatArray) -> CrossValidator:
        estimates = [fold_estimates[candidate] for fold_estimates in self._estimates_by_fold]
        return CrossValidator(self._folds, estimates, self._create_scorer(prior))

    def _should_try_classifier(self, result: SupervisedResult) -> bool:
        if self.classifier_mode != "auto":
            return self.classifier_mode == "on"
        if not result.candidate_scores or self.temperature == 1:
            return False
        score = result.candidate_scores[0].score
        can_improve = is_significantly_better(score._replace(brier=0), score)
        # A user who sets every family has chosen the model.
        return can_improve and any(column.is_family_suggested for column in self.columns)

    def _add_classifier(self, result: SupervisedResult) -> SupervisedResult:
        """Validate a classifier with the transitions of the selected candidate."""
        input_set = choose_inputs(self.columns, self.data)
        if not input_set.inputs:
            if self.classifier_mode == "on":
                raise UserError("--classifier on needs a feature that is not constant")
            return result
        trainer = ClassifierTrainer(input_set, self.raw_data, self.state_count, self.seed)
        if not result.candidate_scores:
            return result._replace(classifier=trainer.fit_all_steps())
        plain = result.candidate_scores[0]
        prior = normalize_rows(self._class_prior**CALIBRATION_PRIOR_POWER)
        validator = self._create_validator(plain.candidate._replace(emission_weights=()), prior)
        fitted = trainer.cross_validate(self._folds, validator, self.track)
        candidate = plain.candidate._replace(classifier_weight=fitted.document["weight"])
        hybrid = plain._replace(candidate=candidate, score=fitted.score)
        if self.classifier_mode == "on" or self._prefers_classifier(hybrid.score, plain.score):
            return result._replace(
                candidate_scores=[hybrid, *result.candidate_scores],
                calibration_prior=prior,
                classifier=fitted.document,
            )
        others = sorted([hybrid, *result.candidate_scores[1:]], key=lambda other: other.score.brier)
        return result._replace(candidate_scores=[plain, *others])

    def _prefers_classifier(self, score: ValidationScore, plain_score: ValidationScore) -> bool:
        if self._is_drifting:
            return score.brier * (1 - _DRIFT_MARGIN) < plain_score.brier
        return is_significantly_better(score, plain_score)

    def _list_candidates(self) -> list[Candidate]:
        structures = list_structures(list(filter(is_selectable, self.columns)))
        candidates = [Candidate(structure) for structure in structures]
        if not self.data.is_fully_labelled:
            candidates += [
                Candidate(structure, uses_unlabelled_steps=True) for structure in structures
            ]
        return candidates

    def _cross_validate(self) -> list[CandidateScore]:
        if not self._folds:
            return []
        first_estimates = self._estimates_by_fold[0]
        results = []
        for candidate in self.track(self._list_candidates(), "scoring candidates"):
            validator = self._create_validator(candidate, self._class_prior)
            score = validator.compute_score()
            results.append(CandidateScore(candidate, score, validator.compute_penalised_loglik()))
        if not any(column.is_family_suggested for column in self.columns):
            return results

        multi_emission_results = [
            result
            for result in sorted(results, key=lambda result: result.score.brier)
            if len(first_estimates[result.candidate].estimators) > 1
        ]
        best_results = multi_emission_results[:_WEIGHTED_CANDIDATE_COUNT]
        for result in self.track(best_results, "tuning emission weights"):
            search = self._create_validator(result.candidate, self._class_prior).search_weights()
            if min(search.weights) < 1:
                weighted = result.candidate._replace(emission_weights=search.weights)
                results.append(result._replace(candidate=weighted, score=search.score))
        return results

    def _create_scorer(self, prior: FloatArray) -> Scorer:
        if self.temperature:
            return partial(score_beliefs, temperature=self.temperature, prior=prior)
        return partial(calibrate_temperature, prior=prior, drifting=self._is_drifting)

    @cached_property
    def _is_drifting(self) -> bool:
        labelled = self.data.select_steps(self.data.labelled_steps)
        label_weights = np.eye(self.state_count)[labelled.labels]
        return compute_effective_sample_ratio(labelled.values, label_weights) < _DRIFT_THRESHOLD

    def _fit_candidates(
        self, data: Sequences, candidates: list[Candidate]
    ) -> dict[Candidate, ModelEstimate]:
        """Fit `candidates`, which share the transitions and the emissions of the fixed columns."""
        selectable_columns = list(filter(is_selectable, self.columns))
        fixed_columns = [column for column in self.columns if not is_selectable(column)]
        fixed_estimators = create_estimators(fixed_columns)
        label_weights = np.zeros((len(data), self.state_count))
        label_weights[data.labelled_steps, data.labels[data.labelled_steps]] = 1
        chain = self.transition_estimator.estimate_from_path(
            _forward_fill_labels(data), self.state_count, data.transitions
        )
        posteriors = label_weights
        if not data.is_fully_labelled:
            estimators = fixed_estimators + EmissionStructure().create_estimators(
                selectable_columns
            )
            emissions = fit_emissions(estimators, data.values, label_weights)
            initial = ModelEstimate(chain, estimators, emissions)
            baseline = run_em(initial, data, self.transition_estimator, _MAX_EM_ITERATIONS)
            chain = baseline.chain
            posteriors = run_e_step(baseline, data).posteriors

        estimates = {}
        for uses_unlabelled_steps in {candidate.uses_unlabelled_steps for candidate in candidates}:
            weights = posteriors if uses_unlabelled_steps else label_weights
            fixed_emissions = fit_emissions(fixed_estimators, data.values, weights)
            for candidate in candidates:
                if candidate.uses_unlabelled_steps == uses_unlabelled_steps:
                    estimators = candidate.structure.create_estimators(selectable_columns)
                    estimates[candidate] = ModelEstimate(
                        chain=chain,
                        estimators=fixed_estimators + estimators,
                        emissions=fixed_emissions + fit_emissions(estimators, data.values, weights),
                        converged=True,
                    )
        return estimates


def _rank_candidates(results: list[CandidateScore]) -> list[CandidateScore]:
    """Sort by Brier score, with the selected candidate first.

    Among those that tie for the best score, prefer an unweighted one, then the highest likelihood.
    """
    if not results:
        return []
    ranked = sorted(results, key=lambda result: result.score.brier)
    best_score = ranked[0].score
    ties = [result for result in ranked if not is_significantly_better(best_score, result.score)]
    unweighted_ties = [result for result in ties if not result.candidate.emission_weights]
    selected = max(unweighted_ties or ties, key=lambda result: result.penalised_loglik)
    return [selected, *(result for result in ranked if result is not selected)]


def _forward_fill_labels(data: Sequences) -> IntArray:
    """Return an initial state path, in which each label lasts until the next one."""
    steps = np.where(data.labels == UNLABELLED, data.labelled_steps[0], np.arange(len(data)))
    return data.labels[np.maximum.accumulate(steps)]
