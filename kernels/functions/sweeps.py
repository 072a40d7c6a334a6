"""Sweeps of a model that is not stored. A policy holds the numbers of its actions.

Each kernel covers the states begin:end. It returns the code of a call that failed, with that call's
state in `Work.key`, or else OK.
"""

import math
from typing import NamedTuple

from ..compiler.callbacks import OK
from ..compiler.intrinsics import select, unlikely
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from ..dp.sweeps import GreedyArgs, Summary, record
from .calls import call
from .numbering import UNKNOWN, KeyTable, advance_key, key_at, slot_of

IMPURE = 4  # A function did what it had not done in the survey. The codes of `calls` come before.


class Work(NamedTuple):
    """One thread's work space. The last three arrays have an entry for each action of a call."""

    frame: Array
    shape: Array
    actions: KeyTable
    key: Array
    keys: Array
    numbers: Array
    backups: Array


class Shortlists(NamedTuple):
    """Each state's best few actions when it last tried them all. Empty arrays keep no lists.

    No other action's backup exceeds rest[state] + drift, as long as the caller raises `drift` by
    the most that any backup can have grown. Where the list beats that, it has the best action.
    """

    actions: Array  # (S, K) uint32, padded with UNKNOWN
    rest: Array  # (S,) float64, at first +inf
    drift: float


@inline
def _begin(work: Work, state: int, values: Array, gamma: float) -> None:
    frame = work.frame[0]
    frame.state, frame.backups = work.key.ctypes.data, work.backups.ctypes.data
    frame.values, frame.gamma, frame.action_room = values.ctypes.data, gamma, len(work.keys)
    key_at(work.shape, state, work.key)


@inline
def _list_all(work: Work) -> int:
    """Make the next call cover every action of the state."""
    frame, table = work.frame[0], work.actions
    if not frame.actions_code:
        frame.actions, frame.n_actions = table.keys.ctypes.data, table.size[0]
        for k in range(ZERO, frame.n_actions):
            work.numbers[k] = k
        return OK
    frame.actions = work.keys.ctypes.data
    if call(frame.actions_code, (work.frame,)):
        return IMPURE
    for k in range(ZERO, frame.n_actions):
        work.numbers[k] = table.slots[slot_of(table.keys, table.slots, work.keys[k])]
        if unlikely(work.numbers[k] == UNKNOWN):
            return IMPURE
    return OK


@inline
def _list_none(work: Work) -> None:
    work.frame[0].actions, work.frame[0].n_actions = work.keys.ctypes.data, 0


@inline
def _list(work: Work, action: int) -> None:
    at = work.frame[0].n_actions
    work.numbers[at], work.frame[0].n_actions = action, at + ONE
    for i in range(ZERO, unsigned(work.keys.shape[1])):
        work.keys[at, i] = work.actions.keys[action, i]


@inline
def _back_up(work: Work) -> int:
    return call(work.frame[0].outcomes_code, (work.frame,))


@inline
def _best(work: Work, old: int) -> tuple[int, float, float]:
    """The last call's best action, or the lowest in a tie, with its backup and that of `old`."""
    chosen, best, current = old, -math.inf, -math.inf
    for k in range(ZERO, work.frame[0].n_actions):
        action, value = unsigned(work.numbers[k]), work.backups[k]
        current = select(action == old, value, current)
        chosen = select((value > best) | ((value == best) & (action < chosen)), action, chosen)
        best = max(best, value)
    return chosen, best, current


@inline
def _shorten(work: Work, lists: Shortlists, state: int) -> None:
    """Remake a state's list from the backups of all its actions, which this overwrites."""
    length = unsigned(lists.actions.shape[1])
    for place in range(ZERO, length + ONE):
        at, best = ZERO, -math.inf
        for k in range(ZERO, work.frame[0].n_actions):
            at, best = select(work.backups[k] > best, k, at), max(best, work.backups[k])
        if place < length:
            lists.actions[state, place] = (
                unsigned(work.numbers[at]) if best > -math.inf else UNKNOWN
            )
            work.backups[at] = -math.inf
        else:
            lists.rest[state] = best - lists.drift


@kernel
def greedy_sweep(
    work: Work, begin: int, end: int, args: GreedyArgs, lists: Shortlists
) -> tuple[int, Summary]:
    """As the kernel of that name for stored rows, with the same result whatever `lists` holds."""
    values, gamma, improved, policy, margin = args
    summary, keeps_lists = (math.inf, -math.inf, 0.0, 0), len(lists.rest) > 0
    _begin(work, begin, values, gamma)
    for state in range(unsigned(begin), unsigned(end)):
        old, proven = unsigned(policy[state]), False
        if keeps_lists and lists.rest[state] < math.inf:
            _list_none(work)
            for action in lists.actions[state]:
                if action != UNKNOWN:
                    _list(work, action)
            code = _back_up(work)
            if code != OK:
                return code, summary
            chosen, best, current = _best(work, old)
            proven = lists.rest[state] + lists.drift + max(margin, 0.0) < best
        if not proven:
            code = _list_all(work) or _back_up(work)
            if code != OK:
                return code, summary
            chosen, best, current = _best(work, old)
            if keeps_lists:
                _shorten(work, lists, state)
        chosen = select(best - current > margin, chosen, old)
        improved[state], policy[state] = best, chosen
        summary = record(summary, values[state], best, chosen != old)
        advance_key(work.shape, work.key)
    return OK, summary


@kernel
def policy_sweep(
    work: Work,
    begin: int,
    end: int,
    values: Array,
    gamma: float,
    result: Array,
    policy: Array,
    weights: Array,
) -> tuple[int, Summary]:
    """One evaluation sweep of `policy`, or if that is empty of the (S, A) probabilities."""
    summary, frame = (math.inf, -math.inf, 0.0, 0), work.frame[0]
    _begin(work, begin, values, gamma)
    for state in range(unsigned(begin), unsigned(end)):
        if len(policy):
            frame.actions, frame.n_actions = work.actions.keys[policy[state]].ctypes.data, 1
        else:
            _list_none(work)
            for action in range(ZERO, unsigned(weights.shape[1])):
                if weights[state, action] > 0:
                    _list(work, action)
        code = _back_up(work)
        if code != OK:
            return code, summary
        value = work.backups[0]
        if not len(policy):
            value = 0.0
            for k in range(ZERO, frame.n_actions):
                value += weights[state, work.numbers[k]] * work.backups[k]
        result[state] = value
        summary = record(summary, values[state], value, False)
        advance_key(work.shape, work.key)
    return OK, summary


@kernel
def all_backups(
    work: Work, begin: int, end: int, values: Array, gamma: float, q: Array
) -> tuple[int, None]:
    """Write the backup of each valid pair to the (S, A) table `q`."""
    _begin(work, begin, values, gamma)
    for state in range(unsigned(begin), unsigned(end)):
        code = _list_all(work) or _back_up(work)
        if code != OK:
            return code, None
        for k in range(ZERO, work.frame[0].n_actions):
            q[state, work.numbers[k]] = work.backups[k]
        advance_key(work.shape, work.key)
    return OK, None


@kernel
def list_actions(work: Work, begin: int, end: int, keys: Array, counts: Array) -> tuple[int, int]:
    """Write the actions of one state after another to `keys`, and their numbers to `counts`.

    With the code, it returns how many states are done.
    """
    frame, used = work.frame[0], 0
    frame.state = work.key.ctypes.data
    key_at(work.shape, begin, work.key)
    for done in range(end - begin):
        frame.actions, frame.action_room = keys[used:].ctypes.data, len(keys) - used
        code = call(frame.actions_code, (work.frame,))
        if code != OK:
            return code, done
        counts[done] = frame.n_actions
        used += counts[done]
        advance_key(work.shape, work.key)
    return OK, end - begin
