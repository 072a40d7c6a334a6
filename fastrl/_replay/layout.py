"""How transitions lie in memory: one record each, and a pool for the frames that they share."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from . import memory
from .fields import Field

_LARGE_OBS = 1024  # From this many bytes on, an observation is pooled even if it is not a stack.
MOST_ENVS = 2**24
_MOST_FRAMES = 2**32
_FRAME_BOOKKEEPING = 8  # These bytes hold a reference count and a place among the spare frames.
_FLOAT, _FLAG = Field((), np.dtype(np.float32)), Field((), np.dtype(bool))


class Layout:
    def __init__(
        self, capacity: Any, obs: list[Field], action: Field, n_envs: Any, frame_stack: Any
    ) -> None:
        self.obs, self.action, self.keyed = obs, action, obs[0].key is not None
        self.n_envs = check.count("n_envs", n_envs, 1, MOST_ENVS)
        self.capacity = check.count("capacity", capacity, least=self.n_envs)
        self.frame_stack = check.count("frame_stack", frame_stack, least=1)
        for field in obs:
            _check_stack(field.shape, self.frame_stack)
        self.frame_bytes = sum(field.n_bytes for field in obs) // self.frame_stack
        self.pooled = self.frame_stack > 1 or self.frame_bytes >= _LARGE_OBS
        # An episode needs a frame or two beyond one per step. Short ones make the pool grow.
        self._step_frames = 2 * self.frame_stack * self.n_envs
        self.first_frames = (self.capacity * 33 // 32 + 2 * self._step_frames) * self.pooled
        reward, index = Field((), _FLOAT.dtype, finite=True), Field((), np.dtype(np.int64))
        self.columns = [action, reward, _FLAG, _FLAG, _FLOAT, index, _FLOAT, *obs, *obs]

    def state_dict(self) -> dict[str, Any]:
        return {
            "capacity": self.capacity,
            "n_envs": self.n_envs,
            "frame_stack": self.frame_stack,
            "obs_layout": [{"key": part.key, **part.state_dict()} for part in self.obs],
            "action_layout": self.action.state_dict(),
        }

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        parts, action = fields["obs_layout"], fields["action_layout"]
        shapes = {part["key"]: part["shape"] for part in parts}
        dtypes = {part["key"]: part["dtype"] for part in parts}
        obs = obs_fields(shapes.get(None, shapes), dtypes.get(None, dtypes))
        action = Field.checked("action", action["shape"], action["dtype"])
        return cls(fields["capacity"], obs, action, fields["n_envs"], fields["frame_stack"])

    def _record_parts(self) -> list[tuple[str, str, tuple[int, ...]]]:
        obs = ("u4", (self.frame_stack,)) if self.pooled else ("u1", (self.frame_bytes,))
        return [
            ("reward", "f4", ()),
            ("marks", "u4", ()),
            ("obs", *obs),
            ("next_obs", *obs),
            ("action", "u1", (self.action.n_bytes,)),
        ]

    def n_bytes(self, n_frames: int) -> int:
        record = sum(np.dtype(kind).itemsize * sum(n or [1]) for _, kind, n in self._record_parts())
        return self.capacity * record + n_frames * (self.frame_bytes + _FRAME_BOOKKEEPING)

    def new_records(self) -> Array:
        return np.zeros(self.capacity, np.dtype(self._record_parts(), align=True))

    def new_frames(self, n_held: int, n_new: int) -> Array:
        total = n_held + n_new
        subject = f"capacity is {self.capacity:,}, which needs"
        memory.require(subject, self.n_bytes(total), " with so few frames shared")
        if total > _MOST_FRAMES:
            raise ValueError(f"{subject} over 2**32 frames")
        return np.zeros((n_new, self.frame_bytes), np.uint8)

    def more_frames(self, n_held: int) -> Array:
        free = memory.installed() - self.n_bytes(n_held)
        n_new = min(n_held // 8, free / (self.frame_bytes + _FRAME_BOOKKEEPING))
        return self.new_frames(n_held, max(int(n_new), self._step_frames))

    def require_frames(self, n_frames: int, n_rows: int) -> None:
        """Refuse rows that could leave the pool with more frames than the machine holds."""
        most = min(n_frames, 2 * self.frame_stack * self.capacity) + 2 * self._step_frames
        subject = f"obs has {n_rows:,} rows, with which the buffer may need"
        memory.require(subject, self.n_bytes(most), ", so add fewer at a time")

    def prepare_batches(self, name: str, n_bytes: float) -> None:
        """Check and prepare the memory for a batch that is larger than any so far."""
        memory.require(f"{name} asks for a batch of", n_bytes)
        memory.keep_on_heap(n_bytes)

    def split(self, name: str, value: Any) -> dict[Hashable, Any]:
        """A dict observation by key, also from a list with one dict per step or env."""
        keys = [field.key for field in self.obs]
        if check.holds_objects(value):
            rows = [self.split(f"{name}[{i}]", row) for i, row in enumerate(value)]
            return {key: [row[key] for row in rows] for key in keys}
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} is {brief(value)}; expected a dict with keys {brief(keys)}")
        if set(value) != set(keys):
            raise ValueError(f"{name} has keys {brief(list(value))}; expected {brief(keys)}")
        return dict(value)


def obs_fields(shape: Any, dtype: Any) -> list[Field]:
    """One field, or one for each key of a dict of shapes."""
    if not isinstance(shape, Mapping):
        return [Field.checked("obs", shape, dtype)]
    if not shape or None in shape:
        raise ValueError(
            f"obs_shape has keys {brief(list(shape))}; expected at least one, and not None"
        )
    dtypes = dtype if isinstance(dtype, Mapping) else dict.fromkeys(shape, dtype)
    if set(dtypes) != set(shape):
        raise ValueError(f"obs_dtype has keys {brief(list(dtypes))}; expected {brief(list(shape))}")
    return [Field.checked("obs", shape[key], dtypes[key], key) for key in shape]


def _check_stack(shape: tuple[int, ...], depth: int) -> None:
    """Refuse a lone image or a channels-last stack, though its height may divide by the depth."""
    channels = depth, 3 * depth
    lone_image = len(shape) == 2 and shape[0] != depth
    channels_last = len(shape) == 3 and shape[2] in channels and shape[0] not in channels
    if depth > 1 and (not shape or shape[0] % depth or lone_image or channels_last):
        raise ValueError(
            f"obs_shape is {shape} and frame_stack is {depth}; expected the shape of a whole "
            f"stack with its frames along the first axis, such as ({depth}, 84, 84)"
        )
