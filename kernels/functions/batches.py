"""Record the outcomes of a run of states, check them, and merge those that repeat."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.callbacks import OK
from ..compiler.intrinsics import unlikely
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from ..dp.model import LEAST_PROBABILITY
from .calls import FULL, call
from .numbering import KeyTable, add_keys, key_at

SEEN_SLOTS = 4096
_MIX, _SHIFT = unsigned(0x9E3779B97F4A7C15), unsigned(52)


class StateBatch(NamedTuple):
    """One thread's work space. Its state k has the rows rows[k]:rows[k + 1], one for each action.

    Attributes
    ----------
    first : uint32
        Row j has the outcomes first[j]:first[j + 1].
    actions : (rows, width) int64
        The key of each row's action, if a function lists them.
    new_keys, new_places
        The successors that have no number yet, and their positions among the outcomes.
    """

    frame: Array
    key: Array
    rows: Array
    first: Array
    actions: Array
    probability: Array
    reward: Array
    successor: Array
    new_keys: Array
    new_places: Array


@kernel
def record_states(
    batch: StateBatch,
    begin: int,
    end: int,
    step: int,
    states: KeyTable,
    shape: Array,
    actions: Array,
    policy: Array,
    alone: bool,
) -> tuple[int, int]:
    """Record the states range(begin, end, step) until the batch is full or a state fails.

    The states are those of `shape`, or if that is empty those of the table. Unless `policy` is
    empty, it picks one of `actions` for each. A thread that is `alone` adds new states to the
    table, and goes on to them. Return how many states are done, and the last call's code.
    """
    frame, done = batch.frame[0], 0
    frame.count = frame.n_new = batch.rows[0] = batch.first[0] = 0
    frame.state, frame.room = batch.key.ctypes.data, len(batch.successor)
    frame.probability, frame.reward = batch.probability.ctypes.data, batch.reward.ctypes.data
    frame.successor, frame.new_keys = batch.successor.ctypes.data, batch.new_keys.ctypes.data
    frame.new_places, frame.keys = batch.new_places.ctypes.data, states.keys.ctypes.data
    frame.slots, frame.n_slots = states.slots.ctypes.data, len(states.slots)
    frame.actions, frame.n_actions = actions.ctypes.data, len(actions)
    for state in range(begin, end, step):
        if len(shape):
            key_at(shape, state, batch.key)
        elif state < states.size[0]:
            for i in range(len(batch.key)):
                batch.key[i] = states.keys[state, i]
        else:
            break
        row = signed(batch.rows[done])
        frame.action_room, frame.action = len(batch.actions) - row, -1
        if len(policy):
            frame.actions, frame.n_actions = actions[policy[state]].ctypes.data, 1
        if frame.actions_code and not len(policy):
            frame.actions = batch.actions[row:].ctypes.data
            code = call(frame.actions_code, (batch.frame,))
            if code != OK:
                return done, code
        elif frame.n_actions > frame.action_room:
            return done, FULL
        frame.stops = batch.first[row + 1 :].ctypes.data
        code = call(frame.outcomes_code, (batch.frame,))
        if code != OK:
            return done, code
        done += 1
        batch.rows[done] = row + signed(frame.n_actions)
        if alone and frame.n_new:
            if signed(frame.n_new) > len(states.keys) - states.size[0]:
                break
            add_keys(states, batch.new_keys, batch.new_places, batch.successor, frame.n_new)
            frame.n_new = 0
    return done, OK


@kernel
def check_and_merge(
    first: Array, probability: Array, reward: Array, successor: Array, seen: Array, tolerance: float
) -> int:
    """Check and normalise rows, drop impossible outcomes, and merge those that are the same.

    Outcomes with different rewards stay apart, so that a simulation pays what the function does.
    The arrays are compacted in place, and `first` is updated. `seen` is `SEEN_SLOTS` of scratch.
    Return the first row with a fault, whose outcomes and stop are then unchanged, or −1.
    """
    bits = reward.view(np.uint64)
    begin = kept = ZERO
    for row in range(ONE, unsigned(len(first))):
        end, total, sound = unsigned(first[row]), 0.0, True
        for k in range(begin, end):
            p = probability[k]
            total += max(p, 0.0)
            sound &= (p >= LEAST_PROBABILITY) & ((p <= 0) | (abs(reward[k]) < math.inf))
        if unlikely(not (sound and total > 0 and abs(total - 1) <= tolerance)):
            first[row - ONE] = begin
            return signed(row) - 1
        start = kept
        for k in range(begin, end):
            p, state, amount = probability[k], successor[k], bits[k]
            if unlikely(p <= 0):
                continue
            # A collision only leaves a repeat unmerged, and depends on nothing but this row.
            slot = (amount ^ amount >> unsigned(32) ^ unsigned(state)) * _MIX >> _SHIFT
            last = unsigned(seen[slot])
            if last - start < kept - start and _is_same(successor, bits, last, state, amount):
                probability[last] += p
            else:
                probability[kept], successor[kept], bits[kept], seen[slot] = p, state, amount, kept
                kept += ONE
        if total != 1:
            for k in range(start, kept):
                probability[k] /= total
        begin, first[row] = end, kept
    return -1


@inline
def _is_same(successor: Array, bits: Array, at: int, state: int, amount: int) -> bool:
    return successor[at] == state and bits[at] == amount
