"""`sum`: the sum of the operand's samples in one tick."""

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

_STATE_DTYPE = make_record_dtype(sample_count=int, total=float)


@internal_kernel
def _update_total(operation: Record, state: Record, sample: SampleContext) -> float:
    state.sample_count += 1
    state.total += sample.value
    return math.nan


@internal_kernel
def _flush_total(operation: Record, state: Record, step: StepContext) -> float:
    """A tick without samples has the sum 0 only while the signal is available."""
    if not step.is_tick:
        return math.nan
    total: float = state.total if state.sample_count or step.is_available else math.nan
    state.sample_count = 0
    state.total = 0.0
    return total


class SumSpec(AggregateSpec):
    key = "sum"
    kernels = OperatorKernels(
        process_sample=_update_total, process_step=_flush_total, state_dtype=_STATE_DTYPE
    )
    depends_on_pace = True

    sum: Name
