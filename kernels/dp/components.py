"""Solve a model's strongly connected components one after another.

Each state has an interval that holds both its optimal value and the value of the chosen policy. A
component of one state gets its interval from one backup. A larger one is swept until the intervals
prove themselves: they are widened before each sweep, and if the sweep maps every interval strictly
into itself, they hold the true values (epsilon-inflation; Rump, 1980). At γ = 1 that also proves
that the policy leaves the component, and that every way of staying in it loses without end.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import select
from ..compiler.jit import ONE, ZERO, Array, Record, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch
from .graph import Components
from .model import Model, outcome_range, prefetch_outcomes, rows_of, successor_of

# The centre is value + remainder. The remainder keeps rounding in large values from adding up along
# a path, and `rounding` is what the last backup added to the radius.
INTERVAL = np.dtype([(name, "f8") for name in ("value", "remainder", "radius", "rounding")])
# `change` is the largest change in the last sweep whose number was a power of 2.
CURSOR = np.dtype([("component", "i8"), ("sweeps", "i8"), ("credit", "f8"), ("change", "f8")])

_AHEAD = unsigned(4)
_SWEEPS_OF_A_SOLVE = 32  # Policy iteration costs about as much as this many sweeps.
_EVALUATION_SWEEPS, _EVALUATIONS_PER_SWEEP = 32, 8  # their most after a sweep, and relative cost
_MOST_SWEEPS = 512
_WORK_PER_CALL = 10_000_000  # Ctrl-C acts only between kernel calls.


class Chain(NamedTuple):
    """Scratch for evaluating the policy inside one component, indexed by a state's place in it.

    `place`, (S + 1,), is 1 + each state's index in `Components.states`, or 0 if it has none. Row k
    of the chain has the entries stop[k − 1]:stop[k] of `column` and `weight`.
    """

    place: Array
    stop: Array
    column: Array
    weight: Array
    change: Array
    total: Array


class Accuracy(NamedTuple):
    """The error that each state may add, and the `unit` and `reward_error` of `Dynamics`."""

    share: float
    unit: float
    reward_error: float


@inline
def _prefetch_ahead(model: Model, states: Array, k: int, intervals: Array) -> None:
    """The order of states is not that of memory. Each step here needs the one before it."""
    if k + 3 * _AHEAD < unsigned(len(states)):
        state = unsigned(states[k + _AHEAD + _AHEAD + _AHEAD])
        prefetch(model.rows, (state,))
        prefetch(intervals, (state,))
        row = unsigned(model.rows[states[k + _AHEAD + _AHEAD]])
        prefetch(model.start, (row,))
        prefetch(model.stop, (row,))
        prefetch(model.reward, (row,))
        outcome = unsigned(model.start[model.rows[states[k + _AHEAD]]])
        prefetch_outcomes(model.probability, model.successor, outcome, ZERO)


@inline
def _update(
    model: Model, state: int, gamma: float, accuracy: Accuracy, intervals: Array, policy: Array
) -> tuple[float, int]:
    """Back up one state's interval, solving exactly for each row's self-loop.

    Values enter as differences from the state's last value, so rounding scales with those. Return
    the change of the centre, or NaN if the state may have no finite value, and the outcomes read.
    """
    own, work = intervals[state], 0
    best, best_radius, best_rounding, highest = -math.inf, 0.0, 0.0, -math.inf
    chosen = staying = -1
    decay = (1 - gamma) * own.value
    for row in rows_of(model, state):
        leaving = total = magnitude = radius = 0.0
        for outcome in outcome_range(model, row):
            successor = successor_of(model, row, outcome)
            probability, other = model.probability[outcome], intervals[successor]
            if successor != state and probability > 0:
                difference = other.value - own.value
                leaving += probability
                total += probability * (difference + other.remainder)
                magnitude += probability * (abs(difference) + abs(other.remainder))
                radius += probability * other.radius
        work += signed(model.stop[row]) - signed(model.start[row])
        reward, rate = model.reward[row], 1 - gamma + gamma * leaving
        if rate == 0:
            staying = select(reward == 0, signed(row), staying)
            if reward != 0 and reward + accuracy.reward_error >= 0:
                return math.nan, work
            continue
        scale = 1 / rate
        step = (reward + gamma * total - decay) * scale
        rounding = accuracy.unit * (abs(reward) + magnitude + abs(decay) + radius) * scale
        radius = (gamma * radius + accuracy.reward_error) * scale + rounding
        highest = max(highest, step + radius)
        is_best, best = step > best, max(best, step)
        chosen = select(is_best, signed(row), chosen)
        best_radius = select(is_best, radius, best_radius)
        best_rounding = select(is_best, rounding, best_rounding)
    # A policy stays for ever only where that is certainly better than the best way out.
    if staying >= 0 and not best + best_radius >= -own.value:
        chosen, best, best_radius, best_rounding = staying, -own.value, 0.0, 0.0
    if staying >= 0:
        highest = max(highest, -own.value)
    if not math.isfinite(own.value + best):
        return math.nan, work
    change = best - own.remainder
    _move(own, best)
    own.radius, own.rounding, policy[state] = (
        max(highest - best, best_radius),
        best_rounding,
        chosen,
    )
    return change, work


@inline
def _move(interval: Record, step: float) -> None:
    """Set the centre to value + `step`, exactly."""
    value = interval.value + step
    moved = value - interval.value
    interval.value, interval.remainder = value, (interval.value - (value - moved)) + (step - moved)


@inline
def _load_row(model: Model, state: int, row: int, gamma: float, chain: Chain, k: int) -> None:
    """Make the chosen row of `state` row k of `chain`, without the outcomes that leave it."""
    first = size = unsigned(chain.stop[k - ONE]) if k else ZERO
    offset, leaving = unsigned(chain.place[state]) - k, 0.0
    for outcome in outcome_range(model, row):
        successor, probability = successor_of(model, row, outcome), model.probability[outcome]
        if successor != state and probability > 0:
            leaving += probability
            chain.column[size], chain.weight[size] = chain.place[successor] - offset, probability
            size += unsigned(chain.place[successor] >= offset)
    for entry in range(first, size):
        chain.weight[entry] *= gamma / (1 - gamma + gamma * leaving)
    chain.stop[k], chain.total[k] = size, 0.0


@inline
def _evaluate(members: Array, chain: Chain, goal: float, intervals: Array) -> int:
    """Carry the last sweep's changes along the policy until they are below `goal`.

    That equals further sweeps with the policy fixed, at a small part of their cost. Return their
    number.
    """
    count, largest, change = 0, math.inf, chain.change
    while count < _EVALUATION_SWEEPS and largest > goal:
        count, largest, entry = count + 1, 0.0, ZERO
        for k in range(ZERO, unsigned(len(members))):
            moved = 0.0
            while entry < chain.stop[k]:
                moved += chain.weight[entry] * change[chain.column[entry]]
                entry += ONE
            change[k], largest = moved, max(largest, abs(moved))
            chain.total[k] += moved
    for k in range(ZERO, unsigned(len(members))):
        own = intervals[members[k]]
        _move(own, own.remainder + chain.total[k])
    return count


@kernel
def sweep_components(
    model: Model,
    components: Components,
    gamma: float,
    accuracy: Accuracy,
    intervals: Array,
    policy: Array,
    chain: Chain,
    cursors: Array,
) -> bool:
    """Solve components from the cursor on. Return False if the one at the cursor needs a solver.

    Sweeps are paid from a credit, to which each component adds what policy iteration would spend on
    it. A call also returns, with True, after `_WORK_PER_CALL` outcomes.
    """
    cursor, states, done = cursors[0], components.states, 0
    while cursor.component < len(components.first) - 1 and done < _WORK_PER_CALL:
        begin = unsigned(components.first[cursor.component])
        end = unsigned(components.first[cursor.component + 1])
        members, widening = states[begin:end], accuracy.share * (end - begin) / _MOST_SWEEPS
        is_cyclic = len(members) > 1
        if is_cyclic:
            for state in members:
                intervals[state].radius += widening + intervals[state].rounding
        excess, largest, work = -math.inf, 0.0, 0
        for k in range(ZERO, end - begin):
            _prefetch_ahead(model, states, begin + k, intervals)
            state = unsigned(members[k])
            radius = intervals[state].radius
            change, outcomes = _update(model, state, gamma, accuracy, intervals, policy)
            if not abs(change) + intervals[state].radius < math.inf:
                return False
            excess = max(excess, abs(change) + intervals[state].radius - radius)
            chain.change[k], largest, work = change, max(largest, abs(change)), work + outcomes
            if is_cyclic:
                _load_row(model, state, unsigned(policy[state]), gamma, chain, k)
        cursor.sweeps += 1
        cursor.credit += work * _SWEEPS_OF_A_SOLVE * (cursor.sweeps == 1)
        # A lone state's first backup took differences from 0. A second has smaller differences.
        is_accurate = cursor.sweeps > 1 or intervals[members[0]].rounding <= accuracy.share
        if excess < 0 if is_cyclic else is_accurate:
            cursor.component, cursor.sweeps = cursor.component + 1, 0
        elif is_cyclic:
            if _is_too_slow(cursor, excess + widening, widening, work):
                return False
            if largest > widening / 4:
                count = _evaluate(members, chain, max(widening / 16, largest / 1e3), intervals)
                work += count * signed(chain.stop[len(members) - 1]) // _EVALUATIONS_PER_SWEEP
        cursor.credit, done = cursor.credit - work, done + work
    return True


@inline
def _is_too_slow(cursor: Record, change: float, goal: float, work: int) -> bool:
    """Whether the sweeps have used up their credit, or would at their present rate."""
    sweeps = cursor.sweeps
    if sweeps & (sweeps - 1) == 0:
        previous, cursor.change = cursor.change, change
        if sweeps >= 4 and 64 * sweeps * work > cursor.credit:
            affordable = cursor.credit / work / sweeps
            if math.log(change / previous) * affordable > math.log(goal / change):
                return True
    return cursor.credit < 0 or sweeps == _MOST_SWEEPS
