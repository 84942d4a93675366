"""`sin` and `cos` of a cyclic quantity, such as a direction, so that 359 is close to 0."""

import math
from typing import ClassVar

from pydantic import PositiveFloat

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


@internal_kernel
def _compute_sinusoid(
    operation: Record, state: None, context: SampleContext | StepContext
) -> float:
    return math.sin(math.tau * context.value / operation.period + operation.phase)


class _SinusoidSpec(OperatorSpec):
    phase: ClassVar[float]
    kernels = OperatorKernels(
        process_sample=_compute_sinusoid,
        process_step=_compute_sinusoid,
        parameter_names=("period", "phase"),
    )

    period: PositiveFloat

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        angle = math.asin(min(max(float(value), -1), 1)) - self.phase
        return angle % math.tau / math.tau * self.period


class SinSpec(_SinusoidSpec):
    key = "sin"
    phase = 0

    sin: Name


class CosSpec(_SinusoidSpec):
    key = "cos"
    phase = math.pi / 2

    cos: Name
