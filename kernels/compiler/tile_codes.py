"""The vector operations of tile coding. Each lane holds the 32-bit code of one tiling."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types

from .intrinsics import I32, I64, call_llvm, intrinsic, operation
from .simd import _DOUBLES, LANES, Vector, _repeat

# There is one record for each group of eight tilings and each axis.
SHIFTS = np.dtype([("offsets", "f8", LANES), ("multipliers", "u4", LANES)])
_WORDS = ir.VectorType(I32, LANES)
_LANE_NUMBERS = _WORDS(list(range(LANES)))
_codes = Vector(types.uint32)


@intrinsic
def load(_: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(words)(context, builder, args[0]).data
        return builder.load(builder.bitcast(data, _WORDS.as_pointer()), align=4)

    return _codes(words), generate


@operation(_codes(_codes, types.float64, from_dtype(SHIFTS)))
def add_axis(builder: Any, codes: Any, position: Any, shifts: Any) -> Any:
    """codes + floor(position + offsets) * multipliers"""
    record = builder.bitcast(shifts, _DOUBLES.as_pointer())
    offsets = builder.load(record, align=8)
    multipliers = builder.bitcast(builder.gep(record, [I64(1)]), _WORDS.as_pointer())
    coordinates = builder.fptosi(builder.fadd(_repeat(builder, position), offsets), _WORDS)
    return builder.add(codes, builder.mul(coordinates, builder.load(multipliers, align=4)))


@operation(_codes(_codes, types.int64, types.int64))
def hashed(builder: Any, codes: Any, first: Any, segment: Any) -> Any:
    """For the tilings from `first` on, each code hashed to an index in that tiling's segment."""
    wide = ir.VectorType(I64, LANES)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # MurmurHash3's constants
        codes = builder.xor(codes, builder.lshr(codes, _WORDS([shift] * LANES)))
        codes = builder.mul(codes, _WORDS([factor] * LANES))
    tiling, size = (_repeat(builder, builder.trunc(arg, I32)) for arg in (first, segment))
    product = builder.mul(builder.zext(codes, wide), builder.zext(size, wide))
    within = builder.trunc(builder.lshr(product, wide([32] * LANES)), _WORDS)
    return builder.add(builder.mul(builder.add(tiling, _LANE_NUMBERS), size), within)


@intrinsic
def store(_: Any, indices: Any, values: Any, first: Any, codes: Any) -> Any:
    """From `first` on, store the codes in `indices` and ones in `values`, up to their end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = context.make_array(indices)(context, builder, args[0])
        doubles = context.make_array(values)(context, builder, args[1])
        room = builder.trunc(builder.sub(words.nitems, args[2]), I32)
        stores = [
            (vector, builder.bitcast(builder.gep(array.data, [args[2]]), vector.type.as_pointer()))
            for vector, array in [(args[3], words), (_DOUBLES([1.0] * LANES), doubles)]
        ]
        # A load must wait for a masked store to finish, so a full group uses plain stores.
        with builder.if_else(builder.icmp_signed(">=", room, I32(LANES))) as (whole, part):
            with whole:
                for vector, pointer in stores:
                    builder.store(vector, pointer, align=4)
            with part:
                inside = builder.icmp_signed("<", _LANE_NUMBERS, _repeat(builder, room))
                for operands, element in zip(stores, ["i32", "f64"], strict=True):
                    name = f"llvm.masked.store.v{LANES}{element}.p0"
                    call_llvm(builder, name, ir.VoidType(), *operands, I32(4), inside)

    return types.void(indices, values, types.int64, _codes), generate
