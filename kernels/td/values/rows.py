"""The maximum, the mean and the expectation of one state's action values."""

import math
from typing import Any

from ...compiler import simd
from ...compiler.intrinsics import unlikely
from ...compiler.jit import ZERO, Array, inline, unsigned
from ...compiler.simd import LANES
from .views import Values, row_lanes, valid_only


@inline
def row_maximum(q: Values, state: int) -> float:
    """max_a q[state, a], or NaN if one of them is."""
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
def row_mean(q: Any, state: int, valid: Array | None) -> float:
    """The mean of q[state, a] over the valid actions."""
    if valid is not None:
        count = 0
        for action in range(ZERO, unsigned(q.shape[1])):
            count += valid[state, action]
        return _row_sum(valid_only(q, valid, state), state) / count
    return _row_sum(q, state) * (1 / q.shape[1])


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
