"""A ring's records and frames as the columns of a state dict, which copy none of their data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from .._io.arrays import BLOCK_BYTES, Pieces
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.replay.ring import IS_TERMINATED, IS_TRUNCATED, LINK_SHIFT
from .fields import Field
from .layout import Layout

_SIDES = "obs", "next_obs"
_FLAGS = {"terminated": IS_TERMINATED, "truncated": IS_TRUNCATED}
_ROWS = BLOCK_BYTES // 8


@dataclass(frozen=True)
class Column(Pieces):
    """It pickles as a NumPy array, and the pickle names nothing of fastrl's.

    Pickle copies an array that is not contiguous. So a part that is a view of one of `blocks` is
    pickled as that block, which all its columns share, with an offset and strides.
    """

    blocks: Sequence[Array] = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not (self.blocks and self.shape[0]):
            return np.asarray(self).__reduce_ex__(protocol)
        views = list(self.parts())
        if len(views) > 1:
            parts = [_viewing([b], v) for b, v in zip(self.blocks, views, strict=True)]
            return np.concatenate, (parts,)
        (block,), (view,) = self.blocks, views
        offset = view.ctypes.data - block.ctypes.data
        return np.ndarray, (view.shape, view.dtype, block, offset, view.strides)


def columns_of(layout: Layout, records: Array, frames: list[Array]) -> dict[str, Any]:
    """One column per field, with transition i in row i % capacity."""
    raw = [records.view(np.uint8)]

    def by_key(blocks: list[Array], *rows: Array) -> dict[str, Column]:
        keys = zip(*(_by_key(layout, part) for part in rows), strict=True)
        return {str(k): _viewing(blocks, *views) for k, views in enumerate(keys)}

    def marks(dtype: type, mask: int, shift: int = 0) -> Column:
        parts = [records["marks"][i : i + _ROWS] for i in range(0, len(records), _ROWS)]
        return Column(np.dtype(dtype), records.shape, lambda: ((x >> shift) & mask for x in parts))

    return {
        "actions": _viewing(raw, _typed(records["action"], layout.action)),
        "rewards": _viewing(raw, records["reward"]),
        **{name: marks(bool, bit) for name, bit in _FLAGS.items()},
        "continues": marks(np.uint32, 2**32 - 1, LINK_SHIFT),
        **{side: (_viewing if layout.pooled else by_key)(raw, records[side]) for side in _SIDES},
        "frames": by_key(frames, *frames) if layout.pooled else None,
    }


def read_records(fields: Fields, layout: Layout, records: Array, n_added: int) -> None:
    fields.fill("actions", _typed(records["action"], layout.action))
    check.finite("rewards", fields.fill("rewards", records["reward"]))
    for side in _SIDES:
        if layout.pooled:
            fields.fill(side, records[side])
        else:
            _read_keys(fields.part(side), layout, records[side])
    marks = fields.fill("continues", records["marks"])
    # A link beyond the newest transition could close a cycle, which n-step returns would follow.
    for first in range(0, len(marks), _ROWS):
        links = marks[first : first + _ROWS]
        newer = (n_added - 1 - first - np.arange(len(links))) % len(marks)
        if (links > newer).any():
            raise ValueError("continues leads beyond the newest transition")
    marks <<= LINK_SHIFT
    for name, bit in _FLAGS.items():
        np.bitwise_or(marks, bit, out=marks, where=fields.array(name, bool, marks.shape))


def read_frames(fields: Fields, layout: Layout, unpickled: Any) -> Array:
    """The frames of one key are most of a buffer, so an array fresh from a pickle is not copied."""
    n_frames, first = fields.shape("0")[0], layout.obs[0]
    fits = isinstance(unpickled, np.ndarray) and unpickled.dtype == first.dtype
    if fits and len(layout.obs) == 1:
        frames = np.require(unpickled, requirements=["C", "W"]).reshape(-1).view(np.uint8)
        return frames.reshape(n_frames, layout.frame_bytes)
    frames = layout.new_frames(0, n_frames)
    _read_keys(fields, layout, frames)
    return frames


def _viewing(blocks: list[Array], *views: Array) -> Column:
    shape = sum(map(len, views)), *views[0].shape[1:]
    return Column(views[0].dtype, shape, lambda: views, blocks)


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
