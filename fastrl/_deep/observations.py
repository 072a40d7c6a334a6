"""The encodings of a deep learner's observations, and the input that its network gets from each."""

import math
from functools import reduce
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from .._core.encodings import Encoding, Numbered
from .._core.space_encodings import Elementwise
from .._replay.fields import Field
from .._utils import checks as check
from .._utils.messages import brief
from .._utils.spaces import is_flattenable, leaves, require_fixed_size
from ..kernels.compiler.jit import Array
from ..kernels.deep.optimizers import LARGEST

_FEW = 48  # Up to this many entries, Python tests them faster than NumPy does.


class Observations(Encoding):
    """An encoding that a network can take."""

    scale = 1.0  # The built-in convolutional network multiplies its input by this.

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.shape or (1,)

    def load(self, stored: Tensor, inputs: Tensor) -> None:
        """Write a batch of encoded observations into float32 `inputs`, (n, *input_shape)."""
        if stored.dtype == torch.bool:  # Bytes convert four times as fast.
            stored = stored.view(torch.uint8)
        inputs.copy_(stored if self.shape else stored.unsqueeze(1))


class Arrays(Observations):
    """Arrays with one byte an entry are stored as they are, and all others as float32."""

    def __init__(self, space: Any) -> None:
        self.space, self.shape = space, space.shape
        self.dtype = space.dtype if space.dtype.itemsize == 1 else np.dtype(np.float32)
        if self.dtype == np.uint8:
            self.scale = 1 / max(float(space.high.max()), 1)
        self._field, self._floats = Field(self.shape, self.dtype), self.dtype.kind == "f"
        self._few = self._floats and math.prod(self.shape) <= _FEW

    def __repr__(self) -> str:
        return f"observations of shape {self.shape}"

    def read(self, name: str, given: Any) -> Any:
        array = check.numeric(name, given)
        few = self._few and array.shape == self.shape and array.dtype.kind == "f"
        if few and math.hypot(*array.ravel().tolist()) <= LARGEST:
            return array.astype(np.float32, copy=False)
        scalars = self.shape == (1,) and array.ndim == 1 and len(array) != 1
        leading = array.shape[:1] if array.ndim > len(self.shape) or scalars else ()
        if array.dtype == self.dtype and array.shape == leading + self.shape:
            return check.finite(name, array) if self._floats else array
        if self._floats and array.dtype.kind != "f":
            array = array.astype(np.float64)  # The network would round large integers anyway.
        return self._field.convert(name, check.finite(name, array), leading, 1)

    def decode(self, encoded: Any) -> Any:
        """A copy in the space's own dtype, so that a function can index with integers."""
        return np.array(encoded, self.space.dtype)


class States(Numbered, Observations):
    """The elements of a Discrete space, which the network gets as one-hot vectors."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def decode(self, encoded: Any) -> Any:
        return int(encoded) + self.first

    def load(self, stored: Tensor, inputs: Tensor) -> None:
        inputs.zero_().scatter_(1, stored.unsqueeze(1), 1.0)


class Flattened(Elementwise, Observations):
    """The elements of any other space, as `gymnasium.spaces.flatten` makes vectors of them."""

    def __init__(self, space: Any) -> None:
        require_fixed_size("observation", space, is_flattenable)
        super().__init__(space)
        self._vectors = Arrays(array_space(spaces.flatdim(space), np.float32))
        self.shape, self.dtype = self._vectors.shape, self._vectors.dtype
        self._layout, start = [], 0
        for path, leaf in leaves(space):
            place = slice(start, start := start + spaces.flatdim(leaf))
            self._layout.append((path, leaf, place, _one_hots(leaf, place.start)))

    def __repr__(self) -> str:
        return f"observations in {brief(self.space)}"

    def encode(self, name: str, element: Any) -> Any:
        flat = np.zeros(self.shape)
        try:
            if isinstance(self.space, spaces.Tuple) and len(element) != len(self.space):
                raise ValueError(f"{len(element)} parts")
            for path, leaf, place, one_hots in self._layout:
                value = reduce(getitem, path, element)
                if one_hots is None:
                    width = place.stop - place.start
                    flat[place] = np.asarray(spaces.flatten(leaf, value)).reshape(width)
                    continue
                # Gymnasium's own code takes 15 µs for this.
                numbers = _integers_of(name, leaf, value)
                for number, (start, choices) in zip(numbers, one_hots, strict=True):
                    flat[start + choices.index(number)] = 1
        except (TypeError, ValueError, LookupError) as error:
            raise self._misfit(name, element) from error
        return self._vectors.read(name, flat)

    def encode_columns(self, columns: list[Array]) -> Array | None:
        flat = np.zeros((len(columns[0]), *self.shape))
        for (_, leaf, place, one_hots), column in zip(self._layout, columns, strict=True):
            if one_hots is not None:
                starts, lows, highs = np.array([(k, x.start, x.stop) for k, x in one_hots]).T
                numbers = column.astype(np.int64, casting="safe")
                if not check.every((lows <= numbers) & (numbers < highs)):
                    return None
                flat[np.arange(len(flat))[:, None], numbers - lows + starts] = 1
            elif type(leaf) in (spaces.Box, spaces.MultiBinary):
                exact = np.can_cast(column.dtype, leaf.dtype) or leaf.dtype == np.float32
                if not exact:
                    return None
                flat[:, place] = column
            else:
                return None
        return self._vectors.read("state", flat)

    def decode(self, encoded: Any) -> Any:
        return spaces.unflatten(self.space, encoded)


def _one_hots(leaf: Any, start: int) -> list[tuple[int, range]] | None:
    """Where each one-hot vector of a leaf starts, and the integers that it stands for."""
    if type(leaf) is not spaces.Discrete and not isinstance(leaf, spaces.MultiDiscrete):
        return None
    sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).tolist()
    parts = zip(
        accumulate(sizes, initial=start), np.ravel(leaf.start).tolist(), sizes, strict=False
    )
    return [(first, range(low, low + size)) for first, low, size in parts]


def _integers_of(name: str, leaf: Any, value: Any) -> list[Any]:
    if type(leaf) is spaces.Discrete:
        is_integer = type(value) is int or type(value) is np.int64
        return [int(value) if is_integer else check.numeric(name, value).item()]
    array = check.numeric(name, value)
    if array.shape != leaf.shape or array.dtype.kind == "f":
        raise ValueError(f"{brief(value)} is not in {brief(leaf)}")
    return list(array.ravel().tolist())


def array_space(shape: Any, dtype: Any) -> Any:
    """The space of all arrays of the `obs_shape` and `obs_dtype` that a user gave."""
    field = Field.checked("obs", shape, dtype)
    kind: Any = field.dtype.type
    if field.dtype.kind == "c":
        raise TypeError(f"obs_dtype is {field.dtype}; a network takes real numbers")
    low, high = (-np.inf, np.inf) if field.dtype.kind == "f" else field.limits
    return spaces.Box(low, high, field.shape, kind)


def for_space(space: Any) -> Observations:
    if isinstance(space, spaces.Discrete):
        return States(int(space.n), int(space.start), space)
    return Arrays(space) if isinstance(space, spaces.Box | spaces.MultiBinary) else Flattened(space)
