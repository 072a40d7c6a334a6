"""A model's rows and rewards, with what planning needs to know about them."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Self

import numpy as np

from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model

EPS = float(np.finfo(np.float64).eps)
OUTCOMES_PER_THREAD = 150_000  # Below this, waking a thread costs more than it saves.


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


@dataclass(frozen=True)
class Dynamics:
    """A `Model`, with the sizes and error bounds that the solvers need.

    Attributes
    ----------
    terminates
        False only if no episode can end.
    unit
        A bound on a backup's relative rounding error, from `rounding_unit`.
    reward_error
        A bound on the further absolute error from cancellation in the expected rewards.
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
    def live(self) -> Array:
        """Which states are not terminal."""
        return self.model.rows[1:] != self.model.rows[:-1]

    def partition(self) -> list[int]:
        return partition(self.model.rows, self.n_outcomes)

    def with_rewards(self, reward: Array) -> Self:
        return replace(self, model=self.model._replace(reward=reward), reward_error=0.0)

    def with_rows(self, chosen: Array) -> Self:
        model = select_rows(self.model, chosen)
        return replace(self, model=model, n_outcomes=int((model.stop - model.start).sum()))

    def mixed(self, weights: Array) -> "Dynamics":
        """The chain of a stochastic policy, given the positive probability of taking each row."""
        model, live = self.model, self.live
        first_rows, n_rows = model.rows[:-1][live], np.diff(model.rows)
        reward = np.add.reduceat(weights * model.reward, first_rows)
        cancelled = np.add.reduceat(weights * abs(model.reward), first_rows) - abs(reward)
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
        error = self.reward_error + unit * max(cancelled.max(), 0.0)
        return Dynamics(chain, len(probability), longest, self.terminates, unit, error)
