"""Policy evaluation for a slowly mixing chain, by BiCGSTAB (van der Vorst, 1992).

Each state is ordered after its likeliest successor, so that one triangular solve propagates a
value along a whole path. With I − γP = D′ − L − U in that order, the preconditioner is the
incomplete factorisation (D − L)·D⁻¹·(D − U). Applying it together with the matrix costs one pass
over L and U (Eisenstat, 1981).
"""

from ..compiler.intrinsics import add_product, select
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch
from .entries import Entries, substitute
from .model import Model, outcome_range, prefetch_outcomes, successor_of

_UNSEEN, _ON_PATH = -1, -2
_AHEAD = 12  # states


@kernel
def order_states(chain: Model, order: Array, rank: Array, depth: Array) -> None:
    """Sort the states by their distance from termination or a cycle, along likeliest successors.

    `order`, (S,), gets the states, and `rank`, (S + 1,), its inverse. `depth` is signed scratch
    with at least S + 1 entries.
    """
    n_states = len(order)
    likeliest = rank
    for state in range(ZERO, unsigned(n_states)):
        most, likeliest[state], depth[state] = 0.0, n_states, _UNSEEN
        for outcome in outcome_range(chain, state):
            successor = successor_of(chain, state, outcome)
            weight = select(successor == state, 0.0, chain.probability[outcome])
            likeliest[state] = select(weight > most, successor, likeliest[state])
            most = max(most, weight)
    depth[n_states], path = 0, order
    for first in range(n_states):
        length, state = 0, first
        while depth[state] == _UNSEEN:
            depth[state], path[length] = _ON_PATH, state
            length, state = length + 1, signed(likeliest[state])
        level = max(depth[state], 0)
        for k in range(length):
            depth[path[k]] = level + length - k

    place = rank  # a counting sort by depth, which is 1 to S
    place[:] = 0
    for state in range(n_states):
        place[depth[state]] += 1
    for level in range(n_states):
        place[level + 1] += place[level]
    for state in range(n_states):
        order[place[depth[state] - 1]] = state
        place[depth[state] - 1] += 1
    for position in range(n_states):
        rank[order[position]] = position
    rank[n_states] = n_states


@inline
def _prefetch_rows(chain: Model, order: Array, position: int) -> None:
    """The order jumps about in memory, so ask early for a row's place, and later for the row."""
    last = len(order) - 1
    far, near = (
        signed(order[min(signed(position) + 2 * _AHEAD, last)]),
        signed(order[min(signed(position) + _AHEAD, last)]),
    )
    prefetch(chain.start, (far,))
    prefetch(chain.stop, (far,))
    prefetch_outcomes(chain.probability, chain.successor, signed(chain.start[near]), 0)


@kernel
def factorise(
    chain: Model,
    gamma: float,
    relaxation: float,
    order: Array,
    rank: Array,
    entries: Entries,
    inverse: Array,
    excess: Array,
    upper_sum: Array,
) -> tuple[int, int]:
    """Fill `entries` with L from the front and U from the back. Return where L ends and U begins.

    D is D′ minus the share `relaxation` of the fill-in that the factorisation drops. With all of
    it, the preconditioner would be exact on constant vectors. `inverse` gets 1 / D, `excess` gets
    D′ / D − 2, and `upper_sum` is scratch.
    """
    n_states, low, high = unsigned(len(order)), ZERO, unsigned(len(entries.weight))
    for i in range(ZERO, n_states):
        _prefetch_rows(chain, order, i)
        state, first_low, first_high = unsigned(order[i]), low, high
        diagonal = 1 - gamma if chain.stop[state] > chain.start[state] else 1.0
        upper_total = dropped = 0.0
        for outcome in outcome_range(chain, state):
            j = unsigned(rank[successor_of(chain, state, outcome)])
            weight = gamma * chain.probability[outcome]
            if j == i or weight <= 0:
                continue
            diagonal += weight
            if j < i:
                entries.row[low], entries.column[low], entries.weight[low] = i, j, weight
                low, dropped = low + ONE, dropped + weight * upper_sum[j]
            elif j < n_states:
                high, upper_total = high - ONE, upper_total + weight
                entries.row[high], entries.column[high], entries.weight[high] = i, j, weight
        scale = inverse[i] = 1 / (diagonal - relaxation * dropped)
        upper_sum[i], excess[i] = upper_total * scale, diagonal * scale - 2
        for k in range(first_low, low):
            entries.weight[k] *= scale
        for k in range(high, first_high):
            entries.weight[k] *= scale
    return signed(low), signed(high)


@kernel
def permute(source: Array, positions: Array, target: Array) -> None:
    """target[i] = source[positions[i]], without the 64-bit copy of `positions` that NumPy makes."""
    for i in range(ZERO, unsigned(len(target))):
        target[i] = source[positions[i]]


@inline
def _apply(lower: Entries, upper: Entries, excess: Array, x: Array, half: Array, y: Array) -> None:
    """y ← the preconditioned matrix times x. `half` is scratch."""
    n = unsigned(len(x))
    for i in range(ZERO, n):
        half[i] = x[i]
    substitute(upper, half)
    for i in range(ZERO, n):
        y[i] = x[i] + excess[i] * half[i]
    substitute(lower, y)
    for i in range(ZERO, n):
        y[i] += half[i]


@inline
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(ZERO, unsigned(len(a))):
        total = add_product(total, a[i], b[i])
    return total


@kernel
def bicgstab(
    lower: Entries,
    upper: Entries,
    excess: Array,
    shadow: Array,
    work: Array,
    goal: float,
    most: int,
) -> float:
    """Take up to `most` steps, until the squared norm of the residual is at most `goal`.

    Return that squared norm, or NaN after a breakdown. The rows of `work` are the solution, the
    residual, the search direction and three of scratch, so a later call continues the iteration.
    """
    x, residual, direction = work[0], work[1], work[2]
    image, second, half = work[3], work[4], work[5]
    n, rho, square = unsigned(len(x)), _dot(shadow, residual), _dot(residual, residual)
    for _ in range(most):
        if not square > goal:
            break
        _apply(lower, upper, excess, direction, half, image)
        alpha = rho / _dot(shadow, image)
        for i in range(ZERO, n):
            x[i], residual[i] = x[i] + alpha * direction[i], residual[i] - alpha * image[i]
        square = _dot(residual, residual)
        if not square > goal:
            break
        _apply(lower, upper, excess, residual, half, second)
        omega = _dot(second, residual) / _dot(second, second)
        for i in range(ZERO, n):
            x[i], residual[i] = x[i] + omega * residual[i], residual[i] - omega * second[i]
        square, previous, rho = _dot(residual, residual), rho, _dot(shadow, residual)
        beta = rho / previous * alpha / omega
        for i in range(ZERO, n):
            direction[i] = residual[i] + beta * (direction[i] - omega * image[i])
    return square
