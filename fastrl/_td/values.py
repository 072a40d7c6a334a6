"""Read and set a learner's action values or state values."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from .._core.schedules import Schedule
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.embedding.checked_calls import NOT_TRACKED
from ..kernels.td.credit.traces import Traces
from .saving import SavableTDAgent


class ActionValues(SavableTDAgent):
    @property
    def q(self) -> Array:
        """A read-only snapshot of the (S, A) action values, −inf where an action is not valid.

        Assign an array, or one number for all, to set a table.
        """
        return self._table("q")

    @q.setter
    def q(self, values: ArrayLike) -> None:
        given, valid = check.numeric("q", values), self._spec.valid
        self._require_table("q", given)
        given = check.shaped("q", given, (self._spec.n_known, self.n_actions), ())
        check.finite("q", given, ~valid if valid is not None and given.ndim else False)
        self._assign(given if valid is None else np.where(valid, given, -np.inf))

    @property
    def epsilon(self) -> Schedule:
        """The probability of a random action, as a number or a schedule. It can be reassigned."""
        return self._rates["epsilon"]

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._set_rate("epsilon", value)

    @property
    def current_epsilon(self) -> float:
        """The ε of the next step, or NaN if the agent follows a `policy`, or ε goes by visits."""
        return self._own_metrics().get("epsilon", math.nan)

    @property
    def greedy_changed_at(self) -> int:
        """What `steps` was when the best actions of some state last changed.

        The greedy policy has held for ``steps - greedy_changed_at`` steps. Reading this takes
        constant time. It raises `TypeError` with traces or features, and for a method that reads no
        maximum and follows a given `policy`.
        """
        learner = self._state
        lazy = isinstance(learner.credit, Traces) or self.features is not None
        if lazy or not learner.control["caches_greedy"][0]:
            self._raise(NOT_TRACKED)
        return int(learner.control["changed_at"][0])


class StateValues(SavableTDAgent):
    _learns_state_values = True

    @property
    def v(self) -> Array:
        """A read-only snapshot of the (S,) state values, which are 0 for terminal states.

        Assign an array, or one number for all, to set a table.
        """
        v = self._table("v")[:, 0]
        return v if self.features is None else check.read_only(np.where(self._spec.no_action, 0, v))

    @v.setter
    def v(self, values: ArrayLike) -> None:
        given, n_states = check.numeric("v", values), self._spec.n_known
        self._require_table("v", given)
        given = check.shaped("v", given, (n_states,), ())
        check.finite("v", given)
        self._assign(np.where(self._spec.no_action[:n_states], 0.0, given)[:, None])
