"""The arrays behind a ring, and its whole state as numbers and plain arrays."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.replay.ring import LINK_SHIFT, LOST_FINAL_OBS, REUSED_ARRAY, STORED_RESET, Ring
from . import memory
from .batch import Batch
from .layout import Layout

_TREE_BYTES = 11  # per transition: its float64 mass, and its share of the sums and minima above
LOOP_FAULTS = {
    REUSED_ARRAY: "obs and next_obs have been the same array, which changes between calls: the env "
    "overwrites its observation, so obs was lost. Copy it before calling env.step",
    STORED_RESET: "autoreset_mode is None, and every episode so far opens with a step from the "
    "last one's final observation, as when a vector env's resets are stored as transitions. Pass "
    "the env's mode, which is 'NextStep' by default, or 'Disabled' if these steps are real",
    LOST_FINAL_OBS: "next_obs has been the next episode's first observation at every truncation so "
    "far. In SameStep mode it must be info['final_obs']; if it is, pass autoreset_mode='Disabled'",
}


class Settings(NamedTuple):
    n_steps: int
    gamma: float | None
    autoreset: int
    priority_exponent: float | None  # None for uniform sampling


class State(NamedTuple):
    """The large arrays are views of the part of the buffer that has been written."""

    oldest: int
    n_added: int
    generator: Array  # the words of an SFC64
    latest: Array  # for each env, the index of its last transition, or -1
    records: Array
    frames: list[Array]
    masses: Array  # priorities to the power of the exponent, by slot
    highest_mass: float


class Storage:
    def __init__(
        self,
        layout: Layout,
        settings: Settings,
        seed: check.Seed,
        state: State | None = None,
        records: Array | None = None,
    ) -> None:
        """An empty ring, or one that carries on from `state`, whose frames it takes over.

        `records` spares a copy, if the state's are the start of that whole array.
        """
        self.layout, self.settings = layout, settings
        memory.require(
            f"capacity is {layout.capacity:,}, which needs", self._n_bytes(layout.first_frames)
        )
        self._generator = np.random.SFC64(check.seeds(seed, 4))
        self.records = layout.new_records() if records is None else records
        if state is None:
            state = self._empty_state()
        self._check(state)
        self._generator.state = self._generator.state | {"state": {"state": state.generator}}
        self.records[: len(state.records)] = state.records
        self._latest = np.array(state.latest, np.int64)
        blocks = [np.require(block, np.uint8, ["C", "W"]) for block in state.frames if len(block)]
        if (n_frames := sum(map(len, blocks))) < layout.first_frames:
            blocks.append(layout.new_frames(n_frames, layout.first_frames - n_frames))
        arrays = self.records, self._latest, blocks
        self.ring = Ring(
            layout, Batch, self._generator, *arrays, state.n_added, state.oldest, *settings[:3]
        )
        if settings.priority_exponent is not None:
            self.ring.prioritize(settings.priority_exponent, state.masses, state.highest_mass)

    def n_bytes(self) -> int:
        return self._n_bytes(sum(map(len, self.ring.blocks)))

    def loop_error(self) -> ValueError:
        """What the steps have shown to be wrong with the loop that adds them."""
        fault = LOOP_FAULTS[self.ring.fault]
        return ValueError(f"{fault}. The buffer refuses to add or sample until it is cleared")

    def state(self) -> State:
        oldest, n_added = self.ring.span()
        records, frames = self.records[:n_added], []
        n_frames = self._frames_used(records)
        for block in self.ring.blocks:
            frames.append(block[:n_frames])
            n_frames -= len(frames[-1])
        uniform = self.settings.priority_exponent is None
        masses, highest = (np.zeros(0), 1.0) if uniform else self.ring.masses()
        latest = self._latest.copy()
        return State(
            oldest, n_added, self._words(), latest, records, frames, masses[:n_added], highest
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.layout, self.settings, 0, self.state())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        state = self.state()
        frames = [block.copy() for block in state.frames]
        return type(self)(self.layout, self.settings, 0, state._replace(frames=frames))

    def _n_bytes(self, n_frames: int) -> int:
        tree = 0 if self.settings.priority_exponent is None else _TREE_BYTES * self.layout.capacity
        return self.layout.n_bytes(n_frames) + tree

    def _words(self) -> Array:
        return self._generator.state["state"]["state"]

    def _empty_state(self) -> State:
        latest = np.full(self.layout.n_envs, -1)
        return State(0, 0, self._words(), latest, self.records[:0], [], np.zeros(0), 1.0)

    def _frames_used(self, records: Array) -> int:
        if not (self.layout.pooled and len(records)):
            return 0
        return int(max(records["obs"].max(), records["next_obs"].max())) + 1

    def _check(self, state: State) -> None:
        """The ring follows slots, links and frame numbers without looking at them."""
        layout, records, masses = self.layout, state.records, state.masses
        if not (
            max(0, state.n_added - layout.capacity) <= state.oldest <= state.n_added < 2**62
            and records.dtype == self.records.dtype
            and records.shape == (min(state.n_added, layout.capacity),)
            and state.latest.shape == (layout.n_envs,)
            and np.all((state.latest >= -1) & (state.latest < state.n_added))
            and np.all(records["marks"] >> LINK_SHIFT < len(records))
            and all(block.shape[1:] == (layout.frame_bytes,) for block in state.frames)
            and self._frames_used(records) <= sum(map(len, state.frames))
            and len(masses) == (0 if self.settings.priority_exponent is None else len(records))
            and np.all((masses >= 0) & (masses <= state.highest_mass))
            and 1 <= state.highest_mass < 1e39
        ):
            raise ValueError(
                "the saved replay buffer is damaged, or was changed while it was saved"
            )
