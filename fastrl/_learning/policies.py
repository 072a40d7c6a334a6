"""Turn the policies that users give into the tables that kernels read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _checks as check
from .._planning.operators import evenly
from .._simulation import alias_slots
from ..kernels.jit import Array
from ..kernels.policy import CHOICE, Policies


def probabilities(policy: Array, n_actions: int) -> Array:
    """A checked policy as (S, A) probabilities."""
    if policy.ndim == 2:
        return np.ascontiguousarray(policy)
    return (policy[:, None] == np.arange(n_actions)).astype(np.float64)


def uniform(shape: tuple[int, int], valid: Array | None) -> Array:
    return np.full(shape, 1 / shape[1]) if valid is None else evenly(valid)


def choices(chances: Array) -> Array:
    """The table from which kernels draw actions."""
    (n_states, n_actions), table = chances.shape, np.zeros(chances.shape, CHOICE)
    if np.count_nonzero(chances) == n_states:
        table["alias"] = chances.argmax(axis=1)[:, None]
        return table
    actions = np.tile(np.arange(n_actions, dtype=np.uint32), n_states)
    first = np.arange(0, chances.size + 1, n_actions)
    slots = alias_slots(first, actions, chances.ravel(), 0.0).reshape(chances.shape)
    table["threshold"], table["alias"] = slots["threshold"] >> 32, slots["alias_successor"]
    return table


def tables(
    n_actions: int,
    behaviour: Array | None = None,
    target: Array | None = None,
    valid: Array | None = None,
    draws: bool = True,
) -> Policies:
    """From probabilities. `valid` matters to an ε-greedy target, and `draws` to an actor."""
    nothing = 0, n_actions
    return Policies(
        choices(behaviour) if draws and behaviour is not None else np.empty(nothing, CHOICE),
        np.empty(nothing) if behaviour is None else behaviour,
        np.empty(nothing) if target is None else target,
        np.empty(nothing) if valid is None or target is not None else evenly(valid),
    )


def require_coverage(behaviour: Array, target: Array, ignored: Any = False) -> None:
    """Importance sampling learns nothing about an action that is never taken."""
    covered = (behaviour > 0) | (target == 0) | np.expand_dims(ignored, -1)
    check.require("policy", behaviour, covered, "above 0 wherever target_policy is")


class Asker:
    """Keeps a policy's tables in step with a function that is asked anew before each action."""

    def __init__(
        self, function: Callable[[Any], Any], policies: Policies, valid: Array | None
    ) -> None:
        self.function, self._policies, self._valid = function, policies, valid

    def note(self, state: int, answer: Any) -> None:
        """`answer` is the number of an action, or probabilities."""
        row, table = self._policies.behaviour[state], self._policies.choices[state]
        name = f"policy({state})"
        if type(answer) is int:
            row[:], row[answer], table[:] = 0.0, 1.0, (0, answer)
        else:
            given = check.shaped(name, check.numeric(name, answer), row.shape)
            if not np.array_equal(given, row):
                row[:] = check.distributions(name, given)
                table[:] = choices(row[None])[0]
        if self._valid is not None:
            good = self._valid[state] | (row == 0)
            check.require(name, row, good, "0 for an action that is not valid")
