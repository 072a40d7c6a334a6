"""Features of numbered states, stored in a table."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.sparse import compressed, is_sparse
from ..kernels.compiler.jit import Array
from ..kernels.features import encoder as kernels
from .base import MAX_FEATURES, Features, Positions

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix


def sparse_matrix(name: str, matrix: Any) -> Any:
    """A real SciPy matrix as CSR, without a copy if it is CSR already."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} has shape {matrix.shape} and dtype {matrix.dtype}; expected a real matrix"
        )
    return compressed(name, matrix)


class _TableFeatures(Features):
    n_inputs = 1
    n_states: int

    def _define_rows(self, arguments: dict[str, Any], *parts: Array) -> None:
        """Store the three arrays of a CSR matrix."""
        starts, columns, numbers = map(np.ascontiguousarray, parts, [np.int64, np.uint32, float])
        self.dense, self.n_active = False, max(int(np.diff(starts).max()), 1)
        self._define(arguments, kernels.look_up, starts, columns, numbers)

    @property
    def mean_active(self) -> float:
        return self.n_active if self.dense else len(self._tables[2]) / self.n_states

    def matrix(self, name: str, rows: Array, numbers: Positions = None) -> Any:
        if self.mean_active == self.n_active:
            return super().matrix(name, rows, numbers)
        states = rows[:, 0].astype(np.float64)
        good = (states >= 0) & (states < self.n_states) & (np.floor(states) == states)
        for k in np.flatnonzero(~good).tolist():  # The first of them raises the error.
            self.entries(name, rows[k : k + 1], [k if numbers is None else numbers[k]])
        return self._csr[states.astype(np.int64)]

    @cached_property
    def _csr(self) -> Any:
        """The table as CSR. Indexing it avoids padding every row to the length of the longest."""
        return scipy.sparse.csr_array(self._tables[::-1], (self.n_states, self.n_features))


class ArrayFeatures(_TableFeatures):
    """A row of features for each state, from an array or a sparse matrix.

    If at most half the entries are non-zero, only those are stored and used.

    Parameters
    ----------
    features : array_like or SciPy sparse matrix, of shape (n_states, n_features)
        The finite features of each state. They are copied.

    Examples
    --------
    >>> features = fastrl.ArrayFeatures([[1, 0.0], [1, 0.5], [1, 1.0]])
    >>> features(1)
    array([1. , 0.5])
    """

    def __init__(
        self, features: ArrayLike | sparray | spmatrix, *, _name: str = "features"
    ) -> None:
        sparse = is_sparse(features)
        matrix: Any = (sparse_matrix if sparse else check.numeric)(_name, features)
        if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"{_name} has shape {matrix.shape}; expected (n_states, n_features), "
                "with 1 to 2**30 features"
            )
        self.n_states, self.n_features = matrix.shape
        if sparse:
            matrix = matrix.astype(np.float64)  # This makes a copy.
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            starts, columns, numbers = matrix.indptr, matrix.indices, matrix.data
            for k in np.flatnonzero(~np.isfinite(numbers)):
                position = np.searchsorted(starts, k, "right") - 1, columns[k]
                fault = check.entry(_name, position, numbers[k])
                raise ValueError(f"{fault}; expected a finite number")
            n_entries = len(numbers)
        else:
            n_entries = int(np.count_nonzero(check.finite(_name, matrix)))

        if 2 * n_entries > self.n_states * self.n_features:
            matrix = np.array(matrix.toarray() if sparse else matrix, np.float64, order="C")
            self.dense, self.n_active = True, self.n_features
            self._define({"features": check.read_only(matrix)}, kernels.copy_row, matrix)
            return
        if not sparse:
            rows, columns = np.nonzero(matrix)
            starts = np.searchsorted(rows, np.arange(self.n_states + 1))
            numbers = matrix[rows, columns]
        self._define_rows({"n_features": self.n_features}, starts, columns, numbers)
        parts = map(check.read_only, self._tables)
        self._arguments.update(zip(["starts", "columns", "numbers"], parts, strict=True))

    def _one_step_alpha(self) -> float:
        """The step that moves the row of the greatest norm a tenth of the way to its target."""
        with np.errstate(over="ignore"):
            if self.dense:
                squares = np.einsum("sk,sk->s", *self._tables * 2)
            else:
                starts, _, numbers = self._tables
                states = np.repeat(np.arange(self.n_states), np.diff(starts))
                squares = np.bincount(states, np.square(numbers), 1)
        if not np.isfinite(squares).all():
            raise ValueError("features are so large that their squares overflow; scale them down")
        return super()._one_step_alpha() / max(float(squares.max()), 0.1)

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        if "features" in fields:
            return cls(fields["features"])
        parts = fields["numbers"], fields["columns"], fields["starts"]
        n_features = check.count("n_features", fields["n_features"])
        return cls(scipy.sparse.csr_array(parts, (len(parts[2]) - 1, n_features)))


class StateAggregation(_TableFeatures):
    """One feature for each group of states, which is 1 in that group's states and 0 elsewhere.

    Parameters
    ----------
    groups : array_like of int, or int
        Each state's group, numbered from 0. Or, together with `n_states`, a number of groups,
        which take the states in order and in equal shares.
    n_states : int, optional
        The number of states.

    Attributes
    ----------
    groups : ndarray of shape (n_states,)
        Each state's group. See `Features` for the attributes that all features have.

    Examples
    --------
    >>> features = fastrl.StateAggregation(3, n_states=6)
    >>> features.groups.tolist()
    [0, 0, 1, 1, 2, 2]
    >>> features(3)
    array([0., 1., 0.])
    """

    groups: Array

    def __init__(self, groups: ArrayLike, *, n_states: int | None = None) -> None:
        labels = check.numeric("groups", groups)
        if labels.ndim == 0 and n_states is not None:
            n_states = check.count("n_states", n_states, 1, check.MAX_PAIRS)
            n_groups = check.count("groups", groups)
            if not 1 <= n_groups <= n_states:
                raise ValueError(f"groups is {n_groups}; expected from 1 to n_states, {n_states}")
            labels = np.arange(n_states) * n_groups // n_states
        elif labels.ndim != 1 or not len(labels) or n_states not in (None, len(labels)):
            raise ValueError(
                f"groups has shape {labels.shape}; expected a group for each state, "
                "or a number of groups together with n_states"
            )
        labels = labels.view(np.uint8) if labels.dtype == bool else labels
        self.groups = check.read_only(check.indices("groups", labels, MAX_FEATURES).copy())
        self.n_states, self.n_features = len(labels), int(self.groups.max()) + 1
        starts, ones = np.arange(self.n_states + 1), np.ones(self.n_states)
        self._define_rows({"groups": self.groups}, starts, self.groups, ones)
