"""Solve x = b + γ·P·x for the transition matrix P of a Markov chain.

The solver is a hierarchy of ever smaller chains. Each is swept with every state after its likeliest
successor, and the last is eliminated exactly. It has only the levels that a chain needs: a narrow
band is eliminated at once, and a chain on which one level converges quickly gets no other.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.dp import elimination
from ..kernels.dp.model import Model
from . import graph
from .bicgstab import SplitSystem, random_shadow
from .factors import SMALL, ExactFactors, IncompleteFactors, count_outcomes
from .multigrid import Hierarchy

_BAND_WORK, _CACHED_BAND_WORK, _CACHED_BAND = 40, 100, 2**17  # See `is_banded`.
_RELAXATION = 0.9  # 1 suits a chain with one goal, but is five times slower with many traps.
_GRACE, _STEPS, _STEPS_PER_DIGIT, _CALL_COST = 100, 40, 6, 30_000  # See `_OneLevel.solve`.
_MOST_COPIED = 250_000  # A chain with more entries is copied only once one level has failed.


class LinearSolver:
    """Solves (I − γP)·x = b, where row s of `chain` is row s of P.

    A row is empty for a terminal state, where b must be 0. Any other is a distribution over the S
    states and termination. The rewards of `chain` are not read.
    """

    def __init__(self, chain: Model, gamma: float) -> None:
        self._chain, self._gamma = chain, gamma
        self._policy: Array | None = None
        self._changes = len(chain.reward)
        self._levels: ExactFactors | _OneLevel | Hierarchy | None = None
        self._hierarchy, self._has_renumbered = Hierarchy(gamma), False

    def follow(self, chain: Model, policy: Array) -> None:
        """Solve for `chain` from now on. Its rows are the last one's wherever `policy` is."""
        self._chain = chain
        if self._policy is None:
            self._policy, self._changes = policy.copy(), len(policy)
        else:
            self._changes += int(np.count_nonzero(policy != self._policy))
            self._policy[:] = policy

    def solve(self, x: Array, reduction: float) -> None:
        """Replace b in `x`, (S,), by a solution whose residual is about `reduction` times b.

        Entries of b should be of order 1. If the system is singular in float64, `x` is not finite.
        """
        if self._changes:
            self._load(self._changes)
            self._changes = 0
        if isinstance(self._levels, ExactFactors):
            self._levels.apply(x)
            return
        if isinstance(self._levels, _OneLevel) and self._levels.solve(x, reduction, self._is_thin):
            return
        self._levels, self._has_renumbered = self._hierarchy, True
        self._hierarchy.solve(self._chain, x, reduction)

    def _is_thin(self) -> bool:
        """Whether renumbering makes elimination cheap. That is tried only once."""
        is_new, self._has_renumbered = not self._has_renumbered, True
        return is_new and self._hierarchy.eliminates_cheaply(self._chain)

    def _load(self, changes: int) -> None:
        """Start from the fewest levels again. A new policy often needs only a local correction."""
        chain, n_states = self._chain, len(self._chain.reward)
        keeps_hierarchy = self._hierarchy.survives(changes)
        if isinstance(self._levels, ExactFactors):  # Trying costs less than measuring the band.
            work, self._levels = _BAND_WORK * n_states, None
            if exact := ExactFactors.within(work, chain, self._gamma):
                self._levels = exact
                return
        if n_states <= SMALL or is_banded(chain):
            self._levels = None  # This frees the old arrays first.
            self._levels = ExactFactors.within(math.inf, chain, self._gamma)
        elif keeps_hierarchy:
            self._levels = self._hierarchy
        else:
            if not isinstance(self._levels, _OneLevel):
                self._levels = _OneLevel(n_states)
            self._levels.load(chain, self._gamma, changes)


def is_banded(chain: Model) -> bool:
    """Whether a chain leads only to such near state numbers that elimination beats iterating.

    That holds up to `_BAND_WORK` multiplications per outcome, or up to `_CACHED_BAND_WORK` if the
    band has at most `_CACHED_BAND` entries and so stays in the cache.
    """
    size = count_outcomes(chain)
    work, ahead = elimination.band_work(chain, _CACHED_BAND_WORK * size)
    is_cached = len(chain.reward) * ahead <= _CACHED_BAND
    return work <= size * (_CACHED_BAND_WORK if is_cached else _BAND_WORK)


class _OneLevel:
    """Preconditioned BiCGSTAB, with work arrays that are reused from one policy to the next."""

    def __init__(self, n_states: int) -> None:
        self._factors, self._work = IncompleteFactors(n_states), np.empty((6, n_states))
        self._shadow, self._unsorted = random_shadow(n_states), n_states

    def load(self, chain: Model, gamma: float, changes: int) -> None:
        self._chain, self._unsorted = chain, self._unsorted + changes
        if self._unsorted * 50 > len(self._shadow):
            self._factors.sort(chain)
            self._unsorted = 0
        self._factors.load(chain, gamma, _RELAXATION, self._work[0])

    def solve(self, given: Array, reduction: float, is_thin: Callable[[], bool]) -> bool:
        """Solve in place, or return False and change nothing if more levels would be faster.

        They cost about `_STEPS` steps, and `_STEPS_PER_DIGIT` for each digit of `reduction`, on a
        chain with `_CALL_COST` more entries. The rate of convergence is held against that. The
        residual often rises at first, so a slow start is forgiven for `_GRACE` / digits such steps,
        or for `_crossing` steps if those cost less, unless the chain is small and `is_thin`.
        """
        factors = self._factors
        system = SplitSystem(factors.lower, factors.upper, factors.excess, self._shadow, self._work)
        digits, scale = max(-math.log10(reduction), 1), 1 + _CALL_COST / system.size
        grace, most = scale * _GRACE / digits, scale * (_STEPS + _STEPS_PER_DIGIT * digits)

        def gives_up(steps: int, reached: float) -> bool:
            if reached < reduction ** (steps / most):
                return False
            if steps >= grace:
                return not steps < self._crossing <= most
            return system.size <= _MOST_COPIED and is_thin()

        factors.gather(given, self._work[1])
        if (x := system.solve(self._work[1], reduction, gives_up)) is not None:
            factors.scatter(x, given)
        return x is not None

    @cached_property
    def _crossing(self) -> float:
        """The steps that a walk in three or more dimensions needs, or else 0.

        Its residual stalls until the steps have crossed the chain, and then falls quickly. On a
        plane, where the distances are larger, elimination or more levels are faster.
        """
        goals = np.zeros(len(self._chain.rows), bool)
        goals[[self._factors.order[0], -1]] = True
        goals[:-1] |= self._chain.start == self._chain.stop
        distance = int(graph.distances(self._chain, goals).max())
        return distance / 2 if distance**2 < len(goals) / 2 else 0
