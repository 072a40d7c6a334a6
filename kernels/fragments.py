"""Compile helpers only as far as LLVM's input.

Numba optimises each helper and turns it into machine code, although only its callers' copies ever
run. Helpers nest many deep, so that work repeats at every level and takes most of a compilation.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _Fragment(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that can be linked into a kernel, but not called from Python."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Without machine code, there is no address at which to store a Python environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class FragmentCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
