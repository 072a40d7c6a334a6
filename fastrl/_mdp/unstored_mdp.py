"""A model that keeps its function in place of its transitions."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from . import policies
from .backups import Backups
from .functions.sampling import SampledEnv
from .functions.unstored import Unstored
from .mdp import MDP
from .naming import completed, locating
from .task import start_distribution


class UnstoredMDP(MDP):
    """What `MDP.from_function` returns for a model that it does not store."""

    _dynamics: Unstored

    def __init__(self, dynamics: Unstored, time_limit: int | None) -> None:
        self._dynamics, self._outcome_rewards, self._time_limit = dynamics, None, time_limit
        labels = dynamics.space.labels(), dynamics.actions.labels()
        self._labels = completed(labels, (self.n_states, self.n_actions))
        self._terminal = np.zeros(dynamics.n_states, bool)
        self._start = start_distribution(dynamics.space.start(dynamics.n_states), self._terminal)

    @property
    def n_states(self) -> int:
        """The number of states, S."""
        return self._dynamics.n_states

    @property
    def n_actions(self) -> int:
        """The number of actions, A."""
        return len(self._dynamics.actions)

    @cached_property
    def _valid(self) -> Array:  # type: ignore[override]
        return self._dynamics.valid()

    @cached_property
    def _live(self) -> Array | None:  # type: ignore[override]
        return None if self._dynamics.code.actions is None else self._valid

    @cached_property
    def _env(self) -> CompiledEnv:
        """The env in which learners and Gymnasium simulate this model."""
        return SampledEnv(self._dynamics, self._time_limit, self._labels)

    def _summary(self) -> list[str]:
        return [*super()._summary(), "not stored"]

    def to_gymnasium(self, *, render_mode: str | None = None) -> Any:
        """Make a Gymnasium env that calls the model's function at each step.

        Parameters
        ----------
        render_mode : None
            Such an env does not render.

        Returns
        -------
        gymnasium.Env
            Both spaces are `Discrete`. If a function gives the actions, `info["action_mask"]`
            marks the valid ones.
        """
        if render_mode is not None:
            raise ValueError(
                f"render_mode is {brief(render_mode)}; expected None, as the model is not stored"
            )
        return self._env.to_gymnasium()

    def _read_policy(self, policy: Any) -> Array:
        shape = self.n_states, self.n_actions
        given = policies.read(policy, shape, None, self._terminal, self._labels)
        if given.ndim == 2:
            return super()._read_policy(given)
        if self._dynamics.code.actions is not None:
            allowed = np.zeros(self.n_states, bool)
            for states, actions in self._dynamics.allowed():
                allowed[states[given[states] == actions]] = True
            with locating(self._labels):
                check.require("policy", given, allowed, "a valid action")
        return given

    def _rows_taken(self, policy: Array) -> tuple[Backups, Array]:
        return self._dynamics.following(policy), np.ones(self.n_states)

    def _actions(self, policy: Array) -> Array:
        return policy.astype(np.int64)

    def _state_dict(self) -> NoReturn:
        raise TypeError(
            "a model that is not stored has only its function, which a file cannot hold. Save its "
            "solution, pickle it, or pass store=True to from_function"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return UnstoredMDP, (self._dynamics, self._time_limit)
