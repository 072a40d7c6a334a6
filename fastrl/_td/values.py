"""Read and set a learner's action values or state values."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.schedules import Schedule
from .._planning.operators import q_from_v
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from .agent import Agent


class ActionValues(Agent):
    def greedy_policy(self, *, valid: ArrayLike | None = None) -> Any:
        """The (S,) column of each state's best action among those `valid`; in a tie, the first.

        Where states are vectors it is a function of them, which follows the weights as they change.
        """
        task = self._task
        if valid is not None:
            task.require_numbered("valid=")
            allowed = check.mask("valid", valid, task.shape, default=True)
            return np.where(allowed, self.q, -np.inf).argmax(axis=1)
        if task.n_states is None:
            return partial(self.act, greedy=True)
        if task.masks or (task.valid is None and self._state.control["masked"][0]):
            raise ValueError(
                "this agent got its masks step by step, so q does not show which actions are "
                "valid; use greedy_policy(valid=), or act(state, greedy=True, valid=)"
            )
        return self.q.argmax(axis=1)

    def values(self, states: Any) -> Array:
        """The action values of one observation, (A,), or of a sequence of them, (n, A)."""
        return self._values_at(self._task.read("states", states))

    @property
    def q(self) -> Array:
        """A read-only snapshot of the (S, A) action values, −inf where an action is not valid.

        Assign an array, or one number for all, to set a table.
        """
        return self._table("q")

    @q.setter
    def q(self, values: ArrayLike) -> None:
        self._require_table("q")
        valid = self._task.valid
        given = check.shaped("q", check.numeric("q", values), self._task.shape, ())
        check.finite("q", given, ~valid if valid is not None and given.ndim else False)
        self._assign(given if valid is None else np.where(valid, given, -np.inf))

    @property
    def epsilon(self) -> Schedule:
        return self._rates["epsilon"]

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._set_rate("epsilon", value)


class StateValues(Agent):
    def greedy_policy(self, *, valid: ArrayLike | None = None) -> Array:
        """The (S,) best actions by one step of look-ahead, which needs an `MDP` for its env."""
        task = self._task
        if task.mdp is None:
            raise TypeError("state values give no policy without a model; learn them in an MDP")
        allowed = check.mask("valid", valid, task.shape, default=True)
        allowed &= True if task.valid is None else task.valid
        q = q_from_v(task.mdp, self.v, gamma=self.gamma)
        return np.where(allowed, q, -np.inf).argmax(axis=1)

    def values(self, states: Any) -> Array:
        """The value of one observation, or those of a sequence of them, (n,)."""
        return self._values_at(self._task.read("states", states))[..., 0]

    @property
    def v(self) -> Array:
        """A read-only snapshot of the (S,) state values, which are 0 for terminal states.

        Assign an array, or one number for all, to set a table.
        """
        v = self._table("v")[:, 0]
        return v if self.features is None else check.read_only(np.where(self._task.terminal, 0, v))

    @v.setter
    def v(self, values: ArrayLike) -> None:
        self._require_table("v")
        given = check.finite(
            "v", check.shaped("v", check.numeric("v", values), self._task.shape[:1], ())
        )
        self._assign(np.where(self._task.terminal, 0.0, given)[:, None])
