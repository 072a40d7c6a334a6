"""What a learner's states and actions are, and how a caller writes them."""

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._features.base import Features
from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array

if TYPE_CHECKING:
    from .._mdp.mdp import MDP
    from .._utils.spaces import Flattening, Numbering


class Task:
    """States are numbered, or else vectors. To tables of policies, all vectors are one state."""

    mdp: "MDP | None" = None  # a model with exactly these states
    states: "Numbering | Flattening | None" = None  # None where observations need no translation
    actions: "Numbering | None" = None
    masks = False  # whether the env gives a mask at each step

    def __init__(self, n_states: int | None, n_actions: int, features: Features | None) -> None:
        self.n_states, self.n_actions, self.features = n_states, n_actions, features
        self.shape = n_states or 1, n_actions
        check.table_size(*self.shape)
        if features is not None and features.n_features * n_actions > check.MAX_PAIRS:
            raise ValueError(
                f"{features.n_features:,} features and {n_actions:,} actions need "
                f"more than {check.MAX_PAIRS:,} weights"
            )
        self.n_inputs = 1 if features is None else features.n_inputs
        self.valid: Array | None = None
        self.terminal = np.zeros(self.shape[0], bool)

    def restrict(self, valid: Any, allowed: Any = True, terminal: Any = False) -> None:
        """`valid` is the user's mask, and `allowed` the environment's own."""
        if valid is not None:
            self.require_numbered("valid=")
            allowed = allowed & check.mask("valid", valid, self.shape, default=True)
        self.terminal = self.terminal | terminal
        if not np.all(allowed):
            self.valid = np.array(allowed, order="C")
            if self.mdp is not None:
                check.some_action(self.valid, self.terminal)
            self.terminal |= ~self.valid.any(axis=1)

    def without_features(self) -> "Task":
        """The same task for an actor that needs no values, if its states allow that."""
        other = copy.copy(self)
        other.features = None if self.n_states else self.features
        return other

    def require_numbered(self, what: str) -> None:
        if self.n_states is None:
            raise TypeError(f"{what} needs numbered states, but these are vectors")

    def require_same(self, other: "Task") -> None:
        if (other.n_states, other.n_actions) != (self.n_states, self.n_actions):
            raise ValueError(f"env has {other}; the agent has {self}")

    def __str__(self) -> str:
        states = f"{self.n_states:,} states" if self.n_states else f"{self.n_inputs:,} inputs"
        return f"{states}, {self.n_actions:,} actions"

    def translated(self, name: str, observations: Any) -> Any:
        """Numbers or vectors for one observation as the env gives it, or for a sequence."""
        return observations if self.states is None else self.states.read(name, observations)

    def checked(self, name: str, states: Any, ignored: Any = False) -> Array:
        """Translated states as indices, () or (n,), or as vectors, (n_inputs,) or (n, n_inputs)."""
        if self.n_states is not None:
            if type(states) is int and 0 <= states < self.n_states:
                return np.array(states)
            array = check.numeric(name, states)
            array = array if array.ndim < 2 else check.column(name, array)
            return check.indices(name, array, self.n_states, _fitted(ignored, array.shape))
        assert self.features is not None
        rows, single = self.features.rows(name, states)
        single = single or np.shape(states) == (1,)  # as an env with one input gives it
        array = np.asarray(rows[0] if single else rows, np.float64)
        return check.finite(name, array, np.expand_dims(_fitted(ignored, array.shape[:-1]), -1))

    def is_single(self, checked: Array) -> bool:
        return checked.ndim == (self.n_states is None)

    def read(self, name: str, observations: Any) -> Array:
        return self.checked(name, self.translated(name, observations))

    def ask(self, function: Callable[[Any], Any], state: Any) -> Any:
        """What a policy function says of a translated state: an action's number, or chances."""
        numbered = self.n_states is not None and self.states is not None
        answer = function(self.states.element(state) if numbered else state)  # type: ignore[union-attr]
        if self.actions is not None:
            return (
                answer if self.actions.is_range and np.ndim(answer) else self.actions.index(answer)
            )
        return answer

    def table(self, name: str, policy: Any) -> Array:
        """A policy as checked actions or probabilities."""
        self.require_numbered(f"a table for {name}")
        given = partial(self.ask, policy) if callable(policy) else policy
        return read_policy(given, self.shape, self.valid, self.terminal, name)


def _fitted(ignored: Any, shape: tuple[int, ...]) -> Any:
    """Flags of another shape are reported later, by what compares the arguments."""
    return ignored if np.shape(ignored) in ((), shape) else False
