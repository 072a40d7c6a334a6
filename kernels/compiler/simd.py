"""Eight floats at a time, for reductions over a row of a table and for matrix products.

LLVM vectorises neither a floating-point maximum nor a loop of a few iterations. One masked load
serves any row of up to eight actions, so no kernel is compiled per action count.
"""

import math
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .intrinsics import I32, I64, broadcast, call_llvm, intrinsic, operation

LANES = 8
WORD_BITS = 64  # the flags that one integer holds
TILE_ROWS = 6  # Six rows of eight doubles fit in the registers of AVX2 and of NEON.
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_OFFSETS = ir.VectorType(I64, LANES)(list(range(LANES)))


class Vector(types.Type):  # type: ignore[misc]
    """Eight numbers in one register."""

    def __init__(self, element: Any) -> None:
        super().__init__(f"vector({element})")
        self.element = element


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager[kind.element].get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


_lanes = Vector(types.float64)


def _repeat(builder: Any, value: Any) -> Any:
    return broadcast(builder, value, LANES)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)


def _chosen(builder: Any, bits: Any) -> Any:
    byte = builder.trunc(bits, ir.IntType(LANES))
    return builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))


def _locate(context: Any, builder: Any, table: Any, args: Any) -> tuple[Any, Any, Any]:
    """For (table, row, column): the array, that entry's address, and the lanes inside the row."""
    array = context.make_array(table)(context, builder, args[0])
    first = cgutils.get_item_pointer(
        context, builder, table, array, args[1:3], boundscheck=context.enable_boundscheck
    )
    remaining = builder.sub(builder.extract_value(array.shape, 1), args[2])
    return array, first, builder.icmp_signed("<", _OFFSETS, _repeat(builder, remaining))


def _load(context: Any, builder: Any, table: Any, args: Any, fill: Any) -> Any:
    """For (table, row, column): eight entries, with `fill` in the lanes past the row's end."""
    array, first, inside = _locate(context, builder, table, args)
    stride = None if table.layout == "C" else builder.extract_value(array.strides, 1)
    return _load_lanes(builder, first, stride, inside, fill)


def _load_lanes(builder: Any, first: Any, stride: Any, inside: Any, fill: Any) -> Any:
    """Entries from the address `first` on. Without a `stride` in bytes, they are adjacent."""
    padding = _repeat(builder, fill)
    suffix = f"v{LANES}{fill.type.intrinsic_name}"
    if stride is None:
        name, source = f"llvm.masked.load.{suffix}.p0", first
    else:
        name = f"llvm.masked.gather.{suffix}.v{LANES}p0"
        steps = builder.mul(_OFFSETS, _repeat(builder, stride))
        addresses = builder.add(_repeat(builder, builder.ptrtoint(first, I64)), steps)
        source = builder.inttoptr(addresses, ir.VectorType(first.type, LANES))
    return call_llvm(builder, name, padding.type, source, I32(1), inside, padding)


@intrinsic
def load(_: Any, table: Any, row: Any, column: Any, fill: Any) -> Any:
    """table[row, column:column + 8] as float64, with `fill` in the lanes past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        padding = context.cast(builder, args[3], types.float64, table.dtype)
        widen = builder.sitofp if isinstance(table.dtype, types.Integer) else builder.fpext
        return widen(_load(context, builder, table, args, padding), _DOUBLES)

    return _lanes(table, types.intp, types.intp, types.float64), generate


@intrinsic
def load_flags(_: Any, flags: Any, row: Any, column: Any) -> Any:
    """flags[row, column:column + 8] as bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = _load(context, builder, flags, args, ir.IntType(8)(0))
        return _bits(builder, builder.icmp_unsigned("!=", loaded, loaded.type(None)))

    return types.uint64(flags, types.intp, types.intp), generate


@intrinsic
def read_flags(_: Any, given: Any, column: Any) -> Any:
    """given[column:column + 8] as bits, and as bits those entries that are neither 0 nor 1.

    `given` is a 1-D array of any numbers, or a tuple of one type.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(given.dtype)
        if isinstance(given, types.Array):
            array = context.make_array(given)(context, builder, args[0])
            data, size = array.data, array.nitems
            stride = None if given.is_contig else builder.extract_value(array.strides, 0)
        else:
            copy = cgutils.alloca_once_value(builder, args[0])
            data, size, stride = builder.bitcast(copy, element.as_pointer()), I64(len(given)), None
        step = stride or I64(context.get_abi_sizeof(element))
        first = cgutils.pointer_add(builder, data, builder.mul(args[1], step))
        inside = builder.icmp_signed("<", _OFFSETS, _repeat(builder, builder.sub(size, args[1])))
        loaded = _load_lanes(builder, first, stride, inside, element(0))
        real = isinstance(given.dtype, types.Float)
        compare = builder.fcmp_unordered if real else builder.icmp_unsigned
        nonzero, not_one = (compare("!=", loaded, _repeat(builder, element(x))) for x in (0, 1))
        parts = _bits(builder, nonzero), _bits(builder, builder.and_(nonzero, not_one))
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.uint64, 2)(given, types.intp), generate


@intrinsic
def write_flags(_: Any, flags: Any, column: Any, bits: Any) -> Any:
    """The reverse of `read_flags`, for a contiguous array of bool."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(flags)(context, builder, args[0])
        remaining = _repeat(builder, builder.sub(array.nitems, args[1]))
        eight = builder.zext(_chosen(builder, args[2]), ir.VectorType(ir.IntType(8), LANES))
        inside = builder.icmp_signed("<", _OFFSETS, remaining)
        name, place = f"llvm.masked.store.v{LANES}i8.p0", builder.gep(array.data, args[1:2])
        call_llvm(builder, name, ir.VoidType(), eight, place, I32(1), inside)

    return types.void(flags, types.intp, types.uint64), generate


@operation(_lanes(_lanes, types.float64, _lanes))
def replace_at_least(builder: Any, values: Any, floor: Any, others: Any) -> Any:
    """The lanes, with those of `others` in place of any that are `floor` or more."""
    chosen = builder.fcmp_ordered(">=", values, _repeat(builder, floor))
    return builder.select(chosen, others, values)


@operation(_lanes(types.uint64, _lanes, types.float64))
def where(builder: Any, bits: Any, values: Any, other: Any) -> Any:
    """The lanes whose bit is set, and elsewhere `other`."""
    return builder.select(_chosen(builder, bits), values, _repeat(builder, other))


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, values: Any) -> Any:
    """The reverse of `load`, for a C-contiguous float64 table."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, first, inside = _locate(context, builder, table, args)
        name = f"llvm.masked.store.v{LANES}f64.p0"
        call_llvm(builder, name, ir.VoidType(), args[3], first, I32(1), inside)

    return types.void(table, types.intp, types.intp, _lanes), generate


@operation(_lanes())
def zeros(builder: Any) -> Any:
    return _DOUBLES(None)


def _above(builder: Any, values: Any, floor: float) -> Any:
    return builder.fcmp_ordered(">", values, _DOUBLES([floor] * LANES))


@operation(_lanes(_lanes))
def valid_part(builder: Any, values: Any) -> Any:
    """The lanes, with 0 in place of −inf."""
    return builder.select(_above(builder, values, -math.inf), values, _DOUBLES(None))


@operation(_lanes(_lanes, _lanes))
def keep_invalid(builder: Any, values: Any, old: Any) -> Any:
    """−inf exactly where `old` is. Elsewhere `values`, but the least float for −inf and NaN."""
    least = -sys.float_info.max
    new = builder.select(_above(builder, values, least), values, _DOUBLES([least] * LANES))
    return builder.select(_above(builder, old, -math.inf), new, old)


@operation(_lanes(_lanes, _lanes))
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The greater of each pair of lanes, or NaN if either is."""
    keep = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
    return builder.select(keep, a, b)


@operation(types.UniTuple(_lanes, 2)(_lanes, _lanes))
def order(builder: Any, a: Any, b: Any) -> Any:
    """The greater of each pair of lanes, and then the lesser. None may be NaN."""
    pair = [builder.select(builder.fcmp_ordered(sign, a, b), a, b) for sign in "><"]
    return cgutils.pack_array(builder, pair)


@operation(_lanes(_lanes, _lanes))
def add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


@operation(_lanes(_lanes, _lanes))
def product(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b)


@operation(_lanes(_lanes, types.float64))
def multiply(builder: Any, values: Any, factor: Any) -> Any:
    return builder.fmul(values, _repeat(builder, factor))


@operation(_lanes(_lanes, types.float64))
def shift(builder: Any, values: Any, term: Any) -> Any:
    return builder.fadd(values, _repeat(builder, term))


@operation(_lanes(types.float64, _lanes))
def over_root(builder: Any, number: Any, values: Any) -> Any:
    """number / √values."""
    roots = call_llvm(builder, f"llvm.sqrt.v{LANES}f64", _DOUBLES, values)
    return builder.fdiv(_repeat(builder, number), roots)


@operation(_lanes(_lanes))
def exp_of_negative(builder: Any, x: Any) -> Any:
    """exp(x) for x ≤ 0, to within a few roundings. It is 0 below −700, and for NaN."""

    def plus_product(c: Any, a: Any, b: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.v{LANES}f64", _DOUBLES, a, b, c)

    def constant(number: float) -> Any:
        return _DOUBLES([number] * LANES)

    # With x = k·ln 2 + r, this is 2^k times the Taylor series of exp(r). Adding `rounder` leaves
    # the exponent of 2^k in the low bits, and ln 2 comes in two parts so that r is exact.
    rounder = constant(1.5 * 2**52 + 1023)
    shifted = plus_product(rounder, x, constant(1 / math.log(2)))
    k, power = builder.fsub(shifted, rounder), x
    for part in 0.6931471803691238, 1.9082149292705877e-10:
        power = plus_product(power, k, constant(-part))
    terms = [constant(1 / math.factorial(n)) for n in range(14)]
    while len(terms) > 1:  # Joining neighbours makes a shorter chain than Horner's rule.
        joined = [plus_product(a, b, power) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = joined + terms[2 * len(joined) :], builder.fmul(power, power)
    bits = builder.shl(builder.bitcast(shifted, _OFFSETS.type), _OFFSETS.type([52] * LANES))
    result = builder.fmul(terms[0], builder.bitcast(bits, _DOUBLES))
    return builder.select(_above(builder, x, -700.0), result, _DOUBLES(None))


@operation(_lanes(_lanes))
def running_sums(builder: Any, values: Any) -> Any:
    """Each lane plus all the lanes before it."""
    for distance in 1, 2, 4:
        picks = [k - distance if k >= distance else LANES for k in range(LANES)]
        moved = builder.shuffle_vector(values, _DOUBLES(None), ir.VectorType(I32, LANES)(picks))
        values = builder.fadd(values, moved)
    return values


@operation(_lanes(_lanes, _lanes))
def weigh(builder: Any, weights: Any, values: Any) -> Any:
    """The products, with 0 wherever the weight is 0, even if the value is not finite."""
    positive = _above(builder, weights, 0.0)
    return builder.select(positive, builder.fmul(weights, values), _DOUBLES(None))


@operation(types.float64(_lanes))
def greatest(builder: Any, values: Any) -> Any:
    """The greatest lane, if none is NaN."""
    name = f"llvm.vector.reduce.fmax.v{LANES}f64"
    return call_llvm(builder, name, ir.DoubleType(), values, fastmath=("nnan", "nsz"))


@operation(types.boolean(_lanes))
def any_nan(builder: Any, values: Any) -> Any:
    nans = _bits(builder, builder.fcmp_unordered("uno", values, values))
    return cgutils.is_not_null(builder, nans)


@operation(types.float64(_lanes))
def total(builder: Any, values: Any) -> Any:
    """The sum of the lanes, added pairwise in a fixed order, so every processor rounds alike."""
    width = LANES // 2
    while width:
        picks = [ir.VectorType(I32, width)(list(range(k, k + width))) for k in (0, width)]
        values = builder.fadd(*(builder.shuffle_vector(values, values, p) for p in picks))
        width //= 2
    return builder.extract_element(values, I32(0))


@operation(_lanes(_lanes, types.intp, types.float64))
def replace(builder: Any, values: Any, lane: Any, value: Any) -> Any:
    """The lanes with one replaced; a `lane` outside 0 to 7 changes nothing."""
    chosen = builder.icmp_signed("==", _OFFSETS, _repeat(builder, lane))
    return builder.select(chosen, _repeat(builder, value), values)


@operation(types.uint64(_lanes, types.float64))
def at_least(builder: Any, values: Any, floor: Any) -> Any:
    """A bit for each lane that is `floor` or more."""
    return _bits(builder, builder.fcmp_ordered(">=", values, _repeat(builder, floor)))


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


@intrinsic
def differ(_: Any, entries: Any, one: Any, two: Any) -> Any:
    """Whether entries[one:one + 8] and entries[two:two + 8] of a contiguous array differ."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(entries)(context, builder, args[0]).data
        eight = ir.VectorType(data.type.pointee, LANES).as_pointer()
        a, b = (builder.bitcast(builder.gep(data, [at]), eight) for at in args[1:])
        flags = builder.icmp_unsigned("!=", builder.load(a, align=1), builder.load(b, align=1))
        return cgutils.is_not_null(builder, _bits(builder, flags))

    return types.boolean(entries, types.uint64, types.uint64), generate
