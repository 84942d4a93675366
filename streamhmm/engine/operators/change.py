"""`change`: the rate of change per second between the operand's last two values."""

import math

from streamhmm.common.arrays import Record, make_record_dtype
from streamhmm.common.jit import internal_kernel
from streamhmm.common.schema import Name
from streamhmm.engine.operators.base import (
    OperatorKernels,
    OperatorSpec,
    SampleContext,
    StepContext,
)

_STATE_DTYPE = make_record_dtype(
    value_count=int,  # values with increasing times, counted up to 2
    rate=float,
    last_value=float,
    last_time=float,
)


@internal_kernel
def _update_rate(state: Record, value: float, time: float) -> None:
    """A value whose `time` is not later than the last replaces it, and keeps the rate."""
    if state.value_count == 0:
        state.value_count = 1
    elif time > state.last_time:
        state.rate = (value - state.last_value) / (time - state.last_time)
        state.value_count = 2
    state.last_value = value
    state.last_time = time


@internal_kernel
def _process_sample(operation: Record, state: Record, sample: SampleContext) -> float:
    _update_rate(state, sample.value, sample.device_time)
    return state.rate if state.value_count > 1 else math.nan


@internal_kernel
def _process_step(operation: Record, state: Record, step: StepContext) -> float:
    if not math.isfinite(step.value):
        return math.nan
    if operation.is_per_step:  # the operand has no samples, so the rate is from step to step
        _update_rate(state, step.value, step.time)
    return state.rate if state.value_count > 1 else math.nan


class ChangeSpec(OperatorSpec):
    key = "change"
    kernels = OperatorKernels(
        process_sample=_process_sample,
        process_step=_process_step,
        state_dtype=_STATE_DTYPE,
        timestamp_fields=("last_time",),
    )
    depends_on_pace = True

    change: Name
