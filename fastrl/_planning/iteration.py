"""What all solvers share: the greedy sweep, the count of iterations, and the form of a result."""

import math
import weakref
from array import array
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._mdp.backups import Backups
from .._mdp.dynamics import Dynamics
from .._utils import checks as check
from .._utils.messages import brief
from .._utils.terminal import Progress
from ..kernels.compiler.jit import Array
from .action_elimination import BackupBounds, is_worthwhile
from .policy_evaluation import PolicyEvaluator, ValuesAndPolicy

OVERFLOW = "the values overflow float64; scale the rewards down"
ROUNDING = "float64 cannot resolve a smaller error in values this large; raise tol"
_FEW_SWITCHES, _LAST_SWEEPS = 0.1, 5  # See `Iteration.warm_up`.


class NoFiniteValueError(ValueError):
    """At γ = 1, the total reward from some state is infinite or undefined.

    Parameters
    ----------
    state : hashable
        One such state, by its label. It is kept as the attribute `state`.
    reason : str
        What is wrong with it, for the message.

    Examples
    --------
    >>> endless = fastrl.MDP([[[1.0]]], [1.0])
    >>> try:
    ...     fastrl.solve(endless, gamma=1)
    ... except fastrl.NoFiniteValueError as error:
    ...     print(error.state)
    0
    """

    def __init__(self, state: Any, reason: str) -> None:
        super().__init__(state, reason)
        self.state, self.reason = state, reason

    def __str__(self) -> str:
        problem = f"at gamma=1, state {brief(self.state)} has no finite value: {self.reason}"
        average = "the average reward from relative_value_iteration, which also takes policy="
        return f"{problem}; use gamma < 1, or {average}"


class Answer(NamedTuple):
    """A solver's result, before it becomes a `Solution`.

    Attributes
    ----------
    values : (S + 1,)
        The state values.
    q_basis : (S + 1,)
        The values whose backups are reported as the action values.
    policy : (S,)
        A row for each state.
    bound : float
        A guaranteed bound on the error of `values`.
    reason : str
        For the warning, if `bound` is above the tolerance: why, and what the user can do.
    policy_bound : float
        A bound on how far the policy's values lie below the optimum, if it is not twice `bound`.
    """

    values: Array
    q_basis: Array
    policy: Array
    bound: float
    reason: str = ""
    policy_bound: float | None = None


class Sweep(NamedTuple):
    """What a greedy sweep changed.

    Attributes
    ----------
    low, high : float
        The least and the greatest change of a value. Termination counts as a change of 0.
    rounding : float
        A bound on the rounding error of each new value, without the model's `reward_error`.
    switches : int
        The number of states whose action changed.
    """

    low: float
    high: float
    rounding: float
    switches: int

    @property
    def half_span(self) -> float:
        """Half the span seminorm of the changes."""
        return (self.high - self.low) / 2


class Iteration(ValuesAndPolicy):
    """The values and policy of a running solver, with the greedy sweep that improves them.

    With `keeps_ties` set, a state switches its action only for a gain above the rounding error, so
    that policy iteration cannot cycle among tied actions. `eliminate` allows action elimination.
    """

    def __init__(
        self, dynamics: Backups, gamma: float, values: Array | None = None, eliminate: bool = True
    ) -> None:
        super().__init__(dynamics, gamma, values)
        self.keeps_ties = False
        self._at_zero, self._rounding = values is None, 0.0
        self.bounds = None
        self._greedy_sweep = dynamics.greedy_sweeper() if eliminate else dynamics.greedy_sweep
        if eliminate and isinstance(dynamics, Dynamics) and is_worthwhile(dynamics):
            self.bounds = BackupBounds(dynamics, gamma)

    def warm_up(self) -> None:
        """Leave values of zero by partial sweeps, which improve the policy many times in one pass.

        They end once few states switch, which at first means that the best reward is a good start.
        """
        sweep = None
        for sweep in self.dynamics.partial_sweeps() if self._at_zero and self.gamma else ():
            self.evaluator.load_policy()
            self.evaluator.sweep(1)
            summaries = sweep((self.values, self.gamma, self.improved, self.policy, 0.0))
            self.advance()
            if sum(summary[3] for summary in summaries) < _FEW_SWITCHES * len(self.policy):
                break
        if sweep:
            self.evaluator.load_policy()
            self.evaluator.sweep(_LAST_SWEEPS)

    def sweep(self) -> Sweep:
        """Write the optimal backup of `values` to `improved`, and make `policy` greedy."""
        dynamics = self.dynamics
        margin = self._rounding if self.keeps_ties else -1.0
        # Values of zero add nothing, and a sweep at γ = 0 reads only the rewards.
        gamma = 0.0 if self._at_zero and not self.values.any() else self.gamma
        self._at_zero, task = False, (self.values, gamma, self.improved, self.policy, margin)
        if self.bounds and gamma:
            self.evaluator.load_policy()
            summaries = self.bounds.greedy_sweep(task, self.evaluator.chain)
        else:
            summaries = self._greedy_sweep(task)
        (low, high, scale, switches), *others = summaries
        for other in others:
            low, high, scale = min(low, other[0]), max(high, other[1]), max(scale, other[2])
            switches += other[3]
        if not math.isfinite(scale + high - low):
            raise FloatingPointError(OVERFLOW)
        if dynamics.terminates:
            low, high = min(low, 0.0), max(high, 0.0)
        self._rounding = dynamics.unit * scale
        return Sweep(low, high, self._rounding, switches)

    @cached_property
    def evaluator(self) -> PolicyEvaluator:
        """It holds this object weakly, since a reference cycle would delay freeing the arrays."""
        return PolicyEvaluator(weakref.proxy(self), pack=not self.keeps_ties)

    def candidate_rows(self, values: Array, error: float) -> Array:
        """The rows that can be optimal, given that `values` are within `error` of the optimum.

        With the true values, a backup is at most `error` higher and a state's value at most `error`
        lower. The elimination bounds depend on the number of threads, so they only preselect rows.
        """
        dynamics = self.dynamics
        rounding = dynamics.unit * abs(values).max() + dynamics.reward_error
        least = (values[:-1] - (2 * error + 4 * rounding)).repeat(np.diff(dynamics.rows))
        if self.bounds is None:
            return np.flatnonzero(dynamics.row_values(values, self.gamma) >= least)
        rows = self.bounds.can_reach(values, least)
        return rows[dynamics.with_rows(rows).row_values(values, self.gamma) >= least[rows]]


class Budget:
    """Counts a solver's iterations over all its stages, and shows them in a progress bar.

    `errors` gets one entry per iteration. `reason` is empty until `max_iterations` are spent.
    """

    def __init__(self, max_iterations: int | None = None, progress: bool | None = False) -> None:
        self._limit = check.limit("max_iterations", max_iterations, 1)
        self.is_limited = max_iterations is not None
        self.used, self.errors, self.reason = 0, array("d"), ""
        self._bar = Progress(progress, None, "sweep")

    def spend(self, error: float) -> None:
        self.used += 1
        self.errors.append(error)
        self._bar.update(self.used, lambda: f"error {error:.1e}")
        if self.used >= self._limit:
            self.reason = f"max_iterations is {self._limit}; raise it, or leave it out"

    def close(self) -> None:
        self._bar.close()
