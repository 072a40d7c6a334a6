"""Dyna-Q: Sutton and Barto, section 8.2, with a model that draws outcomes as often as they came."""

import math
from typing import Any, NamedTuple

from ...compiler.intrinsics import multiply_high, select, unlikely
from ...compiler.jit import ONE, Record, inline, signed, unsigned
from ...numerics.rng import random_bits
from ..backup import Transition
from ..masks import Mask
from ..rules import Target, td_step
from ..values.table import Table, move_value
from .model import LearntModel, next_value, planning_alpha, remember


class Dyna(NamedTuple):
    model: LearntModel
    planning_steps: int


@inline
def _draw_outcome(model: LearntModel, pair: Record, bits: int) -> int:
    """The first two hops along the list have no branch, which would often be mispredicted."""
    k, skip = unsigned(pair.newest), multiply_high(bits, pair.count)
    for _ in range(2):
        count, sibling = model.outcomes[k].count, unsigned(model.outcomes[k].sibling)
        k, skip = select(skip >= count, sibling, k), select(skip >= count, skip - count, skip)
    while skip >= model.outcomes[k].count:
        k, skip = unsigned(model.outcomes[k].sibling), skip - model.outcomes[k].count
    return k


@inline
def _update(table: Table, control: Record, pair: Record, target: Target, alpha: float) -> None:
    """`move_value`, without its branch on whether the action is greedy: here that is random."""
    state, action = unsigned(pair.state), unsigned(pair.action)
    top, previous = table.top_two[state], table.q[state, action]
    value, greedy = td_step(previous, target, alpha), signed(action) == table.greedy_action[state]
    low, high = select(greedy, top.runner_up, -math.inf), select(greedy, math.inf, top.best)
    keeps_rank = (low < value) & (value < high) & (previous < high)
    if unlikely(not (keeps_rank | (value == previous))):
        move_value(table, control, True, state, action, target, alpha)
    else:
        table.q[state, action], top.best = value, select(greedy, value, top.best)
        top.runner_up = max(top.runner_up, select(greedy, -math.inf, value))


def learn_dyna(
    dyna: Dyna, table: Table, control: Record, seen: Transition, mask: Mask | None, *unused: Any
) -> None:
    """A step of Q-learning, and then more on pairs drawn uniformly from those that were tried."""
    model = dyna.model
    value = next_value(model, table, remember(model, seen, mask))
    target = Target(seen.reward, 0.0 if seen.terminated else seen.gamma, value)
    move_value(table, control, True, seen.state, seen.action, target, seen.alpha)
    n_pairs, stochastic = model.used[0].pairs, model.used[0].outcomes > model.used[0].pairs
    for _ in range(dyna.planning_steps):
        bits = random_bits(control.rng)
        pair = model.pairs[ONE + multiply_high(bits, n_pairs)]
        # The lower half of the product is as good as fresh bits.
        k = _draw_outcome(model, pair, bits * n_pairs) if stochastic else unsigned(pair.newest)
        target = Target(pair.reward, model.outcomes[k].discount, next_value(model, table, k))
        _update(table, control, pair, target, planning_alpha(control, pair, seen.alpha))
