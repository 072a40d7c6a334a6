"""A model's rows and rewards, with what planning needs to know about them."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Self

import numpy as np

from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.dp import sweeps
from ..kernels.dp.model import Model, load_policy
from .backups import Backups, Chain

EPS = float(np.finfo(np.float64).eps)
OUTCOMES_PER_THREAD = 150_000  # Below this, waking a thread costs more than it saves.
OUTCOMES_PER_CALL = 10_000_000  # Ctrl-C acts only between kernel calls.


def rounding_unit(longest_row: int) -> float:
    """A bound on a backup's relative error, from its sum and from normalising its row."""
    return (2 * longest_row + 10) * EPS


def offsets(counts: Array) -> Array:
    """0 and the running totals of `counts`, in the integer type that `Model` uses."""
    totals = np.zeros(len(counts) + 1, np.uint32 if counts.sum() < 2**32 else np.uint64)
    np.cumsum(counts, out=totals[1:], dtype=totals.dtype)
    return totals


def as_if_writable(array: Array) -> Array:
    """A writable view, for kernels that only read it.

    Numba treats a read-only array as another type, and would compile each kernel again for it.
    """
    if array.flags.writeable:
        return array
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def partition(rows: Array, n_outcomes: int) -> list[int]:
    """The bounds of each thread's range of states, chosen to give the threads equal rows."""
    parts = min(threads.get_num_threads(), n_outcomes // OUTCOMES_PER_THREAD)
    if parts < 2:
        return [0, len(rows) - 1]
    shares = (np.arange(1, parts) * int(rows[-1]) // parts).astype(rows.dtype)
    return [0, *np.searchsorted(rows, shares).tolist(), len(rows) - 1]


def ranges(start: Array, stop: Array) -> tuple[Array, Array]:
    """The ranges start[k]:stop[k] joined into one list, and where each begins in that list."""
    lengths = (stop - start).astype(np.int64)
    first = offsets(lengths)
    shift = start.astype(np.int64) - first[:-1].astype(np.int64)
    return np.repeat(shift, lengths) + np.arange(first[-1], dtype=np.int64), first


def outcomes_of(model: Model) -> tuple[Array, Array]:
    """The positions of all outcomes, row after row, and where each row begins in that list."""
    return ranges(model.start, model.stop)


def without_zeros(model: Model) -> tuple[Model, Array]:
    """A dense model as a sparse one, and the positions of the outcomes that it kept."""
    kept = np.flatnonzero(model.probability > 0)
    start, stop = (np.searchsorted(kept, x).astype(x.dtype) for x in (model.start, model.stop))
    successor = (kept % (len(model.rows) - 1)).astype(np.uint32)
    return Model(model.rows, start, stop, model.reward, model.probability[kept], successor), kept


def select_rows(model: Model, chosen: Array) -> Model:
    """The model with only some rows, given by their ascending numbers."""
    rows = np.searchsorted(chosen, model.rows).astype(np.uint32)
    return model._replace(
        rows=rows, start=model.start[chosen], stop=model.stop[chosen], reward=model.reward[chosen]
    )


def mixed_rewards(dynamics: Backups, weights: Array) -> tuple[Array, float]:
    """Each live state's expected reward, and the largest cancellation, Σp|r| − |Σpr|."""
    first_rows, terms = dynamics.rows[:-1][dynamics.live], weights * dynamics.reward
    reward = np.add.reduceat(terms, first_rows)
    return reward, max((np.add.reduceat(abs(terms), first_rows) - abs(reward)).max(), 0.0)


@dataclass(frozen=True)
class Dynamics(Backups):
    """The backups of a `Model`, which read each pair's own row.

    Attributes
    ----------
    unevenness
        A bound on the Euclidean distance of any dense row from the uniform distribution.
    """

    model: Model
    n_outcomes: int
    longest_row: int
    terminates: bool
    unit: float
    reward_error: float
    unevenness: float = math.inf

    @property
    def n_states(self) -> int:
        return len(self.model.rows) - 1

    @property
    def n_rows(self) -> int:
        return len(self.model.reward)

    @property
    def live(self) -> Array:
        return self.model.rows[1:] != self.model.rows[:-1]

    def partition(self) -> list[int]:
        return partition(self.model.rows, self.n_outcomes)

    def stored(self) -> Self:
        return self

    def first_policy(self) -> Array:
        return self.model.rows[:-1].copy()

    def greedy_sweep(self, args: sweeps.GreedyArgs) -> list[sweeps.Summary]:
        return threads.run(sweeps.greedy_sweep, self.partition(), self.model, args)

    def chain(self, pack: bool) -> Chain:
        return StoredChain(self, pack)

    def row_values(self, values: Array, gamma: float) -> Array:
        q = np.empty(self.n_rows)
        threads.run(sweeps.row_values, self.partition(), self.model, values, gamma, q)
        return q

    def advantages(self, values: Array, gamma: float) -> tuple[Array, Array]:
        upper, width = np.empty((2, self.n_rows))
        arguments = self.model, values, gamma, self.unit, upper, width
        threads.run(sweeps.advantages, self.partition(), *arguments)
        upper += self.reward_error
        width += 2 * self.reward_error
        return upper, width

    def with_rewards(self, reward: Array) -> Self:
        return replace(self, model=self.model._replace(reward=reward), reward_error=0.0)

    def with_rows(self, chosen: Array) -> Self:
        model = select_rows(self.model, chosen)
        return replace(self, model=model, n_outcomes=int((model.stop - model.start).sum()))

    def mixed(self, weights: Array) -> Backups:
        model, live = self.model, self.live
        first_rows, n_rows = model.rows[:-1][live], np.diff(model.rows)
        reward, cancelled = mixed_rewards(self, weights)
        if model.successor is None:
            from scipy.sparse import csr_array

            matrix = model.probability.reshape(-1, self.n_states)
            mixing = (weights, model.start // self.n_states, np.append(first_rows, len(weights)))
            probability = (csr_array(mixing, (len(reward), len(matrix))) @ matrix).ravel()
            first, successor = offsets(np.full(len(reward), self.n_states)), None
        else:
            positions, first = outcomes_of(model)
            probability = model.probability[positions] * np.repeat(weights, np.diff(first))
            first, successor = np.append(first[first_rows], first[-1:]), model.successor[positions]
        chain = Model(offsets(live), first[:-1], first[1:], reward, probability, successor)
        longest = int(np.diff(first).max())
        unit = self.unit + rounding_unit(longest + int(n_rows.max()))
        error = self.reward_error + unit * cancelled
        return Dynamics(chain, len(probability), longest, self.terminates, unit, error)


class StoredChain(Chain):
    """One row of a `Model` per state, which is a copy if `pack` allows one and it pays."""

    def __init__(self, dynamics: Dynamics, pack: bool) -> None:
        model, n_states, width = dynamics.model, dynamics.n_states, dynamics.longest_row
        self.size = max(1, dynamics.n_outcomes * n_states // len(model.reward))
        scattered = len(model.reward) > n_states or len(model.probability) > 2 * self.size
        pack, padded = pack and scattered, width * n_states
        copied = pack and model.successor is not None and padded < min(2 * self.size, 2**32)
        self._model, self._width = model, width if copied else 0
        self._chain = Model(
            np.arange(n_states + 1, dtype=np.uint32),
            np.zeros(n_states, model.start.dtype),
            np.zeros(n_states, model.start.dtype),
            np.zeros(n_states),
            np.zeros(padded) if copied else model.probability,
            np.zeros(padded, np.uint32) if copied else model.successor,
        )
        self._loaded = np.full(n_states, len(model.reward), np.uint32)
        self._partition = partition(self._chain.rows, self.size)

    def load(self, policy: Array) -> None:
        arguments = self._model, policy, self._chain, self._loaded, self._width
        threads.run(load_policy, self._partition, *arguments)

    def sweep(self, values: Array, gamma: float, spare: Array, count: int) -> tuple[float, float]:
        # Several threads must synchronise after every sweep.
        most = 1 if self.size >= 2 * OUTCOMES_PER_THREAD else OUTCOMES_PER_CALL // self.size
        while count:
            batch = min(count, most)
            arguments = self._chain, self._width, values, gamma, spare, batch
            (low, high), *others = threads.run(
                sweeps.evaluation_sweeps, self._partition, *arguments
            )
            if batch % 2:
                values, spare = spare, values
            count -= batch
        for other in others:
            low, high = min(low, other[0]), max(high, other[1])
        return low, high

    def matrix(self) -> Model:
        return self._chain
