"""Pick the rules of `targets.py` that a learner's control names, and apply them to a transition."""

from typing import Any, NamedTuple

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, Record, inline
from . import targets
from .bootstrap import Bootstrap, bootstrap_value
from .control import GREEDY, RESAMPLED, SAMPLED, STATE, TREE_BACKUP, UNCORRECTED, WATKINS
from .policy import Policies, draw_action, epsilon_in, explorer_value, importance_ratio, is_greedy
from .rules import Target, value_of
from .values.rows import row_mean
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
    """What one transition says about one value. The credit decides when that is learnt."""

    state: int
    column: int  # the action, or 0 for state values
    target: Target
    value: float  # that of `target`, without the terms of a correction that cancel
    ratio: float  # this step's importance ratio, or 1 if `target` has used it
    alpha: float


@inline
def _one_step_target(
    table: Table,
    policies: Policies,
    explorer: Any,
    bootstrap: Bootstrap | None,
    visits: Array,
    control: Record,
    seen: Transition,
) -> Target:
    """The target of a method that does not bootstrap from the action taken next."""
    q, reward, gamma, state = table.q, seen.reward, seen.gamma, seen.next_state
    if bootstrap is not None:
        return Target(reward, gamma, bootstrap_value(bootstrap, q, control, state))
    if control.target == RESAMPLED:
        action = draw_action(table, policies, visits, control, state)
        return targets.sarsa(q, reward, gamma, state, action)
    if len(policies.target):
        return targets.expected_sarsa(q, reward, gamma, state, policies.target, state)
    update_greedy_action(q, table, control, state)
    if control.target == GREEDY:
        return targets.q_learning(table, reward, gamma, state)
    if explorer is not None:
        return Target(reward, gamma, explorer_value(explorer, table, visits, control, state))
    epsilon = epsilon_in(control, visits, state)
    mean = valid_mean(q, state) if control.masked else row_mean(q, state, None)
    return targets.epsilon_greedy_expected_sarsa(table, reward, gamma, state, epsilon, mean)


@inline
def back_up(
    table: Table,
    policies: Policies,
    visits: Array,
    control: Record,
    state: int,
    seen: Transition,
    next_action: int,
    has_next_action: bool,
) -> Backup:
    """`seen` has rows of the table in place of states. `state` is the store's own number."""
    q, row, next_row, explorer = table.q, seen.state, seen.next_state, policies.explorer
    target, ratio = Target(seen.reward, 0.0, 0.0), 1.0
    if control.target == STATE:
        if not unlikely(seen.terminated):
            target = targets.td(q, seen.reward, seen.gamma, next_row)
        if control.importance_sampling:
            ratio = policies.target[row, seen.action] / policies.behaviour[row, seen.action]
            if control.correction != UNCORRECTED:
                target = targets.td_control_variate(target, ratio, entry(q, row, ZERO))
                ratio = 1.0
        return Backup(state, ZERO, target, value_of(target), ratio, seen.alpha)
    if unlikely(seen.terminated):
        return Backup(state, seen.action, target, seen.reward, ratio, seen.alpha)
    if control.target == SAMPLED:
        target = targets.sarsa(q, seen.reward, seen.gamma, next_row, next_action)
        return Backup(state, seen.action, target, value_of(target), ratio, seen.alpha)

    if has_next_action and control.correction == UNCORRECTED and control.target != GREEDY:
        # This is off-policy Monte Carlo, which takes an expectation only after a truncation.
        target = targets.sarsa(q, seen.reward, seen.gamma, next_row, next_action)
    else:
        target = _one_step_target(
            table, policies, explorer, policies.bootstrap, visits, control, seen
        )
    value = value_of(target)
    if has_next_action and control.importance_sampling:
        ratio = importance_ratio(table, policies, explorer, visits, control, next_row, next_action)
    if has_next_action and control.correction != UNCORRECTED:
        taken = entry(q, next_row, next_action)
        if control.correction == WATKINS:
            target = targets.watkins(target, is_greedy(table, next_row, next_action), taken)
            value = value_of(target)
        elif control.correction == TREE_BACKUP:
            target = targets.tree_backup(target, policies.target[next_row, next_action], taken)
        else:
            target = targets.sarsa_control_variate(target, ratio, taken)
            ratio = 1.0
    return Backup(state, seen.action, target, value, ratio, seen.alpha)
