"""Read SciPy's sparse matrices, without importing SciPy."""

import sys
from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array

INDEX_TYPES = frozenset(map(np.dtype, (np.int32, np.int64)))


def is_sparse(matrix: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # It is imported if `matrix` is sparse.
    return sparse is not None and sparse.issparse(matrix)


def compressed(name: str, matrix: Any) -> Any:
    """Convert to CSR and check that the indices are in range, which SciPy does not do."""
    if matrix.ndim != 2:
        raise ValueError(f"{name} has shape {matrix.shape}; expected a matrix")
    if matrix.format not in ("csr", "csc", "bsr"):
        return matrix.tocsr()
    first, indices, data = matrix.indptr, matrix.indices, matrix.data
    n_lines, size = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
    if matrix.format == "csc":
        n_lines, size = size, n_lines
    if not {first.dtype, indices.dtype} <= INDEX_TYPES:
        raise TypeError(
            f"{name} has indices of {first.dtype} and {indices.dtype}; expected int32 or int64"
        )
    if not (
        first.shape == (n_lines + 1,)
        and indices.shape == data.shape[: 1 if matrix.format == "bsr" else None]
        and indices.ndim == 1
        and first[0] == 0 <= first[-1] <= len(indices)
        and (first[1:] >= first[:-1]).all()
        and unsigned(indices).max(initial=0) < size
    ):
        raise ValueError(f"{name} is not a well-formed sparse matrix: an index is out of range")
    return matrix.tocsr()


def unsigned(indices: Array) -> Array:
    return np.ascontiguousarray(indices).view(f"u{indices.itemsize}")
