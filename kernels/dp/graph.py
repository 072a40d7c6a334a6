"""Which states can reach which: the structure of a model, whatever its probabilities."""

import math
from typing import NamedTuple

from ..compiler.jit import ONE, ZERO, Array, kernel, signed, unsigned
from .model import Model, rows_of, span, successor_of

UNREACHED = -1


class Incoming(NamedTuple):
    """sources[first[s]:first[s + 1]] are the rows that can lead to s from another state."""

    first: Array  # (S + 2,), termination included
    sources: Array
    owner: Array  # the state of each row


@kernel
def transpose(model: Model, incoming: Incoming) -> None:
    """Fill `incoming`, whose `first` holds zeros."""
    first = incoming.first
    for placing in (False, True):
        for state in range(ZERO, unsigned(len(model.rows) - 1)):
            for row in rows_of(model, state):
                incoming.owner[row] = state
                for outcome in span(model, row):
                    successor = successor_of(model, row, outcome)
                    if successor == state or not model.probability[outcome] > 0:
                        continue
                    if placing:
                        first[successor] -= 1
                        incoming.sources[first[successor]] = row
                    else:
                        first[successor] += 1
        if not placing:
            for k in range(1, len(first)):
                first[k] += first[k - 1]


@kernel
def spread_back(incoming: Incoming, distance: Array, queue: Array) -> None:
    """The fewest steps to a state of distance 0, for those that are UNREACHED and can get there."""
    head = tail = 0
    for state in range(len(distance)):
        if distance[state] == 0:
            queue[tail], tail = state, tail + 1
    while head < tail:
        state, head = queue[head], head + 1
        for k in range(incoming.first[state], incoming.first[state + 1]):
            source = incoming.owner[incoming.sources[k]]
            if distance[source] == UNREACHED:
                distance[source], queue[tail], tail = distance[state] + 1, source, tail + 1


@kernel
def approach(model: Model, distance: Array, policy: Array) -> None:
    """Of the rows that can lessen a state's distance, pick the one that leaves least on average."""
    for state in range(ZERO, unsigned(len(model.rows) - 1)):
        least = math.inf
        for row in rows_of(model, state):
            expected, closer = 0.0, False
            for outcome in span(model, row):
                left = signed(distance[successor_of(model, row, outcome)])
                left = len(distance) if left == UNREACHED else left
                expected += model.probability[outcome] * left
                closer |= left < distance[state] and model.probability[outcome] > 0
            if closer and expected < least:
                least, policy[state] = expected, row


@kernel
def count_moves(model: Model, moves: Array, most: int) -> None:
    """How many of each state's rows can leave it, counted up to `most`."""
    for state in range(ZERO, unsigned(len(moves))):
        moves[state] = 0
        for row in rows_of(model, state):
            for outcome in span(model, row):
                if successor_of(model, row, outcome) != state and model.probability[outcome] > 0:
                    moves[state] += 1
                    break
            if moves[state] == most:
                break


@kernel
def drop_exits(
    incoming: Incoming, component: Array, kept: Array, moves: Array, queue: Array
) -> None:
    """Unset `kept` for rows that can leave their component, or enter a state out of `moves`."""
    head = tail = 0
    state, n_states = ZERO, unsigned(len(component))
    while state < n_states or head < tail:
        stranded = state == n_states
        if stranded:
            target, head = unsigned(queue[head]), head + 1
        else:
            target, state = state, state + ONE
        for k in range(incoming.first[target], incoming.first[target + ONE]):
            row = incoming.sources[k]
            source = incoming.owner[row]
            if kept[row] and (stranded or component[source] != component[target]):
                kept[row] = False
                moves[source] -= 1
                if moves[source] == 0:
                    queue[tail], tail = source, tail + 1
