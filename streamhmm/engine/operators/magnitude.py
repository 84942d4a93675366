"""`magnitude`: the Euclidean norm of the operands."""

import math

from pydantic import Field

from streamhmm.common.arrays import Record
from streamhmm.common.jit import internal_kernel
from streamhmm.common.schema import Name
from streamhmm.engine.operators.base import (
    MAX_OPERANDS,
    OperatorKernels,
    OperatorSpec,
    SampleContext,
    StepContext,
)
from streamhmm.hmm.features import Symbol


@internal_kernel
def _compute_magnitude(
    operation: Record, state: None, context: SampleContext | StepContext
) -> float:
    sum_of_squares = 0.0
    for index in range(operation.operand_count):
        sum_of_squares += context.channel_values[operation.operand_channels[index]] ** 2
    return math.sqrt(sum_of_squares)


class MagnitudeSpec(OperatorSpec):
    key = "magnitude"
    kernels = OperatorKernels(process_sample=_compute_magnitude, process_step=_compute_magnitude)

    magnitude: list[Name] = Field(min_length=1, max_length=MAX_OPERANDS)

    @property
    def operands(self) -> list[str]:
        return self.magnitude

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        return value
