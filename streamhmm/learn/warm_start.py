"""`fit --init`: Baum-Welch from an existing model, keeping its states and its structure."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import UserError, quote_value
from streamhmm.hmm.emissions.estimator import DEFAULT_COMPONENT_COUNT, Column, Estimator
from streamhmm.hmm.markov_chain import normalize_rows
from streamhmm.hmm.model import Model
from streamhmm.learn.data.columns import EncodedColumns, check_values, encode_column
from streamhmm.learn.data.dataset import Dataset, build_sequences
from streamhmm.learn.data.labels import LabelSource, match_labels_to_states
from streamhmm.learn.data.outliers import exclude_outliers
from streamhmm.learn.data.scale import measure_scale
from streamhmm.learn.data.sequences import UNLABELLED, Sequences
from streamhmm.learn.em.baum_welch import ModelEstimate, fit_emissions, run_em
from streamhmm.learn.em.e_step import clamp_to_labels, run_forward_backward
from streamhmm.learn.em.transition_estimator import (
    MIN_SEQUENCES_TO_LEARN_START,
    SUPERVISED_EXIT_PSEUDOCOUNT,
    MarkovChain,
    TransitionEstimator,
    build_transition_matrices,
)
from streamhmm.learn.model_document import build_model_document, round_parameters

# A state with fewer expected steps keeps the parameters of the initial model.
_MIN_STATE_STEPS = 2


class WarmStartResult(NamedTuple):
    document: dict[str, Any]
    data: Sequences
    columns: list[Column]
    notes: list[str]


def check_warm_start_arguments(
    model: Model,
    features: list[str],
    states: object,
    emissions: Mapping[str, str] | None,
    left_to_right: bool,
) -> None:
    if features and set(features) not in (set(model.features), set(model.spec.emissions)):
        raise UserError(
            f"--features differs from the features of --init, {quote_value(model.features)}; "
            "remove --features"
        )
    if states not in (None, len(model.states)):
        raise UserError(
            f"--states is {states}, but --init has {len(model.states)} states; remove --states"
        )
    if emissions or left_to_right:
        raise UserError(
            "--init keeps the model's families and zeros, so it cannot be combined with "
            "--emission or --left-to-right; edit the model file instead"
        )


def fit_from_model(
    model: Model,
    dataset: Dataset,
    label_source: LabelSource,
    temperature: float | None,
    learn_start: bool | None,
) -> WarmStartResult:
    """Labelled steps are clamped to their labels, and all other steps are unlabelled."""
    encoded = _read_model_columns(dataset, model)
    labels = np.full(len(dataset), UNLABELLED)
    if label_source:
        labels = match_labels_to_states(dataset, label_source, model.states)
    raw_data = build_sequences(dataset, encoded.values, labels, model.continuous)
    cleaned = exclude_outliers(encoded.columns, raw_data)
    if learn_start is None:
        learn_start = dataset.sequence_count >= MIN_SEQUENCES_TO_LEARN_START
    transition_estimator = TransitionEstimator(SUPERVISED_EXIT_PSEUDOCOUNT, learn_start)
    trainer = _WarmStartTrainer(model, cleaned.data, cleaned.columns, transition_estimator)
    estimate = trainer.run()
    notes = [*dataset.notes, *cleaned.notes]
    for state in trainer.unvisited_states:
        notes.append(f"{model.states[state]} does not occur in the data, so it is unchanged.")
    if model.spec.classifier:
        notes.append("The classifier of --init is not kept. Fit without --init to train a new one.")
    document = trainer.build_document(estimate, temperature)
    return WarmStartResult(document, raw_data, cleaned.columns, notes)


def _read_model_columns(dataset: Dataset, model: Model) -> EncodedColumns:
    """Encode the features of `model`, each for the family that it has there."""
    if model.continuous and dataset.gaps is None:
        raise UserError("--init: the model is in continuous time, so it needs --time")
    if dataset.is_continuous_time and not model.continuous:
        raise UserError("--init: the model is in discrete time; remove --time")
    columns: list[Column] = []
    column_values = []
    for name, emission in model.spec.emissions.items():
        mixture_weights = getattr(emission, "weights", [[0] * DEFAULT_COMPONENT_COUNT])
        for feature in emission.describe_features(name, model.states):
            values = encode_column(dataset.table, feature)
            check_values(dataset.table, feature.name, values)
            column = Column(
                name=feature.name,
                requested_name=name,
                index=len(columns),
                family=emission.type,
                scale=measure_scale(values),
                symbols=tuple(getattr(emission, "symbols", ())),
                component_count=max(map(len, mixture_weights)),
            )
            columns.append(column)
            column_values.append(values)
    return EncodedColumns(columns, np.array(column_values))


class _WarmStartTrainer:
    def __init__(
        self,
        model: Model,
        data: Sequences,
        columns: list[Column],
        transition_estimator: TransitionEstimator,
    ) -> None:
        self._model = model
        self._data = data
        matrix = model.transition if model.rates is None else model.rates
        self._chain = MarkovChain(start=model.start, matrix=matrix)
        is_allowed = (matrix != 0) | (np.eye(len(matrix), dtype=bool) & model.continuous)
        self._transition_estimator = replace(
            transition_estimator, learn_start=True, allowed_transitions=is_allowed
        )
        self.unvisited_states: list[int] = []
        self._learn_start = transition_estimator.learn_start
        self._estimators: list[Estimator] = [
            emission.estimator_class(
                tuple(column for column in columns if column.requested_name == name)
            )
            for name, emission in model.spec.emissions.items()
        ]

    def run(self) -> ModelEstimate:
        data = self._data
        log_densities = np.zeros((len(data), len(self._model.states)))
        self._model.joint_density.add_log_densities(data.values, log_densities)
        clamp_to_labels(log_densities, data)
        matrices = build_transition_matrices(self._chain, data.transitions)
        expectations = run_forward_backward(
            matrices, data.transitions.matrix_indices, log_densities
        )
        emissions = fit_emissions(self._estimators, data.values, expectations.posteriors)
        initial = ModelEstimate(self._chain, self._estimators, emissions)
        is_visited = expectations.posteriors.sum(axis=0) >= _MIN_STATE_STEPS
        self.unvisited_states = np.flatnonzero(~is_visited).tolist()
        # EM would otherwise reuse an unvisited state for a part of another state's readings.
        is_allowed = np.asarray(self._transition_estimator.allowed_transitions)
        has_visited_target = (is_allowed & is_visited).any(axis=1, keepdims=True)
        is_allowed = is_allowed & (is_visited | ~has_visited_target)
        initial = replace(
            initial, chain=self._chain._replace(matrix=self._chain.matrix * is_allowed)
        )
        estimator = replace(self._transition_estimator, allowed_transitions=is_allowed)
        return run_em(initial, data, estimator)

    def build_document(self, estimate: ModelEstimate, temperature: float | None) -> dict[str, Any]:
        """Return the model file's content, with the names and the zeros of the initial model."""
        model = self._model
        unvisited_states = self.unvisited_states
        matrix = estimate.chain.matrix.copy()
        matrix[unvisited_states] = self._chain.matrix[unvisited_states]
        matrix[:, unvisited_states] = self._chain.matrix[:, unvisited_states]
        if not model.continuous:
            matrix = normalize_rows(matrix)
        start = model.start
        if self._learn_start:
            start = np.where(model.start > 0, estimate.chain.start, 0)
        document = build_model_document(
            replace(estimate, chain=MarkovChain(start / start.sum(), matrix)),
            list(model.states),
            is_continuous_time=model.continuous,
            include_start=self._learn_start or model.spec.start is not None,
            temperature=temperature or (1.0 if model.spec.classifier else model.temperature),
        )
        if model.spec.calibration_prior:
            document["calibration_prior"] = model.spec.calibration_prior
        document["emissions"] = {
            name: _merge_emission(
                emission.model_dump(),
                round_parameters(parameters, estimator),
                emission.per_state_keys,
                unvisited_states,
            )
            for (name, emission), parameters, estimator in zip(
                model.spec.emissions.items(), estimate.emissions, self._estimators, strict=True
            )
        }
        return document


def _merge_emission(
    initial: dict[str, Any],
    fitted: dict[str, Any],
    per_state_keys: tuple[str, ...],
    unvisited_states: list[int],
) -> dict[str, Any]:
    """Replace only the per-state parameters, so that settings such as `weight` are kept."""
    merged = dict(initial)
    for key in per_state_keys:
        if not isinstance(fitted.get(key), list):
            continue
        rows = list(fitted[key])
        old_rows = initial[key] if isinstance(initial[key], list) else [initial[key]] * len(rows)
        for state in unvisited_states:
            rows[state] = old_rows[state]
        if key in ("p", "rate") and None not in old_rows:
            rows = _restore_zeros(np.array(old_rows), np.array(rows), key == "p").tolist()
        merged[key] = rows
    return merged


def _restore_zeros(old: FloatArray, new: FloatArray, is_probability: bool) -> FloatArray:
    """Keep a reading impossible in every state in which the initial model rules it out."""
    restored = np.where(old == 0, 0, new)
    if restored.ndim == 2:
        return np.asarray(restored / restored.sum(axis=1, keepdims=True))
    return np.where(is_probability & (old == 1), 1, restored)
