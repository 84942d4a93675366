"""Decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import CPUDispatcher

from streamhmm.common.callee_compiler import CalleeCompiler, NoInlineCalleeCompiler
from streamhmm.common.kernel_cache import KernelCache

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counting, which costs more than a small step.
_NJIT_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _EntryDispatcher(CPUDispatcher):  # type: ignore[misc]
    """The dispatcher for calls from Python. In a kernel, it resolves to `callee`."""

    callee: Any

    @property
    def _numba_type_(self) -> Any:
        return self.callee._numba_type_


def _create_callee(
    function: Callable[..., Any], compiler: type = CalleeCompiler, **options: object
) -> Any:
    dispatcher = numba.njit(
        pipeline_class=compiler, no_cpython_wrapper=True, **_NJIT_OPTIONS, **options
    )(function)
    get_call_template = dispatcher.get_call_template
    # Without this, numba compiles a specialization for each literal argument.
    dispatcher.get_call_template = lambda args, kwargs: get_call_template(
        tuple(map(numba.types.unliteral, args)), kwargs
    )
    return dispatcher


def _create_entry(function: Callable[..., Any], callee: Any) -> Any:
    dispatcher = _EntryDispatcher(function, targetoptions={"nopython": True, **_NJIT_OPTIONS})
    dispatcher.callee = callee
    dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel(function: FunctionT) -> FunctionT:
    """Compile a kernel that both Python code and other kernels can call."""
    return cast(FunctionT, _create_entry(function, _create_callee(function)))


def inline_kernel(function: FunctionT) -> FunctionT:
    """Compile a kernel that is always inlined, for loops where call overhead would dominate."""
    return cast(FunctionT, _create_entry(function, _create_callee(function, forceinline=True)))


def internal_kernel(function: FunctionT) -> FunctionT:
    """Compile a kernel that only other kernels can call."""
    return cast(FunctionT, _create_callee(function))


def noinline_kernel(function: FunctionT) -> FunctionT:
    """Compile an internal kernel that is too large to be copied into each of its callers."""
    # Without `forceinline`, numba uses the value of the first caller.
    return cast(FunctionT, _create_callee(function, NoInlineCalleeCompiler, forceinline=False))


def view_kernel(function: FunctionT) -> FunctionT:
    """Compile a kernel that returns an array view.

    Without reference counting, numba must inline such a kernel before it infers types.
    """
    return cast(FunctionT, _create_callee(function, inline="always"))


def bind_signature(function: FunctionT, *example_args: object) -> FunctionT:
    """Return the kernel's entry point for the types of `example_args`, bypassing type dispatch.

    Dispatch costs more than a small step. The entry point checks nothing, so every call must
    pass arguments with the same types and memory layouts as `example_args`.
    """
    signature = tuple(map(numba.typeof, example_args))
    return cast(FunctionT, cast(Any, function).compile(signature))
