"""The matrix A and the vector b of LSTD, summed chunk by chunk."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from ..._core.transitions import Transitions
from ..._utils import checks as check
from ..._utils import threads
from ..._utils.memory import line_aligned_zeros
from ...kernels.compiler.jit import Array
from ...kernels.compiler.simd import LANES, TILE_ROWS
from ...kernels.lstd import dense_sums
from ...kernels.lstd import sparse_sums as kernels
from ...kernels.lstd.sparse_sums import ENTRY, FEATURE, SAMPLE, Chunk, Sparse
from .factors import MOST_DENSE, as_array
from .samples import FeatureRows, csr
from .solving import System

_SHARED_ENTRIES = 2**15  # A chunk with fewer entries gets one thread.
_SHARED_WIDTH = 48  # With fewer dense features, threads would mostly repeat the same reads.
_MOST_THREADS = 8
_MOST_TILED = 256  # BLAS is faster for more dense features.
_BLOCK = 32  # samples that fit in the cache
_MOST_SCATTERED = 2**13  # features, which take 620 MiB


def _samples(chunk: Transitions, lam: float) -> Array:
    """One SAMPLE for each row, and one more that marks the end."""
    samples = np.zeros(len(chunk.reward) + 1, SAMPLE)
    samples["reward"][:-1], samples["discount"][:-1] = chunk.reward, chunk.gamma
    if lam:
        samples["decay"][:-1] = lam * chunk.gamma
        if chunk.truncated is not None:
            samples["decay"][:-1][chunk.truncated] = 0
    return samples


def _array(matrix: Any) -> Array:
    return check.read_only(as_array(matrix))


def _n_shares(n_parts: int) -> int:
    return min(threads.get_num_threads(), n_parts, _MOST_THREADS)


class DenseSums:
    def __init__(self, n_features: int, lam: float, trace: Any) -> None:
        if n_features > MOST_DENSE:
            raise ValueError(
                f"there are {n_features:,} dense features; expected at most {MOST_DENSE:,}, "
                "or sparse ones"
            )
        self.a = np.zeros((n_features, n_features))
        self.vectors = np.zeros((3, n_features))  # the trace, b and Σφ²
        self.lam, self.vectors[0] = lam, trace

    def add(self, chunk: Transitions) -> None:
        inputs = _array(chunk.state), _array(chunk.next_state), _samples(chunk, self.lam)
        size = len(self.a)
        if size <= _MOST_TILED:
            n_tiles = -(-size // TILE_ROWS)
            shared = size >= _SHARED_WIDTH and inputs[0].size >= 4 * _SHARED_ENTRIES
            n_shares = _n_shares(n_tiles) if shared else 1
            bounds = [n_tiles * k // n_shares * TILE_ROWS for k in range(n_shares + 1)]
            threads.run(self._add_rows, bounds, inputs)
            return
        now = inputs[0]
        differences, traces = np.empty((2, *now.shape))
        self._with_vectors(slice(0, size), dense_sums.prepare, inputs, differences, traces)
        # NumPy halves the work for a matrix times its own transpose.
        self.a += traces.T @ differences if self.lam or chunk.gamma.any() else now.T @ now

    def _add_rows(self, begin: int, end: int, inputs: tuple[Array, ...]) -> None:
        """Each thread sums its own rows of A, so the bits do not depend on the thread count."""
        rows = self.a[begin:end]
        part = line_aligned_zeros((end - begin, -(-len(self.a) // LANES) * LANES))
        scratch = [line_aligned_zeros((_BLOCK, width)) for width in part.shape[::-1]]
        self._with_vectors(slice(begin, end), dense_sums.add_block, inputs, *scratch, part)
        with np.errstate(all="ignore"):  # This setting is per thread.
            rows += part[: len(rows), : len(self.a)]

    def _with_vectors(self, own: slice, kernel: Any, inputs: Any, *outputs: Array) -> None:
        """Run a kernel that sums the chunk from 0, which limits rounding error, then add it on."""
        vectors = self.vectors[:, own].copy()
        vectors[1:] = 0
        kernel(*inputs, own.start, vectors, *outputs)
        with np.errstate(all="ignore"):
            vectors[1:] += self.vectors[1:, own]
        self.vectors[:, own] = vectors

    def add_by_action(self, chunk: Transitions) -> None:
        """Add a chunk for LSPI, where each action has its own block of features and λ is 0."""
        now, following, size = _array(chunk.state), _array(chunk.next_state), chunk.state.shape[1]
        n_actions = len(self.a) // size
        blocks = self.a.reshape(n_actions, size, n_actions, size)
        _, b, power = self.vectors.reshape(3, n_actions, size)
        for action in np.unique(chunk.action):
            rows = np.flatnonzero(chunk.action == action)
            own = now[rows]
            gram = own.T @ own
            blocks[action, :, action] += gram
            b[action] += chunk.reward[rows] @ own
            power[action] += gram.diagonal()
            rows = rows[chunk.gamma[rows] > 0]
            for next_action in np.unique(chunk.next_action[rows]):
                pairs = rows[chunk.next_action[rows] == next_action]
                discounted = following[pairs]
                discounted *= chunk.gamma[pairs, None]
                blocks[action, :, next_action] -= now[pairs].T @ discounted

    def system(self) -> System:
        trace, b, power = self.vectors
        return System(self.a, b, power, np.sqrt(power), trace)


class _SparseSums:
    """Each thread sums its own rows of A, so the bits do not depend on the thread count."""

    def __init__(self, n_features: int, lam: float, trace: Any) -> None:
        if n_features > check.MAX_PAIRS:
            raise ValueError(f"there are {n_features:,} features; expected at most 2**30")
        self.n_features, self.lam = n_features, lam
        self._features = np.zeros(n_features, FEATURE)
        self._features["trace"] = trace
        n_shares = _n_shares(n_features)
        self._bounds = [n_features * k // n_shares for k in range(n_shares + 1)]

    def add(self, chunk: Transitions) -> None:
        now, following = _as_csr(chunk.state), _as_csr(chunk.next_state)
        samples = _samples(chunk, self.lam)
        samples["first"], samples["first_next"] = now.indptr, following.indptr
        self._add((samples, _arrays(now), _arrays(following)), now)

    def add_by_action(self, chunk: Transitions) -> None:
        def in_blocks(rows: Any, actions: Array) -> Any:
            shifts = np.repeat((actions * rows.shape[1]).astype(np.int32), np.diff(rows.indptr))
            return csr(rows.data, rows.indices + shifts, rows.indptr, self.n_features)

        now = in_blocks(_as_csr(chunk.state), chunk.action)
        following = in_blocks(_as_csr(chunk.next_state), chunk.next_action)
        self.add(chunk._replace(state=now, next_state=following))

    def system(self) -> System:
        vectors = (self._features[name] for name in ["b", "power", "peak", "trace"])
        return System(self._matrix(), *vectors)

    def _add(self, packed: Chunk, now: Any) -> None:
        raise NotImplementedError

    def _matrix(self) -> Any:
        raise NotImplementedError


class RowSums(_SparseSums):
    """A stays sparse, so memory grows only with the pairs of features that have met."""

    def __init__(self, n_features: int, lam: float, trace: Any) -> None:
        super().__init__(n_features, lam, trace)
        self._stripes = [_empty(stop - first, 0) for first, stop in pairwise(self._bounds)]

    def _add(self, packed: Chunk, now: Any) -> None:
        n_stripes = len(self._stripes)
        shares = range(n_stripes + 1) if now.nnz >= _SHARED_ENTRIES else (0, n_stripes)
        threads.run(self._add_to_stripes, shares, _arrays(now.tocsc()), packed)

    def _add_to_stripes(self, begin: int, end: int, visits: Sparse, packed: Chunk) -> None:
        scratch = np.zeros(kernels.spread(self.n_features)), np.zeros(self.n_features, bool)
        for k in range(begin, end):
            old, first = self._stripes[k], self._bounds[k]
            features = self._features[first : self._bounds[k + 1]]
            inputs = features, visits._replace(starts=visits.starts[first:]), packed, *scratch
            new, done = _empty(len(features), len(old.values) * 5 // 4 + 2 * self.n_features), 0
            while (done := kernels.add_rows(done, old, new, *inputs)) < len(features):
                new = Sparse(new.starts, *(np.resize(x, 2 * len(x)) for x in new[1:]))
            self._stripes[k] = _trimmed(new)

    def _matrix(self) -> Any:
        return scipy.sparse.vstack([_as_scipy(x, self.n_features) for x in self._stripes], "csr")


class ScatteredSums(_SparseSums):
    """For many samples of few features: A is summed in a dense array, which is faster."""

    def __init__(self, n_features: int, lam: float, trace: Any) -> None:
        super().__init__(n_features, lam, trace)
        # Rows span an odd number of cache lines, which spreads a column over the cache sets.
        side = int(kernels.spread(n_features))
        self._array = np.zeros((side, 8 * (-(-side // 8) | 1)))
        self._total, self._pending = _as_scipy(_empty(n_features, 0), n_features), 0

    def _add(self, packed: Chunk, now: Any) -> None:
        if not now.nnz:
            return
        # Samples that share a feature touch the same entries, so sort them together.
        middles = now.indices.take((now.indptr[:-1] + now.indptr[1:]) // 2, mode="clip")
        order = np.argsort(middles.astype(np.uint16), kind="stable").view(np.uint64)
        shares = self._bounds if now.nnz >= _SHARED_ENTRIES else (0, self.n_features)
        longest = sum(int(np.diff(rows.starts).max()) for rows in packed[1:])

        def add_share(begin: int, end: int) -> None:
            scratch = np.empty((2, longest + 16), ENTRY)  # The padding avoids false sharing.
            kernels.add_samples(begin, end, self._array, self._features, order, packed, *scratch)

        threads.run(add_share, shares)
        self._pending += now.nnz
        if self._pending > self._array.size:  # Flush, to limit rounding error.
            self._matrix()

    def _matrix(self) -> Any:
        taken = _empty(self.n_features, self._array.size + 1)  # Unwritten pages take no memory.
        kernels.take_entries(self._array, taken)
        self._total, self._pending = self._total + _as_scipy(_trimmed(taken), self.n_features), 0
        return self._total


def _empty(n_rows: int, n_entries: int) -> Sparse:
    starts = np.zeros(n_rows + 1, np.uint64)
    return Sparse(starts, np.empty(n_entries, np.uint32), np.empty(n_entries))


def _trimmed(rows: Sparse) -> Sparse:
    return Sparse(rows.starts, *(array[: rows.starts[-1]] for array in rows[1:]))


def _as_scipy(rows: Sparse, n_columns: int) -> Any:
    parts = rows.values, rows.columns.view(np.int32), rows.starts.astype(np.int64)
    return scipy.sparse.csr_array(parts, (len(rows.starts) - 1, n_columns))


def _as_csr(matrix: Any) -> Any:
    return scipy.sparse.csr_array(matrix) if isinstance(matrix, np.ndarray) else matrix


def _arrays(matrix: Any) -> Sparse:
    starts, columns = (np.asarray(x, np.int32).view("u4") for x in (matrix.indptr, matrix.indices))
    return Sparse(*map(check.read_only, (starts, columns, matrix.data)))


def sums_for(
    rows: FeatureRows, n_blocks: int = 1, lam: float = 0.0, trace: Any = 0.0
) -> DenseSums | _SparseSums:
    """Empty sums for `n_blocks` times the rows' features. `trace` is what earlier rows left."""
    n_features = n_blocks * rows.n_features
    if not rows.sparse:
        return DenseSums(n_features, lam, trace)
    products = 2 * len(rows) * rows.n_active**2
    scatter = not lam and n_features <= _MOST_SCATTERED and products >= n_features**2
    return (ScatteredSums if scatter else RowSums)(n_features, lam, trace)
