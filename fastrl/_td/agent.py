"""What the learners with a table or linear features share."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .._core import schedules
from .._core.agent import Policy
from .._core.collector import Collector
from .._core.compiled_collector import ModelCollector
from .._core.env_spec import EnvSpec
from .._core.exploration import Exploration, Softmax, refuse_exploration, refuse_parameter
from .._core.horizon import horizon
from .._core.label_encodings import Growing
from .._core.resolve_env import EnvArguments, Resolved, in_all_envs, resolve_env, stepped
from .._core.schedules import ByVisits, Schedule
from .._features.base import Features
from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.embedding.checked_calls import DIVERGED
from ..kernels.td.control import EXPECTED, GREEDY, RESAMPLED
from ..kernels.td.credit.monte_carlo import WholeEpisode
from ..kernels.td.credit.traces import Traces
from ..kernels.td.learner import Learner
from . import learner_state
from . import method as methods
from .evaluation import Greedy, follower_of
from .labelled_agent import LabelledAgent
from .method import Method
from .policies import counts_visits, is_fixed, with_policies

_LONGEST_EXPLORING = 1000
_USUAL_GAMMA = 0.99
_STALLED = (
    "this episode may never end, and the method learns only at its end or after "
    "{:,} steps; give the env a time limit, or use a smaller gamma"
)


class TDAgent(LabelledAgent):
    _read_only = frozenset([*methods.VARIANTS, "valid", "epsilon", "q", "v"])
    _rates: dict[str, Schedule]
    _snapshot: tuple[tuple[bytes, int], Array] | None
    # These are the arguments that choose the method, as they were passed.
    n_steps: int
    lam: float
    trace: str
    view: str
    first_visit: bool
    importance: str
    exploring_starts: bool
    patience: int | None
    resample_next_action: bool

    def __init__(
        self,
        env: EnvArguments,
        method: Method,
        rates: Mapping[str, Schedule | None],
        gamma: float | None,
        policy: Any,
        target_policy: Any,
        seed: check.Seed,
    ) -> None:
        own_seed, *other_seeds = check.seeds(seed, 3)
        spec, collector = resolved = resolve_env(env, method.exploring_starts)
        # Assign before calling `vars`. A dict that it makes lacks the keys that instances share,
        # which adds a fifth to the time of `act` and `observe`.
        self._method, self._rates, self._snapshot = method, {}, None
        vars(self).update({name: getattr(method, name) for name in methods.VARIANTS})
        self._costly_steps = method.planning_steps > 0 or method.bootstrap is not None
        self._require_continuing(collector)
        LabelledAgent.__init__(self, resolved, *other_seeds)
        self._masks = np.zeros((spec.n_envs + 1, spec.n_actions), bool)
        time_limit = collector.time_limit if collector else None
        self._state = learner_state.new_state(spec, method, spec.n_envs, time_limit)
        self._set_policies(policy, target_policy)
        self.gamma = (1.0 if method.average_reward else _USUAL_GAMMA) if gamma is None else gamma
        for name, value in rates.items():
            unset = name == "alpha" and value is None
            self._set_rate(name, self._usual_alpha() if unset else value)
        self._state.control["rng"] = own_seed
        if isinstance(env.env, str) and isinstance(collector, ModelCollector):
            collector.env_id = env.env
        self._choose_collector()

    def _require_continuing(self, collector: Collector | None) -> None:
        """Other envs are refused at their first termination."""
        model = getattr(collector, "source", None)
        if self.average_reward and isinstance(model, MDP) and model._dynamics.terminates:
            raise ValueError(
                "env has episodes that terminate, but average_reward=True is for a task that goes "
                "on; let its last states lead to the start, or use gamma"
            )

    def _choose_collector(self) -> None:
        """A user's `observe` may read final observations, which an id's model does not keep."""
        old, spec = self._collector, self._spec
        if not isinstance(old, ModelCollector) or old.env_id is None or self.exploring_starts:
            return
        if self._is_overridden("observe"):
            new = stepped(old.env_id, None, lambda *spaces: copy.copy(spec)).collector
            assert new is not None
            new.begin(check.seeds([self._evaluation_seed, self.steps], 1)[0])
            if old.length:
                self.end_episode()
            self._collector = new

    def _max_length(self, env: Resolved) -> int:
        """Exploring starts may be the only exploration, so an episode that loops has to end."""
        spec, collector = env
        restarts = self.exploring_starts and self.patience is not None
        if restarts and collector and collector.resets_singly and collector.time_limit is None:
            return max(_LONGEST_EXPLORING, spec.shape[0])
        return check.UNLIMITED

    def _usual_alpha(self) -> float:
        method = self._method
        accumulates = method.credit is Traces and method.trace == "accumulating"
        decay = accumulates * self.gamma * method.lam
        return 0.1 if self.features is None else self.features.usual_alpha(decay)

    def _watched(self, report: Callable[[], bool]) -> Callable[[], bool]:
        self._require_exploration()
        collector, settings = self._collector, self._state.control[0]
        longest = learner_state.longest_episode(self._spec, self.n_envs)
        waits = min(settings["patience"], 2 * settings["horizon"]) > longest
        may_stall = waits and self._method.credit is WholeEpisode

        def watch() -> bool:
            nonlocal may_stall
            if may_stall and collector and (collector.endless or collector.length > longest):
                may_stall = False
                warnings.warn(_STALLED.format(longest), RuntimeWarning, 5)
            return report()

        return watch

    def _own_metrics(self) -> dict[str, float]:
        steps, unused = self.steps, None if self.policy is None else "epsilon"
        rates = {name: rate for name, rate in self._rates.items() if name != unused}
        if isinstance(self.policy, Softmax):
            rates["temperature"] = self.policy.temperature
        return {
            name: rate if isinstance(rate, float) else rate(steps)
            for name, rate in rates.items()
            if not isinstance(rate, ByVisits)
        } | ({"gain": self.gain} if self.average_reward else {})

    def _require_exploration(self) -> None:
        """A greedy behaviour never takes some actions of the target, which biases the ratios."""
        settings = self._state.control[0]
        if not settings["importance_sampling"] or settings["target"] != EXPECTED:
            return
        name, rate = "epsilon", self._rates["epsilon"] if self.policy is None else 1.0
        if isinstance(self.policy, Softmax):
            name, rate = "temperature", self.policy.temperature
        _, until, _, _, end = schedules.as_record(rate)
        if end == 0 and self.steps >= until:
            raise ValueError(
                f"{name} is 0; importance sampling for a target_policy needs more, or a policy="
            )

    def _raise(self, code: int, facts: str = "") -> NoReturn:
        if code == DIVERGED and self._method.bootstrap is not None:
            self._method.bootstrap.raise_fault()
        super()._raise(code, facts)

    def _resolve_again(self, env: Any, valid: Any, to_learn: bool = False) -> Resolved:
        exploring_starts = to_learn and self.exploring_starts
        seen = self._seen
        given = EnvArguments(env, valid, features=self.features, max_states=seen and seen.most)
        resolved = resolve_env(given, exploring_starts)
        self._spec.require_same(resolved.spec)
        if seen is not None and isinstance(states := resolved.spec.states, Growing):
            states.seen = seen
            resolved.spec.resize(seen.n_rows)
        if to_learn:
            resolved = in_all_envs(resolved, self.n_envs)
            self._require_continuing(resolved.collector)
        if to_learn and not np.array_equal(self._spec.valid, resolved.spec.valid):  # type: ignore[arg-type]
            raise ValueError("env allows other actions than those that the agent has learnt with")
        return resolved

    def _evaluated_policy(self) -> Any:
        if not isinstance(self.target_policy, str | None):
            return self.target_policy
        greedy = self._state.control["target"][0] == GREEDY or isinstance(self.policy, Exploration)
        return None if greedy else self.policy

    def _follower(self, spec: EnvSpec, collector: Collector, policy: Any, seed: int) -> Any:
        refuse_exploration("policy", policy)
        policy = self._evaluated_policy() if policy is None else policy
        if policy is None and not self._learns_state_values:
            if spec.step_masks or not spec.is_fixed:
                return Greedy(self, spec)
            policy = self.greedy_policy(valid=spec.valid)
        return follower_of(spec, policy, _asks(spec, collector), seed)

    def _has_met_masks(self) -> bool:
        control = self._state.control[0]
        return bool(control["masked" if self._spec.valid is None else "met_masks"])

    def _omit_masks(self) -> None:
        self._state.control["omitted_masks"] = True

    def _learnt(self) -> Array:
        """A read-only snapshot of the table or the weights."""
        # Each update changes a count or the generator, but a table can grow without one.
        version = self._state.control.tobytes(), len(self._state.store.q)
        if self._snapshot is None or self._snapshot[0] != version:
            self._snapshot = version, learner_state.current_values(self._state)
        return check.read_only(self._snapshot[1])

    def _values(self, states: Any) -> Array:
        spec = self._spec
        if spec.features is None:
            return learner_state.current_values(self._state, states)
        rows = np.reshape(states, (-1, spec.n_inputs))
        values = learner_state.linear_values(self._state, spec.features, rows)
        values = values[0] if spec.states.count(states) is None else values
        if spec.valid is None or self._learns_state_values:
            return values
        return np.where(spec.valid[states], values, -np.inf)

    def _table(self, name: str) -> Array:
        self._spec.require_numbered(name)
        if self.features is None:
            return self._learnt()[: self._spec.n_known]
        return check.read_only(self._values(np.arange(self._spec.shape[0])))

    def _assign(self, values: Array) -> None:
        if self._spec.grows:
            values = np.concatenate([values, self._learnt()[len(values) :]])
        learner_state.assign_values(self._state, values + 0.0)  # Adding 0 turns −0.0 into 0.0.
        self._snapshot = None

    def _require_table(self, name: str, values: Array) -> None:
        if self._spec.grows and not values.ndim:
            raise ValueError(
                f"{name} is one number, which would not reach the states still to come; make the "
                "agent with initial_value=, or assign a row for each of agent.states"
            )
        if self.features is not None:
            raise AttributeError(f"{name} follows from the features; assign to weights instead")

    @property
    def features(self) -> Features | None:
        """The features of a linear learner, or None for a table."""
        return self._spec.features

    @property
    def weights(self) -> Array:
        """A read-only snapshot of the weights: (n_features, A), or (n_features,) for state values.

        Assign an array, or one number for all, to set them.
        """
        if self.features is None:
            raise AttributeError("this agent has a table and no weights; pass features= for those")
        return self._learnt()[:, 0] if self._learns_state_values else self._learnt()

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        given = check.shaped("weights", check.numeric("weights", values), self.weights.shape, ())
        check.finite("weights", given)
        self._assign(given[..., None] if self._learns_state_values else given)
        if given.ndim and given.min() < given.max():
            learner_state.trust_bounds(self._state, self._spec)

    @property
    def gamma(self) -> float:
        """The discount. It can be reassigned."""
        return float(self._state.control["gamma"][0])

    @gamma.setter
    def gamma(self, value: float) -> None:
        gamma = check.fraction("gamma", value)
        if self.average_reward and gamma != 1:
            raise ValueError(f"gamma is {gamma}, but average_reward=True does not discount")
        if self._method.planning_steps and self.steps and gamma != self.gamma:
            raise ValueError("gamma cannot change now: the agent's model holds the old discounts")
        self._state.control["gamma"], self._state.control["horizon"] = gamma, horizon(gamma)

    @property
    def initial_value(self) -> float:
        """What every value was before the agent learnt."""
        return self._method.initial_value

    @property
    def average_reward(self) -> bool:
        """Whether the values are differential: sums of rewards, each less the `gain`."""
        return self._method.average_reward

    @property
    def gain(self) -> float:
        """The estimate of the average reward per step, or per unit of `duration`.

        It is that of the policy whose values the agent learns. It can be reassigned.
        """
        return float(self._gain()["value"][0])

    @gain.setter
    def gain(self, value: float) -> None:
        self._gain()["value"] = check.finite("gain", np.array(check.number("gain", value)))

    def _gain(self) -> Array:
        if self._state.gain is None:
            raise AttributeError("this agent estimates no gain; that needs average_reward=True")
        return self._state.gain

    @property
    def alpha(self) -> Schedule:
        """The step size, as a number or a schedule. It can be reassigned."""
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
                visits = self._counting(self._state).visits
            elif visits is None:
                visits = methods.no_visits()
        if visits is not self._state.visits:
            self._state = self._state._replace(visits=visits)
        self._state.control[name] = schedules.as_record(value)
        self._rates[name] = value

    def _counting(self, learner: Learner) -> Learner:
        """The learner with counts of visits, which begin now unless it has them."""
        if learner.visits is not None and len(learner.visits):
            return learner
        columns = 1 if self._learns_state_values else self.n_actions + 1
        return learner._replace(visits=np.zeros((len(learner.store.q), columns), np.int64))

    @property
    def policy(self) -> Policy | Exploration | None:
        """The policy that the agent follows, or None for its default. It can be reassigned."""
        return self._policies.policy

    @policy.setter
    def policy(self, policy: Policy | Exploration | None) -> None:
        self._set_policies(policy, self.target_policy)
        if self._collector is not None and self._state.control["importance_sampling"][0]:
            # The ratio of a step that the old policy chose would be false, or even infinite.
            self._collector.drop_waiting(self)

    @property
    def target_policy(self) -> Policy | str | None:
        """The policy whose values the agent learns, if that is not the one that it follows."""
        return self._policies.target_policy

    @target_policy.setter
    def target_policy(self, policy: Policy | str | None) -> None:
        self._set_policies(self.policy, policy)

    def _before_assigning(self, name: str) -> None:
        super()._before_assigning(name)
        # A subclass may set names before the policies exist, and may give any name a property.
        if "_policies" in vars(self) and not hasattr(type(self), name):
            refuse_parameter(name, self.policy)

    def _expects_endings(self) -> bool:
        return not self.average_reward

    def _set_policies(self, policy: Any, target_policy: Any) -> None:
        spec, method, asks = self._spec, self._method, _asks(self._spec, self._collector)
        if target_policy is not None:
            if method.target in (GREEDY, RESAMPLED):
                reason = type(self).__name__ if method.target == GREEDY else "resample_next_action"
                raise ValueError(
                    f"target_policy does not combine with {reason}, which sets the target"
                )
            if method.monte_carlo and spec.features is not None:
                raise ValueError("target_policy does not combine with features in Monte Carlo")
        if self._exported:
            fixed = all(is_fixed(x) and not spec.looks_up(x) for x in (policy, target_policy))
            self._require_compiled_policy(not fixed or (asks and callable(policy)))
        learner, policies = with_policies(self._state, spec, method, policy, target_policy, asks)
        learner = self._counting(learner) if counts_visits(policy) else learner
        self._policies, self._asker, self._state = policies, policies.asker, learner

    def __repr__(self) -> str:
        settings: dict[str, Any] = {"alpha": self.alpha, "gamma": self.gamma} | self._rates
        if isinstance(self.policy, Exploration):
            settings.pop("epsilon", None)
            settings["policy"] = self.policy
        settings |= self._method.variant() | ({"features": self.features} if self.features else {})
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        return f"{type(self).__name__}({self._spec}, {self.steps:,} steps, {listed})"


def _asks(spec: EnvSpec, collector: Collector | None) -> bool:
    """Whether even a fixed policy function is asked at each step, and not read into a table."""
    return spec.n_states is None or (collector is not None and not collector.compiled)
