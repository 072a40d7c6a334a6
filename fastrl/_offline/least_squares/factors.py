"""Factorise a square matrix, dense or sparse, in the way that its pattern makes cheapest."""

from collections.abc import Callable
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import scipy

from ..._utils.ordering import sparse_lu_order
from ...kernels.compiler.jit import Array

MOST_DENSE = 2**14  # unknowns of a dense factorisation: 2 GiB
_MANY = 5000  # With more unknowns than this, a sparse factorisation is tried first.
_MOST_WORK = 10**12  # multiplications in a sparse factorisation
_BLOCK = 256  # unknowns eliminated in one step

Solver: TypeAlias = Callable[[Array, bool], Array]  # The flag selects the transposed system.


def as_array(a: Any) -> Array:
    return a if isinstance(a, np.ndarray) else a.toarray()


def diagonal(like: Any, values: Array) -> Any:
    return np.diag(values) if isinstance(like, np.ndarray) else scipy.sparse.diags_array(values)


def factorised(a: Any) -> Solver | None:
    """Return a solver by LU factorisation, or None if a pivot is 0. It may overwrite `a`."""
    n = a.shape[0]
    if isinstance(a, np.ndarray):
        return _dense(a)
    if n > _MANY:
        order = _sparse_order(a, _MOST_WORK if n > MOST_DENSE else n**3 // 50)
        if order is not None:
            return _reordered(_sparse(a[order][:, order].tocsc()), order)
    if n > MOST_DENSE:
        raise ValueError(
            f"the samples use {n:,} features that overlap too much for a sparse solver; "
            f"use at most {MOST_DENSE:,}, for example with TileCoding(size=)"
        )
    order = _banded_order(a)
    return _reordered(_by_fronts(a[order][:, order]), order)


def damped_gram(a: Any, damping: float) -> Callable[[Array], Array]:
    """Return a function that applies (AAᵀ + damping²·I)⁻¹, by QR of Aᵀ stacked on damping·I.

    Forming AAᵀ would square the condition number. Each block of rows updates only the part of the
    factor that it reaches.
    """
    from scipy.linalg import cho_solve, lapack

    n = a.shape[0]
    order, stop = np.arange(n), 0
    if not isinstance(a, np.ndarray):
        order = _banded_order(a)
        a = a[order][:, order].tocsc()
    factor, back = np.zeros((n, n), order="F"), np.argsort(order)
    np.fill_diagonal(factor, damping)
    for first in range(0, n, _BLOCK):
        block = as_array(a[:, first : first + _BLOCK])
        if len(reached := np.flatnonzero(block.any(axis=1))):
            stop = max(stop, reached[-1] + 1)
            span, panel = slice(reached[0], stop), min(64, stop - reached[0])
            factor[span, span] = lapack.dtpqrt(0, panel, factor[span, span], block[span].T)[0]
    return lambda b: cho_solve((factor, False), b[order], check_finite=False)[back]


def _dense(a: Array) -> Solver | None:
    from scipy.linalg import lapack

    factors, pivots, singular = lapack.dgetrf(a.T, overwrite_a=True)  # Aᵀ needs no copy.
    return None if singular else lambda b, t: lapack.dgetrs(factors, pivots, b, trans=not t)[0]


def _by_fronts(a: Any) -> Solver | None:
    """Frontal LU: eliminate a block of unknowns at a time, in a dense matrix of those it touches.

    Pivots are sought within a block. LAPACK's band LU is slower, because it works on the
    greatest bandwidth throughout. Only SciPy's BLAS is used, as NumPy's threads would compete.
    """
    from scipy.linalg import blas, lapack

    n, by_columns = a.shape[0], a.tocsc()
    rest, stop, blocks = np.empty((0, 0)), 0, []
    for first in range(0, n, _BLOCK):
        size = min(_BLOCK, n - first)
        own = slice(first, first + size)
        rows, columns = a[own], by_columns[:, own]
        stop = max(stop, own.stop, *(x.indices.max(initial=0) + 1 for x in (rows, columns)))
        others = slice(own.stop, stop)
        corner, lower = columns[own].toarray("F"), columns[others].toarray("F")
        upper = rows[:, others].toarray("F")
        remainder = np.zeros((len(lower),) * 2, order="F")
        halves = slice(size), slice(size, None)
        quarters = corner, upper, lower, remainder
        for target, (i, j) in zip(quarters, product(halves, halves), strict=True):
            update = rest[i, j]
            target[: len(update), : update.shape[1]] += update
        corner, pivots, singular = lapack.dgetrf(corner, overwrite_a=True)
        if singular:
            return None
        if upper.size:
            upper = lapack.dlaswp(upper, pivots, overwrite_a=True)
            upper = blas.dtrsm(1, corner, upper, lower=True, diag=True, overwrite_b=True)
            lower = blas.dtrsm(1, corner, lower, side=True, overwrite_b=True)
            remainder = blas.dgemm(-1, lower, upper, 1, remainder, overwrite_c=True)
        swaps = lapack.dlaswp(np.arange(size, dtype=float)[:, None], pivots)[:, 0].astype(int)
        blocks.append((own, others, corner, swaps, lower, upper))
        rest = remainder

    def solve(b: Array, transposed: bool) -> Array:
        x = b.copy()
        for own, others, corner, swaps, lower, upper in blocks:
            given = x[own] if transposed else x[own][swaps]
            x[own] = blas.dtrsv(
                corner, given, lower=not transposed, trans=transposed, diag=not transposed
            )
            if upper.size:
                x[others] -= blas.dgemv(1, upper if transposed else lower, x[own], trans=transposed)
        for own, others, corner, swaps, lower, upper in reversed(blocks):
            if upper.size:
                x[own] -= blas.dgemv(1, lower if transposed else upper, x[others], trans=transposed)
            found = blas.dtrsv(corner, x[own], lower=transposed, trans=transposed, diag=transposed)
            x[own][swaps if transposed else ...] = found
        return x

    return solve


def _sparse(a: Any) -> Solver | None:
    from scipy.sparse.linalg import splu

    try:
        factors = splu(a, "NATURAL", diag_pivot_thresh=0.01, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    return lambda b, transposed: factors.solve(b, "T" if transposed else "N")


def _reordered(solver: Solver | None, order: Array) -> Solver | None:
    back = np.argsort(order)
    return solver and (lambda b, transposed: solver(b[order], transposed)[back])


def _banded_order(a: Any) -> Array:
    """An order of the unknowns that brings the entries near the diagonal."""
    return scipy.sparse.csgraph.reverse_cuthill_mckee(abs(a).tocsr())


def _sparse_order(a: Any, most_work: int) -> Array | None:
    links = (abs(a) + abs(a).T).sign()
    return sparse_lu_order(links + diagonal(links, 2 * links.sum(axis=1) + 1), links, most_work)
