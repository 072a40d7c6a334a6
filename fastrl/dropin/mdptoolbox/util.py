"""Checks on transitions and rewards. They allow the rounding that `fastrl.MDP` allows."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...kernels.compiler.jit import Array
from ...kernels.dp.model import LEAST_PROBABILITY, SUM_TOLERANCE
from . import _layouts
from .error import NonNegativeError, SquareError, StochasticError


def check(P: Any, R: Any) -> None:
    """Raise one of `error`'s exceptions unless P and R describe a decision process."""
    matrices = _layouts.transitions(P)
    _layouts.rewards(R, matrices[0].shape[0], len(matrices))
    for action, matrix in enumerate(matrices):
        _check_matrix(f"P[{action}]", matrix)


def checkSquareStochastic(matrix: Any) -> None:
    """Raise one of `error`'s exceptions unless `matrix` is a transition matrix."""
    _check_matrix("the matrix", _layouts.numbers("matrix", matrix))


def isSquare(matrix: Any) -> bool:
    shape = np.shape(matrix)
    return len(shape) == 2 and shape[0] == shape[1]


def isStochastic(matrix: Any) -> bool:
    """Whether each row sums to 1."""
    return bool((abs(_row_sums(matrix) - 1) <= SUM_TOLERANCE).all())


def isNonNegative(matrix: Any) -> bool:
    return bool(_least(matrix) >= LEAST_PROBABILITY)


def getSpan(W: Any) -> Any:
    """The greatest value minus the least."""
    return np.max(W) - np.min(W)


def _check_matrix(name: str, matrix: Any) -> None:
    if not isSquare(matrix):
        raise SquareError(f"{name} has shape {np.shape(matrix)}; expected (S, S)")
    if not isStochastic(matrix):
        sums = _row_sums(matrix)
        row = abs(sums - 1).argmax()
        raise StochasticError(f"row {row} of {name} sums to {sums[row]:.7g}; expected 1")
    if not isNonNegative(matrix):
        raise NonNegativeError(f"{name} holds {_least(matrix):.7g}; expected probabilities")


def _row_sums(matrix: Any) -> Array:
    return np.ravel(_layouts.numbers("matrix", matrix).sum(axis=1, dtype=np.float64))


def _least(matrix: Any) -> float:
    return np.min(matrix.tocsr().data if sp.issparse(matrix) else matrix, initial=0)
