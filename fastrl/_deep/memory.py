"""DQN's replay: a buffer, and beside it the masks and durations of transitions that have them."""

from typing import Any

import numpy as np

from .._core.transitions import Transitions
from .._io.fields import Fields
from .._replay.batch import Batch
from .._replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from .devices import Columns
from .observations import Observations


class Memory:
    def __init__(self, buffer: ReplayBuffer, n_actions: int) -> None:
        self._n_actions = n_actions
        self._own(buffer)
        self.prioritized = isinstance(buffer, PrioritizedReplayBuffer)
        # These two go by slot, and are made at their first use. Zeros cost no memory.
        self.invalid: Array | None = None  # The actions not allowed in the next state.
        self.extra_duration: Array | None = None  # The duration minus 1.

    def _own(self, buffer: ReplayBuffer) -> None:
        """From now on, what the user samples from `buffer` does not change the learner's draws."""
        self.buffer, buffer._readers_rng = buffer, buffer._storage.another_generator()
        self._n_known = buffer.indices.stop

    def _adopt_others(self) -> None:
        """Check what the user added to the buffer directly. It has no masks or durations."""
        storage = self.buffer._storage
        oldest, stop = storage.ring.span()
        if stop != self._n_known:
            slots = np.arange(max(oldest, self._n_known), stop) % self.buffer.capacity
            actions = storage.records["action"][slots].view(np.int64)[:, 0]
            check.indices("buffer's new actions", actions, self._n_actions)  # Kernels trust them.
            for column in self.invalid, self.extra_duration:
                if column is not None:
                    column[slots] = 0
            self._n_known = stop

    def add(self, step: Transitions) -> None:
        """One transition, or a batch."""
        self._adopt_others()
        buffer, valid, duration, envs = self.buffer, step.next_valid, step.duration, step.env_index
        if type(envs) is not int:  # The ring reads float32 rewards in place.
            buffer.add_from(envs, *step._replace(reward=step.reward.astype(np.float32))[:6])
        elif buffer.n_envs == 1:
            buffer.add(*step[:6])
        else:
            buffer.add_from(envs, *step[:6])
        self._n_known += 1 if type(envs) is int else len(envs)
        if valid is not None and self.invalid is None:
            self.invalid = np.zeros((buffer.capacity, self._n_actions), bool)
        if duration is not None and self.extra_duration is None:
            self.extra_duration = np.zeros(buffer.capacity)
        if self.invalid is None and self.extra_duration is None:
            return
        stop = self._n_known
        slots = (stop - 1 if step.single else np.arange(stop - len(envs), stop)) % buffer.capacity
        if self.invalid is not None:
            self.invalid[slots] = False if valid is None else ~valid
        if self.extra_duration is not None:
            self.extra_duration[slots] = 0 if duration is None else duration - 1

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
        self._adopt_others()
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

    def state_dict(self) -> dict[str, Any]:
        self._adopt_others()
        extras = {"next_invalid": self.invalid, "extra_duration": self.extra_duration}
        written = slice(self.buffer.indices.stop)
        columns = {name: x if x is None else x[written] for name, x in extras.items()}
        return {"buffer": self.buffer} | columns

    def load_state_dict(self, state: Fields, observations: Observations) -> None:
        buffer, saved = state["buffer"], state.part("buffer")
        own = Fields(self.buffer._state_dict())
        if type(buffer) is not type(self.buffer) or _form(saved) != _form(own):
            raise ValueError("buffer does not hold this agent's transitions")
        check.indices("actions", saved["actions"], self._n_actions)
        for side in ("obs", "next_obs") if observations.size else ():
            check.indices(side, saved.part(side)["0"], observations.size or 0)
        self._own(buffer)
        written = slice(buffer.indices.stop)
        if "next_invalid" in state:
            self.invalid = np.zeros((buffer.capacity, self._n_actions), bool)
            state.fill("next_invalid", self.invalid[written])
        if "extra_duration" in state:
            self.extra_duration = np.zeros(buffer.capacity)
            state.fill("extra_duration", self.extra_duration[written])
            check.finite("extra_duration", self.extra_duration[written])


def _form(buffer: Fields) -> list[Any]:
    """The settings in which a saved buffer must agree with the agent."""
    names = "obs_layout", "action_layout", "n_envs", "autoreset_mode"
    return [*(buffer[name] for name in names), "gamma" in buffer]
