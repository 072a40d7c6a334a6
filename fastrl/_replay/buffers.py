"""Uniform and prioritized replay."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core.assignment import Guarded
from .._core.reuse_watch import require_own_arrays
from .._io.fields import Fields
from .._io.state import Restorable
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.compiler.jit import Array
from .batch import Batch, map_arrays
from .fields import Field
from .layout import Layout, obs_fields
from .storage import Settings, Storage

if TYPE_CHECKING:
    from gymnasium import Env
    from gymnasium.vector import AutoresetMode, VectorEnv

Shape: TypeAlias = int | Sequence[int]
Observation: TypeAlias = ArrayLike | Mapping[Any, ArrayLike]


class ReplayBuffer(Guarded, Restorable):
    """Holds the last `capacity` transitions, and samples them uniformly.

    Parameters
    ----------
    capacity : int
        The number of transitions to keep, over all envs.
    obs_shape : int, tuple of int, or dict of these
        The shape of one observation, or that of each key of a flat dict.
    obs_dtype : dtype or dict of dtypes, default "float32"
        The numeric dtype in which observations are stored.
    action_shape : int or tuple of int, default ()
        The shape of one action.
    action_dtype : dtype, default "int64"
        The numeric dtype in which actions are stored.
    n_envs : int, default 1
        Above 1, each argument of `add` has a leading axis of envs.
    n_steps : int, default 1
        The most steps of its episode that a sampled transition spans. Above 1 it needs `gamma`.
    gamma : float, optional
        The discount, from 0 to 1. Without it, a batch has no `discounts`.
    frame_stack : int, default 1
        The number of frames along an observation's first axis. Each frame is stored once.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"} or AutoresetMode, optional
        The mode of the vector env whose steps are added. With "NextStep", the row after an
        episode's end only resets its env, and is dropped.
    seed : int, SeedSequence or Generator, optional
        Seeds the sampling.

    Raises
    ------
    MemoryError
        If the full buffer would not fit in this machine's memory. It is also a `ValueError`.

    Examples
    --------
    >>> buffer = fastrl.ReplayBuffer(100, obs_shape=2, n_steps=2, gamma=0.5, seed=0)
    >>> buffer.add([0, 0], 1, 1.0, [0, 1], False, False)
    >>> buffer.add([0, 1], 0, 4.0, [1, 1], True, False)
    >>> buffer.take([0, 1]).rewards
    array([3., 4.], dtype=float32)
    >>> buffer.sample(32).obs.shape
    (32, 2)
    """

    _storage: Storage
    _priority_exponent: float | None = None  # Only the constructor reads it.
    # In a learner's buffer, `sample` draws from this, and leaves the ring's draws to the learner.
    _readers_rng: np.random.BitGenerator | None = None

    @advising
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
        autoreset_mode: str | AutoresetMode | None = None,
        seed: check.Seed = None,
    ) -> None:
        action = Field.checked("action", action_shape, action_dtype)
        layout = Layout(capacity, obs_fields(obs_shape, obs_dtype), action, n_envs, frame_stack)
        settings = Settings.checked(n_steps, gamma, autoreset_mode, self._priority_exponent)
        self._storage = Storage(layout, settings, seed)

    @classmethod
    def for_env(cls, env: Env | VectorEnv | str, capacity: int, **options: Any) -> Self:
        """Make a buffer that fits an env.

        The env gives the shapes, the dtypes, `n_envs` and `autoreset_mode`, and `frame_stack` if it
        has a `FrameStackObservation` or is the vector env of `ale-py`.

        Parameters
        ----------
        env : gymnasium.Env, VectorEnv or str
            An env, a vector env or a registered id.
        capacity : int
            The number of transitions to keep.
        **options : dict
            Arguments of the constructor. They override what the env gives.

        Returns
        -------
        ReplayBuffer
            An empty buffer of this class.
        """
        from .spaces import arguments_for

        return cls(capacity, **arguments_for(env) | options)

    @property
    def capacity(self) -> int:
        """The most transitions that the buffer holds, over all envs."""
        return self._storage.layout.capacity

    @property
    def n_envs(self) -> int:
        """The number of envs whose steps are added."""
        return self._storage.layout.n_envs

    @property
    def n_steps(self) -> int:
        """The most steps that a sampled transition spans."""
        return self._storage.settings.n_steps

    @property
    def gamma(self) -> float | None:
        """The discount, which can be reassigned if the buffer was made with one."""
        return self._storage.settings.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        value = check.fraction("gamma", value)
        if self.gamma is None:
            raise AttributeError("gamma cannot be assigned to a buffer that was made without one")
        self._storage.set_returns(self.n_steps, value)

    @property
    def frame_stack(self) -> int:
        """The number of frames in an observation."""
        return self._storage.layout.frame_stack

    @property
    def autoreset_mode(self) -> str | None:
        """The declared mode of the vector env: "NextStep", "SameStep", "Disabled" or None."""
        return self._storage.settings.autoreset_mode

    @property
    def indices(self) -> range:
        """The indices of the transitions that are held, oldest first."""
        return range(*self._storage.ring.span())

    @property
    def nbytes(self) -> int:
        """The bytes of memory that the buffer has reserved."""
        return self._storage.n_bytes()

    def __len__(self) -> int:
        oldest, count = self._storage.ring.span()
        return count - oldest

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self):,} of {self.capacity:,} transitions>"

    def add(
        self,
        obs: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: Observation | None,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Copy in one step. With several envs, each argument has a leading axis of `n_envs`.

        Parameters
        ----------
        obs : array_like or dict
            The observation before the step.
        action : array_like
            The action that was taken.
        reward : float or array_like
            The reward, which must be finite. It is stored as float32.
        next_obs : array_like, dict or None
            The observation after the step, and not that after a reset. It may be None if every
            row is `terminated`.
        terminated : bool or array_like
            Whether the episode reached a terminal state.
        truncated : bool or array_like
            Whether the episode was cut short, as by a time limit.

        Raises
        ------
        ValueError
            If an argument does not fit or a row contradicts `autoreset_mode`. Nothing is stored.
        """
        if next_obs is None and _all_terminated(terminated):
            next_obs = obs
        self._storage.ring.write(obs, action, reward, next_obs, terminated, truncated)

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
        """Copy in a step of some of the envs, for envs that do not step together.

        Parameters
        ----------
        env_index : int or array_like of shape (n,)
            The env that took the step. With n of them, each argument has a leading axis of n.
        obs : array_like or dict
            The observation before the step.
        action : array_like
            The action that was taken.
        reward : float or array_like
            The reward, which must be finite. It is stored as float32.
        next_obs : array_like, dict or None
            The observation after the step, and not that after a reset. It may be None if every
            row is `terminated`.
        terminated : bool or array_like
            Whether the episode reached a terminal state.
        truncated : bool or array_like
            Whether the episode was cut short, as by a time limit.

        Raises
        ------
        ValueError
            If an argument does not fit or a row contradicts `autoreset_mode`. Nothing is stored.
        """
        envs: Any = env_index
        if not (type(envs) is int and 0 <= envs < self._storage.layout.n_envs):
            envs = check.indices("env_index", envs, self.n_envs)
            if envs.ndim > 1:
                raise ValueError(f"env_index has shape {envs.shape}; expected () or (n,)")
            envs = envs.copy() if envs.ndim else int(envs)
        if next_obs is None and _all_terminated(terminated):
            next_obs = obs
        self._storage.ring.write_from(envs, obs, action, reward, next_obs, terminated, truncated)

    def extend(
        self,
        obs: Observation,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_obs: Observation | Sequence[Observation | None],
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Copy in many steps, as `add` would one after another.

        Each argument has a leading axis of time, and then one of envs if there are several.

        Parameters
        ----------
        obs : array_like or dict
            The observations before the steps.
        actions : array_like
            The actions that were taken.
        rewards : array_like
            The rewards, which must be finite.
        next_obs : array_like or dict
            The observations after the steps. In a list, those at termination may be None.
        terminated : array_like
            Where an episode reached a terminal state.
        truncated : array_like
            Where an episode was cut short.

        Raises
        ------
        ValueError
            If an argument does not fit or a row contradicts `autoreset_mode`. Nothing is stored.
        """
        rewards = check.numeric("rewards", rewards)
        if not rewards.ndim:
            raise ValueError("rewards has shape (); expected a time axis. For one step, call add")
        if check.holds_objects(next_obs):
            require_own_arrays("obs", obs, next_obs, terminated)
            next_obs = self._without_none(obs, next_obs, terminated)
        columns = obs, actions, rewards, next_obs, terminated, truncated
        self._storage.ring.write(*columns, steps=len(rewards))

    def end_episode(self, env_index: ArrayLike | None = None) -> int:
        """Close open episodes as a truncation would, after a reset that no flag announced.

        In NextStep mode it also cancels an awaited reset step, so each env's next row is stored.

        Parameters
        ----------
        env_index : int or array_like, optional
            The envs that were reset. The default is all of them.

        Returns
        -------
        int
            The number of episodes that were open.
        """
        envs = np.arange(self.n_envs) if env_index is None else env_index
        envs = check.indices("env_index", envs, self.n_envs).flatten()
        self._storage.ring.autoreset.forget(envs)
        return self._storage.ring.end_episodes(envs)

    def clear(self) -> None:
        """Drop all transitions. The indices of later ones go on counting."""
        self._storage.clear()

    def sample(self, batch_size: Shape, *, out: Batch | None = None) -> Batch:
        """Draw transitions uniformly, with replacement.

        Parameters
        ----------
        batch_size : int or tuple of int
            The number of transitions. (k, n) gives what k calls with n would, stacked.
        out : Batch, optional
            Arrays or CPU tensors of the right shapes and dtypes, to write into.

        Returns
        -------
        Batch
            The transitions, in new arrays or in those of `out`.

        Raises
        ------
        ValueError
            If there is nothing to sample.
        """
        return self._sample(batch_size, out, 0.0, self._readers_rng)

    def take(self, indices: ArrayLike, *, out: Batch | None = None) -> Batch:
        """Read transitions by their indices.

        Parameters
        ----------
        indices : int or array_like
            Indices within `buffer.indices`, in any shape.
        out : Batch, optional
            Arrays or CPU tensors of the right shapes and dtypes, to write into.

        Returns
        -------
        Batch
            The transitions, without `weights`.

        Raises
        ------
        IndexError
            If the buffer does not hold one of them.
        """
        chosen = _as_indices(indices)
        batch = self._storage.ring.take(chosen, _checked_out(out))
        if batch is None:
            if not (held := self.indices):
                raise IndexError("indices name transitions, but the buffer is empty")
            check.indices("indices", chosen, len(held), first=held.start)
            raise IndexError("indices changed while they were being read")
        return batch

    def _state_dict(self) -> dict[str, Any]:
        return self._storage.state_dict()

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        if ("priority_exponent" in fields) != issubclass(cls, PrioritizedReplayBuffer):
            exponent = fields["priority_exponent"]
            raise ValueError(f"priority_exponent is {exponent}, which a {cls.__name__} cannot have")
        buffer = cls.__new__(cls)
        buffer._storage = Storage.from_fields(fields)
        return buffer

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        """Unlike the base class, take over unpickled frames, which would double the memory."""
        vars(self).update(state[1], _storage=Storage.from_fields(Fields(state[0]), state[0]))

    def _revision(self) -> object:
        return self._storage.ring.span()

    def _sample(self, batch_size: Any, out: Batch | None, beta: float, rng: Any = None) -> Batch:
        if type(batch_size) is int and 0 < batch_size < check.UNLIMITED:
            shape: tuple[int, ...] = (batch_size,)
        else:
            lengths = batch_size if isinstance(batch_size, tuple | list) else [batch_size]
            shape = tuple(check.count("batch_size", length, least=1) for length in lengths)
        out = None if out is None else _checked_out(out)
        batch = self._storage.ring.sample(shape, out, beta, rng)
        if batch is None:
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
                if not _all_terminated(ends[step]):
                    raise TypeError(f"next_obs[{step}] is None; expected that only at termination")
                rows[step] = map_arrays(itemgetter(step), starts)
        return rows


class PrioritizedReplayBuffer(ReplayBuffer):
    """Samples transitions in proportion to a power of their priorities (Schaul et al. 2016).

    A new transition has the highest priority so far, and at least 1.

    Parameters
    ----------
    capacity : int
        The number of transitions to keep, over all envs.
    obs_shape : int, tuple of int, or dict of these
        The shape of one observation, or that of each key of a flat dict.
    obs_dtype : dtype or dict of dtypes, default "float32"
        The numeric dtype in which observations are stored.
    priority_exponent : float, default 0.6
        From 0 to 1. A transition is drawn in proportion to `priority ** priority_exponent`.
    **options : dict
        The other arguments of `ReplayBuffer`.

    Examples
    --------
    >>> buffer = fastrl.PrioritizedReplayBuffer(10, obs_shape=(), seed=0)
    >>> buffer.extend([0, 1], [0, 0], [0, 0], [1, 2], [False, False], [False, False])
    >>> buffer.update_priorities([0, 1], [0.0, 2.0])
    >>> buffer.sample(3).indices
    array([1, 1, 1])
    """

    _remedies: ClassVar[Mapping[str, str]] = {
        "alpha": "pass priority_exponent= to a new buffer",
        "beta": "pass beta= to sample",
    }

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

    @property
    def priority_exponent(self) -> float:
        """The power to which priorities are raised."""
        exponent = self._storage.settings.priority_exponent
        assert exponent is not None
        return exponent

    @priority_exponent.setter
    def priority_exponent(self, value: float) -> None:
        raise AttributeError("priority_exponent cannot be assigned; pass it to a new buffer")

    def sample(self, batch_size: Shape, *, beta: float = 0.4, out: Batch | None = None) -> Batch:
        """Draw transitions by priority, independently and with replacement.

        Parameters
        ----------
        batch_size : int or tuple of int
            The number of transitions. (k, n) gives what k calls with n would, stacked.
        beta : float, default 0.4
            From 0 to 1. A transition with probability P has the importance weight
            `(P_least / P) ** beta`, where P_least is the smallest P above 0 in the buffer.
        out : Batch, optional
            Arrays or CPU tensors of the right shapes and dtypes, to write into.

        Returns
        -------
        Batch
            The transitions with their `weights`, in new arrays or in those of `out`.

        Raises
        ------
        ValueError
            If there is nothing to sample.
        """
        return self._sample(batch_size, out, check.fraction("beta", beta), self._readers_rng)

    def update_priorities(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities of transitions.

        Parameters
        ----------
        indices : array_like
            As in a batch's `indices`. Those that have been overwritten since are ignored.
        priorities : array_like
            A number from 0 up for each index, used as given. A transition with 0 is never drawn
            unless the exponent is 0, so pass `abs(td_error) + 1e-6`.
        """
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


def _all_terminated(terminated: ArrayLike) -> bool:
    return bool(check.flags("terminated", terminated).all())


def _as_indices(indices: Any) -> Array:
    array = check.numeric("indices", indices)
    if array.dtype.kind != "i":
        array = check.indices("indices", array, check.UNLIMITED)
    return np.require(array, np.int64, ["C", "A"])


def _checked_out(out: Any) -> Batch | None:
    if out is not None and not (isinstance(out, Batch) and len(out) == len(Batch._fields)):
        raise TypeError(f"out is a {type(out).__name__}; expected a fastrl.Batch")
    return out
