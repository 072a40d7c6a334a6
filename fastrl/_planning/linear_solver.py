"""Solve x = b + γ·P·x for the transition matrix P of a Markov chain."""

from functools import cached_property
from typing import Any

import numpy as np

from .._mdp.dynamics import outcomes_of
from .._utils.ordering import sparse_lu_order
from ..kernels.compiler.jit import Array
from ..kernels.dp import banded, krylov
from ..kernels.dp.model import Model

_BAND_WORK, _CACHED_BAND_WORK, _CACHED_BAND = 40, 200, 2**17  # See `narrow_band`.
_KRYLOV_STEPS, _USEFUL_REDUCTION = 1000, 1e-3  # See `_KrylovSolver.solve`.
_LU_WORK, _LU_WORK_PER_LINK, _WEAKEST_LINK = 10**10, 10**4, 1e-5  # See `_solve_sparse`.
_OUTCOMES_PER_CALL = 10_000_000  # Ctrl-C acts only between kernel calls.


class LinearSolver:
    """Solves (I − γP)·x = b, where row s of `chain` is row s of P.

    A row is empty for a terminal state, and is otherwise a distribution over the S states and
    termination. The rewards of `chain` are not read. Its rows may change in place between solves.
    """

    def __init__(self, chain: Model, gamma: float) -> None:
        self._chain, self._gamma = chain, gamma
        self._changes = len(chain.reward)  # It counts from when the states were last ordered.

    def note_changes(self, count: int) -> None:
        """Record that about `count` rows of the chain have changed."""
        self._changes += count

    def is_direct(self) -> bool:
        """Whether elimination alone solves the chain, at the cost of a few sweeps."""
        return self._narrow_band() is not None

    def solve(self, x: Array, reduction: float) -> None:
        """Replace b in `x`, (S,), by a solution whose residual is about `reduction` times b.

        Entries of b should be of order 1. If the system is singular in float64, `x` is not finite.
        """
        if (ahead := self._narrow_band()) is not None:
            n = len(x)
            scratch = np.empty((n, ahead)), np.empty(n), np.zeros(n + ahead)
            banded.solve_banded(self._chain, self._gamma, x, *scratch)
            return
        if self._changes * 50 > len(x):
            self._krylov.order(self._chain)
            self._changes = 0
        if not self._krylov.solve(self._chain, self._gamma, x, reduction):
            x[:] = _solve_sparse(self._chain, self._gamma, x, reduction)

    def _narrow_band(self) -> int | None:
        """The chain's upper bandwidth if banded elimination is faster than iterating, else None.

        That holds up to `_BAND_WORK` multiplications per outcome, or up to `_CACHED_BAND_WORK` if
        the band has at most `_CACHED_BAND` entries and so stays in the cache.
        """
        back, ahead = banded.bandwidth(self._chain)
        work = (back + len(self._chain.reward)) * (ahead + 4)
        size = int(self._chain.stop.sum() - self._chain.start.sum())
        cached = len(self._chain.reward) * ahead <= _CACHED_BAND
        return ahead if work <= (_CACHED_BAND_WORK if cached else _BAND_WORK) * size else None

    @cached_property
    def _krylov(self) -> "_KrylovSolver":
        return _KrylovSolver(len(self._chain.reward))


class _KrylovSolver:
    """Preconditioned BiCGSTAB, with work arrays that are reused from one policy to the next.

    The shadow residual is random. The usual choice, the first residual, breaks down when only a few
    states have a residual.
    """

    def __init__(self, n_states: int) -> None:
        self._order, self._rank = np.empty(n_states, np.uint32), np.empty(n_states + 1, np.uint32)
        self._excess, self._work = np.empty(n_states), np.empty((6, n_states))
        self._shadow = np.random.default_rng(0).random(n_states, np.float32)
        self._entries = _entries(0)

    def order(self, chain: Model) -> None:
        krylov.order_states(chain, self._order, self._rank, self._work.reshape(-1).view(np.int32))

    def solve(self, chain: Model, gamma: float, given: Array, reduction: float) -> bool:
        """given ← (I − γP)⁻¹·given. If the iteration fails, return False and change nothing.

        A residual that misses `reduction` within `_KRYLOV_STEPS` is still accepted if it shrank by
        `_USEFUL_REDUCTION`, because the next evaluation continues from there.
        """
        size = int(chain.stop.sum() - chain.start.sum())
        if size > len(self._entries.weight):
            self._entries = _entries(0)  # This frees the old arrays first.
            self._entries = _entries(size + size // 32)
        x, residual, direction, scratch, inverse = self._work[:5]
        factors = self._entries, inverse, self._excess, scratch
        low, high = krylov.factorise(chain, gamma, self._order, self._rank, *factors)
        lower = krylov.Entries(*(part[:low] for part in self._entries))
        upper = krylov.Entries(*(part[high:] for part in self._entries))

        krylov.permute(given, self._order, residual)
        residual *= inverse
        krylov.substitute(lower, residual)
        x[:], direction[:] = 0.0, residual
        system = lower, upper, self._excess, self._shadow, self._work
        first = krylov.bicgstab(*system, 0.0, 0)
        goal, steps = first * reduction**2, max(1, _OUTCOMES_PER_CALL // size // 2)
        for _ in range(0, _KRYLOV_STEPS, steps):
            square = krylov.bicgstab(*system, goal, min(steps, _KRYLOV_STEPS))
            if not square > goal:
                break
        if not square <= max(goal, first * _USEFUL_REDUCTION**2):
            return False
        krylov.substitute(upper, x)
        krylov.permute(x, self._rank, given)
        return True


def magnitude(values: Array) -> float:
    return float(np.maximum(values.max(), -values.min()))


def _entries(size: int) -> krylov.Entries:
    return krylov.Entries(np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size))


def _solve_sparse(chain: Model, gamma: float, given: Array, reduction: float) -> Array:
    """Return (I − γP)⁻¹·given by sparse LU, or NaN on failure. This is the last resort.

    A chain on which BiCGSTAB fails usually factorises with little fill-in. If it does not, ever
    more of its unlikely transitions are dropped, starting with those below `_WEAKEST_LINK`, and the
    factors of the rest precondition another BiCGSTAB.
    """
    from scipy.sparse import csr_array, eye_array
    from scipy.sparse.linalg import LinearOperator, bicgstab, splu

    (positions, first), n = outcomes_of(chain), len(given)
    successor = positions % n if chain.successor is None else chain.successor[positions]
    P = csr_array((chain.probability[positions], successor, first), (n, n + 1))[:, :n]
    P.eliminate_zeros()
    strong, order, weak = P.copy(), _lu_order(P), _WEAKEST_LINK
    while order is None:
        if (dropped := strong.data < weak).any():
            strong.data[dropped] = 0.0
            strong.eliminate_zeros()
            order = _lu_order(strong)
        weak *= 10
    system, factorised = ((eye_array(n) - gamma * x[order][:, order]).tocsc() for x in (P, strong))
    try:  # The diagonal is dominant, so no pivoting is needed.
        solve = splu(factorised, "NATURAL", diag_pivot_thresh=0.0).solve
    except RuntimeError:  # The system is singular in float64.
        return np.full(n, np.nan)
    x = given[order]
    if strong.nnz < P.nnz:
        conditioned = LinearOperator((n, n), lambda y: system @ solve(y), dtype=float)
        with np.errstate(all="ignore"):
            x = bicgstab(conditioned, x, rtol=reduction, maxiter=_KRYLOV_STEPS)[0]
            if not magnitude(conditioned @ x - given[order]) < magnitude(given):
                return np.full(n, np.nan)
    return solve(x)[np.argsort(order)]


def _lu_order(P: Any) -> Array | None:
    """An elimination order for I − γP, or None if the factorisation would take too long."""
    from scipy.sparse import eye_array

    most = max(_LU_WORK, _LU_WORK_PER_LINK * P.nnz)
    return sparse_lu_order(4 * eye_array(P.shape[0]) - P, P + P.T, most)
