"""The checked calls as C functions, which Python reaches through `calls.pyx`.

Their first argument points to a copy of the `Embedded` tuple. A state is its index, or else the
address of its doubles.
"""

import functools
from typing import Any

import numpy as np
from numba import types

from .embedded import Embedded, try_act, try_observe
from .intrinsics import intrinsic
from .jit import Array, Callback, callback, inline, kernel, signed
from .pointers import array_at


@intrinsic
def _store(_: Any, block: Any, value: Any) -> Any:
    """Write a value's bytes at the start of an array, if they fit. Return their number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, layout = context.make_array(block)(context, builder, args[0]), signature.args[1]
        stored = context.get_data_type(layout)
        size = array.nitems.type(context.get_abi_sizeof(stored))
        with builder.if_then(builder.icmp_signed("<=", size, array.nitems)):
            target = builder.bitcast(array.data, stored.as_pointer())
            context.pack_value(builder, layout, args[1], target)
        return size

    return types.intp(block, value), generate


@kernel
def _pack(block: Array, agent: Embedded) -> int:
    return _store(block, agent)


def packed(agent: Embedded) -> Array:
    """The tuple's bytes, which point into its arrays and do not keep them alive."""
    block = np.empty(_pack(np.empty(0, np.uint8), agent), np.uint8)
    _pack(block, agent)
    return block


@inline
def _state(agent: Embedded, given: int) -> tuple[int, Array]:
    return given, array_at(given, (signed(agent.n_inputs) if given else 0,), np.float64)


@inline
def _mask(agent: Embedded, address: int) -> tuple[bool, Array]:
    return address != 0, array_at(address, (signed(agent.n_actions),), np.uint8)


def _act(core: Any, state: int, valid: int, env_index: int, flags: int) -> int:
    agent = core[0]
    return try_act(agent, *_state(agent, state), *_mask(agent, valid), env_index, flags)


def _observe(
    core: Any,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    flags: int,
    env_index: int,
    duration: float,
    next_valid: int,
) -> int:
    agent = core[0]
    here, there = _state(agent, state), _state(agent, next_state)
    mask = _mask(agent, next_valid)
    return try_observe(agent, *here, action, reward, *there, *mask, duration, env_index, flags)


@functools.cache
def entrances(layout: Any) -> tuple[Callback, Callback]:
    """`act` and `observe` for the Numba type of an `Embedded`."""
    core, whole, real = types.CPointer(layout), types.int64, types.float64
    return (
        callback(whole(core, whole, whole, whole, whole))(_act),
        callback(whole(core, whole, whole, real, whole, whole, whole, real, whole))(_observe),
    )
