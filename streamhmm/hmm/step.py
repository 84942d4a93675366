"""The result of one Filter step."""

from math import isnan
from typing import Any, NamedTuple

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.batch_result import BatchResult
from streamhmm.hmm.output_spec import Horizon


class Segment(NamedTuple):
    """A complete run of one state on the Viterbi path, from step `first` to step `last`."""

    state: str
    first: int
    last: int
    forced: bool
    """Whether a step of it, or next to it, left the window before the survivor paths agreed."""


class ResultBuffer:
    """The result that several Step objects share, with views that are cheap to index by row."""

    def __init__(
        self, result: BatchResult, state_names: tuple[str, ...], horizon_indexes: dict[Horizon, int]
    ) -> None:
        self.result = result
        self.state_names = state_names
        self._horizon_indexes = horizon_indexes
        self.posteriors = result.posteriors
        self.smoothed = result.smoothed
        self.run_states = result.run_states
        self.run_lengths = result.run_lengths
        self.forecasts = [
            (horizon, result.forecasts[:, index]) for horizon, index in horizon_indexes.items()
        ]
        # A memoryview returns a Python number faster than an array does.
        self.logliks: Any = result.logliks.data
        self.smoothed_times: Any = result.smoothed_times.data
        self.run_offsets: Any = result.run_offsets.data

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.result, self.state_names, self._horizon_indexes)


class Step:
    """The outputs for one reading. Arrays are in the order of the model's states."""

    __slots__ = ("_buffer", "_row")

    def __init__(self, buffer: ResultBuffer, row: int) -> None:
        self._buffer = buffer
        self._row = row

    @property
    def step(self) -> int:
        """The number of this step, from 1."""
        return self._buffer.result.steps.item(self._row)

    @property
    def state(self) -> str:
        """The most probable state."""
        return self._buffer.state_names[self._buffer.result.states.item(self._row)]

    @property
    def posterior(self) -> FloatArray:
        posterior: FloatArray = self._buffer.posteriors[self._row]
        return posterior

    @property
    def forecast(self) -> dict[Horizon, FloatArray]:
        """The predicted probabilities at each horizon."""
        forecast = {}
        for horizon, probabilities in self._buffer.forecasts:  # faster than a comprehension
            forecast[horizon] = probabilities[self._row]
        return forecast

    @property
    def smoothed(self) -> FloatArray | None:
        """The smoothed probabilities of `lag` steps earlier, or None if there is no such step."""
        if isnan(self._buffer.smoothed_times[self._row]):
            return None
        smoothed: FloatArray = self._buffer.smoothed[self._row]
        return smoothed

    @property
    def viterbi(self) -> IntArray:
        """The last `window` states of the most probable path, oldest first."""
        buffer = self._buffer
        start = buffer.run_offsets[self._row]
        end = buffer.run_offsets[self._row + 1]
        return buffer.run_states[start:end].repeat(buffer.run_lengths[start:end])

    @property
    def segments(self) -> list[Segment]:
        """The segments that this step completed, oldest first."""
        return [
            Segment(
                state=self._buffer.state_names[segment["state"]],
                first=int(segment["first_step"]),
                last=int(segment["last_step"]),
                forced=bool(segment["forced"]),
            )
            for segment in self._buffer.result.get_segments(self._row)
        ]

    @property
    def loglik(self) -> float | None:
        """The reading's log-likelihood, or None if no reachable state could emit it."""
        loglik: float = self._buffer.logliks[self._row]
        return None if isnan(loglik) else loglik

    def __repr__(self) -> str:
        return f"Step(step={self.step}, state={self.state!r}, posterior={self.posterior})"
