"""`mean`, `sd` and `rms`: moments of the operand's samples in one tick."""

import math

from streamhmm.common.arrays import Record, make_record_dtype
from streamhmm.common.jit import internal_kernel
from streamhmm.common.schema import Name
from streamhmm.engine.operators.base import (
    AggregateSpec,
    OperatorKernels,
    SampleContext,
    StepContext,
)
from streamhmm.hmm.features import Symbol

_STATE_DTYPE = make_record_dtype(sample_count=int, mean=float, squared_deviation_sum=float)


@internal_kernel
def _update_moments(operation: Record, state: Record, sample: SampleContext) -> float:
    """Welford's algorithm, which stays accurate if the mean is far larger than the deviations."""
    state.sample_count += 1
    deviation = sample.value - state.mean
    state.mean += deviation / state.sample_count
    state.squared_deviation_sum += deviation * (sample.value - state.mean)
    return math.nan


@internal_kernel
def _reset_moments(state: Record) -> None:
    state.sample_count = 0
    state.mean = 0.0
    state.squared_deviation_sum = 0.0


@internal_kernel
def _flush_mean(operation: Record, state: Record, step: StepContext) -> float:
    if not step.is_tick:
        return math.nan
    mean: float = state.mean if state.sample_count else step.value
    _reset_moments(state)
    return mean


@internal_kernel
def _flush_sd(operation: Record, state: Record, step: StepContext) -> float:
    if not step.is_tick:
        return math.nan
    standard_deviation = math.nan
    if state.sample_count > 1:
        standard_deviation = math.sqrt(state.squared_deviation_sum / state.sample_count)
    _reset_moments(state)
    return standard_deviation


@internal_kernel
def _flush_rms(operation: Record, state: Record, step: StepContext) -> float:
    if not step.is_tick:
        return math.nan
    rms = abs(step.value)
    if state.sample_count:
        rms = math.sqrt(state.mean**2 + state.squared_deviation_sum / state.sample_count)
    _reset_moments(state)
    return rms


class MeanSpec(AggregateSpec):
    key = "mean"
    kernels = OperatorKernels(
        process_sample=_update_moments, process_step=_flush_mean, state_dtype=_STATE_DTYPE
    )

    mean: Name


class SdSpec(AggregateSpec):
    key = "sd"
    kernels = OperatorKernels(
        process_sample=_update_moments, process_step=_flush_sd, state_dtype=_STATE_DTYPE
    )
    simulated_sample_count = 2

    sd: Name

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        """The samples 0 and 2 * `value` have the standard deviation `value`."""
        return 2 * float(value) * sample_index


class RmsSpec(AggregateSpec):
    key = "rms"
    kernels = OperatorKernels(
        process_sample=_update_moments, process_step=_flush_rms, state_dtype=_STATE_DTYPE
    )

    rms: Name
