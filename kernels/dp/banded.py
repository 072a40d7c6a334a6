"""Direct policy evaluation for a banded transition matrix, such as that of a queue."""

from ..compiler.intrinsics import add_product
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from .model import Model, outcome_range, successor_of


@inline
def _is_terminal(chain: Model, state: int) -> bool:
    """Whether a state's value is fixed at 0, so that transitions to it do not widen the band."""
    return state == unsigned(len(chain.reward)) or chain.stop[state] == chain.start[state]


@kernel
def bandwidth(chain: Model) -> tuple[int, int]:
    """Return the lower bandwidths summed over all rows, and the largest upper bandwidth."""
    n_states, back, ahead = unsigned(len(chain.reward)), 0, 0
    for state in range(ZERO, n_states):
        lowest = highest = state
        for outcome in outcome_range(chain, state):
            successor = successor_of(chain, state, outcome)
            wider = not lowest <= successor <= highest
            if wider and chain.probability[outcome] > 0 and not _is_terminal(chain, successor):
                lowest, highest = min(lowest, successor), max(highest, successor)
        back, ahead = back + signed(state - lowest), max(ahead, signed(highest - state))
    return back, ahead


@kernel
def solve_banded(
    chain: Model, gamma: float, x: Array, upper: Array, leak: Array, row: Array
) -> None:
    """x ← (I − γP)⁻¹·x by Gaussian elimination, which needs no pivoting on such a matrix.

    Each pivot is computed as the sum of the probability that leaves its state, with no subtraction,
    so it loses no digits however near γ is to 1 (Grassmann, Taksar and Heyman, 1985).

    The rest is scratch. `upper`, (S, ahead), gets the upper factor, where ahead is the upper
    bandwidth. `leak`, (S,), gets the share of each eliminated row that is lost to discounting and
    termination. `row` must hold S + ahead zeros.
    """
    n_states, ahead = unsigned(len(x)), unsigned(upper.shape[1])
    last = ZERO  # the last nonzero column so far
    for state in range(ZERO, n_states):
        lost = 1 - gamma if chain.stop[state] > chain.start[state] else 1.0
        lowest, value, last = state, x[state], max(last, state)
        for outcome in outcome_range(chain, state):
            successor = successor_of(chain, state, outcome)
            weight = gamma * chain.probability[outcome]
            if _is_terminal(chain, successor):
                lost += weight
            elif weight > 0:
                row[successor] += weight
                lowest, last = min(lowest, successor), max(last, successor)
        for earlier in range(lowest, state):
            weight, row[earlier] = row[earlier], 0.0
            if weight != 0:
                lost, value = lost + weight * leak[earlier], value + weight * x[earlier]
                for k in range(ZERO, min(ahead, last - earlier)):
                    row[earlier + ONE + k] += weight * upper[earlier, k]
        pivot, row[state] = lost, 0.0
        for k in range(ZERO, min(ahead, last - state)):
            pivot = add_product(pivot, row[state + ONE + k], 1.0)
        scale = 1 / pivot
        leak[state], x[state] = lost * scale, value * scale
        for k in range(ZERO, ahead):
            upper[state, k], row[state + ONE + k] = row[state + ONE + k] * scale, 0.0
    for state in range(len(x) - 1, -1, -1):
        value = x[state]
        for k in range(ZERO, min(ahead, n_states - unsigned(state) - ONE)):
            value = add_product(value, upper[state, k], x[unsigned(state) + ONE + k])
        x[state] = value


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
