"""Machine operations that Numba's Python subset cannot express."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _intrinsic

I32, I64, I128 = ir.IntType(32), ir.IntType(64), ir.IntType(128)


def call_llvm(builder: Any, name: str, result: Any, *args: Any, **flags: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, args, **flags)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with `value` in each of its lanes."""
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, lanes)(None))


def operation(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic with one signature from a function `emit(builder, *values)`."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(emit)
        def define(*_: Any) -> Any:
            return signature, lambda context, builder, _, args: emit(builder, *args)

        return intrinsic(define)

    return decorate


def unchanged(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The code of an intrinsic that returns its argument."""
    return args[0]


def raiser(errors: dict[int, tuple[type[Exception], str]]) -> Callable[..., Any]:
    """An intrinsic that raises the (class, message) under a negative code, and ignores others."""

    @intrinsic
    def raise_if_negative(_: Any, code: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            with cgutils.if_unlikely(builder, builder.icmp_signed("<", args[0], I64(0))):
                for key, (kind, message) in errors.items():
                    with builder.if_then(builder.icmp_signed("==", args[0], I64(key))):
                        context.call_conv.return_user_exc(builder, kind, (message,))

        return types.void(types.int64), generate

    return raise_if_negative


@operation(types.uint64(types.uint64, types.uint64))
def multiply_high(builder: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two unsigned 64-bit integers."""
    product = builder.mul(builder.zext(a, I128), builder.zext(b, I128))
    return builder.trunc(builder.lshr(product, I128(64)), I64)


@intrinsic
def select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, without a branch that could be mispredicted."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(types.boolean, if_true, if_true), generate


@operation(types.boolean(types.boolean))
def unlikely(builder: Any, condition: Any) -> Any:
    """The condition, with a hint to optimise for the path on which it is false."""
    return call_llvm(builder, "llvm.expect.i1", condition.type, condition, cgutils.false_bit)


@operation(types.void())
def keep_scalar(builder: Any) -> None:
    """Stop LLVM from vectorising a loop so short that the setup would cost more than it saves."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@intrinsic
def local_copy(_: Any, record: Any) -> Any:
    """A copy of a record on the stack, valid until the calling function returns.

    No array store can alias it, so a loop keeps its fields in registers.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        copy = cgutils.alloca_once(builder, args[0].type.pointee)
        cgutils.raw_memcpy(builder, copy, args[0], I64(record.size), 1)
        return copy

    return record(record), generate


@intrinsic
def copy_back(_: Any, record: Any, copy: Any) -> Any:
    """Overwrite a record with its local copy."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, args[0], args[1], I64(record.size), 1)

    return types.void(record, record), generate


@operation(types.float64(types.float64, types.float64, types.float64))
def add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a·b, in a sum that LLVM may reorder and so vectorise."""
    flags = "reassoc", "contract"
    return builder.fadd(total, builder.fmul(a, b, flags=flags), flags=flags)


@operation(types.uint64(types.uint64))
def trailing_zeros(builder: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64 if none is."""
    return call_llvm(builder, "llvm.cttz.i64", I64, bits, cgutils.false_bit)


@operation(types.uint64(types.uint64))
def count_ones(builder: Any, bits: Any) -> Any:
    return call_llvm(builder, "llvm.ctpop.i64", I64, bits)
