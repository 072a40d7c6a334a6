"""Prepare a model for the compiled loop to draw episodes from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from ..kernels.envs import simulator
from .chance import Outcomes, ShockChance
from .dynamics import offsets, outcomes_of
from .factored import Factored, SharedDynamics

if TYPE_CHECKING:
    from .mdp import MDP

Blocks = Iterator[tuple[slice, Array, Array, Array, Array]]

_BLOCK = 2**16  # With this many outcomes at a time, temporaries stay in the cache.


def build(mdp: MDP, terminal: Array) -> simulator.Simulator:
    """The alias tables of a model. An outcome that enters a `terminal` state gets successor S."""
    dynamics, start, rewards = mdp._dynamics, start_slots(mdp.start), mdp._outcome_rewards
    in_row_order = isinstance(dynamics, SharedDynamics)
    if isinstance(dynamics, SharedDynamics) and rewards is None:
        dynamics = dynamics.factored or dynamics
    if isinstance(dynamics, Factored) and dynamics.n_outcomes > dynamics.n_rows:
        return simulator.Shared(start, *_shared_tables(mdp, dynamics, terminal))
    model = dynamics.stored().model
    blocks = _possible_outcomes(model, terminal, rewards, in_row_order)
    size = _count_possible(model, mdp.n_states) if model.successor is None else dynamics.n_outcomes
    if size == len(model.reward):
        successors, rewards = np.empty(size, np.uint32), np.empty(size)
        for rows, _, successor, _, reward in blocks:
            successors[rows], rewards[rows] = successor, reward
        tables = (mdp._by_pair(by_row, 0).ravel() for by_row in (successors, rewards))
        return simulator.Deterministic(start, *tables)
    slots, counts = _slots(blocks, size, len(model.reward))
    return simulator.Stochastic(start, slots, offsets(mdp._by_pair(counts, 0).ravel()).astype(int))


def _shared_tables(mdp: MDP, dynamics: Factored, terminal: Array) -> tuple[Array, Array, Array]:
    """The slots, the afterstates and the pairs. Under a shock, all x share the slots of a z."""
    chance, copies, step = dynamics.chance, 1, 0
    if isinstance(chance, ShockChance):
        rows = Outcomes(chance.first[:-1], chance.first[1:], chance.probability, chance.successor)
        copies, step = chance.n_choices, chance.n_shocks
    else:
        rows = chance.outcomes
    model = rows.as_model(dynamics.rows)
    size = int(np.count_nonzero(model.probability))
    slots, counts = _slots(_possible_outcomes(model, terminal), size, len(model.reward))
    afterstates = np.empty((len(counts), copies), simulator.AFTERSTATE)
    afterstates["first"], afterstates["count"] = offsets(counts)[:-1, None], counts[:, None]
    afterstates["shift"] = np.arange(copies) * step
    pairs = np.empty(mdp.valid.size, simulator.PAIR)
    pairs["reward"] = mdp._by_pair(dynamics.reward, 0).ravel()
    pairs["after"] = mdp._by_pair(dynamics.choices.after, 0).ravel()
    return slots, afterstates.ravel(), pairs


def _count_possible(dense: Model, n_states: int) -> int:
    possible = dense.probability.reshape(-1, n_states) > 0
    return int(np.count_nonzero(possible, axis=1)[dense.start // n_states].sum())


def _slots(blocks: Blocks, size: int, n_rows: int) -> tuple[Array, Array]:
    """The slots of `size` outcomes, and how many of them each row has."""
    slots, counts, done = np.empty(size, simulator.SLOT), np.empty(n_rows, np.uint32), 0
    for rows, first, successor, probability, reward in blocks:
        alias_slots(first, successor, probability, reward, out=slots[done : done + first[-1]])
        counts[rows], done = np.diff(first), done + first[-1]
    return slots[:done], counts


def _possible_outcomes(
    model: Model, terminal: Array, rewards: Array | None = None, in_row_order: bool = False
) -> Blocks:
    """Yield the outcomes of positive probability, for one block of rows at a time.

    Each item is (rows, offsets of the rows, successors, probabilities, rewards). `rewards` has one
    per outcome, in that outcome's position or else `in_row_order`.
    """
    n_states, ends, done = len(terminal), np.append(terminal, True), 0
    step = max(1, _BLOCK * len(model.reward) // int((model.stop - model.start).sum()))
    any_terminal = terminal.any()
    for rows in (slice(row, row + step) for row in range(0, len(model.reward), step)):
        block = model._replace(start=model.start[rows], stop=model.stop[rows])
        positions, first = outcomes_of(block)
        probability, first = model.probability[positions], first.astype(np.int64)
        if rewards is None:
            reward = model.reward[rows].repeat(np.diff(first))
        else:
            reward = rewards[done : done + first[-1]] if in_row_order else rewards[positions]
        done += first[-1]
        if not (possible := probability > 0).all():
            positions, probability, reward = (x[possible] for x in (positions, probability, reward))
            first = np.append(0, possible.cumsum())[first]
        state = positions % n_states if model.successor is None else model.successor[positions]
        successor = np.where(ends[state], n_states, state) if any_terminal else state
        yield rows, first, successor, probability, reward


def start_slots(distribution: Array) -> Array:
    states = np.flatnonzero(distribution)
    return alias_slots(np.array([0, len(states)]), states, distribution[states], 0.0)


def alias_slots(
    first: Array, successor: Array, probability: Array, reward: Any, out: Array | None = None
) -> Array:
    slots = np.empty(len(successor), simulator.SLOT) if out is None else out
    slots["successor"], slots["reward"] = successor, reward
    simulator.fill_thresholds(first, probability, slots, np.empty(np.diff(first).max()))
    return slots
