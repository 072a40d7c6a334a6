"""Action elimination: upper bounds on the backups, so that sweeps can skip beaten actions."""

import math

import numpy as np

from .._mdp.backups import Chain
from .._mdp.dynamics import Dynamics
from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.dp.action_elimination import BEST_ROW, RowBounds, eliminating_sweep, max_increase
from ..kernels.dp.sweeps import GreedyArgs, Summary

_THRESHOLDS = (3, 16, 50_000), (5, 6, 1_000_000)


def is_worthwhile(dynamics: Dynamics) -> bool:
    """Whether a model is large enough for elimination to save more than its bookkeeping costs.

    Each of `_THRESHOLDS` is a minimum of rows per state, outcomes per row, and outcomes in all.
    Rows that many pairs share save more than elimination would.
    """
    n_rows, size = len(dynamics.model.reward), dynamics.n_outcomes
    return 4 * dynamics.sweep_cost > size and any(
        size >= least and size >= length * n_rows and n_rows >= actions * dynamics.n_states
        for actions, length, least in _THRESHOLDS
    )


class BackupBounds:
    """An upper bound on each row's backup, kept valid as the values change. See `RowBounds`."""

    def __init__(self, dynamics: Dynamics, gamma: float) -> None:
        self._dynamics, self._gamma = dynamics, gamma
        self._values, self._drift = np.zeros(dynamics.n_states + 1), 0.0
        self._bound = dynamics.model.reward.copy()
        self._queue = np.empty(len(self._bound), np.uint64)
        self._best_rows = np.empty(dynamics.n_states, BEST_ROW)

    def greedy_sweep(self, args: GreedyArgs, chain: Chain) -> list[Summary]:
        """`Dynamics.greedy_sweep` with elimination, where `chain` follows the current policy."""
        self._update(args[0])
        dynamics, matrix = self._dynamics, chain.matrix()
        assert matrix is not None
        bounds = RowBounds(matrix, self._bound, self._drift, self._queue, self._best_rows)
        arguments = dynamics.model, args, bounds, dynamics.n_outcomes / dynamics.n_rows
        return threads.run(eliminating_sweep, dynamics.partition(), *arguments)

    def can_reach(self, values: Array, least: Array) -> Array:
        """The rows whose backup of `values` may be at least their entry of `least`."""
        self._update(values)
        with np.errstate(over="ignore", invalid="ignore"):  # A NaN bound keeps the row.
            return np.flatnonzero(~(self._bound + self._drift < least))

    def _update(self, values: Array) -> None:
        """Add to the drift the most that a backup can have increased since the last values."""
        dynamics = self._dynamics
        dense = dynamics.model.successor is None
        size = dynamics.n_states + (dynamics.terminates and not dense)
        unevenness = dynamics.unevenness if dense else math.inf
        highest, scale = max_increase(self._values, values, size, unevenness)
        self._drift += self._gamma * highest + 4 * dynamics.unit * (scale + abs(self._drift))
