"""The one-step update, and the values of a next state that its variants bootstrap from."""

import math

from . import lanes
from .intrinsics import select, unlikely
from .jit import ZERO, Array, double, inline, unsigned
from .lanes import LANES


@inline
def td_step(estimate: float, reward: float, next_value: float, alpha: float, gamma: float) -> float:
    """estimate + α·(reward + γ·next_value − estimate): Sutton and Barto, eq. 6.2, 6.7 to 6.9.

    `next_value` is 0 after termination.
    """
    return estimate + alpha * (reward + gamma * next_value - estimate)


@inline
def greedy_value(q: Array, state: int, valid: Array | None) -> float:
    """max_a q[state, a] over the valid actions; NaN if one of them is."""
    if valid is not None:
        best = -math.inf
        for action in range(ZERO, unsigned(q.shape[1])):
            value = select(valid[state, action], double(q[state, action]), -math.inf)
            best = value if math.isnan(value) else max(best, value)
        return best
    if q.shape[1] == 2:  # too few for lanes to pay
        first, second = double(q[state, 0]), double(q[state, 1])
        return math.nan if unlikely(math.isnan(first + second)) else max(first, second)
    running = lanes.load(q, state, 0, -math.inf)
    column = LANES
    while column < q.shape[1]:
        running = lanes.maximum(running, lanes.load(q, state, column, -math.inf))
        column += LANES
    return math.nan if unlikely(lanes.any_nan(running)) else lanes.greatest(running)


@inline
def uniform_value(q: Array, state: int, valid: Array | None) -> float:
    """The mean of q[state, a] over the valid actions."""
    if valid is not None:
        total, count = 0.0, 0
        for action in range(ZERO, unsigned(q.shape[1])):
            total += select(valid[state, action], double(q[state, action]), 0.0)
            count += valid[state, action]
        return total / count
    running = lanes.load(q, state, 0, 0.0)
    column = LANES
    while column < q.shape[1]:
        running = lanes.add(running, lanes.load(q, state, column, 0.0))
        column += LANES
    return lanes.total(running) / q.shape[1]


@inline
def epsilon_greedy_value(q: Array, state: int, epsilon: float, valid: Array | None) -> float:
    """The expectation of q[state, a] under the ε-greedy policy, however it breaks ties."""
    greedy = greedy_value(q, state, valid)
    if epsilon == 0:
        return greedy
    return (1 - epsilon) * greedy + epsilon * uniform_value(q, state, valid)


@inline
def policy_value(q: Array, state: int, policy: Array) -> float:
    """Σ_a policy[state, a]·q[state, a]. An action that is never taken may be worth −inf."""
    total = 0.0
    for action in range(ZERO, unsigned(q.shape[1])):
        weight = double(policy[state, action])
        total += select(weight > 0, weight * q[state, action], 0.0)
    return total
