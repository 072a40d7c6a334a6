"""The parts of aggregation multigrid for a Markov chain (after Notay, 2010).

Here a chain holds rates, whose sum need not be 1. A row's first outcome is its leak, the rate of
termination, and the others lead to distinct other states. Its `reward` is the rate at which walks
start in each state.
"""

from typing import Any

from ..compiler.intrinsics import add_product
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from .entries import Entries, add_times, add_times_transposed, substitute, substitute_transposed
from .model import Model, outcome_range, successor_of

_STRONG = 0.25  # A link is strong from this share of the strongest on.
_LEAKY = 0.6  # With this share of leak, sweeps alone solve a state.
_NONE = 2**32 - 1
_FREE, _ALONE, _PAIRED, _ATTACHED, _LEFT_OUT = range(5)


@kernel
def pair_states(
    chain: Model,
    weight: Array,
    order: Array,
    least: Array,
    group: Array,
    roles: Array,
    strongest: Array,
) -> int:
    """Pair each state with a successor along a strong link, and return the number of groups.

    A state whose strong successors are all paired attaches to a pair. A leaky state joins
    termination, whose group is the last. No link below `least` counts as strong. `strongest` gets
    that limit for the groups, from the links inside them times `weight`. `roles` is scratch.
    """
    n_states, count = unsigned(len(order)), 0
    for state in range(ZERO, n_states):
        total, leak = 0.0, chain.probability[chain.start[state]]
        for outcome in outcome_range(chain, state):
            total += chain.probability[outcome]
        roles[state] = _FREE if leak < _LEAKY * total or leak < least[state] else _LEFT_OUT
    for position in range(ZERO, n_states):
        state = unsigned(order[position])
        if roles[state] != _FREE:
            continue
        most = single = paired = 0.0
        partner = host = state
        for outcome in range(unsigned(chain.start[state]) + ONE, unsigned(chain.stop[state])):
            successor, rate = successor_of(chain, state, outcome), chain.probability[outcome]
            most = max(most, rate)
            if roles[successor] <= _ALONE and rate > 1.001 * single:
                partner, single = successor, rate
            elif roles[successor] == _PAIRED and rate > paired:
                host, paired = successor, rate
        strong = max(_STRONG * most, least[state])
        if not single > strong:
            partner, single = (host, paired) if paired > strong else (state, 0.0)
        if roles[partner] == _FREE:
            group[partner], strongest[count], count = count, 0.0, count + 1
        joined = group[state] = group[partner]
        strongest[joined] = max(strongest[joined], _STRONG * weight[state] * single)
        if roles[partner] == _PAIRED:
            roles[state] = _ATTACHED
        else:
            roles[state] = roles[partner] = _ALONE if partner == state else _PAIRED
    for state in range(ZERO, n_states):
        if roles[state] == _LEFT_OUT:
            group[state] = count
    group[n_states] = count
    return count


@kernel
def merge_groups(
    chain: Model, gamma: float, weight: Array, group: Array, merged: Model, scratch: Array
) -> None:
    """Fill `merged` with a state per group, whose rates are its members' rates times `weight`.

    `chain` may be any chain, and 1 − γ becomes part of the leak. Whatever flows out of the last
    group counts as starting where it arrives. `scratch` is (2, S + 1).
    """
    n_groups, following, slot = unsigned(len(merged.reward)), scratch[0], scratch[1]
    for k in range(ZERO, n_groups):
        merged.stop[k], merged.reward[k], slot[k] = _NONE, 0.0, 0
    for state in range(len(chain.reward) - 1, -1, -1):
        own = unsigned(group[state])
        if own < n_groups:  # Until its row is written, `stop` heads a list of a group's members.
            following[state], merged.stop[own] = merged.stop[own], state
            merged.reward[own] += chain.reward[state]
            continue
        for outcome in outcome_range(chain, state):
            target = unsigned(group[successor_of(chain, state, outcome)])
            if target < n_groups:
                merged.reward[target] += weight[state] * chain.probability[outcome]

    end = ZERO
    successor: Any = merged.successor
    for own in range(ZERO, n_groups):
        start, member, leak = end, unsigned(merged.stop[own]), 0.0
        end += ONE
        while member != _NONE:
            leak += weight[member] * (1 - gamma * (chain.stop[member] > chain.start[member]))
            for outcome in outcome_range(chain, member):
                target = unsigned(group[successor_of(chain, member, outcome)])
                rate = weight[member] * gamma * chain.probability[outcome]
                if target == n_groups:
                    leak += rate
                elif slot[target] > start:
                    merged.probability[slot[target]] += rate
                elif target != own and rate > 0:
                    merged.probability[end], successor[end] = rate, target
                    slot[target], end = end, end + ONE
            member = unsigned(following[member])
        merged.probability[start], successor[start] = leak, n_groups
        merged.start[own], merged.stop[own] = start, end


@inline
def _next_side(given: Array, side: Array, x: Array) -> None:
    """Set x and `side` to the right-hand side of the next Gauss-Seidel sweep.

    The last sweep added one triangle times x to `side`, so that product needs no pass of its own.
    """
    for i in range(ZERO, unsigned(len(x))):
        x[i] = side[i] = given[i] + (x[i] - side[i])


@kernel
def sweep_flow(
    lower: Entries, upper: Entries, source: Array, flow: Array, side: Array, count: int
) -> None:
    """Apply `count` symmetric Gauss-Seidel sweeps to flow = source + (L + U)ᵀ·flow."""
    for i in range(ZERO, unsigned(len(flow))):
        side[i] = source[i]
    add_times_transposed(upper, flow, side)
    for i in range(ZERO, unsigned(len(flow))):
        flow[i] = side[i]
    for half in range(2 * count):
        if half:
            _next_side(source, side, flow)
        substitute_transposed(upper if half % 2 else lower, flow)


@kernel
def restrict(group: Array, flow: Array, residual: Array, coarse: Array) -> None:
    """Sum flow·residual over each group."""
    for k in range(ZERO, unsigned(len(coarse))):
        coarse[k] = 0.0
    for i in range(ZERO, unsigned(len(residual))):
        coarse[group[i]] += flow[i] * residual[i]


@kernel
def descend(
    lower: Entries,
    upper: Entries,
    group: Array,
    flow: Array,
    inverse: Array,
    coarse: Array,
    work: Array,
    curvature: Array,
    step: int,
) -> float:
    """Take a step along the smoothed `coarse` correction, and return the squared residual norm.

    This is flexible conjugate gradients in the inner product that `flow` weights, in which the
    matrix is positive definite. The rows of `work` are the solution, the residual, and then the
    latest directions, each followed by its product with the matrix.
    """
    x, residual, kept = work[0], work[1], len(curvature)
    n, own = unsigned(len(x)), step % kept
    direction, image = work[2 + 2 * own], work[3 + 2 * own]
    coarse[-1] = 0.0
    for i in range(ZERO, n):
        direction[i], image[i] = coarse[group[i]], residual[i]
    add_times(upper, 1.0, direction, image)
    for i in range(ZERO, n):
        direction[i] = image[i]
    for half in range(3):
        if half:
            _next_side(residual, image, direction)
        substitute(upper if half % 2 else lower, direction)
    add_times(upper, -1.0, direction, image)

    for earlier in range(max(0, step - kept + 1), step):
        other, its_image = work[2 + 2 * (earlier % kept)], work[3 + 2 * (earlier % kept)]
        overlap = 0.0
        for i in range(ZERO, n):
            overlap = add_product(overlap, flow[i] * other[i], image[i])
        overlap *= curvature[earlier % kept]
        for i in range(ZERO, n):
            direction[i] -= overlap * other[i]
        for i in range(ZERO, n):
            image[i] -= overlap * its_image[i]

    energy = slope = square = 0.0
    for i in range(ZERO, n):
        energy = add_product(energy, flow[i] * direction[i], image[i])
        slope = add_product(slope, flow[i] * direction[i], residual[i])
    curvature[own] = 1 / energy if energy != 0 else 0.0
    length = slope * curvature[own]
    for i in range(ZERO, n):
        x[i] += length * direction[i]
    for i in range(ZERO, n):
        residual[i] -= length * image[i]
        unscaled = residual[i] / inverse[i]
        square = add_product(square, unscaled, unscaled)
    return square
