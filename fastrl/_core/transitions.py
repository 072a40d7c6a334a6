"""Transitions as columns: the one form in which experience reaches an update rule."""

from typing import Any, NamedTuple


class Transitions(NamedTuple):
    """Checked columns with a row for each transition, or the plain values of a single one.

    States are encoded as the learner holds them, and actions are numbered from 0. Where a row is
    `terminated`, its next state and next action are safe to index with but mean nothing.
    """

    state: Any
    action: Any
    reward: Any
    next_state: Any
    terminated: Any
    truncated: Any = None
    next_valid: Any = None  # Flags for the actions allowed in the next state; None allows all.
    duration: Any = None  # The discount is gamma ** duration; None stands for 1.
    env_index: Any = None  # An int for a single transition.
    next_action: Any = None  # Logs for SARSA have these.
    gamma: Any = None  # Logs have one number, or a discount for each row.

    @property
    def single(self) -> bool:
        """Whether it is one transition, with no axis of rows."""
        return type(self.env_index) is int

    def take(self, rows: Any) -> "Transitions":
        """Some of the rows, by a slice, indices or flags."""
        return Transitions._make(c if c is None or type(c) is float else c[rows] for c in self)

    def split(self) -> list["Transitions"]:
        """Each row as a single transition."""
        if self.single:
            return [self]
        absent = [None] * len(self.reward)
        columns = [absent if c is None else c.tolist() if c.ndim == 1 else list(c) for c in self]
        return [Transitions._make(row) for row in zip(*columns, strict=True)]
