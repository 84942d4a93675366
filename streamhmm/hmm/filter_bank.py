"""The online filters of many streams that share one model."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import ArraysByName, FloatArray, IntArray, RecordArray
from streamhmm.common.jit import bind_signature
from streamhmm.hmm.batch_result import SEGMENT, BatchResult
from streamhmm.hmm.filter_state import SEGMENT_PROGRESS, STEP_COUNTERS, FilterState, read_ring
from streamhmm.hmm.kernels.backpointers import trace_path
from streamhmm.hmm.kernels.batch import BatchInput, KernelContext, filter_batch
from streamhmm.hmm.kernels.fixed_lag import count_blocks
from streamhmm.hmm.kernels.forward_backward import to_probabilities
from streamhmm.hmm.kernels.smoothing import SCRATCH_ROW_COUNT
from streamhmm.hmm.kernels.transitions import create_cache
from streamhmm.hmm.model import Model
from streamhmm.hmm.output_spec import OutputSpec
from streamhmm.hmm.state_migration import migrate_streams

if TYPE_CHECKING:
    from streamhmm.hmm.classifier.columns import InputHistory

_MAX_RETAINED_RUN_COUNT = 2**16
_CLOCKED_GAP_COUNT = 16
"""An estimate of the number of distinct gaps in use when steps follow `every`."""
_NO_GAPS = np.empty(0)
_NO_SEGMENTS = np.empty(0, SEGMENT)


class FilterHistory(NamedTuple):
    """What a stream's ring buffers hold. Each array ends at `last_step`, and may be shorter."""

    last_step: int
    step_count: int
    """The number of steps since the stream was created or migrated, at most `max_step_count`."""
    times: FloatArray
    posteriors: FloatArray
    viterbi_path: IntArray


class _PathBuffers(NamedTuple):
    """Memory for the variable-length fields of a BatchResult."""

    run_states: IntArray
    run_lengths: IntArray
    segments: RecordArray


class FilterBank:
    """One filter per slot. `arrays` is all that they store: `state` and `input_history`."""

    def __init__(self, model: Model, output_spec: OutputSpec, capacity: int) -> None:
        self.model = model
        self.output_spec = output_spec
        state_count = len(model.states)
        spans = output_spec.resolve_horizons(model.continuous)
        self.horizon_keys = list(spans)
        matrices = [model.transition_over(span) for span in spans.values()]
        self.forecast_matrices = np.array(matrices).reshape(-1, state_count, state_count)
        self.state = self._allocate_state(model, output_spec, capacity)
        self.arrays: ArraysByName = self.state._asdict()
        self.input_history: InputHistory
        if model.classifier:
            self.input_history = model.classifier.allocate_history(capacity)
            self.arrays |= self.input_history._asdict()
        self.classifier_evidence: FloatArray | None = None
        """(N, K) for the latest batch, if the model has a classifier."""
        self._requires_gaps = model.continuous and output_spec.every is None
        self._context = self._build_context(capacity)
        self._path_buffers = self._allocate_path_buffers()

    def __getstate__(self) -> dict[str, Any]:
        # A compiled entry point cannot be pickled. The copy binds its own on first use.
        return {name: value for name, value in vars(self).items() if name != "_kernel"}

    @classmethod
    def allocate_arrays(cls, model: Model, output_spec: OutputSpec, capacity: int) -> ArraysByName:
        """Allocate arrays like those in `arrays`."""
        arrays = cls._allocate_state(model, output_spec, capacity)._asdict()
        if model.classifier:
            arrays |= model.classifier.allocate_history(capacity)._asdict()
        return arrays

    @staticmethod
    def _allocate_state(model: Model, output_spec: OutputSpec, capacity: int) -> FilterState:
        """Zeroed pages take no memory until first use."""
        state_count = len(model.states)
        lag = output_spec.lag
        uses_time = model.continuous or output_spec.every is not None
        open_segment_count = 1 if output_spec.segments_enabled else 0
        segment_window = output_spec.window if output_spec.segments_enabled else 0
        block_count = count_blocks(state_count, lag)
        return FilterState(
            counters=np.zeros(capacity, STEP_COUNTERS),
            beliefs=np.zeros((capacity, lag + 1, state_count)),
            periods=np.zeros((capacity, lag + 1 if uses_time else 0)),
            block_matrices=np.zeros((capacity, block_count, state_count, state_count)),
            step_times=np.zeros((capacity, max(lag, segment_window) + 1)),
            path_scores=np.zeros((capacity, state_count)),
            backpointers=np.zeros((capacity, output_spec.window, state_count), np.uint16),
            segment_progress=np.zeros((capacity, open_segment_count), SEGMENT_PROGRESS),
            segment_start_times=np.zeros((capacity, open_segment_count)),
        )

    def process_batch(
        self,
        slots: IntArray,
        times: FloatArray,
        values: FloatArray,
        gaps: FloatArray | None = None,
    ) -> BatchResult:
        """Run one step for each of `slots` (N,) in order, on the encoded readings `values` (D, N).

        `times` (N,) only label the steps. `gaps` (N,) are the seconds since each slot's previous
        step, `every` by default. A negative or NaN gap counts as 0.
        """
        if gaps is None and self._requires_gaps:
            raise ValueError("a continuous-time model needs `gaps`, or `every` in `output_spec`")
        row_count = len(slots)
        gap_count = row_count if gaps is None else len(gaps)
        if not row_count == len(times) == values.shape[1] == gap_count:
            raise ValueError(
                f"slots, times, values and gaps must have the same length, but have {row_count}, "
                f"{len(times)}, {values.shape[1]} and {gap_count}"
            )
        batch = BatchInput(
            slots=np.ascontiguousarray(slots, np.int64),
            times=np.ascontiguousarray(times, np.float64),
            gaps=_NO_GAPS if gaps is None else np.ascontiguousarray(gaps, np.float64),
            log_densities=self.model.compute_log_densities(values),
        )
        if self.model.classifier:
            self.classifier_evidence = self.model.classifier.apply_evidence(
                self.input_history,
                batch.slots,
                np.ascontiguousarray(values, np.float64),
                batch.gaps,
                self.output_spec.every,
                batch.log_densities,
            )
        result = self._allocate_rows(row_count, self._path_buffers)
        row = self.process_rows(batch, result, 0, row_count)
        while row < row_count:
            self._grow_path_buffers(result.run_offsets[row], result.segment_offsets[row])
            result = result._replace(**self._path_buffers._asdict())
            row = self.process_rows(batch, result, row, row_count)

        # The next batch reuses the path buffers, so the result gets copies.
        run_count = result.run_offsets.item(row_count)
        segment_count = result.segment_offsets.item(row_count)
        if run_count > _MAX_RETAINED_RUN_COUNT:
            self._path_buffers = self._allocate_path_buffers()
        return result._replace(
            run_states=result.run_states[:run_count].copy(),
            run_lengths=result.run_lengths[:run_count].copy(),
            segments=result.segments[:segment_count].copy() if segment_count else _NO_SEGMENTS,
        )

    def process_rows(
        self, batch: BatchInput, result: BatchResult, start_row: int, end_row: int
    ) -> int:
        """Run `filter_batch`. The arrays are not checked: they must be C-contiguous."""
        return self._kernel(self._context, self.state, batch, result, start_row, end_row)

    def allocate_result(self, row_count: int) -> BatchResult:
        """Allocate a result for `process_rows`, with capacity for at least one row's paths."""
        return self._allocate_rows(row_count, self._allocate_path_buffers())

    def get_posteriors(self, slots: IntArray) -> FloatArray:
        """Return the latest posterior (n, K) of each of `slots`."""
        posteriors = read_ring(self.state.beliefs, slots, self.state.counters["step"][slots])
        to_probabilities(posteriors, self.model.temperature, self.model.calibration_bias)
        return posteriors

    def get_history(self, slot: int, max_step_count: int) -> FilterHistory:
        """Return up to `max_step_count` of the latest steps of the stream in `slot`."""
        state = self.state
        counters = state.counters[slot]
        last_step = int(counters["step"])
        step_count = min(int(counters["history_length"]), max_step_count)
        steps = np.arange(last_step - step_count + 1, last_step + 1)
        posteriors = read_ring(state.beliefs, slot, steps[-state.beliefs.shape[1] :])
        to_probabilities(posteriors, self.model.temperature, self.model.calibration_bias)
        return FilterHistory(
            last_step=last_step,
            step_count=step_count,
            times=read_ring(state.step_times, slot, steps[-state.step_times.shape[1] :]),
            posteriors=posteriors,
            viterbi_path=self._trace_viterbi_path(slot, last_step, step_count),
        )

    def has_same_layout(self, other: "FilterBank") -> bool:
        """Return whether the arrays of `other` can be copied without a migration."""
        return (
            self.model.spec == other.model.spec
            and self.output_spec.lag == other.output_spec.lag
            and self.output_spec.window == other.output_spec.window
            and self.output_spec.every == other.output_spec.every
            and self.output_spec.segments_enabled == other.output_spec.segments_enabled
        )

    def migrate_from(self, old_bank: "FilterBank", slots: IntArray) -> None:
        """Transfer the streams in `slots` from a bank with a different layout."""
        migrate_streams(old_bank.state, old_bank.model, self.state, self.model, slots)
        if self.model.classifier and old_bank.model.classifier:
            self.model.classifier.migrate_history(
                old_bank.model.classifier, old_bank.input_history, self.input_history, slots
            )

    @cached_property
    def _kernel(self) -> Callable[..., int]:
        empty_batch = BatchInput(
            slots=np.empty(0, np.int64),
            times=np.empty(0),
            gaps=_NO_GAPS,
            log_densities=np.empty((0, 0)),
        )
        empty_result = self.allocate_result(0)
        return bind_signature(
            filter_batch, self._context, self.state, empty_batch, empty_result, 0, 0
        )

    def _build_context(self, capacity: int) -> KernelContext:
        model = self.model
        state_count = len(model.states)
        step_seconds = self.output_spec.every or 0.0
        period_seconds = model.dynamics.period if model.continuous else step_seconds
        if not period_seconds:
            transitions = model.dynamics.single_period_cache
        elif self._requires_gaps:
            transitions = create_cache(model.dynamics.tables, capacity * (self.output_spec.lag + 1))
        else:
            transitions = create_cache(model.dynamics.tables, _CLOCKED_GAP_COUNT)
        return KernelContext(
            start_belief=model.start_belief,
            forecast_matrices=self.forecast_matrices,
            temperature=model.temperature,
            calibration_bias=model.calibration_bias,
            period_seconds=period_seconds,
            default_periods=step_seconds / period_seconds if period_seconds else 1.0,
            is_discrete=not model.continuous,
            transitions=transitions,
            scratch=np.empty((SCRATCH_ROW_COUNT, state_count)),
            predecessors=np.empty(state_count, np.uint16),
        )

    def _allocate_rows(self, row_count: int, path_buffers: _PathBuffers) -> BatchResult:
        state_count = len(self.model.states)
        return BatchResult(
            steps=np.empty(row_count, np.int64),
            states=np.empty(row_count, np.int64),
            logliks=np.empty(row_count),
            posteriors=np.empty((row_count, state_count)),
            forecasts=np.empty((row_count, len(self.horizon_keys), state_count)),
            smoothed=np.empty((row_count, state_count)),
            smoothed_times=np.empty(row_count),
            run_offsets=np.zeros(row_count + 1, np.int64),
            run_states=path_buffers.run_states,
            run_lengths=path_buffers.run_lengths,
            segment_offsets=np.zeros(row_count + 1, np.int64),
            segments=path_buffers.segments,
        )

    def _allocate_path_buffers(self) -> _PathBuffers:
        capacity = 2 * self.output_spec.window + 256
        return _PathBuffers(
            run_states=np.empty(capacity, np.int64),
            run_lengths=np.empty(capacity, np.int64),
            segments=np.empty(capacity, SEGMENT),
        )

    def _grow_path_buffers(self, run_count: int, segment_count: int) -> None:
        """Double each buffer that the next row could overflow."""
        buffers = self._path_buffers
        window = self.output_spec.window
        if run_count + window > len(buffers.run_states):
            buffers = buffers._replace(
                run_states=_double_length(buffers.run_states),
                run_lengths=_double_length(buffers.run_lengths),
            )
        if segment_count + window >= len(buffers.segments):
            buffers = buffers._replace(segments=_double_length(buffers.segments))
        self._path_buffers = buffers

    def _trace_viterbi_path(self, slot: int, last_step: int, max_step_count: int) -> IntArray:
        window = self.output_spec.window
        step_count = min(window, max_step_count)
        if not step_count:
            return np.empty(0, np.int64)
        run_states = np.empty(step_count, np.int64)
        run_lengths = np.empty(step_count, np.int64)
        best_state = int(self.state.path_scores[slot].argmax())
        ring = self.state.backpointers[slot]
        run_count = trace_path(
            ring, last_step % window, step_count, best_state, run_states, run_lengths
        )
        return run_states[:run_count].repeat(run_lengths[:run_count])


def _double_length(buffer: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([buffer, buffer], dtype=buffer.dtype)
