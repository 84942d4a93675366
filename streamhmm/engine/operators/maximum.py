"""`max`: the largest of the operand's samples in one tick, or the held value if there is none."""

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

_STATE_DTYPE = make_record_dtype(sample_count=int, maximum=float)


@internal_kernel
def _update_maximum(operation: Record, state: Record, sample: SampleContext) -> float:
    state.maximum = max(state.maximum, sample.value) if state.sample_count else sample.value
    state.sample_count += 1
    return math.nan


@internal_kernel
def _flush_maximum(operation: Record, state: Record, step: StepContext) -> float:
    if not step.is_tick:
        return math.nan
    maximum: float = state.maximum if state.sample_count else step.value
    state.sample_count = 0
    state.maximum = 0.0
    return maximum


class MaxSpec(AggregateSpec):
    key = "max"
    kernels = OperatorKernels(
        process_sample=_update_maximum, process_step=_flush_maximum, state_dtype=_STATE_DTYPE
    )

    max: Name
