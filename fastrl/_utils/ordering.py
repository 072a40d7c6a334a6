"""Count the work of a sparse LU factorisation in advance, because Ctrl-C cannot interrupt one."""

from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.numerics.symbolic import lu_is_affordable


def sparse_lu_order(dominant: Any, links: Any, most_work: int) -> Array | None:
    """A fill-reducing order of the unknowns, or None if it needs over `most_work` multiplications.

    `dominant` is a sparse matrix with the system's pattern and a dominant diagonal. `links` has the
    same pattern, made symmetric.
    """
    from scipy.sparse.linalg import spilu

    # SciPy reveals its ordering only with factors, so ask for ones that drop every entry.
    order = np.argsort(spilu(dominant.tocsc(), drop_tol=1, fill_factor=1).perm_c)
    links = links.tocsr()[order][:, order]
    pattern = links.indptr.astype(np.int64), links.indices.astype(np.int64)
    scratch = np.zeros((3, len(order)), np.int64)
    return order if lu_is_affordable(*pattern, scratch, most_work) else None
