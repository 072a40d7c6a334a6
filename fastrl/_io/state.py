"""The bases of all that can be saved. Files, pickles and copies all go through `state_dict`."""

from __future__ import annotations

import copy
import inspect
import os
import reprlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Self

import numpy as np

from .arrays import Pieces
from .fields import External, Fields, Source
from .kinds import class_of, kind_of
from .writing import save


class Savable:
    """A class that `KINDS` lists. It defines `state_dict` and `_from_fields`.

    Annotate each attribute in the class body. Any other counts as one that the user added, which
    pickles and copies carry beside the state dict.
    """

    def state_dict(self) -> dict[str, Any]:
        """Return all that a file, a pickle or a copy of this object holds.

        Returns
        -------
        dict
            The fields that the manual lists under the file format. They may share memory with the
            object, so take a `copy.deepcopy` of the dict to keep it.

        Examples
        --------
        >>> fastrl.Linear(1.0, 0.1, 1000).state_dict()
        {'start': 1.0, 'end': 0.1, 'steps': 1000}
        """
        raise NotImplementedError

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
        return self.state_dict(), {k: v for k, v in vars(self).items() if k not in ours}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        self._become(self._rebuilt(state[0]))
        vars(self).update(state[1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = clone = type(self).__new__(type(self))
        state, added = self.__getstate__()
        clone.__setstate__((_objects_copied(state, memo), copy.deepcopy(added, memo)))
        return clone


class Restorable(Savable):
    """A savable class whose objects change as they run, and can be put back to an earlier state."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Put this object in the state that `state_dict` gave.

        If that raises an error, the object is as it was. An agent keeps an env object that you gave
        it, and begins a new episode there. Its `network` and `buffer` are new objects afterwards.

        Parameters
        ----------
        state : dict
            From `state_dict` of an object of the same class.

        Examples
        --------
        >>> import copy
        >>> agent = fastrl.QLearning("Taxi-v4", seed=0)
        >>> checkpoint = copy.deepcopy(agent.state_dict())
        >>> history = agent.learn(steps=1000)
        >>> agent.load_state_dict(checkpoint)
        >>> agent.steps
        0
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state is {reprlib.repr(state)}; expected what state_dict returns")
        self._revision()  # It raises if another thread is using the object.
        own = self._own_parts()

        def keeps(node: Any) -> bool:
            """Functions are shared, and an env is not copied if the object has one of its own."""
            return isinstance(node, External) and bool(own or callable(node.value))

        self._become(self._rebuilt(_objects_copied(dict(state), {}, keeps), **own))

    def _own_parts(self) -> dict[str, Any]:
        """What the object keeps when it loads a state, given as the arguments of `load`."""
        return {}

    def __copy__(self) -> Self:
        """Two objects cannot share one running state, so every copy is deep."""
        return copy.deepcopy(self)


def _stock_class(value: Savable) -> Any:
    return class_of(kind_of(value) or "")


@cache
def _declared(cls: type) -> frozenset[str]:
    """The attributes that a class annotates, or that it caches under the name of a property."""
    annotated = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
    return frozenset([*annotated, *dir(cls)])


def _objects_copied(
    node: Any, memo: dict[int, Any], keeps: Callable[[Any], bool] | None = None
) -> Any:
    """A deep copy that leaves the arrays alone, because `Fields` copies each as it is read."""
    if type(node) is dict:
        return {key: _objects_copied(item, memo, keeps) for key, item in node.items()}
    if type(node) in (list, tuple):
        return type(node)(_objects_copied(item, memo, keeps) for item in node)
    kept = isinstance(node, np.ndarray | Pieces) or (keeps and keeps(node))
    return node if kept else copy.deepcopy(node, memo)
