"""What all tabular learners share: learning, evaluating, and settings that can be reassigned."""

import copy
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks as check
from ..kernels.control import EXPECTED, GREEDY, RESAMPLED, STATE
from ..kernels.episode import Episode
from ..kernels.jit import Array
from . import method as methods
from . import policies, schedules
from .following import follower_of
from .history import EpisodeLog, History
from .method import Method
from .policies import Asker
from .runners import drive, runner_for
from .schedules import ByVisits, Schedule

# The steps or traces of one episode that a learner holds. Past that, learning acts as if the
# episode had been truncated, so that one without end cannot fill the memory.
LONGEST_EPISODE = 2**22
_STALLED = (
    "this episode may never end, and the method learns only at its end or after "
    f"{LONGEST_EPISODE:,} steps; give the env a time limit"
)
# Assigning one of these would look as if it changed the learning.
_FIXED = frozenset([*methods.VARIANTS, "valid", "epsilon", "q", "v"])


class Agent:
    def __init__(
        self,
        env: Any,
        method: Method,
        rates: dict[str, Schedule],
        gamma: float,
        policy: Any,
        target_policy: Any,
        valid: ArrayLike | None,
        seed: check.Seed,
    ) -> None:
        self._method = method
        self._runner = runner = runner_for(env, valid, method.exploring_starts)
        if method.target == STATE:
            q = np.zeros((runner.shape[0], 1))
        else:
            q = (
                np.zeros(runner.shape)
                if runner.valid is None
                else np.where(runner.valid, 0, -np.inf)
            )
        masked = method.target != STATE and runner.valid is not None
        room = min(runner.time_limit or LONGEST_EPISODE, LONGEST_EPISODE - 1) + 1
        self._state = methods.new_learner(method, q, masked, room)
        self._rates: dict[str, Schedule] = {}
        self._set_policies(policy, target_policy)
        self.gamma = gamma
        for name, value in rates.items():
            self._set_rate(name, value)
        own_seed, env_seed, self._evaluation_seed = check.seeds(seed, 3)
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
        self._require_exploration()
        if self._learning:
            raise RuntimeError("this agent is learning already, in a callback or another thread")

        runner = self._runner
        may_stall = self._method.credit is Episode

        def report() -> bool:
            nonlocal may_stall
            if may_stall and (runner.endless or runner.length > LONGEST_EPISODE):
                may_stall = False
                warnings.warn(_STALLED, RuntimeWarning, 4)
            verdict = None if callback is None else callback(self)
            return not isinstance(verdict, bool | np.bool_) or bool(verdict)

        # Room that stays untouched costs nothing, whereas growing costs a tenth of a fast run.
        self._log = log = EpisodeLog(min(steps // 8, episodes, 2**22))
        try:
            self._learning = True
            drive(runner, lambda: self._state, steps, episodes, log, progress, report)
        finally:
            self._learning = False
            log.trim()
        return self.history

    def _require_exploration(self) -> None:
        """A greedy behaviour never takes some actions of the target, which biases the ratios."""
        settings = self._state.control[0]
        epsilon = settings["epsilon"]
        greedy = self._policy is None and epsilon["end"] == 0 and self.steps >= epsilon["until"]
        by_table = settings["weighs"] and settings["target"] == EXPECTED
        if greedy and by_table:
            raise ValueError(
                "epsilon is 0; importance sampling for a target_policy needs more, or a policy="
            )

    def evaluate(
        self,
        *,
        episodes: int = 100,
        env: Any = None,
        policy: Any = None,
        max_steps: int | None = None,
        seed: check.Seed = None,
        progress: bool | None = None,
    ) -> Array:
        """Undiscounted returns, (episodes,). Learning is not affected.

        They are those of `policy`, else of the given policy whose values the agent learns, else of
        `greedy_policy()`. It runs on `env`, or else on the agent's own. An episode is cut at
        `max_steps`, with a warning; the default is the env's time limit, or else 10,000 or the
        number of states, whichever is more. Without a `seed`, calls meet the same random numbers.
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
        env_seed = self._evaluation_seed if seed is None else check.seeds(seed, 1)[0]
        follower = follower_of(runner, self._evaluated() if policy is None else policy)
        follower.control["rng"] = check.seeds(env_seed, 1)[0]
        runner.begin(env_seed, max_steps)
        log = EpisodeLog(episodes)
        with self._runner.sparing(runner):
            drive(runner, lambda: follower, check.UNLIMITED, episodes, log, progress)
        if runner.cuts:
            message = f"{runner.cuts} of {episodes} episodes were cut at max_steps={max_steps}"
            warnings.warn(f"{message}; the policy may never end", RuntimeWarning, 2)
        return log.history().returns

    def _evaluated(self) -> Any:
        if not isinstance(self._target_policy, str | None):
            return self._target_policy
        if self._method.target == STATE and self._policy is None:
            return self._state.policies.behaviour  # type: ignore[union-attr]
        if self._policy is None or self._state.control["target"][0] == GREEDY:
            return self.greedy_policy()
        return self._policy

    def greedy_policy(self) -> Array:
        raise NotImplementedError

    def _values(self) -> Array:
        version = self._state.control.tobytes()  # each update changes a count or the generator
        if self._snapshot is None or self._snapshot[0] != version:
            self._snapshot = version, methods.current_values(self._state)
        return check.read_only(self._snapshot[1])

    def _assign(self, values: Array) -> None:
        methods.assign_values(self._state, values + 0.0)  # no −0.0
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

    def _set_rate(self, name: str, value: Schedule) -> None:
        value, visits = schedules.checked(name, value), self._state.visits
        if not isinstance(value, float) and (visits is None or not len(visits)):
            # Learning from whole episodes counts the returns that it averages instead.
            counts_returns = name == "alpha" and self._method.credit is Episode
            if isinstance(value, ByVisits) and not counts_returns:
                columns = 1 if self._method.target == STATE else self.n_actions + 1
                visits = np.zeros((self.n_states, columns), np.int64)
            else:
                visits = methods.no_visits(self._state.table.q)
        self._state = self._state._replace(visits=visits)
        self._state.control[name] = schedules.as_record(value)
        self._rates[name] = value

    @property
    def policy(self) -> Any:
        """The policy that the agent follows, or None for its default. It can be reassigned."""
        return self._policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        self._set_policies(policy, self._target_policy)

    @property
    def target_policy(self) -> Any:
        """The policy whose values the agent learns, if that is not the one that it follows."""
        return self._target_policy

    @target_policy.setter
    def target_policy(self, policy: Any) -> None:
        self._set_policies(self._policy, policy)

    def _set_policies(self, policy: Any, target_policy: Any) -> None:
        runner, method, off_policy = self._runner, self._method, target_policy is not None
        if off_policy and method.target in (GREEDY, RESAMPLED):
            reason = "resample_next_action" if method.target == RESAMPLED else type(self).__name__
            raise ValueError(f"target_policy does not combine with {reason}, which sets the target")

        def read(name: str, given: Any) -> tuple[Any, Array]:
            table = check.read_only(runner.table(name, given).copy())
            chances = policies.probabilities(table, self.n_actions).copy()
            return given if callable(given) else table, chances

        weighs, behaviour, target = methods.weighs(method, off_policy), None, None
        live = callable(policy) and runner.can_ask and not weighs
        if live or (policy is None and method.target == STATE):
            behaviour = policies.uniform(runner.shape, runner.valid)
        elif policy is not None:
            policy, behaviour = read("policy", policy)
        if word := methods.named_target(method, target_policy):
            target_policy = word
        elif off_policy:
            target_policy, target = read("target_policy", target_policy)
        elif method.target != GREEDY:
            target = behaviour
        if weighs and behaviour is not None and target is not None:
            policies.require_coverage(behaviour, target, runner.terminal)

        valid = runner.valid if method.target == EXPECTED else None
        tables = policies.tables(self.n_actions, behaviour, target, valid)
        self._state = methods.configured(self._state, method, tables, off_policy)
        runner.asker = Asker(policy, tables, runner.valid) if live else None
        self._policy, self._target_policy = policy, target_policy

    def __getattr__(self, name: str) -> Any:
        if name not in methods.VARIANTS:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self._method, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and not hasattr(type(self), name):
            raise AttributeError(f"{name} cannot be assigned to this {type(self).__name__}")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        name = methods.buffer_name(self._state.credit)
        room = len(getattr(self._state.credit, name)) if name else 0
        state = methods.with_buffer(self._state, 0), room
        return {**vars(self), "_state": state, "_learning": False, "_snapshot": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        learner, room = state["_state"]
        learner = copy.deepcopy(learner)  # joblib hands large arrays over read-only
        if self._runner.asker:
            tables = learner.policies
            if self._target_policy is None and len(tables.target):  # one array, if stored as two
                learner = learner._replace(policies=tables._replace(target=tables.behaviour))
            self._runner.asker = Asker(self._policy, learner.policies, self._runner.valid)
        self._state = methods.with_buffer(learner, room)

    def __copy__(self) -> Self:
        """Two agents cannot share one episode, so every copy is deep."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        settings = {"alpha": self.alpha, "gamma": self.gamma} | self._rates
        settings |= self._method.variant()
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        size = f"{self.n_states:,} states, {self.n_actions:,} actions, {self.steps:,} steps"
        return f"{type(self).__name__}({size}, {listed})"
