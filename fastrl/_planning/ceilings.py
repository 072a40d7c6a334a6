"""Upper bounds on the rows' backups, with which a sweep skips the actions that cannot be best."""

import numpy as np

from .._dynamics import Dynamics
from ..kernels.jit import Array
from ..kernels.model import Model
from ..kernels.sweeps import LEADER, Bounds

_SKIP_FROM = 6  # outcomes per row, from which skipping repays its bookkeeping


def pays(dynamics: Dynamics) -> bool:
    n_rows = len(dynamics.model.reward)
    return n_rows > 2 * dynamics.n_states and dynamics.n_outcomes >= _SKIP_FROM * n_rows


class Ceilings:
    """Each row's last backup less what `rise` was then, and the most that any can have risen."""

    def __init__(self, dynamics: Dynamics, gamma: float) -> None:
        self._dynamics, self._gamma = dynamics, gamma
        self._values, self._rise = np.zeros(dynamics.n_states + 1), 0.0
        self._ceiling = dynamics.model.reward.copy()
        self._queue = np.empty((len(self._ceiling), 2), np.uint32)
        self._leaders = np.empty(dynamics.n_states, LEADER)

    def at(self, values: Array, chain: Model) -> Bounds:
        self._move_to(values)
        return Bounds(chain, self._ceiling, self._rise, self._queue, self._leaders)

    def contenders(self, values: Array, error: float) -> Array:
        """The rows that can be optimal, if `values` are within `error` of the optimum.

        The true values add at most `error` to a backup, and take at most that from a state's value.
        As much again covers the rounding here, since `error` is more than that of a backup.
        """
        self._move_to(values)
        least = values[:-1] - (4 * error + self._rise)
        beaten = self._ceiling < least.repeat(np.diff(self._dynamics.model.rows))
        return np.flatnonzero(~beaten).astype(np.uint32)

    def _move_to(self, values: Array) -> None:
        dynamics = self._dynamics
        with np.errstate(over="ignore", invalid="ignore"):
            change = np.subtract(values, self._values, out=self._values)
            change = change if dynamics.terminates else change[:-1]
            highest, lowest = float(change.max()), float(change.min())
            largest = max(highest, -lowest)
            if dynamics.model.successor is None and 0 < largest < np.inf:
                # By Cauchy-Schwarz, a row that is nearly even sees nearly the mean change.
                shares = change[: dynamics.n_states] / largest
                swing = dynamics.unevenness * np.sqrt(np.square(shares - shares.mean()).sum())
                highest = min(highest, float(shares.mean() + swing) * largest)
        self._values[:] = values
        scale = max(float(values.max()), -float(values.min())) + largest + abs(self._rise)
        self._rise += self._gamma * highest + 4 * dynamics.unit * scale
