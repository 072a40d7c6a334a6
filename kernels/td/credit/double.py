"""Double Q-learning (van Hasselt, 2010)."""

from typing import Any, NamedTuple

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, ZERO, Record, inline
from ...numerics.rng import random_bits
from ..masks import Mask, apply_mask, remove_mask
from ..targets import Transition
from ..values.table import Table, choose_action, move_value, store_value


class Double(NamedTuple):
    """The two estimates, as the even and the odd rows of one table. The learner's is their mean."""

    pair: Table


@inline
def learn_double(
    double: Double,
    table: Table,
    policies: Any,
    visits: Any,
    control: Record,
    seen: Transition,
    mask: Mask | None,
    next_action: int,
    has_next_action: bool,
) -> None:
    """A coin picks the estimate to update and to choose the best action; the other values it."""
    pair, bits, value = double.pair, random_bits(control.rng), 0.0
    coin, action = bits & ONE, seen.action
    if not unlikely(seen.terminated):
        chooser = (seen.next_state << ONE) + coin
        apply_mask(pair, control, chooser, mask)
        value = pair.q[chooser ^ ONE, choose_action(pair, chooser, control.masked, ZERO, bits)]
        remove_mask(pair, control, chooser, mask)
    row = (seen.state << ONE) + coin
    move_value(pair, control, True, row, action, seen.reward, value, seen.alpha, seen.gamma)
    mean = pair.q[row, action] / 2 + pair.q[row ^ ONE, action] / 2
    store_value(table, control.caches_greedy, seen.state, action, mean)
