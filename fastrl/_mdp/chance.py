"""The chance step of a backup, w = Chance·v, for pairs that share their outcomes.

A row of Chance is called an afterstate: all that the next state depends on once an action is taken.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.compiler.simd import LANES, TILE_ROWS
from ..kernels.dp import sweeps
from ..kernels.dp.factored import Choices, expect_shock, follow, shock_sweeps
from ..kernels.dp.model import Model
from .dynamics import OUTCOMES_PER_CALL, OUTCOMES_PER_THREAD, offsets, partition, ranges

# A dense product multiplies this many numbers in the time that a sweep reads one stored outcome.
DENSE_SPEED = 16
_CALL_COST = 12_000  # The Python calls of one sweep take as long as this many stored outcomes.

# Each state's reward and afterstate, and room for the expectations followed by a 0.
Policy = tuple[Array, Array, Array]


class Outcomes(NamedTuple):
    """The rows of Chance, with the fields that they have in a `Model`."""

    start: Array
    stop: Array
    probability: Array
    successor: Array | None

    def as_model(self, rows: Array) -> Model:
        return Model(rows, self.start, self.stop, np.zeros(len(self.start)), *self[2:])


class Chance(ABC):
    """A distribution of the next state for each afterstate.

    Attributes
    ----------
    lengths
        An upper bound on each afterstate's number of outcomes.
    cost
        The work of `expect`, as a number of stored outcomes that take as long.
    """

    lengths: Array
    cost: int

    @abstractmethod
    def expect(self, values: Array, out: Array) -> None:
        """Write each afterstate's expectation of `values` to `out`."""

    def sweep(self, policy: Policy, values: Array, gamma: float, spare: Array, count: int) -> None:
        """Apply v ← r + γ·P·v `count` times, writing to `spare` and `values` in turn."""
        for _ in range(count):
            self.expect(values, policy[2][:-1])
            follow(*policy, gamma, spare)
            values, spare = spare, values

    @property
    def sweep_cost(self) -> int:
        return self.cost + _CALL_COST

    @property
    @abstractmethod
    def outcomes(self) -> Outcomes:
        """The explicit rows, which may take far more memory."""


class StoredChance(Chance):
    """Explicit rows."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.lengths = outcomes.stop - outcomes.start
        self.cost, self._outcomes = int(self.lengths.sum()), outcomes
        self._model = outcomes.as_model(np.arange(len(self.lengths) + 1, dtype=np.uint32))

    def expect(self, values: Array, out: Array) -> None:
        bounds = partition(self._model.rows, self.cost)
        threads.run(sweeps.row_values, bounds, self._model, values, 1.0, out)

    @property
    def outcomes(self) -> Outcomes:
        return self._outcomes


class ShockChance(Chance):
    """The afterstate z·X + x leads to the state x·Z + z′ with the probability shock[z, z′].

    `first`, `successor` and `probability` hold the (Z, Z) shock matrix as CSR.
    """

    def __init__(self, first: Array, successor: Array, probability: Array, n_choices: int) -> None:
        self.first, self.successor, self.probability = first, successor, probability
        self.n_choices, self.n_shocks = n_choices, len(first) - 1
        self.lengths = np.diff(first).repeat(n_choices)
        # SciPy's product takes half the time of stored rows.
        dense, sparse = self.n_shocks**2 // DENSE_SPEED, len(successor) // 2 + self.n_shocks
        self.cost, self._is_dense = n_choices * min(dense, sparse), dense <= sparse

    @cached_property
    def _matrix(self) -> Any:
        """The shock in the form that `expect` multiplies."""
        n = self.n_shocks
        if not self._is_dense:
            from scipy.sparse import csr_array

            return csr_array((self.probability, self.successor, self.first), (n, n))
        blocks = np.zeros((math.ceil(n / TILE_ROWS), n, TILE_ROWS))
        block, row = np.divmod(np.arange(n).repeat(np.diff(self.first)), TILE_ROWS)
        blocks[block, self.successor, row] = self.probability
        return blocks

    def _scratch(self) -> tuple[Array, Array]:
        count = math.ceil(self.n_choices / LANES)
        return np.empty((count, self.n_shocks, LANES)), np.empty((count, TILE_ROWS, LANES))

    def expect(self, values: Array, out: Array) -> None:
        w = out.reshape(self.n_shocks, -1)
        if not self._is_dense:
            w[:] = self._matrix @ values[:-1].reshape(-1, self.n_shocks).T
            return
        panels, tiles = self._scratch()
        bounds = sorted(set(partition(np.arange(len(panels) + 1), self.cost)))
        threads.run(expect_shock, bounds, self._matrix, values, panels, tiles, w)

    @property
    def _fits_one_call(self) -> bool:
        """Whether one thread is enough, so that a kernel can run many sweeps."""
        return self._is_dense and self.cost < 2 * OUTCOMES_PER_THREAD

    def sweep(self, policy: Policy, values: Array, gamma: float, spare: Array, count: int) -> None:
        if not self._fits_one_call:
            super().sweep(policy, values, gamma, spare, count)
            return
        shock = self._matrix, *self._scratch(), policy[2][:-1].reshape(self.n_shocks, -1)
        most = 2 * (1 + OUTCOMES_PER_CALL // (self.cost + len(values)))  # It is even.
        for done in range(0, count, most):
            shock_sweeps(shock, policy, values, gamma, spare, min(most, count - done))

    @property
    def sweep_cost(self) -> int:
        return self.cost if self._fits_one_call else super().sweep_cost

    @cached_property
    def outcomes(self) -> Outcomes:
        """They are stored by x and then by z, which is the order of the states."""
        x, size = np.arange(self.n_choices, dtype=np.uint32), len(self.successor)
        first = offsets(np.tile(np.diff(self.first), len(x)))
        start, stop = (part.reshape(len(x), -1).T.ravel() for part in (first[:-1], first[1:]))
        successor = (x * np.uint32(self.n_shocks)).repeat(size).reshape(-1, size) + self.successor
        return Outcomes(start, stop, np.tile(self.probability, len(x)), successor.ravel())


class MixedChance(Chance):
    """A stochastic policy, followed by `chance`. Its afterstates are the states that have rows."""

    def __init__(self, choices: Choices, weights: Array, chance: Chance) -> None:
        self._first, self._chance = np.unique(choices.rows), chance
        self._n_states, start = len(choices.rows) - 1, self._first[:-1]
        self._policy = StoredChance(Outcomes(start, self._first[1:], weights, choices.after))
        lengths = np.add.reduceat(chance.lengths[choices.after], start, dtype=np.int64)
        self.lengths = lengths.clip(max=self._n_states + 1)
        self.cost = chance.cost + self._policy.cost

    def expect(self, values: Array, out: Array) -> None:
        w = np.empty(len(self._chance.lengths))
        self._chance.expect(values, w)
        self._policy.expect(w, out)

    @cached_property
    def outcomes(self) -> Outcomes:
        policy = _as_csr(self._policy.outcomes, len(self._chance.lengths) - 1)
        product = policy @ _as_csr(self._chance.outcomes, self._n_states)
        first = offsets(np.diff(product.indptr))
        return Outcomes(first[:-1], first[1:], product.data, product.indices.astype(np.uint32))


def _as_csr(outcomes: Outcomes, last_column: int) -> Any:
    from scipy.sparse import csr_array

    (positions, first), listed = ranges(outcomes.start, outcomes.stop), outcomes.successor
    successor = positions % last_column if listed is None else listed[positions]
    parts = outcomes.probability[positions], successor, first
    return csr_array(parts, (len(first) - 1, last_column + 1))
