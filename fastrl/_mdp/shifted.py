"""Recognise a choice under a shock in a model that was given as a matrix."""

import numpy as np

from ..kernels.compiler.jit import Array
from . import repeats
from .chance import DENSE_SPEED, Outcomes, Policy, ShockChance, StoredChance
from .dynamics import offsets, ranges


class ShiftedChance(StoredChance):
    """Explicit rows, each of which is the afterstate `places[row]` of a `shock`."""

    def __init__(self, outcomes: Outcomes, shock: ShockChance, places: Array) -> None:
        super().__init__(outcomes)
        self._shock, self.cost = shock, shock.cost + len(places)
        self._places = np.append(places, len(shock.lengths)).astype(np.uint32)

    def expect(self, values: Array, out: Array) -> None:
        self._shock.expect(values, w := np.empty(len(self._shock.lengths)))
        w.take(self._places[:-1], out=out, mode="clip")

    def sweep(self, policy: Policy, values: Array, gamma: float, spare: Array, count: int) -> None:
        after, w = self._places.take(policy[1]), np.zeros(len(self._shock.lengths) + 1)
        self._shock.sweep((policy[0], after, w), values, gamma, spare, count)

    @property
    def sweep_cost(self) -> int:
        return self._shock.sweep_cost


def stored_chance(rows: Outcomes, n_states: int) -> StoredChance:
    """The chance step of distinct rows. It is one dense product if they allow that.

    They do if the states form blocks of Z, and each row is one of Z rows, shifted into a block.
    """
    plain = StoredChance(rows)
    if rows.successor is None:
        return plain
    low, high = rows.successor[rows.start], rows.successor[rows.stop - 1]
    spanning = np.bincount(low, minlength=n_states + 1) - np.bincount(high, minlength=n_states + 1)
    size = int(np.diff(np.flatnonzero(spanning.cumsum() == 0), prepend=-1).max())
    block, is_faster = low // size, 2 * (n_states * size // DENSE_SPEED + len(low)) < plain.cost
    if not is_faster or n_states % size or size == n_states or high.max() == n_states:
        return plain

    positions, first = ranges(rows.start, rows.stop)
    shocks = rows.successor[positions] - (block * np.uint32(size)).repeat(plain.lengths)
    within = Outcomes(first[:-1], first[1:], rows.probability[positions], shocks)
    model = within.as_model(np.array([0, len(low)], np.uint32))
    kept, kind = np.unique(repeats.first_of_each(model), return_inverse=True)
    positions, first = ranges(within.start[kept], within.stop[kept])
    shocks = shocks[positions]
    cells = np.arange(len(kept)).repeat(np.diff(first)) * size + shocks
    if len(kept) > size or shocks.max() >= size or np.bincount(cells).max() > 1:
        return plain
    first, n_blocks = offsets(np.pad(np.diff(first), (0, size - len(kept)))), n_states // size
    shock = ShockChance(first, shocks, within.probability[positions], n_blocks)
    return ShiftedChance(rows, shock, kind * n_blocks + block)
