"""Finite Markov decision processes."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _checks as check
from . import _rows
from .kernels import simulator
from .kernels.jit import Array


class MDP:
    """A model to plan on and to learn in. It keeps its own copy of the arrays and never changes.

    Args:
        P: Transition probabilities: dense (S, A, S), or SciPy sparse (S·A, S) with row s·A + a.
        R: Rewards: (S,) paid on leaving a state, (S, A), or one per transition, shaped as `P`.
        terminal: (S,) flags. Entering such a state ends the episode, and its value is 0.
        start: A state or an (S,) distribution. None is uniform over the non-terminal states.
        valid: (S, A) flags for the allowed actions.
        time_limit: Truncates simulated episodes; planning ignores it.

    What `P` and `R` say of terminal states and of actions that are not valid is not read.
    """

    def __init__(
        self,
        P: Any,
        R: Any,
        *,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
        valid: ArrayLike | None = None,
        time_limit: int | None = None,
    ) -> None:
        self._build(_rows.from_matrix(P, R, terminal, valid), start, time_limit)

    @classmethod
    def from_outcomes(
        cls,
        *,
        state: ArrayLike,
        action: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        next_state: ArrayLike,
        terminated: ArrayLike | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
        time_limit: int | None = None,
    ) -> Self:
        """A model from one row per outcome, in any order. A successor may be listed repeatedly.

        An action without rows is not valid. A state without rows is terminal, provided that only
        `terminated` outcomes lead to it or `terminal` says so.
        """
        columns = state, action, probability, reward, next_state, terminated
        rows = _rows.from_columns(*columns, n_states, n_actions, terminal)
        return cls._from_rows(rows, start, time_limit)

    @classmethod
    def from_gymnasium(cls, env: Any, *, start: ArrayLike | None = None) -> Self:
        """The model in the `P` table of a Gymnasium env or id, with its starts and time limit.

        Raises ValueError if a wrapper, option or subclass does what the table cannot show.
        """
        from . import _gym_table

        return cls.from_outcomes(**_gym_table.read(_gym_table.make(env), start))

    @classmethod
    def _from_rows(cls, rows: _rows.Rows, start: ArrayLike | None, time_limit: int | None) -> Self:
        mdp = cls.__new__(cls)
        mdp._build(rows, start, time_limit)
        return mdp

    def _build(self, rows: _rows.Rows, start: ArrayLike | None, time_limit: int | None) -> None:
        self._time_limit = None if time_limit is None else check.count("time_limit", time_limit, 1)
        self._start = _start_distribution(start, rows.terminal)
        self._valid = rows.valid
        self._outcomes, self._outcome_rewards, self._reward_cancellation = _rows.pack(rows)

    @property
    def n_states(self) -> int:
        return self._valid.shape[0]

    @property
    def n_actions(self) -> int:
        return self._valid.shape[1]

    @property
    def start(self) -> Array:
        """The (S,) distribution of an episode's first state."""
        return check.read_only(self._start)

    @property
    def terminal(self) -> Array:
        return check.read_only(self._outcomes.terminal)

    @property
    def valid(self) -> Array:
        return check.read_only(self._valid)

    @property
    def time_limit(self) -> int | None:
        return self._time_limit

    def __repr__(self) -> str:
        outcomes = len(self._outcomes.successor)
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions, {outcomes:,} outcomes)"

    @cached_property
    def _terminates(self) -> bool:
        return bool(self._outcomes.successor.max() >= self.n_states)

    @cached_property
    def _longest_row(self) -> int:
        return int(np.diff(self._outcomes.first).max())

    @cached_property
    def _simulator(self) -> simulator.Simulator:
        model, starts = self._outcomes, np.flatnonzero(self._start)
        start = _slots(np.array([0, len(starts)]), starts, self._start[starts], 0.0)
        if self._longest_row == 1:  # a row without outcomes gets a neighbour's, which nobody reads
            successor = model.successor.take(model.first[:-1], mode="clip")
            return simulator.Deterministic(start, successor, model.reward.ravel())
        rewards = self._outcome_rewards
        if rewards is None:
            rewards = np.repeat(model.reward, np.diff(model.first))
        slots = _slots(model.first, model.successor, model.probability, rewards)
        return simulator.Stochastic(start, slots, model.first)


def _slots(first: Array, successor: Array, probability: Array, reward: Any) -> Array:
    slots = np.empty(len(successor), simulator.SLOT)
    slots["successor"], slots["reward"] = successor, reward
    simulator.fill_thresholds(first, probability, slots, np.empty(np.diff(first).max()))
    return slots


def _start_distribution(start: ArrayLike | None, terminal: Array) -> Array:
    if terminal.all():
        raise ValueError("every state is terminal; expected one at least in which to start")
    if start is None:
        return ~terminal / np.count_nonzero(~terminal)
    given = check.shaped("start", check.numeric("start", start), (), terminal.shape)
    if given.ndim == 0:
        state = check.indices("start", given, len(terminal))
        check.require("start", given, ~terminal[state], "a state that is not terminal")
        return (np.arange(len(terminal)) == state).astype(np.float64)
    weights = check.distributions("start", given)
    check.require("start", given, ~terminal | (weights == 0), "0 for a terminal state")
    return weights
