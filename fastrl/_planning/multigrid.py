"""Aggregation multigrid: correct the slowly converging part of the error on ever smaller chains.

Each coarser chain merges groups of about four strongly linked states. A group's rates are those of
its members, weighted by their occupancy, the time that walks from all states spend in each. With
equal weights, a coarse chain could drift the wrong way, or leave a trap far too soon. The occupancy
solves the transposed system, so the levels improve it, and are built again until it settles.
"""

import math
from typing import NamedTuple

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.dp import elimination
from ..kernels.dp import multigrid as kernels
from ..kernels.dp.model import Model
from . import graph
from .factors import (
    ExactFactors,
    IncompleteFactors,
    count_outcomes,
    dissection_order,
    minimum_degree_order,
)

_EXACT_WORK, _COARSE_WORK, _FREE_WORK = 40, 2, 2_000_000  # See `Hierarchy`.
_WORK_PER_DIGIT, _HARD_WORK_PER_DIGIT = 20, 150  # See `Hierarchy`.
_SETTLED, _MOST_BUILDS = 3.0, 12  # See `Hierarchy._settle`.
_ATTEMPTS, _MOST_ATTEMPTS = 3, 8  # of the iteration: before elimination, and without it
ENDLESS = 1e14  # Over this many steps, rounding in the values hides most of the residual.
_STALE = 1 / 500  # The coarse levels serve until this share of the rows has changed.
_SLOWEST = 0.8  # A step usually shrinks the residual by a factor of 0.3 to 0.6.
_FINEST_SWEEPS, _COARSE_SWEEPS = 4, 6  # of the occupancy, at each build
_DIRECTIONS = 3  # The finest level keeps this many search directions.
_DECAY = 0.85  # Each level may cost this share of the one above it.


class Hierarchy:
    """The levels of a copy of a chain, whose states are renumbered for little fill-in.

    The copy of each policy's chain is eliminated if that takes at most `_EXACT_WORK`
    multiplications per outcome. A single chain is dissected if that takes what the levels would:
    `_FREE_WORK`, and for each outcome `_WORK_PER_DIGIT` of accuracy, or `_HARD_WORK_PER_DIGIT` once
    they have failed, as they do where walks go round in circles. If they keep failing, the limit
    becomes that of `minimum_degree_order`. A coarse level may take `_COARSE_WORK` per outcome.
    """

    def __init__(self, gamma: float) -> None:
        self._gamma, self._occupancy = gamma, np.ones(0)
        self._top: ExactFactors | _Level | None = None
        self._changes, self._is_loaded, self._is_ordered = 0, False, False
        self._exact_work: int | None = None  # It is set while the copy is cheap to eliminate.

    def survives(self, changes: int) -> bool:
        """Record that some rows have changed. Return whether the next solve should start here."""
        self._changes += changes
        self._is_loaded = self._is_ordered = False
        if isinstance(self._top, ExactFactors) or self._changes > _STALE * len(self._occupancy):
            self._top = None
        return self._exact_work is not None or self._top is not None

    def solve(self, chain: Model, x: Array, reduction: float) -> None:
        """Replace b in `x` by the solution, or by NaN if it cannot be found in float64."""
        digits = -math.log10(reduction)
        with np.errstate(all="ignore"):
            if self._top is None:
                self._build(chain, digits)
            elif isinstance(self._top, _Level) and not self._is_loaded:
                self._top.load(self._copy(chain))
            self._is_loaded = True
            for attempt in range(1, _MOST_ATTEMPTS + 1):
                if self._attempt(x, reduction, patience=attempt):
                    return
                if self._changes:
                    self._build(chain, digits)
                elif self._eliminate(chain, attempt, digits):
                    continue
                elif self._is_endless():
                    break
                else:
                    self._settle(least=2)
        x[:] = math.nan

    def _is_endless(self) -> bool:
        return not self._occupancy.sum() <= ENDLESS * len(self._occupancy)

    def _attempt(self, x: Array, reduction: float, patience: int) -> bool:
        ordered = x.take(self._order)
        if isinstance(self._top, ExactFactors):
            self._top.apply(ordered)
        elif (
            not self._top or self._is_endless() or not self._top.solve(ordered, reduction, patience)
        ):
            return False
        x[self._order] = ordered
        return True

    def _copy(self, chain: Model) -> Model:
        rates = _merge_groups(chain, self._gamma, np.ones(len(self._order)), self._rank)
        rates.reward[:] = 1.0
        return rates

    def eliminates_cheaply(self, chain: Model) -> bool:
        """Renumber the states, and eliminate them if that is cheap enough to do for each policy."""
        n_states, self._top, self._changes = len(chain.reward), None, 0
        if self._exact_work is not None:  # The old order saves a search, unless it fills in more.
            work = 2 * (self._exact_work + n_states)
            self._top = ExactFactors.within(work, self._copy(chain), 1.0)
        if self._top is None:
            components = graph.strong_components(chain)
            self._order, self._rank = components.states, np.full(n_states + 1, n_states, np.uint32)
            elimination.rank_breadth_first(chain, components, self._rank)
            rates = self._copy(chain)
            self._top = ExactFactors.within(_EXACT_WORK * count_outcomes(rates), rates, 1.0)
            self._exact_work = self._top.work if self._top else None
        self._is_ordered = True
        return self._top is not None

    def _build(self, chain: Model, digits: float) -> None:
        if not self._is_ordered and self.eliminates_cheaply(chain):
            return
        if self._dissect(chain, rates := self._copy(chain), _WORK_PER_DIGIT * digits):
            return
        size = count_outcomes(rates)
        self._top = _Level(rates, _Allowance(size, _COARSE_WORK * size), finest=True)
        self._settle(least=1)

    def _settle(self, least: int) -> None:
        """Build the coarse levels until they change no occupancy by over the factor `_SETTLED`."""
        assert isinstance(self._top, _Level)
        if not len(self._occupancy) or self._is_endless():
            self._occupancy = np.ones(len(self._order))
        occupancy = self._occupancy.take(self._order)
        for count in range(1, _MOST_BUILDS + 1):
            if not self._top.coarsen(occupancy) > _SETTLED and count >= least:
                break
        self._occupancy[self._order] = occupancy

    def _dissect(self, chain: Model, rates: Model, work_per_outcome: float) -> bool:
        work = _FREE_WORK + work_per_outcome * count_outcomes(rates)
        return self._eliminate_in(dissection_order(rates, work), chain, 2 * work)

    def _eliminate(self, chain: Model, attempt: int, digits: float) -> bool:
        """Turn to elimination after a failed attempt, and return whether that was affordable."""
        if attempt == 1 and self._dissect(chain, self._copy(chain), _HARD_WORK_PER_DIGIT * digits):
            return True
        if attempt != _ATTEMPTS and not self._is_endless():
            return False
        return self._eliminate_in(minimum_degree_order(self._copy(chain)), chain, math.inf)

    def _eliminate_in(self, order: Array | None, chain: Model, work: float) -> bool:
        """Eliminate the copy's states in `order` within `work`, or else change nothing."""
        if order is None:
            return False
        order, rank = self._order.take(order), self._rank.copy()
        rank[order] = np.arange(len(order))
        rates = _merge_groups(chain, self._gamma, np.ones(len(order)), rank)
        if exact := ExactFactors.within(work, rates, 1.0):
            self._top, self._order, self._rank = exact, order, rank
        return exact is not None


class _Allowance(NamedTuple):
    """What one visit to a level may cost: outcomes to sweep, or work to eliminate it instead."""

    outcomes: float
    work: float


class _Level:
    """A chain of rates, in the form of `kernels.dp.multigrid`, with all coarser levels."""

    def __init__(self, chain: Model, allowance: _Allowance, finest: bool = False) -> None:
        # A second step makes convergence independent of the number of levels (a K-cycle).
        self._steps = 2 if 2 * count_outcomes(chain) <= allowance.outcomes else 1
        outcomes, work = (limit / self._steps for limit in allowance)
        self._allowance = _Allowance(_DECAY * outcomes, work)
        self._sweeps = _FINEST_SWEEPS if finest else _COARSE_SWEEPS
        self._curvature = np.empty(_DIRECTIONS if finest else self._steps)
        self._work = np.empty((2 + 2 * len(self._curvature), len(chain.reward)))
        self._factors = IncompleteFactors(len(chain.reward))
        self._factors.sort(chain)
        self._coarse: ExactFactors | _Level | None = None
        self.load(chain)

    def load(self, chain: Model) -> None:
        """Replace the chain by a similar one, and keep the coarser levels."""
        self._chain = chain
        self._factors.load(chain, 1.0, 0.0, self._work[0])

    def coarsen(self, occupancy: Array) -> float:
        """Build the coarser levels from an estimate of `occupancy`, and improve that in place.

        Return the largest factor by which they raised or lowered it.
        """
        factors, self._coarse = self._factors, None
        source = self._chain.reward.take(factors.order)

        def swept(flow: Array, count: int) -> Array:
            kernels.sweep_flow(factors.lower, factors.upper, source, flow, self._work[0], count)
            factors.scatter(flow * factors.inverse, occupancy)
            return flow

        self._flow = swept(occupancy.take(factors.order) / factors.inverse, self._sweeps)
        coarse, group = _merge_twice(self._chain, occupancy, factors.order)
        self._group, self._correction = group.take(factors.order), np.empty(len(coarse.rows))
        change = np.ones(len(coarse.rows))
        if exact := ExactFactors.within(self._allowance.work, coarse, 1.0):
            self._coarse, change[:-1] = exact, exact.occupancy(coarse.reward)
        else:
            self._coarse = _Level(coarse, self._allowance)
            self._coarse.coarsen(change[:-1])
        swept(self._flow * change.take(self._group), 1)
        return float(max(change.max(), 1 / change.min()))

    def solve(self, x: Array, reduction: float, patience: int) -> bool:
        """Solve in place, or return False and change nothing once the residual shrinks too slowly.

        The first steps may raise it, since they correct a large smooth error with a rough one.
        """
        goal, step, limit = np.square(x).sum() * reduction**2, 0, math.inf
        self._begin(x)
        while not (square := self._step(step)) <= goal:
            limit = min(limit * _SLOWEST ** (2 / patience), square * 10**patience)
            if not square < limit:
                return False
            step += 1
            limit = math.inf if step == 1 else limit
        self._factors.scatter(self._work[0], x)
        return True

    def apply(self, x: Array) -> None:
        """Replace the right-hand side `x` by a rough solution."""
        self._begin(x)
        for step in range(self._steps):
            self._step(step)
        self._factors.scatter(self._work[0], x)

    def _begin(self, given: Array) -> None:
        self._work[0] = 0.0
        self._factors.gather(given, self._work[1])

    def _step(self, number: int) -> float:
        """Improve the solution, and return the squared norm of its residual."""
        assert self._coarse
        factors, groups = self._factors, (self._group, self._flow)
        kernels.restrict(*groups, self._work[1], self._correction)
        self._coarse.apply(self._correction[:-1])
        system = factors.lower, factors.upper, *groups, factors.inverse
        return kernels.descend(*system, self._correction, self._work, self._curvature, number)


def _merge_twice(chain: Model, weight: Array, order: Array) -> tuple[Model, Array]:
    """Merge pairs of states, and then pairs of those. Return that chain, and each state's group.

    The first pass runs against `order`, so that most states find their successors still free.
    """
    order, least = order[::-1].copy(), np.zeros(len(order))
    groups: list[Array] = []
    for _ in range(2):
        n = len(order)
        group, roles, strongest = np.empty(n + 1, np.uint32), np.empty(n, np.uint8), np.empty(n)
        n = kernels.pair_states(chain, weight, order, least, group, roles, strongest)
        chain = _merge_groups(chain, 1.0, weight, group)
        groups.append(group)
        weight, order, least = np.ones(n), chain.rows[:-1][::-1].copy(), strongest
    return chain, groups[1].take(groups[0])


def _merge_groups(chain: Model, gamma: float, weight: Array, group: Array) -> Model:
    """The chain of rates between groups. `group`, (S + 1,), ends with that of termination."""
    n, size = int(group[-1]), count_outcomes(chain) + int(group[-1])
    index = np.uint32 if size < 2**32 else np.uint64
    rows, start, stop = np.arange(n + 1, dtype=np.uint32), np.empty(n, index), np.empty(n, index)
    merged = Model(rows, start, stop, np.empty(n), np.empty(size), np.empty(size, np.uint32))
    kernels.merge_groups(chain, gamma, weight, group, merged, np.empty((2, len(group)), index))
    return merged
