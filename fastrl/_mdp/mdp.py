"""Finite Markov decision processes."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._io.state import Savable
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.envs.simulator import Simulator
from . import matrices as layouts
from . import outcomes, saving, simulation
from .dynamics import Dynamics
from .rows import OutcomeRows, pack

if TYPE_CHECKING:
    from .gym_env import ModelEnv


class MDP(Savable):
    """A model to plan on and to learn in. It never changes.

    Args:
        P: Transition probabilities: dense (S, A, S), or SciPy sparse (S·A, S) with row s·A + a.
        R: Rewards: (S,) paid on leaving a state, (S, A), or one per transition, shaped as `P`.
        terminal: (S,) flags. Entering such a state ends the episode, and its value is 0.
        start: A state or an (S,) distribution. None is uniform over the non-terminal states.
        valid: (S, A) flags for the allowed actions.
        time_limit: Truncates simulated episodes; planning ignores it.
        copy: With False the model shares the arrays where it can, which saves their memory and
            most of the time to build it. They must then stay unchanged for as long as it is used.

    What `P` and `R` say of terminal states and of actions that are not valid is not read.
    """

    _dynamics: Dynamics
    _live: Array | None  # (S, A) flags of the pairs that have a row, or None if all have one
    _outcome_rewards: Array | None  # None if rewards depend only on the pair
    _start: Array
    _terminal: Array
    _valid: Array
    _time_limit: int | None

    def __init__(
        self,
        P: Any,
        R: Any,
        *,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
        valid: ArrayLike | None = None,
        time_limit: int | None = None,
        copy: bool = True,
    ) -> None:
        self._build(layouts.from_transitions(P, R, terminal, valid), start, time_limit, copy)

    @classmethod
    def from_action_matrices(
        cls,
        matrices: Any,
        R: Any,
        *,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
        valid: ArrayLike | None = None,
        time_limit: int | None = None,
        copy: bool = True,
    ) -> Self:
        """A model from one (S, S) matrix per action, dense or sparse.

        `R` is (S,), (S, A), or one (S, S) matrix per action. The rest is as for `MDP`.
        """
        rows = layouts.from_action_matrices(matrices, R, terminal, valid)
        return cls._from_rows(rows, start, time_limit, copy)

    @classmethod
    def from_pairs(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        P: Any,
        R: ArrayLike,
        *,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
        time_limit: int | None = None,
        copy: bool = True,
    ) -> Self:
        """A model from a list of its L valid pairs, in any order, for uneven action sets.

        `P` is (L, S), dense or sparse, and `R` is (L,). The rest is as for `MDP`.
        """
        rows = layouts.from_pairs(states, actions, P, R, terminal)
        return cls._from_rows(rows, start, time_limit, copy)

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
        columns = {
            "state": state,
            "action": action,
            "reward": reward,
            "next_state": next_state,
            "terminated": terminated,
        }
        rows = outcomes.from_outcomes(columns, probability, n_states, n_actions, terminal)
        return cls._from_rows(rows, start, time_limit, copy=False)

    @classmethod
    def estimate(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        *,
        n_states: int | None = None,
        n_actions: int | None = None,
        start: ArrayLike | None = None,
        time_limit: int | None = None,
    ) -> Self:
        """The maximum-likelihood model of a log: each outcome's frequency and mean reward.

        A pair that the log never takes is not valid, and a state that it never leaves is terminal.
        """
        from .._offline.estimation import estimate

        rows = estimate((states, actions, rewards, next_states, terminated), n_states, n_actions)
        return cls._from_rows(rows, start, time_limit, copy=False)

    @classmethod
    def from_gymnasium(cls, env: Any, *, start: ArrayLike | None = None) -> Self:
        """The model in the `P` table of a Gymnasium env or id, with its starts and time limit.

        An env from `to_gymnasium` gives its model back. Raises ValueError if a wrapper, option or
        subclass does what the table cannot show.
        """
        from . import gym_table

        env = gym_table.make(env)
        model: Any = gym_table.model_behind(env, start)
        return model or cls.from_outcomes(**gym_table.read(env, start))

    def to_gymnasium(self, *, render_mode: str | None = None) -> "ModelEnv":
        """A Gymnasium env that simulates this model, which is its attribute `mdp`.

        `info["action_mask"]` marks the valid actions. Any other acts as the valid one nearest to it
        in number. An outcome that terminates without a next state shows the state that it left.
        `render_mode` may be "ansi".
        """
        from .gym_env import ModelEnv

        return ModelEnv(self, render_mode)

    @classmethod
    def _from_rows(cls, rows: OutcomeRows, start: Any, time_limit: int | None, copy: bool) -> Self:
        mdp = cls.__new__(cls)
        mdp._build(rows, start, time_limit, copy)
        return mdp

    def _build(self, rows: OutcomeRows, start: Any, time_limit: int | None, copy: bool) -> None:
        self._time_limit = None if time_limit is None else check.count("time_limit", time_limit, 1)
        self._start = start_distribution(start, rows.terminal)
        self._terminal, self._valid = rows.terminal, rows.valid
        self._dynamics, self._live, self._outcome_rewards = pack(rows, check.switch("copy", copy))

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
        return check.read_only(self._terminal)

    @property
    def valid(self) -> Array:
        return check.read_only(self._valid)

    @property
    def time_limit(self) -> int | None:
        return self._time_limit

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._summary())})"

    def _render(self, state: int) -> str:
        """The text that the model's Gymnasium env shows in a state."""
        return f"state {state}"

    def _summary(self) -> list[str]:
        n_terminal = np.count_nonzero(self._terminal)
        return [
            f"{self.n_states:,} states" + (f" ({n_terminal:,} terminal)" if n_terminal else ""),
            f"{self.n_actions:,} actions",
            f"{self._dynamics.n_outcomes:,} outcomes",
            *([f"time_limit={self._time_limit}"] if self._time_limit else []),
        ]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # A model never changes, so copies of agents and envs share it.

    def _replace(self, **attributes: Any) -> Self:
        """A model that shares this one's arrays, but has other values for some attributes."""
        cls, held = type(self), vars(self).items()
        kept = {k: v for k, v in held if not isinstance(getattr(cls, k, None), cached_property)}
        return saving.with_attributes(cls, kept | attributes)

    def state_dict(self) -> dict[str, Any]:
        fields = {k: getattr(self, k) for k in ("terminal", "valid", "start", "time_limit")}
        return fields | saving.outcome_fields(self._dynamics, self._outcome_rewards)

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        rows = saving.rows_from(fields)
        start = fields.array("start", np.float64, rows.terminal.shape)
        check.require("start", start, start >= 0, "a probability")
        mdp = cls._from_rows(rows, start, fields["time_limit"], copy=False)
        mdp._start = start  # normalising it again could change its last bits
        return mdp

    def _by_pair(self, by_row: Array, fill: Any) -> Array:
        """Values for the rows as an (S, A) table, with `fill` for the pairs that have no row."""
        if self._live is None:
            return by_row.reshape(self._valid.shape)
        table = np.full(self._valid.shape, fill, by_row.dtype)
        table[self._live] = by_row
        return table

    def _by_row(self, table: Array) -> Array:
        return table.reshape(-1) if self._live is None else table[self._live]

    def _actions(self, policy: Array) -> Array:
        """The actions of a row number for each state; a terminal state's is its first valid one."""
        if self._live is None:
            return (policy - self._dynamics.model.rows[:-1]).astype(np.int64)
        actions = self._row_actions.take(policy, mode="clip").astype(np.int64)
        actions[..., self._terminal] = self._valid[self._terminal].argmax(axis=1)
        return actions

    @cached_property
    def _row_actions(self) -> Array:
        actions = np.arange(self.n_actions, dtype=np.min_scalar_type(self.n_actions))
        return self._by_row(np.broadcast_to(actions, self._valid.shape))

    @cached_property
    def _simulator(self) -> Simulator:
        return simulation.build(self, self._terminal)

    @cached_property
    def _gym_simulator(self) -> Simulator:
        """As `_simulator`, except that it tells which terminal state an outcome enters."""
        return simulation.build(self, np.zeros(self.n_states, bool))

    @cached_property
    def _masks(self) -> Array:
        return self._valid.view(np.int8)


def start_distribution(start: ArrayLike | None, terminal: Array) -> Array:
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
