"""Count the work of a sparse factorisation from its pattern."""

from ..compiler.jit import Array, kernel


@kernel
def lu_is_affordable(first: Array, neighbours: Array, scratch: Array, max_work: int) -> bool:
    """Whether factorising a symmetric pattern takes at most `max_work` multiplications.

    This is a symbolic factorisation: each row of the CSR pattern (`first`, `neighbours`) fills in
    along its paths up the elimination tree. `scratch` must hold (3, S) zeros.
    """
    parent, seen, filled, work = scratch[0], scratch[1], scratch[2], 0
    for row in range(len(parent)):
        for k in range(first[row], first[row + 1]):
            column = neighbours[k]
            while column < row and seen[column] != row:
                if parent[column] == 0:
                    parent[column] = row
                work += 2 * filled[column] + 1  # a column costs the square of its entries
                filled[column] += 1
                seen[column], column = row, parent[column]
        if work > max_work:
            return False
    return True
