"""Read the numbers, tuples and arrays that a user's compiled code hands over."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import overload

from .intrinsics import I64, intrinsic, unchanged
from .jit import Array, signed

REAL = types.Boolean, types.Integer, types.Float
HUGE_STATE = (
    "a state has a uint64 of 2**63 or more, but compiled code keeps int64 and would list it as a "
    "negative number; convert it with np.int64 if you mean that"
)


def storable(kind: Any) -> bool:
    """Whether a Numba type is a real number, or a tuple, list or 1-D array of them."""
    if isinstance(kind, types.BaseTuple):
        return all(isinstance(part, REAL) for part in kind)
    if isinstance(kind, types.List) or (isinstance(kind, types.Array) and kind.ndim == 1):
        kind = kind.dtype
    return isinstance(kind, REAL)


def is_integers(kind: Any) -> bool:
    """Whether a Numba type is an integer or a tuple of them. A boolean counts as one."""
    parts = kind if isinstance(kind, types.BaseTuple) else [kind]
    return len(parts) > 0 and all(isinstance(part, types.Integer | types.Boolean) for part in parts)


def store_numbers(row: Array, numbers: Any) -> Any:
    """Return how many `storable` numbers there are, and copy them if they fill the row exactly."""


@overload(store_numbers, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _choose(row: Any, numbers: Any) -> Callable[..., Any]:
    if isinstance(numbers, REAL):
        return lambda row, numbers: _store_tuple(row, (numbers,))
    if isinstance(numbers, types.BaseTuple):
        return lambda row, numbers: _store_tuple(row, numbers)
    return _store_sequence


def _store_sequence(row: Array, numbers: Any) -> int:
    if len(numbers) == len(row):
        for i in range(len(row)):
            row[i] = numbers[i]
    return len(numbers)


@intrinsic
def _store_tuple(_: Any, row: Any, numbers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, length = context.make_array(row)(context, builder, args[0]), I64(len(numbers))
        with builder.if_then(builder.icmp_signed("==", array.nitems, length)):
            for i, number in enumerate(cgutils.unpack_tuple(builder, args[1])):
                value = context.cast(builder, number, numbers[i], row.dtype)
                builder.store(value, builder.gep(array.data, [I64(i)]))
        return length

    return types.intp(row, numbers), generate


@intrinsic
def indexable(_: Any, numbers: Any) -> Any:
    """A number or a tuple as a tuple of floats, which a loop can index. An array stays as it is."""
    if isinstance(numbers, types.Array):
        return numbers(numbers), unchanged
    scalar = isinstance(numbers, REAL)
    result = types.UniTuple(types.float64, 1 if scalar else len(numbers))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if scalar:
            number = context.cast(builder, args[0], numbers, types.float64)
            return context.make_tuple(builder, result, [number])
        return context.cast(builder, args[0], numbers, result)

    return result(numbers), generate


@intrinsic
def as_integers(_: Any, numbers: Any) -> Any:
    """A tuple of integers of any types as one of int64, which a loop can index."""
    result = types.UniTuple(types.int64, len(numbers))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], numbers, result)

    return result(numbers), generate


def is_huge(numbers: Any) -> Any:
    """Whether a number, a tuple or a 1-D array has a uint64 that an int64 would make negative."""


@overload(is_huge, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _choose_huge(numbers: Any) -> Callable[..., Any]:
    if isinstance(numbers, types.Array) and numbers.dtype == types.uint64:
        return _has_huge
    if isinstance(numbers, types.BaseTuple):
        return lambda numbers: _has_huge_part(numbers)
    if types.unliteral(numbers) == types.uint64:
        return lambda numbers: signed(numbers) < 0
    return lambda numbers: False


def _has_huge(numbers: Array) -> bool:
    found = False
    for i in range(len(numbers)):
        found |= signed(numbers[i]) < 0
    return found


@intrinsic
def _has_huge_part(_: Any, numbers: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = I64(0)
        for kind, part in zip(numbers, cgutils.unpack_tuple(builder, args[0]), strict=True):
            if types.unliteral(kind) == types.uint64:
                bits = builder.or_(bits, part)
        return builder.icmp_signed("<", bits, I64(0))

    return types.boolean(numbers), generate
