"""An agent as an argument of the user's own `@njit` function, with its calls inlined there."""

import functools
import math
from typing import Any

import numpy as np

from ..compiler import TypingError, types
from ..compiler.borrowing import Borrowed, contents, contents_after, register_borrowed
from ..compiler.coerce import (
    HUGE_STATE,
    REAL,
    as_integers,
    indexable,
    is_huge,
    is_integers,
    storable,
)
from ..compiler.intrinsics import raiser
from ..compiler.jit import by_class, double, inline, signed
from ..compiler.prefetch import prefetch_far
from ..functions.numbering import is_inside, position_in
from ..td.values.store import NO_VECTOR, table_of
from ..td.values.table import prefetch_row
from . import checked_calls as tabular
from . import indexed, reading_calls
from .checked_calls import MESSAGES, TERMINATED, TRUNCATED, CheckedLearner, error_class
from .indexed import Indexed

AHEAD = 4  # A loop mostly takes the members of a population in order, so each reads ahead.
_BODIES: list[dict[type, Any]] = [{}, {}, {}, {}]
try_act, try_observe, try_end, _steps = map(by_class, _BODIES)


def register_learner(kind: type, *bodies: Any) -> None:
    """Give a class of tuple its `try_act`, `try_observe` and `try_end`, and its count of steps."""
    for table, body in zip(_BODIES, bodies, strict=True):
        table[kind] = body


_CALLS = tabular.try_act, tabular.try_observe, tabular.try_end
register_learner(CheckedLearner, *_CALLS, lambda agent: agent.learner.control[0].steps)
register_learner(Indexed, indexed.try_act, indexed.try_observe, indexed.try_end, indexed.steps)
_n_states = by_class({Indexed: indexed.n_states, object: lambda agent: signed(agent.n_states)})
_read_values, _current_epsilon, _greedy_changed_at = (
    by_class({CheckedLearner: getattr(reading_calls, name), Indexed: getattr(indexed, name)})
    for name in ("read_values", "current_epsilon", "greedy_changed_at")
)
_raise_fault = raiser({-k: (error_class(-k), MESSAGES[k]) for k in range(1, len(MESSAGES))})
_raise_huge = raiser({-1: (ValueError, HUGE_STATE)})


class AgentType(Borrowed):
    """Unless it is `Indexed`, an agent takes `vectors`, tuples below a `shape`, or numbers."""

    def __init__(
        self,
        layout: Any,
        vectors: bool,
        shape: tuple[int, ...] = (),
        state_values: bool | None = False,  # None for a member of a population that has both kinds
        crowded: bool = False,  # whether it is one of too many for the cache, and so reads ahead
    ) -> None:
        super().__init__("fastrl.Agent", layout, vectors, shape, state_values, stacked=crowded)
        self.crowded = crowded
        self.vectors, self.shape, self.state_values = vectors, shape, state_values
        self.indexed = layout.instance_class is Indexed
        self.readable = self.indexed or layout.instance_class is CheckedLearner


def _is_sequence(kind: Any) -> bool:
    """Lists are left out, because reading one needs Numba's runtime, which helpers turn off."""
    return isinstance(kind, types.BaseTuple | types.Array) and storable(kind)


@inline
def _by_index(state: int) -> Any:
    return signed(state), NO_VECTOR


@inline
def _by_vector(state: Any) -> Any:
    return 0, indexable(state)


@inline
def _by_array(state: Any) -> Any:
    return signed(state.ctypes.data), state


@inline
def _no_state(state: None) -> Any:
    return -1, (math.nan,)


@inline
def _by_integer(state: int) -> Any:
    return 0, (signed(state),)


@inline
def _by_tuple(state: Any) -> Any:
    return len(state), as_integers(state)


@inline
def _by_integers(state: Any) -> Any:
    return len(state) if len(state) else -1, state


@inline
def _no_key(state: None) -> Any:
    return -1, (0,)


@functools.cache
def _by_position(shape: tuple[int, ...], read_key: Any) -> Any:
    @inline
    def read(state: Any) -> Any:
        width, key = read_key(state)
        inside = width == len(shape) and is_inside(shape, key)
        return signed(position_in(shape, key)) if inside else -1, NO_VECTOR

    return read


@inline
def _unmasked(valid: None) -> Any:
    return False, NO_VECTOR


@inline
def _masked(valid: Any) -> Any:
    return True, indexable(valid)


def _require(name: str, kind: Any, good: bool, expected: str) -> None:
    if not good:
        raise TypingError(f"{name} has the type {kind}; expected {expected}")


def require_integers(**kinds: Any) -> None:
    for name, kind in kinds.items():
        _require(name, kind, isinstance(kind, types.Integer | types.Omitted | int), "an integer")


def _key_reader(name: str, kind: Any) -> Any:
    if isinstance(kind, types.Array) and kind.ndim == 1 and is_integers(kind.dtype):
        return _by_integers
    expected = "an integer, or a tuple or 1-D array of integers. For floats, pass features="
    _require(name, kind, is_integers(kind), expected)
    return _by_tuple if isinstance(kind, types.BaseTuple) else _by_integer


def _state_reader(agent: AgentType, name: str, kind: Any) -> Any:
    if name == "next_state" and isinstance(kind, types.NoneType):
        return _no_key if agent.indexed else _no_state
    if agent.indexed:
        return _key_reader(name, kind)
    if agent.shape:
        read_key = _key_reader(name, kind)
        fits = read_key is _by_integers or (read_key is _by_tuple and len(kind) == len(agent.shape))
        _require(name, kind, fits, f"a tuple of {len(agent.shape)} integers, as in state_shape")
        return _by_position(agent.shape, read_key)
    if not agent.vectors:
        require_integers(**{name: kind})
        return _by_index
    good = isinstance(kind, REAL) or _is_sequence(kind)
    _require(name, kind, good, "a number, or a tuple or 1-D array of numbers")
    return _by_array if isinstance(kind, types.Array) else _by_vector


@inline
def _refuse_huge(state: Any, is_read: bool) -> None:
    _raise_huge(-signed(is_read and is_huge(state)))


@inline
def _accept(state: Any, is_read: bool) -> None:
    pass


def _size_check(agent: AgentType) -> Any:
    """To any other agent, such a state is out of range or else a number for its features."""
    return _refuse_huge if agent.indexed else _accept


def _mask_reader(name: str, kind: Any) -> Any:
    if kind is None or isinstance(kind, types.NoneType | types.Omitted):
        return _unmasked
    _require(name, kind, _is_sequence(kind), "a tuple or 1-D array of flags")
    return _masked


@inline
def _prefetch_update(agent: Any) -> None:
    """An agent's next update is mostly in the state where it last arrived."""
    later = contents_after(agent, AHEAD)
    table, state = table_of(later.learner.store), later.arrivals[0].state
    prefetch_far(table.top_two, (state,))
    prefetch_row(table.q, state)


@inline
def _nothing(agent: Any) -> None:
    pass


def _act(agent: Any, state: Any, greedy: Any = False, valid: Any = None, env_index: Any = 0) -> Any:
    read_state, read_mask = _state_reader(agent, "state", state), _mask_reader("valid", valid)
    require_integers(env_index=env_index)
    check_size = _size_check(agent)

    def act(agent, state, greedy=False, valid=None, env_index=0):  # type: ignore[no-untyped-def]
        check_size(state, True)
        (index, vector), (masked, flags) = read_state(state), read_mask(valid)
        options = signed(env_index), signed(greedy != 0)
        action = try_act(contents(agent), index, vector, masked, flags, *options)
        _raise_fault(action)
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
    read_state = _state_reader(agent, "state", state)
    read_mask = _mask_reader("next_valid", next_valid)
    read_next = _state_reader(agent, "next_state", next_state)
    require_integers(action=action, env_index=env_index)
    read_ahead = _prefetch_update if agent.crowded else _nothing
    check_size = _size_check(agent)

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
        check_size(state, True)
        check_size(next_state, terminated == 0)
        here, there, mask = read_state(state), read_next(next_state), read_mask(next_valid)
        flags = TERMINATED * (terminated != 0) | TRUNCATED * (truncated != 0)
        step, rest = (signed(action), double(reward)), (double(duration), signed(env_index), flags)
        read_ahead(agent)
        code = try_observe(contents(agent), *here, *step, *there, *mask, *rest)
        _raise_fault(code)

    return observe


def _end_episode(agent: Any, env_index: Any = None) -> Any:
    if env_index is None or isinstance(env_index, types.NoneType | types.Omitted):

        def end_all(agent, env_index=None):  # type: ignore[no-untyped-def]
            for index in range(agent.n_envs):
                _raise_fault(try_end(contents(agent), signed(index)))

        return end_all
    require_integers(env_index=env_index)
    return lambda agent, env_index=None: _raise_fault(try_end(contents(agent), signed(env_index)))


@functools.cache
def _values_reader(read_state: Any, check_size: Any) -> Any:
    """A helper counts no references, so a caller that does would free an array that one returns."""

    @inline
    def read(agent: Any, state: Any, out: Any) -> None:
        check_size(state, True)
        _raise_fault(_read_values(contents(agent), *read_state(state), out))

    return read


def _values(agent: Any, states: Any) -> Any:
    if not agent.readable:
        raise TypingError("compiled code can read the values only of a table or of features")
    if agent.state_values is None:
        raise TypingError("values has no one type in a population of state and action values")
    read = _values_reader(_state_reader(agent, "states", states), _size_check(agent))

    def values(agent, states):  # type: ignore[no-untyped-def]
        out = np.empty(agent.n_actions)
        read(agent, states, out)
        return out

    def value(agent, states):  # type: ignore[no-untyped-def]
        out = np.empty(1)
        read(agent, states, out)
        return out[0]

    return value if agent.state_values else values


def _changed_at(agent: Any) -> int:
    step = _greedy_changed_at(contents(agent))
    _raise_fault(step)
    return step


register_borrowed(
    AgentType,
    lend="_lend",
    address="_numba_core",
    allocating={"values": _values},
    methods={"act": _act, "observe": _observe, "end_episode": _end_episode},
    attributes={
        "n_states": lambda agent: _n_states(contents(agent)),
        "n_actions": lambda agent: signed(contents(agent).n_actions),
        "n_envs": lambda agent: signed(contents(agent).n_envs),
        "steps": lambda agent: _steps(contents(agent)),
        "current_epsilon": lambda agent: _current_epsilon(contents(agent)),
        "greedy_changed_at": _changed_at,
    },
    cannot_store="a fastrl agent cannot be stored in compiled code; pass it to each call",
)
