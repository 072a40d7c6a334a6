"""A Python object as an argument of a user's `@njit` function, where it is a `Packed` tuple."""

from collections.abc import Callable
from typing import Any

from numba import TypingError, extending, types
from numba.core import cgutils

from .cache import stamped
from .intrinsics import intrinsic, unchanged
from .jit import INLINED
from .packing import Packed

_LAYOUTS: dict[str, Packed] = {}


class Borrowed(types.Type):  # type: ignore[misc]
    """Users' disk caches store this type, so it holds only a name, stamped with our sources.

    After an upgrade their functions then compile again, and do not run the old update rules.
    """

    def __init__(self, label: str, layout: Any, *traits: object) -> None:
        super().__init__(f"{label}({stamped(str(layout), *traits)})")
        _LAYOUTS[self.name] = Packed(layout)


@intrinsic
def contents(_: Any, borrowed: Any) -> Any:
    """The `Packed` tuple of a borrowed object."""
    return _LAYOUTS[borrowed.name](borrowed), unchanged


def register_borrowed(
    cls: type[Borrowed],
    *,
    lend: str,
    address: str,
    methods: dict[str, Callable[..., Any]],
    attributes: dict[str, Callable[..., Any]],
    cannot_store: str,
) -> None:
    """Let compiled code take objects of a type, and inline their methods and attributes.

    The object's method `lend` returns a loan, which is held until the call from Python returns.
    Its attribute `address` is that of its packed tuple. Code that would keep the object for
    longer fails with the message `cannot_store`.
    """

    class Model(extending.models.OpaqueModel):  # type: ignore[misc]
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

    extending.register_model(cls)(Model)
    extending.unbox(cls)(unbox)
    for name, method in methods.items():
        extending.overload_method(cls, name, **INLINED)(method)
    for name, getter in attributes.items():
        extending.overload_attribute(cls, name, **INLINED)(lambda _, getter=getter: getter)
