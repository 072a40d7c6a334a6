"""The states of a table that grows, numbered in the order of their arrival."""

from itertools import chain, count, repeat
from typing import Any

import numpy as np

from .._mdp.functions.keys import Keys, as_keys
from .._mdp.labels import Labels, as_labels, plain
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.generators import Form
from ..kernels.compiler.jit import Array
from ..kernels.functions.numbering import UNKNOWN, drop_keys, find_key

_USUAL_MOST, _USUAL_NUMBERS = 2**24, 2**28
_FIRST_ROWS = 64
_PLAIN = frozenset([int, str, bytes])
_INTEGERS = frozenset([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])])
# A step may bring two new states, and the last row stands for all those that have not been seen.
SPARE_ROWS = 3
_SEARCH_COST = 64  # A call that searches the keys takes as long as putting so many into a dict.


def checked_state(name: str, state: Any) -> Any:
    """One state as it is kept, with Python's integers and text in place of NumPy's."""
    if _PLAIN.issuperset(map(type, state if type(state) is tuple else (state,))):
        return state
    if type(state) is tuple and _INTEGERS.issuperset(map(type, state)):
        return tuple(map(int, state))
    if getattr(state, "ndim", None) == 0 and not isinstance(state, np.generic):
        state = state.item()  # It is an array or a tensor.
    if state is None:
        raise TypeError(f"{name} is None; expected a state")
    _require_discrete(name, state, state)
    try:
        hash(state)
    except TypeError as error:
        raise TypeError(
            f"{name} is {brief(state)}, which cannot be a state ({error}); use a tuple, text, an "
            "integer or another hashable value"
        ) from None
    return plain(state)


def are_plain(states: list[Any]) -> bool:
    """Whether all states can be kept as they are, which is much faster to tell than for each."""
    kinds = set(map(type, states))
    return _PLAIN.issuperset(map(type, chain.from_iterable(states)) if kinds == {tuple} else kinds)


def _require_discrete(name: str, state: Any, part: Any) -> None:
    if isinstance(part, tuple | frozenset):
        for inner in part:
            _require_discrete(name, state, inner)
    elif isinstance(part, float | complex | np.inexact):
        raise TypeError(
            f"{name} is {brief(state)}, but a table takes no floats, which seldom recur; pass "
            "features= for continuous states, or turn them into integers"
        )
    elif hasattr(part, "requires_grad"):  # Its hash is its identity, so it would never recur.
        raise TypeError(f"{name} is {brief(state)}, which has a {type(part).__name__}; use int()")


def checked_most(max_states: Any, n_actions: int, width: int = 1, least: int = 1) -> int:
    """`max_states`, or by default what 2 GiB hold of the values and of `width` integers each."""
    if max_states is None:
        return max(1, min(_USUAL_MOST, _USUAL_NUMBERS // (n_actions + width)))
    return check.count("max_states", max_states, least, check.MAX_PAIRS // n_actions - SPARE_ROWS)


class SeenStates:
    """A dict numbers the states, until compiled code needs them as `keys`.

    From then on `labels` is None, and `numbers` only spares Python a search of the keys. A state
    that is no such key brings the dict back, and so do many new ones from Python. `n_rows` is the
    length of the learner's table.
    """

    def __init__(self, most: int, n_rows: int | None = None) -> None:
        self.most, self.n_rows = most, n_rows or min(_FIRST_ROWS, most + SPARE_ROWS)
        self.numbers: dict[Any, int] = {}
        self.labels: list[Any] | None = []
        self.keys: Keys | None = None
        self._searches = self._additions = 0  # These count Python's calls on the keys.

    @property
    def count(self) -> int:
        return len(self.labels or ()) if self.keys is None else len(self.keys)

    @property
    def room(self) -> int:
        """The states that may be held before the table must grow."""
        return min(self.most, self.n_rows - 1)

    def rows_for(self, count: int) -> int:
        """A length that holds so many states, and keeps the total cost of growing linear."""
        n_rows = self.n_rows
        while n_rows <= count:
            n_rows *= 4 if n_rows < 2**14 else 2
        return max(self.n_rows, min(n_rows, self.most + SPARE_ROWS))

    def find(self, state: Any) -> int:
        """The number of a checked state, or -1."""
        number = self.numbers.get(state, -1)
        if number >= 0 or self.keys is None or len(self.numbers) == self.count:
            return number
        self._searches += 1
        if self._searches * _SEARCH_COST > self.count:
            self.numbers.update(zip(self.snapshot(), range(self.count), strict=True))
            self._searches = 0
            return self.numbers.get(state, -1)
        if (key := self._key(state)) is None:
            return -1
        found = find_key(self.keys.table, key[0])
        return -1 if found == UNKNOWN else int(found)

    def find_all(self, states: list[Any]) -> Array:
        """As `find`, for each of some checked states."""
        numbers = np.fromiter(map(self.numbers.get, states, repeat(-1)), np.int64, len(states))
        if len(self.numbers) < self.count:
            for k in np.flatnonzero(numbers < 0).tolist():
                numbers[k] = self.find(states[k])
        return numbers

    def add_all(self, states: list[Any]) -> None:
        """Add distinct new states, for which there is room."""
        if self.labels is None:
            for state in states:
                self.add(state)
        else:
            self.numbers.update(zip(states, count(len(self.labels))))
            self.labels.extend(states)

    def add(self, state: Any) -> int:
        """The number of a checked state. If that is new, there must be room for it."""
        if (number := self.find(state)) < 0:
            number = self.count
            few = self._additions * _SEARCH_COST <= number
            if self.keys is not None and few and (key := self._key(state)) is not None:
                self.keys.number(key)
                self._additions += 1
            else:
                self._use_dict().append(state)
        self.numbers[state] = number
        return number

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` states."""
        for state in self.take(np.arange(count, self.count)):
            self.numbers.pop(state, None)
        if self.keys is not None:
            drop_keys(self.keys.table, count)
        elif self.labels is not None:
            del self.labels[count:]

    def take(self, numbers: Array) -> list[Any]:
        held: Any = (self.labels or []).__getitem__ if self.keys is None else self.keys.label
        return list(map(held, numbers.tolist()))

    def snapshot(self) -> Labels:
        return as_labels(self.labels or ()) if self.keys is None else self.keys.labels()

    def use_keys(self, width: int) -> None:
        """Hold the states as keys of this width, if they all have it."""
        if self.keys is not None and self.keys.form.width == width:
            return
        if not self.count:
            keys, form = np.empty((0, max(width, 1)), np.int64), Form(width)
        elif self.labels is None:
            return
        else:
            try:
                keys, form = as_keys("states", self.labels)
            except TypeError:
                return
        if form.width == width:
            self.hold_keys(keys, form)

    def hold_keys(self, keys: Array, form: Form) -> None:
        held = Keys(form, keys)
        held.reserve(self.n_rows)
        self.keys, self.labels, self._additions = held, None, 0

    def hold_labels(self, labels: list[Any]) -> list[Any]:
        self.numbers = {state: number for number, state in enumerate(labels)}
        self.keys, self.labels = None, labels
        return labels

    def _use_dict(self) -> list[Any]:
        return self.hold_labels(list(self.snapshot())) if self.labels is None else self.labels

    def _key(self, state: Any) -> Array | None:
        try:
            key, form = as_keys("state", [state])
        except TypeError:
            return None
        return key if self.keys is not None and form.width == self.keys.form.width else None
