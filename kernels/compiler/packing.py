"""A NamedTuple of arrays, packed into one block and passed as its address.

Numba passes a tuple word by word, and a learner has a hundred words or more. A call that
takes ten nanoseconds cannot afford to load them. A `Packed` loads a field only where it is read.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from .cache import stamped
from .intrinsics import I32, intrinsic
from .jit import Array, kernel


class Packed(types.Type):  # type: ignore[misc]
    """Its fields read as the tuple's do. One that is a NamedTuple is `Packed` in turn."""

    def __init__(self, layout: Any) -> None:
        super().__init__(f"Packed({stamped(str(layout))})")  # str() has 4,000 characters.
        self.layout, self.instance_class = layout, layout.instance_class

    def member(self, position: int) -> Any:
        kind = self.layout[position]
        return Packed(kind) if isinstance(kind, types.BaseNamedTuple) else kind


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
infer_getattr(_Fields)
lower_getattr_generic(Packed)(_read)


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
