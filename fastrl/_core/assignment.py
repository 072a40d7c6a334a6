"""Tell a misspelt setting from an attribute of the user's own."""

import difflib
import inspect
import numbers
import sys
from collections import deque
from collections.abc import Collection, Mapping
from functools import cache
from types import FrameType
from typing import Any, ClassVar

from .._utils.habits import CLOSE, SYNONYMS, synonyms_of
from .schedules import Schedule

_TABLES = {"q", "v", "weights", "policy", "target_policy", "valid", "hidden"}


class Guarded:
    """Users may add attributes, but none that looks like a setting and would have no effect."""

    _read_only: frozenset[str] = frozenset()  # Assigning these would change nothing.
    _remedies: ClassVar[Mapping[str, str]] = {}  # These are more such names, with what to do.

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_":
            self._before_assigning(name)
            if not hasattr(type(self), name):
                self._require_assignable(name, value, sys._getframe(1))
        object.__setattr__(self, name, value)

    def _before_assigning(self, name: str) -> None:
        """Raise if this is no time to assign a public name."""

    def _require_assignable(self, name: str, value: Any, caller: FrameType) -> None:
        """What a subclass declares or sets in its own methods is its own, whatever the name."""
        kind, stock = type(self), stock_class(type(self))
        if name not in self._read_only:
            declared = (inspect.get_annotations(base) for base in kind.__mro__)
            if name in vars(self) or any(name in names for names in declared):
                return
            in_method = caller.f_code.co_varnames[:1] == ("self",)
            if kind is not stock and in_method and caller.f_locals.get("self") is self:
                return
        refusal = f"{name} cannot be assigned to this {kind.__name__}"
        if name in self._remedies:
            raise AttributeError(f"{refusal}; {self._remedies[name]}")
        nearest = _meant(name, value, _names(stock))
        if nearest not in (None, name):
            raise AttributeError(f"{kind.__name__} has no setting {name}; did you mean {nearest}?")
        if nearest or name in self._read_only:
            raise AttributeError(refusal)


def stock_class(cls: type) -> type:
    return next(base for base in cls.__mro__ if base.__module__.startswith("fastrl."))


@cache
def parameters(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


@cache
def _names(cls: type) -> frozenset[str]:
    """The constructor's arguments, and the properties that can be assigned."""
    settable = (name for name in dir(cls) if getattr(getattr(cls, name, None), "fset", None))
    return frozenset(name for name in [*parameters(cls), *settable] if name[0] != "_")


def _meant(name: str, value: Any, known: Collection[str]) -> str | None:
    """The one of the `known` names that an assignment was probably meant for."""
    names, word = synonyms_of(known), name.lower()
    if word in names:
        return names[word]
    # A list is a log, as `epsilons` is, unless the setting takes one. And `beta` is not `eta`.
    is_log = isinstance(value, list | dict | set | deque)
    similar = [x for x in names if x != "eta" and (not is_log or names[x] in _TABLES)]
    for close in difflib.get_close_matches(word, similar, 1, CLOSE):
        return names[close]
    if isinstance(value, numbers.Real | Schedule):  # An example is epsilon_decay.
        rates = {row[0] for row in SYNONYMS[:3]} | {"learning_rate"}
        for other, own in names.items():
            if own in rates and f"_{other}_" in f"_{word}_":
                return own
    return None
