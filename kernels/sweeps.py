"""Sweeps of Bellman backups. Those that take `begin` and `end` can share states among threads."""

import math

from .intrinsics import add_product, select
from .jit import ONE, Array, inline, kernel, unsigned
from .model import Model, backup, expectation, rows_of, span, successor_of


@kernel
def row_values(begin: int, end: int, model: Model, values: Array, gamma: float, q: Array) -> None:
    """q[row] = r + γ·Σ p(s′)·values[s′] for the rows of some states."""
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        q[row] = backup(model, row, values, gamma)


@kernel
def greedy_sweep(
    begin: int,
    end: int,
    model: Model,
    values: Array,
    gamma: float,
    improved: Array,
    policy: Array,
    margin: float,
    ceiling: Array | None,
    rise: float,
) -> tuple[float, float, float, int]:
    """improved[s] = the best backup of s, and policy[s] = the first row that has it.

    A state keeps its row unless that is worse by more than `margin`. If no backup can exceed
    ceiling[row] + rise, rows that cannot be best are skipped, and the others renew their ceiling.
    Return the least and greatest change of a value, the greatest magnitude, and the switches.
    """
    low, high, scale, switches = math.inf, -math.inf, 0.0, 0
    for state in range(unsigned(begin), unsigned(end)):
        if model.rows[state] == model.rows[state + ONE]:
            continue
        chosen = incumbent = unsigned(policy[state])
        best = held = -math.inf
        if ceiling is None:
            for row in rows_of(model, state):
                value = backup(model, row, values, gamma)
                held = select(row == incumbent, value, held)
                chosen, best = select(value > best, row, chosen), max(best, value)
        else:
            best = held = backup(model, incumbent, values, gamma)
            for row in rows_of(model, state):
                if ceiling[row] + rise >= best and row != incumbent:
                    value = backup(model, row, values, gamma)
                    ceiling[row] = value - rise
                    if value > best or (value == best and row < chosen):
                        chosen, best = row, value
            ceiling[incumbent] = held - rise
        chosen = select(best - held > margin, chosen, incumbent)
        switches += chosen != incumbent
        improved[state], policy[state] = best, chosen
        change = best - values[state]
        low, high = min(low, change), max(high, change)
        scale = max(scale, abs(best), abs(values[state]))
    return low, high, scale, switches


@inline
def _sweep_chain(
    begin: int, end: int, chain: Model, width: int, values: Array, gamma: float, swept: Array
) -> None:
    for state in range(unsigned(begin), unsigned(end)):
        start, stop = state * unsigned(width), (state + ONE) * unsigned(width)
        if width == 0:
            start, stop = unsigned(chain.start[state]), unsigned(chain.stop[state])
        expected = expectation(chain.probability, chain.successor, start, stop, values)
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
            _sweep_chain(begin, end, chain, 1, values, gamma, spare)
        elif width == 2:
            _sweep_chain(begin, end, chain, 2, values, gamma, spare)
        elif width == 3:
            _sweep_chain(begin, end, chain, 3, values, gamma, spare)
        else:
            _sweep_chain(begin, end, chain, width, values, gamma, spare)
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
