"""Number the elements of a Gymnasium space, or list the numbers in one."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from . import checks as check
from .messages import brief


class Numbering:
    """Elements are numbered in row-major order of their parts, each part from its lowest value."""

    def __init__(self, name: str, space: Any) -> None:
        self.space = space
        self._name = name
        self._digits = list(_digits(name, space))
        if sum(math.log2(size) for _, size in self._digits) > math.log2(check.MAX_PAIRS):
            advice = "; pass features=, or use DQN" if name == "observation" else ""
            raise ValueError(f"{_part(name, (), space)} has too many elements for a table{advice}")
        self.size = math.prod(size for _, size in self._digits)
        self._first = self._digits[0][0] if isinstance(space, spaces.Discrete) else None
        parts = space.spaces if isinstance(space, spaces.Tuple) else [None]
        self._is_flat = all(type(part) is spaces.Discrete for part in parts)

    def index(self, element: Any) -> int:
        try:
            index = 0
            values = element if self._is_flat else flatten(self.space, element)
            for value, (low, size) in zip(values, self._digits, strict=True):
                if not (low <= value < low + size and value == int(value)):
                    break
                index = index * size + int(value) - low
            else:
                return index
        except (TypeError, ValueError, LookupError):
            pass
        raise ValueError(
            f"the {self._name} {brief(element)} is not in the space {brief(self.space)}"
        )

    def read(self, name: str, elements: Any) -> Any:
        """The indices of an array of elements of a Discrete space."""
        return check.indices(name, elements, self.size, first=self._first or 0)

    def element(self, index: int) -> Any:
        if self._first is not None:
            return index + self._first
        values = []
        for low, size in reversed(self._digits):
            index, digit = divmod(index, size)
            values.append(low + digit)
        return assemble(self.space, reversed(values))

    def indices(self, rows: Any) -> Any:
        """As `index`, for each int64 row of an element's integers. None if one is out of range."""
        lows, sizes, strides = self._grid
        digits = rows - (least := np.array(lows, np.int64))
        inside = (rows >= least) & (digits.view(np.uint64) < sizes.view(np.uint64))
        return digits @ strides if check.every(inside) else None

    def elements(self, indices: Any) -> Any:
        """As `element`, for an array of indices into a space whose elements are arrays."""
        (lows, sizes, strides), dtype = self._grid, self.space.dtype
        rows = (indices[:, None] // strides % sizes).astype(dtype) + np.array(lows, dtype)
        return rows.reshape(len(indices), *self.space.shape)

    @cached_property
    def _grid(self) -> tuple[list[int], Any, Any]:
        sizes = np.array([size for _, size in self._digits], np.int64)
        return [low for low, _ in self._digits], sizes, self.size // sizes.cumprod()


def parts_of(space: Any) -> dict[Any, Any]:
    """The subspaces of a Tuple or a Dict by their keys. Any other space has none."""
    if isinstance(space, spaces.Dict):
        return dict(space.items())
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


def leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The spaces within a space that have no parts, each with the keys that lead to it."""
    if not parts_of(space):
        yield path, space
    for key, part in parts_of(space).items():
        yield from leaves(part, (*path, key))


def count_numbers(space: Any) -> int:
    require_fixed_size("observation", space, lambda leaf: leaf.shape is not None)
    return sum(math.prod(leaf.shape) for _, leaf in leaves(space))


def is_flattenable(leaf: Any) -> bool:
    try:
        return leaf.is_np_flattenable
    except NotImplementedError:  # A package's own kind of space need not say.
        return False


def require_fixed_size(role: str, space: Any, fits: Callable[[Any], bool]) -> None:
    """Refuse the first part of a space that `fits` rejects, and name a wrapper that helps."""
    for path, leaf in leaves(space):
        if fits(leaf):
            continue
        remedy = f"turn it into numbers with gymnasium.wrappers.Transform{role.title()}"
        parts = parts_of(space).items()
        kept = [key for key, part in parts if all(fits(x) for _, x in leaves(part))]
        if kept and role == "observation":
            dropping = f"gymnasium.wrappers.FilterObservation(env, {brief(kept)})"
            remedy = f"drop it with {dropping}, or {remedy}"
        raise TypeError(f"{_part(role, path, leaf)} has no fixed size in numbers; {remedy}")


def _part(role: str, path: tuple[Any, ...], leaf: Any) -> str:
    if not path:
        return f"the {role} space {brief(leaf)}"
    return f"the part {role}{''.join(f'[{brief(key)}]' for key in path)}, a {type(leaf).__name__},"


def is_finite(space: Any) -> bool:
    try:
        list(_digits("observation", space))
    except TypeError:
        return False
    return True


def has_only_integers(space: Any) -> bool:
    parts = [leaf for _, leaf in leaves(space)]
    return all(leaf.shape is not None and np.dtype(leaf.dtype).kind in "biu" for leaf in parts)


def count_elements(space: Any) -> float:
    """It is infinite for a space that is not finite."""
    if not is_finite(space):
        return math.inf
    return math.prod(size for _, size in _digits("observation", space))


def _digits(name: str, space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[int, int]]:
    """The lowest value and the number of values of each integer in an element."""
    if not path:
        require_fixed_size(name, space, lambda leaf: leaf.shape is not None)
    match space:
        case spaces.Tuple() | spaces.Dict():
            for key, part in parts_of(space).items():
                yield from _digits(name, part, (*path, key))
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
            why = "no table fits it; pass features=, or"
            if name == "action":
                why = "no learner can compare all actions;"
            raise TypeError(
                f"{_part(name, path, space)} is not finite, so {why} "
                "discretise it within finite bounds, as "
                f"gymnasium.wrappers.Discretize{name.title()} does"
            )


def flatten(space: Any, element: Any) -> list[Any]:
    kind = type(space)
    if kind is spaces.Discrete:
        return [element]
    if issubclass(kind, spaces.Tuple):
        parts = zip(space.spaces, element, strict=True)
        return [value for part in parts for value in flatten(*part)]
    if issubclass(kind, spaces.Dict):
        return [value for key, part in space.items() for value in flatten(part, element[key])]
    return (element.ravel() if type(element) is np.ndarray else np.ravel(element)).tolist()


def assemble(space: Any, values: Iterator[int]) -> Any:
    match space:
        case spaces.Discrete():
            return next(values)
        case spaces.Tuple():
            return tuple(assemble(part, values) for part in space.spaces)
        case spaces.Dict():
            return {key: assemble(part, values) for key, part in space.items()}
        case _:
            return np.fromiter(values, space.dtype, math.prod(space.shape)).reshape(space.shape)
