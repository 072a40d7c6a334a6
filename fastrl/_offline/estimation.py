"""Estimate a model from a log."""

from typing import Any

import numpy as np

from .._core.transitions import Transitions
from .._mdp import outcomes
from .._mdp.dynamics import offsets
from .._mdp.naming import completed
from .._mdp.rows import OutcomeRows
from .._mdp.task import numbered_start, start_distribution
from ..kernels.compiler.jit import Array
from ..kernels.dp.outcomes import merge_repeats
from .logs import LogReader

_NAMES = "states", "actions", "rewards", "next_states", "terminated"
_READER = LogReader(" ".join(_NAMES))


def estimate(columns: tuple[Any, ...], n_states: Any, n_actions: Any) -> tuple[OutcomeRows, Array]:
    """Each outcome's frequency and mean reward, and each pair's count, for `MDP.estimate`."""
    given = dict(zip(_NAMES, columns, strict=True))
    arrays, labels = outcomes.numbered(given, n_states, n_actions)
    rows, counts = _estimated(tuple(arrays), *outcomes.sizes(labels, n_states, n_actions))
    return rows._replace(labels=completed(labels, rows.valid.shape)), counts


def from_numbers(log: Transitions, shape: tuple[int, int]) -> OutcomeRows:
    """As `estimate`, where the next state −1 is not known. It is censored as one without data."""
    n_states, n_actions = shape
    next_state = np.where(log.next_state < 0, n_states, log.next_state)
    rows = _estimated(log._replace(next_state=next_state)[:5], n_states + 1, n_actions)[0]
    assert rows.successor is not None
    return rows._replace(
        start=rows.start[:-1],
        stop=rows.stop[:-1],
        successor=np.minimum(rows.successor, n_states),
        terminal=rows.terminal[:-1],
        valid=rows.valid[:-1],
    )


def _estimated(
    columns: tuple[Any, ...], n_states: Any, n_actions: Any
) -> tuple[OutcomeRows, Array]:
    log = _READER.columns(columns)
    if (invalid := log.reward == -np.inf).any():
        log = log._replace(reward=np.where(invalid, 0, log.reward))
    log = _READER.checked(log, outcomes.size_limits(n_states, n_actions))
    table = outcomes.by_pair("states", log[:5], n_states, n_actions)
    first, successor, reward = outcomes.in_rows(table)
    counts = np.diff(first).astype(np.int64).reshape(table.shape)
    merged = (
        successor,
        reward.astype(np.float64, copy=False),
        np.empty(len(reward)),
    )
    merge_repeats(first, *merged, np.full(table.shape[0] + 1, -1))
    successor, reward, frequency = (column[: first[-1]].copy() for column in merged)
    if not np.isfinite(reward).all():
        raise FloatingPointError("a sum of rewards overflows float64; scale them down")
    rows = outcomes.as_rows(table.shape, first, successor, reward, frequency)
    np.put(rows.valid, table.pair[invalid], False)
    if invalid.any() or np.append(rows.terminal, False)[rows.successor].any():
        rows = _censored(rows.valid, first, successor, reward, frequency)
    return rows, counts


def start_with_data(start: Any, rows: OutcomeRows) -> Array:
    """The start distribution, given that the episode begins in a state with data."""
    no_data, none = rows.terminal, np.zeros_like(rows.terminal)
    if start is None:
        return start_distribution(None, no_data)
    weights = start_distribution(numbered_start(start, none, rows.labels), none) * ~no_data
    if not weights.any():
        raise ValueError("start has only states without data; expected one that the log leaves")
    return weights / weights.sum()


def _censored(
    valid: Array, first: Array, successor: Array, reward: Array, frequency: Array
) -> OutcomeRows:
    """Remove the outcomes that enter a state without data, and the pairs that have no others.

    Such an outcome still shows a reward, and that the episode went on. Only its future is missing.
    Leaving it out would raise the chance of termination, which is never censored. So, as in the
    Kaplan-Meier estimate, its frequency goes to the pair's other outcomes that go on.
    """
    n_states, n_actions = valid.shape
    pair = np.arange(valid.size).repeat(np.diff(first).astype(np.int64))
    state, allowed = pair // n_actions, valid.reshape(-1)[pair]
    known = _has_future(state[allowed], successor[allowed], n_states)[successor]
    goes_on = known & (successor < n_states)

    def total(values: Array) -> Array:
        """For each outcome, the sum over its pair."""
        return np.bincount(pair, values)[pair]

    observed, lost = total(frequency * goes_on), frequency * ~known
    # If the others all terminate, a return to the same state keeps the rate of termination.
    kept = allowed & (known | ((observed == 0) & (total(known) > 0)))
    if not kept.any():
        raise ValueError(
            "next_states always lead to where the log stops, so no value can be estimated; "
            "set terminated in the rows that end an episode"
        )
    successor = np.where(known, successor, state).astype(np.uint32)
    part = np.divide(frequency, observed, out=np.zeros(len(pair)), where=goes_on)
    gained = part * total(lost)
    frequency = frequency + gained
    reward = reward + (part * total(lost * reward) - gained * reward) / frequency
    first = offsets(np.bincount(pair[kept], minlength=valid.size))
    return outcomes.as_rows(valid.shape, first, successor[kept], reward[kept], frequency[kept])


def _has_future(state: Array, successor: Array, n_states: int) -> Array:
    """Flag the states from which these edges reach a cycle or termination, which is state S.

    These are the states that remain when those without outcomes are removed over and over.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components, dijkstra

    edges = successor.astype(np.int32), state.astype(np.int32)  # SciPy 1.14 takes no others.
    backwards = csr_array((np.ones(len(state)), edges), (n_states + 1,) * 2)
    component = connected_components(backwards, connection="strong")[1]
    goals = np.union1d(state[component[state] == component[successor]], [n_states])
    return np.isfinite(dijkstra(backwards, indices=goals, unweighted=True, min_only=True))
