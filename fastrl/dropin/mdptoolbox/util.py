"""Checks on transitions and rewards. They allow the rounding that `fastrl.MDP` allows."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...kernels.compiler.jit import Array
from ...kernels.dp.model import LEAST_PROBABILITY, SUM_TOLERANCE
from . import _layouts
from ._layouts import Matrices, Matrix
from .error import NonNegativeError, SquareError, StochasticError


def check(P: Matrices, R: Matrices) -> None:
    """Raise an error unless transitions and rewards describe a Markov decision process.

    Parameters
    ----------
    P : array_like or sequence of matrices
        An (A, S, S) array, or one dense or sparse (S, S) matrix per action.
    R : array_like or sequence of matrices
        An (S,), (S, A) or (A, S, S) array, or a list of one (S,) or (S, S) per action.

    Raises
    ------
    InvalidError
        If the shapes do not fit together.
    SquareError
        If a transition matrix is not square.
    StochasticError
        If a row does not sum to 1 within 1e-5.
    NonNegativeError
        If a probability is negative by more than float32's rounding.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> mdptoolbox.util.check(*mdptoolbox.example.forest())
    """
    matrices = _layouts.transitions(P)
    _layouts.rewards(R, matrices[0].shape[0], len(matrices))
    for action, matrix in enumerate(matrices):
        _check_matrix(f"P[{action}]", matrix)


def checkSquareStochastic(matrix: Matrix) -> None:
    """Raise an error unless `matrix` is a transition matrix.

    Parameters
    ----------
    matrix : array_like or sparse matrix
        The matrix to test.

    Raises
    ------
    SquareError
        If a transition matrix is not square.
    StochasticError
        If a row does not sum to 1 within 1e-5.
    NonNegativeError
        If a probability is negative by more than float32's rounding.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> mdptoolbox.util.checkSquareStochastic(np.eye(3))
    """
    _check_matrix("the matrix", _layouts.numbers("matrix", matrix))


def isSquare(matrix: Matrix) -> bool:
    """Test whether a matrix is square.

    Parameters
    ----------
    matrix : array_like or sparse matrix
        The matrix to test.

    Returns
    -------
    bool
        True if it has two axes of equal length.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> mdptoolbox.util.isSquare(np.ones((2, 3)))
    False
    """
    shape = np.shape(matrix)
    return len(shape) == 2 and shape[0] == shape[1]


def isStochastic(matrix: Matrix) -> bool:
    """Test whether each row of a matrix sums to 1.

    Parameters
    ----------
    matrix : array_like or sparse matrix
        The matrix to test.

    Returns
    -------
    bool
        True if every sum is within 1e-5 of 1. Signs are not checked.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> mdptoolbox.util.isStochastic(np.full((2, 2), 0.5))
    True
    """
    return bool((abs(_row_sums(matrix) - 1) <= SUM_TOLERANCE).all())


def isNonNegative(matrix: Matrix) -> bool:
    """Test whether a matrix has no negative entry.

    Parameters
    ----------
    matrix : array_like or sparse matrix
        The matrix to test.

    Returns
    -------
    bool
        True if no entry is below 0 by more than float32's rounding.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> mdptoolbox.util.isNonNegative(-np.eye(2))
    False
    """
    return bool(_least(matrix) >= LEAST_PROBABILITY)


def getSpan(W: Array) -> float:
    """Compute the span seminorm of an array.

    Parameters
    ----------
    W : ndarray
        Any numbers, such as the changes of the values in one sweep.

    Returns
    -------
    float
        The greatest entry minus the least.

    Examples
    --------
    >>> from fastrl.dropin import mdptoolbox
    >>> print(mdptoolbox.util.getSpan(np.array([2.0, -1.0, 0.5])))
    3.0
    """
    return np.max(W) - np.min(W)


def _check_matrix(name: str, matrix: Matrix) -> None:
    if not isSquare(matrix):
        raise SquareError(f"{name} has shape {np.shape(matrix)}; expected (S, S)")
    if not isStochastic(matrix):
        sums = _row_sums(matrix)
        row = abs(sums - 1).argmax()
        raise StochasticError(f"row {row} of {name} sums to {sums[row]:.7g}; expected 1")
    if not isNonNegative(matrix):
        raise NonNegativeError(f"{name} holds {_least(matrix):.7g}; expected probabilities")


def _row_sums(matrix: Matrix) -> Array:
    return np.ravel(_layouts.numbers("matrix", matrix).sum(axis=1, dtype=np.float64))


def _least(matrix: Any) -> float:
    return np.min(matrix.tocsr().data if sp.issparse(matrix) else matrix, initial=0)
