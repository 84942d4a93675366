"""Trains a model document on encoded data, with or without labels."""

from typing import Any, Literal, NamedTuple

from streamhmm.learn.data.outliers import CleanedData
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.diagnostics import (
    build_column_notes,
    build_supervised_notes,
    build_unsupervised_notes,
)
from streamhmm.learn.em.transition_estimator import (
    MIN_SEQUENCES_TO_LEARN_START,
    SUPERVISED_EXIT_PSEUDOCOUNT,
    UNSUPERVISED_EXIT_PSEUDOCOUNT,
    TransitionEstimator,
)
from streamhmm.learn.model_document import build_model_document, build_supervised_sections
from streamhmm.learn.progress import ProgressTracker
from streamhmm.learn.selection.left_to_right import fit_left_to_right
from streamhmm.learn.selection.supervised import CandidateScore, ClassifierMode, SupervisedTrainer
from streamhmm.learn.selection.unsupervised import UnsupervisedTrainer
from streamhmm.learn.topology import infer_allowed_transitions


class TrainingOptions(NamedTuple):
    """The arguments of `fit` that affect training, and two properties of its data."""

    temperature: float | None
    classifier_mode: ClassifierMode
    learn_start: bool | None
    left_to_right: bool
    restart_count: int
    seed: int
    track: ProgressTracker
    sequence_count: int
    is_continuous_time: bool

    @property
    def allows_absorbing_states(self) -> bool:
        """A start from the stationary distribution would begin in the absorbing state."""
        return self.learn_start is not False

    def should_learn_start(self) -> bool:
        if self.left_to_right:
            return True
        if self.learn_start is None:
            return self.sequence_count >= MIN_SEQUENCES_TO_LEARN_START
        return self.learn_start


class TrainingResult(NamedTuple):
    document: dict[str, Any]
    candidate_scores: list[CandidateScore]
    notes: list[str]


def train_supervised(
    raw_data: Sequences, cleaned: CleanedData, state_names: list[str], options: TrainingOptions
) -> TrainingResult:
    allowed_transitions = None
    if options.allows_absorbing_states:
        allowed_transitions = infer_allowed_transitions(
            raw_data.labels, raw_data.is_sequence_start, len(state_names), options.left_to_right
        )
    learn_start = allowed_transitions is not None or options.should_learn_start()
    result = SupervisedTrainer(
        data=cleaned.data,
        raw_data=raw_data,
        state_count=len(state_names),
        columns=cleaned.columns,
        transition_estimator=TransitionEstimator(
            SUPERVISED_EXIT_PSEUDOCOUNT, learn_start, allowed_transitions
        ),
        temperature=options.temperature,
        classifier_mode=options.classifier_mode,
        seed=options.seed,
        track=options.track,
    ).run()
    scores = result.candidate_scores
    temperature = scores[0].score.temperature if scores else options.temperature or 1.0
    document = build_model_document(
        result.estimate,
        state_names,
        is_continuous_time=options.is_continuous_time,
        include_start=learn_start,
        temperature=temperature,
    )
    notes = [
        *build_column_notes(result.estimate, state_names),
        *cleaned.notes,
        *build_supervised_notes(state_names, raw_data, scores),
    ]
    return TrainingResult(document | build_supervised_sections(result, temperature), scores, notes)


def train_unsupervised(
    cleaned: CleanedData, state_count: int | Literal["auto"], options: TrainingOptions
) -> TrainingResult:
    learn_start = options.should_learn_start()
    trainer = UnsupervisedTrainer(
        data=cleaned.data,
        columns=cleaned.columns,
        transition_estimator=TransitionEstimator(UNSUPERVISED_EXIT_PSEUDOCOUNT, learn_start),
        restart_count=options.restart_count,
        seed=options.seed,
        track=options.track,
    )
    if options.left_to_right and state_count != "auto":
        result = fit_left_to_right(trainer, state_count)
    else:
        result = trainer.run(state_count=None if state_count == "auto" else state_count)
        if options.allows_absorbing_states and (
            absorbing_estimate := trainer.refit_absorbing_states(result.estimate)
        ):
            result = result._replace(estimate=absorbing_estimate)
            learn_start = True
    state_names = [f"state{index + 1}" for index in range(result.estimate.state_count)]
    document = build_model_document(
        result.estimate,
        state_names,
        is_continuous_time=options.is_continuous_time,
        include_start=learn_start,
        temperature=options.temperature or 1.0,
    )
    notes = [
        *build_column_notes(result.estimate, state_names),
        *cleaned.notes,
        *build_unsupervised_notes(state_names, result),
    ]
    return TrainingResult(document, [], notes)
