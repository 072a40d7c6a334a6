"""Read a model that is held as one row per outcome, or estimate it from a log of transitions."""

from typing import Any, NamedTuple

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.dp import outcomes
from ..kernels.dp.model import LEAST_PROBABILITY
from .dynamics import offsets
from .rows import OutcomeRows


class _Columns(NamedTuple):
    shape: tuple[int, int]
    pair: Array  # s·A + a
    reward: Array
    successor: Array  # S where terminated


def from_outcomes(
    columns: dict[str, Any], probability: Any, n_states: Any, n_actions: Any, terminal: Any
) -> OutcomeRows:
    """`columns` are the state, action, reward, next state and flag, by the caller's names."""
    if n_states is None and terminal is not None:
        n_states = check.numeric("terminal", terminal).size
    table = _read(columns, n_states, n_actions)
    probability = check.floats("probability", check.column("probability", probability))
    check.same_length(state=table.pair, probability=probability)
    check.require("probability", probability, probability >= LEAST_PROBABILITY, "a probability")
    terminal = check.mask("terminal", terminal, table.shape[:1], default=False)
    rows = _rows(table.shape, *_in_rows(table, probability))
    if (unlisted := rows.terminal & ~terminal).any():
        good = ~np.append(unlisted, False)[table.successor] | (probability <= 0)
        expected = "a state with outcomes, unless it is terminal or the outcome is terminated"
        check.require("next_state", table.successor, good, expected)
    return rows._replace(terminal=rows.terminal | terminal, name="probability")


def estimate(columns: dict[str, Any], n_states: Any, n_actions: Any) -> OutcomeRows:
    log = _read(columns, n_states, n_actions)
    first, successor, reward = _in_rows(log)
    merged = successor, reward.astype(np.float64, copy=False), np.empty(len(reward))
    outcomes.merge_repeats(first, *merged, np.full(log.shape[0] + 1, -1))
    successor, reward, share = (column[: first[-1]].copy() for column in merged)
    if not np.isfinite(reward).all():
        raise FloatingPointError("a sum of rewards overflows float64; scale them down")
    return _rows(log.shape, first, successor, reward, share)


def _read(given: dict[str, Any], n_states: Any, n_actions: Any) -> _Columns:
    s, a, r, s2, done = given
    if given[done] is None:
        given[done] = np.zeros(len(check.column(s, given[s])), bool)
    columns = {name: check.column(name, values) for name, values in given.items()}
    check.same_length(**columns)
    if not len(columns[s]):
        raise ValueError(f"{s} is empty; expected one row at least")
    most_states, most_actions = (
        check.MAX_PAIRS if size is None else check.count(name, size, 1, check.MAX_PAIRS)
        for name, size in {"n_states": n_states, "n_actions": n_actions}.items()
    )
    state = check.indices(s, columns[s], most_states)
    action = check.indices(a, columns[a], most_actions)
    reward = check.finite(r, check.floats(r, columns[r]))
    terminated = check.flags(done, columns[done])
    # Logs often mark the end with a next state such as −1. A real one still counts as a state.
    nowhere = terminated & ~((columns[s2] >= 0) & (columns[s2] < most_states))
    next_state = check.indices(s2, columns[s2], most_states, nowhere)
    if n_states is None:
        most_states = int(max(state.max(), next_state.max())) + 1
    if n_actions is None:
        most_actions = int(action.max()) + 1
    check.table_size(most_states, most_actions)
    pair, successor = state * most_actions, next_state.astype(np.uint32)
    pair += action
    successor[terminated] = most_states
    return _Columns((most_states, most_actions), pair, reward, successor)


def _in_rows(table: _Columns, *columns: Array) -> list[Array]:
    """The offsets of the pairs' rows, and copies of the successors, rewards and `columns` in that
    order. Within a row, outcomes keep theirs.
    """
    first = offsets(np.bincount(table.pair, minlength=table.shape[0] * table.shape[1]))
    columns = table.successor, table.reward, *columns
    if (table.pair[1:] >= table.pair[:-1]).all():
        return [first, *(column.copy() for column in columns)]
    order = np.empty(len(table.pair), np.int64)
    outcomes.sort_by_row(table.pair, first.copy(), order)
    return [first, *(column.take(order) for column in columns)]


def _rows(
    shape: tuple[int, int], first: Array, successor: Array, reward: Array, probability: Array
) -> OutcomeRows:
    """A pair without outcomes is not valid, and a state without any is terminal."""
    start, stop = first[:-1].reshape(shape), first[1:].reshape(shape)
    terminal = start[:, 0] == stop[:, -1]
    return OutcomeRows(
        start, stop, probability, successor, reward, terminal, stop > start, borrowed=False
    )
