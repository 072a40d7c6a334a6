"""One-step updates over recorded transitions, on the caller's table.

A separate pass to check the input would read it twice, and reading is most of the work. So the
loop checks each row as it comes, logs what it overwrites, and rolls back at the first fault. On a
small table even that log costs more than a copy of the table, so the caller may do without it.
"""

import math
from types import NoneType
from typing import Any, NamedTuple

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ONE, ZERO, Array, by_class, double, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch_far
from ..td import targets
from ..td.rules import Target, td_step
from ..td.values.rows import row_mean
from ..td.values.table import Table, set_value
from ..td.values.views import valid_only

NO_FAULT = -1
Outcome = tuple[float, float, int]  # the reward, the discount and the next state

# Prefetching costs a fifth of the speed on a table that stays in the second-level cache.
CACHED_BYTES = 1 << 20
_LOOK_AHEAD = unsigned(64)  # twice as fast as 16 on a 128 MB table


class Maxima(NamedTuple):
    """A table that caches each row's maximum, as a learner's does."""

    table: Table
    control: Array  # (1,) CONTROL


@inline
def _action(actions: Array | None, row: int) -> int:
    """State values are a table with one action."""
    if actions is not None:
        return unsigned(signed(actions[row]))
    return ZERO


def _sarsa_target(next_actions: Array, q: Array, outcome: Outcome, row: int, *_: Any) -> Target:
    reward, gamma, state = outcome
    action = _action(next_actions, row)
    if unlikely(action >= unsigned(q.shape[1])):
        return Target(reward, gamma, math.nan)  # which the loop reports
    return targets.sarsa(q, reward, gamma, state, action)


def _policy_target(
    next_actions: None,
    q: Array,
    outcome: Outcome,
    row: int,
    policy: Array | None,
    by_row: bool,
    epsilon: float | None,
    valid: Array | None,
) -> Target:
    reward, gamma, state = outcome
    if policy is not None:
        return targets.expected_sarsa(q, reward, gamma, state, policy, row if by_row else state)
    if epsilon is not None:
        mean = row_mean(q, state, valid) if epsilon else 0.0  # it may be −inf
        if valid is not None:
            masked = valid_only(q, valid, state)
            return targets.epsilon_greedy_expected_sarsa(masked, *outcome, epsilon, mean)
        return targets.epsilon_greedy_expected_sarsa(q, *outcome, epsilon, mean)
    if valid is not None:
        return targets.q_learning(valid_only(q, valid, state), *outcome)
    return targets.q_learning(q, *outcome)


_action_target = by_class({NoneType: _policy_target, object: _sarsa_target})

# (actions, next_actions, q, outcome, ...). Picking by class spares compiling the other targets.
_target = by_class(
    {
        NoneType: lambda actions, next_actions, v, outcome, *_: targets.td(v, *outcome),
        object: lambda actions, *args: _action_target(*args),
    }
)


@kernel
def apply_transitions(
    q: Array,
    states: Array,
    actions: Array | None,
    rewards: Array,
    next_states: Array,
    next_actions: Array | None,
    terminated: Array,
    alpha: float,
    gamma: float,
    gammas: Array | None,
    policy: Array | None,
    by_row: bool,
    epsilon: float | None,
    valid: Array | None,
    undo: Array | None,
    maxima: Maxima | None,
) -> int:
    """Update q row by row. Return NO_FAULT, or the first faulty row with q as it was.

    Numba compiles one loop per pattern of None, which picks the target: TD(0) without `actions`,
    SARSA with `next_actions`, Expected SARSA with `policy` or `epsilon`, else Q-learning.
    `policy` has a row for each state, or if `by_row` for each transition's next state.
    `undo` is scratch space of q's dtype, one entry per row. Without it, which suits only a table
    that stays in the cache, nothing is rolled back, and values that are not finite are written.
    `maxima` wraps q, for Q-learning without `valid`.
    """
    n_rows, n_states, n_actions = unsigned(len(states)), unsigned(len(q)), unsigned(q.shape[1])
    exceeds_cache = q.size * q.itemsize > CACHED_BYTES
    prefetch_until = n_rows - _LOOK_AHEAD if exceeds_cache and n_rows > _LOOK_AHEAD else ZERO
    row = ZERO
    while row < n_rows:
        if undo is not None and row < prefetch_until:
            ahead = row + _LOOK_AHEAD
            prefetch_far(q, (states[ahead], _action(actions, ahead)))
            prefetch_far(q, (next_states[ahead], _action(next_actions, ahead)))
            if actions is not None and next_actions is None:
                prefetch_far(q, (next_states[ahead], n_actions - ONE))  # a row can span two lines
            if valid is not None:
                prefetch_far(valid, (states[ahead], _action(actions, ahead)))
                prefetch_far(valid, (next_states[ahead], ZERO))
            if policy is not None and not by_row:
                prefetch_far(policy, (next_states[ahead], ZERO))
                prefetch_far(policy, (next_states[ahead], n_actions - ONE))

        state, action = unsigned(signed(states[row])), _action(actions, row)
        if unlikely(state >= n_states) or (actions is not None and unlikely(action >= n_actions)):
            break
        if valid is not None and not valid[state, action]:
            break
        if gammas is not None:
            gamma = double(gammas[row])
            if not 0 <= gamma <= 1:
                break
        reward = double(rewards[row])
        target = Target(reward, gamma, 0.0)
        if not unlikely(terminated[row]):
            outcome = reward, gamma, unsigned(signed(next_states[row]))
            if unlikely(outcome[2] >= n_states):
                break
            if maxima is not None:
                target = targets.q_learning(maxima.table, *outcome)
            else:
                options = policy, by_row, epsilon, valid
                target = _target(actions, next_actions, q, outcome, row, *options)
        estimate = q[state, action]
        updated = q.dtype.type(td_step(estimate, target, alpha))
        # Any NaN or infinity that was read ends up in `updated`.
        if (undo is not None or maxima is not None) and unlikely(not math.isfinite(updated)):
            break
        if undo is not None:
            undo[row] = estimate
        if maxima is not None:
            set_value(maxima.table, maxima.control[0], True, state, action, double(updated))
        else:
            q[state, action] = updated
        row += ONE

    if row == n_rows:
        return NO_FAULT
    if undo is not None:
        for earlier in range(signed(row) - 1, -1, -1):
            q[states[earlier], _action(actions, earlier)] = undo[earlier]
    return signed(row)
