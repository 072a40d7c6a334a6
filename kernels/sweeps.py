"""Sweeps of Bellman backups. Those that take `begin` and `end` can share states among threads."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from .intrinsics import add_product, select
from .jit import ONE, Array, inline, kernel, signed, unsigned
from .model import (
    LOOK_AHEAD,
    ROWS_AHEAD,
    Model,
    backup,
    distance,
    expectation,
    rows_of,
    span,
    successor_of,
)

# The least and the greatest change of a value, the greatest magnitude, and the states that switched
Summary: TypeAlias = tuple[float, float, float, int]

# A state's best row so far, and the backup of the row that it had
LEADER = np.dtype([("row", "u4"), ("held", "f8")], align=True)

_BLOCK, _PLAIN_BLOCKS = unsigned(256), 31  # a block's states stay in the cache for three passes
_JUMP = 30  # what it costs to read a row out of order, in outcomes

# (values, γ, improved, policy, margin): set improved[s] to the best backup of s, and policy[s] to
# the first row that has it, unless the row that s has is worse by no more than the margin.
Greedy: TypeAlias = tuple[Array, float, Array, Array, float]


class Bounds(NamedTuple):
    """No row's backup exceeds ceiling[row] + rise."""

    chain: Model  # the policy's rows, as `follow` leaves them
    ceiling: Array
    rise: float
    queue: Array  # (rows, 2) of scratch: the rows to read, listed first to be fetched ahead
    leaders: Array  # (S,) LEADER of scratch


@kernel
def row_values(begin: int, end: int, model: Model, values: Array, gamma: float, q: Array) -> None:
    """q[row] = r + γ·Σ p(s′)·values[s′] for the rows of some states."""
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        q[row] = backup(model, row, values, gamma, LOOK_AHEAD)


@inline
def _note(summary: Summary, old: float, new: float, switched: bool) -> Summary:
    low, high, scale, switches = summary
    change = new - old
    return min(low, change), max(high, change), max(scale, abs(new), abs(old)), switches + switched


@inline
def _sweep_all_rows(
    states: range, model: Model, sweep: Greedy, summary: Summary, ceiling: Array | None, rise: float
) -> Summary:
    values, gamma, improved, policy, margin = sweep
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        chosen = incumbent = unsigned(policy[state])
        best = held = -math.inf
        for row in rows_of(model, state):
            value = backup(model, row, values, gamma, LOOK_AHEAD) if gamma else model.reward[row]
            held = select(row == incumbent, value, held)
            chosen, best = select(value > best, row, chosen), max(best, value)
            if ceiling is not None:
                ceiling[row] = value - rise
        chosen = select(best - held > margin, chosen, incumbent)
        improved[state], policy[state] = best, chosen
        summary = _note(summary, values[state], best, chosen != incumbent)
    return summary


@kernel
def greedy_sweep(begin: int, end: int, model: Model, sweep: Greedy) -> Summary:
    states = range(unsigned(begin), unsigned(end))
    return _sweep_all_rows(states, model, sweep, (math.inf, -math.inf, 0.0, 0), None, 0.0)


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
            queue[tail, 0], queue[tail, 1] = row, state
            tail += unsigned(ceiling[row] + rise >= held)
    cost = 0
    for k in range(head, tail):
        row, state = unsigned(queue[k, 0]), unsigned(queue[k, 1])
        best, leader = improved[state], unsigned(leaders[state].row)
        if ceiling[row] + rise >= best:
            ahead = distance(model, row, queue[min(k + ROWS_AHEAD, tail - ONE), 0])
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
        summary = _note(summary, values[state], best, policy[state] != incumbent)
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
            summary = _sweep_all_rows(states, model, sweep, summary, bounds.ceiling, bounds.rise)
            plain -= 1
        else:
            summary, cost = _sweep_contenders(states, model, sweep, summary, bounds)
            if cost > row_length * (model.rows[states.stop] - model.rows[first]):
                plain = _PLAIN_BLOCKS
    return summary


@inline
def _sweep_packed(
    begin: int,
    end: int,
    chain: Model,
    width: int,
    values: Array,
    gamma: float,
    swept: Array,
    ahead: int | None,
) -> None:
    for state in range(unsigned(begin), unsigned(end)):
        start, stop = state * unsigned(width), (state + ONE) * unsigned(width)
        expected = expectation(chain.probability, chain.successor, start, stop, values, ahead)
        swept[state] = chain.reward[state] + gamma * expected


@kernel
def chain_sweeps(
    begin: int,
    end: int,
    chain: Model,
    width: int,
    values: Array,
    gamma: float,
    spare: Array,
    count: int,
) -> tuple[float, float]:
    """`count` sweeps of a chain that `follow` made, from `values` to `spare` and back.

    Return the least and the greatest change in the last.
    """
    for _ in range(count):
        # Constant widths double the speed of the narrowest rows.
        if width == 1:
            _sweep_packed(begin, end, chain, 1, values, gamma, spare, None)
        elif width == 2:
            _sweep_packed(begin, end, chain, 2, values, gamma, spare, None)
        elif width == 3:
            _sweep_packed(begin, end, chain, 3, values, gamma, spare, None)
        elif width:
            _sweep_packed(begin, end, chain, width, values, gamma, spare, LOOK_AHEAD)
        else:
            for state in range(unsigned(begin), unsigned(end)):
                ahead = distance(chain, state, state + ROWS_AHEAD)
                spare[state] = backup(chain, state, values, gamma, ahead)
        values, spare = spare, values
    low, high = math.inf, -math.inf
    for state in range(unsigned(begin), unsigned(end)):
        low, high = min(low, values[state] - spare[state]), max(high, values[state] - spare[state])
    return low, high


@kernel
def in_place_sweep(model: Model, values: Array, gamma: float, backwards: bool) -> None:
    """A greedy Gauss-Seidel sweep, in which each row's return to its own state is solved for."""
    n_states = len(model.rows) - 1
    for step in range(n_states):
        state = unsigned(n_states - 1 - step if backwards else step)
        best = -math.inf
        for row in rows_of(model, state):
            leaving = total = 0.0
            for outcome in span(model, row):
                successor = successor_of(model, row, outcome)
                probability = select(successor == state, 0.0, model.probability[outcome])
                leaving += probability
                total += probability * values[successor]
            rate = 1 - gamma + gamma * leaving
            if rate > 0:
                best = max(best, (model.reward[row] + gamma * total) * (1 / rate))
        if math.isfinite(best):
            values[state] = best


@kernel
def advantages(
    begin: int,
    end: int,
    model: Model,
    values: Array,
    gamma: float,
    unit: float,
    upper: Array,
    width: Array,
) -> None:
    """Enclose each row's backup minus its state's value between upper − width and upper.

    Taken as r + γ·Σ p·(v′ − v) − (1 − γ)·v, its rounding error grows with the differences between
    neighbouring values and not with the values. `unit` is the relative error of such a sum.
    """
    for state in range(unsigned(begin), unsigned(end)):
        decay = (1 - gamma) * values[state]
        for row in rows_of(model, state):
            total = magnitude = 0.0
            for outcome in span(model, row):
                difference = values[successor_of(model, row, outcome)] - values[state]
                total = add_product(total, model.probability[outcome], difference)
                magnitude = add_product(magnitude, model.probability[outcome], abs(difference))
            error = unit * (abs(model.reward[row]) + magnitude + abs(decay))
            upper[row] = model.reward[row] + gamma * total - decay + error
            width[row] = 2 * error
