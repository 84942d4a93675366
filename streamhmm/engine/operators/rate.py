"""`rate`: the increase per second of a counter that may reset."""

import math
from typing import ClassVar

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
    rate=float,
    last_value=float,
    last_time=float,
    value_before_reset=float,
    has_value=bool,
    has_rate=bool,
    is_reset=bool,  # the counter has decreased, and has not increased since
)


@internal_kernel
def _update_rate(state: Record, value: float, time: float) -> None:
    """The increase across a reset is unknown, so the rate is missing there."""
    if state.has_value and value < state.last_value:
        state.value_before_reset = state.last_value
        state.is_reset = True
        state.has_rate = False
    elif state.is_reset and value >= state.value_before_reset:
        # A meter may report 0 while it boots, and then its stored total again.
        state.is_reset = False
        state.has_rate = False
    elif state.has_value and time > state.last_time:
        state.rate = (value - state.last_value) / (time - state.last_time)
        state.has_rate = True
        state.is_reset &= value == state.last_value
    state.has_value = True
    state.last_value = value
    state.last_time = time


@internal_kernel
def _process_sample(operation: Record, state: Record, sample: SampleContext) -> float:
    _update_rate(state, sample.value, sample.device_time)
    return state.rate if state.has_rate else math.nan


@internal_kernel
def _process_step(operation: Record, state: Record, step: StepContext) -> float:
    if not math.isfinite(step.value):
        return math.nan
    if operation.is_per_step:  # the operand has no samples, so the rate is from step to step
        _update_rate(state, step.value, step.time)
    return state.rate if state.has_rate else math.nan


class RateSpec(OperatorSpec):
    key = "rate"
    kernels = OperatorKernels(
        process_sample=_process_sample,
        process_step=_process_step,
        state_dtype=_STATE_DTYPE,
        timestamp_fields=("last_time",),
    )
    depends_on_pace: ClassVar[bool] = True

    rate: Name
