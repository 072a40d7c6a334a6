"""A learner's pass over episodes that were recorded end to end."""

from ..compiler.intrinsics import copy_back, local_copy, unlikely
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from ..compiler.prefetch import prefetch_far
from ..td.backup import Transition
from ..td.control import SAMPLED
from ..td.credit.dispatch import flush, prefetch_credit
from ..td.learner import Learner, learn_from
from .one_step import CACHED_BYTES

_LOOK_AHEAD = unsigned(48)
_GOLDEN_RATIO = unsigned(0x9E3779B97F4A7C15)


@inline
def _action(actions: Array, row: int) -> int:
    return unsigned(actions[row]) if len(actions) else ZERO


@kernel
def learn_rows(
    learner: Learner,
    states: Array,
    actions: Array,
    rewards: Array,
    next_states: Array,
    next_actions: Array,
    terminated: Array,
    ended: Array,
) -> None:
    """Where an episode has not `ended`, the next row holds the next action; the last row ends one.

    `next_actions` is read only where a sampled target is truncated. Unread columns may be empty.
    """
    control, q = local_copy(learner.control[0]), learner.store.q
    n_rows = unsigned(len(states))
    exceeds_cache = 2 * q.size * q.itemsize > CACHED_BYTES and n_rows > _LOOK_AHEAD
    prefetch_until = n_rows - _LOOK_AHEAD if exceeds_cache else ZERO
    for row in range(ZERO, n_rows):
        if row < prefetch_until:
            ahead = row + _LOOK_AHEAD
            column = ZERO if q.shape[1] == 1 else _action(actions, ahead)
            prefetch_far(q, (states[ahead], column))
            prefetch_credit(learner.credit, states[ahead], column)
        state, next_state = unsigned(states[row]), unsigned(next_states[row])
        action, rates = _action(actions, row), (control.alpha.end, control.gamma)
        seen = Transition(state, action, rewards[row], next_state, terminated[row], *rates)
        has_next_action, last = control.needs_next_action, unlikely(ended[row])
        if last:
            has_next_action, next_action = control.target == SAMPLED, _action(next_actions, row)
        else:
            next_action = _action(actions, row + ONE)
        learn_from(learner.policies, learner, control, seen, None, next_action, has_next_action)
        if last:
            flush(learner.credit, learner.store, control)
    copy_back(learner.control[0], control)


@kernel
def renumber(states: Array, numbers: Array, distinct: Array, slots: Array) -> int:
    """Give each state its place in `distinct`, and return how many that holds.

    `slots` is the hash table: zeros at first, a power of two of them, more than there are states.
    """
    mask, count = unsigned(len(slots) - 1), 0
    for row in range(len(states)):
        slot = unsigned(states[row]) * _GOLDEN_RATIO >> unsigned(32) & mask
        while slots[slot] and distinct[slots[slot] - 1] != states[row]:
            slot = (slot + ONE) & mask
        if not slots[slot]:
            distinct[count], count = states[row], count + 1
            slots[slot] = count
        numbers[row] = slots[slot] - 1
    return count
