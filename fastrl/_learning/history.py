"""The record of finished episodes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._saving.reading import Fields
from .._saving.writing import Savable
from ..kernels.jit import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class History(Savable):
    """The episodes that one call finished: undiscounted `returns`, and `lengths` in steps."""

    returns: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.returns)

    def __repr__(self) -> str:
        if not len(self):
            return "History(0 episodes)"
        last = self.returns[-100:]
        recent = f"mean return {last.mean():.4g} in the last {len(last)}"
        return f"History({len(self):,} episodes, {recent}, {self.lengths.sum():,} steps in all)"

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the learning curve. `options` are those of `fastrl.plot_curves`."""
        from .._experiments.line_plots import plot_curves

        return plot_curves(self, ax=ax, **options)

    def _to_fields(self) -> dict[str, Any]:
        return {"returns": self.returns, "lengths": self.lengths}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        returns = fields.array("returns", np.float64, (None,))
        return cls(returns, fields.array("lengths", np.int64, returns.shape))


class EpisodeLog:
    """A history that grows, with room at its end for a kernel to write into."""

    def __init__(self, capacity: int) -> None:
        self._returns, self._lengths = np.empty(capacity), np.empty(capacity, np.int64)
        self.count = 0

    def room(self, most: int) -> tuple[Array, Array]:
        """Free entries for returns and lengths, 1 to `most` of them. Add those used to `count`."""
        if self.count == len(self._returns):
            self.resize(2 * self.count + 1)
        free = slice(self.count, self.count + most)
        return self._returns[free], self._lengths[free]

    def append(self, total: float, length: int) -> None:
        returns, lengths = self.room(1)
        returns[0], lengths[0] = total, length
        self.count += 1

    def resize(self, capacity: int) -> None:
        kept, returns, lengths = self.history(), np.empty(capacity), np.empty(capacity, np.int64)
        returns[: self.count], lengths[: self.count] = kept.returns, kept.lengths
        self._returns, self._lengths = returns, lengths

    def trim(self) -> None:
        """Give back room that is mostly unused."""
        if self.count < len(self._returns) // 4:
            self.resize(self.count)

    def recent(self) -> str:
        last = self.history().returns[-100:]
        return f"return {last.mean():.4g}" if len(last) else ""

    def __getstate__(self) -> dict[str, Any]:
        kept = self.history()
        return {"_returns": kept.returns, "_lengths": kept.lengths, "count": self.count}

    def history(self) -> History:
        return History(self._returns[: self.count], self._lengths[: self.count])
