"""Read a policy that speaks of a model's labels: a dict, a function or a solution."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array
from .by_label import as_dict, looking_up
from .labels import Integers, Labels
from .naming import Names, locating, numbers


class Plan:
    """A `policy` by number, together with the labels of the model that it was made for."""

    policy: Array
    _terminal: Array | None = None  # Flags for the states in which it takes no action.

    def _stationary_policy(self, name: str) -> tuple[Array, Names]:
        raise NotImplementedError


def read(
    policy: Any,
    shape: tuple[int, ...],
    valid: Array | None,
    ignored: Array,
    labels: Names | None,
    name: str = "policy",
) -> Array:
    """As `read_policy`. Arrays hold numbers, while the other forms use the `labels`."""
    states, actions = labels or numbers(shape)
    policy = as_dict(name, policy, labels)
    if isinstance(policy, Plan):
        policy = _transferred(name, *policy._stationary_policy(name), (states, actions), ignored)
    elif isinstance(policy, Mapping):
        policy = looking_up(name, policy)
    elif not (labels and callable(policy)):
        with locating(labels):
            return read_policy(policy, shape, valid, ignored, name)
    if callable(policy):
        policy = _by_number(name, policy, list(states), actions)
    with locating(labels):
        return read_policy(policy, shape, valid, ignored, name, states.name)


def answer(name: Callable[[], str], given: Any, actions: Labels) -> Any:
    """A function's action label as a number, or else its unchecked (A,) probabilities."""
    if isinstance(given, Mapping):
        chances = np.zeros(len(actions))
        for action, chance in given.items():
            number = actions.number(f"an action of {name()}", action, "action")
            chances[number] = check.number(f"{name()}[{brief(action)}]", chance)
        return chances
    is_array = isinstance(given, list) or getattr(given, "ndim", 0) > 0
    if not is_array and (number := actions.find(given)) >= 0:
        return number
    if is_array or (isinstance(given, tuple) and not isinstance(actions[0], tuple)):
        return check.shaped(name(), check.numeric(name(), given), (len(actions),))
    return actions.number(name(), given, "action")


def _by_number(name: str, policy: Any, states: list[Any], actions: Labels) -> Callable[[int], Any]:
    return lambda k: answer(lambda: f"{name}({brief(states[k])})", policy(states[k]), actions)


def _transferred(name: str, policy: Array, own: Names, wanted: Names, ignored: Array) -> Array:
    """A solution's policy for a model that may number the same labels differently."""
    row = places(name, "state", wanted[0], own[0])
    for state in np.flatnonzero((row < 0) & ~ignored):
        raise ValueError(f"{name} has no action for state {wanted[0].name(state)}")
    policy, action = policy[row], places(name, "action", own[1], wanted[1])
    taken = np.flatnonzero(policy[~ignored].any(axis=0)) if policy.ndim == 2 else policy[~ignored]
    for number in taken[action[taken] < 0]:
        raise ValueError(f"{name} takes action {own[1].name(number)}, which the model lacks")
    if policy.ndim == 1:
        return action[policy]
    table = np.zeros((len(policy), len(wanted[1])))
    table[:, action[action >= 0]] = policy[:, action >= 0]
    return table


def places(name: str, kind: str, labels: Labels, among: Labels) -> Array:
    """Where each label is in `among`, or -1. Numbers stand for labels that are no integers."""

    def are_integers(known: Labels) -> bool:
        return known.numbered() or (isinstance(known, Integers) and known.array.ndim == 1)

    if labels is among or (labels.numbered() and among.numbered() and len(labels) == len(among)):
        return np.arange(len(labels))
    if not (labels.numbered() or among.numbered()) or all(map(are_integers, (labels, among))):
        return np.fromiter(map(among.find, labels), np.int64, len(labels))
    if len(labels) != len(among):
        raise ValueError(f"{name} is a solution of a model with another number of {kind}s")
    return np.arange(len(labels))
