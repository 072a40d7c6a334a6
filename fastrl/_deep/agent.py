"""What the deep learners share: a network, acting on its values, and the per-step calls."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import nn

from .._core.agent import BaseAgent, Runner
from .._core.schedules import Schedule
from .._td.per_step import UNMASKED_TARGETS
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from . import devices, networks, optimizers
from . import steps as checked_steps
from .dense import FlatMlp
from .exploration import Chooser, Follower, checked_policy
from .model import FlatNetwork
from .predicting import Predictor
from .rates import Rate
from .resets import Resets
from .steps import Step
from .task import Task
from .training import Trainer

# Assigning one of these would look as if it changed the learning.
_MISLEADING = frozenset(
    {"alpha", "learning_rate", "epsilon", "hidden", "valid", "priority_exponent", "q", "v"}
    | {"frame_stack", "env", "lr_schedule", "replay_buffer"}
    | {f"exploration_{name}" for name in ("rate", "fraction", "initial_eps", "final_eps")}
)


def fixed(path: str) -> Any:
    """A setting that can be read but not assigned."""
    return property(attrgetter(path))


def scheduled(name: str, slot: str) -> Any:
    """A number or a schedule that can be reassigned."""

    def assign(agent: Any, value: Schedule) -> None:
        setattr(agent, slot, Rate(name, value))

    return property(attrgetter(f"{slot}.schedule"), assign)


class DeepAgent(BaseAgent):
    _rate: Rate
    _epsilon: Rate
    _of_states = False  # whether the network has one output rather than one per action
    _bare: bool | None = None  # whether episodes have gone on only without next_valid

    def __init__(
        self,
        task: Task,
        *,
        network: nn.Module | str | None,
        hidden: Any,
        optimizer: Any,
        max_grad_norm: float | None,
        policy: Any,
        device: Any,
        seed: check.Seed,
        dueling: bool = False,
        cuda_graph: bool = False,
    ) -> None:
        self._task, self._steps, self._resets = task, 0, Resets(task.autoreset_mode)
        self._adopted = isinstance(network, nn.Module)  # which no file can rebuild
        self._n_outputs = 1 if self._of_states else task.n_actions
        optimizer, place = optimizers.checked(optimizer), devices.resolve(device)
        if max_grad_norm is not None and check.number("max_grad_norm", max_grad_norm) == np.inf:
            max_grad_norm = None
        most = None if max_grad_norm is None else check.positive("max_grad_norm", max_grad_norm)
        own_seed, env_seed, evaluation_seed, network_seed, self._replay_seed = check.seeds(seed, 5)
        with torch.inference_mode(False):
            model = self._new_model(network, hidden, dueling, optimizer, place, network_seed)
        if cuda_graph and not (isinstance(optimizer, str) and model.noise is None):
            raise ValueError(
                "cuda_graph needs optimizer='adam' or 'sgd', and a network without random layers"
            )
        self._trainer = Trainer(model, optimizer, most, cuda_graph)
        self._predictor = Predictor(model, self._n_outputs)
        self._chooser = Chooser(task, self._predictor, checked_policy(task, policy), own_seed)
        super().__init__(task.runner, env_seed, evaluation_seed)

    def _new_model(
        self,
        network: Any,
        hidden: Any,
        dueling: bool,
        optimizer: Any,
        device: devices.Device,
        seed: int,
    ) -> FlatNetwork:
        observations = self._task.observations
        if isinstance(network, nn.Module):
            if hidden is not None or dueling:
                name = "dueling" if dueling else "hidden"
                raise ValueError(f"{name} shapes the built-in networks; network is your own module")
            module, draws = networks.adopt(network, observations, self._n_outputs, device, seed)
            return FlatNetwork(
                module, observations, self._n_outputs, device, seed if draws else None
            )
        module = networks.build(network, hidden, observations, self._n_outputs, dueling, seed)
        # Other optimisers may not expect the strides of a DenseModel's parameters.
        if isinstance(module, networks.Mlp) and isinstance(optimizer, str):
            return FlatMlp(module, observations, self._n_outputs, device, None)
        return FlatNetwork(module, observations, self._n_outputs, device, None)

    def act(
        self, obs: Any, *, greedy: bool = False, valid: Any = None, env_index: Any = None
    ) -> Any:
        """An action for one observation, or (n,) actions for a batch with a leading axis.

        `valid` is (A,) or (n, A) flags. `greedy` takes the first of the best actions, and leaves
        the agent as it was.
        """
        self._require_at_rest()
        task = self._task
        if env_index is None:
            batched = task.observations.count(obs)
        else:
            envs = task.streams(env_index, obs)
            batched = None if type(envs) is int else len(envs)
        if greedy is False or not check.switch("greedy", greedy):
            if valid is not None and self._bare and not self._of_states:
                self._bare = False
                warnings.warn(UNMASKED_TARGETS, RuntimeWarning, 2)
            return self._chooser.act(obs, valid, batched, self._exploration())
        if self._of_states:
            raise TypeError("state values give no greedy action; learn action values")
        return self._chooser.act(obs, valid, batched, None)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        next_valid: Any = None,
        duration: Any = 1.0,
        env_index: Any = None,
    ) -> None:
        """Learn from one transition, or from a batch with a leading axis, row after row.

        `env_index` says which env each is from. A batch without it is a step of a whole vector
        env, whose `autoreset_mode` says if some rows only reset an env; those are dropped.
        The discount is gamma ** duration. `next_obs` is ignored at termination, and may be None.
        """
        self._require_at_rest()
        task, resets = self._task, self._resets
        envs = task.streams(env_index, obs)
        given = obs, action, reward, next_obs, terminated, truncated, next_valid, duration
        whole = env_index is None and type(envs) is not int
        if type(envs) is int:
            step = checked_steps.one(task, *given, envs)
        else:
            step = checked_steps.many(task, *given, envs, whole and resets.mode is None)
        if next_valid is not None:
            self._bare = False
        elif self._bare is None and not np.all(step.terminated):
            self._bare = True
        if not whole:
            resets.finals.clear()
        self._learn(resets.sifted(step) if whole else step)

    def end_episode(self, env_index: Any = None) -> None:
        """End the episode of these envs, or of all, as if its last step had been truncated.

        Call it after resetting a vector env yourself: no reset step is then awaited.
        """
        self._require_at_rest()
        n_envs = self._task.n_envs
        envs = (
            np.arange(n_envs)
            if env_index is None
            else check.indices("env_index", env_index, n_envs)
        )
        for env in (ended := envs.ravel().tolist()):
            self._resets.finals.pop(env, None)
        self._end_episodes(ended)

    def values(self, obs: Any) -> Array:
        """The network's float32 values: (A,) for one observation, and (n, A) for a batch.

        State values have no axis of actions.
        """
        self._require_at_rest()
        observations = self._task.observations
        if (n := observations.count(obs)) is None:
            values = np.array(self._predictor.one(observations.one("obs", obs)), np.float32)
        else:
            values = self._predictor.many(observations.many("obs", obs, n))
        return values[..., 0][()] if self._of_states else values

    def _env_to_evaluate(self, env: Any) -> AbstractContextManager[Any]:
        """An agent that made its own env makes another, since emulators cannot be copied."""
        return (
            nullcontext(env)
            if env is not None or self._task.remake is None
            else self._task.remake()
        )

    def greedy_policy(self) -> Array:
        """The best valid action in each state, (S,), for a Discrete observation space."""
        self._require_at_rest()
        task = self._task
        if self._of_states:
            raise TypeError("state values give no greedy action; learn action values")
        values = self._predictor.many(task.all_states())
        return np.where(task.valid_by_state(), values, -np.inf).argmax(axis=1)

    @abstractmethod
    def _learn(self, step: Step) -> None: ...

    @abstractmethod
    def _end_episodes(self, envs: list[int]) -> None: ...

    def _exploration(self) -> float:
        return self._epsilon.at(self._steps)

    def _evaluator(self, env: Any) -> Runner:
        return self._task.evaluator(env)

    def _longest_evaluation(self) -> int:
        return max(super()._longest_evaluation(), getattr(self._task.observations, "n_states", 0))

    def _evaluated(self) -> Any:
        """The policy whose values the agent learns, or None for its default."""
        return self.policy

    def _follower(self, runner: Runner, policy: Any, seed: int) -> Follower:
        policy = self._evaluated() if policy is None else checked_policy(self._task, policy)
        greedy = policy is None and not self._of_states
        return Follower(Chooser(self._task, self._predictor, policy, seed), None if greedy else 1.0)

    def _run(
        self,
        runner: Runner,
        steps: int,
        episodes: int,
        progress: bool | None,
        report: Callable[[], bool],
    ) -> None:
        def checked_report() -> bool:
            self._trainer.check()
            carry_on = report()
            self._trainer.model.require_intact()
            return carry_on

        self._trainer.model.require_intact()
        super()._run(runner, steps, episodes, progress, checked_report)

    @property
    def network(self) -> nn.Module:
        """The module that is being trained. Change its parameters only in place."""
        self._trainer.model.require_intact()
        return self._trainer.model.module.eval()

    @property
    def policy(self) -> Any:
        """The policy that the agent follows, or None for its default. It can be reassigned."""
        return self._chooser.policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        self._chooser.policy = checked_policy(self._task, policy)

    @property
    def steps(self) -> int:
        """The transitions that it has observed, over all envs."""
        return self._steps

    @property
    def updates(self) -> int:
        """The steps that its optimiser has taken."""
        return self._trainer.updates

    @property
    def loss(self) -> float:
        """That of the latest update, and NaN before the first."""
        return self._trainer.loss

    @property
    def device(self) -> torch.device:
        return self._trainer.model.device.place

    n_actions: int = fixed("_task.n_actions")
    n_envs: int = fixed("_task.n_envs")
    autoreset_mode: str | None = fixed("_task.autoreset_mode")
    optimizer: Any = fixed("_trainer.choice")
    max_grad_norm: float | None = fixed("_trainer.max_grad_norm")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MISLEADING and not hasattr(type(self), name):
            raise AttributeError(f"{name} cannot be assigned to this {type(self).__name__}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        size = f"{self._task.observations}, {self.n_actions:,} actions"
        work = f"{self.steps:,} steps, {self.updates:,} updates"
        return f"{type(self).__name__}({size}, {work}, on {self.device})"
