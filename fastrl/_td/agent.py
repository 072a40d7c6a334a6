"""What the learners with a table or linear features share, above their compiled state."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import schedules
from .._core.agent import BaseAgent, Runner
from .._core.env_spec import Task
from .._core.resolve_env import Setting, opened
from .._core.schedules import ByVisits, Schedule
from .._features.base import Features
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.control import EXPECTED, GREEDY, RESAMPLED, STATE
from ..kernels.td.credit.monte_carlo import WholeEpisode
from ..kernels.td.credit.traces import Traces
from ..kernels.td.values.linear import LinearValues
from . import learner_state
from . import method as methods
from .compiled_collector import Hosting, Simulating
from .evaluation import Greedy, follower_of
from .method import Method
from .per_step import PerStep
from .policies import Asker, with_policies

_STALLED = (
    "this episode may never end, and the method learns only at its end or after "
    "{:,} steps; give the env a time limit"
)
# Assigning one of these would look as if it changed the learning.
_FIXED = frozenset(["valid", "epsilon", "q", "v"])


class Agent(PerStep, BaseAgent):
    def __init__(
        self,
        setting: Setting,
        method: Method,
        rates: Mapping[str, Schedule | None],
        gamma: float,
        policy: Any,
        target_policy: Any,
        seed: check.Seed,
    ) -> None:
        own_seed, *other_seeds = check.seeds(seed, 3)
        task, runner = opened(setting, method.exploring_starts)
        n_envs = setting.count_envs(runner)
        PerStep.__init__(self, task, n_envs)
        BaseAgent.__init__(self, runner, *other_seeds)
        self._method = method
        self._state = learner_state.new_state(
            task, method, n_envs, runner.time_limit if runner else None
        )
        self._rates: dict[str, Schedule] = {}
        self._set_policies(policy, target_policy)
        self.gamma = gamma
        for name, value in rates.items():
            self._set_rate(
                name, self._usual_alpha() if name == "alpha" and value is None else value
            )
        self._state.control["rng"] = own_seed
        self._steps_at_pause = 0
        self._snapshot: tuple[bytes, Array] | None = None

    def _usual_alpha(self) -> float:
        method = self._method
        piles_up = method.credit is Traces and method.trace == "accumulating"
        decay = piles_up * self.gamma * method.lam
        return 0.1 if self.features is None else self.features.usual_alpha(decay)

    def _run(
        self,
        runner: Runner,
        steps: int,
        episodes: int,
        progress: bool | None,
        report: Callable[[], bool],
    ) -> None:
        if self.steps != self._steps_at_pause:  # the caller's episodes are not the env's
            self.end_episode()
        may_stall = self._method.credit is WholeEpisode
        longest = learner_state.longest_episode(self._task, self.n_envs)

        def watch() -> bool:
            nonlocal may_stall
            if may_stall and (runner.endless or runner.length > longest):
                may_stall = False
                warnings.warn(_STALLED.format(longest), RuntimeWarning, 6)
            return report()

        loan = self._lend()
        try:
            super()._run(runner, steps, episodes, progress, watch)
        finally:
            del loan  # a traceback would keep it
            self._steps_at_pause = self.steps

    def _require_at_rest(self) -> None:
        super()._require_at_rest()
        self._lend()  # which raises while another thread's compiled function has the agent

    def _require_ready(self) -> None:
        """A greedy behaviour never takes some actions of the target, which biases the ratios."""
        super()._require_ready()
        settings = self._state.control[0]
        epsilon = settings["epsilon"]
        greedy = self._policy is None and epsilon["end"] == 0 and self.steps >= epsilon["until"]
        by_table = settings["importance_sampling"] and settings["target"] == EXPECTED
        if greedy and by_table:
            raise ValueError(
                "epsilon is 0; importance sampling for a target_policy needs more, or a policy="
            )

    def _longest_evaluation(self) -> int:
        return max(super()._longest_evaluation(), self._task.shape[0])

    def _evaluator(self, env: Any) -> Runner:
        key = getattr(self._runner, "mask_key", None)
        task, runner = opened(Setting(env, self.features, key))
        assert runner is not None
        self._task.require_same(task)
        vars(runner)["task"] = task
        return runner

    def _follower(self, runner: Runner, policy: Any, seed: int) -> Any:
        task: Task = vars(runner).get("task", self._task)
        if policy is None and not isinstance(self._target_policy, str | None):
            policy = self._target_policy
        target = self._state.control["target"][0]
        if policy is None and target != GREEDY:
            policy = self._policy
        if policy is None and target != STATE:
            if task.masks or task.n_states is None:
                return Greedy(self, task)
            policy = self.greedy_policy(valid=task.valid)
        return follower_of(task, runner.n_envs, policy, _asks(task, runner), seed)

    def greedy_policy(self, *, valid: ArrayLike | None = None) -> Any:
        raise NotImplementedError

    def _learnt(self) -> Array:
        """A read-only snapshot of the table or the weights."""
        version = self._state.control.tobytes()  # each update changes a count or the generator
        if self._snapshot is None or self._snapshot[0] != version:
            self._snapshot = version, learner_state.current_values(self._state)
        return check.read_only(self._snapshot[1])

    def _values_at(self, checked: Array) -> Array:
        """(..., columns) for states that the task has checked."""
        if self.features is None:
            return learner_state.current_values(self._state, checked)
        values = learner_state.linear_values(
            self._state, self.features, checked.reshape(-1, self._task.n_inputs)
        )
        values = values[0] if self._task.is_single(checked) else values
        if self._task.valid is None or self._method.target == STATE:
            return values
        return np.where(self._task.valid[checked], values, -np.inf)

    def _table(self, name: str) -> Array:
        self._task.require_numbered(name)
        if self.features is None:
            return self._learnt()
        return check.read_only(self._values_at(np.arange(self._task.shape[0])))

    def _assign(self, values: Array) -> None:
        learner_state.assign_values(self._state, values + 0.0)  # no −0.0
        self._snapshot = None

    def _require_table(self, name: str) -> None:
        if self.features is not None:
            raise AttributeError(f"{name} follows from the features; assign to weights instead")

    @property
    def features(self) -> Features | None:
        return self._task.features

    @property
    def weights(self) -> Array:
        """A read-only snapshot of the weights: (n_features, A), or (n_features,) for state values.

        Assign an array, or one number for all, to set them.
        """
        if self.features is None:
            raise AttributeError("this agent has a table and no weights; pass features= for those")
        return self._learnt()[:, 0] if self._method.target == STATE else self._learnt()

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        given = check.shaped("weights", check.numeric("weights", values), self.weights.shape, ())
        check.finite("weights", given)
        self._assign(given[..., None] if self._method.target == STATE else given)

    @property
    def steps(self) -> int:
        """The transitions that it has learnt from, by `learn` or `observe`."""
        return int(self._state.control["steps"][0])

    @property
    def n_states(self) -> int | None:
        """None if states are vectors."""
        return self._task.n_states

    @property
    def n_actions(self) -> int:
        return self._task.n_actions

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

    def _set_rate(self, name: str, value: Any) -> None:
        value, visits = schedules.checked(name, value), self._state.visits
        if isinstance(value, ByVisits) and self.features is not None:
            raise ValueError(f"{name} is {value}, but features have no visits to count")
        if not isinstance(value, float) and (visits is None or not len(visits)):
            # Learning from whole episodes counts the returns that it averages instead.
            counts_returns = name == "alpha" and self._method.credit is WholeEpisode
            if isinstance(value, ByVisits) and not counts_returns:
                columns = 1 if self._method.target == STATE else self.n_actions + 1
                visits = np.zeros((self._task.shape[0], columns), np.int64)
            elif visits is None:
                visits = methods.no_visits()
        if visits is not self._state.visits:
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
        task, method, asks = self._task, self._method, _asks(self._task, self._runner)
        if target_policy is not None:
            if method.target in (GREEDY, RESAMPLED):
                reason = (
                    "resample_next_action" if method.target == RESAMPLED else type(self).__name__
                )
                raise ValueError(
                    f"target_policy does not combine with {reason}, which sets the target"
                )
            if method.monte_carlo and task.features is not None:
                raise ValueError("target_policy does not combine with features in Monte Carlo")
        if self._exported:
            self._require_compiled_policy(asks and callable(policy))
        chosen = with_policies(self._state, task, method, policy, target_policy, asks, self.n_envs)
        self._asker, self._policy, self._target_policy = chosen[1:]
        self._state = chosen.learner

    def __setattr__(self, name: str, value: Any) -> None:
        if name in methods.VARIANTS or (name in _FIXED and not hasattr(type(self), name)):
            raise AttributeError(f"{name} cannot be assigned to this {type(self).__name__}")
        if not name.startswith("_"):
            self._require_at_rest()
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        shared, learner = super().__getstate__(), self._state
        lengths = {name: array.shape[1] for name, array in learner_state.buffers(learner).items()}
        used = learner_state.buffers_in_use(learner)
        learner = learner_state.with_buffers(
            learner, {name: part[:0] for name, part in used.items()}
        )
        own = {"_learner": (learner, used, lengths), "_snapshot": None, "_asker": bool(self._asker)}
        return {**shared, **own, "_bound": {}, "_exported": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        learner, used, lengths = state["_learner"]
        # joblib hands large arrays over read-only.
        learner, self._masks = copy.deepcopy((learner, self._masks))
        whole = {name: learner_state.regrown(part, lengths[name]) for name, part in used.items()}
        learner = learner_state.with_buffers(learner, whole)
        if isinstance(learner.store, LinearValues) and self.features is not None:
            learner = learner._replace(store=learner_state.renewed(learner, self.features))
        self._asker = None
        if state["_asker"]:
            tables: Any = learner.policies
            if self._target_policy is None and len(tables.target):  # one array, if stored as two
                tables = tables._replace(target=tables.behaviour)
            self._asker = Asker(self._policy, tables, self._task)
            learner = learner._replace(policies=tables)
        self._state = learner

    def __repr__(self) -> str:
        settings: dict[str, Any] = {"alpha": self.alpha, "gamma": self.gamma} | self._rates
        settings |= self._method.variant() | ({"features": self.features} if self.features else {})
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        return f"{type(self).__name__}({self._task}, {self.steps:,} steps, {listed})"


def _asks(task: Task, runner: Runner | None) -> bool:
    """Whether a policy function is asked at each step. Else it is read into a table once."""
    return task.n_states is None or not isinstance(runner, Simulating | Hosting | None)


def _variant(name: str) -> property:
    return property(lambda agent: getattr(agent._method, name), doc="As it was passed.")


for _name in methods.VARIANTS:  # a __getattr__ would slow every call of act and observe
    setattr(Agent, _name, _variant(_name))
