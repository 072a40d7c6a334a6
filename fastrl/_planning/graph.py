"""Shortest paths, closed classes and end components of a model's transition graph."""

import numpy as np

from .._mdp.dynamics import select_rows
from ..kernels.compiler.jit import Array
from ..kernels.dp import graph
from ..kernels.dp.model import Model


def reverse(model: Model) -> graph.ReverseGraph:
    size = int((model.stop - model.start).sum())
    first, owner = np.zeros(len(model.rows) + 1, np.int64), np.empty(len(model.reward), np.uint32)
    result = graph.ReverseGraph(first, np.empty(size, np.uint32), owner)
    graph.transpose(model, result)
    return result


def count_exits(model: Model, most: int = 2**31 - 1) -> Array:
    """How many of each state's rows can leave it, up to `most`, and a last 0 for termination."""
    counts = np.zeros(len(model.rows), np.int32)
    graph.count_exits(model, counts[:-1], most)
    return counts


def distances(model: Model, goals: Array) -> Array:
    """The fewest steps from each state to one that the (S + 1,) `goals` mark, or −1 for none."""
    distance = np.where(goals, np.int32(0), np.int32(graph.UNREACHED))
    graph.breadth_first(reverse(model), distance, np.empty_like(distance))
    return distance


def reachable(chain: Model, origins: Array) -> Array:
    """Which states the (S,) `origins` can reach. The chain must be laid out as CSR, with no 0."""
    assert chain.successor is not None
    first = np.append(chain.start, chain.stop[-1]).astype(np.int64)
    distance = np.where(origins, np.int32(0), np.int32(graph.UNREACHED))
    edges = graph.ReverseGraph(first, chain.successor, chain.rows)  # Followed forwards.
    graph.breadth_first(edges, distance, np.empty_like(distance))
    return distance >= 0


def route_to(model: Model, goals: Array, policy: Array) -> Array:
    """Set `policy` to follow shortest paths to the goals. Return which states can reach one.

    The goals, and the states that cannot reach one, keep their entries.
    """
    distance = distances(model, goals)
    graph.shortest_path_policy(model, distance, policy)
    return distance[:-1] >= 0


def small_components(model: Model, largest: int) -> graph.Components | None:
    """The strongly connected components, or None if one has over `largest` states."""
    n = len(model.rows) - 1
    states, first = found = graph.Components(np.empty(n, np.uint32), np.empty(n + 1, np.uint32))
    scratch = np.zeros(n + 1, np.uint32), np.empty(n, graph.FRAME)
    count = graph.find_components(model, found, *scratch, largest)
    return None if count < 0 else graph.Components(states[: first[count]], first[: count + 1])


def strong_components(model: Model) -> graph.Components:
    found = small_components(model, len(model.rows))
    assert found is not None
    return found


def _labels(model: Model) -> Array:
    """Label each state, and termination, with one member of its strongly connected component."""
    (states, first), labels = strong_components(model), np.arange(len(model.rows))
    labels[states] = np.repeat(states[first[:-1]], np.diff(first))
    return labels


def closed_classes(model: Model) -> Array:
    """Label each state with its strongly connected component, or with −1 if a row can leave it."""
    component, is_left = _labels(model), np.zeros(len(model.rows), bool)
    graph.mark_left(model, component, is_left)
    return np.where(is_left[component], -1, component)[:-1]


def end_components(model: Model, rows: Array) -> tuple[Array, Array]:
    """Find the maximal end components that use only `rows`.

    An end component is a strongly connected set of states, with rows that never leave it. Return
    the rows that belong to one, and a label per state that only members of one component share.
    """
    while True:
        part = select_rows(model, rows)
        edges, kept = reverse(part), np.ones(len(rows), bool)
        component = _labels(part)
        graph.drop_leaving_rows(
            edges, component, kept, count_exits(part), np.empty(len(component), np.uint32)
        )
        if kept.all():
            return rows, component[:-1]
        rows = rows[kept]
