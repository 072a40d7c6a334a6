"""What the user calls a model's states or actions, and the numbers that they have in arrays."""

from __future__ import annotations

import difflib
import heapq
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array

_SHOWN = 3  # A message shows this many labels.
_IN_A_DICT = 10_000  # More integer labels are searched in sorted arrays, to save memory.
_SEARCHED = 20_000  # Near labels are sought among this many, so that an error comes at once.


class Labels(Sequence[Any]):
    """A read-only sequence of distinct labels, which quickly finds a label's number.

    Labels are compared as the keys of a dict are, so NumPy's integers equal Python's.
    """

    @abstractmethod
    def find(self, label: Any) -> int:
        """The label's number, or -1."""

    @abstractmethod
    def take(self, numbers: Array) -> list[Any]:
        """The labels that have these numbers."""

    def find_all(self, labels: list[Any] | Array) -> Array:
        """The number of each label, or -1. The rows of an array are tuples."""
        return np.fromiter(map(self.find, labels), np.int64, len(labels))

    def numbered(self) -> bool:
        """Whether each label is its own number."""
        return False

    def number(self, name: str, label: Any, kind: str = "state") -> int:
        """The number of a label, which the user gave as the argument `name`."""
        if (number := self.find(label)) < 0:
            raise ValueError(f"{name} is {brief(label)}; expected {self.expected(label, kind)}")
        return number

    def expected(self, label: Any, kind: str) -> str:
        """What a message offers in place of an unknown label."""
        return f"one of the model's {len(self):,} {kind}s, such as {self.near(label)}"

    def near(self, label: Any) -> str:
        """A few labels that resemble an unknown one."""
        return ", ".join(map(brief, self._near(label)))

    def _near(self, label: Any) -> list[Any]:
        known, text = self[:_SEARCHED], brief(label).strip("' ").lower()
        texts = {str(other)[:100].strip().lower(): other for other in known}
        return [texts[t] for t in difflib.get_close_matches(text, texts, _SHOWN)] or known[:_SHOWN]

    def name(self, number: Any) -> str:
        """The label with this number, as a message shows it."""
        return brief(self[int(number)])

    def sample(self) -> str:
        """What a printed summary adds to the number of labels."""
        shown = [*map(brief, self)] if len(self) <= 4 else [self.name(0), "...", self.name(-1)]
        return "" if self.numbered() else f" [{', '.join(shown)}]"

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        if (number := self.number("the label", value, "label")) not in range(len(self))[start:stop]:
            raise ValueError(f"{brief(value)} is not in that range")
        return number

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.take(np.arange(*key.indices(len(self))))
        if type(key) is int or np.ndim(key) == 0:
            return self.take(np.array([range(len(self))[key]]))[0]
        return self.take(np.arange(len(self))[key])

    def __iter__(self) -> Iterator[Any]:
        blocks = (self[k : k + 4096] for k in range(0, len(self), 4096))
        return itertools.chain.from_iterable(blocks)

    def __contains__(self, label: object) -> bool:
        return self.find(label) >= 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Labels | list | tuple | range):
            return NotImplemented
        return self is other or (len(self) == len(other) and list(self) == list(other))

    def __deepcopy__(self, memo: dict[int, Any]) -> Labels:
        return self

    def __repr__(self) -> str:
        if len(self) <= 20:
            return f"[{', '.join(map(brief, self))}]"
        return f"[{', '.join(map(brief, self[:_SHOWN]))}, ..., {brief(self[-1])}]"


class Numbers(Labels):
    """The labels 0 to n − 1."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __len__(self) -> int:
        return self._size

    def numbered(self) -> bool:
        return True

    def find(self, label: Any) -> int:
        number = _whole(label)
        return number if number is not None and 0 <= number < self._size else -1

    def take(self, numbers: Array) -> list[Any]:
        return list(numbers.tolist())

    def expected(self, label: Any, kind: str) -> str:
        return f"an integer from 0 to {self._size - 1}"


class Shaped(Labels):
    """All tuples of indices into a `shape`, in row-major order. `named` is their class, if any."""

    def __init__(self, shape: Iterable[int], named: Any = None) -> None:
        self.shape, self._named = tuple(map(int, shape)), named

    def __len__(self) -> int:
        return math.prod(self.shape)

    def find(self, label: Any) -> int:
        if (key := _key(label, len(self.shape))) is None:
            return -1
        number = 0
        for k, length in zip(key, self.shape, strict=True):
            if not 0 <= k < length:
                return -1
            number = number * length + k
        return number

    def find_all(self, labels: list[Any] | Array) -> Array:
        with suppress(ValueError):  # Some label is out of range, or has another length.
            if (keys := _integer_rows(labels)) is not None:
                return np.asarray(np.ravel_multi_index(tuple(keys.T), self.shape), np.int64)
        return super().find_all(labels)

    def take(self, numbers: Array) -> list[Any]:
        return _tuples([x.tolist() for x in np.unravel_index(numbers, self.shape)], self._named)

    def expected(self, label: Any, kind: str) -> str:
        return f"a tuple of integers from {self[0]} to {self[-1]}"


class Integers(Labels):
    """Labels in an int64 array: integers if it has one axis, and tuples of them if it has two."""

    def __init__(self, array: Array, named: Any = None) -> None:
        self.array, self._named = check.read_only(np.ascontiguousarray(array, np.int64)), named

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.array, self._named)

    def __len__(self) -> int:
        return len(self.array)

    def find(self, label: Any) -> int:
        if (key := self._key(label)) is None:
            return -1
        if len(self) <= _IN_A_DICT:
            return self._numbers.get(tuple(key), -1)
        order, columns = self._sorted
        low, high = 0, len(order)
        for column, k in zip(columns, key, strict=True):
            part = column[low:high]
            low, high = low + part.searchsorted(k), low + part.searchsorted(k, "right")
        return int(order[low]) if low < high else -1

    def take(self, numbers: Array) -> list[Any]:
        chosen = self.array[numbers]
        return chosen.tolist() if chosen.ndim == 1 else _tuples(chosen.T.tolist(), self._named)

    def distinct(self) -> bool:
        columns = self._sorted[1]
        return len(columns) > 0 and bool((columns[:, 1:] != columns[:, :-1]).any(axis=0).all())

    def _key(self, label: Any) -> list[int] | None:
        return _key((label,), 1) if self.array.ndim == 1 else _key(label, self.array.shape[1])

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {tuple(key): k for k, key in enumerate(self.array.reshape(len(self), -1).tolist())}

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        columns = self.array.reshape(len(self), -1).T
        order = np.lexsort(columns[::-1])
        return order, np.ascontiguousarray(columns[:, order])

    def _near(self, label: Any) -> list[Any]:
        if (key := self._key(label)) is None:
            return super()._near(label)
        distance = abs(self.array.reshape(len(self), -1) - np.array(key, float)).sum(axis=1)
        return self.take(np.argsort(distance, kind="stable")[:_SHOWN])


class Objects(Labels):
    """Labels of any hashable kind."""

    def __init__(self, labels: list[Any]) -> None:
        self._labels = labels

    def __len__(self) -> int:
        return len(self._labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._labels)

    def find(self, label: Any) -> int:
        try:
            return self._numbers.get(_as_tuple(label), -1)
        except TypeError:  # It cannot be hashed.
            return -1

    def take(self, numbers: Array) -> list[Any]:
        return [self._labels[k] for k in numbers.tolist()]

    def distinct(self) -> bool:
        return len(self._numbers) == len(self._labels)

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {label: number for number, label in enumerate(self._labels)}

    def _near(self, label: Any) -> list[Any]:
        numbers = [other for other in self._labels if isinstance(other, float)]
        if numbers and isinstance(value := plain(label), int | float) and abs(value) < 1e300:
            return heapq.nsmallest(_SHOWN, numbers, key=lambda other: abs(other - value))
        return super()._near(label)

    def __getstate__(self) -> dict[str, Any]:
        return {"_labels": self._labels}


def as_labels(given: Iterable[Any] | Array) -> Labels:
    """Hold distinct labels in the most compact form. An integer array's rows are tuples."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "i":
        if given.ndim == 1 and np.array_equal(given, np.arange(len(given))):
            return Numbers(len(given))
        return Integers(given)
    labels = list(given)
    kinds, width = set(map(type, labels)), 0
    if kinds == {tuple}:
        kinds, widths = set(map(type, itertools.chain(*labels))), set(map(len, labels))
        width = widths.pop() if len(widths) == 1 else -1
    if width >= 0 and kinds and all(k is int or issubclass(k, np.integer) for k in kinds):
        try:
            flat = np.fromiter(map(int, itertools.chain(*labels) if width else labels), np.int64)
            return as_labels(flat.reshape(-1, width) if width else flat)
        except OverflowError:
            pass
    if any(k is tuple or issubclass(k, np.generic) for k in kinds):
        labels = list(map(plain, labels))
    return Objects(labels)


def plain(label: Any) -> Any:
    """A label with Python's numbers and text in place of NumPy's."""
    if type(label) is tuple:
        return tuple(map(plain, label))
    return label.item() if isinstance(label, np.generic) and label.dtype.kind in "biufUS" else label


def _tuples(columns: list[list[int]], named: Any) -> list[Any]:
    """The rows of some columns, as tuples or as those of a `named` class."""
    rows = zip(*columns, strict=True)
    return list(map(named._make, rows) if named else rows)


def _integer_rows(labels: list[Any] | Array) -> Array | None:
    """The labels as an array, if they are all tuples of one length whose entries fit int64."""
    if isinstance(labels, np.ndarray):
        return labels if labels.ndim == 2 and np.can_cast(labels.dtype, np.int64) else None
    if set(map(type, labels)) != {tuple} or len(set(map(len, labels))) != 1:
        return None
    entries = list(itertools.chain.from_iterable(labels))
    with suppress(OverflowError):
        if entries and set(map(type, entries)) <= {int, np.int64}:
            return np.array(entries, np.int64).reshape(len(labels), -1)
    return None


def _whole(label: Any) -> int | None:
    """The int64 that a label equals, if there is one."""
    if type(label) is int:
        return label if -(2**63) <= label < 2**63 else None
    if getattr(label, "ndim", None) == 0 and not isinstance(label, np.generic):
        label = label.item()  # It is an array or a tensor.
    is_number = isinstance(label, Number | np.bool_) and not isinstance(label, np.timedelta64)
    if not is_number:
        return None
    try:
        number = int(label.real)
    except (ValueError, OverflowError):  # It is NaN or infinite.
        return None
    return number if number == label and -(2**63) <= number < 2**63 else None


def _as_tuple(label: Any) -> Any:
    """A list or an array's row stands for the tuple of its entries."""
    if isinstance(label, np.ndarray) and label.ndim == 1:
        return tuple(label.tolist())
    return tuple(label) if isinstance(label, list) else label


def _key(label: Any, width: int) -> list[int] | None:
    if not isinstance(label := _as_tuple(label), tuple) or len(label) != width:
        return None
    key = [k for k in map(_whole, label) if k is not None]
    return key if len(key) == width else None
