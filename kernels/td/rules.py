"""The one-step update, the λ-return, and the values of a next state to bootstrap from."""

import math
from typing import Any

from ..compiler import simd
from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, double, inline, unsigned
from ..compiler.simd import LANES
from .values.views import Values, row_lanes, valid_only


@inline
def td_error(estimate: float, reward: float, next_value: float, gamma: float) -> float:
    return reward + gamma * next_value - estimate


@inline
def td_step(estimate: float, reward: float, next_value: float, alpha: float, gamma: float) -> float:
    """estimate + α·(reward + γ·next_value − estimate): Sutton and Barto, eq. 6.2, 6.7 to 6.9.

    `next_value` is 0 after termination.
    """
    return estimate + alpha * td_error(estimate, reward, next_value, gamma)


@inline
def lambda_return(
    reward: float, gamma: float, next_value: float, later: float, lam: float
) -> float:
    """A step's λ-return, from the `later` one of the next step: eq. 12.18."""
    return reward + gamma * (1 - lam) * next_value + gamma * lam * later


@inline
def row_maximum(q: Values, state: int) -> float:
    """max_a q[state, a]; NaN if one of them is."""
    running = row_lanes(q, state, 0, -math.inf)
    column = LANES
    while column < q.shape[1]:
        running = simd.maximum(running, row_lanes(q, state, column, -math.inf))
        column += LANES
    return math.nan if unlikely(simd.any_nan(running)) else simd.greatest(running)


@inline
def _row_sum(q: Values, state: int) -> float:
    running = row_lanes(q, state, 0, 0.0)
    column = LANES
    while column < q.shape[1]:
        running = simd.add(running, row_lanes(q, state, column, 0.0))
        column += LANES
    return simd.total(running)


@inline
def greedy_value(q: Array, state: int, valid: Array | None) -> float:
    """max_a q[state, a] over the valid actions; NaN if one of them is."""
    if valid is not None:
        return row_maximum(valid_only(q, valid, state), state)
    if q.shape[1] == 2:  # too few for lanes to pay
        first, second = double(q[state, 0]), double(q[state, 1])
        return math.nan if unlikely(math.isnan(first + second)) else max(first, second)
    return row_maximum(q, state)


@inline
def uniform_value(q: Any, state: int, valid: Array | None) -> float:
    """The mean of q[state, a] over the valid actions."""
    if valid is not None:
        count = 0
        for action in range(ZERO, unsigned(q.shape[1])):
            count += valid[state, action]
        return _row_sum(valid_only(q, valid, state), state) / count
    return _row_sum(q, state) * (1 / q.shape[1])


@inline
def epsilon_mixture(greedy: float, uniform: float, epsilon: float) -> float:
    return (1 - epsilon) * greedy + epsilon * uniform


@inline
def epsilon_greedy_value(q: Array, state: int, epsilon: float, valid: Array | None) -> float:
    """The expectation of q[state, a] under the ε-greedy policy, however it breaks ties."""
    greedy = greedy_value(q, state, valid)
    if epsilon == 0:
        return greedy
    return epsilon_mixture(greedy, uniform_value(q, state, valid), epsilon)


@inline
def policy_value(q: Values, state: int, policy: Array, row: int) -> float:
    """Σ_a policy[row, a]·q[state, a]. An action that is never taken may be worth −inf."""
    running = simd.weigh(simd.load(policy, row, 0, 0.0), row_lanes(q, state, 0, 0.0))
    column = LANES
    while column < q.shape[1]:
        weights = simd.load(policy, row, column, 0.0)
        running = simd.add(running, simd.weigh(weights, row_lanes(q, state, column, 0.0)))
        column += LANES
    return simd.total(running)
