"""Read and set a learner's table, of action values or of state values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks as check
from ..kernels.jit import Array
from . import method as methods
from .agent import Agent
from .schedules import Schedule


class ActionValues(Agent):
    def greedy_policy(self) -> Array:
        """The (S,) column of each state's best action; in a tie, the first."""
        return self.q.argmax(axis=1)

    def values(self, states: Any) -> Array:
        """The action values of one observation, (A,), or of a sequence of them, (n, A)."""
        return methods.current_values(self._state, self._runner.indices("states", states))

    @property
    def q(self) -> Array:
        """A read-only snapshot of the (S, A) action values, −inf where an action is not valid.

        Assign an array, or one number for all, to set them.
        """
        return self._values()

    @q.setter
    def q(self, values: ArrayLike) -> None:
        valid = self._runner.valid
        given = check.shaped("q", check.numeric("q", values), self._runner.shape, ())
        check.finite("q", given, ~valid if valid is not None and given.ndim else False)
        self._assign(given if valid is None else np.where(valid, given, -np.inf))

    @property
    def epsilon(self) -> Schedule:
        return self._rates["epsilon"]

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._set_rate("epsilon", value)


class StateValues(Agent):
    def greedy_policy(self) -> Array:
        """The (S,) best actions by one step of look-ahead, which needs an `MDP` for its env."""
        return self._runner.action_values(self.v, self.gamma).argmax(axis=1)

    def values(self, states: Any) -> Array:
        """The value of one observation, or those of a sequence of them, (n,)."""
        return methods.current_values(self._state, self._runner.indices("states", states))[..., 0]

    @property
    def v(self) -> Array:
        """A read-only snapshot of the (S,) state values, which are 0 for terminal states.

        Assign an array, or one number for all, to set them.
        """
        return self._values()[:, 0]

    @v.setter
    def v(self, values: ArrayLike) -> None:
        given = check.finite(
            "v", check.shaped("v", check.numeric("v", values), (self.n_states,), ())
        )
        self._assign(np.where(self._runner.terminal, 0.0, given)[:, None])
