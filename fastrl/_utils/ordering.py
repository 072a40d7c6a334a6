"""Tell, before a sparse factorisation starts, whether it will end soon: none can be stopped."""

from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.dp import banded


def sparse_lu_order(dominant: Any, links: Any, most_work: int) -> Array | None:
    """An order in which to eliminate the unknowns, unless that takes too much work.

    `dominant` has the system's pattern and a dominant diagonal; `links` is that pattern, symmetric.
    """
    from scipy.sparse.linalg import spilu

    # SciPy shows its ordering only with factors, so ask for some that drop every entry.
    order = np.argsort(spilu(dominant.tocsc(), drop_tol=1, fill_factor=1).perm_c)
    links = links.tocsr()[order][:, order]
    pattern = links.indptr.astype(np.int64), links.indices.astype(np.int64)
    scratch = np.zeros((3, len(order)), np.int64)
    return order if banded.lu_is_affordable(*pattern, scratch, most_work) else None
