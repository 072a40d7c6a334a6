"""Finite Markov decision processes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._io.state import Savable
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.compiler import is_jitted
from ..kernels.compiler.jit import Array
from ..kernels.envs.simulator import Simulator
from . import choice, outcomes, policies, saved_labels, saving, simulation
from . import matrices as layouts
from .backups import Backups
from .evidence import Evidence
from .labels import Labels, Numbers, Shaped
from .naming import Names, naming
from .rows import OutcomeRows, pack, rescaled, spread
from .task import Start, numbered_start, shaped_start, start_distribution

if TYPE_CHECKING:
    import gymnasium as gym
    from scipy.sparse import sparray, spmatrix

    from .._compiled_env.compiled_env import CompiledEnv
    from .gym_env import ModelEnv


class MDP(Savable):
    """A finite Markov decision process with S states and A actions, to plan on and to learn in.

    A model never changes, so `copy.deepcopy` returns the model itself. Sparse input stays sparse.

    Parameters
    ----------
    P : array_like of shape (S, A, S), or SciPy sparse matrix of shape (S * A, S)
        The transition probabilities. A sparse matrix has state s and action a in row `s * A + a`.
        Each row must sum to 1 within 1e-5, and is then normalised.
    R : array_like or SciPy sparse matrix
        The rewards: (S,) paid on leaving a state, (S, A), or one per transition, shaped as `P`.
        An action that can pay −inf is not valid.
    terminal : array_like of bool, shape (S,), optional
        Entering a terminal state ends the episode, and its value is 0. The default is none.
    start : int, dict or array_like of shape (S,), optional
        An episode's first state, or its distribution. The default is uniform over the
        non-terminal states.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. By default all are allowed.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.
    copy : bool, default True
        If False, the model shares your arrays where it can, which saves memory and time. You
        must then leave them unchanged for as long as the model is used.
    normalize : bool, default False
        Whether to rescale probabilities that do not sum to 1, as when they were rounded.

    Raises
    ------
    ValueError
        If a row of `P` is not a distribution, a reward is NaN or +inf, or the shapes disagree.
        The rows and rewards of terminal states and invalid actions are not read.

    See Also
    --------
    MDP.from_action_matrices, MDP.from_pairs, MDP.from_outcomes, MDP.from_gymnasium, MDP.estimate

    Examples
    --------
    A forest has three ages, and its owner may wait or cut it down.

    >>> P = [[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]]
    >>> forest = fastrl.MDP(P, [[0, 0], [0, 1], [4, 2]])
    >>> forest
    MDP(3 states, 2 actions, 18 outcomes)
    >>> fastrl.solve(forest, gamma=0.9).v.round(1)
    array([26.2, 29.5, 33.5])
    """

    _dynamics: Backups  # `pack` describes this and the next two.
    _live: Array | None
    _outcome_rewards: Array | None
    _start: Array
    _terminal: Array
    _valid: Array
    _time_limit: int | None
    _labels: Names | None = None
    _evidence: Evidence | None = None

    @advising
    def __init__(
        self,
        P: ArrayLike | sparray | spmatrix,
        R: ArrayLike | sparray | spmatrix,
        *,
        terminal: ArrayLike | None = None,
        start: Start = None,
        valid: ArrayLike | None = None,
        time_limit: int | None = None,
        copy: bool = True,
        normalize: bool = False,
    ) -> None:
        rows = layouts.from_transitions(P, R, terminal, valid)
        self._build(*_as_asked(rows, start, normalize), time_limit, copy)

    @classmethod
    def from_action_matrices(
        cls,
        matrices: Iterable[ArrayLike | sparray | spmatrix],
        R: ArrayLike | Iterable[ArrayLike | sparray | spmatrix],
        *,
        terminal: ArrayLike | None = None,
        start: Start = None,
        valid: ArrayLike | None = None,
        time_limit: int | None = None,
        copy: bool = True,
        normalize: bool = False,
    ) -> Self:
        """Build a model from one transition matrix per action.

        Parameters
        ----------
        matrices : iterable of A matrices of shape (S, S), dense or SciPy sparse
            `matrices[a][s]` is the distribution of the next state after action a in state s.
        R : array_like or iterable of matrices
            The rewards: (S,) paid on leaving a state, (S, A), or one (S, S) matrix per action.
            An action that can pay −inf is not valid.
        terminal : array_like of bool, shape (S,), optional
            Entering a terminal state ends the episode, and its value is 0. The default is none.
        start : state, dict or array_like of shape (S,), optional
            An episode's first state, or its distribution. The default is uniform over the
            non-terminal states.
        valid : array_like of bool, shape (S, A), optional
            The actions that each state allows. By default all are allowed.
        time_limit : int, optional
            The number of steps after which a simulated episode is truncated. Planning ignores it.
        copy : bool, default True
            If False, the model shares your arrays where it can, which saves memory and time. You
            must then leave them unchanged for as long as the model is used.
        normalize : bool, default False
            Whether to rescale probabilities that do not sum to 1, as when they were rounded.

        Returns
        -------
        MDP
            The model.

        Examples
        --------
        >>> stay, switch = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
        >>> fastrl.MDP.from_action_matrices([stay, switch], [0, 1])
        MDP(2 states, 2 actions, 8 outcomes)
        """
        rows = layouts.from_action_matrices(matrices, R, terminal, valid)
        return cls._from_rows(*_as_asked(rows, start, normalize), time_limit, copy)

    @classmethod
    def from_pairs(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        P: ArrayLike | sparray | spmatrix,
        R: ArrayLike,
        *,
        terminal: ArrayLike | None = None,
        start: Start = None,
        time_limit: int | None = None,
        copy: bool = True,
        normalize: bool = False,
    ) -> Self:
        """Build a model from a list of its L valid state-action pairs, in any order.

        This suits models whose states allow different actions. Unlisted pairs are invalid.

        Parameters
        ----------
        states, actions : array_like of shape (L,)
            The state and the action of each pair. Actions may be labels. So may states, if `P` is
            a pandas frame whose headings they are.
        P : array_like or SciPy sparse matrix of shape (L, S)
            Each pair's distribution of the next state.
        R : array_like of shape (L,)
            Each pair's expected reward. A pair that pays −inf is not valid.
        terminal : array_like of bool, shape (S,), optional
            Entering a terminal state ends the episode, and its value is 0. The default is none.
        start : state, dict or array_like of shape (S,), optional
            An episode's first state, or its distribution. The default is uniform over the
            non-terminal states.
        time_limit : int, optional
            The number of steps after which a simulated episode is truncated. Planning ignores it.
        copy : bool, default True
            If False, the model shares your arrays where it can, which saves memory and time. You
            must then leave them unchanged for as long as the model is used.
        normalize : bool, default False
            Whether to rescale probabilities that do not sum to 1, as when they were rounded.

        Returns
        -------
        MDP
            The model.

        Examples
        --------
        >>> P = [[0.5, 0.5], [0, 1], [0, 1]]
        >>> fastrl.MDP.from_pairs([0, 0, 1], [0, 1, 0], P, [5, 10, -1]).valid.tolist()
        [[True, True], [True, False]]
        """
        rows = layouts.from_pairs(states, actions, P, R, terminal)
        return cls._from_rows(*_as_asked(rows, start, normalize), time_limit, copy)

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
        terminal: ArrayLike | Set[Any] | None = None,
        start: Start = None,
        time_limit: int | None = None,
        normalize: bool = False,
    ) -> Self:
        """Build a model from a table with one row per outcome, in any order.

        A next state may be listed several times for one pair, with different rewards. An action
        without rows is invalid. A state without rows is terminal, provided that only `terminated`
        outcomes lead to it or that `terminal` marks it.

        Whole numbers from 0 up are the states' or actions' own numbers. Anything else, such as
        text, categories or tuples, is a label, and `states` and `actions` list those in order.

        Parameters
        ----------
        state, action : array_like of shape (n,)
            The pair that each outcome belongs to.
        probability : array_like of shape (n,)
            The outcome's probability. Those of one pair must sum to 1.
        reward : array_like of shape (n,)
            The outcome's reward. A pair that can pay −inf is not valid.
        next_state : array_like of shape (n,)
            The state that the outcome leads to. Where it is `terminated`, -1 or a blank will do.
        terminated : array_like of bool, shape (n,), optional
            Whether the outcome ends the episode. By default none does.
        n_states, n_actions : int, optional
            The default is one more than the greatest number that occurs. If `terminal` is
            given, its length is the default of `n_states`. Labels need neither.
        terminal : set of states, or array_like of bool of shape (S,), optional
            Entering a terminal state ends the episode, and its value is 0. The default is none.
        start : state, dict or array_like of shape (S,), optional
            An episode's first state, or its distribution. The default is uniform over the
            non-terminal states.
        time_limit : int, optional
            The number of steps after which a simulated episode is truncated. Planning ignores it.
        normalize : bool, default False
            Whether to rescale probabilities that do not sum to 1, as when they were rounded.

        Returns
        -------
        MDP
            The model.

        Examples
        --------
        Toss a coin until it shows tails, and earn 1 for each head.

        >>> coin = fastrl.MDP.from_outcomes(
        ...     state=[0, 0],
        ...     action=[0, 0],
        ...     probability=[0.5, 0.5],
        ...     reward=[1, 0],
        ...     next_state=[0, -1],
        ...     terminated=[False, True],
        ... )
        >>> fastrl.solve(coin, gamma=1).v.round(3)
        array([1.])
        """
        columns = state, action, reward, next_state, terminated, probability
        rows = outcomes.from_outcomes(columns, n_states, n_actions, terminal)
        return cls._from_rows(*_as_asked(rows, start, normalize), time_limit, copy=False)

    @classmethod
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[tuple[Any, ...]]],
        *,
        actions: Iterable[Hashable] | Callable[[Any], Iterable[Hashable]],
        start: Hashable | Mapping[Any, float] | None = None,
        shape: int | Sequence[int] | None = None,
        store: bool | None = None,
        max_states: int | None = None,
        normalize: bool = False,
        time_limit: int | None = None,
        progress: bool | None = None,
    ) -> MDP:
        """Build a model from a function that lists what can follow an action in a state.

        A plain function may use any hashable states and actions. An ``@njit`` one uses integers or
        tuples of integers, or floats in a sequence of actions, and runs in compiled code on all
        cores. The model keeps the values that the function's global and closure variables have now.

        Parameters
        ----------
        outcomes : callable
            ``outcomes(state, action)`` yields, or returns a list of, ``(probability, next_state,
            reward)``. A fourth item, ``terminated``, ends the episode. A next state may repeat.
        actions : sequence or callable
            The actions, or a function from a state to those that it allows.
        start : hashable or dict, optional
            An episode's first state, or ``{state: probability}``. The model has all the states that
            these can reach. With `shape`, the default is uniform over all states.
        shape : tuple of int or int, optional
            The states are all the tuples of integers below it, in row-major order. For an integer,
            they are the integers below it.
        store : bool, optional
            Whether to store the transitions. If not, solvers call the function in every sweep,
            which needs ``@njit`` and `shape`. By default such a model is stored if it has up to
            about 33 million outcomes.
        max_states : int, optional
            The most states to find before giving up. Without `shape`, the default is 1 million
            for a plain function and 10 million under ``@njit``, and at most 40 million outcomes.
        normalize : bool, default False
            Whether to rescale probabilities that do not sum to 1 within 1e-5.
        time_limit : int, optional
            The number of steps after which a simulated episode is truncated. Planning ignores it.
        progress : bool, optional
            Whether to show a progress bar. By default, a long build shows one on a terminal.

        Returns
        -------
        MDP
            The model. Its `states` and `actions` are the function's own.

        Raises
        ------
        ValueError
            If probabilities do not sum to 1, a reward is not finite, a next state is outside
            `shape`, a state has no action, or the states pass `max_states`.
        TypeError
            If an outcome has the wrong form, or Numba cannot compile a function.

        Examples
        --------
        Order up to two items, which sell for 3 if a customer comes, and cost 1 to buy.

        >>> def outcomes(stock, order):
        ...     stock = min(stock + order, 2)
        ...     yield 0.5, stock, -order
        ...     yield 0.5, max(stock - 1, 0), 3 * min(stock, 1) - order
        >>> shop = fastrl.MDP.from_function(outcomes, actions=range(3), start=0)
        >>> fastrl.solve(shop, gamma=0.9).policy
        array([1, 0, 0])
        """
        from .functions.building import read
        from .functions.recording import in_integer_order
        from .functions.space import Space
        from .unstored_mdp import UnstoredMDP

        time_limit = None if time_limit is None else check.count("time_limit", time_limit, 1)
        space = Space(start, shape, max_states, normalize, compiled=is_jitted(outcomes))
        found = read(outcomes, actions, space, store, progress)
        if isinstance(found, OutcomeRows):
            found, start = in_integer_order(found, space.start(len(found.valid)))
            return cls._from_rows(found, start, time_limit, copy=False)
        return UnstoredMDP(found, time_limit)

    @classmethod
    def from_choice(
        cls,
        reward: ArrayLike,
        shock: ArrayLike | sparray | spmatrix,
        *,
        start: Start = None,
        time_limit: int | None = None,
        normalize: bool = False,
    ) -> Self:
        """Build a model in which you choose the next x, while z follows its own Markov chain.

        The state (x, z) has the number `x * Z + z`, and the action is the next x. No transition
        matrix is formed: a backup multiplies the values by `shock`, and then chooses.

        Parameters
        ----------
        reward : array_like of shape (X, Z, X)
            The reward for each x, z and next x, or -inf where that choice is not allowed.
        shock : array_like or SciPy sparse matrix of shape (Z, Z)
            `shock[z]` is the distribution of the next z. It must sum to 1 within 1e-5.
        start : tuple, int, dict or array_like of shape (X, Z) or (X * Z,), optional
            An episode's first state, or its distribution. The default is uniform.
        time_limit : int, optional
            The number of steps after which a simulated episode is truncated. Planning ignores it.
        normalize : bool, default False
            Whether to rescale rows of `shock` that do not sum to 1, as when they were rounded.

        Returns
        -------
        MDP
            The model, with X·Z states labelled (x, z), and X actions.

        Examples
        --------
        Save 0, 1 or 2 for tomorrow, out of an income of 1 or 3.

        >>> saved, income = np.arange(3), np.array([1, 3])
        >>> spent = saved[:, None, None] + income[:, None] - saved
        >>> reward = np.where(spent > 0, np.log(spent.clip(1)), -np.inf)
        >>> mdp = fastrl.MDP.from_choice(reward, [[0.5, 0.5], [0.5, 0.5]])
        >>> fastrl.solve(mdp, gamma=0.95).policy.reshape(3, 2).tolist()
        [[0, 1], [0, 2], [1, 2]]
        """
        normalize = check.switch("normalize", normalize)
        dynamics, valid = choice.read(reward, shock, normalize)
        states = Shaped((valid.shape[1], len(valid) // valid.shape[1]))
        start = shaped_start(start, states, normalize)
        return cls._from_choice(dynamics, valid, start, time_limit)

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
        start: Start = None,
        time_limit: int | None = None,
    ) -> Self:
        """Estimate the maximum-likelihood model from a log of transitions.

        Each outcome gets its relative frequency and its mean reward. A pair that the log never
        takes is invalid.

        A transition into a state that the log never leaves is censored. Its reward counts, but
        its frequency goes to the pair's other next states, or if all the others terminate, to
        the state that it left. A pair with only censored transitions is invalid, which may leave
        further states without data. Those are flagged `terminal`, and nothing leads to them.

        Parameters
        ----------
        states, actions : array_like of shape (n,)
            The state of each transition, and the action taken in it, as numbers or as labels.
        rewards : array_like of shape (n,)
            The reward of each transition. A pair that ever paid −inf is not valid.
        next_states : array_like of shape (n,)
            The state that followed. Where the transition `terminated`, -1 will do.
        terminated : array_like of bool, shape (n,)
            Whether the transition ended its episode. A time limit does not count.
        n_states, n_actions : int, optional
            The default is one more than the greatest number that occurs.
        start : state, dict or array_like of shape (S,), optional
            An episode's first state, or its distribution, of which only the states with data
            count. The default is uniform over those.
        time_limit : int, optional
            The number of steps after which a simulated episode is truncated. Planning ignores it.

        Returns
        -------
        MDP
            The model.

        Examples
        --------
        >>> mdp = fastrl.MDP.estimate([0, 0, 1], [0, 0, 0], [1, 3, 5], [1, 1, -1], [0, 0, 1])
        >>> fastrl.solve(mdp, gamma=1).v.round(3)
        array([7., 5.])
        """
        from .._offline.estimation import estimate, start_with_data

        columns = states, actions, rewards, next_states, terminated
        rows, counts = estimate(columns, n_states, n_actions)
        mdp = cls._from_rows(rows, start_with_data(start, rows), time_limit, copy=False)
        mdp._evidence = Evidence(counts)
        return mdp

    @classmethod
    def from_gymnasium(
        cls,
        env: str | gym.Env[Any, Any] | Mapping[Any, Any] | Sequence[Any],
        *,
        start: Start = None,
        normalize: bool = False,
    ) -> Self:
        """Read the model in a Gymnasium env's `P` table, with its start states and time limit.

        Parameters
        ----------
        env : str, gymnasium.Env, dict or list
            An id, an env with a table on itself or on a wrapper, or the bare table, in which
            `P[state][action]` lists (probability, next state, reward, terminated). An env that
            `to_gymnasium` made gives its model back.
        start : state, dict or array_like of shape (S,), optional
            An episode's first state, or its distribution. The default is the env's own, and for
            a bare table uniform.
        normalize : bool, default False
            Whether to rescale probabilities that do not sum to 1, as when they were rounded.

        Returns
        -------
        MDP
            The model.

        Raises
        ------
        ValueError
            If the env has no `P` table, or if a wrapper, an option or a subclass does something
            that the table does not show.

        Examples
        --------
        >>> lake = fastrl.MDP.from_gymnasium("FrozenLake-v1")
        >>> lake.n_states, lake.n_actions, lake.time_limit
        (16, 4, 100)
        """
        from . import gym_table

        if isinstance(env, Mapping | list | tuple):
            return cls.from_outcomes(**gym_table.read_bare(env), start=start, normalize=normalize)
        made = gym_table.make(env)
        model: Any = gym_table.model_behind(made, start)
        return model or cls.from_outcomes(**gym_table.read(made, start), normalize=normalize)

    def to_gymnasium(self, *, render_mode: str | None = None) -> ModelEnv:
        """Make a Gymnasium env that simulates this model.

        Parameters
        ----------
        render_mode : {"ansi"}, optional
            With "ansi", `render` returns text: a grid's drawing, or else the state's label.

        Returns
        -------
        gymnasium.Env
            Both spaces are `Discrete`, and the attribute `mdp` is this model. `info["action_mask"]`
            marks the valid actions, and an invalid one acts as the valid one nearest in number.
            If an outcome terminates without a next state, the observation is the state it left.

        Examples
        --------
        >>> env = fastrl.envs.cliff_walking().to_gymnasium()
        >>> state, info = env.reset(seed=0)
        >>> state, env.step(0)[:4]
        (36, (24, -1.0, False, False))
        """
        from .gym_env import ModelEnv

        return ModelEnv(self, render_mode)

    @classmethod
    def _from_rows(cls, rows: OutcomeRows, start: Any, time_limit: int | None, copy: bool) -> Self:
        mdp = cls.__new__(cls)
        mdp._build(rows, start, time_limit, copy)
        return mdp

    @classmethod
    def _from_choice(cls, dynamics: Backups, valid: Array, start: Any, time_limit: Any) -> Self:
        mdp = cls.__new__(cls)
        mdp._set_task(np.zeros(len(valid), bool), valid, start, time_limit)
        mdp._dynamics, mdp._outcome_rewards = dynamics, None
        mdp._live = None if dynamics.n_rows == valid.size else valid
        n_choices = valid.shape[1]
        mdp._labels = Shaped((n_choices, len(valid) // n_choices)), Numbers(n_choices)
        return mdp

    def _build(self, rows: OutcomeRows, start: Any, time_limit: int | None, copy: bool) -> None:
        self._set_task(rows.terminal, rows.valid, start, time_limit)
        self._labels, copy = rows.labels, check.switch("copy", copy)
        with naming(rows.labels):
            self._dynamics, self._live, self._outcome_rewards = pack(rows, copy)

    def _set_task(self, terminal: Array, valid: Array, start: Any, time_limit: int | None) -> None:
        self._time_limit = None if time_limit is None else check.count("time_limit", time_limit, 1)
        self._start = start_distribution(start, terminal)
        self._terminal, self._valid = terminal, valid

    @property
    def n_states(self) -> int:
        """The number of states, S, terminal ones included."""
        return self._valid.shape[0]

    @property
    def n_actions(self) -> int:
        """The number of actions, A."""
        return self._valid.shape[1]

    @property
    def states(self) -> Labels:
        """The label of each state, as a read-only sequence. Without labels, it is 0 to S − 1."""
        return self._labels[0] if self._labels else Numbers(self.n_states)

    @property
    def actions(self) -> Labels:
        """The label of each action, as a read-only sequence. Without labels, it is 0 to A − 1."""
        return self._labels[1] if self._labels else Numbers(self.n_actions)

    def state_index(self, state: Hashable) -> int:
        """Find a state's number, which is its place in arrays such as a solution's `v`.

        Parameters
        ----------
        state : hashable
            The state's label.

        Returns
        -------
        int
            Its place in `states`.

        Examples
        --------
        >>> fastrl.envs.cliff_walking().state_index(36)
        36
        """
        return self.states.number("state", state)

    @property
    def start(self) -> Array:
        """The distribution of an episode's first state, as a read-only (S,) array."""
        return check.read_only(self._start)

    @property
    def terminal(self) -> Array:
        """Which states end the episode when they are entered, as read-only (S,) flags."""
        return check.read_only(self._terminal)

    @property
    def valid(self) -> Array:
        """Which actions each state allows, as read-only (S, A) flags."""
        return check.read_only(self._valid)

    @property
    def counts(self) -> Array | None:
        """For a model estimated from a log, the read-only (S, A) rows of each pair; else None."""
        return None if self._evidence is None else check.read_only(self._evidence.counts)

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which a simulated episode is truncated, or None."""
        return self._time_limit

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._summary())})"

    def _render(self, state: int) -> str:
        """The text that the model's Gymnasium env shows in a state."""
        return f"state {self.states.name(state)}"

    def _summary(self) -> list[str]:
        n_terminal = np.count_nonzero(self._terminal)
        return [
            f"{self.n_states:,} states{self.states.sample()}"
            + (f" ({n_terminal:,} terminal)" if n_terminal else ""),
            f"{self.n_actions:,} actions{self.actions.sample()}",
            f"{self._dynamics.n_outcomes:,} outcomes",
            *([f"time_limit={self._time_limit}"] if self._time_limit else []),
            *([] if self.counts is None else [f"estimated from {self.counts.sum():,} transitions"]),
        ]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A model never changes, so copies of agents and envs share it."""
        return self

    def _replace(self, **attributes: Any) -> Self:
        """A model that shares this one's arrays, but has other values for some attributes."""
        cls, held = type(self), vars(self).items()
        kept = {k: v for k, v in held if not isinstance(getattr(cls, k, None), cached_property)}
        return saving.with_attributes(cls, kept | attributes)

    def _state_dict(self) -> dict[str, Any]:
        fields = {k: getattr(self, k) for k in ("terminal", "valid", "start", "time_limit")}
        fields |= saved_labels.fields_of(self._labels)
        fields |= self._evidence._asdict() if self._evidence else {}
        return fields | saving.outcome_fields(self._dynamics, self._outcome_rewards)

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        start = fields.array("start", np.float64, fields.shape("valid")[:1])
        check.require("start", start, start >= 0, "a probability")
        if "next_shock" in fields:
            mdp = cls._from_choice(*saving.choice_from(fields), start, fields["time_limit"])
        else:
            mdp = cls._from_rows(saving.rows_from(fields), start, fields["time_limit"], copy=False)
        mdp._labels = saved_labels.labels_from(fields, mdp._valid.shape) or mdp._labels
        mdp._start = start  # Normalising it again could change its last bits.
        if evidence := Evidence.read(fields, mdp._valid.shape):
            mdp._evidence = evidence
        return mdp

    def _read_policy(self, policy: Any) -> Array:
        """A policy's valid (S,) actions or (S, A) probabilities."""
        return policies.read(policy, self._valid.shape, self._valid, self._terminal, self._labels)

    def _live_state(self, name: str, given: Any) -> int:
        state = check.index(name, given, self.n_states)
        if self._terminal[state]:
            raise ValueError(f"{name} is {state}; expected a state that is not terminal")
        return state

    def _rows_taken(self, policy: Array) -> tuple[Backups, Array]:
        """The model with only the rows that a checked policy can take, and their probabilities."""
        if policy.ndim == 1:
            taken = self._rows_of(policy)
            return self._dynamics.with_rows(taken), np.ones(len(taken))
        weights = self._by_row(policy)
        taken = np.flatnonzero(weights)
        return self._dynamics.with_rows(taken), weights[taken]

    def _rows_of(self, policy: Array) -> Array:
        """The row of each live state's valid action, found by bisection among the state's rows."""
        rows, live = self._dynamics.rows.astype(np.int64), self._dynamics.live
        if self._live is None:
            return rows[:-1] + policy.astype(np.int64)
        taken, last, wanted = rows[:-1][live], rows[1:][live] - 1, policy[live]
        for bit in reversed(range(int((last - taken).max(initial=0)).bit_length())):
            later = np.minimum(taken + (1 << bit), last)
            taken = np.where(self._row_actions.take(later) <= wanted, later, taken)
        return taken

    def _following(self, policy: Array) -> Backups:
        """The Markov chain of a checked policy, with one row for each state that has any."""
        dynamics, weights = self._rows_taken(policy)
        is_mixed = len(weights) > np.count_nonzero(dynamics.live)
        return dynamics.mixed(weights) if is_mixed else dynamics

    def _by_pair(self, by_row: Array, fill: float) -> Array:
        """Spread one value per row over an (S, A) table. Pairs without a row get `fill`."""
        return spread(by_row, self._valid.shape, self._live, fill)

    def _by_row(self, table: Array) -> Array:
        """The inverse of `_by_pair`: an (S, A) table's entries for the pairs that have a row."""
        return table.reshape(-1) if self._live is None else table[self._live]

    def _actions(self, policy: Array) -> Array:
        """The action of each state's chosen row. A terminal state gets its first valid action."""
        if self._live is None:
            return (policy - self._dynamics.rows[:-1]).astype(np.int64)
        actions = self._row_actions.take(policy, mode="clip").astype(np.int64)
        actions[..., self._terminal] = self._valid[self._terminal].argmax(axis=1)
        return actions

    @cached_property
    def _row_actions(self) -> Array:
        actions = np.arange(self.n_actions, dtype=np.min_scalar_type(self.n_actions))
        return self._by_row(np.broadcast_to(actions, self._valid.shape))

    @cached_property
    def _env(self) -> CompiledEnv | None:
        """The compiled env that simulates a model whose outcomes are not stored."""
        return None

    @cached_property
    def _simulator(self) -> Simulator:
        """The alias tables from which the compiled loop samples outcomes."""
        return simulation.build(self, self._terminal)

    @cached_property
    def _gym_simulator(self) -> Simulator:
        """As `_simulator`, except that it tells which terminal state an outcome enters."""
        return simulation.build(self, np.zeros(self.n_states, bool))


def _as_asked(rows: OutcomeRows, start: Any, normalize: Any) -> tuple[OutcomeRows, Any]:
    """Apply `normalize`, and number the states that `start` names."""
    normalize = check.switch("normalize", normalize)
    start = numbered_start(start, rows.terminal, rows.labels, normalize)
    return rescaled(rows) if normalize else rows, start
