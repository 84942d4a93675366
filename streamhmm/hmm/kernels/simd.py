"""SIMD vectors of float64, as numba intrinsics.

numba vectorizes only long loops, and keeps their accumulators in memory. With explicit vectors, a
row of a few states takes one instruction. LLVM maps any width onto the processor's registers.
No operation checks bounds.

Each intrinsic receives the numba types of its arguments, and returns its signature and a function
that generates the LLVM code. A `template` argument only selects the vector width.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

Vector = Any


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, model_manager: Any, vector_type: VectorType) -> None:
        llvm_type = ir.VectorType(ir.DoubleType(), vector_type.width)
        super().__init__(model_manager, vector_type, llvm_type)


register_model(VectorType)(_VectorModel)


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return operation


def _get_item_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee_type: Any
) -> Any:
    array_struct = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(
        context, builder, array_type, array_struct, [index], boundscheck=False
    )
    return builder.bitcast(pointer, pointee_type.as_pointer())


@_define_intrinsic
def make_zeros(typing_context: Any, width: Any) -> Any:
    """Return a vector of zeros. `width` must be a literal."""
    vector_type = VectorType(width.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vector_type)(None)

    return vector_type(width), generate_code


@_define_intrinsic
def get_width(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, vector.width)

    return types.intp(vector), generate_code


@_define_intrinsic
def broadcast_scalar(typing_context: Any, template: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        template_value, scalar_value = args
        index_type = ir.IntType(32)
        undefined = template_value.type(ir.Undefined)
        vector = builder.insert_element(undefined, scalar_value, index_type(0))
        zero_mask = ir.VectorType(index_type, template.width)(None)
        return builder.shuffle_vector(vector, vector, zero_mask)

    return template(template, types.float64), generate_code


@_define_intrinsic
def load_vector(typing_context: Any, template: Any, row: Any, start: Any) -> Any:
    """Read a vector from the float64 array `row`, from index `start`."""
    if row.dtype != types.float64:
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, array, start_index = args
        if row.layout == "C":
            pointer = _get_item_pointer(context, builder, row, array, start_index, vector.type)
            return builder.load(pointer, align=8)
        for lane in map(start_index.type, range(template.width)):
            index = builder.add(start_index, lane)
            pointer = _get_item_pointer(context, builder, row, array, index, ir.DoubleType())
            vector = builder.insert_element(vector, builder.load(pointer), lane)
        return vector

    return template(template, row, types.intp), generate_code


@_define_intrinsic
def store_vector(typing_context: Any, vector: Any, row: Any, start: Any) -> Any:
    """Write `vector` to a contiguous `row` of floats or unsigned integers, from index `start`."""
    if row.layout != "C":
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value, array, start_index = args
        stored_type = ir.VectorType(context.get_value_type(row.dtype), vector.width)
        if stored_type != value.type:
            value = builder.fptoui(value, stored_type)
        pointer = _get_item_pointer(context, builder, row, array, start_index, stored_type)
        builder.store(value, pointer, align=1)

    return types.none(vector, row, types.intp), generate_code


@_define_intrinsic
def add_vectors(typing_context: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["contract"])

    return left(left, left), generate_code


@_define_intrinsic
def multiply_vectors(typing_context: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(*args, flags=["contract"])

    return left(left, left), generate_code


@_define_intrinsic
def select_if_greater(
    typing_context: Any, left: Any, right: Any, if_true: Any, if_false: Any
) -> Any:
    """Return `if_true if left > right else if_false`, lane by lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left_value, right_value, true_value, false_value = args
        is_greater = builder.fcmp_ordered(">", left_value, right_value)
        return builder.select(is_greater, true_value, false_value)

    return left(left, left, left, left), generate_code


@_define_intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        double = ir.DoubleType()
        function_type = ir.FunctionType(double, [double, value.type])
        function_name = f"llvm.vector.reduce.fadd.v{vector.width}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
        return builder.call(function, [double(-0.0), value], fastmath=["reassoc"])

    return types.float64(vector), generate_code
