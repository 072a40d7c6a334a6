"""Read and set a learner's action values or state values."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._core.schedules import Schedule
from .._utils import checks as check
from ..kernels.compiler.jit import Array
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
        self._require_table("q")
        valid = self._spec.valid
        given = check.shaped("q", check.numeric("q", values), self._spec.shape, ())
        check.finite("q", given, ~valid if valid is not None and given.ndim else False)
        self._assign(given if valid is None else np.where(valid, given, -np.inf))

    @property
    def epsilon(self) -> Schedule:
        """The probability of a random action, as a number or a schedule. It can be reassigned."""
        return self._rates["epsilon"]

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._set_rate("epsilon", value)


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
        self._require_table("v")
        given = check.shaped("v", check.numeric("v", values), self._spec.shape[:1], ())
        check.finite("v", given)
        self._assign(np.where(self._spec.no_action, 0.0, given)[:, None])
