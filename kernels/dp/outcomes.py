"""Gather outcomes that come in any order into rows, in time that is linear in their number."""

from ..compiler.jit import ONE, ZERO, Array, kernel, signed, unsigned
from ..compiler.prefetch import prefetch

_AHEAD = unsigned(16)


@kernel
def sort_by_row(row: Array, place: Array, order: Array) -> None:
    """Fill `order` as a stable argsort of `row` would. `place` is where each row begins."""
    n = unsigned(len(row))
    for k in range(ZERO, n):
        prefetch(place, (row[min(k + _AHEAD + _AHEAD, n - ONE)],))
        prefetch(order, (place[unsigned(row[min(k + _AHEAD, n - ONE)])],))
        position = unsigned(place[unsigned(row[k])])
        order[position], place[unsigned(row[k])] = k, position + ONE


@kernel
def merge_repeats(first: Array, successor: Array, reward: Array, share: Array, seen: Array) -> None:
    """Leave each row with one outcome per successor: its mean `reward`, and its `share` of the row.

    Rows move to the front, and `first` follows. `seen` holds −1 for each possible successor.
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
