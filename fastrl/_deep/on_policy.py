"""Semi-gradient learners that use each transition once: no replay, and no target network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import nn

from .._core.agent import Policy
from .._core.env_spec import EnvSpec
from .._core.horizon import horizon
from .._core.resolve_env import Env, EnvArguments
from .._core.schedules import Schedule
from .._core.transitions import Transitions
from .._io.fields import Fields
from .._offline.returns import n_step_returns
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.credit.monte_carlo import NEGLIGIBLE
from . import held_steps
from .agent import DeepAgent
from .on_policy_update import Descent
from .rates import Rate
from .resolve_env import resolve_env

# What one env's episode may hold. Past that, learning acts as if it had been truncated.
_LONGEST_EPISODE, _MOST_BYTES = 2**16, 2**28


class OnPolicy(DeepAgent):
    _SETTINGS = (
        *("alpha", "gamma", "epsilon", "n_steps", "per_episode"),
        *("resample_next_action", "max_grad_norm"),
    )
    _read_only = DeepAgent._read_only | {*_SETTINGS}
    _needs_next_action: bool = False  # Whether a target needs the action that is taken next.
    _gamma: float
    _horizon: int
    _descent: Descent
    # For each env, the steps that it has not learnt from yet. An agent that was loaded with fewer
    # envs keeps the entries of the others until an episode is next ended.
    _held: list[list[Transitions]]
    _most_held: int
    n_steps: int | None
    per_episode: bool

    def _begin(self, alpha: Schedule, gamma: float, n_steps: Any, per_episode: Any) -> None:
        self._rate, self.gamma = Rate("alpha", alpha), gamma
        n_steps = None if n_steps is None else check.count("n_steps", n_steps, least=1)
        several = n_steps != 1
        per_episode = several if per_episode is None else check.switch("per_episode", per_episode)
        if several and not per_episode:
            raise ValueError(
                f"n_steps is {n_steps}, which learns per episode; per_episode is False"
            )
        vars(self).update(n_steps=n_steps, per_episode=per_episode)
        self._follows_episodes = per_episode or self._needs_next_action
        self._descent, self._held = Descent(self._trainer), [[] for _ in range(self.n_envs)]
        n_bytes = int(np.prod(self._spec.states.shape)) * self._spec.states.dtype.itemsize
        self._most_held = max(1, min(_LONGEST_EPISODE, _MOST_BYTES // n_bytes))

    def _drawn(self, step: Transitions) -> int:
        """The output to bootstrap from after a step, where no action is taken next."""
        return 0

    def _update(self, rows: Transitions) -> None:
        dtype = self._spec.states.dtype
        for row in rows.split():
            env = row.env_index
            if self._held[env] and not self.per_episode:
                self._complete(env, row.action)
            held = self._held[env]
            state = held[-1].next_state if held else np.array(row.state, dtype)
            action = 0 if self._learns_state_values else row.action
            next_state = np.array(row.next_state, dtype)
            held.append(Transitions(state, action, row.reward, next_state, *row[4:]))
            ended = row.terminated or row.truncated
            if ended or not self._follows_episodes or len(held) >= self._most_held:
                self._complete(env)
            elif len(held) % self._horizon == 0 and len(held) > self._horizon:
                self._learn_complete_returns(held)
            self._control.steps += 1

    def _learn_complete_returns(self, held: list[Transitions]) -> None:
        """Learn from the oldest steps, whose returns no later reward can change.

        Each makes its own update, since the sum of thousands of them would diverge.
        """
        remaining = np.cumprod([self._discount(step) for step in reversed(held)])
        n, rate = int((remaining < NEGLIGIBLE).sum()), self._rate.at(self._control.steps)
        if self.n_steps is not None:
            n = max(n, len(held) - self.n_steps)
        steps, targets = held[:n], self._returns(held, 0)  # None of these reads the last action.
        del held[:n]
        for step, target in zip(steps, targets, strict=False):
            self._descent.step(step.state[None], step.action, target, rate)

    def _truncate(self, envs: list[int]) -> None:
        for env in [*envs, *range(self.n_envs, len(self._held))]:
            if self._held[env]:
                self._complete(env)
        del self._held[self.n_envs :]

    def _complete(self, env: int, next_action: int | None = None) -> None:
        """Learn from an env's held steps, by targets that are all read before any weight moves."""
        steps, self._held[env] = self._held[env], []
        last, rate = steps[-1], self._rate.at(self._control.steps)
        if next_action is None:
            next_action = 0 if last.terminated else self._drawn(last)
        if len(steps) > 1:
            states = np.array([step.state for step in steps])
            actions = np.array([step.action for step in steps])
            return self._descent.step(states, actions, self._returns(steps, next_action), rate)
        next_value = 0.0 if last.terminated else self._predictor.one(last.next_state)[next_action]
        target = last.reward + self._discount(last) * next_value
        self._descent.step(last.state[None], last.action, target, rate)

    def _discount(self, step: Transitions) -> float:
        return self._gamma if step.duration is None else self._gamma**step.duration

    def _returns(self, steps: list[Transitions], last_action: int) -> Array:
        n, terminated = len(steps), np.zeros(len(steps), bool)
        terminated[-1], reach = steps[-1].terminated, min(self.n_steps or n, n)
        if self._needs_next_action:
            next_actions = [step.action for step in steps[reach:]]
        else:
            next_actions = [self._drawn(step) for step in steps[reach - 1 : -1]]
        ends = np.array([step.next_state for step in steps[reach - 1 :]])  # Returns stop at these.
        next_values = np.zeros(n)
        values = self._predictor.many(ends[:-1] if terminated[-1] else ends)
        chosen = [*next_actions, last_action][: len(values)]
        next_values[reach - 1 :][: len(values)] = values[np.arange(len(values)), chosen]
        rewards, gammas = [step.reward for step in steps], list(map(self._discount, steps))
        return n_step_returns(rewards, next_values, terminated, gamma=gammas, n_steps=reach)

    @property
    def gamma(self) -> float:
        """The discount. It can be reassigned."""
        return self._gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._gamma = check.fraction("gamma", value)
        self._horizon = horizon(self._gamma)

    @property
    def alpha(self) -> Schedule:
        """The optimiser's learning rate, as a number or a schedule. It can be reassigned."""
        return self._rate.schedule

    @alpha.setter
    def alpha(self, value: Schedule) -> None:
        self._rate.assign(value)

    def _state_dict(self) -> dict[str, Any]:
        episodes = [held_steps.state_dict(steps, self._spec) for steps in self._held]
        return super()._state_dict() | {"episodes": episodes}

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        if len(fields["episodes"]) < spec.n_envs:  # This comes before a list is made for each.
            raise ValueError(f"episodes does not have an entry for each of {spec.n_envs} envs")
        return super()._saved_arguments(fields, spec)

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        super()._load_learnt(fields, steps)
        saved = enumerate(fields["episodes"])
        self._held = [held_steps.loaded(x, self._spec, env) if x else [] for env, x in saved]
        for env, held in enumerate(self._held[: self.n_envs]):
            if held:
                self._last_states.put(env, held[-1].next_state)

    def _follow_n_envs(self) -> None:
        super()._follow_n_envs()
        self._held += [[] for _ in range(len(self._held), self.n_envs)]


class DeepSarsa(OnPolicy):
    """Action values of `policy`, or else ε-greedy control, by semi-gradient SARSA.

    With `n_steps=1`, each transition makes w ← w + α·δ·∇q(s, a), δ = r + γ·q(s′, a′) − q(s, a).
    With more, or None for whole returns, each episode makes one step: the sum of these terms, each
    with its n-step target. a′ is the action taken next or, with `resample_next_action`, a fresh
    draw.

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
    layer_norm : bool, default False
        Whether each hidden layer of a built-in network has LayerNorm before its ReLU.
    alpha : float or schedule, default 0.001
        The optimiser's learning rate.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    epsilon : float or schedule, default 0.1
        The probability of a uniformly random action.
    policy : array_like or callable, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. The default is ε-greedy.
    n_steps : int or None, default 1
        The rewards that a target holds before it bootstraps. None takes whole returns.
    per_episode : bool, optional
        Whether to make one update for each episode. It is the default unless `n_steps` is 1.
    resample_next_action : bool, default False
        Whether a′ is a fresh draw from the policy, and not the action taken next.
    optimizer : {"adam", "sgd"} or callable, default "sgd"
        Or a class of `torch.optim`, or a `functools.partial` of one.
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
    >>> agent = fastrl.DeepSarsa("CartPole-v1", optimizer="adam", seed=0)
    >>> history = agent.learn(steps=100)
    >>> agent.values([0, 0, 0.1, 0]).shape
    (2,)
    """

    resample_next_action: bool

    def __init__(
        self,
        env: Env | None = None,
        *,
        hidden: int | Sequence[int] | None = None,
        network: nn.Module | str | None = None,
        layer_norm: bool = False,
        alpha: Schedule = 1e-3,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        policy: Policy | None = None,
        n_steps: int | None = 1,
        per_episode: bool | None = None,
        resample_next_action: bool = False,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "sgd",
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
        self._epsilon = Rate("epsilon", epsilon)
        resamples = check.switch("resample_next_action", resample_next_action)
        vars(self)["resample_next_action"], self._needs_next_action = resamples, not resamples
        where = EnvArguments(env, valid, n_states, n_actions, n_envs, autoreset_mode)
        resolved = resolve_env(where, obs_shape, obs_dtype)
        shared = network, hidden, optimizer, max_grad_norm, policy, device, seed
        super().__init__(resolved, *shared, layer_norm=layer_norm)
        self._begin(alpha, gamma, n_steps, per_episode)

    def _drawn(self, step: Transitions) -> int:
        return self._explorer.one(step.next_state[()], step.next_valid, self._exploration())

    @property
    def epsilon(self) -> Schedule:
        """The probability of a random action, as a number or a schedule. It can be reassigned."""
        return self._epsilon.schedule

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._epsilon.assign(value)


class DeepTD(OnPolicy):
    """State values of `policy`, by default the uniform one, by semi-gradient TD.

    With `n_steps=1`, each transition makes w ← w + α·δ·∇v(s), δ = r + γ·v(s′) − v(s). With more,
    or None for Monte Carlo, each episode makes one step: the sum of these terms, each with its
    n-step target.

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
    layer_norm : bool, default False
        Whether each hidden layer of a built-in network has LayerNorm before its ReLU.
    alpha : float or schedule, default 0.001
        The optimiser's learning rate.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    policy : array_like or callable, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. The default is uniform.
    n_steps : int or None, default 1
        The rewards that a target holds before it bootstraps. None takes whole returns.
    per_episode : bool, optional
        Whether to make one update for each episode. It is the default unless `n_steps` is 1.
    optimizer : {"adam", "sgd"} or callable, default "sgd"
        Or a class of `torch.optim`, or a `functools.partial` of one.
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
    >>> walk = fastrl.envs.random_walk()
    >>> agent = fastrl.DeepTD(walk, hidden=(), alpha=0.02, gamma=1, seed=0)
    >>> history = agent.learn(steps=3000)
    >>> bool(agent.values(1) < agent.values(5))
    True
    """

    _learns_state_values = True
    _epsilon = Rate("epsilon", 1.0)

    def __init__(
        self,
        env: Env | None = None,
        *,
        hidden: int | Sequence[int] | None = None,
        network: nn.Module | str | None = None,
        layer_norm: bool = False,
        alpha: Schedule = 1e-3,
        gamma: float = 0.99,
        policy: Policy | None = None,
        n_steps: int | None = 1,
        per_episode: bool | None = None,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "sgd",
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
        where = EnvArguments(env, valid, n_states, n_actions, n_envs, autoreset_mode)
        resolved = resolve_env(where, obs_shape, obs_dtype)
        shared = network, hidden, optimizer, max_grad_norm, policy, device, seed
        super().__init__(resolved, *shared, layer_norm=layer_norm)
        self._begin(alpha, gamma, n_steps, per_episode)
