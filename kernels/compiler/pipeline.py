"""Numba's compiler, without the work that kernels do not need.

Numba optimises each helper and turns it into machine code, although only its callers' copies ever
run. Helpers nest many deep, so that work repeats at every level and takes most of a compilation.
Here a helper compiles only as far as LLVM's input, and only once for each signature.
"""

import functools
import gc
from collections.abc import Callable
from types import CodeType, SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.typing.templates import AbstractTemplate, infer_global


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        """The collector would take a tenth of the time, to scan objects that are still in use."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    def define_pipelines(self) -> Any:
        """No kernel has array expressions to fuse, and few have closures to inline."""
        idle = {typed_passes.NopythonRewrites}
        if not any(isinstance(part, CodeType) for part in self.state.func_id.code.co_consts):
            idle.add(untyped_passes.InlineClosureLikes)
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(step, name) for step, name in pipeline.passes if step not in idle]
        return [pipeline]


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


class FragmentCompiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def register(function: Any, body: Callable[..., Any], **options: Any) -> None:
    """Let compiled code call `function`, by way of the function `body(*argument_types)`.

    Numba's `overload` would compile it again for each caller that has other options.
    """
    dispatcher = functools.cache(lambda chosen: numba.njit(**options)(chosen))
    compiled: dict[Any, Any] = {}

    class Helper(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            kind = numba.types.Dispatcher(dispatcher(body(*args)))
            signature = kind.get_call_type(self.context, args, keywords)
            compiled[signature.args] = kind.get_overload(signature)
            return signature

        def get_impl_key(self, signature: Any) -> Any:
            return compiled[signature.args]

    infer_global(function, numba.types.Function(Helper))
