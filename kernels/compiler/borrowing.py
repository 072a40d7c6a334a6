"""A Python object as an argument of a user's `@njit` function, where it is a `Packed` tuple."""

import functools
import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from numba import TypingError, extending, types
from numba.core import cgutils, imputils

from .cache import stamped
from .intrinsics import intrinsic, unchanged
from .jit import INLINED
from .packing import Packed, Stacked, stacked_at

_LAYOUTS: dict[str, Packed] = {}
_Overloads = Mapping[str, Callable[..., Any]]
_NONE: _Overloads = MappingProxyType({})
_FUNCTIONS = {"getitem": operator.getitem, "len": len}


class Borrowed(types.Type):  # type: ignore[misc]
    """Users' disk caches store this type, so it holds only a name, stamped with our sources.

    After an upgrade their functions then compile again, and do not run the old update rules.
    """

    def __init__(self, label: str, layout: Any, *traits: object, stacked: bool = False) -> None:
        super().__init__(f"{label}({stamped(str(layout), stacked, *traits)})")
        _LAYOUTS[self.name] = Stacked(layout) if stacked else Packed(layout)


class BorrowedSequence(Borrowed, types.IterableType):  # type: ignore[misc]
    """A `for` loop takes its members through the "len" and "getitem" that it is registered with."""

    member: Borrowed

    @property
    def iterator_type(self) -> Any:
        return _Iterator(self)


class _Iterator(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, sequence: BorrowedSequence) -> None:
        super().__init__(f"iter({sequence})", sequence.member)
        self.sequence = sequence


@extending.register_model(_Iterator)
class _IteratorModel(extending.models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Iterator) -> None:
        position = types.EphemeralPointer(types.intp)
        super().__init__(manager, kind, [("sequence", kind.sequence), ("position", position)])


@extending.lower_builtin("getiter", BorrowedSequence)  # type: ignore[untyped-decorator]
def _begin(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    iterator = context.make_helper(builder, signature.return_type)
    iterator.sequence = args[0]
    iterator.position = cgutils.alloca_once_value(builder, context.get_constant(types.intp, 0))
    return iterator._getvalue()


@extending.lower_builtin("iternext", _Iterator)  # type: ignore[untyped-decorator]
@imputils.iternext_impl(imputils.RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _advance(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    def call(function: Any, kinds: Any, *values: Any) -> Any:
        callee = context.typing_context.resolve_value_type(function)
        typed = callee.get_call_type(context.typing_context, kinds, {})
        return context.get_function(callee, typed)(builder, values)

    kind, iterator = (
        signature.args[0].sequence,
        context.make_helper(builder, *signature.args, *args),
    )
    position = builder.load(iterator.position)
    goes_on = builder.icmp_signed("<", position, call(len, (kind,), iterator.sequence))
    result.set_valid(goes_on)
    with builder.if_then(goes_on):
        result.yield_(call(operator.getitem, (kind, types.intp), iterator.sequence, position))
        builder.store(cgutils.increment_index(builder, position), iterator.position)


@intrinsic
def contents(_: Any, borrowed: Any) -> Any:
    """The `Packed` tuple of a borrowed object."""
    if not isinstance(packed := _LAYOUTS[borrowed.name], Stacked):
        return packed(borrowed), unchanged
    return packed(borrowed), lambda context, builder, _, args: stacked_at(builder, args[0])


@intrinsic
def contents_after(_: Any, borrowed: Any, distance: Any) -> Any:
    """The `Stacked` tuple that lies so many places after a borrowed object's, in an array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return stacked_at(builder, args[0], args[1])

    return _LAYOUTS[borrowed.name](borrowed, types.intp), generate


@functools.cache
def borrowed_at(kind: Borrowed) -> Any:
    """An intrinsic that gives the object of this type whose tuple is at an address."""

    @intrinsic
    def at(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], cgutils.voidptr_t)

        return kind(types.uint64), generate

    return at


def register_borrowed(
    cls: type[Borrowed],
    *,
    lend: str,
    address: str,
    methods: _Overloads = _NONE,
    allocating: _Overloads = _NONE,
    attributes: _Overloads = _NONE,
    functions: _Overloads = _NONE,
    cannot_store: str,
) -> None:
    """Let compiled code take objects of a type, and inline their methods and attributes.

    The object's method `lend` returns a loan, which is held until the call from Python returns.
    Its attribute `address` is that of its packed tuple. Code that would keep the object for
    longer fails with the message `cannot_store`. `allocating` are methods that make arrays, and
    must get none back from a helper. `functions` may have "getitem" and "len".
    """

    class Unstorable(extending.models.OpaqueModel):  # type: ignore[misc]
        def get_data_type(self) -> Any:
            raise TypingError(cannot_store)

    def unbox(kind: Borrowed, value: Any, c: Any) -> Any:
        python, builder = c.pyapi, c.builder
        block, loan = (cgutils.alloca_once(builder, python.pyobj, zfill=True) for _ in range(2))
        builder.store(python.call_method(value, lend), loan)
        with builder.if_then(cgutils.is_not_null(builder, builder.load(loan))):
            number = python.object_getattr_string(value, address)
            with builder.if_else(cgutils.is_not_null(builder, number)) as (found, failed):
                with found:
                    builder.store(python.long_as_voidptr(number), block)
                    python.decref(number)
                with failed:
                    python.decref(builder.load(loan))
        pointer = builder.load(block)
        return extending.NativeValue(
            pointer, cgutils.is_null(builder, pointer), lambda: python.decref(builder.load(loan))
        )

    extending.register_model(cls)(Unstorable)
    extending.unbox(cls)(unbox)
    for name, method in methods.items():
        extending.overload_method(cls, name, **INLINED)(method)
    for name, method in allocating.items():
        options = {"forceinline": True, "_nrt": True, "fastmath": False}
        extending.overload_method(cls, name, jit_options=options, strict=False)(method)
    for name, function in functions.items():
        extending.overload(_FUNCTIONS[name], **INLINED)(_only_for(cls, function))
    for name, getter in attributes.items():
        extending.overload_attribute(cls, name, **INLINED)(lambda _, getter=getter: getter)


def _only_for(cls: type[Borrowed], overload: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, *rest: overload(first, *rest) if isinstance(first, cls) else None
