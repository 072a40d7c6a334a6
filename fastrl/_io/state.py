"""The bases of all that can be saved. Files, pickles and copies all go through one state dict."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Self

import numpy as np

from .._utils.habits import lacks
from .._utils.messages import brief
from .arrays import Pieces
from .fields import Fields, Source
from .kinds import class_of, kind_of
from .writing import save


class Savable:
    """A class that `KINDS` lists. It defines `_state_dict` and `_from_fields`.

    Annotate each attribute in the class body. Any other counts as one that the user added, which
    pickles and copies carry beside the state dict.
    """

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of all that a file, a pickle or a copy of this object holds.

        Returns
        -------
        dict
            The fields that the manual lists under the file format, and the class's name as "$kind".
            Later changes to the object do not affect it.
        """
        return {"$kind": kind_of(self)} | copy.deepcopy(self._state_dict(), self._never_copied())

    def _state_dict(self) -> dict[str, Any]:
        """The same fields without a copy: its arrays may be the object's own."""
        raise NotImplementedError

    def _own_parts(self) -> dict[str, Any]:
        """What the user has lent to this object, by the names of the arguments of `load`."""
        return {}

    def _never_copied(self) -> dict[int, Any]:
        return {id(part): part for part in [self, *self._own_parts().values()]}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        """A new object from a state dict, whose every value is checked."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `fastrl.load` reads.

        Parameters
        ----------
        path : str or path-like
            Where to write. An earlier file there stays whole until the new one is.

        Examples
        --------
        >>> fastrl.envs.cliff_walking().save("cliff.fastrl")
        >>> fastrl.load("cliff.fastrl").n_states
        48
        """
        save(self, path)

    def _revision(self) -> object:
        """A value that differs after any change, if another thread could make one during a save."""
        return None

    def _rebuilt(self, state: Mapping[str, Any], **given: Any) -> Savable:
        """A user's subclass may take other arguments, so fastrl's own class reads the state."""
        return _stock_class(self)._from_fields(Fields(state, Source(given)))

    def _become(self, other: Savable) -> None:
        """Take over the attributes of a new object, which is not used again."""
        vars(self).update(vars(other))

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        ours = _declared(_stock_class(self))
        return self._state_dict(), {k: v for k, v in vars(self).items() if k not in ours}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        self._become(self._rebuilt(state[0]))
        vars(self).update(state[1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = clone = type(self).__new__(type(self))
        state, added = self.__getstate__()
        clone.__setstate__((_objects_copied(state, memo), copy.deepcopy(added, memo)))
        return clone


lacks(Savable, load="call fastrl.load(path), which reads any file that save wrote")


class Restorable(Savable):
    """A savable class whose objects change as they run, and can be put back to an earlier state."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Put this object in the state that `state_dict` gave.

        If that raises an error, the object is as it was. A learner keeps an env object that you
        gave it, and begins a new episode there. Parts of it that you hold, such as a `network`, are
        replaced by new ones.

        Parameters
        ----------
        state : dict
            From `state_dict` of an object of the same class, and for a learner of the same sizes.

        Examples
        --------
        >>> agent = fastrl.QLearning("Taxi-v4", seed=0)
        >>> checkpoint = agent.state_dict()
        >>> history = agent.learn(steps=1000)
        >>> agent.load_state_dict(checkpoint)
        >>> agent.steps
        0
        """
        if not isinstance(state, Mapping) or state.get("$kind") != kind_of(self):
            given = state.get("$kind") if isinstance(state, Mapping) else None
            found = f"that of a {given}" if given else brief(state)
            raise TypeError(f"state is {found}; expected the state_dict of a {kind_of(self)}")
        self._revision()  # It raises if another thread is using the object.
        state = _objects_copied(dict(state), self._never_copied())
        self._require_fit(rebuilt := self._rebuilt(state, **self._own_parts()))
        self._become(rebuilt)

    def _require_fit(self, other: Any) -> None:
        """Raise unless this object can take over the state of another."""

    def __copy__(self) -> Self:
        """Two objects cannot share one running state, so every copy is deep."""
        return copy.deepcopy(self)


def _stock_class(value: Savable) -> Any:
    return class_of(kind_of(value) or "")


@cache
def _declared(cls: type) -> frozenset[str]:
    """The attributes that a class annotates, or that it caches under the name of a property."""
    annotated = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
    return frozenset([*annotated, *(name for name in dir(cls) if hasattr(cls, name))])


def _objects_copied(node: Any, memo: dict[int, Any]) -> Any:
    """A deep copy that leaves the arrays alone, because `Fields` copies each as it is read."""
    if type(node) is dict:
        return {key: _objects_copied(item, memo) for key, item in node.items()}
    if type(node) in (list, tuple):
        return type(node)(_objects_copied(item, memo) for item in node)
    return node if isinstance(node, np.ndarray | Pieces) else copy.deepcopy(node, memo)
