"""Double Q-learning (van Hasselt, 2010)."""

from typing import Any, NamedTuple

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, Record
from ...numerics.rng import random_bits
from ..backup import Transition
from ..masks import Mask, apply_mask, remove_mask
from ..rules import Target
from ..targets import double_q_learning
from ..values.table import Table, move_value, set_value


class Double(NamedTuple):
    """The two estimates, as the even and the odd rows of one table. The learner's is their mean."""

    pair: Table


def learn_double(
    double: Double, table: Table, control: Record, seen: Transition, mask: Mask | None, *unused: Any
) -> None:
    """A coin picks the estimate that selects the next action and is updated."""
    pair, bits = double.pair, random_bits(control.rng)
    coin, action, target = bits & ONE, seen.action, Target(seen.reward, seen.gamma, 0.0)
    if not unlikely(seen.terminated):
        selector = (seen.next_state << ONE) + coin
        apply_mask(pair, control, selector, mask)
        target = double_q_learning(pair, seen.reward, seen.gamma, selector, control.masked, bits)
        remove_mask(pair, control, selector, mask)
    row = (seen.state << ONE) + coin
    changed_at = control.changed_at  # The greedy policy is that of the mean.
    move_value(pair, control, True, row, action, target, seen.alpha)
    control.changed_at = changed_at
    mean = pair.q[row, action] / 2 + pair.q[row ^ ONE, action] / 2
    set_value(table, control, control.caches_greedy, seen.state, action, mean)
