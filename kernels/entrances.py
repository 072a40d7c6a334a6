"""The checked calls as C functions, which Python reaches through `calls.pyx`.

Their first argument is the packed `Embedded` tuple. A state is its index, or else the
address of its doubles.
"""

import functools
from typing import Any

import numpy as np
from numba import types

from .embedded import Embedded, try_act, try_observe
from .guarded import guarded
from .jit import Array, inline, signed
from .packing import Packed
from .pointers import array_at, caller


@inline
def _state(agent: Embedded, given: int) -> tuple[int, Array]:
    return given, array_at(given, (signed(agent.n_inputs) if given else 0,), np.float64)


@inline
def _mask(agent: Embedded, address: int) -> tuple[bool, Array]:
    return address != 0, array_at(address, (signed(agent.n_actions),), np.uint8)


def _act(agent: Embedded, state: int, valid: int, env_index: int, flags: int) -> int:
    return try_act(agent, *_state(agent, state), *_mask(agent, valid), env_index, flags)


def _observe(
    agent: Embedded,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    flags: int,
    env_index: int,
    duration: float,
    next_valid: int,
) -> int:
    here, there = _state(agent, state), _state(agent, next_state)
    mask = _mask(agent, next_valid)
    return try_observe(agent, *here, action, reward, *there, *mask, duration, env_index, flags)


_WHOLE, _REAL = types.int64, types.float64
_ACT, _OBSERVE = (_WHOLE,) * 4, (_WHOLE, _WHOLE, _REAL, _WHOLE, _WHOLE, _WHOLE, _REAL, _WHOLE)
call_act, call_observe = (caller(types.int32(types.voidptr, *rest)) for rest in (_ACT, _OBSERVE))


@functools.cache
def entrances(layout: Any) -> tuple[Any, Any]:
    """`act` and `observe` for the Numba type of an `Embedded`. Each has an `address`."""
    agent = Packed(layout)
    return guarded(_act, (agent, *_ACT), True), guarded(_observe, (agent, *_OBSERVE), True)
