"""States and actions as compiled code holds them: rows of integers, called keys."""

from typing import Any

import numpy as np

from ..._utils.messages import brief
from ...kernels.compiler.generators import Form
from ...kernels.compiler.jit import Array
from ...kernels.functions.numbering import STRIDE, UNKNOWN, KeyTable, number_keys
from ..labels import Integers, Labels, as_labels
from .space import named_class

_SLOTS_PER_KEY = 3


def as_keys(name: str, labels: list[Any], reals: bool = False) -> tuple[Array, Form]:
    """The keys and the form of plain labels. With `reals`, one float makes all parts floats."""
    width, is_real = len(labels[0]) if isinstance(labels[0], tuple) else 0, False
    for label in labels:
        parts = label if width and isinstance(label, tuple) else (label,)
        others = [p for p in parts if not (isinstance(p, int) and -(2**63) <= p < 2**63)]
        fits, is_real = all(reals and isinstance(p, float) for p in others), is_real or bool(others)
        if not fits or len(parts) != max(width, 1) or isinstance(label, tuple) != bool(width):
            kind = "numbers" if reals else "integers"
            raise TypeError(
                f"{name} has {brief(label)}; an @njit function takes only {kind}, or tuples of "
                f"{kind} of one length. A plain function takes any hashable value"
            )
    keys = np.array(labels, np.float64 if is_real else np.int64).view(np.int64)
    return keys.reshape(len(labels), -1), Form(width, is_real, named_class(labels[0]))


def label_of(key: Array, form: Form) -> Any:
    parts = (key.view(np.float64) if form.is_real else key).tolist()
    return form.named(*parts) if form.named else tuple(parts) if form.width else parts[0]


class Keys:
    """Numbers keys in the order of their arrival. `table` is replaced as it grows."""

    def __init__(self, form: Form, keys: Array | None = None) -> None:
        self.form = form
        self._make(np.empty((0, max(form.width, 1)), np.int64) if keys is None else keys, 2)

    def __len__(self) -> int:
        return self.table.size.item()

    @property
    def keys(self) -> Array:
        return self.table.keys[: len(self)]

    def label(self, number: int) -> Any:
        return label_of(self.table.keys[number], self.form)

    def labels(self, order: Array | None = None) -> Labels:
        keys = self.keys.copy() if order is None else self.keys[order]
        if self.form.is_real:
            return as_labels(label_of(key, self.form) for key in keys)
        return Integers(keys, self.form.named) if self.form.width else as_labels(keys[:, 0])

    def order(self) -> Array:
        """The numbers of the keys, from the least key to the greatest."""
        return np.lexsort(self.keys.T[::-1])

    def number(self, keys: Array, places: Array | None = None, out: Array | None = None) -> Array:
        """The numbers of `keys`, of which new ones are added. They go to out[places] if given."""
        if places is None or out is None:
            places, out = np.arange(len(keys), dtype=np.uint32), np.empty(len(keys), np.uint32)
        while (done := number_keys(self.table, keys, places, out)) < len(keys):
            keys, places = keys[done:], places[done:]
            self._make(self.keys, 4 if len(self) < 2**20 else 2)
        return out

    def reserve(self, capacity: int) -> None:
        """Make room for so many keys."""
        if capacity > len(self.table.keys):
            self._make(self.keys, 1, capacity)

    def _make(self, keys: Array, growth: int, least: int = 1024) -> None:
        capacity = max(growth * len(keys), least)
        slots = np.full(-(-_SLOTS_PER_KEY * capacity // STRIDE) * STRIDE + 1, UNKNOWN, np.uint32)
        room = np.empty((capacity, keys.shape[1]), np.int64)
        self.table = KeyTable(room, slots, np.zeros(1, np.int64))
        self.number(keys)
