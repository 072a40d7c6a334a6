"""Exact and incomplete triangular factors of I − γP, for the linear solver."""

import math
from itertools import count
from typing import Self

import numpy as np

from .._mdp.dynamics import outcomes_of
from .._utils.ordering import sparse_lu_order
from ..kernels.compiler.jit import Array
from ..kernels.dp import dissection, elimination, krylov
from ..kernels.dp.entries import Entries, substitute, substitute_transposed
from ..kernels.dp.model import Model
from . import graph

SMALL = 128  # A chain with at most this many states is always eliminated.
_MOST_WORK, _MOST_WORK_PER_OUTCOME = 10**10, 10**4
_WORK_PER_CUBE = 5.5  # Eliminating a cut of k states takes about this times k³ multiplications.
_WORK_PER_CALL = 50_000_000  # Ctrl-C acts only between kernel calls.


def count_outcomes(chain: Model) -> int:
    return int(chain.stop.sum() - chain.start.sum())


def minimum_degree_order(chain: Model) -> Array | None:
    """An order of a sparse chain's states in which elimination is affordable, or None.

    That means at most `_MOST_WORK` multiplications, or `_MOST_WORK_PER_OUTCOME`.
    """
    from scipy.sparse import csr_array, eye_array

    (positions, first), n = outcomes_of(chain), len(chain.reward)
    successor = np.asarray(chain.successor).take(positions)
    P = csr_array((np.ones(len(successor)), successor, first), (n, n + 1))[:, :n]
    most = max(_MOST_WORK, _MOST_WORK_PER_OUTCOME * P.nnz)
    return sparse_lu_order(n * eye_array(n) - P, P + P.T, most)


def dissection_order(chain: Model, most_work: float) -> Array | None:
    """A nested dissection of a chain's states, or None if its cuts promise over `most_work`."""
    edges, order = graph.reverse(chain), np.arange(len(chain.reward), dtype=np.uint32)
    marks, work = np.zeros(len(chain.rows), np.uint8), 0.0
    marks[-1] = dissection.PLACED
    for mark in count(0, 2):  # Each round at least halves every part.
        previous, order = order, order.copy()
        cubes = dissection.cut_parts(chain, edges, previous, order, marks, mark)
        work += _WORK_PER_CUBE * cubes
        if not cubes or work > most_work:
            break
    return None if cubes else order


def _entries(size: int) -> Entries:
    return Entries(np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size))


class ExactFactors:
    """The result of Gaussian elimination in the states' own order, and the `work` that it took."""

    def __init__(self, entries: Entries, inverse: Array, work: int) -> None:
        self._entries, self._inverse, self.work = entries, inverse, work

    @classmethod
    def within(cls, work: float, chain: Model, gamma: float) -> Self | None:
        """Eliminate, or return None once that is on course for over `work` multiplications."""
        n = len(chain.reward)
        scratch = elimination.Scratch(
            np.zeros(n), np.empty(n, np.uint32), np.empty(n), np.zeros(n + 1, np.uint64)
        )
        entries, inverse = _entries(count_outcomes(chain) + 2 * n + 16 * SMALL), np.empty(n)
        cursor = np.zeros(1, elimination.CURSOR)
        state = low = spent = 0
        while state < n:
            allowed = math.inf if n <= SMALL else work * (state / n + 1 / 8)
            if spent >= allowed:
                return None
            pause = math.ceil(min(allowed, spent + _WORK_PER_CALL))
            has_room = elimination.eliminate(chain, gamma, entries, inverse, scratch, cursor, pause)
            state, _, _, low, high, spent = cursor.item()
            if not has_room:
                full, entries = entries, _entries(2 * len(entries.weight))
                for old, new in zip(full, entries, strict=True):
                    new[:low], new[len(new) - high :] = old[:low], old[len(old) - high :]
        return cls(Entries(*(part[:low] for part in entries)), inverse, spent)

    def apply(self, x: Array) -> None:
        """x ← (I − γP)⁻¹·x."""
        with np.errstate(all="ignore"):  # A singular system has an infinite `inverse`.
            x *= self._inverse
        substitute(self._entries, x)

    def occupancy(self, source: Array) -> Array:
        """(I − γP)⁻ᵀ·source: the time spent in each state by walks that start from `source`."""
        flow = source.copy()
        substitute_transposed(self._entries, flow)
        return flow * self._inverse


class IncompleteFactors:
    """The triangles `lower` and `upper` of γP, with each state after its likeliest successor.

    Their rows and columns are positions in `order`, whose inverse is `rank`. Each row is scaled by
    its entry in `inverse`. The arrays are reused from one policy to the next.
    """

    def __init__(self, n_states: int) -> None:
        self.order, self.rank = np.empty(n_states, np.uint32), np.empty(n_states + 1, np.uint32)
        self.inverse, self.excess = np.empty(n_states), np.empty(n_states)
        self.lower = self.upper = self._entries = _entries(0)

    def sort(self, chain: Model) -> None:
        krylov.order_states(chain, self.order, self.rank, self.excess.view(np.int32))

    def load(self, chain: Model, gamma: float, relaxation: float, scratch: Array) -> None:
        """Factorise as `krylov.factorise` does. A `relaxation` of 0 gives Gauss-Seidel sweeps."""
        size = count_outcomes(chain)
        if size > len(self._entries.weight):
            self.lower = self.upper = self._entries = _entries(0)  # This frees the old ones first.
            self._entries = _entries(size + size // 32)
        arrays = self.order, self.rank, self._entries, self.inverse, self.excess, scratch
        low, high = krylov.factorise(chain, gamma, relaxation, *arrays)
        self.lower = Entries(*(part[:low] for part in self._entries))
        self.upper = Entries(*(part[high:] for part in self._entries))

    def gather(self, given: Array, scaled: Array) -> None:
        """Write a right-hand side to `scaled`, ordered and scaled like the rows."""
        krylov.permute(given, self.order, scaled)
        scaled *= self.inverse

    def scatter(self, ordered: Array, x: Array) -> None:
        krylov.permute(ordered, self.rank, x)
