"""The record of finished episodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._io.fields import Fields
from .._io.state import Savable
from .._utils import checks as check
from .._utils.messages import figures
from ..kernels.compiler.jit import Array
from .reward_curve import RewardCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_HISTORY = 2**24  # Each entry takes 16 bytes.
_NO_CURVE: Any = ()  # A dataclass takes no array as a default.
_LATEST = 100  # The recent return is the mean of this many episodes.
_STAGE = 2**15  # The episodes that wait to be averaged are few enough to stay in the cache.


@dataclass(frozen=True, eq=False)
class History(Savable):
    """The episodes that one call to `learn` finished. ``len(history)`` counts them all.

    ``history + later_history`` joins two, and `sum` any number. If one holds means, the result
    holds means of the larger `group`, which are interpolated where the groups do not line up.

    Attributes
    ----------
    returns : ndarray of shape (n,)
        Each episode's undiscounted return.
    lengths : ndarray of shape (n,)
        Each episode's number of steps.
    group : int
        1, unless the call finished more episodes than its `max_history`. Each entry is then the
        mean of this many consecutive episodes.
    left_out : int
        The last episodes, which are too few for a group and have no entry.
    reward_per_step : ndarray of shape (k,)
        The learning curve of a call to ``learn(steps=)`` that finished no episode: the mean reward
        in each of about 100 spans of steps. It is empty if an episode ended.
    spans : ndarray of shape (k,)
        The number of steps in each of those spans.

    Examples
    --------
    >>> history = fastrl.QLearning("Taxi-v4", seed=0).learn(episodes=3)
    >>> history.lengths
    array([200, 200, 200])
    """

    returns: Array
    lengths: Array
    group: int = 1
    left_out: int = 0
    reward_per_step: Array = _NO_CURVE
    spans: Array = _NO_CURVE

    def __post_init__(self) -> None:
        for name, dtype in ("reward_per_step", np.float64), ("spans", np.int64):
            if getattr(self, name) is _NO_CURVE:
                object.__setattr__(self, name, np.empty(0, dtype))

    def __len__(self) -> int:
        return len(self.returns) * self.group + self.left_out

    def __add__(self, later: History) -> History:
        if not isinstance(later, History):
            return NotImplemented
        group = max(self.group, later.group)
        if group > 1:
            return _regrouped(self, later, group)
        names = ["returns", "lengths"] + ["reward_per_step", "spans"] * (not (self or later))
        joined: Any = {k: np.concatenate([getattr(self, k), getattr(later, k)]) for k in names}
        return History(**joined)

    def __radd__(self, start: int) -> History:
        return self if type(start) is int and start == 0 else NotImplemented

    def __repr__(self) -> str:
        if len(self.spans):
            reward = figures(self.reward_per_step[-1], 4)
            recent = f"reward per step {reward} in the last {self.spans[-1]:,}"
            return f"History(0 episodes, {self.spans.sum():,} steps, {recent})"
        if not len(self.returns):
            return f"History({len(self):,} episodes)"
        last = self.returns[-max(_LATEST // self.group, 1) :]
        recent = f"mean return {figures(last.mean(), 4)} in the last {len(last) * self.group:,}"
        if self.group > 1:
            return f"History({len(self):,} episodes as means of {self.group:,}, {recent})"
        return f"History({len(self):,} episodes, {recent}, {self.lengths.sum():,} steps in all)"

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the learning curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default as `plot_curves` does.
        **options : dict
            Passed to `plot_curves`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the curve.
        """
        from .._experiments.line_plots import plot_curves

        return plot_curves(self, ax=ax, **options)

    def _state_dict(self) -> dict[str, Any]:
        grouping = {"group": self.group, "left_out": self.left_out} if self.group > 1 else {}
        state = {"returns": self.returns, "lengths": self.lengths, **grouping}
        curve = {"reward_per_step": self.reward_per_step, "spans": self.spans}
        return state | curve if len(self.spans) else state

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        returns = fields.array("returns", np.float64, (None,))
        if "spans" in fields and not len(returns):
            spans = fields.array("spans", np.int64, (None,))
            check.require("spans", spans, spans > 0, "1 or more")
            rewards = fields.array("reward_per_step", np.float64, spans.shape)
            return cls(returns, np.empty(0, np.int64), reward_per_step=rewards, spans=spans)
        if "group" not in fields:
            return cls(returns, fields.array("lengths", np.int64, returns.shape))
        group = check.count("group", fields["group"], 2, check.UNLIMITED // (len(returns) + 1))
        left_out = check.count("left_out", fields["left_out"], most=group - 1)
        return cls(returns, fields.array("lengths", np.float64, returns.shape), group, left_out)


NO_HISTORY = History(np.empty(0), np.empty(0, np.int64))


def _regrouped(first: History, later: History, group: int) -> History:
    """The means of consecutive groups of both, each over its episodes that have an entry."""
    n_groups, left_out = divmod(len(first) + len(later), group)
    sums, counts = np.zeros((2, n_groups + 1)), np.zeros(n_groups + 1)
    for history, offset in (first, 0), (later, len(first)):
        starts = offset + history.group * np.arange(len(history.returns))
        index = starts // group
        inside = np.minimum((index + 1) * group - starts, history.group)
        # An entry lies in one new group, or in that and the next.
        for where, share in (index, inside), (index + 1, history.group - inside):
            where = np.minimum(where, n_groups)
            counts += np.bincount(where, share, n_groups + 1)
            for total, column in zip(sums, (history.returns, history.lengths), strict=True):
                total += np.bincount(where, share * column, n_groups + 1)
    returns, lengths = sums[:, :-1] / counts[:-1]
    return History(returns, lengths, group, left_out)


class EpisodeLog:
    """A history that grows to `most` entries, with room at its end for a kernel to write into."""

    def __init__(
        self, capacity: int, most: int = check.UNLIMITED, before: tuple[Array, Array] | None = None
    ) -> None:
        """`before` has the returns and lengths of earlier runs' episodes, for `latest`."""
        self._most, self.count, self.steps = most, 0, 0
        returns, lengths = before or _columns(0)
        self._before = returns[-_LATEST:], lengths[-_LATEST:]  # These precede the columns.
        self._marked = 0, 0, 0.0  # The mark's place in the columns, and the sums that have left.
        self._returns, self._lengths = _columns(min(capacity, most + 1))
        self._means: _Means | None = None  # Once set, the columns hold what it has yet to average.
        self.curve: RewardCurve | None = None  # It counts only while no episode has ended.

    def _used(self) -> int:
        return self.count - (self._means.count if self._means else 0)

    def room(self, most: int) -> tuple[Array, Array]:
        """Free entries for returns and lengths, 1 to `most` of them. Add those used to `count`."""
        if self._used() == len(self._returns):
            if self.count > self._most:
                self.settle()
            else:
                self._resize(min(2 * self.count + 1, self._most + 1))
        free = slice(used := self._used(), used + most)
        return self._returns[free], self._lengths[free]

    def append(self, total: float, length: int) -> None:
        returns, lengths = self.room(1)
        returns[0], lengths[0] = total, length
        self.count += 1

    def _resize(self, capacity: int) -> None:
        kept, (returns, lengths) = self.history(), _columns(capacity)
        returns[: self.count], lengths[: self.count] = kept.returns, kept.lengths
        self._returns, self._lengths = returns, lengths

    def settle(self) -> None:
        """Bring `history` up to date. No kernel may be writing."""
        if self.count <= self._most:
            return
        means, used = self._means or _Means(self._most), self._used()
        self._before, self._marked = self.latest(), (0, *self.since_mark())
        for first in range(0, used, _STAGE):
            part = slice(first, min(first + _STAGE, used))
            means.extend(np.array([self._returns[part], self._lengths[part]]))
        if self._means is None:
            self._means, (self._returns, self._lengths) = means, _columns(_STAGE)

    def history(self) -> History:
        returns, lengths, count = self._returns, self._lengths, self.count
        if self.curve is not None and not count:
            return History(*_columns(0), 1, 0, *self.curve.columns())
        return self._means.history if self._means else History(returns[:count], lengths[:count])

    def closed(self) -> History:
        """The final history, without room that is mostly unused."""
        self.settle()
        if self._means is None and self.count < len(self._returns) // 4:
            self._resize(self.count)
        return self.history()

    def latest(self) -> tuple[Array, Array]:
        """The returns and lengths of the last few episodes, those of earlier runs included."""
        last = slice(max(0, (used := self._used()) - _LATEST), used)
        returns = np.concatenate([self._before[0], self._returns[last]])
        lengths = np.concatenate([self._before[1], self._lengths[last]])
        return returns[-_LATEST:], lengths[-_LATEST:]

    def mark(self) -> None:
        self._marked = self._used(), 0, 0.0

    def since_mark(self) -> tuple[int, float]:
        """The summed lengths and returns of the episodes that have ended since `mark`."""
        first, steps, reward = self._marked
        new = slice(first, self._used())
        return steps + int(self._lengths[new].sum()), reward + float(self._returns[new].sum())

    def recent(self) -> str:
        last, _ = self.latest()
        return f"return {figures(last.mean(), 4)}" if len(last) else ""


def _columns(length: int) -> tuple[Array, Array]:
    return np.empty(length), np.empty(length, np.int64)


class _Means:
    """At most `most` means of returns and lengths, as two rows, kept so by averaging pairs.

    Each mean is a fixed tree of sums, so it has the same bits however the episodes arrived.
    """

    def __init__(self, most: int) -> None:
        self._kept, self._filled, self.count = np.empty((2, most)), 0, 0
        self._unpaired = [np.empty((2, 0))]  # For each halving, the entry that has no partner yet.
        self.history = NO_HISTORY

    def extend(self, rows: Array) -> None:
        self.count += rows.shape[1]
        for level in range(len(self._unpaired)):
            rows = self._halved(level, rows)
        while self._filled + rows.shape[1] > self._kept.shape[1]:
            # The means go into a new array, because an earlier history is a view of this one.
            earlier, self._kept = self._kept[:, : self._filled], np.empty_like(self._kept)
            self._unpaired.append(np.empty((2, 0)))
            self._filled = 0
            for first in range(0, earlier.shape[1], _STAGE):
                self._keep(self._halved(-1, earlier[:, first : first + _STAGE]))
            rows = self._halved(-1, rows)
        self._keep(rows)
        group, (returns, lengths) = 2 ** len(self._unpaired), self._kept[:, : self._filled]
        self.history = History(returns, lengths, group, self.count % group)

    def _keep(self, rows: Array) -> None:
        self._kept[:, self._filled : self._filled + rows.shape[1]] = rows
        self._filled += rows.shape[1]

    def _halved(self, level: int, rows: Array) -> Array:
        if self._unpaired[level].size:
            rows = np.concatenate([self._unpaired[level], rows], axis=1)
        even = rows.shape[1] // 2 * 2
        self._unpaired[level] = rows[:, even:].copy()
        return (rows[:, 0:even:2] + rows[:, 1:even:2]) * 0.5
