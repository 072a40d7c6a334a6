"""Factorise a square matrix, dense or sparse, in the way that its pattern makes cheapest."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..kernels import banded
from ..kernels.jit import Array

MOST_DENSE = 2**14  # unknowns of a dense factorisation: 2 GiB
_MANY = 5000  # unknowns, above which it pays to look for a sparse factorisation
_MOST_WORK = 10**12  # products in that
_BLOCK = 384

Solver: TypeAlias = Callable[[Array, bool], Array]  # the flag asks for the transposed system


def as_array(a: Any) -> Array:
    return a if isinstance(a, np.ndarray) else a.toarray()


def diagonal(like: Any, values: Array) -> Any:
    if isinstance(like, np.ndarray):
        return np.diag(values)
    from scipy.sparse import diags_array

    return diags_array(values)


def factorised(a: Any) -> Solver | None:
    """By LU, which may overwrite `a`. None if a pivot is 0."""
    n = a.shape[0]
    if isinstance(a, np.ndarray):
        return _dense(a)
    if n > _MANY:
        order = _thin_order(a, _MOST_WORK if n > MOST_DENSE else n**3 // 50)
        if order is not None:
            return _reordered(_sparse(a[order][:, order].tocsc()), order)
    if n > MOST_DENSE:
        raise ValueError(
            f"the samples use {n:,} features that overlap too much to solve for; expected at most "
            f"{MOST_DENSE:,} of those. Use fewer, as TileCoding(size=) gives"
        )
    order, entries = _narrow_order(a), a.tocoo()
    place = np.argsort(order)
    rows, columns = place[entries.row], place[entries.col]
    below, above = (rows - columns).max(initial=0), (columns - rows).max(initial=0)
    if 2 * below + above >= 1.3 * n:
        return _dense(a.toarray())
    band = np.zeros((2 * below + above + 1, n), order="F")
    band[below + above + rows - columns, columns] = entries.data
    return _reordered(_banded(band, below, above), order)


def damped_gram(a: Any, damping: float) -> Callable[[Array], Array]:
    """(AAᵀ + damping²·I)⁻¹, by QR of Aᵀ on top of damping·I.

    Forming AAᵀ would square the condition number. Each block of rows updates only the part of the
    factor that it reaches.
    """
    from scipy.linalg import cho_solve, lapack

    n = a.shape[0]
    order, stop = np.arange(n), 0
    if not isinstance(a, np.ndarray):
        order = _narrow_order(a)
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

    factors, pivots, singular = lapack.dgetrf(a.T, overwrite_a=True)  # LAPACK's order, uncopied
    return None if singular else lambda b, t: lapack.dgetrs(factors, pivots, b, trans=not t)[0]


def _banded(band: Array, *widths: int) -> Solver | None:
    from scipy.linalg import lapack

    factors, pivots, singular = lapack.dgbtrf(band, *widths, overwrite_ab=True)
    return None if singular else lambda b, t: lapack.dgbtrs(factors, *widths, b, pivots, t)[0]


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


def _narrow_order(a: Any) -> Array:
    """An order of the unknowns that brings the entries near the diagonal."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return reverse_cuthill_mckee(abs(a).tocsr())


def _thin_order(a: Any, most_work: int) -> Array | None:
    """An order in which to eliminate the unknowns, unless that takes too much work."""
    from scipy.sparse.linalg import spilu

    # SciPy shows its ordering only with factors, so ask for some that drop every entry.
    links = (abs(a) + abs(a).T).sign()
    dominant = (links + diagonal(links, 2 * links.sum(axis=1) + 1)).tocsc()
    order = np.argsort(spilu(dominant, drop_tol=1, fill_factor=1).perm_c)
    links = links.tocsr()[order][:, order]
    pattern = links.indptr.astype(np.int64), links.indices.astype(np.int64)
    scratch = np.zeros((3, len(order)), np.int64)
    return order if banded.fits_work(*pattern, scratch, most_work) else None
