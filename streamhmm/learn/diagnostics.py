"""Statistics and notes about a fit, for the report and the comments in the model file."""

from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.emissions.estimator import Column, Parameters
from streamhmm.hmm.emissions.registry import load_family
from streamhmm.hmm.model import Model
from streamhmm.learn.data.dataset import Dataset
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.decoding import apply_per_stream
from streamhmm.learn.em.baum_welch import ModelEstimate
from streamhmm.learn.selection.supervised import CandidateScore
from streamhmm.learn.selection.unsupervised import UnsupervisedResult

THRESHOLDS = (0.9, 0.99)
_MIN_LABELS_PER_STATE = 10
_FLOOR_TOLERANCE = 1.01


class FitDiagnostics(NamedTuple):
    origin: str
    step_count: int
    sequence_count: int
    labelled_count: int
    mean_interval: float | None
    """The seconds between steps, if the data has timestamps."""
    tick_interval: float | None
    """The seconds between steps, if the data was resampled to a fixed interval."""
    loglik: float
    state_fractions: FloatArray
    """(K,): the fraction of the training steps in each state."""
    threshold_fractions: FloatArray
    """(thresholds, K): the fraction of the training steps at or above each of `THRESHOLDS`."""
    suggested_features: list[str]
    """The features whose family was inferred from their values."""
    candidate_scores: list[CandidateScore]
    """The cross-validation results, with the selected candidate first."""
    notes: list[str]


def collect_diagnostics(
    model: Model,
    dataset: Dataset,
    data: Sequences,
    columns: list[Column],
    candidate_scores: list[CandidateScore],
    notes: list[str],
) -> FitDiagnostics:
    index_by_name = {column.name: column.index for column in columns}
    values = data.values[[index_by_name[name] for name in model.features]]
    filtered, logliks = apply_per_stream(model, dataset, values, [model.filter, model.step_logliks])
    labels = data.labels[data.labelled_steps]
    state_fractions = filtered.mean(axis=0)
    if len(labels):
        state_fractions = np.bincount(labels, minlength=len(model.states)) / len(labels)
    threshold_fractions = [(filtered >= threshold).mean(axis=0) for threshold in THRESHOLDS]
    return FitDiagnostics(
        origin=dataset.table.origin,
        step_count=len(dataset),
        sequence_count=dataset.sequence_count,
        labelled_count=len(labels),
        mean_interval=dataset.compute_mean_interval(),
        tick_interval=dataset.tick_interval,
        loglik=float(np.nansum(logliks)),
        state_fractions=state_fractions,
        threshold_fractions=np.array(threshold_fractions),
        suggested_features=[column.name for column in columns if column.is_family_suggested],
        candidate_scores=candidate_scores,
        notes=notes,
    )


def build_column_notes(estimate: ModelEstimate, states: list[str]) -> list[str]:
    notes = []
    for estimator, parameters in zip(estimate.estimators, estimate.emissions, strict=True):
        for feature_index, column in enumerate(estimator.columns):
            if column.is_constant:
                notes.append(f"{column.name} is constant, so it adds no evidence for any state.")
                continue
            sds = _get_standard_deviations(parameters, feature_index)
            if sds is None:
                continue
            min_sd = column.scale.min_sd
            is_at_floor = (sds.reshape(len(states), -1) < min_sd * _FLOOR_TOLERANCE).any(axis=1)
            if is_at_floor.any():
                notes.append(
                    f"{column.name} is nearly constant in "
                    f"{', '.join(np.array(states)[is_at_floor])}, so its standard deviation "
                    f"there is set to the floor of {min_sd:.3g}."
                )
    return notes


def _get_standard_deviations(parameters: Parameters, feature_index: int) -> FloatArray | None:
    spread_key = load_family(parameters["type"]).spread_key
    if spread_key is None:
        return None
    spread: FloatArray = parameters[spread_key]
    is_covariance = spread.ndim == 3
    return np.sqrt(spread[:, feature_index, feature_index]) if is_covariance else spread


def build_supervised_notes(
    states: list[str], data: Sequences, candidate_scores: list[CandidateScore]
) -> list[str]:
    label_counts = np.bincount(data.labels[data.labelled_steps])
    notes = [
        f"{state} has only {count} labelled {'row' if count == 1 else 'rows'}."
        for state, count in zip(states, label_counts, strict=True)
        if count < _MIN_LABELS_PER_STATE
    ]
    if not candidate_scores:
        notes.append(
            "There are too few labels for cross-validation, so the temperature is not calibrated."
        )
    return notes


def build_unsupervised_notes(states: list[str], result: UnsupervisedResult) -> list[str]:
    notes = [
        "Without labels the temperature is not calibrated, so probabilities may be overconfident."
    ]
    if result.unused_state_count:
        used_count = len(states) - result.unused_state_count
        notes.append(
            f"Unused states: {', '.join(states[used_count:])}. The model fits the data as well "
            f"without them; try --states {used_count}."
        )
    if not result.estimate.converged:
        notes.append("Baum-Welch reached its iteration limit before the likelihood converged.")
    return notes
