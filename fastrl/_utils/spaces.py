"""Read the elements of a Gymnasium space as numbers for a table, or as vectors for features."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from . import checks as check


class Numbering:
    """Elements are numbered in row-major order of their parts, each part from its lowest value."""

    def __init__(self, name: str, space: Any) -> None:
        self.space = space
        self._name = name
        self._digits = list(_digits(name, space))
        if sum(math.log2(size) for _, size in self._digits) > math.log2(check.MAX_PAIRS):
            raise ValueError(f"the {name} space {space} has too many elements for a table")
        self.size = math.prod(size for _, size in self._digits)
        self._first = self._digits[0][0] if isinstance(space, spaces.Discrete) else None
        self.is_range = self._first is not None

    @staticmethod
    def is_plain(space: Any) -> bool:
        """Whether the elements are their own numbers."""
        return isinstance(space, spaces.Discrete) and space.start == 0

    def index(self, element: Any) -> int:
        if self._first is not None and type(element) is int:
            index = element - self._first
            if 0 <= index < self.size:
                return index
        try:
            index = 0
            for value, (low, size) in zip(_flatten(self.space, element), self._digits, strict=True):
                if not (low <= value < low + size and value == int(value)):
                    break
                index = index * size + int(value) - low
            else:
                return index
        except (TypeError, ValueError, LookupError):
            pass
        raise ValueError(f"the {self._name} {element!r} is not in the space {self.space}")

    def read(self, name: str, elements: Any, ignored: Any = False) -> Any:
        """The index of one element, or those of a sequence; 0 where `ignored`."""
        if self._first is not None:
            if type(elements) is int and 0 <= elements - self._first < self.size:
                return elements - self._first
            return check.indices(name, elements, self.size, ignored, self._first)[()]
        return _each(self.space, elements, ignored, self.index, 0)

    def elements(self, indices: Any) -> Any:
        """The reverse of `read`."""
        if self._first is not None or type(indices) is int:
            return self.element(indices)
        listed = [self.element(index) for index in indices.tolist()]
        return listed if self.space.shape is None else np.array(listed)

    def element(self, index: int) -> Any:
        if self._first is not None:
            return index + self._first
        values = []
        for low, size in reversed(self._digits):
            index, digit = divmod(index, size)
            values.append(low + digit)
        return _assemble(self.space, reversed(values))


class Flattening:
    """An element's numbers side by side, in row-major order of its parts."""

    def __init__(self, space: Any) -> None:
        self.space, self.size = space, _count_numbers(space)

    @staticmethod
    def is_plain(space: Any) -> bool:
        return len(space.shape or ()) == 1

    def read(self, name: str, elements: Any, ignored: Any = False) -> Any:
        """The vector of one element, or those of a sequence; zeros where `ignored`."""

        def vector(element: Any) -> list[Any]:
            with suppress(TypeError, ValueError, LookupError):
                if len(numbers := _flatten(self.space, element)) == self.size:
                    return numbers
            raise ValueError(f"{name} has {element!r}, which does not fit the space {self.space}")

        vectors = _each(self.space, elements, ignored, vector, [0] * self.size)
        return vectors if type(vectors) is list else vectors.reshape(-1, self.size)


def _each(space: Any, elements: Any, ignored: Any, read: Callable[[Any], Any], blank: Any) -> Any:
    elements = np.asarray(elements) if hasattr(elements, "__array__") else elements
    if ignored is not False and np.ndim(ignored) == 0 and ignored:
        return blank
    if _is_single(space, elements):
        return read(elements)
    skipped = np.broadcast_to(ignored, len(elements))
    return np.array([blank if skip else read(x) for x, skip in zip(elements, skipped, strict=True)])


def _parts(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for part in space.values() if isinstance(space, Mapping) else space:
            yield from _parts(part)
    else:
        yield space


def _count_numbers(space: Any) -> int:
    if any(part.shape is None for part in _parts(space)):
        raise TypeError(f"the observation space {space} has no fixed number of numbers")
    return sum(math.prod(part.shape) for part in _parts(space))


def is_finite(space: Any) -> bool:
    try:
        list(_digits("observation", space))
    except TypeError:
        return False
    return True


def _digits(name: str, space: Any) -> Iterator[tuple[int, int]]:
    """The lowest value and the number of values of each integer in an element."""
    match space:
        case spaces.Tuple() | spaces.Dict():
            for part in space.values() if isinstance(space, Mapping) else space:
                yield from _digits(name, part)
        case spaces.Discrete():
            yield int(space.start), int(space.n)
        case spaces.MultiDiscrete():
            yield from zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        case spaces.MultiBinary():
            yield from [(0, 2)] * math.prod(space.shape)
        case spaces.Box() if np.dtype(space.dtype).kind in "biu" and space.is_bounded():
            bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
            yield from ((int(low), high - low + 1) for low, high in bounds)
        case _:
            raise TypeError(
                f"the {name} space {space} is not finite, so no table fits it; "
                f"{'pass features=, or ' if name == 'observation' else ''}bound it and "
                f"discretise it, as gymnasium.wrappers.Discretize{name.title()} does"
            )


def _flatten(space: Any, element: Any) -> list[Any]:
    kind = type(space)
    if kind is spaces.Discrete:
        return [element]
    if issubclass(kind, spaces.Tuple):
        parts = zip(space.spaces, element, strict=True)
        return [value for part in parts for value in _flatten(*part)]
    if issubclass(kind, spaces.Dict):
        return [value for key, part in space.items() for value in _flatten(part, element[key])]
    return np.ravel(element).tolist()


def _assemble(space: Any, values: Iterator[int]) -> Any:
    match space:
        case spaces.Discrete():
            return next(values)
        case spaces.Tuple():
            return tuple(_assemble(part, values) for part in space.spaces)
        case spaces.Dict():
            return {key: _assemble(part, values) for key, part in space.items()}
        case _:
            return np.fromiter(values, space.dtype, math.prod(space.shape)).reshape(space.shape)


def _is_single(space: Any, elements: Any) -> bool:
    match space:
        case spaces.Tuple():
            if not hasattr(elements, "__len__"):
                return True
            return len(elements) > 0 and _is_single(space[0], next(iter(elements)))
        case spaces.Dict():
            return isinstance(elements, Mapping)
        case _ if type(elements) is int:
            return True
        case _:
            return np.ndim(elements) <= len(space.shape)
