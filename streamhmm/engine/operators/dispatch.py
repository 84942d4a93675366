"""Compiled: computing a stream's derived features, each with its operator's kernel.

Operators have states of different dtypes. All states of a stream share one row of bytes, so the
scheduler's kernels have the same signature for every configuration, and are compiled only once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamhmm.common.arrays import BoolArray, FloatArray, RecordArray
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.operators.base import OperatorKernels, SampleContext, StepContext
from streamhmm.engine.operators.registry import OPERATORS

ByteArray = NDArray[np.uint8]


def _build_dispatcher(select_kernel: Callable[[OperatorKernels], Any]) -> Callable[..., float]:
    """Build a function, callable only from kernels, that is equivalent to this:

        def dispatch(operator_index, state_bytes, operation, context):
            kernels = OPERATORS[operator_index].kernels
            kernel = select_kernel(kernels)
            if kernel is None:
                return math.nan
            return kernel(operation, state_bytes.view(kernels.state_dtype)[0], context)

    numba cannot index a list of functions with different signatures, so the calls are generated.
    """

    def define_intrinsic(
        typing_context: Any,
        index_type: Any,
        bytes_type: Any,
        operation_type: Any,
        context_type: Any,
    ) -> Any:
        def generate_code(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            operator_index, state_bytes, operation, context = arguments
            state_address = target.make_array(bytes_type)(target, builder, state_bytes).data
            result = cgutils.alloca_once_value(
                builder, target.get_constant(types.float64, math.nan)
            )
            for index, operator in enumerate(OPERATORS):
                kernel = select_kernel(operator.kernels)
                if kernel is None:
                    continue
                state_dtype = operator.kernels.state_dtype
                state_type = types.none if state_dtype is None else from_dtype(state_dtype)
                kernel_type = types.Dispatcher(kernel)
                signature = typing_context.resolve_function_type(
                    kernel_type, (operation_type, state_type, context_type), {}
                )
                is_selected = builder.icmp_signed("==", operator_index, operator_index.type(index))
                with builder.if_then(is_selected):
                    # numba represents a record as a pointer to its bytes, and None as any pointer.
                    state = builder.bitcast(state_address, target.get_value_type(state_type))
                    call_kernel = target.get_function(kernel_type, signature)
                    value = call_kernel(builder, (operation, state, context))
                    value = target.cast(builder, value, signature.return_type, types.float64)
                    builder.store(value, result)
            return builder.load(result)

        return types.float64(index_type, bytes_type, operation_type, context_type), generate_code

    dispatcher: Callable[..., float] = intrinsic(define_intrinsic)
    return dispatcher


_dispatch_sample = _build_dispatcher(lambda kernels: kernels.process_sample)
_dispatch_step = _build_dispatcher(lambda kernels: kernels.process_step)


@internal_kernel
def derive_sample_values(
    operations: RecordArray,
    states: ByteArray,
    signals: RecordArray,
    time: float,
    device_time: float,
    is_paced: bool,
    channel_values: FloatArray,
) -> None:
    """Fill in the derived channels of a sample, whose signals are in `channel_values`."""
    signal_count = len(signals)
    for index in range(len(operations)):
        operation = operations[index]
        operand = operation.operand_channels[0]
        value = math.nan
        if operation.operand_count and math.isfinite(channel_values[operand]):
            sample = SampleContext(
                value=channel_values[operand],
                channel_values=channel_values,
                time=time,
                device_time=device_time,
                is_event=operand < signal_count and signals[operand].is_event,
            )
            state_bytes = states[operation.state_offset :]
            if is_paced or not operation.unpaced_reset_bytes:
                value = _dispatch_sample(operation.operator_index, state_bytes, operation, sample)
            else:
                for byte_index in range(operation.unpaced_reset_bytes):
                    state_bytes[byte_index] = 0
        channel_values[signal_count + index] = value


@internal_kernel
def derive_step_values(
    operations: RecordArray,
    states: ByteArray,
    time: float,
    is_tick: bool,
    is_paced: bool,
    channel_values: FloatArray,
    channel_availability: BoolArray,
) -> None:
    """Fill in the derived channels of a step, whose signals are in the last two arguments."""
    signal_count = len(channel_values) - len(operations)
    for index in range(len(operations)):
        operation = operations[index]
        operand = operation.operand_channels[0]
        has_operand = operation.operand_count > 0
        step = StepContext(
            value=channel_values[operand] if has_operand else math.nan,
            channel_values=channel_values,
            time=time,
            is_available=has_operand and channel_availability[operand],
            is_tick=is_tick,
        )
        state_bytes = states[operation.state_offset :]
        value = _dispatch_step(operation.operator_index, state_bytes, operation, step)
        if operation.depends_on_pace and not is_paced:
            value = math.nan
        channel_values[signal_count + index] = value if math.isfinite(value) else math.nan
        channel_availability[signal_count + index] = step.is_available
