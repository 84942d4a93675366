"""`add` and `subtract`: the sum and the difference of the operands."""

from typing import ClassVar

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
def _add_operands(operation: Record, state: None, context: SampleContext | StepContext) -> float:
    total = context.value
    for index in range(1, operation.operand_count):
        total += operation.sign * context.channel_values[operation.operand_channels[index]]
    return total


class _SignedSumSpec(OperatorSpec):
    sign: ClassVar[float]
    """The factor of every operand but the first."""
    kernels = OperatorKernels(
        process_sample=_add_operands, process_step=_add_operands, parameter_names=("sign",)
    )

    @property
    def operands(self) -> list[str]:
        return list(getattr(self, self.key))

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        return value


class AddSpec(_SignedSumSpec):
    key = "add"
    sign = 1

    add: list[Name] = Field(min_length=1, max_length=MAX_OPERANDS)


class SubtractSpec(_SignedSumSpec):
    key = "subtract"
    sign = -1

    subtract: list[Name] = Field(min_length=2, max_length=MAX_OPERANDS)
