"""DQN's replay: a buffer, and beside it the masks and durations of transitions that have them."""

from typing import Any

import numpy as np

from .._replay.batch import Batch
from .._replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from ..kernels.compiler.jit import Array
from .devices import Columns
from .observations import Observations
from .steps import Step


class Memory:
    def __init__(self, buffer: ReplayBuffer, n_actions: int) -> None:
        self.buffer, self._n_actions = buffer, n_actions
        self.prioritized = isinstance(buffer, PrioritizedReplayBuffer)
        # By slot, from their first use on. Zeros are the usual case, and cost no memory.
        self.invalid: Array | None = None  # the actions that are not valid after the transition
        self.extra_duration: Array | None = None  # its duration minus 1

    def add(self, step: Step) -> None:
        """One transition, or a batch."""
        buffer, (*transition, valid, duration, envs) = self.buffer, step
        if type(envs) is not int:
            transition[2] = step.reward.astype(np.float32)  # which the ring reads in place
            buffer.add_from(envs, *transition)
        elif buffer.n_envs == 1:
            buffer.add(*transition)
        else:
            buffer.add_from(envs, *transition)
        if valid is not None and self.invalid is None:
            self.invalid = np.zeros((buffer.capacity, self._n_actions), bool)
        if duration is not None and self.extra_duration is None:
            self.extra_duration = np.zeros(buffer.capacity)
        if self.invalid is None and self.extra_duration is None:
            return
        stop = buffer.indices.stop
        slots = (
            stop - 1 if type(envs) is int else np.arange(stop - len(envs), stop)
        ) % buffer.capacity
        if self.invalid is not None:
            self.invalid[slots] = False if valid is None else ~valid
        if self.extra_duration is not None:
            self.extra_duration[slots] = 0 if duration is None else duration - 1

    def end_episodes(self, envs: list[int]) -> int:
        """Close the open episodes of these envs, and count them."""
        latest = self.buffer._storage._latest  # which only an open episode's end changes
        before = latest.copy()
        self.buffer.end_episode(envs)
        return int((latest != before).sum())

    def columns(self, n: int, observations: Observations) -> Columns:
        """What `sample` fills, for n transitions."""
        obs, number = ((n, *observations.shape), observations.dtype), ((n,), np.float32)
        columns: dict[str, Any] = {
            "obs": obs,
            "actions": ((n,), np.int64),
            "rewards": number,
            "next_obs": obs,
            "terminated": ((n,), bool),
            "discounts": number,
            "indices": ((n,), np.int64),
            "weights": number,
        }
        if self.invalid is not None:
            columns["invalid"] = (n, self._n_actions), bool
        return columns

    def sample(self, arrays: dict[str, Array], beta: float) -> None:
        buffer, columns = self.buffer, [*arrays.values()]
        out = Batch(*columns[: 8 if self.prioritized else 7])
        buffer._sample(len(out.indices), out, beta)
        if self.invalid is None and self.extra_duration is None:
            return
        last = out.indices % buffer.capacity
        steps, rewards = last[:, None], out.rewards[:, None]
        if buffer.n_steps > 1:
            steps, rewards = buffer._storage.ring.windows(last)
            last = steps[np.arange(len(steps)), (steps >= 0).sum(axis=1) - 1]
        if self.invalid is not None:
            self.invalid.take(last, axis=0, out=arrays["invalid"])
        if self.extra_duration is not None:
            assert buffer.gamma is not None
            elapsed = np.where(steps >= 0, self.extra_duration[steps] + 1, 0).cumsum(axis=1)
            discounts = buffer.gamma**elapsed
            out.rewards[:] = rewards[:, 0] + (rewards[:, 1:] * discounts[:, :-1]).sum(axis=1)
            out.discounts[:] = discounts[:, -1] * ~out.terminated

    def __getstate__(self) -> dict[str, Any]:
        written = slice(self.buffer.indices.stop)
        extras = {"invalid": self.invalid, "extra_duration": self.extra_duration}
        return vars(self) | {name: a[written] for name, a in extras.items() if a is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in ("invalid", "extra_duration"):
            if (written := state[name]) is not None:
                whole = np.zeros((self.buffer.capacity, *written.shape[1:]), written.dtype)
                whole[: len(written)] = written
                setattr(self, name, whole)
