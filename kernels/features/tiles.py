"""Tile coding, eight tilings at a time and without a division.

A tile's code is a start for its tiling, plus its coordinate on each axis times a multiplier, modulo
2**32. With a grid's strides the code is the index. With random multipliers it is scrambled, and
scaled to the tiling's own stretch of the features, so two tilings never share an index.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from ..compiler.callbacks import OK
from ..compiler.intrinsics import I32, I64, call_llvm, intrinsic, unlikely
from ..compiler.jit import inline, signed, unsigned
from ..compiler.pointers import array_at
from ..compiler.simd import LANES, _repeat
from .encoder import BAD_INPUT, axes_and_inputs, fail, header_at, place

# One for each group of tilings and each axis.
SHIFTS = np.dtype([("offsets", "f8", LANES), ("multipliers", "u4", LANES)])
_WORDS, _DOUBLES = ir.VectorType(I32, LANES), ir.VectorType(ir.DoubleType(), LANES)
_LANE_NUMBERS = _WORDS(list(range(LANES)))


class _CodesType(types.Type):  # type: ignore[misc]
    pass


class _CodesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORDS)


register_model(_CodesType)(_CodesModel)
_codes = _CodesType("tile_codes")


def _pointer(context: Any, builder: Any, kind: Any, array: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(data, vector.as_pointer())


@intrinsic
def _load(_: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, words, args[0], _WORDS), align=4)

    return _codes(words), generate


@intrinsic
def _add_axis(_: Any, codes: Any, position: Any, shifts: Any) -> Any:
    """codes + floor(position + offsets) * multipliers"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        record = builder.bitcast(args[2], _DOUBLES.as_pointer())
        offsets = builder.load(record, align=8)
        after = builder.bitcast(builder.gep(record, [I64(1)]), _WORDS.as_pointer())
        coordinates = builder.fptosi(builder.fadd(_repeat(builder, args[1]), offsets), _WORDS)
        return builder.add(args[0], builder.mul(coordinates, builder.load(after, align=4)))

    return _codes(_codes, types.float64, shifts), generate


@intrinsic
def _scatter(_: Any, codes: Any, first: Any, segment: Any) -> Any:
    """For tiling `first` and the next, an index in each one's segment that depends on all bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, wide = args[0], ir.VectorType(I64, LANES)
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):  # MurmurHash3's constants
            bits = builder.xor(bits, builder.lshr(bits, _WORDS([shift] * LANES)))
            bits = builder.mul(bits, _WORDS([factor] * LANES))
        tiling, size = (_repeat(builder, builder.trunc(arg, I32)) for arg in args[1:])
        product = builder.mul(builder.zext(bits, wide), builder.zext(size, wide))
        within = builder.trunc(builder.lshr(product, wide([32] * LANES)), _WORDS)
        return builder.add(builder.mul(builder.add(tiling, _LANE_NUMBERS), size), within)

    return _codes(_codes, types.int64, types.int64), generate


@intrinsic
def _write(_: Any, indices: Any, values: Any, first: Any, codes: Any) -> Any:
    """Store the codes and as many ones from `first` on, as far as the arrays reach."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = context.make_array(indices)(context, builder, args[0])
        doubles = context.make_array(values)(context, builder, args[1])
        room = builder.trunc(builder.sub(words.nitems, args[2]), I32)
        stores = [
            (vector, builder.bitcast(builder.gep(array.data, [args[2]]), vector.type.as_pointer()))
            for vector, array in [(args[3], words), (_DOUBLES([1.0] * LANES), doubles)]
        ]
        # A load must wait for a masked store to finish, so a whole group avoids one.
        with builder.if_else(builder.icmp_signed(">=", room, I32(LANES))) as (whole, part):
            with whole:
                for vector, pointer in stores:
                    builder.store(vector, pointer, align=4)
            with part:
                inside = builder.icmp_signed("<", _LANE_NUMBERS, _repeat(builder, room))
                for store, element in zip(stores, ["i32", "f64"], strict=True):
                    name = f"llvm.masked.store.v{LANES}{element}.p0"
                    call_llvm(builder, name, ir.VoidType(), *store, I32(4), inside)

    return types.void(indices, values, types.int64, _codes), generate


@inline
def _tile(address: Any, observation: Any, outputs: Any, tilings: int, segment: int) -> int:
    header = header_at(address)
    axes, inputs = axes_and_inputs(header, observation)
    n_groups = signed(unsigned(tilings + LANES - 1) // unsigned(LANES))
    starts = array_at(header.tables[1], (n_groups, LANES), np.uint32)
    shifts = array_at(header.tables[2], (n_groups, len(axes)), SHIFTS)
    indices = array_at(outputs[0], (tilings,), np.uint32)
    values = array_at(outputs[1], (tilings,), np.float64)
    for group in range(n_groups):
        codes = _load(starts[group])
        for i in range(len(axes)):
            if unlikely(inputs[i] != inputs[i]):
                return fail(header, BAD_INPUT, i, inputs[i])
            codes = _add_axis(codes, place(axes[i], inputs[i]), shifts[group, i])
        if segment:
            codes = _scatter(codes, group * LANES, segment)
        _write(indices, values, group * LANES, codes)
    return OK


def tile(address: Any, observation: Any, indices: Any, values: Any) -> int:
    header = header_at(address)
    return _tile(address, observation, (indices, values), header.n_active, header.segment)


def tile_one_group(address: Any, observation: Any, indices: Any, values: Any) -> int:
    """The default of eight tilings without hashing, with no loop over groups."""
    return _tile(address, observation, (indices, values), LANES, 0)
