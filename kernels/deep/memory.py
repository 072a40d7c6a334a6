"""A compiled learner's replay: the ring of `kernels/replay`, and masks and durations."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.jit import Array, inline, kernel, outline, signed
from ..compiler.pointers import array_at, caller
from ..embedding.checked_calls import BAD_ACTION, BAD_STATE, NO_MEMORY, NO_SAMPLE, OK
from ..replay.ring import LINK_SHIFT
from .learner import NeuralLearner

FLOATS, NUMBERS, BYTES, SIGNED_BYTES = range(4)  # how the ring stores a state

USAGE = np.dtype(
    [
        ("n_known", "i8"),  # The transitions from this index on were added by someone else.
        ("has_masks", "?"),
        ("has_durations", "?"),
    ],
    align=True,
)


class Extras(NamedTuple):
    """What the ring does not hold, by its slots. A column is read only once it is in use."""

    usage: Array  # (1,) USAGE
    invalid: Array  # (capacity, A) bool: the actions that are not allowed in the next state
    extra_duration: Array  # (capacity,) the duration minus 1
    words: Array  # the ring's records as uint32, whose second word links an episode's steps
    floats: Array  # the same as float32, whose first is the reward
    n_steps: int


class RingEntrances(NamedTuple):
    """The addresses that the ring's `entrances` gives."""

    ring: int
    gamma: int
    add: int
    end: int
    draw: int
    prioritize: int


class BatchArrays(NamedTuple):
    obs: Array  # (n, bytes) uint8
    actions: Array
    rewards: Array
    next_obs: Array
    terminated: Array
    discounts: Array
    indices: Array
    weights: Array  # These stay 1 unless replay is prioritized.
    invalid: Array
    addresses: Array  # of the first eight


class Replay(NamedTuple):
    ring: RingEntrances
    extras: Extras
    storage: int  # FLOATS, NUMBERS, BYTES or SIGNED_BYTES
    stored: Array  # (2, bytes) uint8: room for a transition's states
    batch: BatchArrays


_INT, _POINTER = types.int64, types.voidptr
_add = caller(_INT(_INT, _INT, _POINTER, _INT, types.float32, _POINTER, _INT, _INT))
_end = caller(_INT(_INT, _INT))
_draw = caller(_INT(_INT, _POINTER, _INT, types.float64))
_prioritize = caller(_INT(_INT, _POINTER, _POINTER, _INT))


@inline
def _copy(source: Array, to: Array, width: int) -> None:
    for i in range(len(source)):
        for k in range(width):
            to[i, k] = source[i, k]


@outline
def load_inputs(replay: Replay, stored: Array, units: Array, width: int) -> None:
    """Make a batch's `obs` or `next_obs` the inputs of the units."""
    address, shape = stored.ctypes.data, (len(stored), width)
    if replay.storage == FLOATS:
        _copy(array_at(address, shape, np.float32), units, width)
    elif replay.storage == NUMBERS:
        _copy(array_at(address, shape, np.int64), units, width)
    elif replay.storage == BYTES:
        _copy(stored, units, width)
    else:
        _copy(array_at(address, shape, np.int8), units, width)


@inline
def add(replay: Replay, learner: NeuralLearner, reward: float) -> int:
    """Store the learner's transition with this reward."""
    step, states, stored = learner.control[0].step, learner.states, replay.stored
    ring, extras, width = replay.ring, replay.extras, states.shape[1]
    for side in range(2):
        if replay.storage == FLOATS:
            stored = array_at(states.ctypes.data, (2, 4 * width), np.uint8)
        elif replay.storage == NUMBERS:
            array_at(stored.ctypes.data, (2,), np.int64)[side] = states[side, 0]
        else:
            for k in range(width):
                stored[side, k] = signed(states[side, k])
    row = stored[0], step.action, reward, stored[1], step.terminated, step.truncated
    index = _add(ring.add, (ring.ring, step.env_index, *row))
    if index < 0:
        return NO_MEMORY
    usage, slot = extras.usage[0], index % len(extras.words)
    usage.n_known = index + 1
    usage.has_masks |= step.masked
    usage.has_durations |= step.duration != 1
    for a in range(len(learner.valid) if usage.has_masks else 0):
        extras.invalid[slot, a] = step.masked and not learner.valid[a]
    if usage.has_durations:
        extras.extra_duration[slot] = step.duration - 1
    return OK


@inline
def end_episode(replay: Replay, env: int) -> int:
    """Return 1 if the env had an open episode, and else 0."""
    return _end(replay.ring.end, (replay.ring.ring, env))


@outline
def apply_extras(extras: Extras, gamma: float, columns: Any) -> None:
    """Give each row of a batch the mask of its last step, and the discounts of its durations."""
    indices, terminated, rewards, discounts, invalid = columns
    usage, capacity = extras.usage[0], len(extras.words)
    for i in range(len(indices)):
        slot = last = indices[i] % capacity
        total, elapsed, discount = 0.0, 0.0, 1.0
        for _ in range(extras.n_steps):
            last, link = slot, signed(extras.words[slot, 1]) >> LINK_SHIFT
            if usage.has_durations:
                total += discount * extras.floats[slot, 0]
                elapsed += extras.extra_duration[slot] + 1
                discount = gamma**elapsed
            if not link:
                break
            slot = (slot + link) % capacity
        if usage.has_durations:
            rewards[i], discounts[i] = total, 0.0 if terminated[i] else discount
        for a in range(invalid.shape[1] if usage.has_masks else 0):
            invalid[i, a] = extras.invalid[last, a]


apply_extras_kernel = kernel(apply_extras)


@inline
def sample(replay: Replay, learner: NeuralLearner, beta: float) -> int:
    """Fill `replay.batch`. A user can add to the ring, so what will be an index is checked."""
    ring, batch, usage = replay.ring, replay.batch, replay.extras.usage[0]
    if not _draw(ring.draw, (ring.ring, batch.addresses, len(batch.actions), beta)):
        return NO_SAMPLE
    for i in range(len(batch.actions)):
        if not 0 <= batch.actions[i] < signed(learner.n_actions):
            return BAD_ACTION
    for side in batch.obs, batch.next_obs:
        for state in array_at(side.ctypes.data, (len(side) if learner.n_states else 0,), np.uint64):
            if state >= learner.n_states:
                return BAD_STATE
    if usage.has_masks or usage.has_durations:
        columns = batch.indices, batch.terminated, batch.rewards, batch.discounts, batch.invalid
        apply_extras(replay.extras, array_at(ring.gamma, (1,), np.float64)[0], columns)
    return OK


@inline
def prioritize(replay: Replay, priorities: Array) -> None:
    """Set the float32 priorities of the last batch."""
    ring = replay.ring
    _prioritize(ring.prioritize, (ring.ring, replay.batch.indices, priorities, len(priorities)))
