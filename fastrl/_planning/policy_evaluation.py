"""Policy evaluation: move the values towards the solution of v = r + γ·P·v for one policy."""

import math

import numpy as np

from .._mdp.backups import Backups
from ..kernels.compiler.jit import Array
from .linear_solver import LinearSolver
from .multigrid import ENDLESS

_BATCH = 16  # Without a matrix, this many sweeps run between two tests of convergence.
_SLIGHT_DISCOUNT = 1 - 1e-8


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
    `pack` allows a contiguous copy of its outcomes, which speeds up repeated sweeps. `solver` may
    be handed on to a run that differs only in its rewards, which saves setting it up again.
    """

    def __init__(self, run: ValuesAndPolicy, pack: bool) -> None:
        self._run, self.chain = run, run.dynamics.chain(pack)
        self.size = self.chain.size
        self.solver: LinearSolver | None = None
        self._amplification = 0.0

    def load_policy(self) -> None:
        """Update `chain` to the current policy."""
        self.chain.load(self._run.policy)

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
        if (matrix := self.chain.matrix()) is None:
            half_span = self.sweep(1)
            goal, previous = max(goal, half_span * reduction), math.inf
            while goal < half_span < previous:
                previous, half_span = half_span, self.sweep(_BATCH)
            return
        self.solver = self.solver or LinearSolver(matrix, run.gamma)
        self.solver.follow(matrix, run.policy)
        if self._correct(self.solver, reduction, goal):
            return
        # The system is singular in float64. A slight discount has the effect of very many sweeps.
        if not self._correct(LinearSolver(matrix, run.gamma * _SLIGHT_DISCOUNT), 0.1, goal):
            self.sweep(1)

    @np.errstate(under="ignore")
    def _correct(self, solver: LinearSolver, reduction: float, goal: float) -> bool:
        """Add the correction that `solver` finds, unless it is not finite. Return which.

        After a policy with `ENDLESS` episodes, the residual is mostly rounding error, which the
        next solve would amplify as much. That one therefore starts from zeros.
        """
        run = self._run
        if self._amplification > ENDLESS:
            run.values[:] = goal = 0.0
        self.sweep(1)
        run.advance()  # Swap back, so the sweep's result is in `improved`.
        run.improved -= run.values
        change = run.improved[:-1]  # It holds the residual, and later the correction.
        largest = _magnitude(change)
        if largest == 0:
            return True
        change /= largest
        solver.solve(change, min(max(reduction, goal / largest), 0.1))
        self._amplification = _magnitude(change)
        if not math.isfinite(self._amplification * largest):
            return False
        change *= largest
        run.values[:-1] += change
        return True


def _magnitude(values: Array) -> float:
    return float(np.maximum(values.max(), -values.min()))
