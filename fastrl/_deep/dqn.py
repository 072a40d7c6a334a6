"""Deep Q-learning from replay."""

from enum import Enum
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from torch import nn

from .._core.schedules import Linear, Schedule
from .._replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from .._replay.memory import CapacityError
from .._utils import checks as check
from . import atari
from .agent import DeepAgent, fixed, scheduled
from .memory import Memory
from .replaying import Replayer
from .steps import Step
from .task import Task

_LEARNING_RATE = Linear(2e-3, 1e-4, 100_000)
_EPSILON = Linear(1.0, 0.1, 20_000)
_BETA = Linear(0.4, 1.0, 100_000)
_LARGEST_BATCH, _LONGEST_ROUND = 2**16, 2**20


class Timetable(NamedTuple):
    learning_starts: int
    train_freq: int
    by_episodes: bool  # whether `train_freq` counts episodes rather than steps
    gradient_steps: int
    target_update_interval: int
    tau: float


class DQN(DeepAgent):
    """Q-learning with a network, replay and a target network (Mnih et al. 2015).

    Each update moves Q(s, a) towards r + γ·max Q_target(s′, ·) on a batch from replay, or towards
    that return over `n_steps` steps of the behaviour. The arguments from `learning_rate` to
    `max_grad_norm` have Stable-Baselines3's meanings.
    Without an `env`, pass `obs_shape=` and `n_actions=`, and call `act` and `observe`.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        hidden: Any = None,
        network: nn.Module | str | None = None,
        gamma: float = 0.99,
        epsilon: Schedule = _EPSILON,
        learning_rate: Schedule = _LEARNING_RATE,
        batch_size: int = 64,
        buffer_size: int = 50_000,
        learning_starts: int = 1000,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        target_update_interval: int = 200,
        tau: float = 1.0,
        max_grad_norm: float | None = None,
        loss: str = "squared",
        optimizer: Any = "adam",
        double: bool = False,
        dueling: bool = False,
        n_steps: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        beta: Schedule = _BETA,
        clip_rewards: bool = False,
        frame_stack: int | None = None,
        policy: Any = None,
        valid: Any = None,
        obs_shape: Any = None,
        obs_dtype: Any = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: Any = "auto",
        cuda_graph: bool = False,
        seed: check.Seed = None,
    ) -> None:
        self.epsilon, self.learning_rate, self.beta = epsilon, learning_rate, beta
        self._timetable = Timetable(
            check.count("learning_starts", learning_starts),
            *_frequency(train_freq),
            check.count("gradient_steps", gradient_steps, -1, _LONGEST_ROUND),
            check.count("target_update_interval", target_update_interval, least=1),
            check.fraction("tau", tau),
        )
        self._clip_rewards = check.switch("clip_rewards", clip_rewards)
        self._dueling = check.switch("dueling", dueling)
        batch_size = check.count("batch_size", batch_size, 1, _LARGEST_BATCH)
        huber = check.choice("loss", loss, ("huber", "squared")) == "huber"
        task = Task(env, valid, obs_shape, obs_dtype, n_states, n_actions, n_envs, autoreset_mode)
        super().__init__(
            task,
            network=network,
            hidden=hidden,
            dueling=self._dueling,
            optimizer=optimizer,
            max_grad_norm=max_grad_norm,
            policy=policy,
            device=device,
            cuda_graph=check.switch("cuda_graph", cuda_graph),
            seed=seed,
        )
        if frame_stack is None:
            frame_stack = task.frame_stack()
        options: dict[str, Any] = {
            "n_envs": task.n_envs,
            "n_steps": n_steps,
            "gamma": check.fraction("gamma", gamma),
            "frame_stack": frame_stack,
            "autoreset_mode": "Disabled",
            "seed": self._replay_seed,
        }
        kind = ReplayBuffer
        if check.switch("prioritized", prioritized):
            kind, options["priority_exponent"] = PrioritizedReplayBuffer, priority_exponent
        capacity = check.count("buffer_size", buffer_size, least=task.n_envs)
        try:
            buffer = kind(capacity, task.observations.shape, task.observations.dtype, **options)
        except CapacityError as error:
            raise CapacityError(str(error).replace("capacity", "buffer_size", 1)) from None
        self._memory = Memory(buffer, task.n_actions)
        rule = batch_size, task.n_actions, huber, check.switch("double", double)
        self._replayer = Replayer(self._trainer, self._memory, *rule)
        self._uncounted_steps = self._uncounted_episodes = 0  # since training was last due

    @classmethod
    def atari(cls, game: str, *, n_envs: int = 1, **options: Any) -> Self:
        """An agent for a game of `ale-py`, such as "ALE/Pong-v5", with the usual settings.

        It sees stacks of four grey 84 × 84 frames, and learns from clipped rewards. `history` and
        `evaluate` give the scores of whole games. `options` go to the constructor.
        """
        agent = cls(atari.make(game, n_envs), **atari.SETTINGS | options)
        agent._task.remake = partial(atari.make, game)
        return agent

    def _exploration(self) -> float:
        steps = self._steps
        return 1.0 if steps < self._timetable.learning_starts else self._epsilon.at(steps)

    def _evaluated(self) -> None:
        """Whatever it follows, it learns the values of the greedy policy."""

    def _learn(self, step: Step) -> None:
        if self._clip_rewards:
            step = step._replace(reward=np.clip(step.reward, -1.0, 1.0))
        if type(step.env_index) is int:
            return self._store(step, 1, step.terminated or step.truncated)
        # A batch is cut wherever something is due, so that its rows could as well come singly.
        start, n, ended = 0, len(step.env_index), step.terminated | step.truncated
        while start < n:
            stop = min(n, start + self._steps_until_due(ended[start:]))
            part = step if stop - start == n else step.part(slice(start, stop))
            self._store(part, stop - start, int(ended[start:stop].sum()))
            start = stop

    def _target_period(self) -> int:
        """`target_update_interval` counts transitions, rounded down to whole steps of all envs."""
        n_envs = self._task.n_envs
        return max(self._timetable.target_update_interval // n_envs, 1) * n_envs

    def _steps_until_due(self, ended: Any) -> int:
        table, period = self._timetable, self._target_period()
        if table.by_episodes:
            ends = np.flatnonzero(ended)[table.train_freq - self._uncounted_episodes - 1 :]
            until_training = int(ends[0]) + 1 if len(ends) else len(ended)
        else:
            until_training = table.train_freq * self._task.n_envs - self._uncounted_steps
        return min(until_training, period - self._steps % period)

    def _store(self, step: Step, n_steps: int, n_episodes: int) -> None:
        table, replayer = self._timetable, self._replayer
        replayer.settle()
        self._memory.add(step)
        self._steps = steps = self._steps + n_steps
        self._uncounted_steps += n_steps
        if steps % self._target_period() == 0:
            replayer.target.follow(self._trainer.model, table.tau)
        self._train_if_due(n_episodes)

    def _train_if_due(self, n_episodes: int) -> None:
        table, steps = self._timetable, self._steps
        if table.by_episodes:
            self._uncounted_episodes += n_episodes
            if self._uncounted_episodes < table.train_freq:
                return
        elif self._uncounted_steps < table.train_freq * self._task.n_envs:
            return
        updates = self._uncounted_steps if table.gradient_steps < 0 else table.gradient_steps
        self._uncounted_steps = self._uncounted_episodes = 0
        if steps > table.learning_starts:
            self._replayer.train(updates, self._rate.at(steps), self._beta.at(steps))

    def _end_episodes(self, envs: list[int]) -> None:
        self._train_if_due(self._memory.end_episodes(envs))

    def train(self, updates: int = 1) -> None:
        """Make this many updates from the replay buffer now. The target network stays as it is."""
        self._require_at_rest()
        updates, steps = check.count("updates", updates), self._steps
        self._trainer.model.require_intact()
        self._replayer.train(updates, self._rate.at(steps), self._beta.at(steps))
        self._trainer.check()

    def update_target(self, tau: float = 1.0) -> None:
        """Move the target network this share of the way to `network` now."""
        self._require_at_rest()
        self._replayer.target.follow(self._trainer.model, check.fraction("tau", tau))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        self._replayer.settle()
        return state

    @property
    def buffer(self) -> ReplayBuffer:
        """The replay buffer, to read. Transitions enter through `observe`."""
        self._require_at_rest()
        self._replayer.settle()
        return self._memory.buffer

    @property
    def target_network(self) -> nn.Module:
        return self._replayer.target.module

    @property
    def gamma(self) -> float:
        return self._memory.buffer.gamma or 0.0

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._memory.buffer.gamma = value

    @property
    def train_freq(self) -> int | tuple[int, str]:
        table = self._timetable
        return (table.train_freq, "episode") if table.by_episodes else table.train_freq

    _beta: Any
    epsilon: Schedule = scheduled("epsilon", "_epsilon")
    learning_rate: Schedule = scheduled("learning_rate", "_rate")
    beta: Schedule = scheduled("beta", "_beta")
    batch_size: int = fixed("_replayer.batch_size")
    buffer_size: int = fixed("_memory.buffer.capacity")
    learning_starts: int = fixed("_timetable.learning_starts")
    gradient_steps: int = fixed("_timetable.gradient_steps")
    target_update_interval: int = fixed("_timetable.target_update_interval")
    tau: float = fixed("_timetable.tau")
    double: bool = fixed("_replayer.double")
    dueling: bool = fixed("_dueling")
    n_steps: int = fixed("_memory.buffer.n_steps")
    prioritized: bool = fixed("_memory.prioritized")
    clip_rewards: bool = fixed("_clip_rewards")
    cuda_graph: bool = fixed("_trainer.graphed")


def _frequency(train_freq: Any) -> tuple[int, bool]:
    pair = isinstance(train_freq, tuple | list) and len(train_freq) == 2
    count, unit = train_freq if pair else (train_freq, "step")
    unit = check.choice("train_freq[1]", unit, ("step", "episode"))
    return check.count("train_freq", count, least=1), unit == "episode"
