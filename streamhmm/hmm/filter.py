"""The online filter for a single stream, in the Python API."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic import ValidationError

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import FieldError, UserError
from streamhmm.common.validation_errors import format_validation_error
from streamhmm.hmm.adapters.array_encoding import RowEncoder, encode_table
from streamhmm.hmm.adapters.timestamps import GapTracker
from streamhmm.hmm.filter_bank import FilterBank
from streamhmm.hmm.kernels.batch import BatchInput
from streamhmm.hmm.model import Model
from streamhmm.hmm.output_spec import Horizon, OutputSpec
from streamhmm.hmm.step import ResultBuffer, Step

__all__ = ["Filter", "Step"]

_BUFFER_ROW_COUNT = 64
_NO_GAPS = np.empty(0)
_SINGLE_SLOT = np.zeros(1, np.int64)


class Filter:
    """Filters one stream reading by reading, with the same kernels as the daemon."""

    def __init__(
        self,
        model: Model,
        forecast: Iterable[Horizon] | None = None,
        lag: int = 5,
        window: int = 32,
        every: float | str | None = None,
    ) -> None:
        self.model = model
        horizons = None if forecast is None else list(forecast)
        try:
            self.output_spec = OutputSpec.model_validate(
                {"forecast": horizons, "lag": lag, "window": window, "every": every}
            )
            self._bank = FilterBank(model, self.output_spec, capacity=1)
        except ValidationError as error:
            raise UserError(format_validation_error(error, "Filter")) from None
        except FieldError as error:
            raise UserError(f"Filter: forecast: {error}") from None
        self._horizon_indexes: dict[Horizon, int] = {
            int(key) if key.isdecimal() else key: index
            for index, key in enumerate(self._bank.horizon_keys)
        }
        self._encoder = RowEncoder(model.feature_types)
        self._uses_time = model.continuous or every is not None
        self._requires_time = model.continuous and every is None
        self._gap_tracker = GapTracker(first_gap=self.output_spec.every or 0.0)
        self._next_row: int
        self._allocate_buffers()

    def update(self, reading: Any, time: Any = None) -> Step:
        """Process one reading: a mapping by feature name, or a row in the order of the features.

        `time` is in seconds, or a datetime. A continuous-time model requires `time` or `every`.
        """
        values = self._encoder.encode(reading)
        gap = self._measure_gap(time) if self._uses_time else None
        # A classifier updates its history, so it must run only once for a reading.
        classified = self._classify(values, gap) if self.model.classifier else None
        # The loop repeats once, with new buffers, if the current ones are full.
        while True:
            row = self._next_row
            if row < _BUFFER_ROW_COUNT:
                batch = self._batch
                end_row = row + 1
                if gap is not None:
                    batch.gaps[row] = gap
                if classified is None:
                    log_densities = batch.log_densities[row:end_row]
                    self.model.joint_density.add_log_densities(values, log_densities)
                else:
                    batch.log_densities[row] = classified
                if self._bank.process_rows(batch, self._buffer.result, row, end_row) == end_row:
                    self._next_row = end_row
                    return Step(self._buffer, row)
            self._allocate_buffers()

    def update_many(self, x: Any, times: Any = None) -> list[Step]:
        """Process the rows of an array or a data frame, in order."""
        values = encode_table(self.model.feature_types, x)
        row_count = values.shape[1]
        gaps: FloatArray | None = None
        if self._requires_time or (self._uses_time and times is not None):
            gaps = self._gap_tracker.measure_gaps(times, row_count)
        elif row_count:
            self._gap_tracker.previous = None
        result = self._bank.process_batch(
            slots=np.zeros(row_count, np.int64), times=np.zeros(row_count), values=values, gaps=gaps
        )
        buffer = ResultBuffer(result, self.model.states, self._horizon_indexes)
        return [Step(buffer, row) for row in range(row_count)]

    def _classify(self, values: FloatArray, gap: float | None) -> FloatArray:
        """Return the log-densities (1, K) that the model's classifier gives for one reading."""
        assert self.model.classifier
        log_densities = self.model.compute_log_densities(values)
        self.model.classifier.apply_evidence(
            self._bank.input_history,
            _SINGLE_SLOT,
            values,
            _NO_GAPS if gap is None else np.array([gap]),
            self.output_spec.every,
            log_densities,
        )
        return log_densities

    def _measure_gap(self, time: Any) -> float | None:
        if time is None and not self._requires_time:
            self._gap_tracker.previous = None
            return self.output_spec.every
        return self._gap_tracker.measure_gap(time)

    def _allocate_buffers(self) -> None:
        """Consecutive steps share arrays, because allocating them costs more than a step."""
        self._batch = BatchInput(
            slots=np.zeros(_BUFFER_ROW_COUNT, np.int64),
            times=np.zeros(_BUFFER_ROW_COUNT),
            gaps=np.zeros(_BUFFER_ROW_COUNT),
            log_densities=np.zeros((_BUFFER_ROW_COUNT, len(self.model.states))),
        )
        result = self._bank.allocate_result(_BUFFER_ROW_COUNT)
        self._buffer = ResultBuffer(result, self.model.states, self._horizon_indexes)
        self._next_row = 0
