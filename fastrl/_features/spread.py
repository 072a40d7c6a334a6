"""Refuse bounds under which box features cannot tell apart the observations that really occur.

Spaces often give a huge number for "no bound". A true bound can be as large, so only the
observations show which it is.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.compiler.jit import Array

FEWEST, USUAL, MOST = 2**9, 2**12, 2**14  # observations after which a learner's are judged
_FEWEST_IN_A_BATCH = 32
_WIDE = 500  # Closer bounds are taken as meant, unless the features can see no input.


class Spread(NamedTuple):
    """The bounds of each input, and the number of parts of them that the features tell apart."""

    low: Array
    high: Array
    parts: Array  # 0 for an input that the features ignore

    def check(self, rows: Array, complete: bool = False) -> bool:
        """Raise if an input varies unseen, and return whether more rows could not change that.

        Unless the rows are `complete`, an input may still be on its way through its range. So the
        fewer they are, the less of that range they have to cover.
        """
        if len(rows) < _FEWEST_IN_A_BATCH:
            return False
        width = self.high - self.low
        bounded, wide = np.isfinite(width), width > _WIDE
        # Without a bound, a few values near 0 would hide that all others are squashed together.
        rows, tenth = np.sort(rows, axis=0).astype(np.float64), len(rows) // 10
        least = np.where(bounded, rows[0], rows[tenth])
        most = np.where(bounded, rows[-1], rows[-1 - tenth])
        with np.errstate(all="ignore"):
            varies = most - least > 1e-6 * np.maximum(abs(least), abs(most)) + 1e-12
            first, last = self._places(least), self._places(most)
        needed = np.where(~bounded & ((first > 0.75) | (last < 0.25)), 4, 1)
        covered = np.where(wide, (last - first) * self.parts / needed, last > first)
        patience = 1 if complete else np.where(bounded & wide, MOST, USUAL)
        share = np.minimum(len(rows) / patience, 1)
        blind = varies & (self.parts > 0) & (covered < np.where(wide, share, np.floor(share)))
        # Under closer bounds one input may be of little use, but a learner needs to see some input.
        sees = (varies & ((last - first) * self.parts >= 1)).any()
        if not sees and not complete and len(rows) >= MOST:
            blind |= varies & (self.parts > 0)
        for i in np.flatnonzero(blind):
            raise ValueError(
                f"input {i} has the bounds {self.low[i]:g} and {self.high[i]:g}, but "
                f"{'all' if bounded[i] else 'most'} of its values lie from {least[i]:g} to "
                f"{most[i]:g}, which the features cannot tell apart; give the features a low and "
                "a high that fit those values"
            )
        return bool(sees and ((covered >= 1) | (self.parts == 0)).all())

    def _places(self, x: Array) -> Array:
        """Each input normalised to [0, 1], as the kernels do it."""
        floor, ceiling = np.isfinite(self.low), np.isfinite(self.high)
        y = np.clip(x, self.low, self.high) - np.where(
            floor, self.low, np.where(ceiling, self.high, 0)
        )
        squashed = (y / (1 + abs(y)) + ~floor) / np.where(floor | ceiling, 1, 2)
        return np.where(floor & ceiling, y / (self.high - self.low), squashed)


def thinned(rows: Array) -> Array:
    """Evenly spaced rows, few enough to keep and to sort."""
    return rows[:: len(rows) // 2048 + 1]
