"""The sums of LSTD(λ) for dense features: A += z·(φ − γφ′)ᵀ and b += z·r, for a trace z.

A product of few features waits for memory, and BLAS gains nothing from threads on it. So
`add_block` multiplies a few samples while they are in the cache and the next are on their way.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..compiler.intrinsics import I64, call_llvm, intrinsic
from ..compiler.jit import Array, inline, kernel
from ..compiler.prefetch import prefetch
from ..compiler.simd import _DOUBLES, LANES, _repeat

TILE_ROWS = 6  # of eight entries each: as many as AVX2 and NEON have registers for


@inline
def _prepare(
    now: Array,
    following: Array,
    samples: Array,
    first: int,
    sums: Array,
    differences: Array,
    traces: Array,
) -> None:
    """Write φ − γφ′, and z for features from `first` on. The rows of `sums` are z, b and Σφ²."""
    trace, b, power = sums[0], sums[1], sums[2]
    for t in range(len(now)):
        reward, discount, decay = samples[t].reward, samples[t].discount, samples[t].decay
        if discount:
            for i in range(now.shape[1]):
                differences[t, i] = now[t, i] - discount * following[t, i]
        else:  # the next features may hold anything
            for i in range(now.shape[1]):
                differences[t, i] = now[t, i]
        own = now[t, first:]
        for i in range(len(b)):
            power[i] += own[i] * own[i]
        for i in range(len(b)):
            traces[t, i] = z = trace[i] + own[i]
            b[i] += z * reward
            trace[i] = z * decay if abs(z) > 1e-200 else 0.0  # subnormal numbers are slow


@kernel
def prepare(
    now: Array, following: Array, samples: Array, sums: Array, differences: Array, traces: Array
) -> None:
    _prepare(now, following, samples, 0, sums, differences, traces)


@intrinsic
def _add_tile(_: Any, a: Any, left: Any, right: Any, n: Any, row: Any, column: Any) -> Any:
    """a += left[:n].T @ right[:n], for TILE_ROWS rows from `row` and eight from `column`."""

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


@kernel
def add_block(
    now: Array,
    following: Array,
    samples: Array,
    first: int,
    sums: Array,
    differences: Array,
    traces: Array,
    a: Array,
) -> None:
    """Add to the rows of A from `first` on, which `a` holds in whole tiles.

    `differences` is as wide as `a`, and `traces` as `a` is high. Both have 0 beyond the features.
    """
    size, n_tiles = len(traces), a.size // (TILE_ROWS * LANES)
    share = -(-size * now.shape[1] // (n_tiles * LANES)) * LANES  # of the next samples, per tile
    for begin in range(0, len(now), size):
        end, ahead = min(begin + size, len(now)), 0
        rows = now[begin:end], following[begin:end], samples[begin:end]
        _prepare(*rows, first, sums, differences, traces)
        for i in range(0, len(a), TILE_ROWS):
            for j in range(0, a.shape[1], LANES):
                for k in range(ahead, ahead + share, LANES):
                    prefetch(now, (end, k))
                    prefetch(following, (end, k))
                ahead += share
                _add_tile(a, traces, differences, end - begin, i, j)
