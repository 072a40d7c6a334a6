"""Policy evaluation: move the values towards the solution of v = r + γ·P·v for one policy."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from .._mdp.dynamics import OUTCOMES_PER_THREAD, Dynamics, outcomes_of, partition
from .._utils import threads
from .._utils.ordering import sparse_lu_order
from ..kernels.compiler.jit import Array
from ..kernels.dp import banded, krylov
from ..kernels.dp.model import Model, load_policy
from ..kernels.dp.sweeps import evaluation_sweeps

_BAND_WORK, _CACHED_BAND_WORK, _CACHED_BAND = 40, 200, 2**17  # See `narrow_band`.
_KRYLOV_STEPS, _USEFUL_REDUCTION = 1000, 1e-3  # See `_KrylovSolver.solve`.
_LU_WORK, _LU_WORK_PER_LINK, _WEAKEST_LINK = 10**10, 10**4, 1e-5  # See `_solve_sparse`.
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
        self._switches = n_states  # It counts from when the states were last ordered.

    def load_policy(self, switches: int) -> None:
        """Update `chain` to the current policy, in which `switches` states changed their action."""
        arguments = self._run.policy, self.chain, self._loaded, self._width
        threads.run(load_policy, self._partition, self._run.dynamics.model, *arguments)
        self._switches += switches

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

    def narrow_band(self) -> int | None:
        """The chain's upper bandwidth if banded elimination is faster than iterating, else None.

        That holds up to `_BAND_WORK` multiplications per outcome, or up to `_CACHED_BAND_WORK` if
        the band has at most `_CACHED_BAND` entries and so stays in the cache.
        """
        back, ahead = banded.bandwidth(self.chain)
        work = (back + len(self._loaded)) * (ahead + 4)
        cached = len(self._loaded) * ahead <= _CACHED_BAND
        return ahead if work <= (_CACHED_BAND_WORK if cached else _BAND_WORK) * self.size else None

    def solve(self, reduction: float, goal: float) -> None:
        """Solve for the policy's values, until the residual is `goal` or has shrunk by `reduction`.

        The unknown is the correction to the current values. A narrow band is solved directly, and
        any other chain by BiCGSTAB, or by sparse LU if that fails.
        """
        run = self._run
        self.sweep(1)
        run.advance()  # Swap back, so the sweep's result is in `improved`.
        run.improved -= run.values
        change = run.improved[:-1]  # It holds the residual, and later the correction.
        largest = _magnitude(change)
        if largest == 0:
            return
        change /= largest
        if (ahead := self.narrow_band()) is not None:
            n = len(change)
            scratch = np.empty((n, ahead)), np.empty(n), np.zeros(n + ahead)
            banded.solve_banded(self.chain, run.gamma, change, *scratch)
        else:
            if self._switches * 50 > len(change):
                self._krylov.order(self.chain)
                self._switches = 0
            reduction = min(max(reduction, goal / largest), 0.1)
            if not self._krylov.solve(self.chain, run.gamma, change, reduction):
                change[:] = _solve_sparse(self.chain, run.gamma, change, reduction)
        if math.isfinite(_magnitude(change) * largest):
            change *= largest
            run.values[:-1] += change
        else:  # The system is singular in float64. A sweep still makes progress.
            self.sweep(1)

    @cached_property
    def _krylov(self) -> "_KrylovSolver":
        return _KrylovSolver(len(self._loaded))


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


def _magnitude(values: Array) -> float:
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
            if not _magnitude(conditioned @ x - given[order]) < _magnitude(given):
                return np.full(n, np.nan)
    return solve(x)[np.argsort(order)]


def _lu_order(P: Any) -> Array | None:
    """An elimination order for I − γP, or None if the factorisation would take too long."""
    from scipy.sparse import eye_array

    most = max(_LU_WORK, _LU_WORK_PER_LINK * P.nnz)
    return sparse_lu_order(4 * eye_array(P.shape[0]) - P, P + P.T, most)
