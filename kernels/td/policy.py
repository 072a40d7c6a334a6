"""The policy that a learner follows, the one that it evaluates, and how the two compare."""

import math
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ..compiler.intrinsics import select
from ..compiler.jit import ZERO, Array, Record, by_class, inline, signed, unsigned
from ..numerics.rng import random_bits
from ..numerics.schedules import is_surely_below, scheduled_value
from . import softmax, ucb
from .bootstrap import Bootstrap
from .control import GREEDY
from .softmax import SoftmaxExplorer
from .ucb import UCBExplorer
from .values.table import (
    LEAST_VALID,
    Table,
    choose_action,
    count_at_least,
    scale_bits,
    update_greedy_action,
)
from .values.views import entry

# A draw picks a column uniformly, and keeps it with probability threshold / 2³² or takes its alias.
CHOICE = np.dtype([("threshold", "u4"), ("alias", "u4")])


class Policies(NamedTuple):
    """Tables of shape (S, A), and rules that read the values. A table not in use has no rows."""

    choices: Array  # CHOICE, to draw from `behaviour`
    behaviour: Array  # probabilities; without rows, the behaviour is the explorer
    target: Array  # probabilities; without rows, the target policy is greedy or the explorer
    explorer: SoftmaxExplorer | UCBExplorer | None = None  # None is ε-greedy
    bootstrap: Bootstrap | None = None  # what stands in for a greedy target's maximum
    # True if ratios divide by the explorer's chances in several envs. As a flag of the control,
    # this slowed other methods by up to a seventh.
    keeps_chances: bool | None = None


is_none = by_class({NoneType: lambda part: True, object: lambda part: False})
keeps_chances = by_class(
    {
        NoneType: lambda policies: False,
        Policies: lambda policies: not is_none(policies.keeps_chances),
    }
)


@inline
def epsilon_in(control: Record, visits: Array | None, state: int) -> float:
    if visits is None:
        return control.epsilon.end
    if control.steps >= control.epsilon.until:
        return control.epsilon.end
    visit = visits[state, -1] + 1 if len(visits) else 0
    return scheduled_value(control.epsilon, control.steps, visit)


@inline
def threshold_in(control: Record, visits: Array | None, state: int) -> int:
    return unsigned(signed(epsilon_in(control, visits, state) * 2.0**32))


@inline
def _draw_plainly(
    table: Table, visits: Array | None, control: Record, state: int, bits: int
) -> int:
    """ε is computed only for a draw that might explore. This slowed methods that are not plain."""
    threshold, draw = ZERO, np.uint32(bits) * 2.0**-32
    if visits is None or not is_surely_below(control.epsilon, control.steps, draw):
        threshold = threshold_in(control, visits, state)
    return choose_action(table, state, control.masked, threshold, bits)


def _draw_epsilon_greedy(
    explorer: None, table: Table, visits: Array, control: Record, state: int, bits: int
) -> int:
    return choose_action(table, state, control.masked, threshold_in(control, visits, state), bits)


_explore = by_class(
    {NoneType: _draw_epsilon_greedy, SoftmaxExplorer: softmax.draw, UCBExplorer: ucb.draw}
)

# (explorer, table, visits, control, state) -> the mean of a state's values under the explorer
explorer_value = by_class({SoftmaxExplorer: softmax.expectation, UCBExplorer: ucb.expectation})

# The same and an action -> 1 / its probability. UCB is refused wherever that would be read.
_inverse_probability = by_class(
    {SoftmaxExplorer: softmax.inverse_probability, UCBExplorer: lambda *_: math.nan}
)


@inline
def draw_action(
    table: Table, policies: Policies | None, visits: Array | None, control: Record, state: int
) -> int:
    """An action of the behaviour policy."""
    bits = random_bits(control.rng)
    if policies is None:
        return _draw_plainly(table, visits, control, state, bits)
    if len(policies.choices):
        column = scale_bits(bits >> unsigned(32), policies.choices.shape[1])
        choice = policies.choices[state, column]
        return select(np.uint32(bits) < choice.threshold, column, unsigned(choice.alias))
    update_greedy_action(table.q, table, control, state)
    return _explore(policies.explorer, table, visits, control, state, bits)


@inline
def is_greedy(table: Table, state: int, action: int) -> bool:
    """Rounding can split a tie between lazy values, so an action that is nearly best counts."""
    best = table.top_two[state].best
    return entry(table.q, state, action) >= best - 1e-11 * math.fabs(best)


@inline
def importance_ratio(
    table: Table,
    policies: Policies,
    explorer: SoftmaxExplorer | UCBExplorer | None,
    visits: Array,
    control: Record,
    state: int,
    action: int,
) -> float:
    """π(action | state) / b(action | state). For a greedy π, the caller judges the numerator."""
    probability = 1.0 if control.target == GREEDY else policies.target[state, action]
    if len(policies.behaviour):
        return probability / policies.behaviour[state, action]
    if keeps_chances(policies) and control.inverse_chance:
        return probability * control.inverse_chance
    return over_chance(probability, table, explorer, visits, control, state, action)


@inline
def over_chance(
    probability: float,
    table: Table,
    explorer: SoftmaxExplorer | UCBExplorer | None,
    visits: Any,
    control: Record,
    state: int,
    action: int,
) -> float:
    """`probability` divided by the chance that the explorer now gives the action."""
    update_greedy_action(table.q, table, control, state)
    if explorer is not None:
        inverse = _inverse_probability(explorer, table, visits, control, state, action)
        return probability * inverse if probability else 0.0
    q, best, epsilon = table.q, table.top_two[state].best, epsilon_in(control, visits, state)
    n_valid = signed(count_at_least(q, state, LEAST_VALID)) if control.masked else q.shape[1]
    n_best = 1 if table.greedy_action[state] >= 0 else signed(count_at_least(q, state, best))
    share = select(entry(q, state, action) >= best, 1 - epsilon, 0.0)
    return probability * (n_valid * n_best) / (epsilon * n_best + share * n_valid)
