"""The recent steps of one stream, merged from buffered batches and the filter's ring buffers."""

import math
from typing import Any

import numpy as np

from streamhmm.daemon.web.recent import MAX_HISTORY_STEPS, RecentResults, StreamRows
from streamhmm.engine import query
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.results import decode_features
from streamhmm.hmm.filter_bank import FilterHistory

_MAX_VALUES_PER_RESPONSE = 20_000
_UNKNOWN_STATE = -1


def build_stream_history(
    pipeline: Pipeline, stream: str, slot: int, recent_results: RecentResults
) -> list[dict[str, Any]]:
    """Return one JSON object per step, oldest first, and keep more of this stream from now on."""
    values_per_step = 2 * len(pipeline.model.states) + len(pipeline.model.features)
    max_step_count = min(MAX_HISTORY_STEPS, _MAX_VALUES_PER_RESPONSE // values_per_step)
    filter_history = query.get_filter_history(pipeline, slot, max_step_count)
    recent_results.watch_stream(pipeline.name, stream)

    table = _HistoryTable(pipeline, filter_history.last_step, filter_history.step_count)
    for stream_rows in recent_results.iter_stream_rows(pipeline.name, stream):
        if not table.prepend_batch(stream_rows):
            break
    table.merge_filter_history(filter_history)
    return table.to_json()


class _HistoryTable:
    """Arrays with one row per step, ending at the latest step. An unknown value is NaN."""

    def __init__(self, pipeline: Pipeline, last_step: int, step_count: int) -> None:
        self._pipeline = pipeline
        self._step_count = step_count
        self._first_step = last_step - step_count + 1
        state_count = len(pipeline.model.states)
        self._times = np.full(step_count, np.nan)
        self._filtered = np.full((step_count, state_count), np.nan)
        self._smoothed = np.full((step_count, state_count), np.nan)
        self._viterbi_path = np.full(step_count, _UNKNOWN_STATE)
        self._feature_values = np.full((len(pipeline.model.features), step_count), np.nan)
        # The rows from this index on have been filled from batches.
        self._filled_start = step_count

    def prepend_batch(self, stream_rows: StreamRows) -> bool:
        """Add the steps that directly precede those added so far. Return False if there are none.

        That happens when the table is full, after a gap, and for the steps of a removed stream
        that had the same name.
        """
        batch = stream_rows.batch
        results = batch.results
        end = self._filled_start
        if end == 0:
            return False
        rows = stream_rows.rows[-end:]
        if results.steps[rows[-1]] != self._first_step + end - 1:
            return False
        self._filled_start = end - len(rows)
        indices = np.arange(self._filled_start, end)
        self._times[indices] = batch.times[rows]
        self._feature_values[:, indices] = batch.values[:, rows]
        self._filtered[indices] = results.posteriors[rows]

        # A row's smoothed probabilities belong to the step `lag` steps earlier.
        lag = self._pipeline.spec.lag
        has_smoothed = ~np.isnan(results.smoothed_times[rows]) & (indices >= lag)
        self._smoothed[indices[has_smoothed] - lag] = results.smoothed[rows[has_smoothed]]

        # A step keeps the state that it had when it was the oldest step of the Viterbi window.
        if window := self._pipeline.spec.window:
            first_runs = results.run_offsets[rows]
            oldest_indices = indices - window + 1
            in_table = oldest_indices >= 0
            self._viterbi_path[oldest_indices[in_table]] = results.run_states[first_runs[in_table]]
        return True

    def merge_filter_history(self, history: FilterHistory) -> None:
        """Overwrite the last rows with the filter's values, which also survive a restart."""
        step_count = self._step_count
        self._times[step_count - len(history.times) :] = history.times
        self._filtered[step_count - len(history.posteriors) :] = history.posteriors
        self._viterbi_path[step_count - len(history.viterbi_path) :] = history.viterbi_path

    def to_json(self) -> list[dict[str, Any]]:
        states = self._pipeline.model.states
        readings: list[Any] = [None] * self._filled_start
        readings += decode_features(
            self._pipeline.model.feature_types, self._feature_values[:, self._filled_start :]
        )
        filtered = self._filtered.round(6).tolist()
        smoothed = self._smoothed.round(6).tolist()
        path = self._viterbi_path.tolist()
        return [
            {
                "step": self._first_step + index,
                "time": timestamp,
                "filtered": None if math.isnan(filtered[index][0]) else filtered[index],
                "smoothed": None if math.isnan(smoothed[index][0]) else smoothed[index],
                "viterbi": None if path[index] == _UNKNOWN_STATE else states[path[index]],
                "readings": readings[index],
            }
            for index, timestamp in enumerate(self._times.tolist())
            if not math.isnan(timestamp)
        ]
