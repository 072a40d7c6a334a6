"""Reachability in a model's transition graph, which has an edge per positive probability."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from .model import Model, outcome_range, rows_of, successor_of

UNREACHED = -1
FRAME = np.dtype(
    [(name, "u4") for name in ("state", "row", "outcome", "index")]
)  # of a depth-first search
_ASSIGNED = 2**32 - 1


class Components(NamedTuple):
    """The states that are not terminal, by component. No component leads to a later one.

    Component k is states[first[k]:first[k + 1]]. Inside it, the states are in depth-first
    postorder, so that most come after their successors.
    """

    states: Array
    first: Array


class ReverseGraph(NamedTuple):
    """The edges into each state, without self-loops.

    sources[first[s]:first[s + 1]] are the rows that can lead to s, and owner[row] is the state of
    a row. Termination counts as a state, so `first` has S + 2 entries.
    """

    first: Array
    sources: Array
    owner: Array


@kernel
def find_components(
    model: Model, found: Components, low: Array, frames: Array, largest: int
) -> int:
    """Fill `found` by Tarjan's algorithm in Pearce's form, and return the number of components.

    Return −1 as soon as one is known to have over `largest` states. `low`, (S + 1,), must hold
    zeros. The end of `found.states` is the stack of finished states that have no component yet.
    """
    n_states, states = len(model.rows) - 1, found.states
    low[n_states], found.first[0] = _ASSIGNED, 0
    count, placed, waiting, visited = 0, 0, n_states, 0
    for root in range(n_states):
        depth, entering = -1, root if low[root] == 0 else -1
        while depth >= 0 or entering >= 0:
            if entering >= 0:
                depth, visited = depth + 1, visited + 1
                frame = frames[depth]
                frame.state, frame.row, frame.outcome = entering, model.rows[entering], 0
                low[entering] = frame.index = visited
            frame, entering = frames[depth], -1
            state = unsigned(frame.state)
            row, least, skipped = unsigned(frame.row), low[state], unsigned(frame.outcome)
            while row < model.rows[state + ONE] and entering < 0:
                start = unsigned(model.start[row])
                for outcome in range(start + skipped, unsigned(model.stop[row])):
                    if model.probability[outcome] > 0:
                        successor = successor_of(model, row, outcome)
                        if low[successor] == 0:
                            frame.row, frame.outcome = row, outcome - start
                            entering = signed(successor)
                            break
                        least = min(least, low[successor])
                row, skipped = row + ONE, ZERO
            low[state] = least
            if visited - signed(least) >= largest:
                return -1
            if entering >= 0:
                continue
            depth -= 1
            if least < frame.index:
                waiting -= 1
                states[waiting] = state
                continue
            members = visited - signed(least)
            _reverse(states, waiting, waiting + members - 1)
            for k in range(members):
                states[placed + k] = states[waiting + k]
                low[states[placed + k]] = _ASSIGNED
            low[state], visited = _ASSIGNED, visited - members - 1
            if model.rows[state] != model.rows[state + ONE]:
                states[placed + members], count = state, count + 1
                placed = found.first[count] = placed + members + 1
            waiting += members
    return count


@inline
def _reverse(array: Array, left: int, right: int) -> None:
    while left < right:
        array[left], array[right] = array[right], array[left]
        left, right = left + 1, right - 1


@kernel
def mark_left(model: Model, component: Array, is_left: Array) -> None:
    """Flag each label of `component`, (S + 1,), whose states can reach another label's."""
    for state in range(ZERO, unsigned(len(model.rows) - 1)):
        for row in rows_of(model, state):
            for outcome in outcome_range(model, row):
                differs = component[successor_of(model, row, outcome)] != component[state]
                if differs and model.probability[outcome] > 0:
                    is_left[component[state]] = True


@kernel
def transpose(model: Model, edges: ReverseGraph) -> None:
    """Fill `edges`, whose `first` must hold zeros. One pass counts, and the next places."""
    first = edges.first
    for placing in (False, True):
        for state in range(ZERO, unsigned(len(model.rows) - 1)):
            for row in rows_of(model, state):
                edges.owner[row] = state
                for outcome in outcome_range(model, row):
                    successor = successor_of(model, row, outcome)
                    if successor == state or not model.probability[outcome] > 0:
                        continue
                    if placing:
                        first[successor] -= 1
                        edges.sources[first[successor]] = row
                    else:
                        first[successor] += 1
        if not placing:
            for k in range(1, len(first)):
                first[k] += first[k - 1]


@kernel
def breadth_first(edges: ReverseGraph, distance: Array, queue: Array) -> None:
    """Replace each UNREACHED by the fewest steps to a state of distance 0, if there is a path."""
    head = tail = 0
    for state in range(len(distance)):
        if distance[state] == 0:
            queue[tail], tail = state, tail + 1
    while head < tail:
        state, head = queue[head], head + 1
        for k in range(edges.first[state], edges.first[state + 1]):
            source = edges.owner[edges.sources[k]]
            if distance[source] == UNREACHED:
                distance[source], queue[tail], tail = distance[state] + 1, source, tail + 1


@kernel
def shortest_path_policy(model: Model, distance: Array, policy: Array) -> None:
    """Among the rows that can reduce a state's distance, pick that of least expected distance."""
    for state in range(ZERO, unsigned(len(model.rows) - 1)):
        least = math.inf
        for row in rows_of(model, state):
            expected, closer = 0.0, False
            for outcome in outcome_range(model, row):
                steps = signed(distance[successor_of(model, row, outcome)])
                steps = len(distance) if steps == UNREACHED else steps
                expected += model.probability[outcome] * steps
                closer |= steps < distance[state] and model.probability[outcome] > 0
            if closer and expected < least:
                least, policy[state] = expected, row


@kernel
def count_exits(model: Model, exits: Array, most: int) -> None:
    """Count each state's rows that can lead to another state, up to `most`."""
    for state in range(ZERO, unsigned(len(exits))):
        exits[state] = 0
        for row in rows_of(model, state):
            for outcome in outcome_range(model, row):
                if successor_of(model, row, outcome) != state and model.probability[outcome] > 0:
                    exits[state] += 1
                    break
            if exits[state] == most:
                break


@kernel
def drop_leaving_rows(
    edges: ReverseGraph, component: Array, kept: Array, exits: Array, queue: Array
) -> None:
    """Clear `kept` for the rows that cannot belong to an end component.

    Those are the rows that can leave their strongly connected `component`, and then the rows that
    can enter a trap: a state that has lost all its `exits`, and so cannot lead back.
    """
    head = tail = 0
    state, n_states = ZERO, unsigned(len(component))
    while state < n_states or head < tail:
        is_trap = state == n_states
        if is_trap:
            target, head = unsigned(queue[head]), head + 1
        else:
            target, state = state, state + ONE
        for k in range(edges.first[target], edges.first[target + ONE]):
            row = edges.sources[k]
            source = edges.owner[row]
            if kept[row] and (is_trap or component[source] != component[target]):
                kept[row] = False
                exits[source] -= 1
                if exits[source] == 0:
                    queue[tail], tail = source, tail + 1
