"""C callbacks that may raise, because they run a user's code.

Numba's own C wrapper prints an exception and returns 0, which would read as success. The wrapper
here hands the exception to the caller. It has a symbol of its own, so if Numba ever ignores it,
compilation fails and Numba's wrapper is never called in its place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc

from .cache import cache_on_disk
from .intrinsics import I32, call_llvm, intrinsic
from .pipeline import KernelCompiler
from .support import private_api, require, require_jit

OK, RAISED = 0, -1
_PREFIX = "fastrl."  # of the wrapper's symbol
_LOST = "an exception in a compiled callback would be lost"


class Callback(NamedTuple):
    """Keep it while the address is in use: `cfunc` owns the Python objects that the code reads."""

    address: int
    cfunc: Any


def compile_callback(
    function: Callable[..., int], arguments: tuple[Any, ...], *, builtin: bool
) -> Callback:
    """Compile a C function that returns an int32.

    The first argument must point to the address of a Python list. An exception is appended to that
    list, and the result is then RAISED. A `builtin` function has all its source among the kernels,
    so it is cached on disk. It cannot allocate.
    """
    require_jit()
    options = {"nopython": True, "error_model": "numpy", "forceinline": True, "_nrt": not builtin}
    with private_api(_LOST):
        compiled: Any = CFunc(function, (arguments, types.int32), {}, options, _CallbackCompiler)
    if builtin:
        cache_on_disk(compiled, function)
    compiled.compile()
    with private_api(_LOST):
        address = compiled._library.get_pointer_to_function(_PREFIX + compiled.native_name)
    require(address, _LOST)
    return Callback(address, compiled)


class _CallbackCompiler(KernelCompiler):
    @private_api(_LOST)
    def define_pipelines(self) -> Any:
        context = self.state.targetctx = self.state.targetctx.subtarget()
        context.create_cfunc_wrapper = partial(_wrap, context)
        return super().define_pipelines()


@private_api(_LOST)
def _wrap(context: Any, library: Any, body: Any, *_: Any) -> None:
    module = context.create_module("callback")
    function_type = ir.FunctionType(I32, [context.get_value_type(kind) for kind in body.argtypes])
    wrapper = ir.Function(module, function_type, _PREFIX + body.llvm_cfunc_wrapper_name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    callee_type = context.call_conv.get_function_type(body.restype, body.argtypes)
    callee = ir.Function(module, callee_type, body.llvm_func_name)
    status, result = context.call_conv.call_function(
        builder, callee, body.restype, body.argtypes, wrapper.args
    )
    with builder.if_then(status.is_error, likely=False):
        details = status.code, status.excinfoptr, wrapper.args[0]
        builder.call(_error_handler(context, module, details), details)
        builder.ret(I32(RAISED))
    builder.ret(result)
    library.add_ir_module(module)


def _error_handler(context: Any, module: Any, details: tuple[Any, ...]) -> Any:
    """A function that appends the exception to the list. Inlined, it would slow every call."""
    function_type = ir.FunctionType(ir.VoidType(), [detail.type for detail in details])
    handler = ir.Function(module, function_type, "on_error")
    handler.linkage = "internal"
    for attribute in "noinline", "cold":
        handler.attributes.add(attribute)
    builder, (code, information, first) = ir.IRBuilder(handler.append_basic_block()), handler.args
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
    return handler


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
