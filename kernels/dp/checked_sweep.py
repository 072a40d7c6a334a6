"""A greedy sweep straight over a user's arrays, whose indices it checks as it reads them."""

import math

from ..compiler import simd
from ..compiler.intrinsics import select, unlikely
from ..compiler.jit import ONE, ZERO, Array, by_class, double, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch
from .model import OUTCOMES_AHEAD, prefetch_outcomes

_TWO, _EIGHT = unsigned(2), unsigned(8)
_DENSE_AHEAD = 512


@inline
def _term(successor: Array, probability: Array, at: int, values: Array) -> float:
    state = unsigned(successor[at])
    if unlikely(state >= unsigned(values.shape[1])):
        return math.nan
    return double(probability[at]) * values[0, state]


@inline
def _two_terms(successor: Array, probability: Array, at: int, values: Array) -> float:
    first = _term(successor, probability, at, values)
    return first + _term(successor, probability, at + ONE, values)


def _sparse(first: Array, successor: Array, probability: Array, row: int, values: Array) -> float:
    at, stop, total = unsigned(first[row]), unsigned(first[row + ONE]), 0.0
    if unlikely(stop > unsigned(len(probability)) or at > stop):
        return math.nan
    while True:
        prefetch_outcomes(probability, successor, at, OUTCOMES_AHEAD)
        if at + _EIGHT > stop:
            break
        for _ in range(4):
            total, at = total + _two_terms(successor, probability, at, values), at + _TWO
    while at + ONE < stop:
        total, at = total + _two_terms(successor, probability, at, values), at + _TWO
    return total + _term(successor, probability, at, values) if at < stop else total


def _dense(first: None, successor: None, probability: Array, row: int, values: Array) -> float:
    if probability.ndim == 1:
        return probability[row]
    lanes = simd.zeros()
    for state in range(0, values.shape[1], simd.LANES):
        prefetch(probability, (signed(row), state + _DENSE_AHEAD))
        p = simd.load(probability, row, state, 0.0)
        lanes = simd.add(lanes, simd.product(p, simd.load(values, 0, state, 0.0)))
    return simd.total(lanes)


# (first, successor, probability, row, values) -> Σp·v, or NaN if an index is out of range
_expectation = by_class({type(None): _dense, object: _sparse})


@kernel
def checked_sweep(
    begin: int,
    end: int,
    rows: Array,
    reward: Array,
    first: Array | None,
    successor: Array | None,
    probability: Array,
    values: Array,
    gamma: float,
    improved: Array,
    actions: Array,
) -> bool:
    """Write the best backup of each state, and its place among the state's rows.

    State s has the rows rows[s]:rows[s + 1]. They are CSR with the offsets `first`, or without
    those a 2-D array or its product with `values`, which is (1, S). A row that pays −inf is not
    read. Return False at a bad index, a NaN or an infinite value.
    """
    for state in range(unsigned(begin), unsigned(end)):
        best, chosen = -math.inf, ZERO
        for row in range(unsigned(rows[state]), unsigned(rows[state + ONE])):
            if reward[row] == -math.inf:
                continue
            value = reward[row] + gamma * _expectation(first, successor, probability, row, values)
            if unlikely(math.isnan(value)):
                return False
            chosen, best = select(value > best, row, chosen), max(best, value)
        if unlikely(not abs(best) + abs(values[0, state]) < math.inf):
            return False
        improved[state], actions[state] = best, chosen - unsigned(rows[state])
    return True
