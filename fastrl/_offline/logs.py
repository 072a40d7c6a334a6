"""The one reader of logs. It turns the columns that a caller passes into `Transitions`.

Reading has two stages. `columns` checks shapes and lengths, at a cost that does not depend on the
number of rows. `checked` then checks the values. Least squares runs the second stage a chunk at a
time, and the one-step updates run it only to explain a row that their kernel has refused.
"""

from typing import Any

import numpy as np

from .._core.transitions import Transitions
from .._utils import checks as check
from ..kernels.compiler.jit import Array

# Any other argument fills the field of `Transitions` that has its name in the singular.
_FIELDS = {"features": "state", "next_features": "next_state", "returns": "reward"}

# The dtypes that the one-step kernel reads in place. Each costs a compilation, and others a copy.
_INDICES, _FLAGS = frozenset(map(np.dtype, (np.int32, np.int64))), frozenset([np.dtype(bool)])
_NATIVE = {"rewards": check.FLOATS, "gamma": check.FLOATS, "terminated": _FLAGS}
_EMPTY: list[Any] = [None] * len(Transitions._fields)


class LogReader:
    """Reads the logs of one kind of call.

    `names` lists the arguments that hold its columns, separated by spaces, with the states first.
    Those that are `optional` may be None.
    """

    def __init__(self, names: str, optional: str = "truncated") -> None:
        self._names = {_FIELDS.get(name, name.removesuffix("s")): name for name in names.split()}
        self._optional = optional.split()
        self._layout = [
            (position, Transitions._fields.index(field), name, _NATIVE.get(name, _INDICES))
            for position, (field, name) in enumerate(self._names.items())
        ]

    def columns(self, given: tuple[Any, ...], native: bool = False) -> Transitions:
        """Make each column a numeric array of one dimension, and check that their lengths agree.

        `gamma` may be a single number, and features have been read by `FeatureRows`. No array is
        copied, except that `native` converts those that the one-step kernel cannot read.
        """
        log = _EMPTY.copy()
        for position, index, name, dtypes in self._layout:
            values = given[position]
            if type(values) is not np.ndarray or values.ndim != 1 or values.dtype not in dtypes:
                if name == "gamma" and check.is_lone(values):
                    log[index] = check.fraction(name, values)
                    continue
                if values is None and name in self._optional:
                    continue
                if "features" not in name:
                    values = check.column(name, values)
                if native and values.dtype not in dtypes:
                    values = _converted(name, values, dtypes)
            log[index] = values
            if len(values) != len(log[0]):
                check.same_length(**{self._names["state"]: log[0], name: values})
        return Transitions._make(log)

    def checked(self, log: Transitions, shape: tuple[int, ...] = ()) -> Transitions:
        """Check the values of each column that is not None, for a table of this (S, A) `shape`.

        Indices become int64, flags bool, and rewards float32 or float64. The next state and the
        next action of a terminated row may be anything, and become 0 if they are out of range.
        """
        state, action, reward, next_state, terminated, truncated = log[:6]
        next_valid, next_action, gamma = log.next_valid, log.next_action, log.gamma
        terminated, name = check.flags("terminated", terminated), self._names["reward"]
        if state is not None:
            state = check.indices("states", state, shape[0])
            next_state = check.indices("next_states", next_state, shape[0], terminated)
        if action is not None:
            action = check.indices("actions", action, shape[1])
        if next_action is not None:
            next_action = check.indices("next_actions", next_action, shape[1], terminated)
        if truncated is not None:
            truncated = check.flags("truncated", truncated)
        if next_valid is not None:
            next_valid = check.shaped_flags("next_valid", next_valid, next_valid.shape)
        if isinstance(gamma, np.ndarray):
            check.require("gamma", gamma, (gamma >= 0) & (gamma <= 1), "a number from 0 to 1")
        reward = check.finite(name, check.floats(name, reward))
        common = state, action, reward, next_state, terminated, truncated, next_valid
        return Transitions(*common, next_action=next_action, gamma=gamma)


def _converted(name: str, values: Array, dtypes: frozenset[Any]) -> Array:
    if dtypes is _FLAGS:
        return check.flags(name, values)
    if dtypes is check.FLOATS:
        return values.astype(np.float64)
    if values.dtype == bool:
        return check.indices(name, values, 2)  # This raises the usual TypeError.
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if values.dtype.kind == "f":
        whole[whole != values] = -1  # The kernel refuses -1 wherever it needs the index.
    return whole


def require_valid(valid: Array, log: Transitions, numbered: Transitions) -> None:
    """Check a log against a mask of actions, in whose rows `numbered` gives the states."""
    expected = "one that is valid in its state"
    check.require("actions", log.action, valid[numbered.state, log.action], expected)
    good = np.any(valid, axis=1)[numbered.next_state] | log.terminated
    check.require("next_states", log.next_state, good, "a state with a valid action")
    if log.next_action is not None:
        good = valid[numbered.next_state, log.next_action] | log.terminated
        check.require("next_actions", log.next_action, good, expected)


def episode_ends(log: Transitions) -> Array:
    """Flag the rows of a checked log that end an episode, as the last row always does."""
    ends = log.terminated.copy() if log.truncated is None else log.terminated | log.truncated
    ends[-1:] = True
    return ends


def require_episodes(log: Transitions, ends: Array) -> None:
    """Check that each row leads to the state and action of the next, unless it ends an episode."""
    pairs = ("states", log.state, log.next_state), ("actions", log.action, log.next_action)
    for name, own, later in pairs:
        if later is not None and not check.every(fits := (later[:-1] == own[1:]) | ends[:-1]):
            k = fits.argmin()
            raise broken_episode(
                f"next_{name}[{k}] is {later[k]} but {name}[{k + 1}] is {own[k + 1]}"
            )


def broken_episode(mismatch: str) -> ValueError:
    return ValueError(
        f"{mismatch}; each row must continue the row before it, "
        "unless terminated or truncated is set in that row"
    )
