"""The checked calls as C functions, which Python reaches through `calls.pyx`.

Their first argument is the packed `CheckedLearner` tuple. A state is its index, or else the
address of its doubles.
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
from .checked_calls import CheckedLearner, try_act, try_observe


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


_INT, _FLOAT = types.int64, types.float64
ACT, OBSERVE = (_INT,) * 4, (_INT, _INT, _FLOAT, _INT, _INT, _INT, _FLOAT, _INT)


@functools.cache
def entrances(layout: Any) -> tuple[Callback, Callback]:
    """`act` and `observe` for the Numba type of a `CheckedLearner`."""
    agent = Packed(layout)
    act = compile_callback(_act, (agent, *ACT), builtin=True)
    return act, compile_callback(_observe, (agent, *OBSERVE), builtin=True)
