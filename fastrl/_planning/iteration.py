"""The state that every solver shares: values, their greedy policy, and the sweep between them."""

import math
import weakref
from array import array
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._mdp.dynamics import Dynamics
from .._utils import threads
from .._utils.terminal import Progress
from ..kernels.compiler.jit import Array
from ..kernels.dp import action_elimination, sweeps
from .action_elimination import BackupBounds, is_worthwhile
from .policy_evaluation import PolicyEvaluator


class Sweep(NamedTuple):
    """How a greedy sweep changed the values. Termination counts as a state that changed by 0."""

    low: float
    high: float
    rounding: float  # the most that rounding can have added to any value
    switches: int  # states whose action changed

    @property
    def half_span(self) -> float:
        return (self.high - self.low) / 2


class Iteration:
    def __init__(
        self, dynamics: Dynamics, gamma: float, values: Array | None = None, eliminate: bool = True
    ) -> None:
        model = dynamics.model
        self.dynamics, self.gamma = dynamics, gamma
        self.values = np.zeros(dynamics.n_states + 1) if values is None else values
        self.improved = np.zeros(dynamics.n_states + 1)
        self.policy = model.rows[:-1].copy()  # a row number for each state
        self.keeps_ties = False  # whether a switch must gain more than rounding can
        self._at_zero, self._rounding = values is None, 0.0
        self._stretches = dynamics.stretches()
        self.bounds = (
            BackupBounds(dynamics, gamma) if eliminate and is_worthwhile(dynamics) else None
        )

    def sweep(self) -> Sweep:
        """Back `values` up into `improved`, and make `policy` greedy."""
        dynamics, model = self.dynamics, self.dynamics.model
        margin = self._rounding if self.keeps_ties else -1.0
        gamma = 0.0 if self._at_zero and not self.values.any() else self.gamma  # reads no outcome
        self._at_zero, task = False, (self.values, gamma, self.improved, self.policy, margin)
        if self.bounds and gamma:
            self.evaluator.load_policy(0)
            bounds = self.bounds.for_sweep(self.values, self.evaluator.chain)
            arguments = model, task, bounds, dynamics.n_outcomes / len(model.reward)
            summaries = threads.run(
                action_elimination.eliminating_sweep, self._stretches, *arguments
            )
        else:
            summaries = threads.run(sweeps.greedy_sweep, self._stretches, model, task)
        (low, high, scale, switches), *others = summaries
        for other in others:
            low, high, scale = min(low, other[0]), max(high, other[1]), max(scale, other[2])
            switches += other[3]
        if not math.isfinite(scale + high - low):
            raise FloatingPointError("the values overflow float64; scale the rewards down")
        if dynamics.terminates:
            low, high = min(low, 0.0), max(high, 0.0)
        self._rounding = dynamics.unit * scale + dynamics.reward_error
        return Sweep(low, high, self._rounding, switches)

    @cached_property
    def evaluator(self) -> PolicyEvaluator:
        # A cycle of references would keep the arrays until the next collection.
        return PolicyEvaluator(weakref.proxy(self), pack=not self.keeps_ties)

    def advance(self) -> None:
        """Make `improved` the current values."""
        self.values, self.improved = self.improved, self.values

    def candidate_rows(self, values: Array, error: float) -> Array:
        """The rows that can be optimal, if `values` are within `error` of the optimum.

        The true values add at most `error` to a backup, and take at most that from a state's value.
        """
        dynamics = self.dynamics
        rounding = dynamics.unit * abs(values).max() + dynamics.reward_error
        least = (values[:-1] - (2 * error + 4 * rounding)).repeat(np.diff(dynamics.model.rows))
        if self.bounds is None:
            return np.flatnonzero(row_values(dynamics, values, self.gamma) >= least)
        # Ceilings depend on the number of threads, so they must not have the last word.
        rows = self.bounds.can_reach(values, least)
        return rows[row_values(dynamics.with_rows(rows), values, self.gamma) >= least[rows]]


class Budget:
    """Counts a solver's iterations, over all its stages, and shows them."""

    def __init__(self, limit: int, progress: bool | None) -> None:
        self.limit, self.used = limit, 0
        self.errors = array("d")  # one per iteration
        self._bar = Progress(progress, None, "sweep")

    def spend(self, error: float) -> bool:
        """Count one iteration, and say whether it was the last."""
        self.used += 1
        self.errors.append(error)
        self._bar.update(self.used, lambda: f"error {error:.1e}")
        return self.used >= self.limit

    def close(self) -> None:
        self._bar.close()


class StallDetector:
    """Tells slow progress from none, which is how the limits of float64 show."""

    def __init__(self) -> None:
        self.idle = 0  # iterations since the error was least or the values were highest
        self._least, self._highest = math.inf, -math.inf

    def record(self, error: float, values: Array, rounding: float) -> None:
        if error < self._least:
            self._least, self.idle = error, 0
        elif (mean := values.mean()) > self._highest + rounding:
            self._highest, self.idle = mean, 0
        else:
            self.idle += 1


def row_values(dynamics: Dynamics, values: Array, gamma: float) -> Array:
    q = np.empty(len(dynamics.model.reward))
    threads.run(sweeps.row_values, dynamics.stretches(), dynamics.model, values, gamma, q)
    return q


def advantages(dynamics: Dynamics, values: Array, gamma: float) -> tuple[Array, Array]:
    """For each row, an upper bound on its backup minus its state's value, and that bound's slack.

    With these as rewards, a model's optimal values are what `values` lack of its own.
    """
    upper, width = np.empty((2, len(dynamics.model.reward)))
    arguments = dynamics.model, values, gamma, dynamics.unit, upper, width
    threads.run(sweeps.advantages, dynamics.stretches(), *arguments)
    upper += dynamics.reward_error
    width += 2 * dynamics.reward_error
    return upper, width
