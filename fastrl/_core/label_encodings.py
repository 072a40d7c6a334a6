"""Encodings for states and actions that go by the user's own labels."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from .._mdp.labels import Labels, Shaped, as_labels
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .encodings import Encoding, Numbered
from .seen_states import SeenStates, are_plain, checked_state


def _batch(given: Any) -> list[Any] | None:
    """The entries of a list or an array, in which a row is a tuple. Anything else is one value."""
    if isinstance(given, list):
        return given
    if getattr(given, "ndim", 0) == 0:
        return None
    array = np.asarray(check.unwrapped(given) if hasattr(given, "detach") else given)
    if array.ndim != 2:
        return list(array.tolist())
    return list(zip(*array.T.tolist(), strict=True)) if array.size else [()] * len(array)


class ByLabel(Encoding):
    labelled = True

    def takes_tuple(self, given: tuple[Any, ...]) -> bool:
        return True

    def split(self, name: str, batch: Any) -> list[Any]:
        return [batch] if (rows := _batch(batch)) is None else rows


class Listed(ByLabel):
    """A fixed sequence of labels: those of `actions=`, or the tuples of `state_shape=`."""

    size: int

    def __init__(self, labels: Labels) -> None:
        self.labels, self.size = labels, len(labels)

    def __repr__(self) -> str:
        return f"{self.size:,} states{self.labels.sample()}"

    def read(self, name: str, given: Any) -> Any:
        is_table = type(given) is np.ndarray and given.ndim == 2 and given.shape[1] > 0
        if (rows := given if is_table else _batch(given)) is None or self._is_one(rows):
            return self._number(name, given if rows is None else tuple(rows))
        numbers = self.labels.find_all(rows)
        for k in np.flatnonzero(numbers < 0)[:1]:
            self._number(f"{name}[{k}]", self.split(name, given)[k])  # This raises.
        return numbers

    def _is_one(self, rows: Any) -> bool:
        """Where labels are tuples, a list or an array of numbers can only mean one of them."""
        could_be = len(rows) > 0 and np.isscalar(rows[0]) and isinstance(self.labels[0], tuple)
        return could_be and all(map(np.isscalar, rows)) and rows[0] not in self.labels

    def _number(self, name: str, label: Any) -> int:
        if (number := self.labels.find(label)) >= 0:
            return number
        if isinstance(self.labels, Shaped):
            expected = self.labels.expected(label, "state")
            raise IndexError(f"{name} is {brief(label)}; expected {expected}")
        raise ValueError(f"{name} is {brief(label)}; expected one of the actions {self.labels}")

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is int:
            return self.labels[encoded]
        labels = self.labels.take(encoded)
        are_numbers = all(type(label) in (int, float) for label in labels)
        return np.array(labels) if are_numbers else np.fromiter(labels, object, len(labels))


def encoding_of(labels: Labels) -> Numbered | Listed:
    return Numbered(len(labels)) if labels.numbered() else Listed(labels)


def checked_actions(actions: Any) -> Labels:
    if isinstance(actions, str | bytes | Set | Mapping) or not isinstance(actions, Iterable):
        raise TypeError(
            f"actions is {brief(actions)}; expected a list of labels, or else pass n_actions="
        )
    if isinstance(actions, range):
        check.count("the number of actions", len(actions), 1, check.MAX_PAIRS)
        return as_labels(np.arange(actions.start, actions.stop, actions.step))
    listed, places = _batch(actions) or list(actions), dict[Any, int]()
    check.count("the number of actions", len(listed), 1, check.MAX_PAIRS)
    for k, action in enumerate(listed):
        try:
            first = places.setdefault(action, k)
        except TypeError as error:
            raise TypeError(f"actions[{k}] is {brief(action)}, no label ({error})") from None
        if first != k or action != action:
            raise ValueError(f"actions[{k}] is {brief(action)}; expected distinct labels, not NaN")
    return as_labels(listed)


def checked_shape(state_shape: Any) -> Shaped:
    lengths = check.numeric("state_shape", state_shape)
    if lengths.ndim != 1 or not len(lengths):
        raise ValueError(f"state_shape is {brief(state_shape)}; expected a tuple of lengths")
    most, parts = check.MAX_PAIRS, enumerate(lengths.tolist())
    shape = [check.count(f"state_shape[{k}]", length, 1, most) for k, length in parts]
    if np.prod(shape, dtype=object) > most:
        raise ValueError(
            f"state_shape is {brief(state_shape)}, which has more than {most:,} states; leave it "
            "out, and the table holds only the states that occur"
        )
    return Shaped(shape)


class Growing(ByLabel):
    """Any hashable states. Reading one that has not been seen gives the table's last row.

    With `elements`, states are those of a Gymnasium space, and are kept as their integers.
    """

    def __init__(self, seen: SeenStates, elements: Any = None) -> None:
        self.seen, self.elements = seen, elements
        self.space = None if elements is None else elements.space

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.seen.n_rows

    def __repr__(self) -> str:
        return "a table that grows"

    def states_in(self, name: str, given: Any) -> tuple[list[Any], bool]:
        """The checked states of one value or of a batch, and whether it is one."""
        if self.elements is not None:
            return self.elements.keys_in(name, given)
        if (rows := _batch(given)) is None:
            return [checked_state(name, given)], True
        if are_plain(rows):
            return rows, False
        return [checked_state(f"{name}[{k}]", state) for k, state in enumerate(rows)], False

    def each_checked(self, name: str, values: list[Any]) -> list[Any]:
        """The checked states of some values from `split`."""
        if self.elements is None and are_plain(values):
            return values
        return [self.states_in(name, value)[0][0] for value in values]

    def read(self, name: str, given: Any) -> Any:
        states, single = self.states_in(name, given)
        return (self.seen.find(states[0]) if single else self.seen.find_all(states)) % self.size

    def takes_tuple(self, given: tuple[Any, ...]) -> bool:
        return self.elements is None or bool(self.elements.takes_tuple(given))

    def split(self, name: str, batch: Any) -> list[Any]:
        if self.elements is None:
            return super().split(name, batch)
        return self.elements.split(name, batch)

    def decode(self, encoded: Any) -> Any:
        states = self.seen.take(np.atleast_1d(encoded))
        states = states if self.elements is None else list(map(self.elements.element, states))
        return states[0] if type(encoded) is int else states


class Decoded(Labels):
    """The first `size` values of an encoding, as the user writes them."""

    def __init__(self, encoding: Encoding, size: int) -> None:
        self._encoding, self._size = encoding, size

    def __len__(self) -> int:
        return self._size

    def find(self, label: Any) -> int:
        try:
            number = self._encoding.read("label", label)
        except (TypeError, ValueError, IndexError):
            return -1
        return number if type(number) is int and number < len(self) else -1

    def numbered(self) -> bool:
        return isinstance(self._encoding, Numbered) and not self._encoding.first

    def take(self, numbers: Array) -> list[Any]:
        values = self._encoding.decode(numbers)
        return list(values.tolist() if getattr(values, "ndim", 0) == 1 else values)

    def expected(self, label: Any, kind: str) -> str:
        return f"one of the agent's {len(self):,}, such as {self.near(label)}"
