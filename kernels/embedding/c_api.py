"""The checked calls as C functions, which Python reaches through `calls.pyx`.

Their first argument is the packed `CheckedLearner` tuple. A state is its index, or else the
address of its doubles. The calls of an `Indexed` learner take an integer, or else the address of a
tuple's integers, whose number is in the flags.
"""

import functools
from typing import Any

import numpy as np

from ..compiler import types
from ..compiler.callbacks import Callback, compile_callback
from ..compiler.intrinsics import unlikely
from ..compiler.jit import Array, inline, outline, signed
from ..compiler.packing import Packed
from ..compiler.pointers import array_at
from ..td.policy import Policies
from . import indexed, reading_calls
from .checked_calls import OK, WIDTH_SHIFT, CheckedLearner, try_act, try_observe
from .indexed import CHANGED_AT, EPSILON, VALUES, Indexed


@inline
def state_at(agent: Any, given: int) -> tuple[int, Array]:
    return given, array_at(given, (signed(agent.n_inputs) if given else 0,), np.float64)


@inline
def mask_at(agent: Any, address: int) -> tuple[bool, Array]:
    return address != 0, array_at(address, (signed(agent.n_actions),), np.uint8)


@inline
def _is_plain(agent: CheckedLearner, policies: Policies | None) -> bool:
    """Whether the agent is simple enough to get a faster copy of the code for default calls."""
    if policies is not None:
        return False
    return not len(agent.allowed)


@outline
def _act_with_options(
    agent: CheckedLearner, state: int, valid: int, env_index: int, flags: int
) -> int:
    return try_act(agent, *state_at(agent, state), *mask_at(agent, valid), env_index, flags)


def _act(agent: CheckedLearner, state: int, valid: int, env_index: int, flags: int) -> int:
    if _is_plain(agent, agent.learner.policies) and not unlikely(valid | flags != 0):
        return try_act(agent, *state_at(agent, state), *mask_at(agent, 0), env_index, 0)
    return _act_with_options(agent, state, valid, env_index, flags)


@inline
def _observe_any(
    agent: CheckedLearner, step: Any, flags: int, env_index: int, duration: float, next_valid: int
) -> int:
    state, action, reward, next_state = step
    here, there = state_at(agent, state), state_at(agent, next_state)
    mask = mask_at(agent, next_valid)
    return try_observe(agent, *here, action, reward, *there, *mask, duration, env_index, flags)


@outline
def _observe_with_options(agent: CheckedLearner, step: Any, options: Any) -> int:
    return _observe_any(agent, step, *options)


def _observe(
    agent: CheckedLearner,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    flags: int,
    env_index: int,
    duration: float,
    next_valid: int,
) -> int:
    step, special = (state, action, reward, next_state), next_valid | flags != 0 or duration != 1
    if _is_plain(agent, agent.learner.policies) and not unlikely(special):
        return _observe_any(agent, step, 0, env_index, 1.0, 0)
    return _observe_with_options(agent, step, (flags, env_index, duration, next_valid))


def _read(agent: CheckedLearner, what: int, state: int, flags: int, out: int) -> int:
    reals = array_at(out, (signed(agent.n_actions),), np.float64)
    if what == VALUES:
        return reading_calls.read_values(agent, *state_at(agent, state), reals)
    if what == EPSILON:
        reals[0] = reading_calls.current_epsilon(agent)
        return OK
    step = agent.learner.control[0].steps
    step = reading_calls.greedy_changed_at(agent) if what == CHANGED_AT else step
    array_at(out, (1,), np.int64)[0] = step
    return min(step, OK)


@inline
def _key_at(agent: Indexed, given: int, flags: int, place: int) -> tuple[int, Array]:
    """An integer is first put at `place`, so that both kinds of state are arrays."""
    width, address = flags >> WIDTH_SHIFT, given
    if not width:
        agent.integers[place] = given
        address = signed(agent.integers.ctypes.data) + 8 * place
    return width if address else -1, array_at(address, (max(width, 1),), np.int64)


_OWN_FLAGS = (1 << WIDTH_SHIFT) - 1


def _act_indexed(agent: Indexed, state: int, valid: int, env_index: int, flags: int) -> int:
    here, mask = _key_at(agent, state, flags, 0), mask_at(agent, valid)
    return indexed.try_act(agent, *here, *mask, env_index, flags & _OWN_FLAGS)


def _observe_indexed(
    agent: Indexed,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    flags: int,
    env_index: int,
    duration: float,
    next_valid: int,
) -> int:
    here, there = _key_at(agent, state, flags, 0), _key_at(agent, next_state, flags, 1)
    mask, flags = mask_at(agent, next_valid), flags & _OWN_FLAGS
    return indexed.try_observe(
        agent, *here, action, reward, *there, *mask, duration, env_index, flags
    )


def _read_indexed(agent: Indexed, what: int, state: int, flags: int, out: int) -> int:
    return indexed.try_read(agent, what, *_key_at(agent, state, flags, 0), out)


_INT, _FLOAT = types.int64, types.float64
ACT, OBSERVE = (_INT,) * 4, (_INT, _INT, _FLOAT, _INT, _INT, _INT, _FLOAT, _INT)


@functools.cache
def entrances(layout: Any) -> tuple[Callback, Callback]:
    """`act` and `observe` for the Numba type of a `CheckedLearner`."""
    agent = Packed(layout)
    act = compile_callback(_act, (agent, *ACT), builtin=True)
    return act, compile_callback(_observe, (agent, *OBSERVE), builtin=True)


@functools.cache
def reader(layout: Any) -> Callback:
    """`read` for the same. Python has no need of it."""
    return compile_callback(_read, (Packed(layout), *ACT), builtin=True)


@functools.cache
def indexed_entrances(layout: Any) -> list[Callback]:
    """`act`, `observe` and `read` for the Numba type of an `Indexed` learner."""
    calls = (_act_indexed, ACT), (_observe_indexed, OBSERVE), (_read_indexed, ACT)
    return [compile_callback(f, (Packed(layout), *kinds), builtin=True) for f, kinds in calls]
