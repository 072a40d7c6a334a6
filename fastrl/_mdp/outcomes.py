"""Read a model that is held as one row per outcome."""

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.dp import outcomes
from ..kernels.dp.model import LEAST_PROBABILITY
from . import columns as cells
from .dynamics import offsets
from .labels import Labels, Numbers, as_labels
from .naming import completed, locating, naming
from .rows import OutcomeRows, without_invalid
from .task import terminal_flags

_NAMES = "state", "action", "reward", "next_state", "terminated", "probability"


class _Columns(NamedTuple):
    shape: tuple[int, int]
    pair: Array  # A pair's number is s·A + a.
    reward: Array
    successor: Array  # It is S where the outcome terminates.


def from_outcomes(
    columns: tuple[Any, ...], n_states: Any, n_actions: Any, terminal: Any
) -> OutcomeRows:
    """Check the columns, which come in the order of `_NAMES`, and sort them into rows."""
    given, labels = numbered(dict(zip(_NAMES, columns, strict=True)), n_states, n_actions)
    if labels[0] is None and n_states is None and not isinstance(terminal, Set | None):
        flags = check.numeric("terminal", terminal)
        if flags.dtype.kind != "b" and ((flags > 1).any() or (given[0] >= flags.size).any()):
            raise ValueError(
                f"terminal is {brief(terminal)}; expected a flag for each state, or a set of states"
            )
        n_states = flags.size
    n_states, n_actions = sizes(labels, n_states, n_actions)
    state, action, reward, next_state, terminated, probability = given
    most_states, most_actions = size_limits(n_states, n_actions)
    state = check.indices("state", state, most_states)
    action = check.indices("action", action, most_actions)
    next_state = check.indices("next_state", next_state, most_states, terminated)
    reward, probability = check.floats("reward", reward), check.floats("probability", probability)
    table = by_pair("state", (state, action, reward, next_state, terminated), n_states, n_actions)
    names = completed(labels, table.shape)
    with locating(names, lambda k: (state[k], action[k])):
        check.model_rewards("reward", reward)
        check.require("probability", probability, probability >= LEAST_PROBABILITY, "a probability")
    terminal = terminal_flags(terminal, labels[0] or Numbers(table.shape[0]))
    terminal = check.mask("terminal", terminal, table.shape[:1], default=False)
    rows = as_rows(table.shape, *in_rows(table, probability))
    unlisted = rows.terminal & ~terminal
    rows = rows._replace(terminal=rows.terminal | terminal, name="probability", labels=names)
    with naming(names):
        rows = without_invalid(rows, "reward")
    if unlisted.any():
        good = ~np.append(unlisted, False)[table.successor] | (probability <= 0)
        good |= ~rows.valid.reshape(-1)[table.pair]
        expected = "a state with outcomes, unless it is terminal or the outcome is terminated"
        if labels[0] is None:
            check.require("next_state", table.successor, good, expected)
        elif not good.all():
            label = labels[0][table.successor[k := good.argmin()]]
            listed = as_labels(labels[0].take(np.flatnonzero(~unlisted)))
            raise ValueError(
                f"next_state[{k}] is {brief(label)}; expected {expected}. "
                f"Those with outcomes include {listed.near(label)}"
            )
    return rows


def numbered(
    given: dict[str, Any], n_states: Any, n_actions: Any
) -> tuple[list[Array], tuple[Labels | None, Labels | None]]:
    """Columns in the order of `_NAMES` as arrays of one length, and the labels that they had."""
    state, action, reward, next_state, terminated, *others = given
    given = cells.without_empty_tail(given)
    ended: Any = False
    if given[terminated] is not None or not others:
        ended = cells.flags(terminated, given[terminated])
    pair = {name: given[name] for name in (state, next_state)}
    (here, there), states = cells.numbered(pair, n_states, "n_states", ended)
    (taken,), actions = cells.numbered({action: given[action]}, n_actions, "n_actions")
    paid, *more = (cells.numbers(name, given[name]) for name in (reward, *others))
    ended = np.zeros(len(here), bool) if ended is False else ended
    arrays = [here, taken, paid, there, ended, *more]
    check.same_length(**dict(zip(given, arrays, strict=True)))
    return arrays, (states, actions)


def sizes(labels: tuple[Labels | None, ...], *given: Any) -> list[Any]:
    """The numbers of states and of actions, which their labels fix."""
    return [len(known) if known else size for known, size in zip(labels, given, strict=True)]


def size_limits(n_states: Any, n_actions: Any) -> tuple[int, ...]:
    """The numbers of states and actions, or the most that are allowed where they are None."""
    return tuple(
        check.MAX_PAIRS if size is None else check.count(name, size, 1, check.MAX_PAIRS)
        for name, size in {"n_states": n_states, "n_actions": n_actions}.items()
    )


def by_pair(name: str, columns: tuple[Array, ...], n_states: Any, n_actions: Any) -> _Columns:
    """Number the pairs of checked columns. A size that is None follows from the greatest index."""
    state, action, reward, next_state, terminated = columns
    if not len(state):
        raise ValueError(f"{name} is empty; expected at least one row")
    n_states = int(max(state.max(), next_state.max()) + 1 if n_states is None else n_states)
    n_actions = int(action.max() + 1 if n_actions is None else n_actions)
    check.table_size(n_states, n_actions)
    pair, successor = state * n_actions, next_state.astype(np.uint32)
    pair += action
    successor[terminated] = n_states
    return _Columns((n_states, n_actions), pair, reward, successor)


def in_rows(table: _Columns, *columns: Array) -> list[Array]:
    """Sort the outcomes by pair, keeping their order within a pair.

    Return the offsets of the pairs' rows, and then copies of the successors, the rewards and each
    of `columns`.
    """
    first = offsets(np.bincount(table.pair, minlength=table.shape[0] * table.shape[1]))
    columns = table.successor, table.reward, *columns
    if (table.pair[1:] >= table.pair[:-1]).all():
        return [first, *(column.copy() for column in columns)]
    order = np.empty(len(table.pair), np.int64)
    outcomes.sort_by_row(table.pair, first.copy(), order)
    return [first, *(column.take(order) for column in columns)]


def as_rows(
    shape: tuple[int, int], first: Array, successor: Array, reward: Array, probability: Array
) -> OutcomeRows:
    """A pair without outcomes is not valid, and a state without any is terminal."""
    start, stop = first[:-1].reshape(shape), first[1:].reshape(shape)
    terminal = start[:, 0] == stop[:, -1]
    return OutcomeRows(
        start, stop, probability, successor, reward, terminal, stop > start, borrowed=False
    )
