"""Prepare a model for the compiled loop to draw episodes from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.envs import simulator
from .dynamics import offsets, outcomes_of

if TYPE_CHECKING:
    from .mdp import MDP

_BLOCK = 2**16  # With this many outcomes at a time, temporaries stay in the cache.


def build(mdp: MDP, terminal: Array) -> simulator.Simulator:
    """The alias tables of a model. An outcome that enters a `terminal` state gets successor S."""
    model, start, size = (
        mdp._dynamics.stored().model,
        start_slots(mdp.start),
        mdp._dynamics.n_outcomes,
    )
    if model.successor is None:
        possible = model.probability.reshape(-1, mdp.n_states) > 0
        size = int(np.count_nonzero(possible, axis=1)[model.start // mdp.n_states].sum())
    if size == len(model.reward):
        successors, rewards = np.empty(size, np.uint32), np.empty(size)
        for rows, _, successor, _, reward in _possible_outcomes(mdp, terminal):
            successors[rows], rewards[rows] = successor, reward
        tables = (mdp._by_pair(by_row, 0).ravel() for by_row in (successors, rewards))
        return simulator.Deterministic(start, *tables)
    slots, counts, done = np.empty(size, simulator.SLOT), np.empty(len(model.reward), np.uint32), 0
    for rows, first, successor, probability, reward in _possible_outcomes(mdp, terminal):
        alias_slots(first, successor, probability, reward, out=slots[done : done + first[-1]])
        counts[rows], done = np.diff(first), done + first[-1]
    return simulator.Stochastic(start, slots, offsets(mdp._by_pair(counts, 0).ravel()).astype(int))


def _possible_outcomes(
    mdp: MDP, terminal: Array
) -> Iterator[tuple[slice, Array, Array, Array, Array]]:
    """Yield the outcomes of positive probability, for one block of rows at a time.

    Each item is (rows, offsets of the rows, successors, probabilities, rewards).
    """
    model, ends = mdp._dynamics.stored().model, np.append(terminal, True)
    step = max(1, _BLOCK * len(model.reward) // mdp._dynamics.n_outcomes)
    any_terminal = terminal.any()
    for rows in (slice(row, row + step) for row in range(0, len(model.reward), step)):
        block = model._replace(start=model.start[rows], stop=model.stop[rows])
        positions, first = outcomes_of(block)
        probability, first = model.probability[positions], first.astype(np.int64)
        if not (possible := probability > 0).all():
            positions, probability = positions[possible], probability[possible]
            first = np.append(0, possible.cumsum())[first]
        state = positions % mdp.n_states if model.successor is None else model.successor[positions]
        successor = np.where(ends[state], mdp.n_states, state) if any_terminal else state
        if mdp._outcome_rewards is None:
            reward = model.reward[rows].repeat(np.diff(first))
        else:
            reward = mdp._outcome_rewards[positions]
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
