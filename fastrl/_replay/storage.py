"""The arrays behind a ring, and how they are saved and restored."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.autoreset import NEXT_STEP, Autoreset, checked_mode
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.replay.ring import IS_TERMINATED, IS_TRUNCATED, Ring
from . import columns, memory
from .batch import Batch
from .layout import Layout

_TREE_BYTES = 11  # Per transition: its float64 mass, and its share of the tree's sums and minima.
_MOST_STEPS = 2**16


class Settings(NamedTuple):
    n_steps: int
    gamma: float | None
    autoreset_mode: str | None
    priority_exponent: float | None  # None for uniform sampling.

    @classmethod
    def checked(cls, n_steps: Any, gamma: Any, mode: Any, exponent: Any) -> Self:
        n_steps = check.count("n_steps", n_steps, 1, _MOST_STEPS)
        if gamma is None and n_steps > 1:
            raise ValueError(f"n_steps is {n_steps}, which needs gamma")
        gamma = None if gamma is None else check.fraction("gamma", gamma)
        exponent = None if exponent is None else check.fraction("priority_exponent", exponent)
        return cls(n_steps, gamma, checked_mode(mode), exponent)


class State(NamedTuple):
    """What a ring starts from. Pickles of release 0.1.0 name this class and fix its fields."""

    oldest: int
    n_added: int
    generator: Array  # The words of an SFC64.
    latest: Array  # For each env, the index of its last transition, or -1.
    records: Array
    frames: list[Array]
    masses: Array  # By slot, the priority to the power of the exponent.
    highest_mass: float


class Storage:
    def __init__(
        self, layout: Layout, settings: Settings, seed: check.Seed, pickled: State | None = None
    ) -> None:
        """An empty ring. Only the drop-in's pickles of release 0.1.0 pass `pickled`."""
        self.layout, self.settings = layout, settings
        n_bytes = self._n_bytes(layout.first_frames)
        memory.require(f"capacity is {layout.capacity:,}, which needs", n_bytes)
        self._rng = np.random.SFC64(check.seeds(seed, 4))
        self.records = layout.new_records()
        if pickled:
            self.settings = settings._replace(autoreset_mode="Disabled")  # It was a number then.
            self.records[: len(pickled.records)] = pickled.records
        latest = np.full(layout.n_envs, -1)
        empty = State(0, 0, self._words(), latest, self.records[:0], [], np.zeros(0), 1.0)
        self._start(pickled or empty, self._new_autoreset())

    def n_bytes(self) -> int:
        return self._n_bytes(sum(map(len, self.ring.blocks)))

    def clear(self) -> None:
        self.ring.clear()
        if self.settings.autoreset_mode != NEXT_STEP:  # There, the awaited reset steps still come.
            self.ring.follow(self._new_autoreset())

    def another_generator(self) -> np.random.BitGenerator:
        """One that is independent of the ring's, and follows from the same seed."""
        return np.random.SFC64(self._words())

    def set_returns(self, n_steps: Any, gamma: Any) -> None:
        """Records hold single steps, so this applies to those that are stored already."""
        old = self.settings
        self.settings = new = Settings.checked(n_steps, gamma, *old[2:])
        if new.n_steps == old.n_steps and new.gamma is not None and old.gamma is not None:
            self.ring.gamma = new.gamma
        else:
            self._restart(self._latest, self.ring.autoreset)

    def set_n_envs(self, n_envs: int) -> None:
        """Keep every transition. The open episodes of envs that are gone stop where they are."""
        old, latest = self.layout, np.full(n_envs, -1)
        self.layout = Layout(old.capacity, old.obs, old.action, n_envs, old.frame_stack)
        latest[: old.n_envs] = self._latest[:n_envs]
        self._restart(latest, self._new_autoreset())

    def state_dict(self) -> dict[str, Any]:
        oldest, n_added = self.ring.span()
        records, frames = self.records[:n_added], []
        n_frames = self._frames_used(records)
        for block in self.ring.blocks:
            frames.append(block[:n_frames])
            if not (n_frames := n_frames - len(frames[-1])):
                break
        uniform = self.settings.priority_exponent is None
        masses, highest = (None, 1.0) if uniform else self.ring.masses()
        return {
            **self.layout.state_dict(),
            **self.settings._asdict(),
            "oldest": oldest,
            "n_added": n_added,
            "generator": self._words(),
            "latest": self._latest.copy(),
            "autoreset": self.ring.autoreset.state_dict(),
            **columns.columns_of(self.layout, records, frames),
            "masses": None if masses is None else masses[:n_added],
            "highest_mass": highest,
        }

    @classmethod
    def from_fields(cls, fields: Fields, unpickled: Mapping[str, Any] | None = None) -> Self:
        """`unpickled` is the dict behind `fields`, if nothing else will use its arrays."""
        layout = Layout.from_fields(fields)
        self = cls(layout, Settings.checked(*(fields[name] for name in Settings._fields)), 0)
        n_added, frames = check.count("n_added", fields["n_added"]), []
        records = self.records[:n_added]
        columns.read_records(fields, layout, records, n_added)
        if layout.pooled:
            spare = unpickled and unpickled["frames"]["0"]
            frames = [columns.read_frames(fields.part("frames"), layout, spare)]
        uniform = self.settings.priority_exponent is None
        state = State(
            oldest=check.count("oldest", fields["oldest"]),
            n_added=n_added,
            generator=fields.array("generator", np.uint64, (4,)),
            latest=fields.array("latest", np.int64, (layout.n_envs,)),
            records=records,
            frames=frames,
            masses=np.zeros(0) if uniform else fields.array("masses", np.float64, records.shape),
            highest_mass=check.number("highest_mass", fields["highest_mass"]),
        )
        autoreset = self._new_autoreset()
        if fields.version > 1:
            autoreset.load_state_dict(fields.part("autoreset"))
        elif autoreset.mode == NEXT_STEP:
            held = state.latest >= max(0, n_added - layout.capacity)
            marks = self.records["marks"][state.latest % layout.capacity]
            autoreset.resetting[:] = held & (marks & (IS_TERMINATED | IS_TRUNCATED) != 0)
        self._start(state, autoreset)
        return self

    def _start(self, state: State, autoreset: Autoreset) -> None:
        """Build the ring. It takes over the state's frames, and its records are in place."""
        self._check(state)
        layout = self.layout
        self._rng.state = self._rng.state | {"state": {"state": state.generator}}
        self._latest = np.array(state.latest, np.int64)
        blocks = [np.require(block, np.uint8, ["C", "W"]) for block in state.frames if len(block)]
        if (n_frames := sum(map(len, blocks))) < layout.first_frames:
            blocks.append(layout.new_frames(n_frames, layout.first_frames - n_frames))
        state = state._replace(latest=self._latest, frames=blocks)
        self.ring = Ring(layout, self.settings, state, self.records, self._rng, autoreset, Batch)

    def _restart(self, latest: Array, autoreset: Autoreset) -> None:
        """Build a new ring on the records, frames and priorities of the old one."""
        ring, uniform = self.ring, self.settings.priority_exponent is None
        oldest, n_added = ring.span()
        masses, highest = (np.zeros(0), 1.0) if uniform else ring.masses()
        held = self.records[:n_added], ring.blocks, masses[:n_added], highest
        self._start(State(oldest, n_added, self._words(), latest, *held), autoreset)

    def _new_autoreset(self) -> Autoreset:
        return Autoreset(self.settings.autoreset_mode, self.layout.n_envs, exact_finals=True)

    def _n_bytes(self, n_frames: int) -> int:
        tree = 0 if self.settings.priority_exponent is None else _TREE_BYTES * self.layout.capacity
        return self.layout.n_bytes(n_frames) + tree

    def _words(self) -> Array:
        return self._rng.state["state"]["state"]

    def _frames_used(self, records: Array) -> int:
        if not (self.layout.pooled and len(records)):
            return 0
        return int(max(records["obs"].max(), records["next_obs"].max())) + 1

    def _check(self, state: State) -> None:
        """The ring uses indices and frame numbers without checking them."""
        if not (
            max(0, state.n_added - self.layout.capacity) <= state.oldest <= state.n_added < 2**62
            and np.all((state.latest >= -1) & (state.latest < state.n_added))
            and self._frames_used(state.records) <= sum(map(len, state.frames))
            and np.all((state.masses >= 0) & (state.masses <= state.highest_mass))
            and 1 <= state.highest_mass < 1e39
        ):
            raise ValueError("the saved buffer is damaged, or was changed while it was saved")
