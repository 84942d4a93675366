"""Compiles a kernel that another kernel calls, as far as LLVM IR.

By default, numba optimizes every function and generates its machine code, and repeats both in each
direct and indirect caller. Here, that happens once, in the kernel that Python calls.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A library that can be linked into another, but not executed."""

    # numba would store a pointer in the library's machine code.
    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        """Unlike numba, build no pass manager for a function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                pass_manager, pass_builder = self._codegen._function_pass_manager()
                pass_manager.run(function, pass_builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _NoInlineLibrary(_CalleeLibrary):
    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if not function.is_declaration:
                function.attributes.add("noinline")
        super().add_ir_module(ir_module)


class CalleeCompiler(Compiler):  # type: ignore[misc]
    library_class = _CalleeLibrary

    def compile_extra(self, function: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = self.library_class(codegen, function.__qualname__)
        return super().compile_extra(function)


class NoInlineCalleeCompiler(CalleeCompiler):
    library_class = _NoInlineLibrary
