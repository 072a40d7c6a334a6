"""An agent as an argument of the user's own `@njit` function, with its calls inlined there."""

import math
from typing import Any

from ..compiler import TypingError, types
from ..compiler.borrowing import Borrowed, contents, register_borrowed
from ..compiler.coerce import REAL, indexable, storable
from ..compiler.intrinsics import raiser
from ..compiler.jit import by_class, double, inline, signed
from ..td.values.store import NO_VECTOR
from . import checked_calls as tabular
from .checked_calls import MESSAGES, TERMINATED, TRUNCATED, error_class

_BODIES: list[dict[type, Any]] = [{}, {}, {}, {}]
try_act, try_observe, try_end, _steps = map(by_class, _BODIES)


def register_learner(kind: type, *bodies: Any) -> None:
    """Give a class of tuple its `try_act`, `try_observe` and `try_end`, and its count of steps."""
    for table, body in zip(_BODIES, bodies, strict=True):
        table[kind] = body


_CALLS = tabular.try_act, tabular.try_observe, tabular.try_end
register_learner(tabular.CheckedLearner, *_CALLS, lambda agent: agent.learner.control[0].steps)
_raise_fault = raiser({-k: (error_class(-k), MESSAGES[k]) for k in range(1, len(MESSAGES))})


class AgentType(Borrowed):
    def __init__(self, layout: Any, vectors: bool) -> None:
        super().__init__("fastrl.Agent", layout, vectors)
        self.vectors = vectors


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
def _unmasked(valid: None) -> Any:
    return False, NO_VECTOR


@inline
def _masked(valid: Any) -> Any:
    return True, indexable(valid)


def _require(name: str, kind: Any, good: bool, expected: str) -> None:
    if not good:
        raise TypingError(f"{name} has the type {kind}; expected {expected}")


def _require_integers(**kinds: Any) -> None:
    for name, kind in kinds.items():
        _require(name, kind, isinstance(kind, types.Integer | types.Omitted | int), "an integer")


def _state_reader(agent: AgentType, name: str, kind: Any) -> Any:
    if name == "next_state" and isinstance(kind, types.NoneType):
        return _no_state
    if not agent.vectors:
        _require_integers(**{name: kind})
        return _by_index
    good = isinstance(kind, REAL) or _is_sequence(kind)
    _require(name, kind, good, "a number, or a tuple or 1-D array of numbers")
    return _by_array if isinstance(kind, types.Array) else _by_vector


def _mask_reader(name: str, kind: Any) -> Any:
    if kind is None or isinstance(kind, types.NoneType | types.Omitted):
        return _unmasked
    _require(name, kind, _is_sequence(kind), "a tuple or 1-D array of flags")
    return _masked


def _act(agent: Any, state: Any, greedy: Any = False, valid: Any = None, env_index: Any = 0) -> Any:
    read_state, read_mask = _state_reader(agent, "state", state), _mask_reader("valid", valid)
    _require_integers(env_index=env_index)

    def act(agent, state, greedy=False, valid=None, env_index=0):  # type: ignore[no-untyped-def]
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
        code = try_observe(contents(agent), *here, *step, *there, *mask, *rest)
        _raise_fault(code)

    return observe


def _end_episode(agent: Any, env_index: Any = None) -> Any:
    if env_index is None or isinstance(env_index, types.NoneType | types.Omitted):

        def end_all(agent, env_index=None):  # type: ignore[no-untyped-def]
            for index in range(agent.n_envs):
                _raise_fault(try_end(contents(agent), signed(index)))

        return end_all
    _require_integers(env_index=env_index)
    return lambda agent, env_index=None: _raise_fault(try_end(contents(agent), signed(env_index)))


register_borrowed(
    AgentType,
    lend="_lend",
    address="_core",
    methods={"act": _act, "observe": _observe, "end_episode": _end_episode},
    attributes={
        "n_states": lambda agent: signed(contents(agent).n_states),
        "n_actions": lambda agent: signed(contents(agent).n_actions),
        "n_envs": lambda agent: signed(contents(agent).n_envs),
        "steps": lambda agent: _steps(contents(agent)),
    },
    cannot_store="a fastrl agent cannot be stored in compiled code; pass it to each call",
)
