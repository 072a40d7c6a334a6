"""Read a policy that is given as actions, as probabilities or as a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from . import checks as check

_REPEATED_CALLS = 256


def read_policy(
    values: Any,
    shape: tuple[int, ...],
    valid: Array | None,
    ignored: Any = False,
    name: str = "policy",
    state_name: Callable[[int], str] = str,
) -> Array:
    """Return a policy's actions as (S,) int64, or its probabilities as (S, A) float64.

    States flagged in `ignored` are not checked. A callable is called for each of the others.
    """
    if callable(values):
        values = _tabulated(name, values, np.broadcast_to(ignored, shape[:1]), shape[1], state_name)
    array = check.shaped(name, check.numeric(name, values), shape[:1], shape)
    if array.ndim == 1:
        result = check.indices(name, array, shape[1], ignored)
        if valid is not None:
            good = valid[np.arange(len(array)), result] | ignored
            check.require(name, array, good, "a valid action")
    else:
        result = check.distributions(name, array, ignored)
        if valid is not None:
            good = valid | (result == 0) | np.expand_dims(ignored, -1)
            check.require(name, array, good, "0 for an action that is not valid")
    return result


def policy_at(
    states: Array | slice, values: Any, shape: tuple[int, ...], valid: Array | None, name: str
) -> Array:
    """As `read_policy`, but reads only the rows of `states`, in time proportional to those."""
    allowed = None if valid is None else valid[states]
    ignored = False if allowed is None else ~allowed.any(axis=1)
    if isinstance(states, slice):
        return read_policy(values, shape, allowed, ignored, name)
    if callable(values):
        part: Any = lambda k: values(int(states[k]))  # noqa: E731
    else:
        part = check.shaped(name, check.numeric(name, values), shape[:1], shape)[states]
    try:
        return read_policy(part, (len(states), shape[1]), allowed, ignored, name)
    except (ValueError, IndexError):
        policy_at(slice(None), values, shape, valid, name)  # This names the true state.
        raise


def _tabulated(
    name: str, function: Any, ignored: Array, n_actions: int, state_name: Callable[[int], str]
) -> Array:
    """Call a policy function in every state that is not ignored.

    A table would fix a randomly drawn action for good, so some states are asked twice to detect it.
    """
    states = np.flatnonzero(~ignored)
    given = [function(state) for state in states.tolist()]
    try:
        answers = check.numeric(name, given)
    except ValueError:  # Some states gave actions, and others gave probabilities.
        pairs = zip(states, given, strict=True)
        answers = np.array([_as_row(f"{name}({s})", answer, n_actions) for s, answer in pairs])
    if answers.dtype == bool:  # An env takes a flag, such as total < 20, for an action.
        answers = answers.astype(np.int64)
    if answers.ndim == 1 and len(states):
        for k in np.linspace(0, len(states), _REPEATED_CALLS, endpoint=False).astype(int):
            if (again := function(int(states[k]))) != answers[k] == answers[k]:
                raise ValueError(
                    f"{name} gave the actions {answers[k]} and {again} in state "
                    f"{state_name(int(states[k]))}; "
                    "to choose at random here, return the probabilities of the actions"
                )
    table = np.zeros((len(ignored), *answers.shape[1:]), answers.dtype)
    table[states] = answers
    return table


def _as_row(name: str, answer: Any, n_actions: int) -> Array:
    array = check.shaped(name, check.numeric(name, answer), (), (n_actions,))
    if array.ndim:
        return array
    return np.arange(n_actions) == check.indices(name, array + 0, n_actions)
