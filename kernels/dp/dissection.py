"""Nested dissection by breadth-first levels (George and Liu, 1978).

Each connected part of a chain is cut in half, and the states of the cut are eliminated after both
halves. On a plane of S states, elimination then takes about 12·S^1.5 multiplications.
"""

from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from .graph import ReverseGraph
from .model import Model, outcome_range, successor_of

PLACED = 255
_UNCUT = 4  # A part with at most this many states is placed as it is.


@inline
def _visit(state: int, marks: Array, unseen: int, queue: Array, end: int) -> int:
    if marks[state] != unseen:
        return end
    marks[state], queue[end] = unseen + 1, state
    return end + ONE


@kernel
def cut_parts(
    chain: Model, edges: ReverseGraph, order: Array, result: Array, marks: Array, mark: int
) -> float:
    """Cut each part whose states have this `mark`, and return the sum of the cuts' cubed sizes.

    `result` must be a copy of `order`, and gets each cut at the end of its part's places. In
    `marks`, (S + 1,), the cuts become `PLACED`, as termination must be, and the rest `mark` + 2.
    """
    begin, cubes = ZERO, 0.0
    for position in range(ZERO, unsigned(len(order))):
        root = unsigned(order[position])
        if marks[root] != mark:
            continue
        begin = end = low = high = max(begin, position)
        for unseen in range(mark, mark + 2):  # The first search finds a far state and the size.
            middle, end = (begin + end) >> ONE, _visit(root, marks, unseen, result, begin)
            low, high, at = begin, end, begin
            while at < end:
                if at == high and at <= middle:
                    low, high = at, end
                root, at = unsigned(result[at]), at + ONE
                for outcome in outcome_range(chain, root):
                    end = _visit(successor_of(chain, root, outcome), marks, unseen, result, end)
                for k in range(unsigned(edges.first[root]), unsigned(edges.first[root + ONE])):
                    end = _visit(unsigned(edges.sources[k]), marks, unseen, result, end)
        if end - begin <= _UNCUT:
            low, high = begin, end
        for k in range(ONE, high - low + ONE):
            marks[result[high - k]] = PLACED
            result[high - k], result[end - k] = result[end - k], result[high - k]
        begin, cubes = end, cubes + float(high - low) ** 3
    return cubes
