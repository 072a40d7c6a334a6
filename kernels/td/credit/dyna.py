"""Dyna-Q: Sutton and Barto, section 8.2, with a model that draws outcomes as often as they came."""

from typing import Any, NamedTuple

from ...compiler.intrinsics import multiply_high
from ...compiler.jit import ONE, Record, unsigned
from ...numerics.rng import random_bits
from ..backup import Transition
from ..masks import Mask
from ..rules import Target
from ..values.table import Table, move_value
from .model import LearntModel, next_value, planning_alpha, remember


class Dyna(NamedTuple):
    model: LearntModel
    planning_steps: int


def learn_dyna(
    dyna: Dyna, table: Table, control: Record, seen: Transition, mask: Mask | None, *unused: Any
) -> None:
    """A step of Q-learning, and then more on pairs drawn uniformly from those that were tried."""
    model = dyna.model
    value = next_value(model, table, remember(model, seen, mask))
    target = Target(seen.reward, 0.0 if seen.terminated else seen.gamma, value)
    move_value(table, control, True, seen.state, seen.action, target, seen.alpha)
    n_pairs = model.used[0].pairs
    for _ in range(dyna.planning_steps):
        bits = random_bits(control.rng)
        pair = model.pairs[ONE + multiply_high(bits, n_pairs)]
        # The lower half of the product is as good as fresh bits.
        k, skip = unsigned(pair.newest), multiply_high(bits * n_pairs, pair.count)
        while skip >= model.outcomes[k].count:
            skip -= model.outcomes[k].count
            k = unsigned(model.outcomes[k].sibling)
        target = Target(pair.reward, model.outcomes[k].discount, next_value(model, table, k))
        alpha = planning_alpha(control, pair, seen.alpha)
        move_value(table, control, True, unsigned(pair.state), unsigned(pair.action), target, alpha)
