"""Numba's compiler, without the work that kernels do not need.

Numba optimises each helper and turns it into machine code, although only the copies inside its
callers ever run. Helpers nest deeply, so that work repeats at every level and takes almost half
of a compilation. Here a helper compiles only as far as LLVM IR, and only once for each signature.
"""

import functools
import gc
from collections.abc import Callable
from types import CodeType, SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, cpu
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typed_passes import NopythonRewrites
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.core.untyped_passes import InlineClosureLikes

from .support import private_api, require

for _option in "_nrt", "no_cfunc_wrapper", "no_cpython_wrapper":
    require(hasattr(cpu.CPUTargetOptions, _option), f"the option {_option} has gone")


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    _paused_gc = False

    def compile_extra(self, function: Any) -> Any:
        """Pause the garbage collector, which would only scan objects that are still in use."""
        collecting, self._paused_gc = gc.isenabled(), True
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    @private_api("the compiler's passes cannot be changed")
    def define_pipelines(self) -> Any:
        """Skip two passes: no kernel has array expressions to fuse, and few have closures."""
        require(self._paused_gc, "the garbage collector is not paused during a compilation")
        require(global_compiler_lock.is_locked(), "a fork would not wait for a compilation")
        skipped = {NopythonRewrites}
        if not any(isinstance(part, CodeType) for part in self.state.func_id.code.co_consts):
            skipped.add(InlineClosureLikes)
        (pipeline,) = super().define_pipelines()
        require(skipped <= dict(pipeline.passes).keys(), "the passes to skip were not found")
        pipeline.passes = [(step, name) for step, name in pipeline.passes if step not in skipped]
        return [pipeline]


class _Fragment(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Unoptimised IR that can be linked into a kernel, but not called from Python."""

    unoptimized = ir_only = False

    def _optimize_final_module(self) -> None:
        self.unoptimized = True

    @private_api("a helper cannot be finalised")
    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized, self.ir_only = True, self.unoptimized

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Without machine code, there is no address at which to store a Python environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class FragmentCompiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        with private_api("a helper cannot be compiled"):
            context = self.state.targetctx
            # A `Packed` lends its arrays without counting, so counting would free them early.
            require(not context.enable_nrt, "reference counting cannot be turned off")
            self.state.library = fragment = _Fragment(context.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        require(fragment.ir_only, "helpers are compiled beyond LLVM IR")
        return result


def register(function: Any, body: Callable[..., Any], **options: Any) -> None:
    """Let compiled code call `function`, which then runs `body(*argument_types)`.

    Numba's `overload` would compile it again for each caller that has other options.
    """
    dispatcher = functools.cache(lambda chosen: numba.njit(**options)(chosen))
    compiled: dict[Any, Any] = {}

    class Helper(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            kind = numba.types.Dispatcher(dispatcher(body(*args)))
            signature = kind.get_call_type(self.context, args, keywords)
            with private_api("a helper cannot be called"):
                compiled[signature.args] = kind.get_overload(signature)
            return signature

        def get_impl_key(self, signature: Any) -> Any:
            return compiled[signature.args]

    infer_global(function, numba.types.Function(Helper))
