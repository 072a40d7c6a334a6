"""Prepare a model for the compiled loop to draw episodes from."""

from typing import Any

import numpy as np

from ._dynamics import outcomes_of
from ._mdp import MDP
from .kernels import simulator
from .kernels.jit import Array


def build(mdp: MDP) -> simulator.Simulator:
    model, start = mdp._dynamics.model, start_slots(mdp.start)
    positions, first = outcomes_of(model)
    row = np.repeat(np.arange(len(model.reward), dtype=np.uint32), np.diff(first))
    possible = model.probability[positions] > 0
    if not possible.all():
        positions, row = positions[possible], row[possible]
    landing = positions % mdp.n_states if model.successor is None else model.successor[positions]
    successor = np.where(np.append(mdp.terminal, True)[landing], mdp.n_states, landing)
    reward = model.reward[row] if mdp._outcome_rewards is None else mdp._outcome_rewards[positions]
    if len(row) == len(model.reward):
        tables = (mdp._by_pair(x, 0).ravel() for x in (successor.astype(np.uint32), reward))
        return simulator.Deterministic(start, *tables)
    first = np.append(0, mdp._by_pair(np.bincount(row), 0).cumsum())
    slots = alias_slots(first, successor, model.probability[positions], reward)
    return simulator.Stochastic(start, slots, first)


def start_slots(distribution: Array) -> Array:
    states = np.flatnonzero(distribution)
    return alias_slots(np.array([0, len(states)]), states, distribution[states], 0.0)


def alias_slots(first: Array, successor: Array, probability: Array, reward: Any) -> Array:
    slots = np.empty(len(successor), simulator.SLOT)
    slots["successor"], slots["reward"] = successor, reward
    simulator.fill_thresholds(first, probability, slots, np.empty(np.diff(first).max()))
    return slots
