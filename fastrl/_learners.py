"""Tabular control."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from . import _checks as check
from . import _schedules
from ._history import EpisodeLog, History
from ._runners import drive, runner_for
from ._schedules import ByVisits, Schedule
from .kernels.jit import Array
from .kernels.learner import CONTROL, PENDING, Learner
from .kernels.table import TOP, Table, rank_states


class _Control:
    _on_policy: ClassVar[bool]

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        seed: check.Seed = None,
    ) -> None:
        """
        Args:
            env: An `MDP`, a Gymnasium id, or a Gymnasium env with finite spaces. A model, or an id
                whose `P` table is exact, runs compiled; an env object is stepped as it is.
            alpha: The step size, a number from 0 to 1 or a schedule.
            gamma: The discount, from 0 to 1.
            epsilon: The chance of a uniformly random action, a number or a schedule.
            seed: What `numpy.random.default_rng` takes.
        """
        self._runner = runner = runner_for(env)
        q = np.zeros(runner.shape) if runner.valid is None else np.where(runner.valid, 0.0, -np.inf)
        table = Table(q, np.empty(len(q), TOP), np.empty(len(q), np.int32))
        rank_states(table)
        pending = np.zeros(1, PENDING) if self._on_policy else None
        self._state = Learner(np.zeros(1, CONTROL), table, pending, None)
        self._state.control["masked"] = runner.valid is not None
        self._rates: dict[str, Schedule] = {}
        self.alpha, self.gamma, self.epsilon = alpha, gamma, epsilon
        own_seed, env_seed, self._evaluation_seed = _seeds(seed, 3)
        self._state.control["rng"] = own_seed
        runner.begin(env_seed)
        self._log = EpisodeLog(0)
        self._snapshot: tuple[bytes, Array] | None = None
        self._learning = False

    def learn(
        self,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Self], Any] | None = None,
    ) -> History:
        """Take `steps` steps or finish `episodes` episodes; given both, stop at the first.

        The next call carries on where this one stopped, after Ctrl-C too. `callback(agent)` is
        called about ten times a second and at the end, and stops the run by returning False.
        `progress` turns the bar on or off; by default a long run shows it on a terminal.
        """
        if steps is None and episodes is None:
            raise TypeError("learn needs steps= or episodes=")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback is {callback!r}; expected a function of the agent")
        if steps is None and self._runner.endless:
            raise ValueError("this model has no termination and no time_limit; pass steps=")
        steps, episodes = check.limit("steps", steps), check.limit("episodes", episodes)
        if self._learning:
            raise RuntimeError("this agent is learning already, in a callback or another thread")

        def report() -> bool:
            verdict = None if callback is None else callback(self)
            return not isinstance(verdict, bool | np.bool_) or bool(verdict)

        # Room that stays untouched costs nothing, whereas growing costs a tenth of a fast run.
        self._log = log = EpisodeLog(min(steps // 8, episodes, 2**22))
        try:
            self._learning = True
            drive(self._runner, lambda: self._state, steps, episodes, log, progress, report)
        finally:
            self._learning = False
            log.trim()
        return self.history

    def evaluate(
        self,
        *,
        episodes: int = 100,
        env: Any = None,
        max_steps: int | None = None,
        seed: check.Seed = None,
        progress: bool | None = None,
    ) -> Array:
        """The undiscounted returns of `greedy_policy()`, (episodes,). Learning is not affected.

        It runs on `env`, or else on the agent's own. An episode is cut at `max_steps`,
        with a warning; the default is the env's time limit, or else 10,000 or the number of
        states, whichever is more. Calls without a `seed` all meet the same random numbers.
        """
        episodes = check.count("episodes", episodes, least=1)
        runner = self._runner.fork() if env is None else runner_for(env)
        if runner.shape != self._runner.shape:
            raise ValueError(
                f"env has {runner.shape} states and actions; the agent has {self._runner.shape}"
            )
        if max_steps is None:
            max_steps = runner.time_limit or max(10_000, runner.shape[0])
        max_steps = check.count("max_steps", max_steps, least=1)
        policy = check.policy(self.greedy_policy(), runner.shape, runner.valid, runner.terminal)
        runner.begin(self._evaluation_seed if seed is None else _seeds(seed, 1)[0], max_steps)

        # A learner that neither explores nor learns, and whose leaders no update can unseat.
        top = np.zeros(len(policy), TOP)
        top["runner_up"] = -np.inf
        table = Table(self._state.table.q, top, policy.astype(np.int32))
        follower, log = Learner(np.zeros(1, CONTROL), table, None, None), EpisodeLog(episodes)
        with self._runner.sparing(runner):
            drive(runner, lambda: follower, check.UNLIMITED, episodes, log, progress)
        if runner.cuts:
            message = f"{runner.cuts} of {episodes} episodes were cut at max_steps={max_steps}"
            warnings.warn(f"{message}; the greedy policy may never end", RuntimeWarning, 2)
        return log.history().returns

    def greedy_policy(self) -> Array:
        """The (S,) column of each state's best action; in a tie, the first."""
        return self._state.table.q.argmax(axis=1)

    def values(self, states: Any) -> Array:
        """The action values of one observation, (A,), or of a sequence of them, (n, A)."""
        return self._state.table.q.take(self._runner.indices("states", states), axis=0)

    @property
    def q(self) -> Array:
        """A read-only snapshot of the (S, A) action values, −inf where an action is not valid.

        Assign an array, or one number for all, to set them.
        """
        version = self._state.control.tobytes()  # each update comes with a step or a draw
        if self._snapshot is None or self._snapshot[0] != version:
            self._snapshot = version, self._state.table.q.copy()
        return check.read_only(self._snapshot[1])

    @q.setter
    def q(self, values: ArrayLike) -> None:
        table, valid = self._state.table, self._runner.valid
        given = check.shaped("q", check.numeric("q", values), table.q.shape, ())
        check.finite("q", given, ~valid if valid is not None and given.ndim else False)
        np.add(given, 0.0, out=table.q, where=True if valid is None else valid)  # no −0.0
        rank_states(table)
        self._snapshot = None

    @property
    def history(self) -> History:
        """The episodes of the latest call to `learn`, also while it runs or if it was stopped."""
        return self._log.history()

    @property
    def steps(self) -> int:
        """The steps taken in all calls to `learn`."""
        return int(self._state.control["steps"][0])

    @property
    def n_states(self) -> int:
        return self._runner.shape[0]

    @property
    def n_actions(self) -> int:
        return self._runner.shape[1]

    @property
    def gamma(self) -> float:
        return float(self._state.control["gamma"][0])

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._state.control["gamma"] = check.fraction("gamma", value)

    @property
    def alpha(self) -> Schedule:
        return self._rates["alpha"]

    @alpha.setter
    def alpha(self, value: Schedule) -> None:
        self._set_rate("alpha", value)

    @property
    def epsilon(self) -> Schedule:
        return self._rates["epsilon"]

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._set_rate("epsilon", value)

    def _set_rate(self, name: str, value: Schedule) -> None:
        value, visits = _schedules.checked(name, value), self._state.visits
        if not isinstance(value, float) and (visits is None or not len(visits)):
            counted = self.n_states if isinstance(value, ByVisits) else 0
            visits = np.zeros((counted, self.n_actions + 1), np.int64)
        self._state = self._state._replace(visits=visits)
        self._state.control[name] = _schedules.as_record(value)
        self._rates[name] = value

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_learning": False, "_snapshot": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._state = copy.deepcopy(self._state)  # joblib hands large arrays over read-only

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.n_states:,} states, {self.n_actions:,} actions, "
            f"{self.steps:,} steps, alpha={self.alpha}, gamma={self.gamma}, epsilon={self.epsilon})"
        )


class QLearning(_Control):
    """Q-learning with ε-greedy exploration: q[s, a] += α·(r + γ·max q[s′] − q[s, a])."""

    _on_policy = False


class Sarsa(_Control):
    """SARSA with ε-greedy exploration: q[s, a] += α·(r + γ·q[s′, a′] − q[s, a]).

    An update completes when a′ is taken, so `q` can be one transition behind. At a truncation a′
    is drawn from the policy but not taken.
    """

    _on_policy = True


def _seeds(seed: check.Seed, count: int) -> list[int]:
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed is {seed!r}: {error}") from error
    return rng.integers(2**63, size=count).tolist()
