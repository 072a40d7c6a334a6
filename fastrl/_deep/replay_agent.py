"""How DQN runs: it stores each transition, and learns from replay on a timetable."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import nn

from .._core.agent import Agent
from .._core.resolve_env import Resolved
from .._core.transitions import Transitions
from .._io.fields import Fields
from .._replay.buffers import ReplayBuffer
from .._utils import checks as check
from ..kernels.deep import dqn as kernels
from ..kernels.deep.learner import NeuralLearner
from .agent import DeepAgent
from .memory import Memory
from .rates import Rate
from .replaying import Replayer
from .timetable import Timetable

_WORK_PER_CALL = 2**26  # Updates over this many weights times rows take some 10 ms.


class ReplayAgent(DeepAgent):
    """`DQN` builds these parts from its arguments."""

    batch_size: int
    tau: float
    clip_rewards: bool
    _RULE, _HOOKS = kernels.rule, ("train", "update_target")
    _beta: Rate
    _memory: Memory
    _replayer: Replayer
    _timetable: Timetable
    _on_schedule: bool  # Whether `train` was called by the schedule, and not by the user.

    def _evaluated_policy(self) -> None:
        """Whatever it follows, it learns the values of the greedy policy."""

    def _has_rule(self) -> bool:
        return self._replayer.own_targets is None and super()._has_rule()

    def _rule_state(self, learner: NeuralLearner) -> kernels.Dqn:
        self._cache["ring"] = self._memory.buffer._storage.ring  # The rule has only its address.
        return self._replayer.compiled(
            learner,
            timetable=self._timetable.record.array,
            learning_rate=self._rate.record.array,
            beta=self._beta.record.array,
            tau=self.tau,
            clip_rewards=self.clip_rewards,
        )

    def _refresh(self) -> None:
        super()._refresh()
        self._replayer.target.gather()
        ring = self._memory.buffer._storage.ring
        if self._cache.get("ring", ring) is not ring:  # The user has loaded the buffer's state.
            self._recompile()
        self._memory.adopt_others()

    def _update(self, rows: Transitions) -> None:
        if self.clip_rewards:
            rows = rows._replace(reward=np.clip(rows.reward, -1.0, 1.0))
        if rows.single:
            return self._store(rows, 1, rows.terminated or rows.truncated)
        # A batch is split wherever an update is due, so that its rows could as well come singly.
        start, n, ended = 0, len(rows.env_index), rows.terminated | rows.truncated
        while start < n:
            stop = min(n, start + self._timetable.steps_until_due(self.steps, ended[start:]))
            part = rows if stop - start == n else rows.take(slice(start, stop))
            self._store(part, stop - start, int(ended[start:stop].sum()))
            start = stop

    def _store(self, rows: Transitions, n_steps: int, n_episodes: int) -> None:
        self._replayer.update_priorities()
        self._memory.add(rows)
        self._control.steps += n_steps
        if self._timetable.target_is_due(self.steps):
            self.update_target(self.tau)
        self._train_if_due(n_steps, n_episodes)

    def _train_if_due(self, n_steps: int, n_episodes: int) -> None:
        if updates := self._timetable.updates_due(self.steps, n_steps, n_episodes):
            self._on_schedule = True
            try:
                self.train(updates)
            finally:
                self._on_schedule = False

    def _truncate(self, envs: list[int]) -> None:
        for _ in range(self._memory.buffer.end_episode(envs)):
            self._train_if_due(0, 1)

    def train(self, updates: int = 1) -> None:
        """Update the network from the replay buffer now. The target network stays as it is.

        `learn` and `observe` call this for each round of updates, so a subclass can override it.

        Parameters
        ----------
        updates : int, default 1
            The number of gradient steps.
        """
        self._require_at_rest()
        updates, steps = check.count("updates", updates), self.steps
        if not self._on_schedule:  # These two checks would slow every round, and stall a GPU.
            self._trainer.model.require_intact()
        if self._has_rule():
            work = len(self._trainer.model.weights) * self.batch_size
            most = max(1, _WORK_PER_CALL // work)  # Ctrl-C is served between two calls.
            for done in range(0, updates, most):
                self._tell_rule(kernels.TRAIN, min(most, updates - done))
        else:
            self._replayer.train(updates, self._rate.at(steps), self._beta.at(steps))
        if not self._on_schedule:
            self._trainer.check()

    def update_target(self, tau: float = 1.0) -> None:
        """Move the target network towards `network` now.

        `learn` and `observe` call this at each interval, so a subclass can override it.

        Parameters
        ----------
        tau : float, default 1
            The share of the way to move.
        """
        self._require_at_rest()
        self._replayer.target.follow(self._trainer.model, check.fraction("tau", tau))

    @property
    def buffer(self) -> ReplayBuffer:
        """The replay buffer, to read. Sampling it does not change what the agent draws."""
        self._require_at_rest()
        self._replayer.update_priorities()
        return self._memory.buffer

    @property
    def buffer_size(self) -> int:
        """The transitions that the replay buffer can hold."""
        return self._memory.buffer.capacity

    @property
    def n_steps(self) -> int:
        """The rewards that a target holds before it bootstraps."""
        return self._memory.buffer.n_steps

    @property
    def target_network(self) -> nn.Module:
        """The delayed copy of `network` from which targets bootstrap."""
        return self._replayer.target.expose()

    def _state_dict(self) -> dict[str, Any]:
        return super()._state_dict() | self._replayer.state_dict() | self._timetable.state_dict()

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        super()._load_learnt(fields, steps)
        self._replayer.load_state_dict(fields)
        self._follows_episodes = self.n_steps > 1
        self._timetable.load_state_dict(fields, steps)

    def _resolve_again(self, env: Any, valid: Any, to_learn: bool = False) -> Resolved:
        resolved = super()._resolve_again(env, valid, to_learn)
        if to_learn and (n_envs := resolved.spec.n_envs) > self.buffer_size:
            raise ValueError(f"env has {n_envs} envs, but buffer_size is only {self.buffer_size}")
        return resolved

    def _follow_n_envs(self) -> None:
        super()._follow_n_envs()
        self._memory.buffer._storage.set_n_envs(self.n_envs)
        self._timetable.set_n_envs(self.n_envs)


Agent._own_calls |= {ReplayAgent.train, ReplayAgent.update_target}
