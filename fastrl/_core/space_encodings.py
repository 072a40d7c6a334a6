"""Encodings for the Gymnasium spaces whose elements are neither one integer nor one vector."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from .._utils import checks as check
from .._utils.messages import brief
from .._utils.spaces import Numbering, assemble, count_numbers, flatten, leaves, parts_of
from ..kernels.compiler.jit import Array
from .encodings import Encoding, Numbered

_FEW = 6  # Fewer elements are encoded faster one at a time.


class Elementwise(Encoding):
    """Encodes the elements of a space one at a time, or a batch of usual ones part by part.

    A batch is a list or an array of elements, or a vector env's dict or tuple of arrays.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self._first_path, self._first_leaf = next(leaves(space))

    def encode(self, name: str, element: Any) -> Any:
        raise NotImplementedError

    def encode_columns(self, columns: list[Array]) -> Array | None:
        """A batch, from an (n, k) array for each leaf. None leaves the elements to `encode`."""
        raise NotImplementedError

    def read(self, name: str, given: Any) -> Any:
        given = _by_position(given)
        if not self._is_batch(given):
            return self.encode(name, given)
        with suppress(TypeError, ValueError, LookupError, OverflowError):  # `encode` says why.
            columns = _columns(self.space, given, _lists_elements(given))
            are_even = len(set(map(len, columns))) == 1
            if are_even and (encoded := self.encode_columns(columns)) is not None:
                return encoded
        rows = [self.encode(f"{name}[{i}]", x) for i, x in enumerate(self.split(name, given))]
        return np.array(rows, self.dtype).reshape(-1, *self.shape)

    def takes_tuple(self, given: tuple[Any, ...]) -> bool:
        """A vector env has a Tuple space's batch as a tuple too, with an array for each part."""
        if not self._is_batch(given):
            return True
        return isinstance(self.space, spaces.Tuple) and _holds_columns(self.space, given)

    def _is_batch(self, given: Any) -> bool:
        try:
            first = reduce(getitem, self._first_path, given)
            if type(first) is int:
                return False
            return isinstance(first, dict) or np.ndim(first) > len(self._first_leaf.shape)
        except (TypeError, ValueError, LookupError):
            return _lists_elements(given)  # If it does not, `encode` says what is wrong.

    def split(self, name: str, batch: Any) -> list[Any]:
        try:
            return _elements(self.space, _by_position(batch))
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(f"{name} is not a batch of elements of {brief(self.space)}") from error

    def _misfit(self, name: str, element: Any) -> ValueError:
        return ValueError(f"{name} is {brief(element)}; expected an element of {brief(self.space)}")


class NumberedElements(Elementwise):
    """The elements of a finite space, by their `Numbering`."""

    size: int

    def __init__(self, role: str, space: Any) -> None:
        self._numbering = Numbering(role, space)
        self.size = self._numbering.size
        super().__init__(space)

    def __repr__(self) -> str:
        return f"{self.size:,} states"

    def encode(self, name: str, element: Any) -> int:
        try:
            return self._numbering.index(element)
        except ValueError:
            raise self._misfit(name, element) from None

    def encode_columns(self, columns: list[Array]) -> Array | None:
        return self._numbering.indices(_integers(columns))

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is int:
            return self._numbering.element(encoded)
        if self.space.shape is not None:
            return self._numbering.elements(encoded)
        return [self._numbering.element(index) for index in encoded.tolist()]


class FlatElements(Elementwise):
    """An element's numbers side by side, in row-major order of its parts."""

    dtype = np.dtype(np.float64)

    def __init__(self, space: Any) -> None:
        self.shape = (count_numbers(space),)
        super().__init__(space)

    def __repr__(self) -> str:
        return f"{self.shape[0]:,} inputs"

    def encode(self, name: str, element: Any) -> Any:
        vector = None
        with suppress(TypeError, ValueError, LookupError):
            vector = np.array(flatten(self.space, element), np.float64)
        if vector is None or vector.shape != self.shape:
            raise self._misfit(name, element)
        return check.finite(name, vector)

    def encode_columns(self, columns: list[Array]) -> Array | None:
        return check.finite("state", np.concatenate(columns, axis=1, dtype=np.float64))


class IntegerElements(Elementwise):
    """The elements of a space of integers, as the keys of a table that grows.

    A key is the tuple of an element's integers, or one integer if the space has the shape ().
    """

    def __init__(self, space: Any) -> None:
        self.shape = (count_numbers(space),)
        parts = space.spaces if isinstance(space, spaces.Tuple) else [space]
        self._is_key = all(part.shape == () for part in parts)  # An element is its own key.
        super().__init__(space)

    def encode(self, name: str, element: Any) -> Any:
        try:
            with suppress(TypeError, ValueError, LookupError):
                values = flatten(self.space, element)
                integers = np.array(values, np.int64)
                if integers.shape == self.shape and integers.tolist() == values:
                    return integers
        except OverflowError:
            raise ValueError(
                f"{name} is {brief(element)}; expected integers that fit int64"
            ) from None
        raise self._misfit(name, element)

    def encode_columns(self, columns: list[Array]) -> Array | None:
        return _integers(columns)

    def keys_in(self, name: str, given: Any) -> tuple[list[Any], bool]:
        """The keys of one element or of a batch, and whether it is one."""
        integers = self.read(name, given)
        rows = integers.reshape(-1, *self.shape).tolist()
        keys = [row[0] for row in rows] if self.space.shape == () else list(map(tuple, rows))
        return keys, integers.ndim == 1

    def element(self, key: Any) -> Any:
        return key if self._is_key else assemble(self.space, iter(key))


def numbered(role: str, space: Any) -> Numbered | NumberedElements:
    """The encoding of a finite space. `role` is "observation" or "action"."""
    if not isinstance(space, spaces.Discrete):
        return NumberedElements(role, space)
    return Numbered(Numbering(role, space).size, int(space.start), space if space.start else None)


def _by_position(given: Any) -> Any:
    """pandas would index by label, and NumPy reads a tensor's entries faster than Python does."""
    tabular = hasattr(given, "iloc") or hasattr(given, "requires_grad")
    if not tabular:
        return given
    return np.asarray(check.unwrapped(given) if hasattr(given, "detach") else given)


def _holds_columns(space: Any, batch: Any) -> bool:
    try:
        return not any(isinstance(reduce(getitem, path, batch), tuple) for path, _ in leaves(space))
    except (TypeError, LookupError):
        return False


def _lists_elements(batch: Any) -> bool:
    """Whether a batch holds whole elements, and not one array for each part of the space."""
    if isinstance(batch, np.ndarray):
        return batch.ndim > 0 and not batch.dtype.names
    return not isinstance(batch, tuple) and check.holds_objects(batch)


def _columns(space: Any, batch: Any, listed: bool) -> list[Array]:
    """An (n, k) array for each leaf, from whole elements if `listed`. It raises for an odd form."""
    parts, keyed = parts_of(space), isinstance(space, spaces.Dict)
    if (listed or not parts) and len(batch) < _FEW:
        raise ValueError
    listed = listed and bool(parts or type(batch) is not np.ndarray or batch.dtype.hasobject)
    kinds = set(map(type, batch)) if listed else {type(batch)}
    if not parts:
        if not all(k is np.ndarray or issubclass(k, int | float | np.generic) for k in kinds):
            raise TypeError
        array = np.array(list(batch)) if listed else batch
        if array.dtype.kind not in "biuf" or array.shape[1:] != space.shape:
            raise ValueError
        return [array.reshape(len(array), -1)]
    if not kinds <= ({dict, OrderedDict} if keyed else {tuple}):
        raise TypeError
    if keyed:
        split = [[row[key] for row in batch] if listed else batch[key] for key in parts]
    else:
        split = list(zip(*batch, strict=True) if listed else batch)
    pairs = zip(parts.values(), split, strict=True)
    return [column for part, values in pairs for column in _columns(part, values, listed)]


def _integers(columns: list[Array]) -> Array:
    return np.concatenate(columns, axis=1, dtype=np.int64, casting="safe")


def _elements(space: Any, batch: Any) -> list[Any]:
    parts, keyed = parts_of(space), isinstance(space, spaces.Dict)
    if isinstance(batch, Mapping) and not keyed:  # Its keys would be read as the elements.
        raise TypeError("only a Dict space has a dict for a batch")
    if not parts or _lists_elements(batch):
        return list(map(_by_position, batch))
    rows = zip(*(_elements(part, batch[key]) for key, part in parts.items()), strict=True)
    return [dict(zip(parts, row, strict=True)) if keyed else row for row in rows]
