"""A NamedTuple of arrays, packed into one block and passed as its address.

Numba passes a tuple word by word, and a learner has a hundred words or more. A call that
takes ten nanoseconds cannot afford to load them. A `Packed` loads a field only where it is read.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from .cache import stamped
from .intrinsics import I32, I64, intrinsic
from .jit import Array, kernel

_PAIR = ir.LiteralStructType([ir.IntType(8).as_pointer(), I64])


class Packed(types.Type):  # type: ignore[misc]
    """Its fields read as the tuple's do. One that is a NamedTuple is `Packed` in turn."""

    def __init__(self, layout: Any) -> None:
        super().__init__(f"{type(self).__name__}({stamped(str(layout))})")  # str() is too long.
        self.layout, self.instance_class = layout, layout.instance_class

    def member(self, position: int) -> Any:
        kind = self.layout[position]
        return type(self)(kind) if isinstance(kind, types.BaseNamedTuple) else kind


class Stacked(Packed):
    """A block and a row number. Each array of the block is the first row of a stack of such arrays.

    So many tuples share one block, and one part of the cache.
    """


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = Packed

    def generic_resolve(self, packed: Packed, name: str) -> Any:
        fields = packed.layout.fields
        return packed.member(fields.index(name)) if name in fields else None


def _read(context: Any, builder: Any, packed: Packed, address: Any, name: str) -> Any:
    position = packed.layout.fields.index(name)
    block = builder.bitcast(address, context.get_data_type(packed.layout).as_pointer())
    field, kind = builder.gep(block, [I32(0), I32(position)]), packed.member(position)
    if isinstance(kind, Packed):
        return builder.bitcast(field, address.type)
    return context.data_model_manager[kind].from_data(builder, _load(builder, field))


def _read_stacked(context: Any, builder: Any, packed: Stacked, pair: Any, name: str) -> Any:
    address, row = (builder.extract_value(pair, k) for k in range(2))
    value = _read(context, builder, packed, address, name)
    kind = packed.member(packed.layout.fields.index(name))
    if isinstance(kind, Packed):
        return builder.insert_value(pair, value, 0)
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    item = array.data.type.pointee
    offset = builder.mul(row, builder.mul(array.nitems, I64(context.get_abi_sizeof(item))))
    array.data = cgutils.pointer_add(builder, array.data, offset)
    return array._getvalue()


def stacked_at(builder: Any, address: Any, position: Any = None) -> Any:
    """A `Stacked` in the array of blocks and rows that begins at an address."""
    pairs = builder.bitcast(address, _PAIR.as_pointer())
    return _load(builder, pairs if position is None else builder.gep(pairs, [position]))


class _PairModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Stacked) -> None:
        super().__init__(manager, kind, _PAIR)


def _load(builder: Any, pointer: Any) -> Any:
    """Load each word as invariant, so that LLVM need not read it again after a store."""
    stored = pointer.type.pointee
    if not isinstance(stored, ir.Aggregate):
        word = builder.load(pointer)
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word
    value = stored(None)
    for k in range(len(stored.elements)):
        part = _load(builder, builder.gep(pointer, [I32(0), I32(k)]))
        value = builder.insert_value(value, part, k)
    return value


register_model(Packed)(models.OpaqueModel)
register_model(Stacked)(_PairModel)
infer_getattr(_Fields)
lower_getattr_generic(Packed)(_read)
lower_getattr_generic(Stacked)(_read_stacked)


@intrinsic
def _store(_: Any, block: Any, value: Any) -> Any:
    """Write a value's bytes at the start of an array, if they fit. Return their number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, layout = context.make_array(block)(context, builder, args[0]), signature.args[1]
        stored = context.get_data_type(layout)
        size = array.nitems.type(context.get_abi_sizeof(stored))
        with builder.if_then(builder.icmp_signed("<=", size, array.nitems)):
            target = builder.bitcast(array.data, stored.as_pointer())
            context.pack_value(builder, layout, args[1], target)
        return size

    return types.intp(block, value), generate


@kernel
def _pack(block: Array, value: Any) -> int:
    return _store(block, value)


def packed(value: Any) -> Array:
    """The tuple's bytes, which point into its arrays and do not keep them alive."""
    block = np.empty(_pack(np.empty(0, np.uint8), value), np.uint8)
    _pack(block, value)
    return block
