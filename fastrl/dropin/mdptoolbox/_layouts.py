"""Read the many layouts in which pymdptoolbox takes transitions and rewards."""

from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ..._utils import checks as check
from ...kernels.compiler.jit import Array
from .error import InvalidError, SquareError

Matrix: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix
Matrices: TypeAlias = Matrix | Sequence[Matrix]


def transitions(P: Any) -> Any:
    """Return one square matrix per action: an (A, S, S) array unchanged, or else a list."""
    matrices = _per_action("P", P) if _is_listed(P) else numbers("P", P)
    if getattr(matrices, "ndim", 3) != 3 or sp.issparse(matrices) or not len(matrices):
        raise InvalidError(f"P has shape {matrices.shape}; expected one (S, S) per action")
    shape = matrices[0].shape
    for action, matrix in enumerate(matrices):
        if matrix.ndim != 2 or matrix.shape != shape or not shape[0]:
            raise InvalidError(
                f"P[{action}] has shape {matrix.shape}; expected one (S, S) for all actions"
            )
    if shape[0] != shape[1]:
        raise SquareError(f"P[0] has shape {shape}; expected (S, S)")
    return matrices


def rewards(R: Any, n_states: int, n_actions: int) -> Any:
    """An (S, A) table, or a list of one (S, S) matrix per action."""
    given = _per_action("R", R) if _is_listed(R) else numbers("R", R)
    if isinstance(given, list):
        shapes, vectors = {part.shape for part in given}, {(n_states, 1), (1, n_states)}
        if len(given) == n_actions and shapes <= {(n_states,), *vectors}:
            if n_states == n_actions > 1 and isinstance(R[0], list | tuple):
                raise InvalidError(
                    f"R is a nested list with S = A = {n_states}, whose rows could be states or "
                    "actions; expected an (S, A) array, or a list of one array per action"
                )
            return np.stack([_dense(part).reshape(-1) for part in given]).T
        if len(given) == n_actions and shapes == {(n_states, n_states)}:
            return given
        if len(given) == n_states and shapes == {(n_actions,)}:
            return np.stack(given)
        if len(given) == n_states and shapes == {(1,)}:
            return np.stack(given).repeat(n_actions, axis=1)
        found = f"holds {len(given)} items of shape {' and '.join(map(str, sorted(shapes)[:3]))}"
    elif given.shape == (n_states,):
        return np.broadcast_to(_dense(given)[:, None], (n_states, n_actions))
    elif given.shape == (n_states, n_actions):
        return _dense(given)
    elif given.shape == (n_actions, n_states, n_states):
        return list(given)
    else:
        found = f"has shape {given.shape}"
    raise InvalidError(
        f"R {found}; with S={n_states} and A={n_actions}, expected an array (S,), (S, A) or "
        "(A, S, S), or a list of one (S,) or (S, S) per action"
    )


def reward_vectors(R: Any, matrices: Any) -> tuple[Array, ...]:
    """Each action's (S,) expected rewards, as copies."""
    given = rewards(R, matrices[0].shape[0], len(matrices))
    if isinstance(given, list):
        return tuple(map(_row_means, matrices, given))
    return tuple(given.T.copy())


def numbers(name: str, values: Any) -> Any:
    """A numeric array, or a sparse matrix as it is."""
    try:
        return values if sp.issparse(values) else check.numeric(name, values)
    except (TypeError, ValueError) as error:
        raise InvalidError(str(error)) from error


def _is_listed(values: Any) -> bool:
    """Whether `values` is a container of arrays rather than one array."""
    if isinstance(values, np.ndarray):
        listed = values.dtype == object and values.ndim == 1
    else:
        listed = isinstance(values, list | tuple | dict | deque)
    return listed and len(values) > 0 and not (isinstance(values, dict) and 0 not in values)


def _per_action(name: str, values: Any) -> Any:
    if not np.iterable(values[0]):
        return numbers(name, values)
    return [numbers(f"{name}[{action}]", values[action]) for action in range(len(values))]


def _dense(values: Any) -> Array:
    return values.toarray() if sp.issparse(values) else values


def _row_means(weights: Any, values: Any) -> Array:
    if not np.isfinite(values.tocsr().data if sp.issparse(values) else values).all():
        possible = sp.coo_array(weights)  # An impossible transition pays nothing, not 0·inf.
        possible.eliminate_zeros()
        paid = (sp.csr_array(values) if sp.issparse(values) else values)[possible.row, possible.col]
        return np.bincount(possible.row, possible.data * paid, weights.shape[0])
    if sp.issparse(weights) or sp.issparse(values):
        return sp.csr_array(weights).multiply(values).sum(axis=1)
    return np.einsum("ij,ij->i", *map(np.ascontiguousarray, (weights, values)))
