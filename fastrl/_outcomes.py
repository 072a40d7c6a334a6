"""Read a model that is held as one row per outcome, or estimate it from a log of transitions."""

from typing import Any, NamedTuple

import numpy as np

from . import _checks as check
from ._dynamics import offsets
from ._rows import Rows
from .kernels.jit import Array
from .kernels.model import LEAST_PROBABILITY


class _Columns(NamedTuple):
    shape: tuple[int, int]
    pair: Array  # s·A + a
    reward: Array
    successor: Array  # S where terminated


def from_outcomes(
    columns: dict[str, Any], probability: Any, n_states: Any, n_actions: Any, terminal: Any
) -> Rows:
    """`columns` are the state, action, reward, next state and flag, by the caller's names."""
    if n_states is None and terminal is not None:
        n_states = check.numeric("terminal", terminal).size
    table = _read(columns, n_states, n_actions)
    probability = check.floats("probability", check.column("probability", probability))
    check.same_length(state=table.pair, probability=probability)
    check.require("probability", probability, probability >= LEAST_PROBABILITY, "a probability")
    terminal = check.mask("terminal", terminal, table.shape[:1], default=False)
    rows = _rows(table, probability)
    stranded = np.append(rows.terminal & ~terminal, False)[table.successor] & (probability > 0)
    check.require("next_state", table.successor, ~stranded, "a state with outcomes, or termination")
    return rows._replace(terminal=rows.terminal | terminal)


def estimate(columns: dict[str, Any], n_states: Any, n_actions: Any) -> Rows:
    log = _read(columns, n_states, n_actions)
    keys = log.pair * (log.shape[0] + 1) + log.successor
    keys, outcome, counts = np.unique(keys, return_inverse=True, return_counts=True)
    pair, successor = np.divmod(keys, log.shape[0] + 1)
    reward = np.bincount(outcome, log.reward) / counts
    return _rows(_Columns(log.shape, pair, reward, successor), counts / np.bincount(log.pair)[pair])


def _read(given: dict[str, Any], n_states: Any, n_actions: Any) -> _Columns:
    s, a, r, s2, done = given
    if given[done] is None:
        given[done] = np.zeros(len(check.column(s, given[s])), bool)
    columns = {name: check.column(name, values) for name, values in given.items()}
    check.same_length(**columns)
    most_states = check.MAX_PAIRS if n_states is None else check.count("n_states", n_states, 1)
    most_actions = check.MAX_PAIRS if n_actions is None else check.count("n_actions", n_actions, 1)
    state = check.indices(s, columns[s], most_states)
    action = check.indices(a, columns[a], most_actions)
    reward = check.finite(r, check.floats(r, columns[r]))
    terminated = check.flags(done, columns[done])
    # Logs often mark the end with a next state such as −1. A real one still counts as a state.
    nowhere = terminated & ~((columns[s2] >= 0) & (columns[s2] < most_states))
    next_state = check.indices(s2, columns[s2], most_states, nowhere)
    if n_states is None:
        most_states = int(max(state.max(initial=-1), next_state.max(initial=-1))) + 1
    if n_actions is None:
        most_actions = int(action.max(initial=-1)) + 1
    check.table_size(most_states, most_actions)
    successor = np.where(terminated, most_states, next_state)
    return _Columns((most_states, most_actions), state * most_actions + action, reward, successor)


def _rows(table: _Columns, probability: Array) -> Rows:
    """A pair without outcomes is not valid, and a state without any is terminal."""
    lengths = np.bincount(table.pair, minlength=table.shape[0] * table.shape[1])
    first, valid = offsets(lengths), (lengths > 0).reshape(table.shape)
    order = np.argsort(table.pair, kind="stable")
    return Rows(
        start=first[:-1].reshape(table.shape),
        stop=first[1:].reshape(table.shape),
        probability=probability[order],
        successor=table.successor[order].astype(np.uint32),
        reward=table.reward[order],
        terminal=~np.any(valid, axis=1),
        valid=valid,
        borrowed=False,
    )
