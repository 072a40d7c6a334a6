"""Policy evaluation: move the values towards the solution of v = r + γ·P·v for one policy."""

import math

import numpy as np

from .._mdp.dynamics import OUTCOMES_PER_THREAD, Dynamics, partition
from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model, load_policy
from ..kernels.dp.sweeps import evaluation_sweeps
from .linear_solver import LinearSolver, magnitude

_OUTCOMES_PER_CALL = 10_000_000  # Ctrl-C acts only between kernel calls.


class ValuesAndPolicy:
    """A solver's current `values` and `policy`. A sweep writes its result to `improved`."""

    def __init__(self, dynamics: Dynamics, gamma: float, values: Array | None) -> None:
        self.dynamics, self.gamma = dynamics, gamma
        self.values = np.zeros(dynamics.n_states + 1) if values is None else values
        self.improved = np.zeros(dynamics.n_states + 1)
        self.policy = dynamics.model.rows[:-1].copy()

    def advance(self) -> None:
        """Make `improved` the current values."""
        self.values, self.improved = self.improved, self.values


class PolicyEvaluator:
    """Evaluates the policy of `run`, by sweeps or by a linear solver, and updates its values.

    `chain` is the Markov chain that the policy induces, and `size` estimates its number of
    outcomes. `pack` allows a contiguous copy of those outcomes, which speeds up repeated sweeps.
    """

    def __init__(self, run: ValuesAndPolicy, pack: bool) -> None:
        dynamics, model = run.dynamics, run.dynamics.model
        n_states, width = dynamics.n_states, dynamics.longest_row
        self.size = max(1, dynamics.n_outcomes * n_states // len(model.reward))
        scattered = len(model.reward) > n_states or len(model.probability) > 2 * self.size
        pack, padded = pack and scattered, width * n_states
        copied = pack and model.successor is not None and padded < min(2 * self.size, 2**32)
        self._run, self._width = run, width if copied else 0
        self.chain = Model(
            np.arange(n_states + 1, dtype=np.uint32),
            np.zeros(n_states, model.start.dtype),
            np.zeros(n_states, model.start.dtype),
            np.zeros(n_states),
            np.zeros(padded) if copied else model.probability,
            np.zeros(padded, np.uint32) if copied else model.successor,
        )
        self._loaded = np.full(n_states, len(model.reward), np.uint32)
        self._partition = partition(self.chain.rows, self.size)
        # Several threads must synchronise after every sweep.
        self._batch = 1 if self.size >= 2 * OUTCOMES_PER_THREAD else _OUTCOMES_PER_CALL // self.size
        self.solver = LinearSolver(self.chain, run.gamma)

    def load_policy(self, switches: int) -> None:
        """Update `chain` to the current policy, in which `switches` states changed their action."""
        arguments = self._run.policy, self.chain, self._loaded, self._width
        threads.run(load_policy, self._partition, self._run.dynamics.model, *arguments)
        self.solver.note_changes(switches)

    def sweep(self, count: int) -> float:
        """Apply v ← r + γ·P·v `count` times. Return half the span of the last sweep's changes."""
        run = self._run
        while count:
            batch = min(count, self._batch)
            arguments = self.chain, self._width, run.values, run.gamma, run.improved, batch
            (low, high), *others = threads.run(evaluation_sweeps, self._partition, *arguments)
            if batch % 2:
                run.advance()
            count -= batch
        for other in others:
            low, high = min(low, other[0]), max(high, other[1])
        return (max(high, 0) - min(low, 0) if run.dynamics.terminates else high - low) / 2

    def solve(self, reduction: float, goal: float) -> None:
        """Solve for the policy's values, until the residual is `goal` or has shrunk by `reduction`.

        The unknown is the correction to the current values.
        """
        run = self._run
        self.sweep(1)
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
