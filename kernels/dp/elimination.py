"""Sparse Gaussian elimination of I − γP, and orders of the states in which it fills in little.

Each pivot is computed as the sum of the probability that leaves its state, with no subtraction, so
it loses no digits however long the episodes are (Grassmann, Taksar and Heyman, 1985).
"""

from typing import NamedTuple

import numpy as np

from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from .entries import Entries
from .graph import Components
from .model import Model, outcome_range, successor_of

_ROW_COST = 4  # Adding one row to another costs this many multiplications beside its entries.

# `state` is the next to eliminate. Its block began at `begin`, and so far leads as far as `last`.
# `low` and `high` count the entries at the front and at the back.
CURSOR = np.dtype([(name, "u8") for name in ("state", "begin", "last", "low", "high", "work")])


class Scratch(NamedTuple):
    """The work arrays of `eliminate`.

    Attributes
    ----------
    row : (S,)
        Zeros, in which the current row is summed.
    pending : (S,) uint32
        A heap of the columns that are still to be eliminated from that row.
    leak : (S,)
        The share of each eliminated row that leaves its block or is lost to discounting.
    depth : (S + 1,) uint64
        How far from the back each row of the upper factor begins.
    """

    row: Array
    pending: Array
    leak: Array
    depth: Array


@inline
def _is_terminal(chain: Model, state: int) -> bool:
    """Whether a state's value is fixed at 0, so that transitions to it cause no fill-in."""
    return state == unsigned(len(chain.reward)) or chain.stop[state] == chain.start[state]


@kernel
def band_work(chain: Model, most: int) -> tuple[int, int]:
    """Return the work of eliminating the band around a chain, and its upper bandwidth.

    The count stops once it is over `most`.
    """
    n_states, rows, ahead, work = unsigned(len(chain.reward)), len(chain.reward), 0, 0
    for state in range(ZERO, n_states):
        lowest = highest = state
        for outcome in outcome_range(chain, state):
            successor = successor_of(chain, state, outcome)
            wider = not lowest <= successor <= highest
            if wider and chain.probability[outcome] > 0 and not _is_terminal(chain, successor):
                lowest, highest = min(lowest, successor), max(highest, successor)
        rows, ahead = rows + signed(state - lowest), max(ahead, signed(highest - state))
        work = rows * (ahead + _ROW_COST)
        if work > most:
            break
    return work, ahead


@kernel
def rank_breadth_first(chain: Model, components: Components, rank: Array) -> None:
    """Number the states by component, and inside each in reverse breadth-first order.

    Acyclic parts, paths and trees then have no fill-in, and a band is narrow again however it was
    shuffled. `rank`, (S + 1,), must hold S. `components.states` becomes the new order.
    """
    states, n_states = components.states, unsigned(len(chain.reward))
    for component in range(len(components.first) - 1):
        head = tail = signed(components.first[component + 1]) - 1
        rank[states[head]] = head
        while tail > components.first[component]:
            state, head = unsigned(states[head]), head - 1
            for outcome in outcome_range(chain, state):
                successor = successor_of(chain, state, outcome)
                is_new = rank[successor] == n_states and successor != n_states
                if is_new and chain.probability[outcome] > 0:
                    tail -= 1
                    states[tail], rank[successor] = successor, tail


@inline
def _push(heap: Array, count: int, column: int) -> int:
    """Add to a heap of `count` columns, whose least is heap[1]. Return the new count."""
    at = count + ONE
    while at > ONE and heap[at >> ONE] > column:
        heap[at], at = heap[at >> ONE], at >> ONE
    heap[at] = column
    return count + ONE


@inline
def _pop(heap: Array, count: int) -> int:
    least, moved, at = unsigned(heap[1]), heap[count], ONE
    while at + at < count:
        child = at + at + unsigned(heap[at + at + ONE] < heap[at + at])
        if heap[child] >= moved:
            break
        heap[at], at = heap[child], child
    heap[at] = moved
    return least


@kernel
def eliminate(
    chain: Model,
    gamma: float,
    entries: Entries,
    inverse: Array,
    scratch: Scratch,
    cursors: Array,
    most_work: int,
) -> bool:
    """Eliminate states from the cursor on, until its work is `most_work`.

    Return False if `entries` needs more room first. In the end, scaling b by `inverse` and
    substituting the entries at the front gives (I − γP)⁻¹·b.

    A block is a run of states that lead to no later one. Its upper factor grows from the back of
    `entries`, and then moves to the front. Later rows so find it solved, and take no fill-in.
    """
    cursor, (row, pending, leak, depth) = cursors[0], scratch
    n_states, size = unsigned(len(inverse)), unsigned(len(entries.weight))
    state, begin, last, work = cursor.state, cursor.begin, cursor.last, cursor.work
    low, high, has_room = cursor.low, size - cursor.high, True
    while state < n_states and work < unsigned(most_work):
        outcomes = unsigned(chain.stop[state]) - unsigned(chain.start[state])
        has_room = low + outcomes + n_states < high
        if not has_room:
            break
        first_low, first_high, waiting = low, high, ZERO
        lost = 1 - gamma if outcomes else 1.0
        row[state] = 1.0  # Loops are summed here and ignored.
        for outcome in outcome_range(chain, state):
            column = successor_of(chain, state, outcome)
            weight = gamma * chain.probability[outcome]
            if _is_terminal(chain, column):
                lost += weight
            elif weight > 0:
                if column < begin:
                    entries.column[low], entries.weight[low] = column, weight
                    low, lost = low + ONE, lost + weight
                    continue
                if row[column] == 0:
                    if column < state:
                        waiting = _push(pending, waiting, column)
                    else:
                        high, last = high - ONE, max(last, column)
                        entries.column[high] = column
                row[column] += weight

        while waiting:
            earlier, waiting = _pop(pending, waiting), waiting - ONE
            share, row[earlier] = row[earlier], 0.0
            entries.column[low], entries.weight[low] = earlier, share
            low, lost = low + ONE, lost + share * leak[earlier]
            work += ONE + depth[earlier + ONE] - depth[earlier]
            for k in range(size - depth[earlier + ONE], size - depth[earlier]):
                column, weight = unsigned(entries.column[k]), share * entries.weight[k]
                if row[column] == 0 and weight > 0:
                    if column < state:
                        waiting = _push(pending, waiting, column)
                    else:
                        high -= ONE
                        entries.column[high] = column
                row[column] += weight

        pivot, row[state] = lost, 0.0
        for k in range(high, first_high):
            pivot += row[entries.column[k]]
        scale = inverse[state] = 1 / pivot
        leak[state] = lost * scale
        for k in range(first_low, low):
            entries.row[k], entries.weight[k] = state, entries.weight[k] * scale
        for k in range(high, first_high):
            column = unsigned(entries.column[k])
            entries.row[k], entries.weight[k], row[column] = state, row[column] * scale, 0.0

        state += ONE
        if last < state:
            for k in range(high, size):
                entries.row[low], entries.column[low] = entries.row[k], entries.column[k]
                entries.weight[low], low = entries.weight[k], low + ONE
            begin, high = state, size
        depth[state] = size - high
    cursor.state, cursor.begin, cursor.last, cursor.work = state, begin, last, work
    cursor.low, cursor.high = low, size - high
    return has_room
