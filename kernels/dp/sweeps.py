"""Sweeps of Bellman backups. A kernel with `begin` and `end` covers one thread's states."""

import math
from typing import TypeAlias

from ..compiler.intrinsics import add_product, keep_scalar, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from .model import (
    OUTCOMES_AHEAD,
    ROWS_AHEAD,
    Model,
    backup,
    expectation,
    outcome_range,
    prefetch_offset,
    rows_of,
    successor_of,
)

Summary: TypeAlias = tuple[float, float, float, int]  # see `greedy_sweep` for both
GreedyArgs: TypeAlias = tuple[Array, float, Array, Array, float]


@kernel
def row_values(begin: int, end: int, model: Model, values: Array, gamma: float, q: Array) -> None:
    """q[row] = r + γ·Σ p(s′)·values[s′] for the rows of some states."""
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        q[row] = backup(model, row, values, gamma, OUTCOMES_AHEAD)


@inline
def record(summary: Summary, old: float, new: float, switched: bool) -> Summary:
    """Add one state's change of value to a sweep's summary."""
    low, high, scale, switches = summary
    change = new - old
    return min(low, change), max(high, change), max(scale, abs(new), abs(old)), switches + switched


@inline
def sweep_all_rows(
    states: range,
    model: Model,
    args: GreedyArgs,
    summary: Summary,
    bound: Array | None,
    drift: float,
) -> Summary:
    """The loop of `greedy_sweep`. It also refreshes `bound` for action elimination, if given."""
    values, gamma, improved, policy, margin = args
    for state in states:
        if model.rows[state] == model.rows[state + ONE]:
            continue
        chosen = old_row = unsigned(policy[state])
        best = current = -math.inf
        for row in rows_of(model, state):
            value = (
                backup(model, row, values, gamma, OUTCOMES_AHEAD) if gamma else model.reward[row]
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
def greedy_sweep(begin: int, end: int, model: Model, args: GreedyArgs) -> Summary:
    """Apply the Bellman optimality operator to the states begin:end.

    `args` is (values, γ, improved, policy, margin). Set improved[s] to the best backup of s, and
    policy[s] to the first row that attains it. A state keeps its row if that is worse by at most
    `margin`.

    Return the least and the greatest change of a value, the largest magnitude of a value, and the
    number of states that switched rows.
    """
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
    """One evaluation sweep. With `width` a compile-time constant, the loop has no branch."""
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
    """Apply v ← r + γ·P·v `count` times, for a chain from `load_policy`.

    The sweeps write to `spare` and `values` in turn. Return the least and the greatest change of a
    value in the last sweep.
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
                    chain.probability, chain.successor, start, stop, values, OUTCOMES_AHEAD
                )
                spare[state] = chain.reward[state] + gamma * total
        else:
            for state in states:
                offset = prefetch_offset(chain, state, state + ROWS_AHEAD)
                spare[state] = backup(chain, state, values, gamma, offset)
        values, spare = spare, values
    low, high = math.inf, -math.inf
    for state in range(unsigned(begin), unsigned(end)):
        low, high = min(low, values[state] - spare[state]), max(high, values[state] - spare[state])
    return low, high


@kernel
def gauss_seidel_sweep(model: Model, values: Array, gamma: float, backwards: bool) -> float:
    """A greedy sweep in place, which solves exactly for self-loops. Return the largest change."""
    n_states, change = len(model.rows) - 1, 0.0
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
            values[state], change = best, max(change, abs(best - values[state]))
    return change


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
    """Bound each row's advantage, its backup minus its state's value, by [upper − width, upper].

    The advantage is computed as r + γ·Σ p·(v′ − v) − (1 − γ)·v. Its rounding error then scales
    with the differences between neighbouring values, and not with the values themselves. `unit`
    is the relative rounding error of such a sum.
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
    """Find each row's maximum and its first column. Return False if `q` holds NaN or +inf."""
    all_valid = True
    for state in range(ZERO, unsigned(len(q))):
        column, greatest = ZERO, -math.inf
        for action in range(ZERO, unsigned(q.shape[1])):
            value = q[state, action]
            column, greatest = select(value > greatest, action, column), max(greatest, value)
            all_valid &= value < math.inf
        argmax[state], best[state] = column, greatest
    return all_valid
