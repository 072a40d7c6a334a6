"""Products of small float32 matrices, whose tiles stay in registers.

BLAS would first copy its operands, which at these sizes takes as long as the arithmetic. An entry
of a result is summed in one order, whatever the number of rows.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .floats import FLOAT, LANES, REGISTER, ZEROS, pointer_to, repeated, totals_of
from .intrinsics import I32, I64, call_llvm, operation

GROUP = 4  # `multiply_transposed` gives this many columns at a time.
_FOUR = ir.VectorType(FLOAT, GROUP)
# The registers across a tile. AVX-512 has 32 of them, and AVX2 and NEON have room for 16.
_WIDTHS = (4, 2, 1) if LANES == 16 else (2, 1)
_INT = types.int64
_ROWS, _STRIDED = types.UniTuple(_INT, 2), types.UniTuple(_INT, 3)


class _Matrix:
    """From a tuple: its place, the step to the next row, and that to the next column if not 1."""

    def __init__(self, builder: Any, description: Any) -> None:
        place, *steps = cgutils.unpack_tuple(builder, description)
        self._builder, self._first = builder, pointer_to(builder, place)
        self._row_step, self._column_step = [*steps, I64(1)][:2]

    def at(self, row: Any, column: Any, kind: Any = FLOAT) -> Any:
        builder = self._builder
        entry = builder.gep(self._first, [builder.mul(row, self._row_step)])
        entry = builder.gep(entry, [builder.mul(column, self._column_step)])
        return builder.bitcast(entry, kind.as_pointer())

    def load(self, row: Any, column: Any, kind: Any = REGISTER) -> Any:
        return self._builder.load(self.at(row, column, kind), align=4)


def _tiles(builder: Any, count: Any, sizes: tuple[int, ...], unit: int = 1) -> Iterator[list[Any]]:
    """Emit a loop for each size of tile, which together cover `count`, and yield its indices."""
    start = I64(0)
    for size in sizes:
        step = I64(size * unit)
        stop = builder.sub(count, builder.urem(builder.sub(count, start), step))
        with cgutils.for_range_slice(builder, start, stop, step) as (first, _):
            yield [builder.add(first, I64(k * unit)) for k in range(size)]
        start = stop


def _bias(builder: Any, place: Any, column: Any, kind: Any) -> Any:
    value = cgutils.alloca_once(builder, kind)
    builder.store(kind(None), value)
    with builder.if_then(cgutils.is_not_null(builder, place)):
        entries = pointer_to(builder, builder.add(place, column), kind)
        builder.store(builder.load(entries, align=4), value)
    return builder.load(value)


def _sums(builder: Any, first_values: list[Any], n_rows: int) -> list[list[Any]]:
    return [[cgutils.alloca_once_value(builder, x) for x in first_values] for _ in range(n_rows)]


def _accumulate(builder: Any, sums: list[list[Any]], lefts: list[Any], rights: list[Any]) -> None:
    for left, row in zip(lefts, sums, strict=True):
        for right, total in zip(rights, row, strict=True):
            terms = left, right, builder.load(total)
            builder.store(call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", REGISTER, *terms), total)


@operation(types.void(_ROWS, _STRIDED, _ROWS, _STRIDED, _INT, types.float32))
def multiply(
    builder: Any, result: Any, first: Any, second: Any, sizes: Any, bias: Any, floor: Any
) -> None:
    """result = max(first @ second + bias, floor), where a bias at place 0 is none.

    `sizes` has the rows, the inner length, and the columns, which must fill whole registers.
    """
    out, left, right = (_Matrix(builder, x) for x in (result, first, second))
    (n_rows, depth, width), floor = cgutils.unpack_tuple(builder, sizes), repeated(builder, floor)
    for columns in _tiles(builder, width, _WIDTHS, LANES):
        biases = [_bias(builder, bias, j, REGISTER) for j in columns]
        for rows in _tiles(builder, n_rows, (4, 1)):
            sums = _sums(builder, biases, len(rows))
            for (k,) in _tiles(builder, depth, (1,)):
                lefts = [repeated(builder, left.load(i, k, FLOAT)) for i in rows]
                _accumulate(builder, sums, lefts, [right.load(k, j) for j in columns])
            for i, row in zip(rows, sums, strict=True):
                for j, value in zip(columns, map(builder.load, row), strict=True):
                    kept = builder.select(builder.fcmp_ordered("<", value, floor), floor, value)
                    builder.store(kept, out.at(i, j, REGISTER), align=4)


@operation(types.void(_ROWS, _ROWS, _ROWS, _STRIDED, _INT))
def multiply_transposed(
    builder: Any, result: Any, first: Any, second: Any, sizes: Any, bias: Any
) -> None:
    """result = first @ second.T + bias, as in `multiply`.

    Here the inner length must fill whole registers, and the columns whole groups.
    """
    out, left, right = (_Matrix(builder, x) for x in (result, first, second))
    n_rows, depth, width = cgutils.unpack_tuple(builder, sizes)
    for rows in _tiles(builder, n_rows, (LANES // GROUP, 1)):
        for columns in _tiles(builder, width, (GROUP,)):
            sums = _sums(builder, [ZEROS] * GROUP, len(rows))
            for (k,) in _tiles(builder, depth, (1,), LANES):
                lefts = [left.load(i, k) for i in rows]
                _accumulate(builder, sums, lefts, [right.load(j, k) for j in columns])
            totals = totals_of(builder, [builder.load(total) for row in sums for total in row])
            biases = _bias(builder, bias, columns[0], _FOUR)
            for n, i in enumerate(rows):
                lanes = ir.VectorType(I32, GROUP)(list(range(n * GROUP, (n + 1) * GROUP)))
                group = builder.fadd(builder.shuffle_vector(totals, totals, lanes), biases)
                builder.store(group, out.at(i, columns[0], _FOUR), align=4)
