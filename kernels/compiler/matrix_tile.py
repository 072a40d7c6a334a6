"""One tile of a matrix product, accumulated in vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .intrinsics import I64, call_llvm, intrinsic
from .simd import _DOUBLES, _repeat

TILE_ROWS = 6  # Six rows of eight doubles fit in the registers of AVX2 and of NEON.


@intrinsic
def add_tile(_: Any, a: Any, left: Any, right: Any, n: Any, row: Any, column: Any) -> Any:
    """a += left[:n].T @ right[:n], in the tile whose first entry is a[row, column]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def at(k: int, i: Any, j: Any, kind: Any = _DOUBLES) -> Any:
            array = context.make_array(signature.args[k])(context, builder, args[k])
            entry = cgutils.get_item_pointer(
                context, builder, signature.args[k], array, [i, j], boundscheck=checks
            )
            return builder.bitcast(entry, kind.as_pointer())

        checks = context.enable_boundscheck
        rows = [builder.add(args[4], I64(k)) for k in range(TILE_ROWS)]
        totals = [cgutils.alloca_once_value(builder, _DOUBLES(None)) for _ in rows]
        with cgutils.for_range(builder, args[3]) as loop:
            eight = builder.load(at(2, loop.index, args[5]), align=8)
            for i, total in zip(rows, totals, strict=True):
                factor = _repeat(builder, builder.load(at(1, loop.index, i, ir.DoubleType())))
                terms = factor, eight, builder.load(total)
                builder.store(call_llvm(builder, "llvm.fmuladd.v8f64", _DOUBLES, *terms), total)
        for i, total in zip(rows, totals, strict=True):
            entries = at(0, i, args[5])
            updated = builder.fadd(builder.load(entries, align=8), builder.load(total))
            builder.store(updated, entries, align=8)

    return types.void(a, left, right, types.intp, types.intp, types.intp), generate
