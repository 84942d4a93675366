"""`ewma`: an exponentially weighted moving average over the steps, with a time constant."""

import math

from streamhmm.common.arrays import Record, make_record_dtype
from streamhmm.common.durations import Duration
from streamhmm.common.jit import internal_kernel
from streamhmm.common.schema import Name
from streamhmm.engine.operators.base import OperatorKernels, OperatorSpec, StepContext
from streamhmm.hmm.features import Symbol

_STATE_DTYPE = make_record_dtype(average=float, last_time=float, has_value=bool)


@internal_kernel
def _update_average(operation: Record, state: Record, step: StepContext) -> float:
    if not math.isfinite(step.value):
        return math.nan
    weight = 1.0
    if state.has_value:
        weight = -math.expm1(-max(step.time - state.last_time, 0.0) / operation.span)
    state.average = (1 - weight) * state.average + weight * step.value
    state.last_time = step.time
    state.has_value = True
    return float(state.average)


class EwmaSpec(OperatorSpec):
    key = "ewma"
    kernels = OperatorKernels(
        process_step=_update_average,
        state_dtype=_STATE_DTYPE,
        timestamp_fields=("last_time",),
        parameter_names=("span",),
    )
    is_per_step = True

    ewma: Name
    span: Duration

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        return value
