"""DQN's replay: a buffer, and beside it the masks and durations of transitions that have them."""

import math
from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._core.transitions import Transitions
from .._io.fields import Fields
from .._replay.batch import Batch
from .._replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from .._replay.memory import CapacityError
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep import memory as kernels
from .devices import Columns
from .observations import Observations
from .records import new_record

_STORAGE = {"f": kernels.FLOATS, "b": kernels.BYTES, "u": kernels.BYTES, "i": kernels.SIGNED_BYTES}


def new_buffer(spec: EnvSpec, size: Any, gamma: Any, **options: Any) -> ReplayBuffer:
    """A buffer for the agent's encoded transitions. A `priority_exponent` makes it prioritized."""
    kind = PrioritizedReplayBuffer if "priority_exponent" in options else ReplayBuffer
    options |= {"gamma": check.fraction("gamma", gamma), "autoreset_mode": "Disabled"}
    capacity, states = check.count("buffer_size", size, least=spec.n_envs), spec.states
    try:
        return kind(capacity, states.shape, states.dtype, n_envs=spec.n_envs, **options)
    except CapacityError as error:
        raise CapacityError(str(error).replace("capacity", "buffer_size", 1)) from None


class Memory:
    def __init__(self, buffer: ReplayBuffer, n_states: int | None, n_actions: int) -> None:
        self._n_states, self._n_actions = n_states, n_actions
        self.usage = new_record(kernels.USAGE)
        self._own(buffer)
        self.prioritized = isinstance(buffer, PrioritizedReplayBuffer)
        # These two go by slot, and have no rows until they are needed. Zeros cost no memory.
        self.invalid = np.zeros((0, n_actions), bool)  # The actions not allowed in the next state.
        self.extra_duration = np.zeros(0)  # The duration minus 1.

    def _reserve(self, masks: bool, durations: bool) -> None:
        capacity = self.buffer.capacity
        if masks and len(self.invalid) != capacity:
            self.invalid = np.zeros((capacity, self._n_actions), bool)
        if durations and len(self.extra_duration) != capacity:
            self.extra_duration = np.zeros(capacity)

    def _extras(self) -> kernels.Extras:
        self._reserve(self.usage.has_masks, self.usage.has_durations)
        records = self.buffer._storage.records
        rows = [records.view(kind).reshape(len(records), -1) for kind in (np.uint32, np.float32)]
        columns = self.usage.array, self.invalid, self.extra_duration
        return kernels.Extras(*columns, rows[0], rows[1], self.buffer.n_steps)

    def compiled(self, n: int, observations: Observations, n_envs: int) -> kernels.Replay:
        """The same memory for a compiled rule, which draws batches of n transitions."""
        self._reserve(True, True)
        dtype, shape, layout = observations.dtype, observations.shape, self.buffer._storage.layout
        held = [(field.shape, field.dtype) for field in [*layout.obs, layout.action]]
        if (held, layout.n_envs) != ([(shape, dtype), ((), np.int64)], n_envs):
            raise ValueError("buffer does not hold this agent's transitions")
        columns = self.columns(n, observations, masks=True).items()
        arrays = {name: np.zeros(*form) for name, form in columns}
        arrays["weights"][:] = 1
        for side in "obs", "next_obs":
            arrays[side] = arrays[side].reshape(n, math.prod(shape)).view(np.uint8)
        addresses = np.array([array.ctypes.data for array in arrays.values()], np.uint64)
        return kernels.Replay(
            kernels.RingEntrances(*self.buffer._storage.ring.entrances()),
            self._extras(),
            kernels.NUMBERS if observations.size else _STORAGE[dtype.kind],
            np.zeros((2, arrays["obs"].shape[1]), np.uint8),
            kernels.BatchArrays(**arrays, addresses=addresses),
        )

    def _own(self, buffer: ReplayBuffer) -> None:
        """From now on, what the user samples from `buffer` does not change the learner's draws."""
        self.buffer, buffer._readers_rng = buffer, buffer._storage.another_generator()
        self.usage.n_known = buffer.indices.stop

    def adopt_others(self) -> None:
        """Check what the user added to the buffer directly. It has no masks or durations."""
        storage = self.buffer._storage
        oldest, stop = storage.ring.span()
        if stop != self.usage.n_known:
            slots = np.arange(max(oldest, self.usage.n_known), stop) % self.buffer.capacity
            actions = storage.records["action"][slots].view(np.int64)[:, 0]
            check.indices("buffer's new actions", actions, self._n_actions)  # Kernels trust them.
            for side in ("obs", "next_obs") if self._n_states else ():
                states = storage.records[side][slots].view(np.int64)[:, 0]
                check.indices(f"buffer's new {side}", states, self._n_states or 0)
            for column in self.invalid, self.extra_duration:
                if len(column):
                    column[slots] = 0
            self.usage.n_known = stop

    def add(self, step: Transitions) -> None:
        """One transition, or a batch."""
        self.adopt_others()
        buffer, valid, duration, envs = self.buffer, step.next_valid, step.duration, step.env_index
        if type(envs) is not int:  # The ring reads float32 rewards in place.
            buffer.add_from(envs, *step._replace(reward=step.reward.astype(np.float32))[:6])
        elif buffer.n_envs == 1:
            buffer.add(*step[:6])
        else:
            buffer.add_from(envs, *step[:6])
        usage = self.usage
        stop = usage.n_known = usage.n_known + (1 if type(envs) is int else len(envs))
        usage.has_masks |= valid is not None
        usage.has_durations |= duration is not None and bool(np.any(duration != 1))
        if not (usage.has_masks or usage.has_durations):
            return
        self._reserve(usage.has_masks, usage.has_durations)
        slots = (stop - 1 if step.single else np.arange(stop - len(envs), stop)) % buffer.capacity
        if usage.has_masks:
            self.invalid[slots] = False if valid is None else ~valid
        if usage.has_durations:
            self.extra_duration[slots] = 0 if duration is None else duration - 1

    def columns(self, n: int, observations: Observations, masks: bool) -> Columns:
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
        if masks:
            columns["invalid"] = (n, self._n_actions), bool
        return columns

    def sample(self, arrays: dict[str, Array], beta: float) -> None:
        self.adopt_others()
        buffer, columns = self.buffer, [*arrays.values()]
        out = Batch(*columns[: 8 if self.prioritized else 7])
        buffer._sample(len(out.indices), out, beta)
        if self.usage.has_masks or self.usage.has_durations:
            invalid = arrays.get("invalid", self.invalid)
            changed = out.indices, out.terminated, out.rewards, out.discounts, invalid
            kernels.apply_extras_kernel(self._extras(), buffer.gamma or 0.0, changed)

    def state_dict(self) -> dict[str, Any]:
        self.adopt_others()
        usage, written = self.usage, slice(self.buffer.indices.stop)
        return {
            "buffer": self.buffer,
            "next_invalid": self.invalid[written] if usage.has_masks else None,
            "extra_duration": self.extra_duration[written] if usage.has_durations else None,
        }

    def load_state_dict(self, state: Fields) -> None:
        buffer, saved = state["buffer"], state.part("buffer")
        own = Fields(self.buffer._state_dict())
        if type(buffer) is not type(self.buffer) or _form(saved) != _form(own):
            raise ValueError("buffer does not hold this agent's transitions")
        check.indices("actions", saved["actions"], self._n_actions)
        for side in ("obs", "next_obs") if self._n_states else ():
            check.indices(side, saved.part(side)["0"], self._n_states or 0)
        self._own(buffer)
        written = slice(buffer.indices.stop)
        usage = self.usage
        usage.has_masks, usage.has_durations = "next_invalid" in state, "extra_duration" in state
        self._reserve(usage.has_masks, usage.has_durations)
        if usage.has_masks:
            state.fill("next_invalid", self.invalid[written])
        if usage.has_durations:
            state.fill("extra_duration", self.extra_duration[written])
            check.finite("extra_duration", self.extra_duration[written])


def _form(buffer: Fields) -> list[Any]:
    """The settings in which a saved buffer must agree with the agent."""
    names = "obs_layout", "action_layout", "n_envs", "autoreset_mode"
    return [*(buffer[name] for name in names), "gamma" in buffer]
