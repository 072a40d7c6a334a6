"""A log's own frequencies as a model, in which what the log does not show stays unknown.

`MDP.estimate` censors such transitions, since a solver needs a whole model. Here a walk ends at
them, and the caller decides what the rest of that episode is worth.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._planning import graph, occupancy
from ..._planning.linear_solver import LinearSolver
from ...kernels.compiler.jit import Array
from ...kernels.dp.model import Model
from .episodes import Episodes

_REDUCTION = 1e-11


class Range(NamedTuple):
    low: float
    high: float


def ratio(above: Array, below: Array) -> Array:
    """above / below, and 0 where `below` is 0."""
    shape = np.broadcast_shapes(np.shape(above), np.shape(below))
    return np.divide(above, below, out=np.zeros(shape), where=below != 0)


def reward_range(log: Episodes, gamma: float, steps: float) -> Range:
    """The least and the most that logged rewards add up to in at most this many steps."""
    span, rest = (steps, 1.0) if gamma == 1 else ((1 - gamma**steps) / (1 - gamma), gamma**steps)

    def highest(sign: int) -> float:
        final, each = log.best_rewards[sign]
        if each == -np.inf:
            return float(final)
        total = each * span if each else 0.0
        return float(max(final, total + rest * max(final, 0.0)))

    return Range(-highest(-1) + 0.0, highest(1))


class Frequencies:
    """The mean `reward` of each pair, and the `matrix` of its next states, (S·A, S).

    A row that goes on to a next state that was not logged is like its pair's other rows that go on.
    If there are none, it counts towards the pair's `unknown` share, as does all of an unseen pair.
    """

    def __init__(self, log: Episodes, gamma: float) -> None:
        rows, counts = log.rows, log.counts
        self.log, self.gamma = log, gamma
        self.reward = ratio(log.by_pair(rows.reward), counts)
        self._blind = np.flatnonzero(rows.truncated & (rows.next_state < 0))
        self._next = np.where(rows.terminated, -1, rows.next_state)
        self.ending = ratio(log.by_pair(None, rows.terminated), counts)
        known = self._next >= 0
        pair, shape = log.pair[known], (counts.size, len(counts))
        self.matrix = csr_array((np.ones(len(pair)), (pair, self._next[known])), shape)
        seen, blind = self.matrix.sum(axis=1).reshape(counts.shape), log.by_pair(None, self._blind)
        self._boost = ratio(seen + blind, seen)
        self.matrix.data *= ratio(self._boost, counts).ravel().repeat(np.diff(self.matrix.indptr))
        self.unknown = np.where(counts == 0, 1.0, gamma * ratio(blind * (seen == 0), counts))
        self.logged = ratio(counts, counts.sum(axis=1, keepdims=True))

    def action_values(self, v: Array, fill: Array | float) -> Array:
        """One backup of `v`. An unknown future is worth `fill`, which may differ by state."""
        later = (self.matrix @ v).reshape(self.reward.shape)
        return self.reward + self.gamma * later + self.unknown * np.reshape(fill, (-1, 1))

    def targets(self, v: Array, fill: Array | float) -> Array:
        """r + γ·v[s′] for each row, whose mean over a pair's rows is its action value."""
        log, later = self.log, np.append(v, 0.0).take(self._next)
        if len(self._blind):
            mean = ratio((self.matrix @ v).reshape(self.reward.shape), 1 - self.ending)
            mean = np.where(self._boost > 0, mean, np.reshape(fill, (-1, 1))).take(log.pair)
            boosted = mean + self._boost.take(log.pair) * (later - mean)
            later = np.where(self._next >= 0, boosted, later)
            later[self._blind] = mean[self._blind]
        return log.rows.reward + self.gamma * later

    def state_variance(self, q: Array, squares: Array) -> Array:
        """The (S, 1) variance of `targets`, from each pair's mean and sum of squared errors."""
        counts, mean = self.log.counts, (self.logged * q).sum(axis=1, keepdims=True)
        total = (squares + counts * (q - mean) ** 2).sum(axis=1, keepdims=True)
        return ratio(total, counts.sum(axis=1, keepdims=True) - 1)


class EmpiricalChain:
    """The walks of a policy, (S, A), through some `Frequencies`.

    The policy's rows may sum to less than 1. The rest is `unknown`, as is the future of states from
    which, at γ = 1, the log shows no way to end.
    """

    def __init__(self, model: Frequencies, policy: Array) -> None:
        n_states, n_actions = policy.shape
        self._model, self.policy = model, policy
        taken = np.flatnonzero(policy)
        choice = (policy.take(taken), (taken // n_actions, taken)), (n_states, policy.size)
        matrix = model.gamma * (csr_array(*choice) @ model.matrix)
        absent = 1 - policy.sum(axis=1)
        self.unknown = (policy * model.unknown).sum(axis=1) + np.where(absent > 1e-9, absent, 0)
        goes_on = matrix.sum(axis=1)
        self._chain = _as_model(matrix, np.where(goes_on < 1 - 1e-12, 1 - goes_on, 0))
        if (endless := graph.closed_classes(self._chain)[:n_states] >= 0).any():
            self.policy = np.where(endless[:, None], 0, policy)
            self.unknown[endless] = 1.0
            matrix = csr_array(matrix.multiply(~endless[:, None]))
            self._chain = _as_model(matrix, (1 - matrix.sum(axis=1)).clip(0))
        self.reward = (self.policy * model.reward).sum(axis=1)
        self._solver = LinearSolver(self._chain, 1.0)

    def total(self, amounts: Array) -> Array:
        """From each state, the expected discounted sum of the (S,) amounts along the walk."""
        if not (scale := np.abs(amounts).max()):
            return np.zeros(len(amounts))
        self._solver.solve(x := amounts / scale, _REDUCTION)
        return _finite(x * scale)

    @cached_property
    def _parts(self) -> tuple[Array, Array]:
        """From each state, the rewards that are known, and the chance to come to the unknown."""
        return self.total(self.reward), self.total(self.unknown)

    def values(self, fill: Array | float) -> Array:
        if np.ndim(fill) and self.unknown.any():
            return self.total(self.reward + self.unknown * fill)
        return self._parts[0] + self._parts[1] * fill

    def range_of_unknown(self, widest: Range) -> Range:
        """The values of an unknown step with the worst reward and next state, and with the best.

        From that state the walk goes on, and may come to the unknown again. So the highest value
        is the least x with x ≥ r + γ·(known[s] + chance[s]·x) for each logged state s.
        """
        log, gamma = self._model.log, self._model.gamma
        known, chance = (part[log.counts.any(axis=1)] for part in self._parts)
        room = 1 - gamma * chance

        def highest(sign: int, limit: float) -> float:
            final, each = log.best_rewards[sign]
            gain, is_loop = each + gamma * sign * known, room < 1e-9
            if (gain[is_loop] >= 0).any():
                return limit
            return min(float((gain[~is_loop] / room[~is_loop]).max(initial=final)), limit)

        low, high = -highest(-1, -widest.low) + 0.0, highest(1, widest.high)
        return Range(low, high) if low <= high else widest

    def occupancy(self) -> Array:
        """The expected discounted number of visits to each state, from the log's start states."""
        walks = self._chain, self._model.log.start
        found = occupancy.quickly(*walks) or occupancy.by_elimination(*walks)
        return _finite(found.time if found else np.array(np.inf))


def _as_model(matrix: csr_array, ending: Array) -> Model:
    """Each row gets one more outcome, which ends the walk."""
    n = len(ending)
    first = (matrix.indptr + np.arange(n + 1)).astype(np.uint32)
    probability = np.insert(matrix.data, matrix.indptr[1:], ending)
    successor = np.insert(matrix.indices, matrix.indptr[1:], n).astype(np.uint32)
    rows = np.arange(n + 1, dtype=np.uint32)
    return Model(rows, first[:-1], first[1:], np.zeros(n), probability, successor)


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise FloatingPointError("the policy's episodes last too long for float64; lower gamma")
    return values
