"""The model that a planner learns: how often each pair has led to each outcome.

An outcome is a next state with its mask. Termination is the pair's own state with a discount of 0.
Pairs and outcomes are numbered from 1 in the order of their first visit, and 0 ends a list.
"""

from typing import NamedTuple

import numpy as np

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, inline, outline, unsigned
from ...numerics.schedules import BY_VISITS, by_visits
from ..backup import Transition
from ..masks import Mask
from ..values.rows import row_maximum
from ..values.table import Table
from ..values.views import valid_only

PAIR = np.dtype(
    [
        ("state", "u4"),
        ("action", "u4"),
        ("newest", "u4"),  # of its outcomes
        ("place", "u4"),  # in a planner's queue, or 0
        ("count", "u8"),
        ("reward", "f8"),  # the mean
    ],
    align=True,
)
OUTCOME = np.dtype(
    [
        ("next_state", "u4"),
        ("pair", "u4"),
        ("sibling", "u4"),  # the pair's next older outcome
        ("arrival", "u4"),  # the next older outcome that has the same next state
        ("count", "u8"),
        ("discount", "f8"),  # the mean
        ("weight", "f8"),  # for expected updates: the discount times the probability
        ("masked", "?"),
    ],
    align=True,
)
USED = np.dtype([("pairs", "u8"), ("outcomes", "u8"), ("queue", "u8")])


class LearntModel(NamedTuple):
    used: Array  # one USED
    pair_of: Array  # (S, A) uint32
    arrivals: Array  # (S,) uint32: the newest outcome that leads to each state
    pairs: Array  # PAIR
    outcomes: Array  # OUTCOME; at least as many as pairs
    flags: Array  # (outcomes, A) bool, read only for those that are `masked`


@outline
def _forget(model: LearntModel) -> None:
    """A full model begins again. To drop only the new outcomes would bias it."""
    used = model.used[0]
    for k in range(ONE, used.outcomes + ONE):
        outcome = model.outcomes[k]
        pair = model.pairs[outcome.pair]
        model.pair_of[pair.state, pair.action] = model.arrivals[outcome.next_state] = 0
    used.pairs = used.outcomes = used.queue = ZERO


@inline
def _has_mask(model: LearntModel, k: int, mask: Mask | None) -> bool:
    same = not model.outcomes[k].masked
    if mask is not None and unlikely(mask.on):
        same = not same
        for action in range(model.flags.shape[1] if same else 0):
            same &= model.flags[k, action] == mask.masks.flags[mask.row, action]
    return same


@outline
def _add_outcome(model: LearntModel, state: int, action: int, next_state: int) -> int:
    used = model.used[0]
    if used.outcomes + ONE == unsigned(len(model.outcomes)):
        _forget(model)
    if not model.pair_of[state, action]:
        used.pairs += ONE
        model.pair_of[state, action], pair = used.pairs, model.pairs[used.pairs]
        pair.state, pair.action, pair.newest, pair.place = state, action, 0, 0
        pair.count, pair.reward = 0, 0.0
    used.outcomes += ONE
    outcome, pair = model.outcomes[used.outcomes], model.pairs[model.pair_of[state, action]]
    outcome.next_state, outcome.pair = next_state, model.pair_of[state, action]
    outcome.count, outcome.discount, outcome.masked = 0, 0.0, False
    outcome.sibling, outcome.arrival = pair.newest, model.arrivals[next_state]
    pair.newest = model.arrivals[next_state] = used.outcomes
    return used.outcomes


@inline
def remember(model: LearntModel, seen: Transition, mask: Mask | None) -> int:
    """Count a transition, and return its outcome. `mask` is that of the next state."""
    next_state = seen.state if seen.terminated else seen.next_state
    k = unsigned(model.pairs[model.pair_of[seen.state, seen.action]].newest)
    while k and not (model.outcomes[k].next_state == next_state and _has_mask(model, k, mask)):
        k = unsigned(model.outcomes[k].sibling)
    if unlikely(k == ZERO):
        k = _add_outcome(model, seen.state, seen.action, next_state)
        if mask is not None and mask.on:
            model.outcomes[k].masked = True
            for action in range(model.flags.shape[1]):
                model.flags[k, action] = mask.masks.flags[mask.row, action]
    outcome = model.outcomes[k]
    pair, discount = model.pairs[outcome.pair], 0.0 if seen.terminated else seen.gamma
    pair.count += ONE
    outcome.count += ONE
    pair.reward += seen.reward / pair.count - pair.reward / pair.count
    outcome.discount += (discount - outcome.discount) / outcome.count
    return k


@inline
def next_value(model: LearntModel, table: Table, k: int) -> float:
    """The value of the best valid action after an outcome."""
    state = unsigned(model.outcomes[k].next_state)
    if unlikely(model.outcomes[k].masked):
        return row_maximum(valid_only(table.q, model.flags, k), state)
    return table.top_two[state].best


@inline
def planning_alpha(control: Record, pair: Record, alpha: float) -> float:
    """The real step's `alpha`, unless that goes by each pair's own visits."""
    if unlikely(control.alpha.kind == BY_VISITS):
        return by_visits(control.alpha, 1 / pair.count)
    return alpha
