"""Sweeps of Bellman backups. Those that take `begin` and `end` can share states among threads."""

import math
from typing import TypeAlias

from ..compiler.intrinsics import add_product, keep_scalar, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from .model import (
    PREFETCH_OUTCOMES,
    PREFETCH_ROWS,
    Model,
    backup,
    expectation,
    outcome_range,
    prefetch_offset,
    rows_of,
    successor_of,
)

# The least and the greatest change of a value, the greatest magnitude, and the states that switched
SweepSummary: TypeAlias = tuple[float, float, float, int]

# (values, γ, improved, policy, margin): set improved[s] to the best backup of s, and policy[s] to
# the first row that has it, unless the row that s has is worse by no more than the margin.
GreedyArgs: TypeAlias = tuple[Array, float, Array, Array, float]


@kernel
def row_values(begin: int, end: int, model: Model, values: Array, gamma: float, q: Array) -> None:
    """q[row] = r + γ·Σ p(s′)·values[s′] for the rows of some states."""
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        q[row] = backup(model, row, values, gamma, PREFETCH_OUTCOMES)


@inline
def record(summary: SweepSummary, old: float, new: float, switched: bool) -> SweepSummary:
    low, high, scale, switches = summary
    change = new - old
    return min(low, change), max(high, change), max(scale, abs(new), abs(old)), switches + switched


@inline
def sweep_all_rows(
    states: range,
    model: Model,
    args: GreedyArgs,
    summary: SweepSummary,
    bound: Array | None,
    drift: float,
) -> SweepSummary:
    values, gamma, improved, policy, margin = args
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        chosen = old_row = unsigned(policy[state])
        best = current = -math.inf
        for row in rows_of(model, state):
            value = (
                backup(model, row, values, gamma, PREFETCH_OUTCOMES) if gamma else model.reward[row]
            )
            current = select(row == old_row, value, current)
            chosen, best = select(value > best, row, chosen), max(best, value)
            if bound is not None:
                bound[row] = value - drift
        chosen = select(best - current > margin, chosen, old_row)
        improved[state], policy[state] = best, chosen
        summary = record(summary, values[state], best, chosen != old_row)
    return summary


@kernel
def greedy_sweep(begin: int, end: int, model: Model, args: GreedyArgs) -> SweepSummary:
    states = range(unsigned(begin), unsigned(end))
    return sweep_all_rows(states, model, args, (math.inf, -math.inf, 0.0, 0), None, 0.0)


@inline
def _sweep_fixed_width(
    states: range,
    chain: Model,
    successor: Array | None,
    width: int,
    values: Array,
    gamma: float,
    result: Array,
) -> None:
    """For packed rows of a constant `width`, which leaves no branch in the loop."""
    if successor is not None:
        for state in states:
            at = state * unsigned(width)
            total = chain.probability[at] * values[successor[at]]
            for k in range(ONE, unsigned(width)):
                total += chain.probability[at + k] * values[successor[at + k]]
            result[state] = chain.reward[state] + gamma * total
            keep_scalar()


@kernel
def evaluation_sweeps(
    begin: int,
    end: int,
    chain: Model,
    width: int,
    values: Array,
    gamma: float,
    spare: Array,
    count: int,
) -> tuple[float, float]:
    """`count` sweeps of a chain that `load_policy` made, from `values` to `spare` and back.

    Return the least and the greatest change in the last.
    """
    states = range(unsigned(begin), unsigned(end))
    for _ in range(count):
        if width == 1:
            _sweep_fixed_width(states, chain, chain.successor, 1, values, gamma, spare)
        elif width == 2:
            _sweep_fixed_width(states, chain, chain.successor, 2, values, gamma, spare)
        elif width == 3:
            _sweep_fixed_width(states, chain, chain.successor, 3, values, gamma, spare)
        elif width:
            for state in states:
                start, stop = state * unsigned(width), (state + ONE) * unsigned(width)
                total = expectation(
                    chain.probability, chain.successor, start, stop, values, PREFETCH_OUTCOMES
                )
                spare[state] = chain.reward[state] + gamma * total
        else:
            for state in states:
                offset = prefetch_offset(chain, state, state + PREFETCH_ROWS)
                spare[state] = backup(chain, state, values, gamma, offset)
        values, spare = spare, values
    low, high = math.inf, -math.inf
    for state in range(unsigned(begin), unsigned(end)):
        low, high = min(low, values[state] - spare[state]), max(high, values[state] - spare[state])
    return low, high


@kernel
def gauss_seidel_sweep(model: Model, values: Array, gamma: float, backwards: bool) -> None:
    """A greedy Gauss-Seidel sweep, in which each row's return to its own state is solved for."""
    n_states = len(model.rows) - 1
    for step in range(n_states):
        state = unsigned(n_states - 1 - step if backwards else step)
        best = -math.inf
        for row in rows_of(model, state):
            leaving = total = 0.0
            for outcome in outcome_range(model, row):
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
            for outcome in outcome_range(model, row):
                difference = values[successor_of(model, row, outcome)] - values[state]
                total = add_product(total, model.probability[outcome], difference)
                magnitude = add_product(magnitude, model.probability[outcome], abs(difference))
            error = unit * (abs(model.reward[row]) + magnitude + abs(decay))
            upper[row] = model.reward[row] + gamma * total - decay + error
            width[row] = 2 * error


@kernel
def max_and_argmax(q: Array, argmax: Array, best: Array) -> bool:
    """Each row's greatest entry, and the first column with it. Say if all are below infinity."""
    all_valid = True
    for state in range(ZERO, unsigned(len(q))):
        column, greatest = ZERO, -math.inf
        for action in range(ZERO, unsigned(q.shape[1])):
            value = q[state, action]
            column, greatest = select(value > greatest, action, column), max(greatest, value)
            all_valid &= value < math.inf
        argmax[state], best[state] = column, greatest
    return all_valid
