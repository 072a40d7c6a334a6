"""Hints that start loading table[index] into the cache. Any tuple of indices is harmless."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .intrinsics import I32, call_llvm, intrinsic


def _hint(locality: int) -> Any:
    def prefetch(_: Any, table: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            array = context.make_array(table)(context, builder, args[0])
            indices = cgutils.unpack_tuple(builder, args[1])
            pointer = cgutils.get_item_pointer(context, builder, table, array, indices)
            address, read, data = builder.bitcast(pointer, cgutils.voidptr_t), I32(0), I32(1)
            call_llvm(
                builder, "llvm.prefetch.p0", ir.VoidType(), address, read, I32(locality), data
            )

        return types.void(table, types.UniTuple(types.intp, table.ndim)), generate

    return intrinsic(prefetch)


# This loads into the L1 cache, for data that is needed next.
prefetch = _hint(3)

# This loads only into L2, which can have more loads in flight than L1. That makes a stream of
# random reads from memory over twice as fast.
prefetch_far = _hint(2)
