"""Solve x = b + γ·P·x for the transition matrix P of a Markov chain.

The solver is a hierarchy of ever smaller chains. Each is swept with every state after its likeliest
successor, and the last is eliminated exactly. It has only the levels that a chain needs: a narrow
band is eliminated at once, and a chain on which one level converges quickly gets no other.
"""

import math

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.dp import elimination, krylov
from ..kernels.dp.entries import substitute
from ..kernels.dp.model import Model
from .factors import SMALL, ExactFactors, IncompleteFactors, count_outcomes
from .multigrid import Hierarchy

_BAND_WORK, _CACHED_BAND_WORK, _CACHED_BAND = 40, 200, 2**17  # See `is_banded`.
_RELAXATION = 0.9  # 1 suits a chain with one goal, but is five times slower with many traps.
_TRIAL_STEPS, _STEPS, _STEPS_PER_DIGIT = 8, 20, 5  # See `_OneLevel.solve`.
_OUTCOMES_PER_CALL = 10_000_000  # Ctrl-C acts only between kernel calls.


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
        self._hierarchy: Hierarchy | None = None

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
        if isinstance(self._levels, _OneLevel) and self._levels.solve(x, reduction):
            return
        self._levels = self._hierarchy = self._hierarchy or Hierarchy(len(x), self._gamma)
        self._hierarchy.solve(self._chain, x, reduction)

    def _load(self, changes: int) -> None:
        """Start from the fewest levels again. A new policy often needs only a local correction."""
        chain, n_states = self._chain, len(self._chain.reward)
        keeps_hierarchy = self._hierarchy is not None and self._hierarchy.survives(changes)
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
    (back, ahead), n_states = elimination.bandwidth(chain), len(chain.reward)
    most = _CACHED_BAND_WORK if n_states * ahead <= _CACHED_BAND else _BAND_WORK
    return (back + n_states) * (ahead + 4) <= most * count_outcomes(chain)


class _OneLevel:
    """Preconditioned BiCGSTAB, with work arrays that are reused from one policy to the next.

    The shadow residual is random. The usual choice, the first residual, breaks down when only a few
    states have a residual.
    """

    def __init__(self, n_states: int) -> None:
        self._factors, self._work = IncompleteFactors(n_states), np.empty((6, n_states))
        self._shadow = np.random.default_rng(0).random(n_states, np.float32)
        self._unsorted = n_states

    def load(self, chain: Model, gamma: float, changes: int) -> None:
        self._unsorted += changes
        if self._unsorted * 50 > len(self._shadow):
            self._factors.sort(chain)
            self._unsorted = 0
        self._factors.load(chain, gamma, _RELAXATION, self._work[0])

    def solve(self, given: Array, reduction: float) -> bool:
        """Solve in place, or return False and change nothing if more levels would be faster.

        They cost about `_STEPS` steps, and `_STEPS_PER_DIGIT` for each digit of `reduction`. The
        rate of convergence is held against that from `_TRIAL_STEPS` on.
        """
        factors, (x, residual, direction) = self._factors, self._work[:3]
        factors.gather(given, residual)
        substitute(factors.lower, residual)
        x[:], direction[:] = 0.0, residual
        system = factors.lower, factors.upper, factors.excess, self._shadow, self._work
        first = square = krylov.bicgstab(*system, 0.0, 0)
        size = len(x) + len(factors.lower.row) + len(factors.upper.row)
        batch, steps = 1 if size > _OUTCOMES_PER_CALL else _TRIAL_STEPS, 0
        goal, most = first * reduction**2, _STEPS - _STEPS_PER_DIGIT * math.log10(reduction)
        while not square <= goal < math.inf:
            if steps >= _TRIAL_STEPS and not square < first * reduction ** (2 * steps / most):
                return False
            square, steps = krylov.bicgstab(*system, goal, batch), steps + batch
        substitute(factors.upper, x)
        factors.scatter(x, given)
        return True
