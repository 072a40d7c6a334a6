"""Callbacks that may raise, because they run a user's code.

Numba's own C wrapper prints an exception and returns 0. This one keeps it for the caller, and
inlines the body, which saves a second call.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc

from .cache import disk_cache
from .intrinsics import I32, call_llvm, intrinsic
from .pipeline import KernelCompiler

OK, RAISED = 0, -1


def compile_callback(function: Callable[..., int], arguments: tuple[Any, ...], ours: bool) -> Any:
    """Compile a C function that returns an int32; its `.address` lasts as long as the process.

    The first argument must point to the address of a Python list. An exception is appended to that
    list, and the result is then RAISED. A function that is `ours` stands among the kernels, so it
    is cached on disk and cannot allocate.
    """
    options = {"nopython": True, "error_model": "numpy", "forceinline": True, "_nrt": not ours}
    compiled: Any = CFunc(function, (arguments, types.int32), {}, options, _GuardedCompiler)
    if ours:
        compiled._cache = disk_cache(function)
    compiled.compile()
    return compiled


class _GuardedCompiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx = self.state.targetctx.subtarget()
        context.create_cfunc_wrapper = partial(_wrap, context)
        return super().compile_extra(function)


def _wrap(context: Any, library: Any, body: Any, *_: Any) -> None:
    module = context.create_module("guard")
    function_type = ir.FunctionType(I32, [context.get_value_type(kind) for kind in body.argtypes])
    wrapper = ir.Function(module, function_type, body.llvm_cfunc_wrapper_name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    callee_type = context.call_conv.get_function_type(body.restype, body.argtypes)
    callee = ir.Function(module, callee_type, body.llvm_func_name)
    status, result = context.call_conv.call_function(
        builder, callee, body.restype, body.argtypes, wrapper.args
    )
    with builder.if_then(status.is_error, likely=False):
        facts = status.code, status.excinfoptr, wrapper.args[0]
        builder.call(_keeper(context, module, facts), facts)
        builder.ret(I32(RAISED))
    builder.ret(result)
    library.add_ir_module(module)


def _keeper(context: Any, module: Any, facts: tuple[Any, ...]) -> Any:
    """Out of line, or every call would save the registers that this needs."""
    keeper = ir.Function(module, ir.FunctionType(ir.VoidType(), [x.type for x in facts]), "keep")
    keeper.linkage = "internal"
    for attribute in "noinline", "cold":
        keeper.attributes.add(attribute)
    builder, (code, information, first) = ir.IRBuilder(keeper.append_basic_block()), keeper.args
    python = context.get_python_api(builder)
    lock = python.gil_ensure()
    status = context.call_conv._get_return_status(builder, code, information)
    context.call_conv.raise_error(builder, python, status)
    parts = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
    python.err_fetch(*parts)
    call_llvm(builder, "PyErr_NormalizeException", ir.VoidType(), *parts)
    kind, error, traceback = map(builder.load, parts)
    with builder.if_then(cgutils.is_not_null(builder, traceback)):
        call_llvm(builder, "PyException_SetTraceback", I32, error, traceback)
    python.list_append(builder.load(builder.bitcast(first, python.pyobj.as_pointer())), error)
    for part in kind, error, traceback:
        python.decref(part)
    python.gil_release(lock)
    builder.ret_void()
    return keeper


@intrinsic
def call_python(_: Any, function: Any, first: Any, second: Any) -> Any:
    """Take the GIL and call the Python object at an address with two pointers, as integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        numbers = [python.long_from_ulonglong(builder.ptrtoint(p, args[0].type)) for p in args[1:]]
        result = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), numbers)
        for part in *numbers, result:
            python.decref(part)
        python.gil_release(lock)
        with builder.if_then(cgutils.is_null(builder, result), likely=False):
            context.call_conv.return_exc(builder)

    return types.void(types.uint64, types.voidptr, types.voidptr), generate
