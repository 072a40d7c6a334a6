"""The results that the solvers return."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._io.arrays import Pieces
from .._io.fields import Fields
from .._io.state import Savable
from .._mdp import evidence, saved_labels
from .._mdp.evidence import Support
from .._mdp.labels import Labels
from .._mdp.mdp import MDP
from .._mdp.naming import Names, numbers
from .._mdp.policies import Plan
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import figures
from ..kernels.compiler.jit import Array
from .operators import action_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before it reached its tolerance. The message says why, and what to do."""


class FiniteHorizonQ(Pieces):
    """The (horizon, S, A) action values, computed from `v` one time step at a time.

    They are A times the size of `v`, and cost as much as the solve. So a file receives them step by
    step, and a pickle or a copy holds the model instead.
    """

    def __init__(self, mdp: MDP, gamma: float, v: Array) -> None:
        self.mdp, self.gamma, self.v = mdp, gamma, v
        super().__init__(
            v.dtype,
            (len(v) - 1, mdp.n_states, mdp.n_actions),
            lambda: (action_values(mdp, np.append(later, 0.0), gamma) for later in v[1:]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.mdp, self.gamma, self.v)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Savable, Plan):
    """A solver's values and policy, each with a guaranteed bound on its error.

    Attributes
    ----------
    v : ndarray
        The (S,) state values, or (horizon + 1, S) from `backward_induction`.
    q : ndarray
        The (S, A) action values, or (horizon, S, A). They are −inf where an action is not valid.
    policy : ndarray
        The (S,) actions, or (horizon, S). From `evaluate_policy`, the policy that it was given,
        which may be (S, A) probabilities.
    error_bound : float
        No entry of `v` is further than this from the true value. That includes rounding, and also
        holds if the solver stopped early.
    policy_bound : float
        In no state is the true value of `policy` further than this below the optimum.
    iterations : int
        The number of greedy sweeps, over all stages of the solver.
    converged : bool
        Whether `error_bound` is at most `tol`, and `policy_bound` at most twice that.
        `evaluate_policy` seeks no optimum, so there only the first counts.
    errors : ndarray
        The solver's own measure of its error after each iteration. It is not a guarantee.
    support : tuple or None
        For a model estimated from a log, how much data it has where the policy goes: the log's
        `transitions`, the `median_count` of rows behind a step, and the `thin` share of steps with
        under 10. The bounds are then about that model, and not about the process that was logged.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.solve(mdp, gamma=0.9)
    >>> solution.policy, solution.converged
    (array([1, 1]), True)
    >>> solution.q.round(3).tolist()
    [[17.2, 18.0], [16.2, 20.0]]
    """

    v: Array
    policy: Array
    error_bound: float
    iterations: int
    converged: bool
    errors: Array
    _policy_bound: float | Callable[[], float]
    _q: Array | FiniteHorizonQ | Callable[[], Array]
    _labels: Names = field(kw_only=True)
    _terminal: Array | None = field(kw_only=True)  # None if no state is terminal
    _support: Support | Callable[[Array], Support] | None = field(default=None, kw_only=True)
    _episodes: Array | None = field(default=None, kw_only=True)  # those that it was fitted on

    def __post_init__(self) -> None:
        evidence.mark_fitted(self.policy, self._episodes)

    @cached_property
    def support(self) -> Support | None:
        """How much data an estimated model has where the policy goes, or None for another model."""
        if not callable(self._support):
            return self._support
        return self._support(self.policy)

    @cached_property
    def policy_bound(self) -> float:
        """The most that `policy` can lose. From `evaluate_policy`, it costs a sweep when read."""
        return self._policy_bound() if callable(self._policy_bound) else self._policy_bound

    @cached_property
    def q(self) -> Array:
        """The action values, which cost one sweep per time step when they are first read."""
        return np.asarray(self._q() if callable(self._q) else self._q)

    def action(self, state: Hashable, time: int = 0) -> Any:
        """Return what the policy does in a state, by label.

        Parameters
        ----------
        state : hashable
            The state's label, or its number if the model has no labels.
        time : int, default 0
            The number of steps taken so far. It matters only for a finite horizon.

        Returns
        -------
        hashable, dict or None
            The action, or ``{action: probability}`` if the policy is a table of probabilities.
            In a terminal state, None.

        Examples
        --------
        >>> mdp = fastrl.MDP.from_pairs([0, 0], ["rest", "work"], [[1], [1]], [1, 3])
        >>> fastrl.solve(mdp, gamma=0.5).action(0)
        'work'
        """
        states, actions = self._labels
        chosen = self._at(self.policy, time)[number := states.number("state", state)]
        if self._terminal is not None and self._terminal[number]:
            return None
        if chosen.ndim == 0:
            return actions[chosen]
        taken = np.flatnonzero(chosen)
        return dict(zip(actions.take(taken), chosen[taken].tolist(), strict=True))

    def value(self, state: Hashable, time: int = 0) -> float:
        """Return a state's value, by label.

        Parameters
        ----------
        state : hashable
            The state's label, or its number if the model has no labels.
        time : int, default 0
            The number of steps taken so far. It matters only for a finite horizon.

        Returns
        -------
        float
            The state's entry in `v`.

        Examples
        --------
        >>> mdp = fastrl.MDP.from_pairs([0, 0], ["rest", "work"], [[1], [1]], [1, 3])
        >>> round(fastrl.solve(mdp, gamma=0.5).value(0), 3)
        6.0
        """
        return float(self._at(self.v, time)[self._labels[0].number("state", state)])

    def to_frame(self) -> DataFrame:
        """Return the policy and the values as a table, by label. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row per state, with the columns `state`, `action` and `value`. A finite horizon has
            them for each `time`. A table of probabilities has a row for each action that it can
            take, with its `probability`. Where no action is taken, that cell is empty.

        Examples
        --------
        >>> mdp = fastrl.MDP.from_pairs([0, 0], ["rest", "work"], [[1], [1]], [1, 3])
        >>> fastrl.solve(mdp, gamma=0.5).to_frame().round(3)
           state action  value
        0      0   work    6.0
        """
        pandas, n_states = require_extra("pandas", "to_frame", extra="pandas"), self.v.shape[-1]
        terminal = np.zeros(n_states, bool) if self._terminal is None else self._terminal
        state, value, before, after = np.arange(n_states), self.v, {}, {}
        if self.v.ndim == 2:
            before["time"], state = np.divmod(np.arange(self.v.size), n_states)
            action, value = np.append(self.policy, np.full(n_states, -1)), self.v.ravel()
        elif self.policy.ndim == 2:
            first = np.arange(self.policy.shape[1]) == 0
            state, action = np.nonzero(np.where(terminal[:, None], first, self.policy > 0))
            after["probability"] = np.where(terminal[state], np.nan, self.policy[state, action])
            value = self.v[state]
        else:
            action = self.policy
        chosen = state, np.where(terminal[state], -1, action)
        state, action = (label_column(pandas, *x) for x in zip(self._labels, chosen, strict=True))
        return pandas.DataFrame(
            {**before, "state": state, "action": action, **after, "value": value}
        )

    def _at(self, by_time: Array, time: Any) -> Array:
        if self.v.ndim == 1:
            check.count("time", time)
            return by_time
        return by_time[check.count("time", time, 0, len(by_time) - 1)]

    def _stationary_policy(self, name: str) -> tuple[Array, Names]:
        if self.v.ndim == 2:
            raise ValueError(f"{name} changes with time; pass one step's, as solution.policy[0]")
        return self.policy, self._labels

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `errors` by iteration, on a log scale.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        **options : dict
            Line styles, as for `fastrl.plot_convergence`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn in.
        """
        from .._experiments.line_plots import plot_convergence

        return plot_convergence(self, ax=ax, **options)

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        head = f"{self.v.shape[-1]:,} states, {outcome} after {self.iterations:,} iterations"
        bound = f"error_bound={self.error_bound:.2g}"
        text = f"{type(self).__name__}({head}, {bound}, {self._summary()})"
        return f"{text}\n{self.support}" if self.support else text

    def _summary(self) -> str:
        def end(place: Any) -> str:
            states, value = self._labels[0], f"{figures(self.v.flat[place], 4)}"
            return value if states.numbered() else f"{value} at {states.name(place % len(states))}"

        return f"v from {end(self.v.argmin())} to {end(self.v.argmax())}"

    def _state_dict(self) -> dict[str, Any]:
        """An unread `q` is computed and not kept, so that a pickle need not hold the model."""
        names = "v", "policy", "error_bound", "policy_bound", "iterations", "converged", "errors"
        q = vars(self).get("q", self._q)
        fields = {name: getattr(self, name) for name in names} | {"q": q() if callable(q) else q}
        if self.support:
            fields |= {"support": self.support._asdict(), "episodes": self._episodes}
        return fields | {"terminal": self._terminal} | saved_labels.fields_of(self._labels)

    @classmethod
    def _from_fields(cls, fields: Fields, **more: Any) -> Self:
        shape = fields.shape("q")
        if len(shape) not in (2, 3):
            raise ValueError(f"q has shape {shape}; expected (S, A) or (horizon, S, A)")
        v = fields.array("v", np.float64, (shape[0] + 1, shape[1]) if shape[2:] else shape[:1])
        if fields.shape("policy") == shape:
            policy = fields.array("policy", np.float64, shape)
        else:
            actions = fields.array("policy", np.int64, shape[:-1])
            policy = check.indices("policy", actions, shape[-1])
        lazy = isinstance(q := fields.require("q", np.float64, shape), FiniteHorizonQ)
        return cls(
            v,
            policy,
            check.number("error_bound", fields["error_bound"]),
            check.count("iterations", fields["iterations"]),
            check.switch("converged", fields["converged"]),
            fields.array("errors", np.float64, (None,)),
            check.number("policy_bound", fields["policy_bound"]) if fields.version > 1 else np.inf,
            FiniteHorizonQ(q.mdp, q.gamma, v) if lazy else fields.array("q", np.float64, shape),
            _labels=saved_labels.labels_from(fields, shape[-2:]) or numbers(shape[-2:]),
            _terminal=fields.array("terminal", bool, shape[-2:-1])
            if "terminal" in fields
            else None,
            _support=Support.read(fields.part("support")) if "support" in fields else None,
            _episodes=evidence.read_episodes(fields),
            **more,
        )


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution(Solution):
    """The result of `relative_value_iteration`: a `Solution` with the best average reward.

    Attributes
    ----------
    gain : float
        The best average reward per step, or that of the policy that was given.
    v, q : ndarray
        The (S,) bias of each state, and the (S, A) bias of each action.
    policy : ndarray
        The (S,) actions that are greedy on `v`, or else the policy that was given.
    error_bound : float
        No state's true gain is further than this from `gain`. It does not bound `v`.
    policy_bound : float
        From no state is the average reward of `policy` further than this below the best.
    iterations, converged, errors : int, bool, ndarray
        As in `Solution`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.relative_value_iteration(mdp)
    >>> print(round(solution.gain, 3), solution.policy)
    2.0 [1 1]
    """

    gain: float

    def _summary(self) -> str:
        return f"gain={self.gain:.6g}"

    def _state_dict(self) -> dict[str, Any]:
        return super()._state_dict() | {"gain": self.gain}

    @classmethod
    def _from_fields(cls, fields: Fields, **more: Any) -> Self:
        return super()._from_fields(fields, gain=check.number("gain", fields["gain"]), **more)


def label_column(pandas: Any, labels: Labels, chosen: Array) -> Any:
    """The labels with the `chosen` numbers, and an empty cell for -1."""
    column = pandas.Series(np.arange(len(labels)) if labels.numbered() else list(labels))
    if column.dtype.kind in "biu" and (chosen < 0).any():
        column = column.convert_dtypes()  # Otherwise the integers would become floats.
    return column.array.take(chosen, allow_fill=True)
