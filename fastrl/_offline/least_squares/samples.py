"""Read a batch of samples in checked chunks, so that no array is as long as the batch."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..._core.transitions import Transitions
from ..._features.base import Features
from ..._features.spread import thinned
from ..._features.tables import sparse_matrix
from ..._utils import checks as check
from ..._utils.sparse import is_sparse
from ...kernels.compiler.jit import Array
from ..logs import LogReader
from .solving import System

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
Basis: TypeAlias = Features | ArrayLike | None

_DENSE_ENTRIES, _SPARSE_ENTRIES = 2**20, 2**19  # per chunk
_FEWEST_ROWS = 512  # With fewer in a dense chunk, memory limits the matrix product.


class FeatureRows:
    """A feature matrix: an array, a SciPy matrix, or observations and the basis to encode them."""

    def __init__(self, name: str, given: Any, basis: Features | None) -> None:
        self.name, self._basis = name, basis
        self._matrix: Any
        if basis is not None:
            self._matrix, _ = basis.rows(name, given)
            self.sparse, self.n_features = not basis.dense, basis.n_features
        else:
            self.sparse = is_sparse(given)
            self._matrix = (sparse_matrix if self.sparse else check.numeric)(name, given)
            if self._matrix.ndim != 2 or not self._matrix.shape[1]:
                expected = "(n_samples, n_features), or observations together with basis="
                raise ValueError(f"{name} has shape {self._matrix.shape}; expected {expected}")
            self.n_features = self._matrix.shape[1]

    def __len__(self) -> int:
        return self._matrix.shape[0]

    @property
    def n_active(self) -> float:
        """The mean number of entries in a sparse row.

        For a basis it has a floor, because the samples may favour its densest states.
        """
        if self._basis is None:
            return self._matrix.nnz / max(len(self), 1)
        return max(self._basis.mean_active, self._basis.n_active / 64)

    def chunks(self) -> Iterator[slice]:
        """The slices of rows in which to read the matrix."""
        if not self.sparse:
            fewest = min(_FEWEST_ROWS, self.n_features)
            size = max(_DENSE_ENTRIES // max(self.n_features, 16), fewest)
        else:
            size = max(int(_SPARSE_ENTRIES / max(self.n_active, 8)), 1)
        return (slice(k, min(k + size, len(self))) for k in range(0, len(self), size))

    def read(self, rows: slice, ignored: Any = False) -> Any:
        """Read rows as a float64 array or CSR matrix. The `ignored` ones may hold anything."""
        if self._basis is not None:
            return self._encode(self._basis, rows, ignored)
        if not self.sparse:
            return np.ascontiguousarray(self._matrix[rows], np.float64)
        starts = self._matrix.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        values = self._matrix.data[entries].astype(np.float64, copy=False)
        return csr(values, self._matrix.indices[entries], starts - starts[0], self.n_features)

    def _encode(self, basis: Features, rows: slice, ignored: Any) -> Any:
        wanted = ~np.broadcast_to(ignored, rows.stop - rows.start)
        numbers = np.flatnonzero(wanted) + rows.start
        observations = self._matrix[rows] if wanted.all() else self._matrix.take(numbers, axis=0)
        found = basis.matrix(self.name, observations, numbers)
        if self.sparse:
            starts = found.indptr[np.append(0, np.cumsum(wanted))]
            return csr(found.data, found.indices, starts, self.n_features)
        if wanted.all():
            return found
        matrix = np.zeros((len(wanted), self.n_features))
        matrix[wanted] = found
        return matrix

    def sample(self, earlier: Array | None = None) -> Array | None:
        """Some of these and of earlier observations, if the basis has bounds for them to fit."""
        if self._basis is None or self._basis._spread is None:
            return None
        rows = thinned(self._matrix)
        return rows.copy() if earlier is None else thinned(np.concatenate([earlier, rows]))

    def require_width(self, width: int, source: str) -> None:
        if self.n_features != width:
            raise ValueError(f"{self.name} has {self.n_features} columns but {source} has {width}")

    def require_finite(self, rows: slice, ignored: Any = False) -> None:
        entries = scipy.sparse.coo_array(self.read(rows, ignored))
        read = ~np.broadcast_to(ignored, entries.shape[0])[entries.row]
        for k in np.flatnonzero(~np.isfinite(entries.data) & read):
            position = rows.start + entries.row[k], entries.col[k]
            fault = check.entry(self.name, position, entries.data[k])
            raise ValueError(f"{fault}; expected a finite number")


def require_fitting_bounds(basis: Features | None, sample: Array | None) -> None:
    if basis is not None and basis._spread is not None and sample is not None:
        basis._spread.check(sample, complete=True)


def csr(values: Array, columns: Array, starts: Array, n_columns: int) -> Any:
    """Build a CSR matrix without SciPy's constructor, which copies slices of larger arrays."""
    matrix = scipy.sparse.csr_array((len(starts) - 1, n_columns))
    matrix.data = np.ascontiguousarray(values)
    matrix.indices, matrix.indptr = (np.ascontiguousarray(x, np.int32) for x in (columns, starts))
    return matrix


class Samples:
    """A log whose states are `FeatureRows`. Iterating gives each chunk's rows and transitions.

    In a chunk, `state` and `next_state` are matrices of features. `gamma` has an entry for each
    row, which is 0 at termination, and where it is 0 the next features may hold anything.
    """

    def __init__(self, reader: LogReader, *given: Any) -> None:
        log = reader.columns(given)
        self.features: FeatureRows = log.state
        self.next_features: FeatureRows = log.next_state
        self.next_features.require_width(self.features.n_features, "features")
        self.log, self._reader = log._replace(state=None, next_state=None), reader
        self.n_actions = 0  # `lspi` sets it, and the actions are checked against it.

    def __iter__(self) -> Iterator[tuple[slice, Transitions]]:
        # If only one side is sparse, the dense one decides how many rows fit.
        for rows in (self.next_features if self.features.sparse else self.features).chunks():
            chunk = self._checked(rows)
            gamma = np.where(chunk.terminated, 0, chunk.gamma)
            now = following = self.features.read(rows)
            if self.next_features is not self.features:
                following = self.next_features.read(rows, gamma == 0)
            reward = chunk.reward.astype(np.float64)
            yield rows, chunk._replace(state=now, reward=reward, next_state=following, gamma=gamma)

    def _checked(self, rows: slice) -> Transitions:
        """Check a chunk. On an error, check from row 0 so that the message has the true row."""
        with suppress(ValueError, IndexError):
            return self._reader.checked(self.log.take(rows), (0, self.n_actions))
        return self._reader.checked(self.log.take(slice(rows.stop)), (0, self.n_actions))

    def require_finite(self, system: System) -> None:
        """A NaN or infinite feature spoils the sums, so the features are searched only then."""
        entries = system.a if isinstance(system.a, np.ndarray) else system.a.data
        if not all(np.isfinite(values).all() for values in (entries, *system[1:])):
            for rows, chunk in self:
                self.features.require_finite(rows)
                self.next_features.require_finite(rows, chunk.gamma == 0)
            raise FloatingPointError("the sums overflow; scale the features or the rewards down")
