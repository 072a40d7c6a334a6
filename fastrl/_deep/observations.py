"""How observations are checked, how they are stored, and what a network is given."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from .._replay.fields import Field
from .._utils import checks as check
from ..kernels.compiler.jit import Array

LARGEST = float(np.finfo(np.float32).max)
_FEW = 48  # entries, up to which Python tests them faster than NumPy


class Observations:
    """Arrays. Those of one byte an entry are stored as they are, and all others as float32."""

    def __init__(self, shape: Any, dtype: Any, brightest: float = 255) -> None:
        field = Field.checked("obs", shape, dtype)
        self._field = Field(
            field.shape, field.dtype if field.dtype.itemsize == 1 else np.dtype("f")
        )
        if field.dtype.kind == "c":
            raise TypeError(f"obs_dtype is {field.dtype}; a network takes real numbers")
        self._given_dtype = field.dtype
        self.shape, self.dtype = self._field.shape, self._field.dtype
        self.input_shape = self.shape or (1,)
        self.scale = 1 / max(float(brightest), 1) if self.dtype == np.uint8 else 1.0
        self._floats = self.dtype.kind == "f"
        self._few = self._floats and math.prod(self.shape) <= _FEW

    def __repr__(self) -> str:
        return f"observations of shape {self.shape}"

    def one(self, name: str, obs: Any) -> Any:
        """The stored form of one observation. It may be the caller's own array."""
        if type(obs) is np.ndarray and obs.shape == self.shape:
            if self._few and obs.dtype.kind == "f":
                if math.hypot(*obs.ravel().tolist()) <= LARGEST:
                    return obs.astype(np.float32, copy=False)
            elif obs.dtype == self.dtype:
                return check.finite(name, obs) if self._floats else obs
        return self._converted(name, check.numeric(name, obs), ())

    def many(self, name: str, obs: Any, n: int) -> Array:
        """The stored form of n observations."""
        return self._converted(name, check.numeric(name, obs), (n,))

    def rows(self, name: str, batch: Any) -> list[Any]:
        """The observations of a batch, unchecked."""
        return list(
            batch if check.holds_objects(batch) else np.atleast_1d(check.numeric(name, batch))
        )

    def count(self, obs: Any) -> int | None:
        """The length of a batch, or None for one observation."""
        if type(obs) is int:
            return None
        array = obs if type(obs) is np.ndarray else check.numeric("obs", obs)
        return len(array) if array.ndim > len(self.shape) else None

    def _converted(self, name: str, array: Array, leading: tuple[int, ...]) -> Array:
        if array.dtype == self.dtype and array.shape == leading + self.shape:
            return check.finite(name, array) if self._floats else array
        if self._floats and array.dtype.kind != "f":
            array = array.astype(np.float64)  # the network would round large integers anyway
        return self._field.convert(name, check.finite(name, array), leading, 1)

    def original(self, stored: Any) -> Any:
        """What a policy or mask function is given: a copy, in which integers can index again."""
        return np.array(stored, self._given_dtype)

    def load(self, stored: Tensor, inputs: Tensor) -> None:
        """Write a batch of stored observations into float32 `inputs`, (n, *input_shape)."""
        inputs.copy_(stored if self.shape else stored.unsqueeze(1))


class States(Observations):
    """Elements of a Discrete space: stored as numbers from 0, and one-hot to the network."""

    def __init__(self, n_states: int, first: int = 0) -> None:
        self.shape, self.dtype, self.scale = (), np.dtype(np.int64), 1.0
        self.input_shape, self.n_states, self._first = (n_states,), n_states, first

    def __repr__(self) -> str:
        return f"states {self._first} to {self._first + self.n_states - 1}"

    def one(self, name: str, obs: Any) -> Any:
        if type(obs) is int and 0 <= obs - self._first < self.n_states:
            return obs - self._first
        return int(self._converted(name, check.numeric(name, obs), ()))

    def _converted(self, name: str, array: Array, leading: tuple[int, ...]) -> Array:
        if array.shape != leading:
            array = check.shaped(name, array, leading, (*leading, 1)).reshape(leading)
        return check.indices(name, array, self.n_states, first=self._first)

    def original(self, stored: Any) -> Any:
        return int(stored) + self._first

    def load(self, stored: Tensor, inputs: Tensor) -> None:
        inputs.zero_().scatter_(1, stored.unsqueeze(1), 1.0)


class Flattened(Observations):
    """Elements of any other space, as `gymnasium.spaces.flatten` makes vectors of them."""

    def __init__(self, space: Any) -> None:
        if not space.is_np_flattenable:
            raise TypeError(f"the observation space {space} has no fixed size, as a network needs")
        super().__init__(spaces.flatdim(space), np.float32)
        self._space, self._layout, start = space, [], 0
        for path, leaf in _leaves(space):
            self._layout.append((path, leaf, start, start := start + spaces.flatdim(leaf)))

    def __repr__(self) -> str:
        return f"observations in {self._space}"

    def one(self, name: str, obs: Any) -> Any:
        flat, obs = np.zeros(self.shape), by_position(obs)
        try:
            if isinstance(self._space, spaces.Tuple) and len(obs) != len(self._space):
                raise ValueError(f"{len(obs)} parts")
            for path, space, start, stop in self._layout:
                value = reduce(getitem, path, obs)
                if type(space) is spaces.Discrete:  # Gymnasium's own code takes 15 µs
                    number = value if type(value) is int else check.numeric(name, value).item()
                    flat[start + range(space.start, space.start + space.n).index(number)] = 1
                elif (
                    isinstance(space, spaces.MultiDiscrete)
                    and check.numeric(name, value) not in space
                ):
                    raise ValueError(f"{value} is not in {space}")
                else:
                    flat[start:stop] = np.asarray(spaces.flatten(space, value)).reshape(
                        stop - start
                    )
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(f"{name} is {obs!r}; expected an element of {self._space}") from error
        return super().one(name, flat)

    def many(self, name: str, obs: Any, n: int) -> Array:
        rows = [self.one(f"{name}[{i}]", row) for i, row in enumerate(self.rows(name, obs))]
        return check.shaped(name, np.reshape(rows, (-1, *self.shape)), (n, *self.shape))

    def rows(self, name: str, batch: Any) -> list[Any]:
        try:
            return _rows(self._space, by_position(batch))
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(f"{name} is no batch of elements of {self._space}") from error

    def count(self, obs: Any) -> int | None:
        (path, space, *_), obs = self._layout[0], by_position(obs)
        listed = bool(path) and _is_listed(obs)  # a batch, unless it lists one tuple's parts
        try:
            first = reduce(getitem, path, obs)
            shape = () if type(first) is int else np.shape(first)
        except (TypeError, ValueError, LookupError):
            return len(obs) if listed else None  # `one` says what is wrong
        if listed:
            return None if shape == space.shape and not isinstance(first, dict) else len(obs)
        return len(first) if len(shape) > len(space.shape) else None

    def original(self, stored: Any) -> Any:
        return spaces.unflatten(self._space, stored)


def by_position(values: Any) -> Any:
    """pandas would index by label, and iterate over a frame's column names."""
    return values.to_numpy() if hasattr(values, "iloc") else values


def _is_listed(batch: Any) -> bool:
    """Whether a batch holds whole elements. A tuple is itself an element, or holds arrays."""
    if isinstance(batch, np.ndarray | Tensor):
        return batch.ndim > 0 and not getattr(batch.dtype, "names", None)
    return check.holds_objects(batch) and not isinstance(batch, tuple)


def _parts(space: Any) -> dict[Any, Any]:
    if isinstance(space, spaces.Dict):
        return dict(space.items())
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


def _leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The spaces within a space that have no parts, each with the keys that lead to it."""
    if not _parts(space):
        yield path, space
    for key, part in _parts(space).items():
        yield from _leaves(part, (*path, key))


def _rows(space: Any, batch: Any) -> list[Any]:
    """From a list of elements, or from a vector env's dict or tuple of arrays."""
    parts = _parts(space)
    if not parts or _is_listed(batch):
        return list(batch)
    rows = zip(*(_rows(part, batch[key]) for key, part in parts.items()), strict=True)
    keyed = isinstance(space, spaces.Dict)
    return [dict(zip(parts, row, strict=True)) if keyed else row for row in rows]


def for_space(space: Any) -> Observations:
    if isinstance(space, spaces.Discrete):
        return States(int(space.n), int(space.start))
    if isinstance(space, spaces.Box):
        return Observations(space.shape, space.dtype, space.high.max())
    if isinstance(space, spaces.MultiBinary):
        return Observations(space.shape, space.dtype)
    return Flattened(space)
