"""What one transition says about the value of its state and action.

Every method's return obeys G = base + factor·G′, where G′ is the next step's return, or at the
horizon `bootstrap`. Equations are those of Sutton and Barto, second edition.
"""

from typing import NamedTuple

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, Record, inline
from .control import GREEDY, RESAMPLED, STATE
from .policy import Policies, draw_action, epsilon_in, importance, is_greedy
from .rules import epsilon_mixture, policy_value, uniform_value
from .values.table import Table, update_greedy_action, valid_mean
from .values.views import entry


class Transition(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    alpha: float
    gamma: float  # this step's own discount


class Backup(NamedTuple):
    state: int
    column: int  # the action, or 0 for state values
    base: float
    factor: float
    bootstrap: float
    target: float  # base + factor·bootstrap, which traces would else wait longer for
    ratio: float  # this step's part in a Monte Carlo return's importance
    alpha: float


@inline
def _state_value(
    table: Table, policies: Policies, visits: Array, control: Record, state: int
) -> float:
    """The value of a state under the target policy, without regard to the action taken there."""
    if control.target == RESAMPLED:
        return entry(table.q, state, draw_action(table, policies, visits, control, state))
    if len(policies.target):
        return policy_value(table.q, state, policies.target, state)
    update_greedy_action(table.q, table, control, state)
    best = table.top_two[state].best
    if control.target == GREEDY:
        return best
    mean = valid_mean(table.q, state) if control.masked else uniform_value(table.q, state, None)
    return epsilon_mixture(best, mean, epsilon_in(control, visits, state))


@inline
def _state_step(
    table: Table, policies: Policies, visits: Array, control: Record, seen: Transition
) -> Backup:
    factor, value = 0.0, 0.0
    if not unlikely(seen.terminated):
        factor, value = seen.gamma, entry(table.q, seen.next_state, ZERO)
    base, ratio = seen.reward, 1.0
    if control.importance_sampling:
        state, action = seen.state, seen.action
        ratio = policies.target[state, action] / policies.behaviour[state, action]
        if control.control_variate:  # eq. 7.13
            base = ratio * base + (1 - ratio) * entry(table.q, state, ZERO)
            factor, ratio = ratio * factor, 1.0
    return Backup(seen.state, ZERO, base, factor, value, base + factor * value, ratio, seen.alpha)


@inline
def td_target(
    table: Table,
    policies: Policies,
    visits: Array,
    control: Record,
    seen: Transition,
    next_action: int,
    has_next_action: bool,
) -> Backup:
    """A transition's step. `next_action` is read only if `has_next_action`."""
    if control.target == STATE:
        return _state_step(table, policies, visits, control, seen)
    base, factor, value, ratio, state = seen.reward, seen.gamma, 0.0, 1.0, seen.next_state
    if unlikely(seen.terminated):
        return Backup(seen.state, seen.action, base, 0.0, value, base, ratio, seen.alpha)
    if not has_next_action or control.control_variate or control.target == GREEDY:
        value = _state_value(table, policies, visits, control, state)
    else:
        value = entry(table.q, state, next_action)
    target = base + factor * value
    if has_next_action and control.importance_sampling:
        ratio = importance(table, policies, visits, control, state, next_action)
    if has_next_action and control.control_variate:
        taken = entry(table.q, state, next_action)
        if control.target != GREEDY:  # by the ratio, eq. 7.14, or by tree backup, eq. 7.16
            tree = control.off_policy and not control.importance_sampling
            factor *= policies.target[state, next_action] if tree else ratio
            base, value, ratio = target - factor * taken, taken, 1.0
        elif unlikely(not is_greedy(table, state, next_action)):  # Watkins's cut
            base, factor, value = target, 0.0, taken
        else:
            value, target = taken, base + factor * taken
    return Backup(seen.state, seen.action, base, factor, value, target, ratio, seen.alpha)
