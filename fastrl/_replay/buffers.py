"""Uniform and prioritized replay."""

import copy
from collections.abc import Mapping, Sequence
from enum import Enum
from operator import itemgetter
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._io.writing import Savable
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.replay import ring
from .batch import Batch, map_arrays
from .fields import Field
from .layout import Layout, obs_fields
from .storage import Settings, Storage

Shape: TypeAlias = int | Sequence[int]
Observation: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]

_MOST_STEPS = 2**16
_AUTORESET_MODES = {
    None: ring.UNDECLARED,
    "NextStep": ring.NEXT_STEP,
    "SameStep": ring.SAME_STEP,
    "Disabled": ring.DISABLED,
}


class ReplayBuffer(Savable):
    """Holds the last `capacity` transitions, over all envs, and draws them uniformly.

    `obs_shape` and `obs_dtype` may be dicts. With `n_steps`, which needs `gamma`, a transition
    spans up to that many steps of its episode. With `frame_stack`, an observation is a stack of
    that many frames along its first axis, and each frame is stored once. `autoreset_mode` is that
    of a Gymnasium vector env: with "NextStep", the steps that only reset an env are dropped.
    """

    _priority_exponent: float | None = None

    def __init__(
        self,
        capacity: int,
        obs_shape: Shape | Mapping[Any, Shape],
        obs_dtype: DTypeLike | Mapping[Any, DTypeLike] = "float32",
        *,
        action_shape: Shape = (),
        action_dtype: DTypeLike = "int64",
        n_envs: int = 1,
        n_steps: int = 1,
        gamma: float | None = None,
        frame_stack: int = 1,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        action = Field.checked("action", action_shape, action_dtype)
        layout = Layout(capacity, obs_fields(obs_shape, obs_dtype), action, n_envs, frame_stack)
        n_steps = check.count("n_steps", n_steps, 1, _MOST_STEPS)
        if gamma is None and n_steps > 1:
            raise ValueError(f"n_steps is {n_steps}, which needs gamma")
        gamma = None if gamma is None else check.fraction("gamma", gamma)
        autoreset = _AUTORESET_MODES[checked_mode(autoreset_mode)]
        settings = Settings(n_steps, gamma, autoreset, self._priority_exponent)
        self._storage = Storage(layout, settings, seed)

    @classmethod
    def for_env(cls, env: Any, capacity: int, **options: Any) -> Self:
        """A buffer for a Gymnasium env, vector env or id. `options` go to the constructor."""
        from .spaces import arguments_for

        return cls(capacity, **arguments_for(env) | options)

    @property
    def capacity(self) -> int:
        return self._storage.layout.capacity

    @property
    def n_envs(self) -> int:
        return self._storage.layout.n_envs

    @property
    def n_steps(self) -> int:
        return self._storage.settings.n_steps

    @property
    def gamma(self) -> float | None:
        return self._storage.settings.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        storage, value = self._storage, check.fraction("gamma", value)
        if self.gamma is None:
            raise AttributeError("gamma cannot be assigned to a buffer that was made without one")
        storage.settings, storage.ring.gamma = storage.settings._replace(gamma=value), value

    @property
    def frame_stack(self) -> int:
        return self._storage.layout.frame_stack

    @property
    def indices(self) -> range:
        """The indices of the transitions that are held, oldest first."""
        return range(*self._storage.ring.span())

    @property
    def nbytes(self) -> int:
        """The memory that the buffer has reserved."""
        return self._storage.n_bytes()

    def __len__(self) -> int:
        oldest, count = self._storage.ring.span()
        return count - oldest

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self):,} of {self.capacity:,} transitions>"

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def add(
        self,
        obs: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: Observation | None,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Copy in one step, with a leading axis of `n_envs` if there are several.

        `next_obs` may be None at termination.
        """
        if next_obs is None and self._needs_no_next_obs(terminated):
            next_obs = obs
        if self._storage.ring.write(obs, action, reward, next_obs, terminated, truncated):
            raise self._storage.loop_error()

    def add_from(
        self,
        env_index: ArrayLike,
        obs: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: Observation | None,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Copy in one step of env number `env_index`, or a row for each of (n,) such numbers.

        It serves envs that do not step together. `next_obs` may be None at termination.
        """
        envs: Any = env_index
        if not (type(envs) is int and 0 <= envs < self._storage.layout.n_envs):
            envs = check.indices("env_index", envs, self.n_envs)
            if envs.ndim > 1:
                raise ValueError(f"env_index has shape {envs.shape}; expected () or (n,)")
            envs = envs.copy() if envs.ndim else int(envs)
        if next_obs is None and self._needs_no_next_obs(terminated):
            next_obs = obs
        ring = self._storage.ring
        if ring.write_from(envs, obs, action, reward, next_obs, terminated, truncated):
            raise self._storage.loop_error()

    def extend(
        self,
        obs: Observation,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_obs: Observation | Sequence[Observation | None],
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Copy in many steps, time first, as `add` would one after another."""
        rewards = check.numeric("rewards", rewards)
        if not rewards.ndim:
            raise ValueError("rewards has shape (); expected a time axis. For one step, call add")
        if check.holds_objects(next_obs):
            next_obs = self._without_none(obs, next_obs, terminated)
        columns = obs, actions, rewards, next_obs, terminated, truncated
        if self._storage.ring.write(*columns, len(rewards)):
            raise self._storage.loop_error()

    def end_episode(self, env_index: ArrayLike | None = None) -> None:
        """Close the open episode of these envs, or of all, as a truncation would."""
        if env_index is None:
            return self._storage.ring.end_episodes()
        for env in check.indices("env_index", env_index, self.n_envs).ravel().tolist():
            self._storage.ring.end_episodes(env, env + 1)

    def clear(self) -> None:
        """Drop all transitions. Indices go on counting."""
        self._storage.ring.clear()

    def sample(self, batch_size: Shape, *, out: Batch | None = None) -> Batch:
        """Draw transitions independently, into new arrays or into those of `out`.

        A `batch_size` of (k, n) gives what k calls with n would, stacked.
        """
        return self._sample(batch_size, out, 0.0)

    def take(self, indices: ArrayLike, *, out: Batch | None = None) -> Batch:
        """The transitions that have these indices, without weights."""
        chosen = _as_indices(indices)
        batch = self._storage.ring.take(chosen, _checked_out(out))
        if batch is None:
            if not (held := self.indices):
                raise IndexError("indices name transitions, but the buffer is empty")
            check.indices("indices", chosen, len(held), first=held.start)
            raise IndexError("indices changed while they were being read")
        return batch

    def _sample(self, batch_size: Any, out: Batch | None, beta: float) -> Batch:
        if type(batch_size) is int and 0 < batch_size < check.UNLIMITED:
            shape: tuple[int, ...] = (batch_size,)
        else:
            lengths = batch_size if isinstance(batch_size, tuple | list) else [batch_size]
            shape = tuple(check.count("batch_size", length, least=1) for length in lengths)
        batch = self._storage.ring.sample(shape, None if out is None else _checked_out(out), beta)
        if batch is None:
            if self._storage.ring.fault:
                raise self._storage.loop_error()
            reason = "every priority is 0" if len(self) else "the buffer is empty"
            raise ValueError(f"there is nothing to sample: {reason}")
        return batch

    def _without_none(self, obs: Any, next_obs: Any, terminated: Any) -> list[Any]:
        """The rows of `next_obs`, with the observation itself where `add` would take None."""
        rows: Any = list(next_obs)
        layout = self._storage.layout
        if missing := [step for step, row in enumerate(rows) if row is None]:
            starts = layout.split("obs", obs) if layout.keyed else obs
            starts = map_arrays(lambda part: np.atleast_1d(check.numeric("obs", part)), starts)
            ends = np.atleast_1d(check.numeric("terminated", terminated))
            map_arrays(lambda part: check.same_length(next_obs=rows, obs=part), starts)
            check.same_length(next_obs=rows, terminated=ends)
            for step in missing:
                if not self._needs_no_next_obs(ends[step]):
                    raise TypeError(f"next_obs[{step}] is None; expected that only at termination")
                rows[step] = map_arrays(itemgetter(step), starts)
        return rows

    def _needs_no_next_obs(self, terminated: ArrayLike) -> bool:
        if self._storage.settings.autoreset == ring.NEXT_STEP:
            raise TypeError(
                "next_obs is None; expected the final observation, "
                "by which the reset step is known in NextStep mode"
            )
        return bool(check.flags("terminated", terminated).all())


class PrioritizedReplayBuffer(ReplayBuffer):
    """Draws each transition in proportion to `priority ** priority_exponent` (Schaul et al. 2016).

    A new transition has the highest priority so far, and at least 1. The other arguments are those
    of `ReplayBuffer`.
    """

    def __init__(
        self,
        capacity: int,
        obs_shape: Shape | Mapping[Any, Shape],
        obs_dtype: DTypeLike | Mapping[Any, DTypeLike] = "float32",
        *,
        priority_exponent: float = 0.6,
        **options: Any,
    ) -> None:
        self._priority_exponent = check.fraction("priority_exponent", priority_exponent)
        super().__init__(capacity, obs_shape, obs_dtype, **options)

    def sample(self, batch_size: Shape, *, beta: float = 0.4, out: Batch | None = None) -> Batch:
        """Draw transitions independently, each with the weight (P_least / P) ** beta.

        P is its probability, and P_least the smallest one above 0 in the buffer.
        """
        return self._sample(batch_size, out, check.fraction("beta", beta))

    def update_priorities(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Set one priority per index. Those of transitions that are gone are ignored."""
        update = self._storage.ring.update_priorities
        if update(indices, priorities):
            return
        chosen, given = _as_indices(indices), check.numeric("priorities", priorities)
        if given.squeeze().shape != chosen.squeeze().shape:
            check.shaped("priorities", given, chosen.shape)
        values = given.astype(np.float64, order="C")
        if not update(chosen, values.reshape(chosen.shape)):
            check.indices("indices", chosen, self.indices.stop)
            good = (values >= 0) & (values <= np.finfo(np.float32).max)
            check.require("priorities", given, good, "a number from 0 to 3.4e38")
            raise IndexError("indices changed while they were being read")


def checked_mode(autoreset_mode: Any) -> str | None:
    """The name of one of Gymnasium's `AutoresetMode`s."""
    mode = autoreset_mode.value if isinstance(autoreset_mode, Enum) else autoreset_mode
    if not (isinstance(mode, str | None) and mode in _AUTORESET_MODES):
        raise ValueError(f"autoreset_mode is {mode!r}; expected one of {[*_AUTORESET_MODES]}")
    return mode


def _as_indices(indices: Any) -> Array:
    array = check.numeric("indices", indices)
    if array.dtype.kind != "i":
        array = check.indices("indices", array, check.UNLIMITED)
    return np.require(array, np.int64, ["C", "A"])


def _checked_out(out: Any) -> Batch | None:
    if out is not None and not (isinstance(out, Batch) and len(out) == len(Batch._fields)):
        raise TypeError(f"out is a {type(out).__name__}; expected a fastrl.Batch")
    return out
