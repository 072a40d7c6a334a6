"""Example models, each returned as transitions and rewards (P, R)."""

# ruff: noqa: NPY002  (programs seed these examples with numpy.random.seed)

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..._utils import checks as check
from ...kernels.compiler.jit import Array
from . import _arguments as arg

_MOST_DENSE_STATES = 2**16  # Two such matrices take 64 GiB.


def forest(
    S: int = 3, r1: float = 4, r2: float = 2, p: float = 0.1, is_sparse: bool = False
) -> tuple[Any, Array]:
    """Build the forest management problem, in which the state is the age of a stand of trees.

    Action 0 waits: the stand gets one step older, unless a fire resets its age to 0. Action 1 cuts
    the trees, which also resets the age. Cutting pays 1, except at the youngest and the oldest age.

    Parameters
    ----------
    S : int, default 3
        The number of ages: at least 2, and at most 65,536 unless `is_sparse`.
    r1 : float, default 4
        What waiting pays at the oldest age. At other ages it pays 0.
    r2 : float, default 2
        What cutting pays at the oldest age. At the youngest it pays 0.
    p : float, default 0.1
        The probability of a fire in each step.
    is_sparse : bool, default False
        Whether to return sparse transition matrices.

    Returns
    -------
    P : ndarray or list
        The (2, S, S) transitions, or two CSR matrices.
    R : ndarray
        The (S, 2) rewards.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.forest(S=4)
    >>> P.shape, R[:, 1].tolist()
    ((2, 4, 4), [0.0, 1.0, 1.0, 2.0])
    """
    S = arg.integer("S", S, 2, check.MAX_PAIRS // 2 if is_sparse else _MOST_DENSE_STATES)
    r1, r2, p = arg.positive("r1", r1), arg.positive("r2", r2), arg.number("p", p)
    arg.expect(0 <= p <= 1, "p", p, "a number from 0 to 1")
    ages, certain = np.arange(S), np.ones(S)
    fell = sp.csr_matrix((certain, (ages, 0 * ages)), (S, S))
    grow = sp.csr_matrix((certain, (ages, np.minimum(ages + 1, S - 1))), (S, S))
    P = [p * fell + (1 - p) * grow, fell]
    R = np.zeros((S, 2))
    R[1:, 1], R[-1] = 1, (r1, r2)
    return P if is_sparse else np.stack([matrix.toarray() for matrix in P]), R


def small() -> tuple[Array, Array]:
    """Build a fixed model with two states and two actions.

    Returns
    -------
    P : ndarray
        The (2, 2, 2) transitions, by action, state and next state.
    R : ndarray
        The (2, 2) rewards, by state and action.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.small()
    >>> P.shape, R.shape
    ((2, 2, 2), (2, 2))
    """
    P = [[[0.5, 0.5], [0.8, 0.2]], [[0.0, 1.0], [0.1, 0.9]]]
    return np.array(P), np.array([[5, 10], [-1, 2]])


def rand(S: int, A: int, is_sparse: bool = False, mask: Array | None = None) -> tuple[Any, Any]:
    """Draw a random model, with a reward from −1 to 1 on each transition.

    It draws from NumPy's global generator in the same order as pymdptoolbox does, so
    `numpy.random.seed` gives the same model in both.

    Parameters
    ----------
    S, A : int
        The numbers of states and of actions, each at least 2.
    is_sparse : bool, default False
        Whether to return sparse matrices.
    mask : ndarray, optional
        (S, S) or (A, S, S), with 0 where a transition is impossible. By default it is random. A row
        that allows nothing gets one random successor.

    Returns
    -------
    P, R : ndarray or list
        The (A, S, S) transitions and rewards, or a list of A CSR matrices for each.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> P, R = mdptoolbox.example.rand(5, 2)
    >>> P.shape, np.allclose(P.sum(axis=2), 1)
    ((2, 5, 5), True)
    """
    S = arg.integer("S", S, 2, _MOST_DENSE_STATES)  # A third of a sparse one is filled.
    A = arg.integer("A", A, 2, 2 * _MOST_DENSE_STATES**2 // S**2)
    if mask is not None:
        if not hasattr(mask, "shape"):
            raise TypeError(f"mask is a {type(mask).__name__}; expected an array")
        arg.expect(
            mask.shape in [(S, S), (A, S, S)], "mask.shape", mask.shape, "(S, S) or (A, S, S)"
        )
        mask = sp.csr_array(mask).toarray() if sp.issparse(mask) else mask
        mask = check.finite("mask", check.numeric("mask", mask)).copy()  # Empty rows get filled.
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
