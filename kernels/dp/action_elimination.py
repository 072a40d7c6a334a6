"""Action elimination: a greedy sweep that does not read the rows that provably cannot be best.

It gives the same bits as the full sweep.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import add_product, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from .model import ROWS_AHEAD, Model, backup, prefetch_offset, rows_of
from .sweeps import GreedyArgs, Summary, record, sweep_all_rows

BEST_ROW = np.dtype([("row", "u4"), ("current", "f8")], align=True)

_BLOCK, _FULL_BLOCKS = unsigned(256), 31  # a block of states stays in the cache for three passes
_HALF, _LOWER = unsigned(32), unsigned(2**32 - 1)
_RANDOM_READ = 30  # the extra cost of reading a row out of order, in outcomes


class RowBounds(NamedTuple):
    """Upper bounds on the backups: no row's backup exceeds bound[row] + drift.

    Attributes
    ----------
    chain : Model
        The current policy's rows, from `load_policy`.
    bound : float64
        Each row's last computed backup, minus the drift at that time.
    drift : float
        The most that any backup can have increased since the start of the solve.
    queue : uint64
        Scratch with an entry per row. It lists the (state, row) pairs to be read, in the upper and
        lower 32 bits, so that they can be prefetched.
    best_rows : (S,) BEST_ROW
        Scratch for each state's best `row` so far, and the backup of its `current` row.
    """

    chain: Model
    bound: Array
    drift: float
    queue: Array
    best_rows: Array


@kernel
def max_increase(old: Array, new: Array, size: int, unevenness: float) -> tuple[float, float]:
    """Bound how much any row's expectation of the first `size` values grew from `old` to `new`.

    The largest change of a value is always a bound. If every row is within `unevenness` of the
    uniform distribution in the 2-norm, Cauchy-Schwarz gives another: the mean change, plus
    `unevenness` times the norm of the deviations from it.

    Return the bound and the magnitude of the values, and copy `new` into `old`.
    """
    states, highest, scale = range(ZERO, unsigned(size)), -math.inf, 0.0
    for state in states:
        highest = max(highest, new[state] - old[state])
        scale = max(scale, abs(new[state]) + abs(old[state]))
    if unevenness < math.inf and 1e-100 < scale < 1e100:  # the squares stay in range
        mean = squares = 0.0
        for state in states:
            mean = add_product(mean, new[state] - old[state], 1 / size)
        for state in states:
            deviation = new[state] - old[state] - mean
            squares = add_product(squares, deviation, deviation)
        highest = min(highest, mean + unevenness * math.sqrt(squares))
    for state in states:
        old[state] = new[state]
    return highest, scale


@inline
def _sweep_candidates(
    states: range, model: Model, args: GreedyArgs, summary: Summary, bounds: RowBounds
) -> tuple[Summary, int]:
    """Sweep a block of states, and also return the cost as a number of sequential outcome reads.

    The first pass backs up each state's current row, and queues the rows whose bounds reach that
    value. The second backs up the queued rows. The third updates the policy.
    """
    values, gamma, improved, policy, margin = args
    chain, bound, drift, queue, best_rows = bounds
    head = tail = unsigned(model.rows[states.start])
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        old_row = unsigned(policy[state])
        offset = prefetch_offset(chain, state, state + ROWS_AHEAD)
        improved[state] = current = backup(chain, state, values, gamma, offset)
        best_rows[state].row, best_rows[state].current, bound[old_row] = old_row, current, -math.inf
        for row in rows_of(model, state):
            queue[tail] = state << _HALF | row
            tail += unsigned(not bound[row] + drift < current)  # a NaN bound keeps the row
    cost = 0
    for k in range(head, tail):
        row, state = queue[k] & _LOWER, queue[k] >> _HALF
        best, best_row = improved[state], unsigned(best_rows[state].row)
        if not bound[row] + drift < best:
            offset = prefetch_offset(model, row, queue[min(k + ROWS_AHEAD, tail - ONE)] & _LOWER)
            value = backup(model, row, values, gamma, offset)
            bound[row], improved[state] = value - drift, max(best, value)
            is_best = (value > best) | ((value == best) & (row < best_row))
            best_rows[state].row = select(is_best, row, best_row)
            cost += signed(model.stop[row] - model.start[row]) + _RANDOM_READ
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        best, current, old_row = improved[state], best_rows[state].current, policy[state]
        bound[old_row] = current - drift
        policy[state] = select(best - current > margin, best_rows[state].row, old_row)
        summary = record(summary, values[state], best, policy[state] != old_row)
    return summary, cost


@kernel
def eliminating_sweep(
    begin: int, end: int, model: Model, args: GreedyArgs, bounds: RowBounds, row_length: float
) -> Summary:
    """`greedy_sweep` with action elimination. Each row that is read gets a new bound.

    If a block of states costs more than reading all its rows of mean length `row_length` would,
    the next `_FULL_BLOCKS` blocks are swept in full.
    """
    summary, full_blocks = (math.inf, -math.inf, 0.0, 0), 0
    for first in range(unsigned(begin), unsigned(end), _BLOCK):
        states = range(first, min(first + _BLOCK, unsigned(end)))
        if full_blocks:
            summary = sweep_all_rows(states, model, args, summary, bounds.bound, bounds.drift)
            full_blocks -= 1
        else:
            summary, cost = _sweep_candidates(states, model, args, summary, bounds)
            if cost > row_length * (model.rows[states.stop] - model.rows[first]):
                full_blocks = _FULL_BLOCKS
    return summary
