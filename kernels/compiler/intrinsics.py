"""Machine operations that Numba's Python subset cannot spell."""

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


@intrinsic
def multiply_high(_: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two unsigned 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(*(builder.zext(arg, I128) for arg in args))
        return builder.trunc(builder.lshr(product, I128(64)), I64)

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic
def select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, without a branch that a coin toss would mispredict."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(types.boolean, if_true, if_true), generate


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """The condition, with a hint to give the registers to the path on which it is false."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, "llvm.expect.i1", args[0].type, args[0], cgutils.false_bit)

    return types.boolean(types.boolean), generate


@intrinsic
def keep_scalar(_: Any) -> Any:
    """Stop LLVM from vectorising a loop so short that the preparations would cost more."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), generate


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


@intrinsic
def add_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a·b, in a sum that may be taken in any order, and so in vectors."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = "reassoc", "contract"
        return builder.fadd(args[0], builder.fmul(args[1], args[2], flags=flags), flags=flags)

    return types.float64(types.float64, types.float64, types.float64), generate
