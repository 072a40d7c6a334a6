"""Semi-gradient learners that use each transition once: no replay, and no target network."""

from abc import abstractmethod
from enum import Enum
from typing import Any

import numpy as np
from torch import nn

from .._core.schedules import Schedule
from .._offline.returns import n_step_returns
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from .agent import DeepAgent, fixed, scheduled
from .devices import Staging
from .predicting import rows_at_once
from .rates import Rate
from .steps import Step
from .task import Task
from .training import Fit, Trainer

# What one env's episode may hold. Past that, learning acts as if it had been truncated.
_LONGEST_EPISODE, _MOST_BYTES = 2**16, 2**28
_LARGEST_KEPT = 64  # rows; the room for a longer batch is made anew, which then hardly shows


class Descent:
    """One step of the optimiser on ½·Σ (target − value)², over any number of rows."""

    def __init__(self, trainer: Trainer, n_outputs: int) -> None:
        self._trainer, self._n_outputs, self._most = trainer, n_outputs, rows_at_once(trainer.model)
        self._kept: dict[int, tuple[Staging, Fit, list[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Descent, (self._trainer, self._n_outputs)

    def _room(self, n: int) -> tuple[Staging, Fit, list[Any]]:
        model = self._trainer.model
        obs = (n, *model.observations.shape), model.observations.dtype
        columns = {"obs": obs, "actions": ((n,), np.int64), "targets": ((n,), np.float32)}
        staging = model.device.staging(columns)
        inputs, *others = staging.tensors.values()
        arguments = [inputs, *map(model.device.operand, others)]
        room = staging, Fit(model, n, self._n_outputs, 1, False), arguments
        if n <= max(1, min(_LARGEST_KEPT, self._most // 8)):
            self._kept[n] = room
        return room

    def _differentiate(self, obs: Any, actions: Any, targets: Any) -> Any:
        staging, fit, arguments = self._kept.get(len(obs)) or self._room(len(obs))
        arrays = staging.arrays()
        arrays["obs"][:], arrays["actions"][:] = obs, actions
        with np.errstate(over="ignore"):  # the loss reports it
            arrays["targets"][:] = targets
        staging.send()
        return fit.differentiate(*arguments)

    def _add_up(self, obs: Any, actions: Any, targets: Any) -> Any:
        gradient = self._trainer.model.gradient
        total, loss = gradient.new_zeros(len(gradient)), 0.0
        for start in range(0, len(obs), self._most):
            rows = slice(start, start + self._most)
            loss += self._differentiate(obs[rows], actions[rows], targets[rows])
            total.add_(gradient)
        gradient.copy_(total)
        return loss

    def step(self, obs: Any, actions: Any, targets: Any, rate: float) -> None:
        trainer, n = self._trainer, len(obs)
        with trainer.model.threads(min(n, self._most)):
            loss = (self._differentiate if n <= self._most else self._add_up)(obs, actions, targets)
            trainer.model.rest()
            trainer.prepare(rate)
            trainer.step(loss)


class OnPolicy(DeepAgent):
    _waits = False  # whether a target needs the action that is really taken next

    def _begin(self, alpha: Schedule, gamma: float, n_steps: Any, per_episode: Any) -> None:
        self.alpha, self.gamma = alpha, gamma
        self._n_steps = None if n_steps is None else check.count("n_steps", n_steps, least=1)
        several = self._n_steps != 1
        self._per_episode = (
            several if per_episode is None else check.switch("per_episode", per_episode)
        )
        if several and not self._per_episode:
            raise ValueError(
                f"n_steps is {n_steps}, which learns per episode; per_episode is False"
            )
        self._descent = Descent(self._trainer, self._n_outputs)
        # For each env, the steps of its episode that it has not learnt from yet.
        self._held: list[list[Step]] = [[] for _ in range(self.n_envs)]
        observations = self._task.observations
        n_bytes = int(np.prod(observations.shape)) * observations.dtype.itemsize
        self._most_held = max(1, min(_LONGEST_EPISODE, _MOST_BYTES // n_bytes))

    @abstractmethod
    def _drawn(self, step: Step) -> int:
        """The output whose value follows a step, where no action is taken next."""

    def _learn(self, step: Step) -> None:
        for row in [step] if type(step.env_index) is int else step.rows():
            held = self._held[row.env_index]
            if held and not np.array_equal(held[-1].next_obs, row.obs):  # a reset without a flag
                self._complete(row.env_index)
            elif held and not self._per_episode:
                self._complete(row.env_index, row.action)
            held = self._held[row.env_index]
            obs = held[-1].next_obs if held else np.array(row.obs)
            action = 0 if self._of_states else row.action
            held.append(Step(obs, action, row.reward, np.array(row.next_obs), *row[4:]))
            patient = self._per_episode or self._waits
            if row.terminated or row.truncated or not patient or len(held) >= self._most_held:
                self._complete(row.env_index)
            self._steps += 1

    def _end_episodes(self, envs: list[int]) -> None:
        for env in envs:
            if self._held[env]:
                self._complete(env)

    def _complete(self, env: int, next_action: int | None = None) -> None:
        """Learn from an env's held steps, by targets that are all read before any weight moves."""
        steps, self._held[env] = self._held[env], []
        last, rate = steps[-1], self._rate.at(self._steps)
        if next_action is None:
            next_action = 0 if last.terminated else self._drawn(last)
        if len(steps) > 1:
            obs, actions = np.array([s.obs for s in steps]), np.array([s.action for s in steps])
            return self._descent.step(obs, actions, self._returns(steps, next_action), rate)
        target = last.reward
        if not last.terminated:
            target += self._discount(last) * self._predictor.one(last.next_obs)[next_action]
        self._descent.step(last.obs[None], last.action, target, rate)

    def _discount(self, step: Step) -> float:
        return self._gamma if step.duration is None else self._gamma**step.duration

    def _returns(self, steps: list[Step], last_action: int) -> Array:
        n, terminated = len(steps), np.zeros(len(steps), bool)
        terminated[-1], reach = steps[-1].terminated, min(self._n_steps or n, n)
        if self._waits or self._of_states:
            next_actions = [step.action for step in steps[reach:]]
        else:
            next_actions = [self._drawn(step) for step in steps[reach - 1 : -1]]
        ends = np.array([step.next_obs for step in steps[reach - 1 :]])  # where some return stops
        next_values = np.zeros(n)
        values = self._predictor.many(ends[:-1] if terminated[-1] else ends)
        chosen = [*next_actions, last_action][: len(values)]
        next_values[reach - 1 :][: len(values)] = values[np.arange(len(values)), chosen]
        rewards, gammas = [step.reward for step in steps], list(map(self._discount, steps))
        return n_step_returns(rewards, next_values, terminated, gamma=gammas, n_steps=reach)

    @property
    def gamma(self) -> float:
        return self._gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._gamma = check.fraction("gamma", value)

    alpha: Schedule = scheduled("alpha", "_rate")
    n_steps: int | None = fixed("_n_steps")
    per_episode: bool = fixed("_per_episode")


class DeepSarsa(OnPolicy):
    """Action values of `policy`, or else ε-greedy control, by semi-gradient SARSA.

    With `n_steps=1`, each transition makes w ← w + α·δ·∇q(s, a), δ = r + γ·q(s′, a′) − q(s, a).
    With more, or None for whole returns, each episode makes one step: the sum of these terms, each
    with its n-step target. a′ is the action taken next or, with `resample_next_action`, a fresh
    draw. Without an `env`, pass `obs_shape=` and `n_actions=`, and call `act` and `observe`.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        hidden: Any = None,
        network: nn.Module | str | None = None,
        alpha: Schedule = 1e-3,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        policy: Any = None,
        n_steps: int | None = 1,
        per_episode: bool | None = None,
        resample_next_action: bool = False,
        optimizer: Any = "sgd",
        max_grad_norm: float | None = None,
        valid: Any = None,
        obs_shape: Any = None,
        obs_dtype: Any = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: Any = "auto",
        seed: check.Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self._waits = not check.switch("resample_next_action", resample_next_action)
        super().__init__(
            Task(env, valid, obs_shape, obs_dtype, n_states, n_actions, n_envs, autoreset_mode),
            network=network,
            hidden=hidden,
            optimizer=optimizer,
            max_grad_norm=max_grad_norm,
            policy=policy,
            device=device,
            seed=seed,
        )
        self._begin(alpha, gamma, n_steps, per_episode)

    def _drawn(self, step: Step) -> int:
        return self._chooser.one(step.next_obs[()], step.next_valid, self._exploration())

    @property
    def resample_next_action(self) -> bool:
        return not self._waits

    epsilon: Schedule = scheduled("epsilon", "_epsilon")


class DeepTD(OnPolicy):
    """State values of `policy`, by default the uniform one, by semi-gradient TD.

    With `n_steps=1`, each transition makes w ← w + α·δ·∇v(s), δ = r + γ·v(s′) − v(s). With more,
    or None for Monte Carlo, each episode makes one step: the sum of these terms, each with its
    n-step target. Without an `env`, pass `obs_shape=` and `n_actions=`, and call `observe`.
    """

    _of_states = True
    _epsilon = Rate("epsilon", 1.0)

    def __init__(
        self,
        env: Any = None,
        *,
        hidden: Any = None,
        network: nn.Module | str | None = None,
        alpha: Schedule = 1e-3,
        gamma: float = 0.99,
        policy: Any = None,
        n_steps: int | None = 1,
        per_episode: bool | None = None,
        optimizer: Any = "sgd",
        max_grad_norm: float | None = None,
        valid: Any = None,
        obs_shape: Any = None,
        obs_dtype: Any = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: Any = "auto",
        seed: check.Seed = None,
    ) -> None:
        super().__init__(
            Task(env, valid, obs_shape, obs_dtype, n_states, n_actions, n_envs, autoreset_mode),
            network=network,
            hidden=hidden,
            optimizer=optimizer,
            max_grad_norm=max_grad_norm,
            policy=policy,
            device=device,
            seed=seed,
        )
        self._begin(alpha, gamma, n_steps, per_episode)

    def _drawn(self, step: Step) -> int:
        return 0
