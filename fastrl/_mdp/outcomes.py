"""Read a model that is held as one row per outcome."""

from typing import Any, NamedTuple

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.dp import outcomes
from ..kernels.dp.model import LEAST_PROBABILITY
from .dynamics import offsets
from .rows import OutcomeRows, without_barred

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
    if n_states is None and terminal is not None:
        n_states = check.numeric("terminal", terminal).size
    table, probability = _read(dict(zip(_NAMES, columns, strict=True)), n_states, n_actions)
    check.require("probability", probability, probability >= LEAST_PROBABILITY, "a probability")
    terminal = check.mask("terminal", terminal, table.shape[:1], default=False)
    rows = as_rows(table.shape, *in_rows(table, probability))
    unlisted = rows.terminal & ~terminal
    rows = without_barred(
        rows._replace(terminal=rows.terminal | terminal, name="probability"), "reward"
    )
    if unlisted.any():
        good = ~np.append(unlisted, False)[table.successor] | (probability <= 0)
        good |= ~rows.valid.reshape(-1)[table.pair]
        expected = "a state with outcomes, unless it is terminal or the outcome is terminated"
        check.require("next_state", table.successor, good, expected)
    return rows


def _read(given: dict[str, Any], n_states: Any, n_actions: Any) -> tuple[_Columns, Array]:
    if given["terminated"] is None:
        given["terminated"] = np.zeros(len(check.column("state", given["state"])), bool)
    columns = {name: check.column(name, values) for name, values in given.items()}
    check.same_length(**columns)
    most_states, most_actions = size_limits(n_states, n_actions)
    state = check.indices("state", columns["state"], most_states)
    action = check.indices("action", columns["action"], most_actions)
    reward = check.model_rewards("reward", check.floats("reward", columns["reward"]))
    terminated = check.flags("terminated", columns["terminated"])
    next_state = check.indices("next_state", columns["next_state"], most_states, terminated)
    table = by_pair("state", (state, action, reward, next_state, terminated), n_states, n_actions)
    return table, check.floats("probability", columns["probability"])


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
