"""A greedy sweep that skips the rows whose backups cannot be best, and gives the same bits."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import add_product, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from .model import PREFETCH_ROWS, Model, backup, prefetch_offset, rows_of
from .sweeps import GreedyArgs, SweepSummary, record, sweep_all_rows

# A state's best row so far, and the backup of the row that it had
BEST_ROW = np.dtype([("row", "u4"), ("current", "f8")], align=True)

_BLOCK, _FULL_BLOCKS = unsigned(256), 31  # a block's states stay in the cache for three passes
_HALF, _LOWER = unsigned(32), unsigned(2**32 - 1)
_RANDOM_READ = 30  # what it costs to read a row out of order, in outcomes


class RowBounds(NamedTuple):
    """No row's backup exceeds ceiling[row] + rise."""

    chain: Model  # the policy's rows, as `load_policy` leaves them
    bound: Array
    drift: float
    queue: Array  # uint64 scratch, one per row: the states and rows to read, listed to fetch ahead
    best_rows: Array  # (S,) LEADER of scratch


@kernel
def max_increase(old: Array, new: Array, size: int, unevenness: float) -> tuple[float, float]:
    """The most that a row's mean of the first `size` values can have risen, and their magnitude.

    By Cauchy-Schwarz, a row within `unevenness` of the even one sees nearly the mean change.
    `old` becomes `new`.
    """
    states, highest, scale = range(ZERO, unsigned(size)), -math.inf, 0.0
    for state in states:
        highest = max(highest, new[state] - old[state])
        scale = max(scale, abs(new[state]) + abs(old[state]))
    if unevenness < math.inf and 1e-100 < scale < 1e100:  # no square overflows, or matters if lost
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
    states: range, model: Model, args: GreedyArgs, summary: SweepSummary, bounds: RowBounds
) -> tuple[SweepSummary, int]:
    """Also return what that cost, as a number of outcomes read in order."""
    values, gamma, improved, policy, margin = args
    chain, bound, drift, queue, best_rows = bounds
    head = tail = unsigned(model.rows[states.start])
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        old_row, offset = (
            unsigned(policy[state]),
            prefetch_offset(chain, state, state + PREFETCH_ROWS),
        )
        improved[state] = current = backup(chain, state, values, gamma, offset)
        best_rows[state].row, best_rows[state].current, bound[old_row] = old_row, current, -math.inf
        for row in rows_of(model, state):
            queue[tail] = state << _HALF | row
            tail += unsigned(not bound[row] + drift < current)  # NaN, from an overflow, skips none
    cost = 0
    for k in range(head, tail):
        row, state = queue[k] & _LOWER, queue[k] >> _HALF
        best, best_row = improved[state], unsigned(best_rows[state].row)
        if not bound[row] + drift < best:
            offset = prefetch_offset(model, row, queue[min(k + PREFETCH_ROWS, tail - ONE)] & _LOWER)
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
) -> SweepSummary:
    """`greedy_sweep` without the rows that cannot be best. The others renew their ceilings.

    Where too few rows can be skipped, the next blocks of states read all of theirs.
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
