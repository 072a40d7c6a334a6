"""Stable-Baselines3's replay buffers on fastrl's ring, for `replay_buffer_class=`.

They draw from NumPy's global generator just as the originals do, so a seeded run stays the same.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from .._io.fields import Fields
from .._io.kinds import KINDS
from .._replay import buffers as replay
from .._replay.batch import Batch, map_arrays, torch_device
from .._replay.layout import MOST_ENVS
from .._replay.storage import Storage
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.replay.ring import IS_TERMINATED, IS_TRUNCATED

require_extra("stable_baselines3.common", __name__, extra="sb3")

import torch  # noqa: E402
from stable_baselines3.common import buffers, type_aliases, utils  # noqa: E402

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from stable_baselines3.common.vec_env import VecNormalize

__all__ = ["DictReplayBuffer", "ReplayBuffer"]

_LARGEST_BATCH = 2**26
_REBUILT = "_storage", "_no_timeouts", "_ring_pos"
_CHUNK_BYTES = 2**20  # `observations` is copied this many bytes at a time.
_VERSION = KINDS["ReplayBuffer"].version


class ReplayBuffer(buffers.ReplayBuffer):
    """Stable-Baselines3's `ReplayBuffer`, with n-step returns and frames that are stored once.

    Parameters
    ----------
    buffer_size : int
        The number of transitions to keep, over all envs.
    observation_space : gymnasium.Space
        The observation space of one env.
    action_space : gymnasium.Space
        The action space of one env.
    device : torch.device or str, default "auto"
        Where samples are put.
    n_envs : int, default 1
        The number of envs in each step.
    optimize_memory_usage : bool, default False
        Whether to draw as the original then does. Large observations are stored once in any case.
    handle_timeout_termination : bool, default True
        Whether an episode whose info has "TimeLimit.truncated" counts as not terminated.
    n_steps : int, default 1
        The most steps that a sampled transition spans. Above 1 it needs `gamma`.
    gamma : float, optional
        The discount of n-step returns.
    frame_stack : int, default 1
        The number of frames along an observation's first axis.

    Examples
    --------
    >>> from stable_baselines3 import DQN
    >>> from fastrl.dropin.sb3 import ReplayBuffer
    >>> model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer, buffer_size=99)
    >>> model.learn(20).replay_buffer.size()
    20
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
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
                raise TypeError(f"{name}_space is {brief(space)}; expected a Gymnasium space")
        n_envs = check.count("n_envs", n_envs, 1, MOST_ENVS)
        device = torch_device(utils.get_device, device)
        n_rows = max(check.count("buffer_size", buffer_size) // n_envs, 1)
        buffers.BaseBuffer.__init__(self, n_rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = check.switch(
            "handle_timeout_termination", handle_timeout_termination
        )
        self.n_steps, self.gamma, self.frame_stack = n_steps, gamma, frame_stack
        self.reset()

    def reset(self) -> None:
        """Empty the buffer."""
        space: Any = self.observation_space
        keyed = isinstance(self.obs_shape, dict)
        buffer = replay.ReplayBuffer(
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
        )
        super().reset()
        self._attach(buffer._storage)

    def _attach(self, storage: Storage) -> None:
        self._storage, self._no_timeouts = storage, np.zeros(self.n_envs, bool)
        self._ring_pos = storage.ring.span()[1] // self.n_envs % self.buffer_size

    def __getstate__(self) -> dict[str, Any]:
        """Users keep these pickles, so they name nothing private and have a version."""
        attributes = {k: v for k, v in vars(self).items() if k not in _REBUILT}
        return {"version": _VERSION, "attributes": attributes, "buffer": self._storage.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_storage" in state:  # Release 0.1.0 pickled all attributes as they were.
            return vars(self).update(state)
        if (version := state["version"]) > _VERSION:
            raise ValueError(
                f"the pickled buffer has version {version}, which needs a newer fastrl"
            )
        vars(self).update(state["attributes"])
        self._attach(Storage.from_fields(Fields(state["buffer"], version=version), state["buffer"]))

    def add(
        self,
        obs: replay.Observation,
        next_obs: replay.Observation,
        action: ArrayLike,
        reward: ArrayLike,
        done: ArrayLike,
        infos: list[dict[str, Any]],
    ) -> None:
        """Copy in one step of a `VecEnv`. Each argument has a leading axis of envs.

        Parameters
        ----------
        obs : ndarray or dict of ndarray
            The observations before the step.
        next_obs : ndarray or dict of ndarray
            The observations after it, with the final one where an episode ends.
        action : ndarray
            The actions that were taken.
        reward : ndarray
            The rewards, which must be finite.
        done : ndarray
            Where an episode ends.
        infos : list of dict
            Each env's info, in which "TimeLimit.truncated" marks a timeout.
        """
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
            if len(timeouts) == 1:  # Stable-Baselines3 broadcasts a single info too.
                timeouts *= self.n_envs
            if len(timeouts) != self.n_envs:
                raise TypeError(f"infos is {brief(infos)}; expected a dict for each env")
            if any(timeouts):
                truncated = check.flags("TimeLimit.truncated", timeouts)
                done = check.flags("done", check.column("done", done))
                done = check.shaped("done", done, truncated.shape) & ~truncated
        action = check.numeric("action", action)
        if action.size == self.n_envs * self.action_dim:
            action = action.reshape(self.n_envs, self.action_dim)
        self._storage.ring.write(obs, action, reward, next_obs, done, truncated)
        self.pos += 1
        if self.pos == self.buffer_size:
            self.pos, self.full = 0, True
        self._ring_pos = self.pos

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw the transitions that the original would, with NumPy's global generator.

        Parameters
        ----------
        batch_size : int
            The number of transitions.
        env : VecNormalize, optional
            Normalizes the observations and rewards.

        Returns
        -------
        ReplayBufferSamples or DictReplayBufferSamples
            Tensors on the buffer's device.
        """
        if not self.size():
            raise ValueError("there is nothing to sample: the buffer is empty")
        batch_size = check.count("batch_size", batch_size, most=_LARGEST_BATCH)
        return buffers.ReplayBuffer.sample(self, batch_size, env)

    def _follow_attributes(self) -> None:
        """The original reads its attributes at each call, so users may have assigned them."""
        layout, settings = self._storage.layout, self._storage.settings
        if self.n_steps != settings.n_steps or self.gamma != settings.gamma:
            self._storage.set_returns(self.n_steps, self.gamma)
        if type(self.device) is not torch.device:
            self.device = torch_device(utils.get_device, self.device)
        sizes = self.buffer_size, self.n_envs, self.frame_stack
        if sizes != (
            built := (layout.capacity // layout.n_envs, layout.n_envs, layout.frame_stack)
        ):
            raise ValueError(
                f"buffer_size, n_envs and frame_stack were set to {sizes}; expected {built}, "
                "or a call of reset(), which empties the buffer and applies them"
            )

    def _get_samples(self, batch_inds: Array, env: Any = None) -> Any:
        self._follow_attributes()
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
        """A read-only copy of the observations, as (buffer_size, n_envs, ...)."""
        return self._whole("obs")

    @property
    def next_observations(self) -> Any:  # type: ignore[override]
        """A read-only copy of the next observations, as (buffer_size, n_envs, ...)."""
        return self._whole("next_obs")

    @property
    def actions(self) -> Array:  # type: ignore[override]
        """A read-only copy of the actions, as (buffer_size, n_envs, action_dim)."""
        layout = self._storage.layout
        actions = self._storage.records["action"].copy().view(layout.action.dtype)
        return check.read_only(actions.reshape(-1, self.n_envs, self.action_dim))

    @property
    def rewards(self) -> Array:  # type: ignore[override]
        """A read-only copy of the rewards, as (buffer_size, n_envs)."""
        return check.read_only(self._storage.records["reward"].reshape(-1, self.n_envs).copy())

    @property
    def timeouts(self) -> Array:  # type: ignore[override]
        """A read-only copy of the flags for episodes that a time limit ended."""
        return check.read_only(self._marked(IS_TRUNCATED))

    @property
    def dones(self) -> Array:  # type: ignore[override]
        """A read-only copy of the flags for episodes that ended in any way."""
        dones = self._marked(IS_TERMINATED | IS_TRUNCATED)
        # With this option `learn` writes here to mark a reset, which the ring does not need.
        return dones if self.optimize_memory_usage else check.read_only(dones)


class DictReplayBuffer(ReplayBuffer, buffers.DictReplayBuffer):  # type: ignore[override]
    """Stable-Baselines3's `DictReplayBuffer`: the same buffer, for dict observations.

    Parameters
    ----------
    buffer_size : int
        The number of transitions to keep, over all envs.
    observation_space : gymnasium.spaces.Dict
        The observation space of one env.
    action_space : gymnasium.Space
        The action space of one env.
    device : torch.device or str, default "auto"
        Where samples are put.
    n_envs : int, default 1
        The number of envs in each step.
    optimize_memory_usage : bool, default False
        Whether to draw as the original then does. Large observations are stored once in any case.
    handle_timeout_termination : bool, default True
        Whether an episode whose info has "TimeLimit.truncated" counts as not terminated.
    n_steps : int, default 1
        The most steps that a sampled transition spans. Above 1 it needs `gamma`.
    gamma : float, optional
        The discount of n-step returns.
    frame_stack : int, default 1
        The number of frames along an observation's first axis.

    Examples
    --------
    >>> from gymnasium import spaces
    >>> from fastrl.dropin.sb3 import DictReplayBuffer
    >>> space = spaces.Dict(position=spaces.Box(-1, 1, (2,)))
    >>> DictReplayBuffer(100, space, spaces.Discrete(2)).observations["position"].shape
    (100, 1, 2)
    """
