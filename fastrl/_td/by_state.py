"""Read a table back by the user's own states."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.seen_states import checked_most
from .._planning.solution import label_column
from .._utils import checks as check
from .._utils.extras import require_extra
from .agent import TDAgent

if TYPE_CHECKING:
    from pandas import DataFrame


class _Replaceable(cached_property[Sequence[Any]]):
    """A property that gives way to an attribute of the user's own, such as a log of states."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.func(instance)


class ReadableByState(TDAgent):
    @_Replaceable
    def states(self) -> Sequence[Any]:
        """The states in the order of the table's rows, as a read-only sequence.

        A table that grows has those that it has met so far. A model's states are its labels.
        """
        spec = self._spec
        spec.require_numbered("states")
        return (spec.labels or spec.own_labels)[0]

    @_Replaceable
    def actions(self) -> Sequence[Any]:
        """The actions in the order of the table's columns, as a read-only sequence."""
        spec = self._spec
        return (spec.labels or spec.own_labels)[1]

    @property
    def max_states(self) -> int | None:
        """The most states that a growing table may hold, or else None. It can be reassigned."""
        return None if self._seen is None else self._seen.most

    @max_states.setter
    def max_states(self, value: int) -> None:
        if (seen := self._seen) is None:
            raise AttributeError(f"max_states is for a table that grows; this has {self._spec}")
        most = check.count("max_states", value, max(1, seen.count))
        seen.most = checked_most(most, self.n_actions)
        self._publish()

    def to_frame(self, *, valid: ArrayLike | Callable[[Any], Any] | None = None) -> DataFrame:
        """Return the values and the greedy policy as a table, by state. This needs pandas.

        Parameters
        ----------
        valid : array_like of shape (S, A) or callable, optional
            Flags for the allowed actions, or a function from a state to its flags. If masks came
            step by step, the best action is known only with these.

        Returns
        -------
        pandas.DataFrame
            A row for each of `states`, with the columns `state`, the greedy `action`, its `value`,
            and ``q[a]`` for each action. State values have only `state` and `value`. `action` and
            `value` are empty where no action is taken, and absent if they need `valid`.

        Examples
        --------
        >>> agent = fastrl.QLearning(actions=["wait", "serve"], alpha=0.5)
        >>> agent.observe(("queue", 3), "serve", 4.0, None, True)
        >>> agent.to_frame()
                state action  value  q[wait]  q[serve]
        0  (queue, 3)  serve    2.0      0.0       2.0
        """
        pandas, spec = require_extra("pandas", "to_frame", extra="pandas"), self._spec
        q, (states, actions) = self._table("to_frame"), spec.labels or spec.own_labels
        columns = {"state": label_column(pandas, states, np.arange(len(q)))}
        if self._learns_state_values:
            if valid is not None:
                raise TypeError("valid is given, but state values have no actions to choose from")
            columns["value"] = np.where(spec.no_action[: len(q)], 0, q[:, 0])
            return pandas.DataFrame(columns)
        if valid is not None:
            q = np.where(spec.flags_by_state(valid), q, -np.inf)
        if valid is not None or not self._is_masked_by_step():
            acts = np.isfinite(q).any(axis=1) & ~spec.terminal[: len(q)]
            columns["action"] = label_column(pandas, actions, np.where(acts, q.argmax(axis=1), -1))
            columns["value"] = np.where(acts, q.max(axis=1), np.nan)
        values = pandas.DataFrame(q, columns=[f"q[{action}]" for action in actions], copy=True)
        return pandas.concat([pandas.DataFrame(columns), values], axis=1)
