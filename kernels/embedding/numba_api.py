"""An agent as an argument of the user's own `@njit` function, with its calls inlined there."""

import math
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import (
    NativeValue,
    models,
    overload_attribute,
    overload_method,
    register_model,
    unbox,
)

from ..compiler.cache import stamped
from ..compiler.coerce import REAL, storable
from ..compiler.intrinsics import intrinsic
from ..compiler.jit import INLINED, double, inline, signed
from ..compiler.packing import Packed
from ..td.values.store import NO_VECTOR
from .checked_calls import (
    MESSAGES,
    TERMINATED,
    TRUNCATED,
    error_class,
    try_act,
    try_end,
    try_observe,
)

_LAYOUTS: dict[str, Any] = {}


class AgentType(types.Type):  # type: ignore[misc]
    """Users' disk caches store this type, so it holds only a name, stamped with our sources.

    After an upgrade their functions then compile anew, rather than run the old rules.
    """

    def __init__(self, layout: Any, vectors: bool) -> None:
        super().__init__(f"fastrl.Agent({stamped(str(layout), vectors)})")
        self.vectors, _LAYOUTS[self.name] = vectors, Packed(layout)


class _Borrowed(models.OpaqueModel):  # type: ignore[misc]
    """An address that is good only until the call from Python returns, so nothing may store it."""

    def get_data_type(self) -> Any:
        raise TypingError("a fastrl agent cannot be stored in compiled code; pass it to each call")


def _unbox(kind: AgentType, agent: Any, c: Any) -> Any:
    """The loan lasts until the call from Python returns."""
    python, builder = c.pyapi, c.builder
    block, loan = (cgutils.alloca_once(builder, python.pyobj, zfill=True) for _ in range(2))
    builder.store(python.call_method(agent, "_lend"), loan)
    with builder.if_then(cgutils.is_not_null(builder, builder.load(loan))):
        address = python.object_getattr_string(agent, "_core")
        with builder.if_else(cgutils.is_not_null(builder, address)) as (found, failed):
            with found:
                builder.store(python.long_as_voidptr(address), block)
                python.decref(address)
            with failed:
                python.decref(builder.load(loan))
    core = builder.load(block)
    return NativeValue(
        core, cgutils.is_null(builder, core), lambda: python.decref(builder.load(loan))
    )


register_model(AgentType)(_Borrowed)
unbox(AgentType)(_unbox)


@intrinsic
def _opened(_: Any, agent: Any) -> Any:
    return _LAYOUTS[agent.name](agent), lambda context, builder, signature, args: args[0]


def _is_sequence(kind: Any) -> bool:
    """Not a list, which code that cannot allocate cannot read."""
    return isinstance(kind, types.BaseTuple | types.Array) and storable(kind)


@intrinsic
def _evened(_: Any, numbers: Any) -> Any:
    """A number or a tuple as a tuple of floats, which a loop can index. An array stays as it is."""
    if isinstance(numbers, types.Array):
        return numbers(numbers), lambda context, builder, signature, args: args[0]
    lone = isinstance(numbers, REAL)
    result = types.UniTuple(types.float64, 1 if lone else len(numbers))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if lone:
            number = context.cast(builder, args[0], numbers, types.float64)
            return context.make_tuple(builder, result, [number])
        return context.cast(builder, args[0], numbers, result)

    return result(numbers), generate


@inline
def _by_index(state: int) -> Any:
    return signed(state), NO_VECTOR


@inline
def _by_vector(state: Any) -> Any:
    return 0, _evened(state)


@inline
def _nowhere(state: None) -> Any:
    return -1, (math.nan,)


@inline
def _unmasked(valid: None) -> Any:
    return False, NO_VECTOR


@inline
def _masked(valid: Any) -> Any:
    return True, _evened(valid)


def _require(name: str, kind: Any, good: bool, expected: str) -> None:
    if not good:
        raise TypingError(f"{name} has the type {kind}; expected {expected}")


def _require_integers(**kinds: Any) -> None:
    for name, kind in kinds.items():
        _require(name, kind, isinstance(kind, types.Integer | types.Omitted | int), "an integer")


def _state_reader(agent: AgentType, name: str, kind: Any) -> Any:
    if name == "next_state" and isinstance(kind, types.NoneType):
        return _nowhere
    if not agent.vectors:
        _require_integers(**{name: kind})
        return _by_index
    good = isinstance(kind, REAL) or _is_sequence(kind)
    _require(name, kind, good, "a number, or a tuple or 1-D array of numbers")
    return _by_vector


def _mask_reader(name: str, kind: Any) -> Any:
    if kind is None or isinstance(kind, types.NoneType | types.Omitted):
        return _unmasked
    _require(name, kind, _is_sequence(kind), "a tuple or 1-D array of flags")
    return _masked


@intrinsic
def _raise_if_fault(_: Any, code: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", args[0], args[0].type(0))):
            for fault in range(-1, -len(MESSAGES), -1):
                with builder.if_then(builder.icmp_signed("==", args[0], args[0].type(fault))):
                    error = error_class(fault), (MESSAGES[-fault],)
                    context.call_conv.return_user_exc(builder, *error)

    return types.void(types.int64), generate


def _act(agent: Any, state: Any, greedy: Any = False, valid: Any = None, env_index: Any = 0) -> Any:
    read_state, read_mask = _state_reader(agent, "state", state), _mask_reader("valid", valid)
    _require_integers(env_index=env_index)

    def act(agent, state, greedy=False, valid=None, env_index=0):  # type: ignore[no-untyped-def]
        (index, vector), (masked, flags) = read_state(state), read_mask(valid)
        chosen = signed(env_index), signed(greedy != 0)
        action = try_act(_opened(agent), index, vector, masked, flags, *chosen)
        _raise_if_fault(action)
        return action

    return act


def _observe(
    agent: Any,
    state: Any,
    action: Any,
    reward: Any,
    next_state: Any,
    terminated: Any,
    truncated: Any = False,
    next_valid: Any = None,
    duration: Any = 1.0,
    env_index: Any = 0,
) -> Any:
    read_state, read_mask = (
        _state_reader(agent, "state", state),
        _mask_reader("next_valid", next_valid),
    )
    read_next = _state_reader(agent, "next_state", next_state)
    _require_integers(action=action, env_index=env_index)

    def observe(  # type: ignore[no-untyped-def]
        agent,
        state,
        action,
        reward,
        next_state,
        terminated,
        truncated=False,
        next_valid=None,
        duration=1.0,
        env_index=0,
    ):
        here, there, mask = read_state(state), read_next(next_state), read_mask(next_valid)
        flags = TERMINATED * (terminated != 0) | TRUNCATED * (truncated != 0)
        step, rest = (signed(action), double(reward)), (double(duration), signed(env_index), flags)
        code = try_observe(_opened(agent), *here, *step, *there, *mask, *rest)  # type: ignore[call-arg]
        _raise_if_fault(code)

    return observe


def _end_episode(agent: Any, env_index: Any = None) -> Any:
    if env_index is None or isinstance(env_index, types.NoneType | types.Omitted):

        def end_all(agent, env_index=None):  # type: ignore[no-untyped-def]
            for stream in range(agent.n_envs):
                _raise_if_fault(try_end(_opened(agent), stream))

        return end_all
    _require_integers(env_index=env_index)
    return lambda agent, env_index=None: _raise_if_fault(try_end(_opened(agent), signed(env_index)))


for _name, _method in {"act": _act, "observe": _observe, "end_episode": _end_episode}.items():
    overload_method(AgentType, _name, **INLINED)(_method)

for _name, _getter in {
    "n_states": lambda agent: signed(_opened(agent).n_states),
    "n_actions": lambda agent: signed(_opened(agent).n_actions),
    "n_envs": lambda agent: signed(_opened(agent).n_envs),
    "steps": lambda agent: _opened(agent).learner.control[0].steps,
}.items():
    overload_attribute(AgentType, _name, **INLINED)(lambda agent, getter=_getter: getter)
