"""A greedy sweep that skips the rows whose backups cannot be best, and gives the same bits."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import add_product, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from .model import ROWS_AHEAD, Model, backup, distance, rows_of
from .sweeps import Greedy, Summary, note, sweep_all_rows

# A state's best row so far, and the backup of the row that it had
LEADER = np.dtype([("row", "u4"), ("held", "f8")], align=True)

_BLOCK, _PLAIN_BLOCKS = unsigned(256), 31  # a block's states stay in the cache for three passes
_HALF, _LOWER = unsigned(32), unsigned(2**32 - 1)
_JUMP = 30  # what it costs to read a row out of order, in outcomes


class Bounds(NamedTuple):
    """No row's backup exceeds ceiling[row] + rise."""

    chain: Model  # the policy's rows, as `follow` leaves them
    ceiling: Array
    rise: float
    queue: Array  # uint64 scratch, one per row: the states and rows to read, listed to fetch ahead
    leaders: Array  # (S,) LEADER of scratch


@kernel
def greatest_rise(old: Array, new: Array, size: int, unevenness: float) -> tuple[float, float]:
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
def _sweep_contenders(
    states: range, model: Model, sweep: Greedy, summary: Summary, bounds: Bounds
) -> tuple[Summary, int]:
    """Also return what that cost, as a number of outcomes read in order."""
    values, gamma, improved, policy, margin = sweep
    chain, ceiling, rise, queue, leaders = bounds
    head = tail = unsigned(model.rows[states.start])
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        incumbent, ahead = unsigned(policy[state]), distance(chain, state, state + ROWS_AHEAD)
        improved[state] = held = backup(chain, state, values, gamma, ahead)
        leaders[state].row, leaders[state].held, ceiling[incumbent] = incumbent, held, -math.inf
        for row in rows_of(model, state):
            queue[tail] = state << _HALF | row
            tail += unsigned(not ceiling[row] + rise < held)  # NaN, from an overflow, skips none
    cost = 0
    for k in range(head, tail):
        row, state = queue[k] & _LOWER, queue[k] >> _HALF
        best, leader = improved[state], unsigned(leaders[state].row)
        if not ceiling[row] + rise < best:
            ahead = distance(model, row, queue[min(k + ROWS_AHEAD, tail - ONE)] & _LOWER)
            value = backup(model, row, values, gamma, ahead)
            ceiling[row], improved[state] = value - rise, max(best, value)
            leads = (value > best) | ((value == best) & (row < leader))
            leaders[state].row = select(leads, row, leader)
            cost += signed(model.stop[row] - model.start[row]) + _JUMP
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        best, held, incumbent = improved[state], leaders[state].held, policy[state]
        ceiling[incumbent] = held - rise
        policy[state] = select(best - held > margin, leaders[state].row, incumbent)
        summary = note(summary, values[state], best, policy[state] != incumbent)
    return summary, cost


@kernel
def skipping_sweep(
    begin: int, end: int, model: Model, sweep: Greedy, bounds: Bounds, row_length: float
) -> Summary:
    """`greedy_sweep` without the rows that cannot be best. The others renew their ceilings.

    Where too few rows can be skipped, the next blocks of states read all of theirs.
    """
    summary, plain = (math.inf, -math.inf, 0.0, 0), 0
    for first in range(unsigned(begin), unsigned(end), _BLOCK):
        states = range(first, min(first + _BLOCK, unsigned(end)))
        if plain:
            summary = sweep_all_rows(states, model, sweep, summary, bounds.ceiling, bounds.rise)
            plain -= 1
        else:
            summary, cost = _sweep_contenders(states, model, sweep, summary, bounds)
            if cost > row_length * (model.rows[states.stop] - model.rows[first]):
                plain = _PLAIN_BLOCKS
    return summary
