"""The upper-confidence-bound policy: the best of q(s, a) + c·√(ln n(s) / n(s, a)). Eq. 2.10.

An action that was never taken in the state comes first. Ties are broken at random.
"""

import math
from typing import NamedTuple

from ..compiler import simd
from ..compiler.jit import ZERO, Array, Record, inline
from ..compiler.simd import LANES
from .values.rows import row_maximum
from .values.table import Table, choose_from_row
from .values.views import UpperBounds, row_lanes


class UCBExplorer(NamedTuple):
    c: float


@inline
def _bounds(ucb: UCBExplorer, table: Table, visits: Array, state: int) -> UpperBounds:
    scale = ucb.c * math.sqrt(math.log(max(visits[state, -1], 1)))
    return UpperBounds(table.q, visits, scale, table.q.shape)


def draw(
    ucb: UCBExplorer, table: Table, visits: Array, control: Record, state: int, bits: int
) -> int:
    return choose_from_row(_bounds(ucb, table, visits, state), state, ZERO, bits)


def expectation(
    ucb: UCBExplorer, table: Table, visits: Array, control: Record, state: int
) -> float:
    """The mean value of the actions whose bound is the greatest."""
    bounds, total, count = _bounds(ucb, table, visits, state), simd.zeros(), simd.zeros()
    best, ones = row_maximum(bounds, state), simd.shift(simd.zeros(), 1.0)
    for column in range(0, table.q.shape[1], LANES):
        tied = simd.at_least(row_lanes(bounds, state, column, -math.inf), best)
        total = simd.add(total, simd.where(tied, row_lanes(table.q, state, column, 0.0), 0.0))
        count = simd.add(count, simd.where(tied, ones, 0.0))
    return simd.total(total) / simd.total(count)
