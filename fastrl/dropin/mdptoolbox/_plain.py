"""Plain sweeps with pymdptoolbox's stopping rules, which give a policy where no optimum exists.

At a discount of 1 the values may grow without end while the greedy policy settles. Programs rely on
that, and fastrl's solvers refuse it.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ...kernels.compiler.jit import Array
from .._solving import expectation

_EVALUATION_SWEEPS = 10_000


class Iterate(NamedTuple):
    v: Array
    policy: Array
    iterations: int
    settled: bool  # Whether the stopping rule ended it, and not the cap.
    before: Any = None  # In value iteration, the values before the last sweep.


class Sweeps(NamedTuple):
    P: Any  # One (S, S) matrix per action.
    R: Array  # (A, S)
    discount: float

    def backup(self, v: Array) -> tuple[Array, Array]:
        """The greedy policy and its values."""
        q = self.R + self.discount * np.stack([expectation(matrix, v) for matrix in self.P])
        q[np.isneginf(self.R)] = -np.inf
        return q.argmax(axis=0), q.max(axis=0)

    def value_iteration(self, v: Array, threshold: float, cap: int, sweeps: int = 0) -> Iterate:
        """With `sweeps` evaluations of each greedy policy, it is modified policy iteration."""
        for count in range(1, cap + 1):
            before, (policy, v) = v, self.backup(v)
            if _span(before, v) < threshold:
                return Iterate(v, policy, count, True, before)
            if sweeps:
                v = self._evaluated(policy, v, sweeps)
        return Iterate(v, policy, cap, False, before)

    def gauss_seidel(self, v: Array, threshold: float, cap: int) -> Iterate:
        """A last sweep, which is not counted, picks the policy."""
        stacked, n_states = self._stacked(), len(v)
        by_state = [stacked[state::n_states] for state in range(n_states)]
        v, policy = v.copy(), np.zeros(n_states, int)

        def sweep() -> float:
            before = v.copy()
            for state, rows in enumerate(by_state):
                q = self.R[:, state] + self.discount * expectation(rows, v)
                policy[state], v[state] = q.argmax(), q.max()
            return _span(before, v)

        count, settled = 0, False
        while count < cap and not settled:
            count, settled = count + 1, sweep() < threshold
        sweep()
        return Iterate(v, policy, count, settled)

    def policy_iteration(self, policy: Array, cap: int) -> Iterate:
        for count in range(1, cap + 1):
            v = self._evaluated(policy, np.zeros(len(policy)), _EVALUATION_SWEEPS)
            improved = self.backup(v)[0]
            if (settled := np.array_equal(improved, policy)) or count == cap:
                break
            policy = improved
        return Iterate(v, policy, count, settled)

    def q_learning(self, q: Array, steps: int) -> list[float]:
        """Update `q` in place at random pairs, and return the size of each update."""
        stacked, visits, sizes = sp.csr_array(self._stacked()), np.zeros(q.shape), []
        rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002
        q[np.isneginf(self.R.T)] = -np.inf
        for row in rng.integers(self.R.size, size=steps).tolist():
            entries = slice(*stacked.indptr[row : row + 2])
            chances = stacked.data[entries].clip(0).astype(np.float64)
            after = rng.choice(stacked.indices[entries], p=chances / chances.sum())
            pair = divmod(row, len(q))[::-1]
            visits[pair] += 1
            target = self.R.flat[row] + self.discount * q[after].max()
            change = (target - q[pair]) / visits[pair] ** 0.5 if np.isfinite(q[pair]) else 0.0
            q[pair] += change
            sizes.append(abs(change))
        return sizes

    def _stacked(self) -> Any:
        """The (A·S, S) rows of all actions."""
        if any(map(sp.issparse, self.P)):
            return sp.vstack(list(map(sp.csr_array, self.P)), "csr")
        return np.concatenate(self.P)

    def _evaluated(self, policy: Array, v: Array, sweeps: int) -> Array:
        rows = policy * len(v) + np.arange(len(v))
        chain, rewards = self._stacked()[rows], self.R.flat[rows]
        for _ in range(sweeps):
            before, v = v, rewards + self.discount * expectation(chain, v)
            if np.array_equal(before, v):
                break
        return v


def _span(before: Array, after: Array) -> float:
    """The span of the changes. A value that stays infinite has not changed."""
    return float(np.ptp(np.where((before == after) | np.isnan(before), 0.0, after - before)))
