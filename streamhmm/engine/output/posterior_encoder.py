"""Encodes the payloads of `posterior` messages."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.engine.output.json_objects import create_object_factory
from streamhmm.engine.results import StepBatch, decode_features
from streamhmm.engine.spec.pipeline import PipelineSpec
from streamhmm.hmm.batch_result import BatchResult
from streamhmm.hmm.model import Model

_DECIMAL_PLACES = 6
_MAX_ROUNDED_MAGNITUDE = 1e12
_encode_json = msgspec.json.Encoder().encode


# The field names of these Structs are the published JSON keys.
class _SmoothedStep(msgspec.Struct, gc=False):
    step: int
    time: float
    posterior: object


class _ViterbiRun(msgspec.Struct, gc=False):
    state: str
    steps: int


class _PosteriorMessage(msgspec.Struct, gc=False, omit_defaults=True):
    stream: str
    step: int
    time: float
    state: str
    posterior: object
    forecast: object
    smoothed: _SmoothedStep | None
    viterbi: list[_ViterbiRun] | None
    loglik: float  # msgspec encodes NaN and infinity as null
    time_left: float | None = None
    forecast_mean: object = None
    explain: object = None
    time_to: float | None = None


def _round_values(values: FloatArray) -> FloatArray:
    """Round values of any magnitude. np.round scales its input, which would overflow large ones."""
    limit = _MAX_ROUNDED_MAGNITUDE
    if np.abs(values).max(initial=0) < limit:
        return values.round(_DECIMAL_PLACES)
    rounded_values = values.clip(-limit, limit).round(_DECIMAL_PLACES)
    return np.where(np.abs(values) < limit, rounded_values, values)


class PosteriorEncoder:
    """Builds one field at a time for a whole batch, so that the per-step loops run in C."""

    def __init__(self, spec: PipelineSpec, model: Model, horizon_keys: list[str]) -> None:
        self.include_explanation = False
        """Whether to add each step's feature values and their log densities."""
        self._spec = spec
        self._model = model
        self._build_state_object = create_object_factory(model.states)
        self._build_horizon_object = create_object_factory(horizon_keys)
        self._build_feature_object = create_object_factory(list(model.feature_means))
        # `time_left` is in seconds, or in steps for a discrete-time model without `every`.
        time_scale = spec.every if spec.every and not model.continuous else 1
        self._mean_dwell_times = model.mean_stays() * time_scale
        target_states = [model.states.index(state) for state in spec.publish.time_to]
        self._hitting_times = model.time_to(target_states) * time_scale if target_states else None
        means_by_feature = np.array(list(model.feature_means.values()))
        self._feature_means_by_state = means_by_feature.reshape(-1, len(model.states)).T

    def encode(self, batch: StepBatch) -> list[bytes]:
        """Return one payload per step."""
        results = batch.results
        step_count = len(batch.streams)
        lag = self._spec.lag
        build_state_object = self._build_state_object
        steps = results.steps.tolist()
        posteriors = map(build_state_object, *results.posteriors.round(_DECIMAL_PLACES).T.tolist())
        smoothed = map(build_state_object, *results.smoothed.round(_DECIMAL_PLACES).T.tolist())
        smoothed_steps = [
            # `time != time` tests for NaN without a function call.
            None if time != time else _SmoothedStep(step - lag, time, distribution)
            for step, time, distribution in zip(
                steps, results.smoothed_times.tolist(), smoothed, strict=True
            )
        ]
        forecasts_by_horizon = [
            map(build_state_object, *state_columns)
            for state_columns in results.forecasts.round(_DECIMAL_PLACES)
            .transpose(1, 2, 0)
            .tolist()
        ]
        forecasts: Iterable[object]
        if forecasts_by_horizon:
            forecasts = map(self._build_horizon_object, *forecasts_by_horizon)
        else:
            forecasts = [{}] * step_count
        # One iterable per field of _PosteriorMessage, in order.
        messages = map(
            _PosteriorMessage,
            batch.streams,
            steps,
            batch.times.tolist(),
            map(self._model.states.__getitem__, results.states.tolist()),
            posteriors,
            forecasts,
            smoothed_steps,
            self._build_viterbi_paths(results) if self._spec.window else [None] * step_count,
            _round_values(results.logliks).tolist(),
            *self._build_optional_fields(batch),
        )
        return list(map(_encode_json, messages))

    def _build_viterbi_paths(self, results: BatchResult) -> list[Any]:
        state_names = map(self._model.states.__getitem__, results.run_states.tolist())
        runs = list(map(_ViterbiRun, state_names, results.run_lengths.tolist()))
        return [runs[start:end] for start, end in pairwise(results.run_offsets.tolist())]

    def _build_optional_fields(self, batch: StepBatch) -> list[Iterable[Any]]:
        """Return the values of the fields after `loglik`, if any of them is enabled."""
        options = self._spec.publish
        if not (
            options.time_left
            or options.forecast_mean
            or options.time_to
            or self.include_explanation
        ):
            return []
        omitted = [None] * len(batch.streams)
        return [
            self._compute_remaining_times(batch.results) if options.time_left else omitted,
            self._build_forecast_means(batch.results) if options.forecast_mean else omitted,
            self._build_explanations(batch) if self.include_explanation else omitted,
            self._compute_times_to_target(batch.results) if options.time_to else omitted,
        ]

    def _compute_remaining_times(self, results: BatchResult) -> list[float]:
        """Return the most probable state's mean dwell time, weighted by its probability."""
        probabilities = results.posteriors.max(axis=1)
        expected_times = probabilities * self._mean_dwell_times[results.states]
        remaining_times: list[float] = _round_values(expected_times).tolist()
        return remaining_times

    def _compute_times_to_target(self, results: BatchResult) -> list[float]:
        """Return the expected time until a state of `time_to`, which may be infinite."""
        assert self._hitting_times is not None
        # A state with probability 0 adds nothing, even if its own time is infinite.
        state_times = np.where(results.posteriors > 0, self._hitting_times, 0)
        # Summed state by state, so that the rounding does not depend on the batch size.
        expected_times = np.asarray(sum((results.posteriors * state_times).T))
        times: list[float] = _round_values(expected_times).tolist()
        return times

    def _build_forecast_means(self, results: BatchResult) -> list[object]:
        # Summed state by state, because the rounding of a matrix product depends on the batch size.
        forecasts = results.forecasts[..., np.newaxis]
        means = sum(
            forecasts[:, :, state] * state_means
            for state, state_means in enumerate(self._feature_means_by_state)
        )
        return [
            self._build_horizon_object(
                *(self._build_feature_object(*horizon_means) for horizon_means in step_means)
            )
            for step_means in _round_values(np.asarray(means)).tolist()
        ]

    def _build_explanations(self, batch: StepBatch) -> Iterable[object]:
        values = batch.values
        log_densities_by_term = {
            term: _round_values(log_densities).tolist()
            for term, log_densities in self._model.compute_contributions(values).items()
        }
        for row, features in enumerate(decode_features(self._model.feature_types, values)):
            log_density = {
                term: self._build_state_object(*log_densities[row])
                for term, log_densities in log_densities_by_term.items()
            }
            explanation: dict[str, object] = {"features": features, "log_density": log_density}
            if batch.classifier_evidence is not None:
                evidence = _round_values(batch.classifier_evidence[row]).tolist()
                explanation["classifier"] = self._build_state_object(*evidence)
            yield explanation
