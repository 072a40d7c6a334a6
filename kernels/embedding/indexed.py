"""The calls of a learner whose states are integers of any size, or tuples of them.

They number a state, and then call the learner by its address. So they compile once for all methods,
and go on when a table that has grown is replaced. A state comes as a `width` and a `key`: 0 and one
integer, or else the length and the integers of a tuple.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.callbacks import call_python
from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, Record, inline, outline, signed, unsigned
from ..compiler.pointers import array_at, caller
from ..functions.numbering import UNKNOWN, KeyTable, add_key, is_inside, position_in, slot_of
from .checked_calls import (
    BAD_FORM,
    BAD_MASK,
    BAD_NEXT_STATE,
    BAD_STATE,
    DIVERGED,
    END_ONLY,
    GREEDY,
    OK,
    TABLE_FULL,
    TERMINATED,
)

# `fastrl_learner` of fastrl.h.
LEARNER = np.dtype(
    [
        *((name, "i8") for name in ["n_states", "n_inputs", "n_actions", "n_envs"]),
        *((name, "u8") for name in ["core", "act", "observe", "messages", "read"]),
        ("takes_tuples", "i8"),
    ]
)
VALUES, EPSILON, CHANGED_AT, STEPS = range(4)  # These are what `read` can give.
NO_WIDTH = -1

INDEX = np.dtype(
    [
        ("learner", "u8"),  # the address of the LEARNER that takes numbers
        # The rest is for a table that grows. The first is the address of a Python function of the
        # address of this record, which tries to serve the two `wanted` fields.
        *((name, "u8") for name in ["make_room", "keys", "slots", "size"]),
        ("n_slots", "i8"),
        ("width", "i8"),  # that of the keys, or NO_WIDTH if only Python can number the states
        ("room", "i8"),  # the states that fit now
        ("wanted_width", "i8"),
        ("wanted_room", "i8"),
    ]
)
_NEW = -(2**62)  # This is no error code.

_INT, _ADDRESS = types.int64, types.uint64
_act = caller(types.int32(_ADDRESS, _INT, _ADDRESS, _INT, _INT))
_observe = caller(types.int32(_ADDRESS, _INT, _INT, types.f8, _INT, _INT, _INT, types.f8, _ADDRESS))
_read = caller(types.int32(_ADDRESS, _INT, _INT, _INT, _ADDRESS))


class Indexed(NamedTuple):
    errors: int  # as in `CheckedLearner`
    record: Array  # (1,) INDEX, which changes as the table grows
    shape: Array  # int64: the `state_shape`, or empty
    flags: Array  # (A,) uint8: the call's mask
    integers: Array  # (2,) int64: room for a C call's two states, or for what `read` gives
    n_actions: int
    n_envs: int


@inline
def _learner(agent: Indexed) -> Record:
    return array_at(agent.record[0].learner, (1,), LEARNER)[0]


@inline
def _table(index: Record) -> KeyTable:
    keys = array_at(index.keys, (index.room, max(index.width, 1)), np.int64)
    slots = array_at(index.slots, (index.n_slots,), np.uint32)
    return KeyTable(keys, slots, array_at(index.size, (1,), np.int64))


@outline
def _ask_python(agent: Indexed, width: int, room: int) -> None:
    index = agent.record[0]
    index.wanted_width, index.wanted_room = width, room
    call_python(index.make_room, agent.record.ctypes, agent.record.ctypes)


@inline
def _find(agent: Indexed, width: int, key: Any, bad: int) -> int:
    """A state's number, or _NEW, or an error code: `bad` if the state is out of range."""
    index = agent.record[0]
    if unlikely(width < 0):
        return bad
    if not index.make_room:
        if unlikely(width != len(agent.shape)):
            return BAD_FORM
        if not width:
            return signed(key[0]) if key[0] >= 0 else bad
        return signed(position_in(agent.shape, key)) if is_inside(agent.shape, key) else bad
    if unlikely(width != index.width):
        _ask_python(agent, width, 0)
        if width != index.width:
            return BAD_FORM
    table = _table(index)
    number = table.slots[slot_of(table.keys, table.slots, key)]
    return _NEW if number == UNKNOWN else signed(number)


@inline
def _size(agent: Indexed) -> int:
    return signed(_table(agent.record[0]).size[0])


@inline
def _has_room(agent: Indexed, size: int) -> bool:
    if unlikely(size > agent.record[0].room):
        _ask_python(agent, agent.record[0].width, size)
    return size <= agent.record[0].room


@inline
def _blank_row(agent: Indexed) -> int:
    """The last row, which no state ever gets, stands for those that have not been seen."""
    return _learner(agent).n_states - 1


@inline
def _mask_address(agent: Indexed, masked: bool, valid: Any) -> int:
    """0 without a mask. One of the wrong length must have been refused."""
    if not unlikely(masked):
        return ZERO
    for action in range(len(valid)):
        agent.flags[action] = 1 if valid[action] == 1 else 0 if valid[action] == 0 else 2
    return unsigned(agent.flags.ctypes.data)


@inline
def try_act(
    agent: Indexed, width: int, key: Any, masked: bool, valid: Any, env_index: int, flags: int
) -> int:
    """As `checked_calls.try_act`. A greedy action adds no state."""
    if unlikely(masked) and len(valid) != len(agent.flags):
        return BAD_MASK
    state, adds = _find(agent, width, key, BAD_STATE), False
    if unlikely(state == _NEW):
        adds = flags & GREEDY == 0
        if adds and not _has_room(agent, _size(agent) + 1):
            return TABLE_FULL
        state = _size(agent) if adds else _blank_row(agent)
    if unlikely(state < 0):
        return state
    learner, mask = _learner(agent), _mask_address(agent, masked, valid)
    action = signed(_act(learner.act, (learner.core, state, mask, env_index, flags)))
    if unlikely(adds) and action >= 0:
        add_key(_table(agent.record[0]), key)
    return action


@inline
def _are_equal(key: Any, other: Any) -> bool:
    equal = True
    for k in range(len(key)):
        equal &= key[k] == other[k]
    return equal


@inline
def try_observe(
    agent: Indexed,
    width: int,
    key: Any,
    action: int,
    reward: float,
    next_width: int,
    next_key: Any,
    masked: bool,
    next_valid: Any,
    duration: float,
    env_index: int,
    flags: int,
) -> int:
    """As `checked_calls.try_observe`. New states are added once the learner has taken them."""
    state = next_state = 0
    masked = masked and flags & TERMINATED == 0
    if not unlikely(flags & END_ONLY != 0):
        state = _find(agent, width, key, BAD_STATE)
        if not unlikely(flags & TERMINATED != 0):
            if unlikely(next_width != width):
                return BAD_NEXT_STATE if next_width < 0 else BAD_FORM
            next_state = _find(agent, next_width, next_key, BAD_NEXT_STATE)
    adds, adds_next = state == _NEW, next_state == _NEW
    if unlikely(adds | adds_next):
        size = _size(agent)
        if adds:
            state, size = size, size + 1
        if adds_next and adds and _are_equal(key, next_key):
            next_state, adds_next = state, False
        elif adds_next:
            next_state, size = size, size + 1
        if not _has_room(agent, size):
            return TABLE_FULL
    if unlikely(state < 0 or next_state < 0):
        return state if state < 0 else next_state
    if unlikely(masked) and len(next_valid) != len(agent.flags):
        return BAD_MASK
    learner, mask = _learner(agent), _mask_address(agent, masked, next_valid)
    step = learner.core, state, action, reward, next_state, flags, env_index, duration, mask
    code = signed(_observe(learner.observe, step))
    if unlikely(adds | adds_next) and (code == OK or code == DIVERGED):  # noqa: SIM109
        if adds:
            add_key(_table(agent.record[0]), key)
        if adds_next:
            add_key(_table(agent.record[0]), next_key)
    return code


@inline
def try_end(agent: Indexed, env_index: int) -> int:
    learner = _learner(agent)
    nothing = learner.core, 0, 0, 0.0, 0, END_ONLY, env_index, 1.0, ZERO
    return signed(_observe(learner.observe, nothing))


@inline
def try_read(agent: Indexed, what: int, width: int, key: Any, out: int) -> int:
    """Have the learner write to the address `out`. Only its VALUES are those of a state."""
    state = _find(agent, width, key, BAD_STATE) if what == VALUES else 0
    state = _blank_row(agent) if state == _NEW else state
    if unlikely(state < 0):
        return state
    learner = _learner(agent)
    return signed(_read(learner.read, (learner.core, what, state, 0, unsigned(out))))


@inline
def read_values(agent: Indexed, width: int, key: Any, out: Array) -> int:
    return try_read(agent, VALUES, width, key, out.ctypes.data)


@inline
def _integer(agent: Indexed, what: int) -> int:
    code = try_read(agent, what, 0, (0,), agent.integers.ctypes.data)
    return code if code < 0 else agent.integers[0]


@inline
def current_epsilon(agent: Indexed) -> float:
    _integer(agent, EPSILON)
    return array_at(agent.integers.ctypes.data, (1,), np.float64)[0]


@inline
def greedy_changed_at(agent: Indexed) -> int:
    return _integer(agent, CHANGED_AT)


@inline
def steps(agent: Indexed) -> int:
    return _integer(agent, STEPS)


@inline
def n_states(agent: Indexed) -> int:
    index = agent.record[0]
    if not index.make_room:
        return _learner(agent).n_states
    return _size(agent)
