"""`log`: the natural logarithm of the operand plus a constant."""

import math

from streamhmm.common.arrays import Record
from streamhmm.common.jit import internal_kernel
from streamhmm.common.schema import Name
from streamhmm.engine.operators.base import (
    OperatorKernels,
    OperatorSpec,
    SampleContext,
    StepContext,
)
from streamhmm.hmm.features import Symbol

_MAX_EXPONENT = 700
"""`math.exp` overflows a little above this."""


@internal_kernel
def _compute_logarithm(
    operation: Record, state: None, context: SampleContext | StepContext
) -> float:
    argument = context.value + operation.plus
    return math.log(argument) if argument > 0 else math.nan


class LogSpec(OperatorSpec):
    key = "log"
    kernels = OperatorKernels(
        process_sample=_compute_logarithm,
        process_step=_compute_logarithm,
        parameter_names=("plus",),
    )

    log: Name
    plus: float = 0

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        return math.exp(min(float(value), _MAX_EXPONENT)) - self.plus
