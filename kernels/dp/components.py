"""Solve a model's strongly connected components one after another.

Each state has an interval that holds both its optimal value and the value of the chosen policy. A
component of one state gets its interval from one backup. A larger one is swept until the intervals
prove themselves: they are widened before each sweep, and if the sweep maps every interval strictly
into itself, they hold the true values (epsilon-inflation; Rump, 1980). At γ = 1 that also proves
that the policy leaves the component, and that every way of staying in it loses without end.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler.intrinsics import select
from ..compiler.jit import ONE, ZERO, Array, Record, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch
from .model import Model, outcome_range, prefetch_outcomes, rows_of, successor_of

# The centre is value + remainder. The remainder keeps rounding in large values from adding up along
# a path, and `rounding` is what the last backup added to the radius.
INTERVAL = np.dtype([(name, "f8") for name in ("value", "remainder", "radius", "rounding")])
# `change` is the largest change in the last sweep whose number was a power of 2.
CURSOR = np.dtype([("component", "i8"), ("sweeps", "i8"), ("credit", "f8"), ("change", "f8")])

_AHEAD = unsigned(8)
_SWEEPS_OF_A_SOLVE = 32  # Policy iteration costs about as much as this many sweeps.
_EVALUATIONS_PER_SWEEP = 8  # So many entries of a chain cost as much as an outcome in a sweep.
_EVALUATION_SWEEPS, _REDUCTION = 32, 1e-3  # An evaluation ends at either.
_MOST_SWEEPS = 512
_WORK_PER_CALL = 10_000_000  # Ctrl-C acts only between kernel calls.


class Window(NamedTuple):
    """Some consecutive components, copied in their order, which halves the time of a sweep.

    States go by their place in that order, counted from 1. Place 0 is termination. The rows of
    `model` start at the place `offset`, and its successors are places. Component k has the places
    first[k]:first[k + 1].
    """

    model: Model
    offset: int
    first: Array


class ComponentChain(NamedTuple):
    """Scratch for the policy's transitions inside one component, and for changes carried by them.

    Member k has the entries stop[k − 1]:stop[k] of `column` and `weight`.
    """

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


@kernel
def gather(model: Model, states: Array, place: Array, copy: Model) -> None:
    """Copy the rows of `states`, with each successor's `place`, and without impossible outcomes."""
    to_row = to_outcome = ZERO
    places: Any = copy.successor
    for k in range(ZERO, unsigned(len(states))):
        if k + 3 * _AHEAD < unsigned(len(states)):  # Each of these reads needs the one before it.
            prefetch(model.rows, (unsigned(states[k + _AHEAD + _AHEAD + _AHEAD]),))
            row = unsigned(model.rows[states[k + _AHEAD + _AHEAD]])
            prefetch(model.start, (row,))
            prefetch(model.stop, (row,))
            prefetch(model.reward, (row,))
            outcome = unsigned(model.start[model.rows[states[k + _AHEAD]]])
            prefetch_outcomes(model.probability, model.successor, outcome, ZERO)
        for row in rows_of(model, unsigned(states[k])):
            copy.start[to_row], copy.reward[to_row] = to_outcome, model.reward[row]
            for outcome in outcome_range(model, row):
                copy.probability[to_outcome] = model.probability[outcome]
                places[to_outcome] = place[successor_of(model, row, outcome)]
                to_outcome += unsigned(model.probability[outcome] > 0)
            copy.stop[to_row], to_row = to_outcome, to_row + ONE
        copy.rows[k + ONE] = to_row


@inline
def _update(
    window: Window, state: int, gamma: float, accuracy: Accuracy, intervals: Array
) -> tuple[float, int]:
    """Back up one state's interval, solving exactly for each row's self-loop.

    Values enter as differences from the state's last value, so rounding scales with those. Return
    the change of the centre, or NaN if the state may have no finite value, and the chosen row.
    """
    model, own = window.model, intervals[state]
    best, best_radius, best_rounding, highest = -math.inf, 0.0, 0.0, -math.inf
    chosen = staying = -1
    decay = (1 - gamma) * own.value
    for row in rows_of(model, state - unsigned(window.offset)):
        leaving = total = magnitude = radius = 0.0
        for outcome in outcome_range(model, row):
            successor = successor_of(model, row, outcome)
            probability, other = model.probability[outcome], intervals[successor]
            if successor != state:
                difference = other.value - own.value
                leaving += probability
                total += probability * (difference + other.remainder)
                magnitude += probability * (abs(difference) + abs(other.remainder))
                radius += probability * other.radius
        reward, rate = model.reward[row], 1 - gamma + gamma * leaving
        if rate == 0:
            staying = select(reward == 0 and staying < 0, signed(row), staying)
            if reward != 0 and reward + accuracy.reward_error >= 0:
                return math.nan, 0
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
        return math.nan, 0
    change = best - own.remainder
    _move(own, best)
    own.radius, own.rounding = max(highest - best, best_radius), best_rounding
    return change, chosen


@inline
def _move(interval: Record, step: float) -> None:
    """Set the centre to value + `step`, exactly."""
    value = interval.value + step
    moved = value - interval.value
    interval.value, interval.remainder = value, (interval.value - (value - moved)) + (step - moved)


@inline
def _load_row(
    model: Model, row: int, begin: int, k: int, gamma: float, chain: ComponentChain
) -> None:
    """Give `row` to member k of the component that starts at `begin`."""
    first = size = unsigned(chain.stop[k - ONE]) if k else ZERO
    leaving = 0.0
    for outcome in outcome_range(model, row):
        successor, probability = successor_of(model, row, outcome), model.probability[outcome]
        if successor != begin + k:
            leaving += probability
            chain.column[size], chain.weight[size] = successor - begin, probability
            size += unsigned(successor >= begin)
    for entry in range(first, size):
        chain.weight[entry] *= gamma / (1 - gamma + gamma * leaving)
    chain.stop[k], chain.total[k] = size, 0.0


@inline
def _evaluate(members: Array, chain: ComponentChain, goal: float) -> int:
    """Carry the last sweep's changes along the policy until they are below `goal`.

    That equals further sweeps with the policy fixed, at a small part of their cost. Return the
    number of entries read.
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
        _move(members[k], members[k].remainder + chain.total[k])
    return count * signed(chain.stop[len(members) - 1])


@kernel
def sweep_components(
    window: Window,
    gamma: float,
    accuracy: Accuracy,
    intervals: Array,
    choices: Array,
    chain: ComponentChain,
    cursors: Array,
) -> bool:
    """Solve components from the cursor on. Return False if the one at the cursor needs a solver.

    `choices` gets each state's chosen row, counted from its first. Sweeps are paid from a credit,
    to which each component adds what policy iteration would spend on it. A call also returns, with
    True, after `_WORK_PER_CALL` outcomes.
    """
    model, offset, cursor, done = window.model, unsigned(window.offset), cursors[0], 0
    while cursor.component < len(window.first) - 1 and done < _WORK_PER_CALL:
        begin = unsigned(window.first[cursor.component])
        end = unsigned(window.first[cursor.component + 1])
        members, widening = intervals[begin:end], accuracy.share * (end - begin) / _MOST_SWEEPS
        is_cyclic, excess, largest = len(members) > 1, -math.inf, 0.0
        for k in range(len(members) * is_cyclic):
            members[k].radius += widening + members[k].rounding
        for k in range(ZERO, end - begin):
            radius = members[k].radius
            change, row = _update(window, begin + k, gamma, accuracy, intervals)
            if not abs(change) + members[k].radius < math.inf:
                return False
            choices[begin + k] = row - signed(model.rows[begin + k - offset])
            if is_cyclic:
                excess = max(excess, abs(change) + members[k].radius - radius)
                chain.change[k], largest = change, max(largest, abs(change))
                _load_row(model, unsigned(row), begin, k, gamma, chain)
        work = signed(model.stop[model.rows[end - offset] - ONE])
        work -= signed(model.start[model.rows[begin - offset]])
        cursor.sweeps += 1
        cursor.credit += work * _SWEEPS_OF_A_SOLVE * (cursor.sweeps == 1)
        # A lone state's first backup took differences from 0. A second has smaller differences.
        is_accurate = cursor.sweeps > 1 or members[0].rounding <= accuracy.share
        if excess < 0 if is_cyclic else is_accurate:
            cursor.component, cursor.sweeps = cursor.component + 1, 0
        elif is_cyclic and _is_too_slow(cursor, excess + widening, widening, work):
            return False
        elif largest > widening / 4:
            goal = max(widening / 16, largest * _REDUCTION)
            work += _evaluate(members, chain, goal) // _EVALUATIONS_PER_SWEEP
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
