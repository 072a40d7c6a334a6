"""Read a batch of samples in checked chunks, so that nothing as long as the batch is made."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._features.base import Features
from ..._features.tables import sparse_matrix
from ..._utils import checks as check
from ..._utils.sparse import is_sparse
from ...kernels.compiler.jit import Array
from .solving import System

_DENSE_ENTRIES, _SPARSE_ENTRIES = 2**20, 2**19  # in a chunk
_FEWEST_ROWS = 512  # of a dense chunk; a matrix product of fewer is bound by memory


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
                shape = self._matrix.shape
                expected = "(n_samples, n_features), or observations together with basis="
                raise ValueError(f"{name} has shape {shape}; expected {expected}")
            self.n_features = self._matrix.shape[1]

    def __len__(self) -> int:
        return self._matrix.shape[0]

    @property
    def n_active(self) -> float:
        """Entries in a sparse row, on average."""
        if self._basis is None:
            return self._matrix.nnz / max(len(self), 1)
        return max(self._basis.mean_active, self._basis.n_active / 64)  # samples may favour some

    def stretches(self) -> Iterator[slice]:
        """The chunks to read it in."""
        if not self.sparse:
            size = max(
                _DENSE_ENTRIES // max(self.n_features, 16), min(_FEWEST_ROWS, self.n_features)
            )
        else:
            size = max(int(_SPARSE_ENTRIES / max(self.n_active, 8)), 1)
        return (slice(k, min(k + size, len(self))) for k in range(0, len(self), size))

    def read(self, rows: slice, ignored: Any = False) -> Any:
        """Some rows in float64, as an array or CSR. Those `ignored` may hold anything."""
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

    def require_finite(self, rows: slice, ignored: Any = False) -> None:
        from scipy.sparse import coo_array

        entries = coo_array(self.read(rows, ignored))
        read = ~np.broadcast_to(ignored, entries.shape[0])[entries.row]
        for k in np.flatnonzero(~np.isfinite(entries.data) & read):
            position = rows.start + entries.row[k], entries.col[k]
            fault = check.entry(self.name, position, entries.data[k])
            raise ValueError(f"{fault}; expected a finite number")


def csr(values: Array, columns: Array, starts: Array, n_columns: int) -> Any:
    """SciPy's constructor would copy an array that is a small part of another."""
    from scipy.sparse import csr_array

    matrix = csr_array((len(starts) - 1, n_columns))
    matrix.data = np.ascontiguousarray(values)
    matrix.indices, matrix.indptr = (np.ascontiguousarray(x, np.int32) for x in (columns, starts))
    return matrix


def part(checked: Callable[[str, Array], Array], name: str, values: Array, rows: slice) -> Array:
    """Check some rows of a column. An error names the position in the whole."""
    try:
        return checked(name, values[rows])
    except (ValueError, IndexError):
        pass
    return checked(name, values)


class Chunk(NamedTuple):
    rows: slice
    now: Any
    following: Any  # may hold anything where `discounts` is 0
    rewards: Array
    discounts: Array
    ended: Array


class Transitions:
    """Iterate over it for its chunks."""

    def __init__(
        self,
        now: FeatureRows,
        rewards: Any,
        following: FeatureRows,
        terminated: Any,
        truncated: Any,
        gamma: Any,
    ) -> None:
        self.now, self.following = now, following
        if following.n_features != now.n_features:
            raise ValueError(
                f"{following.name} has {following.n_features} columns "
                f"but {now.name} has {now.n_features}"
            )
        self._reward_name = "returns" if following is now else "rewards"
        self._rewards = check.column(self._reward_name, rewards)
        self._terminated = check.column("terminated", terminated)
        self._truncated = None if truncated is None else check.column("truncated", truncated)
        if not check.is_lone(gamma):
            self._gamma = check.column("gamma", gamma)
        else:
            self._gamma = np.broadcast_to(check.fraction("gamma", gamma), len(now))
        columns: dict[str, Any] = {now.name: now, self._reward_name: self._rewards}
        columns |= {following.name: following, "terminated": self._terminated}
        check.same_length(**columns, truncated=self._truncated, gamma=self._gamma)

    def __iter__(self) -> Iterator[Chunk]:
        # If only one side is sparse, the dense one decides how many rows fit.
        for rows in (self.following if self.now.sparse else self.now).stretches():
            ended = terminated = part(check.flags, "terminated", self._terminated, rows)
            if self._truncated is not None:
                ended = terminated | part(check.flags, "truncated", self._truncated, rows)
            discounts = np.where(terminated, 0, part(_fractions, "gamma", self._gamma, rows))
            rewards = part(check.finite, self._reward_name, self._rewards, rows)
            now = self.now.read(rows)
            same = self.following is self.now
            following = now if same else self.following.read(rows, discounts == 0)
            yield Chunk(rows, now, following, rewards.astype(np.float64), discounts, ended)

    def require_finite(self, system: System) -> None:
        """Features that are not finite show in their sums, so only then are they looked for."""
        entries = system.a if isinstance(system.a, np.ndarray) else system.a.data
        if not all(np.isfinite(values).all() for values in (entries, *system[1:])):
            for chunk in self:
                self.now.require_finite(chunk.rows)
                self.following.require_finite(chunk.rows, chunk.discounts == 0)
            raise FloatingPointError("the sums overflow; scale the features or the rewards down")


def _fractions(name: str, values: Array) -> Array:
    check.require(name, values, (values >= 0) & (values <= 1), "a number from 0 to 1")
    return values
