"""A register of float32 numbers, for a network's passes and for steps on its weights.

Registers take + − * / with each other and with numbers. They are read and written by *place*: an
address counted in floats, so that `place + 1` is the next number. Nothing checks a place.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

from .intrinsics import I32, I64, broadcast, call_llvm, intrinsic, operation

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8
FLOAT = ir.FloatType()
REGISTER = ir.VectorType(FLOAT, LANES)
ZEROS = REGISTER(None)


class Floats(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(f"floats({LANES})")


@register_model(Floats)
class _FloatsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Floats) -> None:
        super().__init__(manager, kind, REGISTER)


_floats, _place = Floats(), types.int64


def repeated(builder: Any, value: Any) -> Any:
    return broadcast(builder, value, LANES)


def pointer_to(builder: Any, place: Any, kind: Any = FLOAT) -> Any:
    return builder.inttoptr(builder.shl(place, I64(2)), kind.as_pointer())


def _define(function: Callable[..., Any], instruction: str) -> None:
    def choose(*kinds: Any) -> Any:
        known = all(isinstance(kind, Floats | types.Integer | types.Float) for kind in kinds)
        return _floats if known and _floats in kinds else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = [
            x if kind == _floats else repeated(builder, context.cast(builder, x, kind, types.f4))
            for x, kind in zip(args, signature.args, strict=True)
        ]
        return getattr(builder, instruction)(*registers, flags=("contract",))

    type_callable(function)(lambda _: lambda left, right: choose(left, right))
    for kinds in (Floats, Floats), (Floats, types.Number), (types.Number, Floats):
        lower_builtin(function, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


@intrinsic
def place_of(_: Any, array: Any) -> Any:
    """The place of a float32 array's first number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.lshr(builder.ptrtoint(data, I64), I64(2))

    return _place(array), generate


@operation(types.float32(_place))
def read(builder: Any, place: Any) -> Any:
    return builder.load(pointer_to(builder, place))


@operation(types.void(_place, types.float32))
def write(builder: Any, place: Any, number: Any) -> None:
    builder.store(number, pointer_to(builder, place))


@operation(_floats(_place))
def load(builder: Any, place: Any) -> Any:
    return builder.load(pointer_to(builder, place, REGISTER), align=4)


@operation(types.void(_place, _floats))
def store(builder: Any, place: Any, values: Any) -> None:
    builder.store(values, pointer_to(builder, place, REGISTER), align=4)


@operation(_floats())
def zeros(builder: Any) -> Any:
    return ZEROS


@operation(_floats(_floats))
def root(builder: Any, values: Any) -> Any:
    return call_llvm(builder, f"llvm.sqrt.v{LANES}f32", REGISTER, values)


@operation(_floats(_floats, types.float32))
def flushed(builder: Any, values: Any, least: Any) -> Any:
    """0 in place of what is smaller in size than `least`. Subnormal numbers are slow."""
    size = call_llvm(builder, f"llvm.fabs.v{LANES}f32", REGISTER, values)
    small = builder.fcmp_ordered("<", size, repeated(builder, least))
    return builder.select(small, ZEROS, values)


@operation(_floats(_floats, _floats))
def where_positive(builder: Any, signs: Any, values: Any) -> Any:
    """`values`, with 0 wherever `signs` is 0 or less. A NaN is not, so it is passed on."""
    return builder.select(builder.fcmp_ordered("<=", signs, ZEROS), ZEROS, values)


@operation(_floats(_floats, types.int64, types.int64))
def between(builder: Any, values: Any, start: Any, stop: Any) -> Any:
    """The lanes from `start` up to `stop`, which may lie outside the register, and elsewhere 0."""
    lanes = ir.VectorType(I32, LANES)(list(range(LANES)))
    low, high = (repeated(builder, builder.trunc(end, I32)) for end in (start, stop))
    inside = builder.icmp_signed(">=", lanes, low), builder.icmp_signed("<", lanes, high)
    return builder.select(builder.and_(*inside), values, ZEROS)


def totals_of(builder: Any, registers: list[Any]) -> Any:
    """A register whose first lanes are the sums of these. Each is added in the same order."""
    size = LANES
    while size > 1:
        size //= 2
        low = [k for k in range(2 * LANES) if k // size % 2 == 0]
        picks = [ir.VectorType(I32, LANES)([k + shift for k in low]) for shift in (0, size)]
        pairs = zip(registers[::2], registers[1::2] or [ZEROS], strict=True)
        registers = [
            builder.fadd(*(builder.shuffle_vector(a, b, pick) for pick in picks)) for a, b in pairs
        ]
    return registers[0]


@operation(types.float32(_floats))
def total(builder: Any, values: Any) -> Any:
    return builder.extract_element(totals_of(builder, [values]), I32(0))
