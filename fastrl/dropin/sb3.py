"""Stable-Baselines3's replay buffers on fastrl's ring, for `replay_buffer_class=`.

They draw from NumPy's global generator just as the originals do, so a seeded run stays the same.
"""

import reprlib
from typing import Any

import numpy as np
from gymnasium import spaces

from .._replay import buffers as replay
from .._replay.batch import Batch, map_arrays, torch_device
from .._replay.layout import MOST_ENVS
from .._utils import checks as check
from .._utils.extras import require_extra
from ..kernels.compiler.jit import Array
from ..kernels.replay.ring import IS_TERMINATED, IS_TRUNCATED

require_extra("stable_baselines3.common", __name__, extra="sb3")

import torch  # noqa: E402
from stable_baselines3.common import buffers, type_aliases, utils  # noqa: E402

__all__ = ["DictReplayBuffer", "ReplayBuffer"]

_LARGEST_BATCH = 2**26
_CHUNK_BYTES = 2**20  # of observations, read at a time for a copy of all of them


class ReplayBuffer(buffers.ReplayBuffer):
    """Takes the original's arguments, and `n_steps`, `gamma` and `frame_stack` as fastrl does."""

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
        frame_stack: int = 1,
    ) -> None:
        for name, space in ("observation", observation_space), ("action", action_space):
            if not isinstance(space, spaces.Space):
                raise TypeError(f"{name}_space is {space!r}; expected a Gymnasium space")
        n_envs = check.count("n_envs", n_envs, 1, MOST_ENVS)
        device = torch_device(utils.get_device, device)
        n_rows = max(check.count("buffer_size", buffer_size) // n_envs, 1)
        buffers.BaseBuffer.__init__(self, n_rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = check.switch(
            "handle_timeout_termination", handle_timeout_termination
        )
        self.n_steps, self.gamma, self.frame_stack = n_steps, gamma, frame_stack
        self._no_timeouts = np.zeros(n_envs, bool)
        self.reset()

    def reset(self) -> None:
        space: Any = self.observation_space
        keyed = isinstance(self.obs_shape, dict)
        self._storage = replay.ReplayBuffer(
            self.buffer_size * self.n_envs,
            self.obs_shape,
            {key: part.dtype for key, part in space.items()} if keyed else space.dtype,
            action_shape=self.action_dim,
            action_dtype=np.dtype(self._maybe_cast_dtype(self.action_space.dtype)),
            n_envs=self.n_envs,
            n_steps=self.n_steps,
            gamma=self.gamma,
            frame_stack=self.frame_stack,
            autoreset_mode="Disabled",
        )._storage
        super().reset()
        self._ring_pos = 0

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[Any]
    ) -> None:
        if self.pos != self._ring_pos:
            if self.pos or self.full:
                raise ValueError(
                    f"pos was set to {self.pos}; expected {self._ring_pos}, "
                    "or 0 with full=False to empty the buffer"
                )
            self.reset()
        truncated = self._no_timeouts
        if self.handle_timeout_termination:
            try:
                timeouts = [info.get("TimeLimit.truncated", False) for info in infos]
            except (AttributeError, TypeError):
                timeouts = []
            if len(timeouts) == 1:  # it serves all envs, as in Stable-Baselines3
                timeouts *= self.n_envs
            if len(timeouts) != self.n_envs:
                raise TypeError(f"infos is {reprlib.repr(infos)}; expected a dict for each env")
            if any(timeouts):
                truncated = check.flags("TimeLimit.truncated", timeouts)
                done = check.flags("done", check.column("done", done))
                done = check.shaped("done", done, truncated.shape) & ~truncated
        action = check.numeric("action", action)
        if action.size == self.n_envs * self.action_dim:
            action = action.reshape(self.n_envs, self.action_dim)
        if self._storage.ring.write(obs, action, reward, next_obs, done, truncated):
            raise self._storage.loop_error()
        self.pos += 1
        if self.pos == self.buffer_size:
            self.pos, self.full = 0, True
        self._ring_pos = self.pos

    def sample(self, batch_size: int, env: Any = None) -> Any:
        if not (n_rows := self.size()):
            raise ValueError("there is nothing to sample: the buffer is empty")
        batch_size = check.count("batch_size", batch_size, most=_LARGEST_BATCH)
        return self._get_samples(np.random.randint(0, n_rows, batch_size), env)  # noqa: NPY002

    def _get_samples(self, batch_inds: Array, env: Any = None) -> Any:
        slots = np.ascontiguousarray(batch_inds, np.int64)
        if self.n_envs > 1:
            envs = np.random.randint(0, self.n_envs, len(slots))  # noqa: NPY002
            slots = slots * self.n_envs + envs
        obs, actions, rewards, next_obs, terminated, discounts, _, _ = self._at(slots, self.n_steps)
        if env is not None:
            obs, next_obs = env.normalize_obs(obs), env.normalize_obs(next_obs)
            rewards = self._normalized_returns(slots, rewards, env)
        keyed = isinstance(obs, dict)
        samples = (
            type_aliases.DictReplayBufferSamples if keyed else type_aliases.ReplayBufferSamples
        )
        convert = torch.from_numpy if self.device.type == "cpu" else self._to_device
        return samples(
            map_arrays(convert, obs),
            convert(actions),
            map_arrays(convert, next_obs),
            convert(terminated.astype(np.float32)[:, None]),
            convert(rewards[:, None]),
            convert(discounts[:, None]) if self.n_steps > 1 else None,
        )

    def _to_device(self, array: Array) -> torch.Tensor:
        return self.to_torch(array, copy=False)

    def _normalized_returns(self, slots: Array, returns: Array, env: Any) -> Array:
        """VecNormalize clips each reward, so it must see them before they are summed."""
        if self.gamma is None or self.n_steps == 1:
            return self._normalize_reward(returns, env)
        rewards = self._normalize_reward(self._storage.ring.windows(slots)[1], env)
        return (rewards @ self.gamma ** np.arange(self.n_steps)).astype(np.float32)

    def _at(self, slots: Array, n_steps: int) -> Batch:
        batch = self._storage.ring.take_slots(slots, n_steps)
        if batch is None:
            check.indices("batch_inds", slots // self.n_envs, self.buffer_size)
            raise IndexError("batch_inds changed while they were being read")
        return batch

    def _whole(self, column: str) -> Any:
        """A read-only copy in the original's layout: (buffer_size, n_envs, ...)."""
        slots = np.arange(self.size() * self.n_envs).reshape(-1, self.n_envs)
        layout = self._storage.layout
        # Zeros take no memory until they are written, which matters while the buffer is filling.
        whole = {
            field.key: np.zeros((self.buffer_size, self.n_envs, *field.shape), field.dtype)
            for field in layout.obs
        }
        n_rows = 1 + _CHUNK_BYTES // (layout.frame_bytes * layout.frame_stack * self.n_envs)
        for row in range(0, len(slots), n_rows):
            chunk = getattr(self._at(slots[row : row + n_rows], 1), column)
            for key, part in (chunk if layout.keyed else {None: chunk}).items():
                whole[key][row : row + len(part)] = part
        return map_arrays(check.read_only, whole if layout.keyed else whole[None])

    def _marked(self, bits: int) -> Array:
        marks = self._storage.records["marks"].reshape(-1, self.n_envs)
        return (marks & bits != 0).astype(np.float32)

    @property
    def observations(self) -> Any:  # type: ignore[override]
        return self._whole("obs")

    @property
    def next_observations(self) -> Any:  # type: ignore[override]
        return self._whole("next_obs")

    @property
    def actions(self) -> Array:  # type: ignore[override]
        layout = self._storage.layout
        actions = self._storage.records["action"].copy().view(layout.action.dtype)
        return check.read_only(actions.reshape(-1, self.n_envs, self.action_dim))

    @property
    def rewards(self) -> Array:  # type: ignore[override]
        return check.read_only(self._storage.records["reward"].reshape(-1, self.n_envs).copy())

    @property
    def timeouts(self) -> Array:  # type: ignore[override]
        return check.read_only(self._marked(IS_TRUNCATED))

    @property
    def dones(self) -> Array:  # type: ignore[override]
        dones = self._marked(IS_TERMINATED | IS_TRUNCATED)
        # Under this option `learn` writes here to announce a reset, which the ring sees by itself.
        return dones if self.optimize_memory_usage else check.read_only(dones)


class DictReplayBuffer(ReplayBuffer, buffers.DictReplayBuffer):  # type: ignore[override]
    """The same buffer, with the name and base class that the original has for dicts."""
