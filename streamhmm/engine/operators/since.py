"""`since`: the seconds since the operand was last nonzero, or since its first value."""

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
    start_time=float,  # the time from which the seconds are counted
    has_sample=bool,
    is_active=bool,  # the held value is nonzero
)


@internal_kernel
def _process_sample(operation: Record, state: Record, sample: SampleContext) -> float:
    is_nonzero = sample.value != 0
    if is_nonzero or state.is_active or not state.has_sample:
        state.start_time = sample.time
    state.has_sample = True
    state.is_active = is_nonzero and not sample.is_event
    return math.nan


@internal_kernel
def _process_step(operation: Record, state: Record, step: StepContext) -> float:
    if not (state.has_sample and step.is_available):
        return math.nan
    if state.is_active:
        return 0.0
    return float(max(step.time - state.start_time, 0.0))


class SinceSpec(OperatorSpec):
    key = "since"
    kernels = OperatorKernels(
        process_sample=_process_sample,
        process_step=_process_step,
        state_dtype=_STATE_DTYPE,
        timestamp_fields=("start_time",),
    )
    requires_samples = True
    is_per_step = True
    depends_on_pace = True
    keeps_state_without_pace = True

    since: Name
