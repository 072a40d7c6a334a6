"""Ready-made transitions and rewards, as (P, R)."""

# ruff: noqa: NPY002  (programs seed these examples with numpy.random.seed)

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..._utils import checks as check
from ...kernels.compiler.jit import Array
from ._arguments import expect, positive, whole

_MOST_DENSE_STATES = 2**16  # two such matrices take 64 GiB


def forest(
    S: int = 3, r1: float = 4, r2: float = 2, p: float = 0.1, is_sparse: bool = False
) -> tuple[Any, Array]:
    """A stand of trees with S ages. Action 0 lets it age, unless it burns with probability `p`.

    Action 1 fells it, which pays 1, but nothing at the youngest age and `r2` at the oldest.
    Waiting pays `r1` at the oldest age. P is (2, S, S), or two CSR matrices; R is (S, 2).
    """
    S = whole("S", S, 2, check.MAX_PAIRS // 2 if is_sparse else _MOST_DENSE_STATES)
    r1, r2, p = positive("r1", r1), positive("r2", r2), check.number("p", p)
    expect(0 <= p <= 1, "p", p, "a number from 0 to 1")
    ages, certain = np.arange(S), np.ones(S)
    fell = sp.csr_matrix((certain, (ages, 0 * ages)), (S, S))
    grow = sp.csr_matrix((certain, (ages, np.minimum(ages + 1, S - 1))), (S, S))
    P = [p * fell + (1 - p) * grow, fell]
    R = np.zeros((S, 2))
    R[1:, 1], R[-1] = 1, (r1, r2)
    return P if is_sparse else np.stack([matrix.toarray() for matrix in P]), R


def small() -> tuple[Array, Array]:
    """Two states and two actions."""
    P = [[[0.5, 0.5], [0.8, 0.2]], [[0.0, 1.0], [0.1, 0.9]]]
    return np.array(P), np.array([[5, 10], [-1, 2]])


def rand(S: int, A: int, is_sparse: bool = False, mask: Any = None) -> tuple[Any, Any]:
    """A random model with a reward from −1 to 1 on each transition.

    P and R are (A, S, S), or lists of CSR matrices. `mask`, (S, S) or (A, S, S), is 0 where a
    transition is impossible. Numbers are drawn in the original's order, so a seed keeps its model.
    """
    S = whole("S", S, 2, _MOST_DENSE_STATES)  # a third of a sparse one is filled
    A = whole("A", A, 2, 2 * _MOST_DENSE_STATES**2 // S**2)
    if mask is not None:
        if not hasattr(mask, "shape"):
            raise TypeError(f"mask is a {type(mask).__name__}; expected an array")
        expect(mask.shape in [(S, S), (A, S, S)], "mask.shape", mask.shape, "(S, S) or (A, S, S)")
        mask = check.finite(
            "mask", check.numeric("mask", mask)
        ).copy()  # an empty row is written to
    masks = [mask if mask is None or mask.ndim == 2 else mask[action] for action in range(A)]
    P, R = zip(*(_random_action(S, is_sparse, allowed) for allowed in masks), strict=True)
    return (list(P), list(R)) if is_sparse else (np.stack(P), np.stack(R))


def _random_action(S: int, is_sparse: bool, mask: Array | None) -> tuple[Any, Any]:
    rows = []
    for state in range(S):
        if mask is None:
            possible = np.random.random(S) > (2 / 3 if is_sparse else np.random.random())
        else:
            possible = mask[state]
        if not possible.any():
            possible[np.random.randint(S)] = True
        successors = np.flatnonzero(possible) if is_sparse else np.arange(S)
        weights, unit_rewards = np.random.random((2, len(successors)))
        weights *= possible[successors]
        rewards = (2 * unit_rewards - 1) * possible[successors]
        rows.append((successors, weights / weights.sum(), rewards))
    columns, P, R = map(np.concatenate, zip(*rows, strict=True))
    if not is_sparse:
        return P.reshape(S, S), R.reshape(S, S)
    first = np.cumsum([0] + [len(row[0]) for row in rows])
    return sp.csr_matrix((P, columns, first), (S, S)), sp.csr_matrix((R, columns, first), (S, S))
