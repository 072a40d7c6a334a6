"""Group outcomes that come in any order into rows, in linear time."""

from ..compiler.jit import ONE, ZERO, Array, kernel, signed, unsigned
from ..compiler.prefetch import prefetch

_AHEAD = unsigned(16)


@kernel
def sort_by_row(row: Array, place: Array, order: Array) -> None:
    """Counting sort: `order` gets a stable argsort of `row`. `place` holds each row's start."""
    n = unsigned(len(row))
    for k in range(ZERO, n):
        prefetch(place, (row[min(k + _AHEAD + _AHEAD, n - ONE)],))
        prefetch(order, (place[unsigned(row[min(k + _AHEAD, n - ONE)])],))
        position = unsigned(place[unsigned(row[k])])
        order[position], place[unsigned(row[k])] = k, position + ONE


@kernel
def merge_repeats(first: Array, successor: Array, reward: Array, share: Array, seen: Array) -> None:
    """Merge each row's outcomes that have the same successor.

    A merged outcome gets their mean `reward` and their `share` of the row's outcomes. The arrays
    are compacted in place, and the offsets in `first` updated. `seen` must hold −1 for each
    possible successor.
    """
    begin = kept = 0
    for row in range(ONE, unsigned(len(first))):
        row_start, end = kept, signed(first[row])
        for k in range(begin, end):
            state, amount = unsigned(successor[k]), reward[k]
            if seen[state] < row_start:
                successor[kept], reward[kept], share[kept] = state, 0.0, 0.0
                seen[state], kept = kept, kept + 1
            slot = unsigned(seen[state])
            reward[slot], share[slot] = reward[slot] + amount, share[slot] + 1
        for k in range(row_start, kept):
            reward[k], share[k] = reward[k] / share[k], share[k] / (end - begin)
        begin, first[row] = end, kept
