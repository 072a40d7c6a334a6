"""Gather the rows that a model's function gives, one state after another."""

from typing import Any, NamedTuple

import numpy as np

from ..._utils import checks as check
from ...kernels.compiler.jit import Array
from ...kernels.functions.batches import SEEN_SLOTS, check_and_merge
from ...kernels.functions.numbering import END
from ..dynamics import offsets, ranges
from ..labels import Integers, as_labels
from ..rows import OutcomeRows


class Rows(NamedTuple):
    """Some rows in arrays that may be longer. Row j has the outcomes first[j]:first[j + 1]."""

    first: Array
    probability: Array
    reward: Array
    successor: Array

    def merge(self, tolerance: float) -> int:
        """Apply `check_and_merge`, and return the row with a fault or −1."""
        return check_and_merge(*self, np.zeros(SEEN_SLOTS, np.uint32), tolerance)

    def outcomes_of(self, row: int) -> tuple[Array, Array]:
        """A row's probabilities and rewards."""
        outcomes = slice(self.first[row], self.first[row + 1])
        return self.probability[outcomes], self.reward[outcomes]


class GrowingArray:
    """A growing array. It grows in large steps, since pages that stay unused take no memory."""

    def __init__(self, dtype: type) -> None:
        self._array: Array = np.empty(2**12, dtype)
        self.size = 0

    def extend(self, values: Any) -> None:
        size = self.size + len(values)
        if size > len(self._array):
            old, room = self._array, 8 * size if size < 2**15 else max(2**23, 3 * size)
            self._array = np.empty(room, old.dtype)
            self._array[: self.size] = old[: self.size]
        self._array[self.size : size], self.size = values, size

    def finish(self) -> Array:
        self._array.resize(self.size, refcheck=False)
        return self._array


class Recording:
    """The rows so far. If a function lists the actions, it has each state's count and numbers."""

    def __init__(self) -> None:
        self.counts, self.actions = GrowingArray(np.uint32), GrowingArray(np.uint32)
        self._first = GrowingArray(np.uint32)
        self._outcomes = GrowingArray(np.float64), GrowingArray(np.float64), GrowingArray(np.uint32)
        self._first.extend([0])

    @property
    def n_rows(self) -> int:
        return self._first.size - 1

    @property
    def n_outcomes(self) -> int:
        return self._outcomes[0].size

    def extend(self, rows: Rows) -> None:
        self._first.extend(rows.first[1:] + np.uint32(self.n_outcomes))
        for column, values in zip(self._outcomes, rows[1:], strict=True):
            column.extend(values[: rows.first[-1]])

    def finish(self, n_states: int, order: Array) -> OutcomeRows:
        """`order` lists the numbers that the actions had, in the model's own order."""
        try:
            check.table_size(*(shape := (n_states, len(order))))
        except ValueError as error:
            error.add_note("If an action names the next state, number each state's moves instead.")
            raise
        probability, reward, successor = (column.finish() for column in self._outcomes)
        if successor.max() == END:
            np.minimum(successor, np.uint32(n_states), out=successor)
        first = self._first.finish()
        start, stop = first[:-1], first[1:]
        if self.counts.size:
            pairs = np.repeat(np.arange(n_states) * len(order), self.counts.finish())
            pairs += np.argsort(order)[self.actions.finish()]
            if (pairs[1:] <= pairs[:-1]).any():
                pairs, rows = np.unique(pairs, return_index=True)
                start, stop = start[rows], stop[rows]
            valid = np.zeros(shape, bool)
            valid.reshape(-1)[pairs] = True
        else:
            valid = np.ones(shape, bool)
        terminal = np.zeros(n_states, bool)
        return OutcomeRows(
            start, stop, probability, successor, reward, terminal, valid, borrowed=False
        )


def in_integer_order(rows: OutcomeRows, start: Any) -> tuple[OutcomeRows, Any]:
    """Sort states that are integers, so that those from 0 up are their own positions in arrays."""
    assert rows.labels is not None
    assert rows.successor is not None
    states, actions = rows.labels
    if not isinstance(states, Integers) or states.array.ndim != 1:
        return rows, start
    order, first_row = states.array.argsort(), offsets(rows.valid.sum(axis=1))
    moved = ranges(first_row[order], first_row[order + 1])[0]
    outcomes, first = ranges(rows.start[moved], rows.stop[moved])
    rank = np.append(order.argsort(), len(order)).astype(np.uint32)
    return rows._replace(
        start=first[:-1],
        stop=first[1:],
        probability=rows.probability[outcomes],
        successor=rank[rows.successor[outcomes]],
        reward=rows.reward[outcomes],
        valid=rows.valid[order],
        labels=(as_labels(states.array[order]), actions),
    ), start[order]
