"""Policy evaluation: move the values towards the solution of v = r + γ·P·v for one policy."""

import math
from functools import cached_property

import numpy as np

from .._mdp.backups import Backups
from ..kernels.compiler.jit import Array
from .linear_solver import LinearSolver, magnitude

_BATCH = 16  # Without a matrix, this many sweeps run between two tests of convergence.


class ValuesAndPolicy:
    """A solver's current `values` and `policy`. A sweep writes its result to `improved`."""

    def __init__(self, dynamics: Backups, gamma: float, values: Array | None) -> None:
        self.dynamics, self.gamma = dynamics, gamma
        self.values = np.zeros(dynamics.n_states + 1) if values is None else values
        self.improved = np.zeros(dynamics.n_states + 1)
        self.policy = dynamics.first_policy()

    def advance(self) -> None:
        """Make `improved` the current values."""
        self.values, self.improved = self.improved, self.values


class PolicyEvaluator:
    """Evaluates the policy of `run`, by sweeps or by a linear solver, and updates its values.

    `chain` is the Markov chain that the policy induces, and `size` is the cost of sweeping it.
    `pack` allows a contiguous copy of its outcomes, which speeds up repeated sweeps.
    """

    def __init__(self, run: ValuesAndPolicy, pack: bool) -> None:
        self._run, self.chain = run, run.dynamics.chain(pack)
        self.size = self.chain.size

    @cached_property
    def solver(self) -> LinearSolver | None:
        """None if the chain cannot be stored."""
        matrix = self.chain.matrix()
        return None if matrix is None else LinearSolver(matrix, self._run.gamma)

    def load_policy(self, switches: int) -> None:
        """Update `chain` to the current policy, in which `switches` states changed their action."""
        self.chain.load(self._run.policy)
        if solver := vars(self).get("solver"):
            solver.note_changes(switches)

    def sweep(self, count: int) -> float:
        """Apply v ← r + γ·P·v `count` times. Return half the span of the last sweep's changes."""
        run = self._run
        low, high = self.chain.sweep(run.values, run.gamma, run.improved, count)
        if count % 2:
            run.advance()
        return (max(high, 0) - min(low, 0) if run.dynamics.terminates else high - low) / 2

    def solve(self, reduction: float, goal: float) -> None:
        """Solve for the policy's values, until the residual is `goal` or has shrunk by `reduction`.

        The unknown is the correction to the current values.
        """
        run = self._run
        half_span = self.sweep(1)
        if self.solver is None:
            goal, previous = max(goal, half_span * reduction), math.inf
            while goal < half_span < previous:
                previous, half_span = half_span, self.sweep(_BATCH)
            return
        run.advance()  # Swap back, so the sweep's result is in `improved`.
        run.improved -= run.values
        change = run.improved[:-1]  # It holds the residual, and later the correction.
        largest = magnitude(change)
        if largest == 0:
            return
        change /= largest
        self.solver.solve(change, min(max(reduction, goal / largest), 0.1))
        if math.isfinite(magnitude(change) * largest):
            change *= largest
            run.values[:-1] += change
        else:  # The system is singular in float64. A sweep still makes progress.
            self.sweep(1)
