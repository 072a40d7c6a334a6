"""The learning curve of a run in which no episode has ended: its reward per step, span by span."""

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array

_POINTS = 100
_LONGEST = 2**16  # A run may be stopped early, so its first spans are no longer than this.
# To stop a compiled loop costs as much as a thousand of its steps.
_SHORTEST_COMPILED, _SHORTEST = 1000, 10


class RewardCurve:
    """It reads the steps and the rewards of the episodes `under_way`, so no loop sums for it."""

    def __init__(self, steps: int, compiled: bool, under_way: tuple[int, float]) -> None:
        shortest = _SHORTEST_COMPILED if compiled else _SHORTEST
        self._span = min(max(-(-steps // _POINTS), shortest), _LONGEST)
        self._points: dict[int, tuple[float, int]] = {}  # The key is a span's first step.
        self._first, self._before = 0, under_way
        self.due = self._span if steps != check.UNLIMITED else steps

    def note(self, steps: int, under_way: tuple[int, float]) -> None:
        """Take the state of the run after `steps`, which is at most `due`."""
        span, (length, total) = steps - self._first, under_way
        if length - self._before[0] == span:  # If not, the earlier episodes were abandoned.
            length, total = span, total - self._before[1]
        if span and length:
            self._points[self._first] = total / length, span
        if steps == self.due:
            self._first, self._before = steps, under_way
            self.due += max(self._span, steps // _POINTS)

    def columns(self) -> tuple[Array, Array]:
        points = list(self._points.values())
        return np.array([x for x, _ in points]), np.array([n for _, n in points], np.int64)
