"""The callbacks that run a model's functions for one state, and what they do with each item.

Only these are compiled for each model. The kernels that call them are compiled once, and cached.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.callbacks import OK
from ..compiler.generators import Form, as_key, label_reader, read_outcome
from ..compiler.intrinsics import copy_back, local_copy, select, unlikely
from ..compiler.jit import ONE, ZERO, Array, Record, by_class, inline, signed, unsigned
from ..compiler.pointers import array_at, caller
from ..dp.model import LEAST_PROBABILITY
from .numbering import END, UNKNOWN, is_inside, key_at, position_in, slot_of

FRAME = np.dtype(
    [
        ("errors", "u8"),  # the address of the list that `compile_callback` expects first
        ("outcomes_code", "u8"),
        ("actions_code", "u8"),  # 0 if every state allows every action
        # The addresses of a state's key, and of the keys of its actions.
        *((name, "u8") for name in ["state", "actions", "n_actions", "action_room"]),
        ("action", "i8"),  # the position of the action under way, or −1 while they are listed
        ("count", "u8"),  # of outcomes, which may not pass `room`
        ("room", "u8"),
        # For recording: the addresses of a `StateBatch`'s arrays and of a `KeyTable`'s.
        *((name, "u8") for name in ["stops", "probability", "reward", "successor"]),
        *((name, "u8") for name in ["new_keys", "new_places", "n_new", "keys", "slots", "n_slots"]),
        # For backups: the addresses of the values and the results, and one pair's sums.
        *((name, "u8") for name in ["values", "backups"]),
        *((name, "f8") for name in ["gamma", "total", "mean_reward", "mean_value", "magnitude"]),
        # For a survey, which checks each pair and gathers these figures over all.
        *((name, "u8") for name in ["surveys", "n_outcomes", "longest", "terminates"]),
        *((name, "f8") for name in ["tolerance", "deviation", "cancelled"]),
    ],
    align=True,
)
FULL, BAD_PAIR, NO_ACTION = range(1, 4)
ARGUMENTS = (types.voidptr,)
call = caller(types.int32(*ARGUMENTS))
Body = Callable[[Any], int]


class CallLayout(NamedTuple):
    """What a model's code is compiled for."""

    state: Form
    action: Form
    shape: tuple[int, ...] | None


class Lister(NamedTuple):
    frame: Record


class Marker(NamedTuple):
    mask: Array
    keys: Array
    slots: Array


class OutcomeRecorder(NamedTuple):
    frame: Record
    state: Any
    shape: tuple[int, ...] | None


class Adder(NamedTuple):
    frame: Record
    state: Any
    shape: tuple[int, ...]
    n_states: int
    surveys: bool


class Sampler(NamedTuple):
    draw: Record
    state: Any
    shape: tuple[int, ...]


@inline
def _store_key(address: int, room: int, row: int, key: Any) -> None:
    rows = array_at(address, (signed(room), len(key)), np.int64)
    for i in range(len(key)):
        rows[row, unsigned(i)] = key[i]


def _list(sink: Lister, action: Any) -> bool:
    frame = sink.frame
    frame.n_actions += ONE
    if unlikely(frame.n_actions > frame.action_room):
        return False
    _store_key(frame.actions, frame.action_room, frame.n_actions - ONE, as_key(action))
    return True


def _mark(sink: Marker, action: Any) -> bool:
    number = sink.slots[slot_of(sink.keys, sink.slots, as_key(action))]
    if number != UNKNOWN:
        sink.mask[number] = True
    return True


def _look_up(shape: None, frame: Record, key: Any) -> int:
    keys = array_at(frame.keys, (signed(frame.n_slots), len(key)), np.int64)
    slots = array_at(frame.slots, (frame.n_slots,), np.uint32)
    return unsigned(slots[slot_of(keys, slots, key)])


def _locate(shape: tuple[int, ...], frame: Record, key: Any) -> int:
    return select(is_inside(shape, key), position_in(shape, key), UNKNOWN)


_number = by_class({type(None): _look_up, object: _locate})


def _record(sink: OutcomeRecorder, outcome: Any) -> bool:
    probability, key, reward, terminated = read_outcome(outcome, sink.state)
    frame, at = sink.frame, sink.frame.count
    frame.count += ONE
    if unlikely(at == frame.room):
        return False
    successor = END
    if probability > 0 and not terminated:
        successor = _number(sink.shape, frame, key)
        if successor == UNKNOWN:
            _store_key(frame.new_keys, frame.room, frame.n_new, key)
            array_at(frame.new_places, (frame.room,), np.uint32)[frame.n_new] = at
            frame.n_new += ONE
    array_at(frame.probability, (frame.room,), np.float64)[at] = probability
    array_at(frame.reward, (frame.room,), np.float64)[at] = reward
    array_at(frame.successor, (frame.room,), np.uint32)[at] = successor
    return True


def _add(sink: Adder, outcome: Any) -> bool:
    """A survey makes `total` NaN at a fault. After one, an index need only be safe."""
    probability, key, reward, terminated = read_outcome(outcome, sink.state)
    frame, last = sink.frame, unsigned(sink.n_states)
    if sink.surveys:
        frame.count += ONE
        if unlikely(frame.count > frame.room):
            return False
    if unlikely(not probability > 0):
        if sink.surveys and not probability >= LEAST_PROBABILITY:
            frame.total = math.nan
        return True
    frame.total += probability
    frame.mean_reward += probability * reward
    if not sink.surveys:
        successor = select(terminated, last, min(position_in(sink.shape, key), last))
        values = array_at(frame.values, (last + ONE,), np.float64)
        frame.mean_value += probability * values[successor]
        return True
    frame.magnitude += probability * abs(reward)
    frame.terminates |= unsigned(terminated)
    if unlikely(not (terminated or is_inside(sink.shape, key))):
        frame.total = math.nan
        return False
    return True


def _sample(sink: Sampler, outcome: Any) -> bool:
    """Keep the outcome at which the probabilities pass `draw.threshold`, or else the last."""
    probability, key, reward, terminated = read_outcome(outcome, sink.state)
    draw = sink.draw
    if probability > 0:
        draw.total += probability
        draw.successor, draw.reward = position_in(sink.shape, key), reward
        draw.terminated = terminated
    return draw.total <= draw.threshold


consume = by_class(
    {Lister: _list, Marker: _mark, OutcomeRecorder: _record, Adder: _add, Sampler: _sample}
)


def make_lister(actions: Any, layout: CallLayout) -> Body:
    """The callback that writes the keys of a state's actions, and their count."""
    read_state = label_reader(layout.state)

    def list_actions(address: Any) -> int:
        frame = array_at(address, (1,), FRAME)[0]
        frame.action, frame.n_actions = -1, 0
        actions((Lister(frame), read_state(frame.state)))
        if frame.n_actions > frame.action_room:
            return FULL
        return OK if frame.n_actions else NO_ACTION

    return list_actions


def make_recorder(outcomes: Any, layout: CallLayout) -> Body:
    """The callback that appends the outcomes of a state's actions to a batch."""
    read_state, read_action = label_reader(layout.state), label_reader(layout.action)
    shape, stride = layout.shape, unsigned(8 * max(layout.action.width, 1))

    def record(address: Any) -> int:
        shared = array_at(address, (1,), FRAME)[0]
        frame, state = local_copy(shared), read_state(shared.state)
        for k in range(ZERO, frame.n_actions):
            shared.action = k
            action = read_action(frame.actions + k * stride)
            outcomes((OutcomeRecorder(frame, state, shape), state), action)
            if unlikely(frame.count > frame.room):
                return FULL
            array_at(frame.stops, (frame.n_actions,), np.uint32)[k] = frame.count
        shared.count, shared.n_new = frame.count, frame.n_new
        return OK

    return record


def make_adder(outcomes: Any, layout: CallLayout) -> Body:
    """The callback that writes the backups of a state's actions, or in a survey their rewards."""
    read_state, read_action = label_reader(layout.state), label_reader(layout.action)
    shape, stride = layout.shape or (), unsigned(8 * max(layout.action.width, 1))
    n_states = math.prod(shape)

    def back_up(address: Any) -> int:
        shared = array_at(address, (1,), FRAME)[0]
        frame, state = local_copy(shared), read_state(shared.state)
        backups = array_at(frame.backups, (frame.n_actions,), np.float64)
        if not frame.surveys:
            for k in range(ZERO, frame.n_actions):
                shared.action = k
                frame.total = frame.mean_reward = frame.mean_value = 0.0
                action = read_action(frame.actions + k * stride)
                outcomes((Adder(frame, state, shape, n_states, False), state), action)
                backups[k] = (frame.mean_reward + frame.gamma * frame.mean_value) / frame.total
            return OK
        for k in range(ZERO, frame.n_actions):
            shared.action = k
            frame.total = frame.mean_reward = frame.magnitude = 0.0
            frame.count = 0
            action = read_action(frame.actions + k * stride)
            outcomes((Adder(frame, state, shape, n_states, True), state), action)
            if unlikely(not _is_sound(frame)):
                return BAD_PAIR
            backups[k] = frame.mean_reward / frame.total
        copy_back(shared, frame)
        return OK

    return back_up


@inline
def _is_sound(frame: Record) -> bool:
    """Add the pair that was just surveyed to the figures, and return whether it has no fault."""
    deviation, cancelled = abs(frame.total - 1), frame.magnitude - abs(frame.mean_reward)
    frame.n_outcomes += frame.count
    frame.longest = max(frame.longest, frame.count)
    frame.deviation = max(frame.deviation, deviation)
    frame.cancelled = max(frame.cancelled, cancelled / frame.total)
    is_finite = frame.total > 0 and frame.magnitude < math.inf
    return is_finite and deviation <= frame.tolerance and frame.count <= frame.room


def env_state(width: int) -> np.dtype[Any]:
    """The state of the env of `make_env`: a state's number and key, and the outcome last drawn."""
    numbers = [(name, "u8") for name in ["number", "successor"]]
    floats = [(name, "f8") for name in ["total", "threshold", "reward"]]
    return np.dtype([*numbers, *floats, ("terminated", "i8"), ("key", "i8", (max(width, 1),))])


def make_env(
    outcomes: Any, actions: Any, layout: CallLayout, table: Any, starts: Any, is_normalised: bool
) -> tuple[Any, Any, Any]:
    """The functions `reset`, `step` and `valid` of a compiled env that samples a model.

    `table` numbers the actions. `starts` has the start states and their cumulative probabilities,
    which are both empty if every state is as likely.
    """
    read_state, read_action = label_reader(layout.state), label_reader(layout.action)
    shape, keys, slots, (first, cumulative) = layout.shape or (), table.keys, table.slots, starts
    n_states = math.prod(shape)

    def reset(env: Record, rng: Any) -> int:
        if len(first):
            env.number = first[np.searchsorted(cumulative, rng.random(), "right")]
        else:
            env.number = rng.random() * n_states
        key_at(shape, env.number, env.key)
        return env.number

    def step(env: Record, number: int, rng: Any) -> tuple[int, float, bool]:
        draw, total = local_copy(env), 1.0
        state, action = read_state(env.key.ctypes.data), read_action(keys[number].ctypes.data)
        if not is_normalised:
            draw.total, draw.threshold = 0.0, math.inf
            outcomes((Sampler(draw, state, shape), state), action)
            total = draw.total
        draw.total, draw.threshold = 0.0, rng.random() * total
        outcomes((Sampler(draw, state, shape), state), action)
        if not draw.terminated:
            env.number = draw.successor
            key_at(shape, env.number, env.key)
        return env.number, draw.reward, draw.terminated != 0

    def valid(env: Record, mask: Array) -> None:
        actions((Marker(mask, keys, slots), read_state(env.key.ctypes.data)))

    return reset, step, None if actions is None else valid
