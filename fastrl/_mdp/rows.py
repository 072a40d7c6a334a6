"""Check a model's rows, and store them in the form that planning reads."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from .._utils import checks as check
from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import (
    LEAST_PROBABILITY,
    SUM_TOLERANCE,
    Model,
    average_rewards,
    check_rows,
    normalise,
)
from . import repeats
from .dynamics import (
    EPS,
    Dynamics,
    as_if_writable,
    offsets,
    outcomes_of,
    partition,
    rounding_unit,
    without_zeros,
)
from .factored import SharedDynamics
from .naming import Names, respelling

NORMALIZE_HINT = ". If it was rounded, pass normalize=True"
_SPARSE_BELOW = 0.2  # Dense rows with a smaller nonzero share are faster stored as sparse.


class OutcomeRows(NamedTuple):
    """A model as it was given, before its probabilities are checked.

    Attributes
    ----------
    start, stop : (S, A)
        Where each pair's outcomes begin and end in `probability` and `successor`. If the rows are
        known to be sound, these may be flat, with an entry for each valid pair.
    successor
        Each outcome's next state, or S for termination. None if each row lists all S states.
    reward
        (S, A), or flat with one per outcome.
    borrowed
        Whether `probability` and `successor` may be the caller's arrays.
    name
        What messages call the probabilities. "{action}" in it is filled in.
    labels
        Those of the states and of the actions, unless both are just numbered.
    """

    start: Array
    stop: Array
    probability: Array
    successor: Array | None
    reward: Array
    terminal: Array
    valid: Array
    borrowed: bool
    name: str = "P"
    labels: Names | None = None


def without_invalid(rows: OutcomeRows, name: str) -> OutcomeRows:
    """Make the pairs invalid that can pay −inf. An outcome of probability 0 does not count."""
    if rows.reward.min(initial=0) > -np.inf:
        return rows
    invalid = infinite = rows.reward == -np.inf
    if infinite.ndim == 1:

        def in_pair(flags: Array) -> Array:
            counts = offsets(flags)
            return counts[rows.stop] > counts[rows.start]

        possible = rows.probability > 0
        # The row of an action that is not allowed is often left empty.
        invalid = in_pair(infinite & possible) | (in_pair(infinite) & ~in_pair(possible))
        rows = rows._replace(reward=np.where(infinite, 0.0, rows.reward))
    valid = rows.valid & (~invalid | rows.terminal[:, None])
    check.some_action(valid, rows.terminal, f"with {name} above -inf")
    return rows._replace(valid=valid)


def rescaled(rows: OutcomeRows) -> OutcomeRows:
    """Divide each row by its sum. One that has no such form stays, for `pack` to refuse."""
    size = len(rows.probability)
    bounds = np.unique(np.concatenate([[0, size], rows.start, rows.stop], None, dtype=np.int64))
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.add.reduceat(rows.probability, bounds[:-1], dtype=np.float64)
    least = np.minimum.reduceat(rows.probability, bounds[:-1])
    totals[~((totals > 0) & (totals < np.inf) & (least >= LEAST_PROBABILITY))] = 1.0
    return rows._replace(probability=rows.probability / totals.repeat(np.diff(bounds)))


def pack(rows: OutcomeRows, copy: bool) -> tuple[Dynamics, Array | None, Array | None]:
    """Check and normalise the probabilities.

    Return the dynamics, the pairs that have a row (None if all do), and the reward of each outcome
    (None if rewards were given by pair). Those lie where the outcomes do, except that with
    `SharedDynamics` they follow each other row after row.
    """
    (n_states, n_actions), all_live = rows.valid.shape, rows.valid.all() and not rows.terminal.any()
    live = None if all_live else rows.valid
    if rows.terminal.any():
        live = rows.valid & ~rows.terminal[:, None]

    def by_row(table: Array, dtype: type) -> Array:
        picked = table.reshape(-1) if live is None or table.ndim == 1 else table[live]
        return picked.astype(dtype, order="C", copy=copy and live is None)

    position = np.uint32 if len(rows.probability) < 2**32 else np.uint64
    start, stop = by_row(rows.start, position), by_row(rows.stop, position)
    if copy and np.array_equal(start[1:], stop[:-1]):  # They can share one array.
        first = np.append(start, stop[-1:])
        start, stop = first[:-1], first[1:]
    outcome_rewards = rows.reward if rows.reward.ndim == 1 else None
    reward = by_row(rows.reward, np.float64) if outcome_rewards is None else np.empty(len(start))
    counts = np.full(n_states, n_actions) if live is None else np.count_nonzero(live, axis=1)
    probability = np.ascontiguousarray(rows.probability, np.float64)
    parts = offsets(counts), start, stop, reward, probability, rows.successor
    model = Model._make(part if part is None else as_if_writable(part) for part in parts)

    def pair_of(row: int) -> int:
        return row if live is None else int(np.flatnonzero(live)[row])

    if outcome_rewards is None and (found := repeats.find(model)):
        first, own = found.first, rows._replace(borrowed=False)  # Only these rows need checks.
        distinct, _ = _checked(own, found.distinct(model), None, False, lambda k: pair_of(first[k]))
        return _shared(distinct, found, distinct.model, model), live, None
    dynamics, outcome_rewards = _checked(rows, model, outcome_rewards, copy, pair_of)
    if outcome_rewards is not None and (found := repeats.find(model := dynamics.model)):
        following = np.append(model.start, len(outcome_rewards))
        if not np.array_equal(np.append(0, model.stop), following):
            outcome_rewards = outcome_rewards[outcomes_of(model)[0]]
        dynamics = _shared(dynamics, found, found.distinct(model), model)
    return dynamics, live, outcome_rewards


def _shared(checked: Dynamics, found: repeats.Repeats, distinct: Model, pairs: Model) -> Dynamics:
    """The dynamics of `pairs` with the `distinct` rows, and with the bounds of `checked`."""
    lengths = distinct.stop - distinct.start
    if distinct.successor is not None and not distinct.probability.all():
        lengths = np.add.reduceat(distinct.probability > 0, distinct.start.astype(np.int64))
    size = int(lengths.take(found.number).sum())
    model = found.pointing_to(distinct, pairs)
    dynamics = replace(SharedDynamics(**vars(checked)), model=model, n_outcomes=size)
    vars(dynamics)["distinct"] = found  # This saves finding them again.
    return dynamics


def _checked(
    rows: OutcomeRows,
    model: Model,
    outcome_rewards: Array | None,
    copy: bool,
    pair_of: Callable[[int], int],
) -> tuple[Dynamics, Array | None]:
    """The work of `pack` on the rows of `model`, which `pair_of` finds in `rows`."""
    n_states, start, stop, probability = len(rows.valid), model.start, model.stop, model.probability
    bounds = partition(model.rows, len(probability))
    scanned = model
    if model.successor is None:  # Matrices by action scan twice as fast in memory order.
        scanned = model._replace(start=np.sort(start), stop=np.sort(stop))
    surveys = threads.run(check_rows, bounds, scanned)
    faults, deviations, lengths, positives, peaks = zip(*surveys, strict=True)
    for fault in faults:
        if fault >= 0:
            row = fault if scanned is model else int(np.argmax(start == scanned.start[fault]))
            _refuse(rows, pair_of(row))
    longest, n_outcomes = max(lengths), len(start) * n_states

    def is_inexact() -> bool:
        return max(deviations) > (longest + 4) * EPS / 2

    if model.successor is None and sum(positives) < _SPARSE_BELOW * n_outcomes:
        model, kept = without_zeros(model)
        outcome_rewards = None if outcome_rewards is None else outcome_rewards[kept]
        longest = int((model.stop - model.start).max())
    elif rows.borrowed or not probability.flags.writeable:
        if (copy or is_inexact()) and np.may_share_memory(probability, rows.probability):
            model = model._replace(probability=probability.copy())
        if copy and model.successor is not None:
            model = model._replace(successor=model.successor.copy())
    if model.successor is not None:
        n_outcomes = sum(positives)
    if is_inexact():  # The tolerance depends on the length of the final rows.
        threads.run(normalise, bounds, model)

    unit, reward_error = rounding_unit(longest), 0.0
    if outcome_rewards is not None:
        outcome_rewards = as_if_writable(outcome_rewards.astype(np.float64, copy=copy))
        reward_error = unit * max(threads.run(average_rewards, bounds, model, outcome_rewards))
    terminates = bool(rows.terminal.any())
    if not (terminates or rows.borrowed or model.successor is None):
        terminates = bool(model.successor.max() == n_states)
    # ‖p − uniform‖² equals ‖p‖² − 1/S. The margin is for normalising and rounding.
    unevenness = math.sqrt(max(max(peaks) * (1 + 4 * SUM_TOLERANCE) - 1 / n_states, 0))
    dynamics = Dynamics(model, n_outcomes, longest, terminates, unit, reward_error, unevenness)
    return dynamics, outcome_rewards


def spread(by_row: Array, shape: tuple[int, ...], live: Array | None, fill: float = 0) -> Array:
    """Put one value per row into an (S, A) table. Pairs that are not `live` get `fill`."""
    if live is None or len(by_row) == live.size:
        return by_row.reshape(shape)
    table = np.full(shape, fill, by_row.dtype)
    table[live] = by_row
    return table


def _refuse(rows: OutcomeRows, pair: int) -> NoReturn:
    """Raise the error for a pair whose probabilities are not a distribution."""
    state, action = divmod(pair, rows.valid.shape[1])
    outcomes = slice(rows.start[state, action], rows.stop[state, action])
    name = rows.name.format(action=action)
    values, where = rows.probability[outcomes], f"state {state}, action {action}"
    if not np.minimum(values, 0).sum(dtype=np.float64) >= LEAST_PROBABILITY:
        k = values.argmin()  # This finds the first NaN, if there is one.
        next_state = k if rows.successor is None else rows.successor[outcomes][k]
        raise ValueError(
            f"{name} is {values[k]!s} at {where}, next state {next_state}; expected a probability"
        )
    total = values.sum(dtype=np.float64)
    hint = "; to leave a row empty, mark it with terminal= or valid=" if total == 0 else ""
    if 0 < total < np.inf:
        hint = respelling(rows.labels, state, action) or NORMALIZE_HINT
    raise ValueError(f"{name} sums to {total:.7g} at {where}; expected 1{hint}")
