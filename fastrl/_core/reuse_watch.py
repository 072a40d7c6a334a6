"""Refuse transitions from an env that writes each observation over the one before."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from .._utils import checks as check
from ..kernels.embedding.checked_calls import MESSAGES, OVERWRITTEN

_CONSTANTS = int, float, np.generic, str, bytes
_MOST_WATCHED = 1024
_FEWEST_STAYING = 16  # Fewer steps may well all stay in place.


class ReuseWatch:
    """One array may be both states of a step that stays in place, but it then never changes.

    So this keeps such arrays, which also stops their memory from being used again, with a copy.
    """

    def __init__(self) -> None:
        self._watched: dict[int, tuple[Any, bytes]] = {}  # They go by their address.

    def __bool__(self) -> bool:
        return bool(self._watched)

    def check(self, state: Any, next_state: Any, terminated: Any) -> None:
        """The states are as the caller gave them."""
        if type(terminated) is np.ndarray and terminated.ndim:
            require_own_arrays("state", state, next_state, terminated)
        if _are_apart(state, next_state):  # This is the usual step.
            return
        found = {}
        for address, part in _shared_parts(state, next_state):
            contents = repr(part).encode() if type(part) is not np.ndarray else part.tobytes()
            earlier, before = self._watched.get(address, (part, contents))
            if _layout(earlier) == _layout(part) and before != contents:
                raise ValueError(MESSAGES[-OVERWRITTEN])
            found[address] = part, contents
        # After termination any next state will do, so it may be the state itself.
        if found and not np.all(terminated):
            full = len(self._watched) > _MOST_WATCHED
            self._watched = found if full else self._watched | found


def require_own_arrays(name: str, states: Any, next_states: Any, terminated: Any) -> None:
    """Refuse a log in lists, if every step that goes on has one array as both of its states."""
    if not (check.holds_objects(states) and check.holds_objects(next_states)):
        return
    ends, staying = check.numeric("terminated", terminated), 0
    for state, next_state, ended in zip(states, next_states, np.atleast_1d(ends), strict=False):
        if not ended.all():
            is_mutable = isinstance(state, list | Mapping) or getattr(state, "ndim", 0) > 0
            if state is not next_state or not is_mutable:
                return
            staying += 1
    if staying >= _FEWEST_STAYING:
        raise ValueError(
            f"{name} and next_{name} have the same array in every row: the env overwrites its "
            "observation. Copy each one as you log it"
        )


def _layout(part: Any) -> object:
    """Two views can begin at one address, and yet hold different entries."""
    return (part.shape, part.strides, part.dtype) if type(part) is np.ndarray else None


def _are_apart(state: Any, next_state: Any) -> bool:
    plain = type(state) is type(next_state) is np.ndarray and not state.dtype.hasobject
    return plain and not np.may_share_memory(state, next_state)


def _are_constant(values: Any) -> bool:
    """Whether they are all numbers, text or tuples of them, which no env can overwrite."""
    if (kinds := set(map(type, values))) == {tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    return all(issubclass(kind, _CONSTANTS) for kind in kinds)


def _shared_parts(state: Any, next_state: Any) -> Iterator[tuple[int, Any]]:
    if isinstance(state, _CONSTANTS) or next_state is None or _are_apart(state, next_state):
        return
    if isinstance(state, Mapping) or check.holds_objects(state):
        keyed = isinstance(state, Mapping)
        if state is next_state and not isinstance(state, tuple):
            yield id(state), state
        if keyed and isinstance(next_state, Mapping):
            for key, part in state.items():
                yield from _shared_parts(part, next_state.get(key))
        elif not keyed and check.holds_objects(next_state) and not _are_constant(state):
            for pair in zip(state, next_state, strict=False):
                yield from _shared_parts(*pair)
    elif hasattr(state, "shape") and type(state) is type(next_state):
        first, second = (np.asarray(check.unwrapped(x)) for x in (state, next_state))
        if np.may_share_memory(first, second) and first.ctypes.data == second.ctypes.data:
            yield first.ctypes.data, first
