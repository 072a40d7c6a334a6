"""Semi-gradient learners that use each transition once: no replay, and no target network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import nn

from .._core.agent import Policy
from .._core.env_spec import EnvSpec
from .._core.horizon import horizon
from .._core.resolve_env import Env, EnvArguments, Resolved, default_n_actions
from .._core.schedules import Linear, Schedule
from .._core.transitions import Transitions
from .._io.fields import Fields
from .._offline.returns import n_step_returns
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.compiler.jit import Array
from ..kernels.deep import sarsa as kernels
from ..kernels.deep.learner import END_OF_EPISODE, NeuralLearner
from ..kernels.td.credit.monte_carlo import NEGLIGIBLE
from . import held_steps
from .agent import DeepAgent
from .compiled_mlp import CompiledMlp
from .on_policy_update import Descent
from .rates import Rate
from .records import aligned_zeros, new_record
from .resolve_env import resolve_env
from .step_size import StepSize
from .traces import NetworkTraces

# What one env's episode may hold. Past that, learning acts as if it had been truncated.
_LONGEST_EPISODE, _MOST_BYTES = 2**16, 2**28
_LAM, _EPSILON = 0.8, Linear(1.0, 0.1, 50_000)
# The network's output for the largest return. A large one makes its features change quickly, which
# control needs. A small one keeps it nearly linear in its weights, so that their average is good.
_UNITS_IN_CONTROL, _UNITS_IN_EVALUATION = 10, 1


def _is_normalized(optimizer: Any) -> bool:
    return isinstance(optimizer, str) and optimizer.strip().lower() == "normalized"


class OnPolicy(DeepAgent):
    """One update a step on the built-in MLP is `kernels/deep/sarsa.py`. The rest is here."""

    _SETTINGS = (
        *("alpha", "gamma", "epsilon", "lam", "n_steps", "per_episode"),
        *("resample_next_action", "max_grad_norm"),
    )
    _OPTIONAL_SETTINGS = ("lam",)
    _read_only = DeepAgent._read_only | {*_SETTINGS}
    _RULE = kernels.rule
    _needs_next_action: bool = False  # Whether a target needs the action that is taken next.
    _rate: StepSize
    _settings: Any
    _horizon: int
    _descent: Descent
    _traces: NetworkTraces
    # For each env, the steps that it has not learnt from yet, unless `_pending` has them. An agent
    # that was loaded with fewer envs keeps the others' entries until an episode is next ended.
    _held: list[list[Transitions]]
    _pending: held_steps.Pending
    _most_held: int
    lam: float
    n_steps: int | None
    per_episode: bool

    def __init__(
        self,
        env: Resolved,
        network: Any,
        hidden: Any,
        optimizer: Any,
        *shared: Any,
        layer_norm: Any,
        alpha: Schedule | None,
        gamma: float,
        lam: float | None,
        n_steps: Any,
        per_episode: Any,
    ) -> None:
        if isinstance(optimizer, str):
            optimizer = check.choice("optimizer", optimizer, ("normalized", "adam", "sgd"))
        normalized = _is_normalized(optimizer)
        n_steps = None if n_steps is None else check.count("n_steps", n_steps, least=1)
        several = n_steps != 1
        per_episode = several if per_episode is None else check.switch("per_episode", per_episode)
        if several and not per_episode:
            raise ValueError(
                f"n_steps is {n_steps}, which learns per episode; per_episode is False"
            )
        if lam is None:  # A fresh draw allows another behaviour's data, which traces would spoil.
            on_policy = self._needs_next_action or self._learns_state_values
            lam = _LAM if normalized and on_policy and not per_episode else 0
        if (lam := check.fraction("lam", lam)) and per_episode:
            raise ValueError(f"lam is {lam}; traces need n_steps=1 and an update at each step")
        if layer_norm is None:
            layer_norm = normalized and not isinstance(network, nn.Module)
        first = env, network, hidden, "sgd" if normalized else optimizer
        super().__init__(*first, *shared, layer_norm=layer_norm, scaling=normalized)
        vars(self).update(optimizer=optimizer, lam=lam, n_steps=n_steps, per_episode=per_episode)
        flags = {"normalized": normalized, "needs_next_action": self._needs_next_action}
        self._settings = new_record(kernels.SETTINGS, lam=lam, drawn=kernels.UNDRAWN, **flags)
        self._rate, self.gamma = StepSize(alpha, normalized), gamma
        self._follows_episodes = per_episode or self._needs_next_action or lam > 0
        self._descent, self._held = Descent(self._trainer), [[] for _ in range(self.n_envs)]
        self._traces = NetworkTraces(self._trainer, self._settings, self._rate, self.n_envs)
        self._adopt_policy(0)
        self._pending = held_steps.Pending(self._spec, self.n_envs if self._has_rule() else 0)
        n_bytes = int(np.prod(self._spec.states.shape)) * self._spec.states.dtype.itemsize
        self._most_held = max(1, min(_LONGEST_EPISODE, _MOST_BYTES // n_bytes))

    def _has_rule(self) -> bool:
        return super()._has_rule() and not self.per_episode

    def _rule_state(self, learner: NeuralLearner) -> kernels.NeuralSarsa:
        model, traces, pending = self._trainer.model, self._traces, self._pending
        assert isinstance(model, CompiledMlp)
        return kernels.NeuralSarsa(
            learner.errors,
            learner,
            self._settings.array,
            self._rate.record.array,
            self._rate.annealing.array,
            traces.credit,
            traces.traces.numpy(),
            pending.records,
            pending.states,
            pending.valid,
            traces.squares.numpy(),
            traces.shares.numpy(),
            traces.lead.numpy(),
            inputs=model.statistics.get("inputs", np.zeros((4, 0), np.float32)),
            totals=model.statistics.get("totals", np.ones(4, np.float32)),
            head_at=model.head_at,
            units=model.new_units(2),
            leading=aligned_zeros(len(traces.lead)),
        )

    def _drawn(self, step: Transitions) -> int:
        """The output to bootstrap from after a step, where no action is taken next."""
        return 0

    @contextmanager
    def _drawing_for_rule(self, steps: list[Transitions]) -> Iterator[None]:
        """The compiled rule cannot call a policy that is a function."""
        if steps and callable(self.policy):
            self._settings.drawn = self._drawn(steps[0])
        try:
            yield
        finally:
            self._settings.drawn = kernels.UNDRAWN

    def _update(self, rows: Transitions) -> None:
        for row in rows.split():
            if not self._has_rule():
                self._learn_in_torch(row)
                continue
            draws = not row.terminated and (row.truncated or not self._needs_next_action)
            with self._drawing_for_rule([row] * draws):
                self._learn_compiled(row)

    def _learn_in_torch(self, row: Transitions) -> None:
        env, dtype, time = row.env_index, self._spec.states.dtype, self.steps
        self._control.steps += 1
        if self._held[env] and not self.per_episode:
            self._complete(env, time, row.action)
        self._traces.rescale(row, self._discount(row))
        held = self._held[env]
        state = held[-1].next_state if held else np.array(row.state, dtype)
        action = 0 if self._learns_state_values else row.action
        next_state = np.array(row.next_state, dtype)
        held.append(Transitions(state, action, row.reward, next_state, *row[4:]))
        ended, waits = row.terminated or row.truncated, self.per_episode or self._needs_next_action
        if ended or not waits or (self.per_episode and len(held) >= self._most_held):
            self._complete(env, time)
        elif len(held) % self._horizon == 0 and len(held) > self._horizon:
            self._learn_complete_returns(held, time)
        if ended:
            self._traces.end_episode(env)

    def _learn_complete_returns(self, held: list[Transitions], time: int) -> None:
        """Learn from the oldest steps, whose returns no later reward can change.

        Each makes its own update, since the sum of thousands of them would diverge.
        """
        remaining = np.cumprod([self._discount(step) for step in reversed(held)])
        n = int((remaining < NEGLIGIBLE).sum())
        if self.n_steps is not None:
            n = max(n, len(held) - self.n_steps)
        steps, targets = held[:n], self._returns(held, 0)  # None of these reads the last action.
        del held[:n]
        self._fit_each(steps, targets.tolist(), time)

    def _end_episodes(self, envs: list[int] | None = None) -> None:
        super()._end_episodes(envs)
        for env in range(self.n_envs, len(self._held)):
            self._truncate_in_torch(env)
        del self._held[self.n_envs :]

    def _truncate(self, envs: list[int]) -> None:
        for env in envs:
            if not self._has_rule():
                self._truncate_in_torch(env)
                continue
            with self._drawing_for_rule(self._pending.get(env)):
                self._control.step.env_index = env
                self._tell_rule(END_OF_EPISODE, 0)

    def _truncate_in_torch(self, env: int) -> None:
        if self._held[env]:
            self._complete(env, self.steps)
        self._traces.end_episode(env)

    def _complete(self, env: int, time: int, next_action: int | None = None) -> None:
        """Learn from an env's held steps, by targets that are all read before any weight moves."""
        steps, self._held[env] = self._held[env], []
        last = steps[-1]
        if next_action is None:
            next_action = 0 if last.terminated else self._drawn(last)
        if len(steps) == 1:
            with self._traces.leading():
                ahead = 0 if last.terminated else self._predictor.one(last.next_state)[next_action]
            self._fit_each(steps, [last.reward + self._discount(last) * ahead], time)
        elif self._settings.normalized:
            self._fit_each(steps, self._returns(steps, next_action).tolist(), time)
        else:
            states = np.array([step.state for step in steps])
            actions = np.array([step.action for step in steps])
            self._descent.step(
                states, actions, self._returns(steps, next_action), self._rate.at(time)
            )

    def _fit_each(self, steps: list[Transitions], targets: list[float], time: int) -> None:
        for step, target in zip(steps, targets, strict=False):
            if self._settings.normalized or self.lam:
                self._traces.step(step, target, self._discount(step), time)
            else:
                self._descent.step(step.state[None], step.action, target, self._rate.at(time))

    def _discount(self, step: Transitions) -> float:
        return self.gamma if step.duration is None else self.gamma**step.duration

    def _returns(self, steps: list[Transitions], last_action: int) -> Array:
        n, terminated = len(steps), np.zeros(len(steps), bool)
        terminated[-1], reach = steps[-1].terminated, min(self.n_steps or n, n)
        if self._needs_next_action:
            next_actions = [step.action for step in steps[reach:]]
        else:
            next_actions = [self._drawn(step) for step in steps[reach - 1 : -1]]
        ends = np.array([step.next_state for step in steps[reach - 1 :]])  # Returns stop at these.
        next_values = np.zeros(n)
        with self._traces.leading():
            values = self._predictor.many(ends[:-1] if terminated[-1] else ends)
        chosen = [*next_actions, last_action][: len(values)]
        next_values[reach - 1 :][: len(values)] = values[np.arange(len(values)), chosen]
        rewards, gammas = [step.reward for step in steps], list(map(self._discount, steps))
        return n_step_returns(rewards, next_values, terminated, gamma=gammas, n_steps=reach)

    @property
    def gamma(self) -> float:
        """The discount. It can be reassigned."""
        return self._settings.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._settings.gamma = check.fraction("gamma", value)
        self._horizon = horizon(self.gamma)

    @property
    def alpha(self) -> Schedule | None:
        """The step size: a number, a schedule, or None for the default. It can be reassigned."""
        return self._rate.schedule

    @alpha.setter
    def alpha(self, value: Schedule | None) -> None:
        self._rate.assign(value)
        self._traces.lead.zero_()

    def _adopt_policy(self, since: int) -> None:
        evaluates = self._learns_state_values or self.policy is not None
        self._settings.n_units = _UNITS_IN_EVALUATION if evaluates else _UNITS_IN_CONTROL
        self._rate.restart(since, evaluates)
        self._traces.lead.zero_()

    def _all_held(self) -> list[list[Transitions]]:
        compiled = map(self._pending.get, range(len(self._pending.records)))
        return [*compiled, *self._held[len(self._pending.records) :]]

    def _hold(self, held: list[list[Transitions]]) -> None:
        """Take these steps as those of each env, and give the compiled rule its own."""
        n = self.n_envs if self._has_rule() else 0
        held = held + [[] for _ in range(len(held), self.n_envs)]
        self._pending, self._held = held_steps.Pending(self._spec, n), [[] for _ in held[:n]]
        self._held += held[n:]
        for steps in filter(None, held[:n]):
            self._pending.put(steps[-1])
        self._traces.make_room(len(held))
        self._recompile()

    def _state_dict(self) -> dict[str, Any]:
        episodes = [held_steps.state_dict(steps, self._spec) for steps in self._all_held()]
        state = super()._state_dict() | {"episodes": episodes}
        if self._settings.normalized or self.lam:
            state["traces"] = self._traces.state_dict(len(episodes))
            state["policy_since"] = self._rate.annealing.since
        return state

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        if len(fields["episodes"]) < spec.n_envs:  # This comes before a list is made for each.
            raise ValueError(f"episodes does not have an entry for each of {spec.n_envs} envs")
        return {"layer_norm": False} | super()._saved_arguments(fields, spec)

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        super()._load_learnt(fields, steps)
        saved = enumerate(fields["episodes"])
        episodes = [held_steps.loaded(x, self._spec, env) if x else [] for env, x in saved]
        self._hold(episodes)
        for env, held in enumerate(episodes[: self.n_envs]):
            if held:
                self._last_states.put(env, held[-1].next_state)
        if self._settings.normalized or self.lam:
            self._adopt_policy(check.count("policy_since", fields["policy_since"], most=steps))
            self._traces.load_state_dict(fields.part("traces"), len(episodes))

    def _follow_n_envs(self) -> None:
        super()._follow_n_envs()
        self._hold(self._all_held())


class DeepSarsa(OnPolicy):
    """Action values of `policy`, or else ε-greedy control, by semi-gradient SARSA(λ).

    Each transition moves the weights along δ·z, with δ = r + γ·q(s′, a′) − q(s, a) and the trace
    z ← γλ·z + ∇q(s, a). With `n_steps` above 1, or None for whole returns, the agent learns after
    each episode from n-step targets. a′ is the action taken next or, with `resample_next_action`,
    a fresh draw.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment, which may be a vector env. Without one, give the sizes below and call `act`
        and `observe`.
    hidden : int or sequence of int, optional
        The widths of the hidden layers: by default (64, 64), (512,) in "cnn", or (128,) in
        "small_cnn".
    network : torch.nn.Module or {"mlp", "cnn", "small_cnn"}, optional
        A module is copied, and maps a batch of observations to their values. The default is "cnn"
        for images, "small_cnn" for those under 36 pixels a side, and else "mlp". Add "_chw" or
        "_hwc" to say which axis holds the channels.
    layer_norm : bool, optional
        Whether each hidden layer of a built-in network has LayerNorm before its ReLU. It is the
        default with the "normalized" optimiser.
    alpha : float or schedule, optional
        The step size. With "normalized" it is the share of a typical error that an update removes,
        and by default it falls as the agent learns. Other optimisers default to 0.001.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    lam : float, optional
        The decay of eligibility traces, from 0 to 1. The default is 0.8 for "normalized" updates
        at each step that bootstrap from the behaviour itself, and otherwise 0.
    epsilon : float or schedule, optional
        The probability of a uniformly random action: by default Linear(1, 0.1, 50_000) with the
        "normalized" optimiser, and otherwise 0.1.
    policy : array_like or callable, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. The default is ε-greedy.
    n_steps : int or None, default 1
        The rewards that a target holds before it bootstraps. None takes whole returns.
    per_episode : bool, optional
        Whether to learn only after each episode. It is the default unless `n_steps` is 1.
    resample_next_action : bool, default False
        Whether a′ is a fresh draw from the policy, and not the action taken next.
    optimizer : {"normalized", "sgd", "adam"} or callable, default "normalized"
        "normalized" fits its steps to the sizes of the gradients, and scales the inputs and values
        of a built-in network. "sgd" is the textbook's rule. A callable is a class of `torch.optim`,
        or a `functools.partial` of one.
    max_grad_norm : float, optional
        A longer gradient is scaled down to this norm.
    valid : array_like, callable or str, optional
        The allowed actions: (S, A) flags, a function from an observation to (A,) flags, or the key
        of each step's mask in a Gymnasium env's ``info``.
    obs_shape : int or sequence of int, optional
        The shape of an observation, for an agent without `env`.
    obs_dtype : dtype, optional
        Its dtype; by default float32.
    n_states : int, optional
        In place of `obs_shape`, the number of states, which the network sees as one-hot vectors.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    n_envs : int, optional
        The number of envs; by default 1. An id, an `MDP` or a `CompiledEnv` is copied as often.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    device : str or torch.device, default "auto"
        "cpu", "cuda" or "cuda:1". "auto" takes a GPU if there is one, except for a small MLP.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.DeepSarsa("CartPole-v1", seed=0)
    >>> history = agent.learn(steps=100)
    >>> agent.values([0, 0, 0.1, 0]).shape
    (2,)
    """

    resample_next_action: bool

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        hidden: int | Sequence[int] | None = None,
        network: nn.Module | str | None = None,
        layer_norm: bool | None = None,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        lam: float | None = None,
        epsilon: Schedule | None = None,
        policy: Policy | None = None,
        n_steps: int | None = 1,
        per_episode: bool | None = None,
        resample_next_action: bool = False,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "normalized",
        max_grad_norm: float | None = None,
        valid: ArrayLike | Callable[..., Any] | str | None = None,
        obs_shape: int | Sequence[int] | None = None,
        obs_dtype: DTypeLike | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: torch.device | str = "auto",
        seed: check.Seed = None,
    ) -> None:
        if epsilon is None:
            epsilon = _EPSILON if _is_normalized(optimizer) else 0.1
        self._epsilon = Rate("epsilon", epsilon)
        resamples = check.switch("resample_next_action", resample_next_action)
        vars(self)["resample_next_action"], self._needs_next_action = resamples, not resamples
        where = EnvArguments(env, valid, n_states, n_actions, n_envs, autoreset_mode)
        resolved = resolve_env(where, obs_shape, obs_dtype)
        shared = network, hidden, optimizer, max_grad_norm, policy, device, seed
        rule: Any = {"alpha": alpha, "gamma": gamma, "lam": lam, "per_episode": per_episode}
        super().__init__(resolved, *shared, layer_norm=layer_norm, n_steps=n_steps, **rule)

    def _drawn(self, step: Transitions) -> int:
        state = np.asarray(step.next_state, self._spec.states.dtype)[()]
        return self._explorer.one(state, step.next_valid, self._exploration())

    @property
    def epsilon(self) -> Schedule:
        """The probability of a random action, as a number or a schedule. It can be reassigned."""
        return self._epsilon.schedule

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._epsilon.assign(value)


class DeepTD(OnPolicy):
    """State values of `policy`, by default the uniform one, by semi-gradient TD(λ).

    Each transition moves the weights along δ·z, with δ = r + γ·v(s′) − v(s) and the trace
    z ← γλ·z + ∇v(s). With `n_steps` above 1, or None for Monte Carlo, the agent learns after each
    episode from n-step targets.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment, which may be a vector env. Without one, give the sizes below and call `act`
        and `observe`.
    hidden : int or sequence of int, optional
        The widths of the hidden layers: by default (64, 64), (512,) in "cnn", or (128,) in
        "small_cnn".
    network : torch.nn.Module or {"mlp", "cnn", "small_cnn"}, optional
        A module is copied, and maps a batch of observations to their values. The default is "cnn"
        for images, "small_cnn" for those under 36 pixels a side, and else "mlp". Add "_chw" or
        "_hwc" to say which axis holds the channels.
    layer_norm : bool, optional
        Whether each hidden layer of a built-in network has LayerNorm before its ReLU. It is the
        default with the "normalized" optimiser.
    alpha : float or schedule, optional
        The step size. With "normalized" it is the share of a typical error that an update removes,
        and by default it falls as the agent learns. Other optimisers default to 0.001.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    lam : float, optional
        The decay of eligibility traces, from 0 to 1. The default is 0.8 for "normalized" updates
        at each step that bootstrap from the behaviour itself, and otherwise 0.
    policy : array_like or callable, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. The default is uniform.
    n_steps : int or None, default 1
        The rewards that a target holds before it bootstraps. None takes whole returns.
    per_episode : bool, optional
        Whether to learn only after each episode. It is the default unless `n_steps` is 1.
    optimizer : {"normalized", "sgd", "adam"} or callable, default "normalized"
        "normalized" fits its steps to the sizes of the gradients, and scales the inputs and values
        of a built-in network. "sgd" is the textbook's rule. A callable is a class of `torch.optim`,
        or a `functools.partial` of one.
    max_grad_norm : float, optional
        A longer gradient is scaled down to this norm.
    valid : array_like, callable or str, optional
        The allowed actions: (S, A) flags, a function from an observation to (A,) flags, or the key
        of each step's mask in a Gymnasium env's ``info``.
    obs_shape : int or sequence of int, optional
        The shape of an observation, for an agent without `env`.
    obs_dtype : dtype, optional
        Its dtype; by default float32.
    n_states : int, optional
        In place of `obs_shape`, the number of states, which the network sees as one-hot vectors.
    n_actions : int, optional
        The number of actions, for an agent without `env`; by default 1.
    n_envs : int, optional
        The number of envs; by default 1. An id, an `MDP` or a `CompiledEnv` is copied as often.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    device : str or torch.device, default "auto"
        "cpu", "cuda" or "cuda:1". "auto" takes a GPU if there is one, except for a small MLP.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> walk = fastrl.envs.random_walk()
    >>> agent = fastrl.DeepTD(walk, gamma=1, seed=0)
    >>> history = agent.learn(steps=3000)
    >>> bool(agent.values(1) < agent.values(5))
    True
    """

    _learns_state_values = True
    _epsilon = Rate("epsilon", 1.0)

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        hidden: int | Sequence[int] | None = None,
        network: nn.Module | str | None = None,
        layer_norm: bool | None = None,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        lam: float | None = None,
        policy: Policy | None = None,
        n_steps: int | None = 1,
        per_episode: bool | None = None,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "normalized",
        max_grad_norm: float | None = None,
        valid: ArrayLike | Callable[..., Any] | str | None = None,
        obs_shape: int | Sequence[int] | None = None,
        obs_dtype: DTypeLike | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: torch.device | str = "auto",
        seed: check.Seed = None,
    ) -> None:
        n_actions = default_n_actions(env, n_actions)
        where = EnvArguments(env, valid, n_states, n_actions, n_envs, autoreset_mode)
        resolved = resolve_env(where, obs_shape, obs_dtype)
        shared = network, hidden, optimizer, max_grad_norm, policy, device, seed
        rule: Any = {"alpha": alpha, "gamma": gamma, "lam": lam, "per_episode": per_episode}
        super().__init__(resolved, *shared, layer_norm=layer_norm, n_steps=n_steps, **rule)
