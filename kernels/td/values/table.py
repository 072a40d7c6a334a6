"""A learner's table of action values, which caches each state's maximum and greedy action.

So a step needs one load to know its greedy action, whatever the number of actions. A row is
searched again only when an update may have changed which actions are best.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ...compiler import simd
from ...compiler.intrinsics import count_ones, select, trailing_zeros, unlikely
from ...compiler.jit import (
    ONE,
    ZERO,
    Array,
    Record,
    by_class,
    double,
    inline,
    kernel,
    outline,
    signed,
    unsigned,
)
from ...compiler.prefetch import prefetch_far
from ...compiler.simd import LANES, WORD_BITS
from ..rules import Target, td_step
from .rows import row_maximum
from .views import Values, entry, row_lanes

# `runner_up` is an upper bound on the values of all other actions. It equals `best` in a tie.
TOP_TWO = np.dtype([("best", "f8"), ("runner_up", "f8")])

LEAST_VALID = -sys.float_info.max
_WIDE_TIE = -(1 << LANES)

# For each set of eight actions, as a byte: their number, their positions, and `greedy_action`.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_COUNT = _BITS.sum(axis=1, dtype=np.uint8)
_POSITIONS = np.argsort(_BITS == 0, axis=1, kind="stable").astype(np.uint8)
_GREEDY_ACTION = np.where(_COUNT == 1, _POSITIONS[:, 0], -np.arange(256)).astype(np.int32)


class Table(NamedTuple):
    q: Any  # (S, A) float64, −inf where an action is not valid; with traces, a view for reading
    top_two: Array  # (S,) TOP_TWO
    # (S,) int32: the best action. In a tie, minus the byte of tied actions, or _WIDE_TIE if the
    # row is too wide for a byte.
    greedy_action: Array


@inline
def _at_least(q: Values, state: int, column: int, floor: float) -> int:
    return simd.at_least(row_lanes(q, state, column, -math.inf), floor)


@inline
def scale_bits(fraction: int, count: int) -> int:
    """An integer below `count`, from 32 random bits."""
    return fraction * unsigned(count) >> unsigned(32)


@inline
def count_at_least(q: Values, state: int, floor: float) -> int:
    count, column = unsigned(_COUNT[_at_least(q, state, 0, floor)]), LANES
    while unlikely(column < q.shape[1]):
        count += _COUNT[_at_least(q, state, column, floor)]
        column += LANES
    return count


@inline
def valid_mean(q: Values, state: int) -> float:
    running, count, column = simd.zeros(), 0, 0
    while column < q.shape[1]:
        row = row_lanes(q, state, column, -math.inf)
        running = simd.add(running, simd.valid_part(row))
        count += _COUNT[simd.at_least(row, LEAST_VALID)]
        column += LANES
    return simd.total(running) * (1 / count)


@inline
def _draw_of(flags: int, fraction: int) -> int:
    return unsigned(_POSITIONS[flags, scale_bits(fraction, unsigned(_COUNT[flags]))])


@outline
def _draw_at_least(q: Values, state: int, floor: float, fraction: int) -> int:
    """Draw uniformly from the actions worth `floor` or more."""
    skip = scale_bits(fraction, count_at_least(q, state, floor))
    for column in range(0, q.shape[1], LANES):
        flags = _at_least(q, state, column, floor)
        if skip < _COUNT[flags]:
            return unsigned(column) + _POSITIONS[flags, skip]
        skip -= _COUNT[flags]
    return ZERO


@inline
def _search_lanes(values: object) -> tuple[float, float, int]:
    """The best value, the runner-up, and the byte of the lanes that have the best."""
    best = simd.greatest(values)
    flags = simd.at_least(values, best)
    return best, simd.greatest(simd.replace(values, _POSITIONS[flags, 0], -math.inf)), flags


@inline
def _search_two(low: object, high: object) -> tuple[float, float, int]:
    """`search_row` for nine to sixteen actions, with no branch on their values."""
    larger, smaller = simd.order(low, high)
    best = simd.greatest(larger)
    flags = simd.at_least(low, best) | simd.at_least(high, best) << unsigned(LANES)
    others = simd.greatest(simd.replace_at_least(larger, best, smaller))
    alone, first = (flags & (flags - ONE)) == ZERO, signed(trailing_zeros(flags))
    return best, select(alone, others, best), select(alone, first, _WIDE_TIE)


@outline
def search_row(q: Values, state: int) -> tuple[float, float, int]:
    """A row's `best`, `runner_up` and `greedy_action`."""
    firsts = row_lanes(q, state, 0, -math.inf)
    if q.shape[1] <= LANES:
        best, runner_up, flags = _search_lanes(firsts)
        return best, runner_up, _GREEDY_ACTION[flags]
    # Each lane keeps its two best, so that the lanes are compared only once.
    firsts, seconds = simd.order(firsts, row_lanes(q, state, LANES, -math.inf))
    for column in range(2 * LANES, q.shape[1], LANES):
        firsts, smaller = simd.order(firsts, row_lanes(q, state, column, -math.inf))
        seconds = simd.order(seconds, smaller)[0]
    best, runner_up, flags = _search_lanes(firsts)
    runner_up, greedy_action = max(runner_up, simd.greatest(seconds)), signed(_POSITIONS[flags, 0])
    if not best > runner_up:
        return best, runner_up, _WIDE_TIE
    while greedy_action + LANES < q.shape[1] and not _at_least(q, state, greedy_action, best) & ONE:
        greedy_action += LANES
    return best, runner_up, greedy_action


@inline
def prefetch_row(q: Array, state: int) -> None:
    """Start loading a state's first sixteen values. A masked load waits for all its eight lanes."""
    prefetch_far(q, (state, 0))
    prefetch_far(q, (state, LANES - 1))
    if q.shape[1] > LANES:
        prefetch_far(q, (state, 2 * LANES - 1))


@inline
def first_best(q: Values, state: int) -> int:
    return _draw_at_least(q, state, search_row(q, state)[0], ZERO)


@inline
def cache_greedy_action(table: Table, state: int) -> None:
    """Bring a row's `top_two` and `greedy_action` up to date with `q`."""
    top = table.top_two[state]
    top.best, top.runner_up, table.greedy_action[state] = search_row(table.q, state)


@outline
def _set_in_wide_row(table: Table, state: int, action: int, value: float) -> None:
    """This takes the table because a packed one is one word to pass, whereas its array is nine."""
    q, top = table.q, table.top_two[state]
    if q.shape[1] > 2 * LANES:
        q[state, action] = value
        cache_greedy_action(table, state)
        return
    low = simd.replace(row_lanes(q, state, 0, -math.inf), action, value)
    high = simd.replace(row_lanes(q, state, LANES, -math.inf), signed(action) - LANES, value)
    q[state, action] = value
    top.best, top.runner_up, table.greedy_action[state] = _search_two(low, high)


@kernel
def cache_greedy_actions(table: Table) -> None:
    for state in range(ZERO, unsigned(len(table.q))):
        cache_greedy_action(table, state)


@inline
def set_row(table: Table, state: int, column: int, values: object) -> None:
    """Set the valid ones among eight entries. If they are the whole row, cache its maximum too."""
    row = simd.keep_invalid(values, row_lanes(table.q, state, column, -math.inf))
    simd.store(table.q, state, column, row)
    table.top_two[state].best = best = simd.greatest(row)
    table.greedy_action[state] = _GREEDY_ACTION[simd.at_least(row, best)]


@inline
def set_value(
    table: Table, control: Record, caches_greedy: bool, state: int, action: int, value: float
) -> None:
    """q[state, action] = value, for a valid action and a finite value."""
    if not caches_greedy:
        table.q[state, action] = value
        return
    q, top = table.q, table.top_two[state]
    previous = q[state, action]
    if not unlikely(signed(action) != table.greedy_action[state] or value <= top.runner_up):
        q[state, action] = top.best = value
    elif max(value, previous) < top.best:
        q[state, action], top.runner_up = value, max(top.runner_up, value)
    elif value != previous:
        before = table.greedy_action[state]
        if unlikely(q.shape[1] > LANES):
            _set_in_wide_row(table, state, action, value)
        else:
            # Loading the row before the store spares the wait for that store to reach the cache.
            row = simd.replace(row_lanes(q, state, 0, -math.inf), action, value)
            q[state, action] = value
            top.best, top.runner_up, flags = _search_lanes(row)
            table.greedy_action[state] = _GREEDY_ACTION[flags]
        # If there was a tie, this action has joined or left it.
        changed = (table.greedy_action[state] != before) | (before < 0)
        control.changed_at = select(changed, control.steps, control.changed_at)


@inline
def move_value(
    table: Table,
    control: Record,
    caches_greedy: bool,
    state: int,
    action: int,
    target: Target,
    alpha: float,
) -> None:
    """Apply `td_step` to an entry, unless that overflows."""
    value = td_step(table.q[state, action], target, alpha)
    if unlikely(not math.isfinite(value)):
        control.diverged = True
    else:
        set_value(table, control, caches_greedy, state, action, value)


def _array_maximum(q: Array, state: int) -> float:
    if q.shape[1] == 2:  # too few for SIMD to pay
        first, second = double(q[state, 0]), double(q[state, 1])
        return math.nan if unlikely(math.isnan(first + second)) else max(first, second)
    return row_maximum(q, state)


# (values, state) -> max_a values[state, a]. A `Table` gives the one that it has cached.
max_value = by_class(
    {
        Table: lambda table, state: table.top_two[state].best,
        np.ndarray: _array_maximum,
        object: row_maximum,
    }
)


def _check_greedy_action(q: Values, table: Table, control: Record, state: int) -> None:
    if control.cached_state == state:
        return
    # The cached action is mostly still right, so the processor goes on with it during the check.
    greedy_action = signed(table.greedy_action[state])
    best = entry(q, state, unsigned(max(greedy_action, 0)))
    if unlikely(greedy_action < 0 or count_at_least(q, state, best) != 1):
        best, _, table.greedy_action[state] = search_row(q, state)
    table.top_two[state].best, control.cached_state = best, state


# (table.q, table, control, state): lazy values refresh a state's cache when it is read.
update_greedy_action = by_class(
    {np.ndarray: lambda q, table, control, state: None, object: _check_greedy_action}
)


@inline
def _split(threshold: int, bits: int) -> tuple[bool, int]:
    """Whether to explore, and 32 bits to pick an action by."""
    return unsigned(np.uint32(bits)) < threshold, bits >> unsigned(32)


@inline
def choose_action(table: Table, state: int, masked: bool, threshold: int, bits: int) -> int:
    """An ε-greedy action from 64 random bits, with ties broken at random. `threshold` is ε·2³².

    `masked` says whether any action in the table is not valid.
    """
    explores, fraction = _split(threshold, bits)
    if unlikely(explores):
        if unlikely(masked):
            return _draw_at_least(table.q, state, LEAST_VALID, fraction)
        return scale_bits(fraction, unsigned(table.q.shape[1]))
    greedy_action = signed(table.greedy_action[state])
    if not unlikely(greedy_action < 0):
        return unsigned(greedy_action)
    if unlikely(greedy_action == _WIDE_TIE):
        return _draw_at_least(table.q, state, table.top_two[state].best, fraction)
    return _draw_of(unsigned(-greedy_action), fraction)


@inline
def choose_from_row(q: Values, state: int, threshold: int, bits: int) -> int:
    """The action of `choose_action`, without the cache."""
    explores, fraction = _split(threshold, bits)
    floor = select(explores, LEAST_VALID, row_maximum(q, state))
    if unlikely(q.shape[1] > WORD_BITS):
        return _draw_at_least(q, state, floor, fraction)
    flags, column = _at_least(q, state, 0, floor), LANES
    while column < q.shape[1]:
        flags |= _at_least(q, state, column, floor) << unsigned(column)
        column += LANES
    for _ in range(ZERO, scale_bits(fraction, count_ones(flags))):
        flags &= flags - ONE
    return trailing_zeros(flags)
