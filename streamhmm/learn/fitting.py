"""The `fit` function: from a table to a model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from streamhmm.common.errors import UserError, quote_value
from streamhmm.common.schema import require_distinct
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.hmm.misfit import MisfitSpec
from streamhmm.hmm.model import Model
from streamhmm.learn.data.columns import read_columns
from streamhmm.learn.data.dataset import Dataset, build_sequences, load_dataset
from streamhmm.learn.data.labels import LabelSource, StateLabels, derive_states_from_labels
from streamhmm.learn.data.outliers import exclude_outliers
from streamhmm.learn.data.sequences import UNLABELLED, Sequences
from streamhmm.learn.data.table_loader import build_dialect
from streamhmm.learn.diagnostics import FitDiagnostics, collect_diagnostics
from streamhmm.learn.misfit_calibration import calibrate_misfit
from streamhmm.learn.progress import ProgressTracker, track_silently
from streamhmm.learn.reports.fit_report import format_fit_report
from streamhmm.learn.reports.model_writer import save_model
from streamhmm.learn.selection.supervised import CandidateScore, ClassifierMode
from streamhmm.learn.topology import sort_left_to_right
from streamhmm.learn.training import TrainingOptions, train_supervised, train_unsupervised
from streamhmm.learn.warm_start import check_warm_start_arguments, fit_from_model

MAX_STATES = 64
MAX_FEATURES = 256


@dataclass(frozen=True)
class FitResult:
    """A fitted `model` and its diagnostics. Print it for the report."""

    model: Model
    diagnostics: FitDiagnostics

    def __str__(self) -> str:
        return format_fit_report(self.model, self.diagnostics)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file: commented YAML, or JSON if `path` ends in .json."""
        save_model(Path(path), self.model, self.diagnostics)


def fit(
    data: Any,
    features: Sequence[str] = (),
    *,
    label: str | None = None,
    states: int | Literal["auto"] | None = None,
    time: str | None = None,
    stream: str | None = None,
    missing: Any = None,
    long: Sequence[str] | None = None,
    emissions: Mapping[str, str] | None = None,
    labels: Any = None,
    otherwise: str | int | None = None,
    timezone: str | None = None,
    temperature: float | None = None,
    classifier: ClassifierMode = "auto",
    learn_start: bool | None = None,
    left_to_right: bool = False,
    init: Model | str | os.PathLike[str] | None = None,
    restarts: int = 10,
    seed: int = 0,
    track: ProgressTracker = track_silently,
) -> FitResult:
    """Fit a model to a file, a data frame, a mapping of columns or a (T, D) array.

    Pass a `label` column, a table of intervals as `labels`, or the number of `states`. With a
    `time` column the model is in continuous time. `emissions` maps features to families.
    `init` is a model to start from, which then defines the states, features and families.
    """
    features = [features] if isinstance(features, str) else list(features)
    label_source = LabelSource(
        column=label, intervals=labels, otherwise=otherwise, timezone=timezone, stream=stream
    )
    initial_model = init if init is None or isinstance(init, Model) else Model.load(init)
    if initial_model:
        check_warm_start_arguments(initial_model, features, states, emissions, left_to_right)
        if classifier == "on":
            raise UserError("--init refits only the HMM; remove --classifier on")
        features = list(initial_model.features)
        states = None if label_source else len(initial_model.states)
    _check_arguments(features, label_source, states, temperature, restarts)
    _check_classifier_mode(classifier, label_source)
    if left_to_right and (states == "auto" or learn_start is False):
        raise UserError("--left-to-right cannot be combined with --states auto or --long-run-start")

    column_names = features + label_source.get_data_columns()
    dataset = load_dataset(data, column_names, time, stream, dialect=build_dialect(missing, long))
    origin = dataset.table.origin
    min_row_count = states if isinstance(states, int) else 2
    if len(dataset) < min_row_count:
        raise UserError(
            f"{origin}: too few rows: fitting needs at least {min_row_count}, got {len(dataset)}"
        )
    if initial_model:
        warm_start = fit_from_model(initial_model, dataset, label_source, temperature, learn_start)
        return _build_result(
            warm_start.document, dataset, warm_start.data, warm_start.columns, [], warm_start.notes
        )
    if label_source:
        state_labels = derive_states_from_labels(dataset, label_source, MAX_STATES)
        if left_to_right:
            state_labels = sort_left_to_right(state_labels, dataset.is_sequence_start)
    else:
        state_labels = StateLabels(states=[], labels=np.full(len(dataset), UNLABELLED))
    encoded = read_columns(dataset.table, features, emissions or {}, state_labels.states)
    raw_data = build_sequences(
        dataset, encoded.values, state_labels.labels, dataset.is_continuous_time
    )
    cleaned = exclude_outliers(encoded.columns, raw_data)
    options = TrainingOptions(
        temperature=temperature,
        classifier_mode=classifier,
        learn_start=learn_start,
        left_to_right=left_to_right,
        restart_count=restarts,
        seed=seed,
        track=track,
        sequence_count=dataset.sequence_count,
        is_continuous_time=dataset.is_continuous_time,
    )
    if states is None:
        trained = train_supervised(raw_data, cleaned, state_labels.states, options)
    else:
        trained = train_unsupervised(cleaned, states, options)
    notes = [*dataset.notes, *trained.notes]
    return _build_result(
        trained.document, dataset, raw_data, cleaned.columns, trained.candidate_scores, notes
    )


def _build_result(
    document: dict[str, Any],
    dataset: Dataset,
    data: Sequences,
    columns: list[Column],
    candidate_scores: list[CandidateScore],
    notes: list[str],
) -> FitResult:
    """Complete the model `document` with its misfit thresholds, and describe the fit."""
    model = Model.from_dict(document)
    column_names = [column.name for column in columns]
    values = data.values[[column_names.index(name) for name in model.features]]
    if thresholds := calibrate_misfit(model, dataset, values):
        model = Model(model.spec.model_copy(update={"misfit": MisfitSpec(thresholds=thresholds)}))
    if list(model.features) != column_names:
        notes.append(f"Array inputs must use this feature order: {', '.join(model.features)}.")
    if len(model.states) > 1:
        for state in np.array(model.states)[np.isinf(model.mean_stays())]:
            notes.append(f"{state} is absorbing: a stream that enters it never leaves it.")
    diagnostics = collect_diagnostics(model, dataset, data, columns, candidate_scores, notes)
    return FitResult(model, diagnostics)


def _check_classifier_mode(mode: object, label_source: LabelSource) -> None:
    if mode not in get_args(ClassifierMode):
        raise UserError(f"--classifier must be auto, on or off, got {quote_value(mode)}")
    if mode == "on" and not label_source:
        raise UserError("--classifier on needs labels; add --label or --labels")


def _check_arguments(
    features: list[str],
    label_source: LabelSource,
    states: object,
    temperature: float | None,
    restarts: int,
) -> None:
    if not 0 < len(features) <= MAX_FEATURES:
        raise UserError(f"--features needs 1 to {MAX_FEATURES} names, got {len(features)}")
    require_distinct(features)
    if bool(label_source) == (states is not None):
        raise UserError("pass either labels (--label or --labels) or --states, but not both")
    if states not in (None, "auto", *range(1, MAX_STATES + 1)):
        raise UserError(
            f"--states must be auto or a number from 1 to {MAX_STATES}, got {quote_value(states)}"
        )
    label_columns = label_source.get_data_columns()
    if isinstance(label_source.column, str) and set(label_columns) & set(features):
        raise UserError(
            f"{quote_value(label_source.column)} cannot be both the label and a feature; "
            "remove it from --features"
        )
    if temperature is not None and not 0.001 <= temperature <= 1e6:
        raise UserError(f"--temperature must be from 0.001 to 1,000,000, got {temperature:g}")
    if restarts < 1:
        raise UserError(f"--restarts must be at least 1, got {restarts}")
