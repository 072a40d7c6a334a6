"""A replay buffer's fields: one array per column, with transition i in row i % capacity."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._io.arrays import BLOCK_BYTES, Pieces
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.replay.ring import IS_TERMINATED, IS_TRUNCATED, LINK_SHIFT
from .buffers import _AUTORESET_MODES, ReplayBuffer
from .fields import Field
from .layout import Layout
from .storage import State, Storage

_SETTINGS = "capacity", "n_envs", "n_steps", "gamma", "frame_stack"
_SIDES = "obs", "next_obs"
_ROWS = BLOCK_BYTES // 8


def to_fields(buffer: ReplayBuffer) -> dict[str, Any]:
    storage = buffer._storage
    if storage.ring.fault:  # loading would make its faulty transitions available
        raise storage.loop_error()
    layout, state = storage.layout, storage.state()
    records, exponent = state.records, storage.settings.priority_exponent

    def watched(parts: Iterable[Array]) -> Iterator[Array]:
        yield from parts
        if storage.ring.span() != (state.oldest, state.n_added):
            raise RuntimeError("another thread changed the buffer while it was being saved")

    def column(*parts: Array) -> Pieces:
        return Pieces(
            parts[0].dtype, (sum(map(len, parts)), *parts[0].shape[1:]), lambda: watched(parts)
        )

    def by_key(*blocks: Array) -> dict[str, Pieces]:
        keys = zip(*(_by_key(layout, block) for block in blocks), strict=True)
        return {str(k): column(*parts) for k, parts in enumerate(keys)}

    def marks(dtype: type, mask: int, shift: int = 0) -> Pieces:
        parts = [records["marks"][i : i + _ROWS] for i in range(0, len(records), _ROWS)]
        return Pieces(
            np.dtype(dtype), records.shape, lambda: watched((x >> shift) & mask for x in parts)
        )

    modes = {code: mode for mode, code in _AUTORESET_MODES.items()}
    return {
        **{name: getattr(buffer, name) for name in _SETTINGS},
        "autoreset_mode": modes[storage.settings.autoreset],
        "priority_exponent": exponent,
        "obs_layout": [{"key": part.key, **_described(part)} for part in layout.obs],
        "action_layout": _described(layout.action),
        "oldest": state.oldest,
        "n_added": state.n_added,
        "generator": state.generator,
        "latest": state.latest,
        "actions": column(_typed(records["action"], layout.action)),
        "rewards": column(records["reward"]),
        "terminated": marks(bool, IS_TERMINATED),
        "truncated": marks(bool, IS_TRUNCATED),
        "continues": marks(np.uint32, 2**32 - 1, LINK_SHIFT),
        **{side: (column if layout.pooled else by_key)(records[side]) for side in _SIDES},
        "frames": by_key(*state.frames) if layout.pooled else None,
        "masses": None if exponent is None else column(state.masses),
        "highest_mass": state.highest_mass,
    }


def from_fields(cls: type[ReplayBuffer], fields: Fields) -> ReplayBuffer:
    buffer = cls(**_arguments(fields))
    empty = buffer._storage
    layout, n_added = copy.copy(empty.layout), check.count("n_added", fields["n_added"])
    records, frames = empty.records[:n_added], []
    fields.fill("actions", _typed(records["action"], layout.action))
    check.finite("rewards", fields.fill("rewards", records["reward"]))
    _read_marks(fields, records["marks"], n_added)
    for side in _SIDES:
        if layout.pooled:
            fields.fill(side, records[side])
        else:
            _read_keys(fields.part(side), layout, records[side])
    if layout.pooled:
        n_frames = fields.part("frames").shape("0")[0]
        frames = [layout.new_frames(0, n_frames)]
        _read_keys(fields.part("frames"), layout, frames[0])
    uniform = empty.settings.priority_exponent is None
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
    buffer._storage = Storage(layout, empty.settings, 0, state, empty.records)  # checks the state
    return buffer


def _described(field: Field) -> dict[str, Any]:
    return {"shape": list(field.shape), "dtype": field.dtype.name}


def _arguments(fields: Fields) -> dict[str, Any]:
    arguments = {name: fields[name] for name in (*_SETTINGS, "autoreset_mode")}
    if "priority_exponent" in fields:
        arguments["priority_exponent"] = fields["priority_exponent"]
    for name in ("shape", "dtype"):
        by_key = {part["key"]: part[name] for part in fields["obs_layout"]}
        arguments[f"obs_{name}"] = by_key.get(None, by_key)
        arguments[f"action_{name}"] = fields["action_layout"][name]
    return arguments


def _typed(rows: Array, field: Field, depth: int = 1) -> Array:
    """Rows of bytes, viewed as a field's values, or as the frames of a stack this deep."""
    shape = field.shape if depth == 1 else (field.shape[0] // depth, *field.shape[1:])
    return rows.view(field.dtype).reshape((len(rows), *shape), copy=False)


def _by_key(layout: Layout, frames: Array) -> Iterator[Array]:
    first = 0
    for field in layout.obs:
        size = field.n_bytes // layout.frame_stack
        yield _typed(frames[:, first : first + size], field, layout.frame_stack)
        first += size


def _read_keys(fields: Fields, layout: Layout, frames: Array) -> None:
    for k, part in enumerate(_by_key(layout, frames)):
        fields.fill(str(k), part)


def _read_marks(fields: Fields, marks: Array, n_added: int) -> None:
    fields.fill("continues", marks)
    # A step beyond the newest transition could close a circle, which n-step returns would follow.
    for first in range(0, len(marks), _ROWS):
        links = marks[first : first + _ROWS]
        newer = (n_added - 1 - first - np.arange(len(links))) % len(marks)
        if (links > newer).any():
            raise ValueError("continues leads beyond the newest transition")
    marks <<= LINK_SHIFT
    for name, bit in ("terminated", IS_TERMINATED), ("truncated", IS_TRUNCATED):
        np.bitwise_or(marks, bit, out=marks, where=fields.array(name, bool, marks.shape))
