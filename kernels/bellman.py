"""Bellman backups. `values` always has 2·S entries, the upper half zero: see `Outcomes`."""

import math

from .jit import ONE, ZERO, Array, inline, kernel, unsigned
from .outcomes import Outcomes


@inline
def _action_value(model: Outcomes, values: Array, gamma: float, state: int, action: int) -> float:
    row = state * unsigned(model.reward.shape[1]) + action
    expected = 0.0
    for outcome in range(unsigned(model.first[row]), unsigned(model.first[row + ONE])):
        expected += model.probability[outcome] * values[model.successor[outcome]]
    return model.reward[state, action] + gamma * expected


@kernel
def action_values(model: Outcomes, values: Array, gamma: float, q: Array) -> None:
    """q[s, a] = r(s, a) + γ·Σ p(s′ | s, a)·values[s′]."""
    for state in range(ZERO, unsigned(q.shape[0])):
        for action in range(ZERO, unsigned(q.shape[1])):
            q[state, action] = _action_value(model, values, gamma, state, action)


@kernel
def optimal_sweep(
    model: Outcomes, values: Array, gamma: float, improved: Array
) -> tuple[float, float, float]:
    """improved[s] = max_a q[s, a] for each state that is not terminal.

    Return the least and the greatest change, and the greatest magnitude read or written.
    """
    low, high, scale = math.inf, -math.inf, 0.0
    for state in range(ZERO, unsigned(model.reward.shape[0])):
        if not model.terminal[state]:
            best = -math.inf
            for action in range(ZERO, unsigned(model.reward.shape[1])):
                best = max(best, _action_value(model, values, gamma, state, action))
            improved[state] = best
            low, high = min(low, best - values[state]), max(high, best - values[state])
            scale = max(scale, abs(best), abs(values[state]))
    return low, high, scale
