"""Scoring a model's filtered, smoothed and Viterbi states against labels."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.common.durations import SECONDS_PER_DAY
from streamhmm.common.errors import UserError, quote_value
from streamhmm.hmm.model import Model
from streamhmm.learn.data.dataset import Dataset, load_dataset
from streamhmm.learn.data.labels import LabelSource, match_labels_to_states
from streamhmm.learn.data.sequences import UNLABELLED
from streamhmm.learn.data.table_loader import build_dialect
from streamhmm.learn.decoding import decode_dataset
from streamhmm.learn.reports.evaluation_report import format_evaluation_report
from streamhmm.learn.scores import CalibrationBin, DetectionScore, EvaluationScores, MethodScores
from streamhmm.learn.selection.calibration import score_beliefs

DEFAULT_THRESHOLDS = (0.5, 0.9, 0.99)
_CALIBRATION_BIN_EDGES = (0.0, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)


class Evaluation(EvaluationScores):
    """The result of `evaluate`. Print it for the report."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return format_evaluation_report(self)


def evaluate(
    model: Model,
    data: Any,
    *,
    label: str | None = None,
    time: str | None = None,
    stream: str | None = None,
    missing: Any = None,
    long: Sequence[str] | None = None,
    labels: Any = None,
    otherwise: str | int | None = None,
    timezone: str | None = None,
    thresholds: Sequence[float] = DEFAULT_THRESHOLDS,
) -> Evaluation:
    """Compare a model with a `label` column, or with a table of intervals given as `labels`."""
    label_source = LabelSource(label, labels, otherwise, timezone, stream)
    if not label_source:
        raise UserError("evaluation needs labels: set --label or --labels")
    for threshold in thresholds:
        if not 0 < threshold <= 1:
            raise UserError(
                f"--threshold must be above 0 and at most 1, not {quote_value(threshold)}"
            )
    column_names = [*model.features, *label_source.get_data_columns()]
    dataset = load_dataset(data, column_names, time, stream, dialect=build_dialect(missing, long))
    decoded = decode_dataset(model, dataset)
    step_labels = match_labels_to_states(dataset, label_source, model.states)
    scorer = _LabelScorer(dataset, step_labels, model.states)
    frequencies = np.bincount(scorer.labels) / len(scorer.labels)
    one_hot_path = np.eye(len(model.states))[decoded.viterbi]
    return Evaluation(
        states=list(model.states),
        steps=len(scorer.labels),
        days=scorer.duration_days,
        base_rate_brier=float(1 - frequencies @ frequencies) / 2,
        filtered=scorer.score_method(decoded.filtered, thresholds),
        smoothed=scorer.score_method(decoded.smoothed, thresholds),
        viterbi=scorer.score_method(one_hot_path, thresholds=()),
    )


class _LabelScorer:
    """Scores probabilities on the labelled steps only. An episode is a run of one label."""

    def __init__(self, dataset: Dataset, step_labels: IntArray, states: Sequence[str]) -> None:
        self._states = states
        self._steps = np.flatnonzero(step_labels != UNLABELLED)
        self.labels = step_labels[self._steps]
        sequence_numbers = dataset.is_sequence_start.cumsum()[self._steps]
        self._is_sequence_start = np.diff(sequence_numbers, prepend=0) != 0
        is_label_change = np.diff(self.labels, prepend=UNLABELLED) != 0
        self._episode_starts = np.flatnonzero(self._is_sequence_start | is_label_change)
        self._episode_ends = np.append(self._episode_starts[1:], len(self.labels))
        self._times = None if dataset.gaps is None else dataset.gaps.cumsum()[self._steps]
        interval = dataset.compute_mean_interval()
        self.duration_days = interval * len(self.labels) / SECONDS_PER_DAY if interval else None

    def score_method(self, probabilities: FloatArray, thresholds: Sequence[float]) -> MethodScores:
        """Without `thresholds`, `probabilities` is a one-hot path, which has no calibration."""
        probabilities = probabilities[self._steps]
        state_count = len(self._states)
        predictions = probabilities.argmax(axis=1)
        is_correct = predictions == self.labels
        confusion = np.bincount(self.labels * state_count + predictions, minlength=state_count**2)
        alarm_thresholds: Sequence[float | None] = thresholds or (None,)
        return MethodScores(
            accuracy=float(is_correct.mean()),
            brier=score_beliefs(probabilities.clip(1e-100), self.labels).brier,
            confusion=confusion.reshape(state_count, -1).tolist(),
            reliability=_bin_predictions(probabilities.max(axis=1), is_correct)
            if thresholds
            else [],
            detection=[
                self._score_detection(state, threshold, probabilities[:, state] >= (threshold or 1))
                for state in range(state_count)
                for threshold in alarm_thresholds
            ],
        )

    def _score_detection(
        self, state: int, threshold: float | None, is_alarm: BoolArray
    ) -> DetectionScore:
        is_state_episode = self.labels[self._episode_starts] == state
        starts = self._episode_starts[is_state_episode]
        alarm_steps = np.append(np.flatnonzero(is_alarm), len(is_alarm))
        first_alarms = alarm_steps[alarm_steps.searchsorted(starts)]
        is_detected = first_alarms < self._episode_ends[is_state_episode]
        is_rising_edge = is_alarm & (self._is_sequence_start | ~np.roll(is_alarm, 1))
        false_alarm_count = int((is_rising_edge & (self.labels != state)).sum())

        def compute_median_delay(times: FloatArray | IntArray | None) -> float | None:
            if times is None or not is_detected.any():
                return None
            return float(np.median(times[first_alarms[is_detected]] - times[starts[is_detected]]))

        days = self.duration_days
        return DetectionScore(
            state=self._states[state],
            threshold=threshold,
            visits=len(starts),
            detected=int(is_detected.sum()),
            median_delay_steps=compute_median_delay(self._steps),
            median_delay_seconds=compute_median_delay(self._times),
            false_alarms=false_alarm_count,
            false_alarms_per_day=false_alarm_count / days if days else None,
        )


def _bin_predictions(probabilities: FloatArray, is_correct: BoolArray) -> list[CalibrationBin]:
    bin_indices = np.searchsorted(_CALIBRATION_BIN_EDGES[1:-1], probabilities, side="right")
    step_counts = np.bincount(bin_indices, minlength=len(_CALIBRATION_BIN_EDGES) - 1)
    probability_sums = np.bincount(bin_indices, probabilities)
    correct_counts = np.bincount(bin_indices, is_correct)
    return [
        CalibrationBin(
            low=low,
            high=high,
            steps=int(step_counts[index]),
            claimed=float(probability_sums[index] / step_counts[index]),
            right=float(correct_counts[index] / step_counts[index]),
        )
        for index, (low, high) in enumerate(pairwise(_CALIBRATION_BIN_EDGES))
        if step_counts[index]
    ]
