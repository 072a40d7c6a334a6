"""Sweeps of Bellman backups. Those that take `begin` and `end` can share states among threads."""

import math
from typing import TypeAlias

from ..compiler.intrinsics import add_product, keep_scalar, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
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

# (values, γ, improved, policy, margin): set improved[s] to the best backup of s, and policy[s] to
# the first row that has it, unless the row that s has is worse by no more than the margin.
Greedy: TypeAlias = tuple[Array, float, Array, Array, float]


@kernel
def row_values(begin: int, end: int, model: Model, values: Array, gamma: float, q: Array) -> None:
    """q[row] = r + γ·Σ p(s′)·values[s′] for the rows of some states."""
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        q[row] = backup(model, row, values, gamma, LOOK_AHEAD)


@inline
def note(summary: Summary, old: float, new: float, switched: bool) -> Summary:
    low, high, scale, switches = summary
    change = new - old
    return min(low, change), max(high, change), max(scale, abs(new), abs(old)), switches + switched


@inline
def sweep_all_rows(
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
        summary = note(summary, values[state], best, chosen != incumbent)
    return summary


@kernel
def greedy_sweep(begin: int, end: int, model: Model, sweep: Greedy) -> Summary:
    states = range(unsigned(begin), unsigned(end))
    return sweep_all_rows(states, model, sweep, (math.inf, -math.inf, 0.0, 0), None, 0.0)


@inline
def _sweep_narrow(
    states: range,
    chain: Model,
    successor: Array | None,
    width: int,
    values: Array,
    gamma: float,
    swept: Array,
) -> None:
    """For packed rows of a constant `width`, which leaves no branch in the loop."""
    if successor is not None:
        for state in states:
            at = state * unsigned(width)
            total = chain.probability[at] * values[successor[at]]
            for k in range(ONE, unsigned(width)):
                total += chain.probability[at + k] * values[successor[at + k]]
            swept[state] = chain.reward[state] + gamma * total
            keep_scalar()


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
    states = range(unsigned(begin), unsigned(end))
    for _ in range(count):
        if width == 1:
            _sweep_narrow(states, chain, chain.successor, 1, values, gamma, spare)
        elif width == 2:
            _sweep_narrow(states, chain, chain.successor, 2, values, gamma, spare)
        elif width == 3:
            _sweep_narrow(states, chain, chain.successor, 3, values, gamma, spare)
        elif width:
            for state in states:
                start, stop = state * unsigned(width), (state + ONE) * unsigned(width)
                total = expectation(
                    chain.probability, chain.successor, start, stop, values, LOOK_AHEAD
                )
                spare[state] = chain.reward[state] + gamma * total
        else:
            for state in states:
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


@kernel
def best_of_rows(q: Array, first: Array, best: Array) -> bool:
    """Each row's greatest entry, and the first column with it. Say if all are below infinity."""
    sound = True
    for state in range(ZERO, unsigned(len(q))):
        column, greatest = ZERO, -math.inf
        for action in range(ZERO, unsigned(q.shape[1])):
            value = q[state, action]
            column, greatest = select(value > greatest, action, column), max(greatest, value)
            sound &= value < math.inf
        first[state], best[state] = column, greatest
    return sound
