"""The time that walks spend in each state before they end: x = source + γ·Pᵀ·x.

This is the transpose of the system that `linear_solver` solves, and it uses the same factors. A
small residual proves nothing here, since a chain may leave a trap once in 10¹² steps. So each
method also finds how long the walks from each state last, which bounds the residual's effect.
"""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.dp import elimination
from ..kernels.dp.model import Model
from . import graph
from .bicgstab import SplitSystem, random_shadow
from .factors import ExactFactors, IncompleteFactors, count_outcomes, minimum_degree_order

_EXACT_WORK, _FREE_WORK = 10, 1_000_000  # Elimination comes first within these multiplications.
_LONGEST = 1e250  # In longer walks, a flow that has underflowed to 0 could matter.
_REDUCTION = 1e-13
_TRIAL_STEPS = 16


class Occupancy(NamedTuple):
    """The `time` in each state, and what each state's residual can add to the error.

    Σ `misplaced` bounds the error in the flow that ends, and Σ `error` that in Σ |time|.
    """

    time: Array
    misplaced: Array
    error: Array


def part_of(chain: Model, states: Array, exits: Array | None = None) -> Model:
    """The chain on `states`, in that order. Walks end on entering any other state, or `exits`."""
    assert chain.successor is not None
    n = len(states)
    rank = np.full(len(chain.rows), n, np.uint32)
    rank[states] = np.arange(n)
    if exits is not None:
        rank[exits] = n
    rows, successor = np.arange(n + 1, dtype=np.uint32), rank.take(chain.successor)
    start, stop = chain.start.take(states), chain.stop.take(states)
    return Model(rows, start, stop, np.zeros(n), chain.probability, successor)


def quickly(chain: Model, source: Array, gamma: float = 1.0) -> Occupancy | None:
    """Eliminate where that is cheap, and iterate otherwise. Return None if that fails."""
    components = graph.strong_components(chain)
    order, rank = components.states, np.full(len(chain.rows), len(source), np.uint32)
    elimination.rank_breadth_first(chain, components, rank)
    work = max(_EXACT_WORK * count_outcomes(chain), _FREE_WORK)
    if factors := ExactFactors.within(work, part_of(chain, order), gamma):
        return _exact(factors, order, source)
    with np.errstate(all="ignore"):
        return _iterated(chain, source, gamma)


def by_elimination(chain: Model, source: Array) -> Occupancy | None:
    """Eliminate in a minimum-degree order. Return None if that is unaffordable or underflows."""
    if (order := minimum_degree_order(chain)) is None:
        return None
    factors = ExactFactors.within(math.inf, part_of(chain, order), 1.0)
    return _exact(factors, order, source) if factors else None


def _exact(factors: ExactFactors, order: Array, source: Array) -> Occupancy | None:
    factors.apply(duration := np.ones(len(order)))
    if not duration.max() < _LONGEST:
        return None
    time, none = np.empty(len(order)), np.zeros(len(order))
    time[order] = factors.occupancy(source.take(order))
    return Occupancy(time, none, none)


def _iterated(chain: Model, source: Array, gamma: float) -> Occupancy | None:
    """The rough solve for the durations also finds a relaxation that suits the chain.

    One near 1 is several times faster on a grid, and several times slower on a random graph.
    """
    factors, work = IncompleteFactors(len(source)), np.empty((6, len(source)))
    factors.sort(chain)
    side, shadow = math.sqrt(len(source)), random_shadow(len(source))
    most = 200 + 2 * int(side)  # A walk on a plane needs fewer steps.
    for relaxation, steps in (0.9, _TRIAL_STEPS), (1 - 0.2 / side, most), (0.9, most):
        factors.load(chain, gamma, relaxation, work[0])
        forward = SplitSystem(factors.lower, factors.upper, factors.excess, shadow, work)
        if (duration := _solve(forward, factors.inverse, 0.01 / side, steps)) is None:
            continue
        # I − γP has a positive inverse. So a vector that it maps to 1 or more bounds the duration.
        image, rounding = forward.times(duration)
        if (least := ((image - rounding) / factors.inverse).min()) > 0:
            break
    else:
        return None
    backward, given = forward.transposed(), source.take(factors.order)
    if (flow := _solve(backward, given, _REDUCTION, 3 * most)) is None:
        return None
    image, rounding = backward.times(flow.clip(min=0, out=flow))
    misplaced = abs(given - image) + rounding
    parts = flow * factors.inverse, misplaced, misplaced * duration / least
    return Occupancy(*(part.take(factors.rank[:-1]) for part in parts))


def _solve(system: SplitSystem, given: Array, reduction: float, most: int) -> Array | None:
    x = system.solve(given, reduction, lambda steps, reached: steps >= most or math.isnan(reached))
    return None if x is None else x.copy()
