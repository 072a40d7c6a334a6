"""Eight floats at a time, for reductions over one row of a table.

LLVM vectorises neither a floating-point maximum nor a loop of a few rounds. One masked load
serves any row of up to eight actions, so no kernel is compiled per action count.
"""

import math
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .intrinsics import I32, I64, call_llvm, intrinsic

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_OFFSETS = ir.VectorType(I64, LANES)(list(range(LANES)))


class _LanesType(types.Type):  # type: ignore[misc]
    pass


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


register_model(_LanesType)(_LanesModel)
_lanes = _LanesType("lanes")


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, LANES)(None))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64)


def _stretch(context: Any, builder: Any, table: Any, args: Any) -> tuple[Any, Any, Any]:
    """For (table, row, column): the array, that entry's address, and the lanes inside the row."""
    array = context.make_array(table)(context, builder, args[0])
    first = cgutils.get_item_pointer(
        context, builder, table, array, args[1:3], boundscheck=context.enable_boundscheck
    )
    remaining = builder.sub(builder.extract_value(array.shape, 1), args[2])
    return array, first, builder.icmp_signed("<", _OFFSETS, _repeat(builder, remaining))


def _load(context: Any, builder: Any, table: Any, args: Any, fill: Any) -> Any:
    """For (table, row, column): eight entries, with `fill` in the lanes past the row's end."""
    array, first, inside = _stretch(context, builder, table, args)
    padding = _repeat(builder, fill)
    suffix = f"v{LANES}{fill.type.intrinsic_name}"
    if table.layout == "C":
        name, source = f"llvm.masked.load.{suffix}.p0", first
    else:
        name = f"llvm.masked.gather.{suffix}.v{LANES}p0"
        steps = builder.mul(_OFFSETS, _repeat(builder, builder.extract_value(array.strides, 1)))
        addresses = builder.add(_repeat(builder, builder.ptrtoint(first, I64)), steps)
        source = builder.inttoptr(addresses, ir.VectorType(first.type, LANES))
    return call_llvm(builder, name, padding.type, source, I32(1), inside, padding)


@intrinsic
def load(_: Any, table: Any, row: Any, column: Any, fill: Any) -> Any:
    """table[row, column:column + 8] as float64, with `fill` in the lanes past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        padding = context.cast(builder, args[3], types.float64, table.dtype)
        return builder.fpext(_load(context, builder, table, args, padding), _DOUBLES)

    return _lanes(table, types.intp, types.intp, types.float64), generate


@intrinsic
def load_flags(_: Any, flags: Any, row: Any, column: Any) -> Any:
    """flags[row, column:column + 8] as bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loaded = _load(context, builder, flags, args, ir.IntType(8)(0))
        return _bits(builder, builder.icmp_unsigned("!=", loaded, loaded.type(None)))

    return types.uint64(flags, types.intp, types.intp), generate


@intrinsic
def where(_: Any, bits: Any, values: Any, other: Any) -> Any:
    """The lanes whose bit is set, and elsewhere `other`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte = builder.trunc(args[0], ir.IntType(LANES))
        chosen = builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(chosen, args[1], _repeat(builder, args[2]))

    return _lanes(types.uint64, _lanes, types.float64), generate


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, values: Any) -> Any:
    """The reverse of `load`, for a C-contiguous float64 table."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, first, inside = _stretch(context, builder, table, args)
        name = f"llvm.masked.store.v{LANES}f64.p0"
        call_llvm(builder, name, ir.VoidType(), args[3], first, I32(1), inside)

    return types.void(table, types.intp, types.intp, _lanes), generate


@intrinsic
def zeros(_: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _DOUBLES(None)


def _above(builder: Any, values: Any, floor: float) -> Any:
    return builder.fcmp_ordered(">", values, _DOUBLES([floor] * LANES))


@intrinsic
def valid_part(_: Any, values: Any) -> Any:
    """The lanes, with 0 in place of −inf."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_above(builder, args[0], -math.inf), args[0], _DOUBLES(None))

    return _lanes(_lanes), generate


@intrinsic
def keep_invalid(_: Any, values: Any, old: Any) -> Any:
    """−inf exactly where `old` is. Elsewhere `values`, but the least float for −inf and NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        least = -sys.float_info.max
        new = builder.select(_above(builder, args[0], least), args[0], _DOUBLES([least] * LANES))
        return builder.select(_above(builder, args[1], -math.inf), new, args[1])

    return _lanes(_lanes, _lanes), generate


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater of each pair of lanes, or NaN if either is."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = args
        keep = builder.or_(
            builder.fcmp_ordered(">", first, second), builder.fcmp_unordered("uno", first, first)
        )
        return builder.select(keep, first, second)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def order(_: Any, a: Any, b: Any) -> Any:
    """The greater of each pair of lanes, and then the lesser. None may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = args
        pair = [builder.select(builder.fcmp_ordered(sign, *args), first, second) for sign in "><"]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(_lanes, 2)(_lanes, _lanes), generate


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda context, builder, signature, args: builder.fadd(*args)


@intrinsic
def multiply(_: Any, values: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(args[0], _repeat(builder, args[1]))

    return _lanes(_lanes, types.float64), generate


@intrinsic
def weigh(_: Any, weights: Any, values: Any) -> Any:
    """The products, with 0 wherever the weight is, even if the value is not finite."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = _DOUBLES(None)
        return builder.select(builder.fcmp_ordered(">", args[0], zeros), builder.fmul(*args), zeros)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def greatest(_: Any, values: Any) -> Any:
    """The greatest lane, if none is NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{LANES}f64"
        return call_llvm(builder, name, ir.DoubleType(), args[0], fastmath=("nnan", "nsz"))

    return types.float64(_lanes), generate


@intrinsic
def any_nan(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        nans = _bits(builder, builder.fcmp_unordered("uno", args[0], args[0]))
        return cgutils.is_not_null(builder, nans)

    return types.boolean(_lanes), generate


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes, by halves, so that every processor rounds alike."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, width = args[0], LANES // 2
        while width:
            picks = [ir.VectorType(I32, width)(list(range(k, k + width))) for k in (0, width)]
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, p) for p in picks))
            width //= 2
        return builder.extract_element(vector, I32(0))

    return types.float64(_lanes), generate


@intrinsic
def replace(_: Any, values: Any, lane: Any, value: Any) -> Any:
    """The same lanes but for one; a `lane` outside 0 to 7 changes nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.icmp_signed("==", _OFFSETS, _repeat(builder, args[1]))
        return builder.select(chosen, _repeat(builder, args[2]), args[0])

    return _lanes(_lanes, types.intp, types.float64), generate


@intrinsic
def at_least(_: Any, values: Any, floor: Any) -> Any:
    """A bit for each lane that is `floor` or more."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _bits(builder, builder.fcmp_ordered(">=", args[0], _repeat(builder, args[1])))

    return types.uint64(_lanes, types.float64), generate
