"""One-step updates over recorded transitions, on the caller's table.

A separate pass to check the input would read it twice, and reading is most of the work. So the
loop checks each row as it comes, logs what it overwrites, and rolls back at the first fault. On a
small table even that log costs more than a copy of the table, so the caller may do without it.
"""

import math

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ONE, ZERO, Array, double, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch_far
from ..td.rules import epsilon_greedy_value, greedy_value, policy_value, td_step

NO_FAULT = -1

# Prefetching costs a fifth of the speed on a table that stays in the second-level cache.
CACHED_BYTES = 1 << 20
_LOOK_AHEAD = unsigned(64)  # twice as fast as 16 on a 128 MB table


@inline
def _action(actions: Array | None, row: int) -> int:
    """State values are a table with one action."""
    if actions is not None:
        return unsigned(signed(actions[row]))
    return ZERO


@inline
def _next_value(
    q: Array,
    state: int,
    row: int,
    actions: Array | None,
    next_actions: Array | None,
    policy: Array | None,
    by_row: bool,
    epsilon: float | None,
    valid: Array | None,
) -> float:
    """What the target bootstraps from, or NaN if an index is out of range."""
    if unlikely(state >= unsigned(q.shape[0])):
        return math.nan
    if actions is None:
        return q[state, 0]
    if next_actions is not None:
        action = _action(next_actions, row)
        return math.nan if unlikely(action >= unsigned(q.shape[1])) else q[state, action]
    if policy is not None:
        return policy_value(q, state, policy, row if by_row else state)
    if epsilon is not None:
        return epsilon_greedy_value(q, state, epsilon, valid)
    return greedy_value(q, state, valid)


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
) -> int:
    """Update q row by row. Return NO_FAULT, or the first faulty row with q as it was.

    Numba compiles one loop per pattern of None, which picks the target: TD(0) without `actions`,
    SARSA with `next_actions`, Expected SARSA with `policy` or `epsilon`, else Q-learning.
    `policy` has a row for each state, or if `by_row` for each transition's next state.
    `undo` is scratch space of q's dtype, one entry per row. Without it, which suits only a table
    that stays in the cache, nothing is rolled back, and values that are not finite are written.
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
        next_value = 0.0
        if not unlikely(terminated[row]):
            next_state = unsigned(signed(next_states[row]))
            next_value = _next_value(
                q, next_state, row, actions, next_actions, policy, by_row, epsilon, valid
            )
        estimate = q[state, action]
        updated = q.dtype.type(td_step(estimate, rewards[row], next_value, alpha, gamma))
        if undo is not None:
            if not math.isfinite(updated):  # any NaN or infinity that was read ends up here
                break
            undo[row] = estimate
        q[state, action] = updated
        row += ONE

    if row == n_rows:
        return NO_FAULT
    if undo is not None:
        for earlier in range(signed(row) - 1, -1, -1):
            q[states[earlier], _action(actions, earlier)] = undo[earlier]
    return signed(row)
