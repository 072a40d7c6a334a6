"""The softmax (Boltzmann) policy: π(a | s) ∝ exp(q(s, a) / temperature).

The row's maximum is subtracted first, so every weight is from 0 to 1 and their sum is at least 1.
Each call needs that maximum to be current in the table's cache.
"""

import math
import sys
from typing import NamedTuple

from ..compiler import simd
from ..compiler.intrinsics import trailing_zeros, unlikely
from ..compiler.jit import Array, Record, inline, signed, unsigned
from ..compiler.simd import LANES
from ..numerics.schedules import scheduled_value
from .values.table import Table, first_best
from .values.views import Values, entry, row_lanes

_TINY = sys.float_info.min


class SoftmaxExplorer(NamedTuple):
    temperature: Array  # (1,) SCHEDULE


@inline
def _sharpness(softmax: SoftmaxExplorer, visits: Array, control: Record, state: int) -> float:
    """1 / temperature. It stays finite at a temperature of 0, where the policy is greedy."""
    visit = visits[state, -1] + 1 if len(visits) else 0
    return 1 / max(scheduled_value(softmax.temperature[0], control.steps, visit), _TINY)


@inline
def _weights(q: Values, state: int, column: int, best: float, sharpness: float) -> object:
    gaps = simd.shift(row_lanes(q, state, column, -math.inf), -best)
    return simd.exp_of_negative(simd.multiply(gaps, sharpness))


@inline
def _first_and_total(q: Values, state: int, best: float, sharpness: float) -> tuple[object, float]:
    """The first eight weights, and the sum of all."""
    first = running = _weights(q, state, 0, best, sharpness)
    column = LANES
    while unlikely(column < q.shape[1]):
        running = simd.add(running, _weights(q, state, column, best, sharpness))
        column += LANES
    return first, simd.total(running)


def draw(
    softmax: SoftmaxExplorer, table: Table, visits: Array, control: Record, state: int, bits: int
) -> int:
    """The first action at which the running sum of the weights reaches a uniform share of it."""
    q, best = table.q, table.top_two[state].best
    sharpness = _sharpness(softmax, visits, control, state)
    weights, total = _first_and_total(q, state, best, sharpness)
    left, column = signed(bits >> unsigned(11)) * 2.0**-53 * total, 0
    while True:
        found = simd.at_least(simd.running_sums(weights), left) & simd.at_least(weights, _TINY)
        if not unlikely(found == 0):
            return unsigned(column) + trailing_zeros(found)
        left, column = left - simd.total(weights), column + LANES
        if column >= q.shape[1]:  # Only rounding is left over.
            return first_best(q, state)
        weights = _weights(q, state, column, best, sharpness)


def expectation(
    softmax: SoftmaxExplorer, table: Table, visits: Array, control: Record, state: int
) -> float:
    """Σ_a π(a | state)·q(state, a)."""
    q, best = table.q, table.top_two[state].best
    sharpness = _sharpness(softmax, visits, control, state)
    total, weighted, column = simd.zeros(), simd.zeros(), 0
    while column < q.shape[1]:
        weights = _weights(q, state, column, best, sharpness)
        total = simd.add(total, weights)
        weighted = simd.add(weighted, simd.weigh(weights, row_lanes(q, state, column, 0.0)))
        column += LANES
    return simd.total(weighted) / simd.total(total)


def inverse_probability(
    softmax: SoftmaxExplorer, table: Table, visits: Array, control: Record, state: int, action: int
) -> float:
    """1 / π(action | state)."""
    q, best = table.q, table.top_two[state].best
    sharpness = _sharpness(softmax, visits, control, state)
    total = _first_and_total(q, state, best, sharpness)[1]
    return total * math.exp((best - entry(q, state, action)) * sharpness)
