"""Merge each set of states among which the process can move for ever at no reward.

At γ = 1 such states share one value, and moving among them ties with the best way out, so neither
a residual nor a greedy policy means anything. In the merged model a set is one state, with its
members' ways out and a last row that ends the episode, which stands for staying.
"""

from dataclasses import replace

import numpy as np

from .._dynamics import Dynamics, offsets, select_rows, without_zeros
from ..kernels.jit import Array
from ..kernels.model import Model
from . import graph

_STAY = -1


class Collapse:
    def __init__(self, dynamics: Dynamics) -> None:
        model, n_states = dynamics.model, dynamics.n_states
        self.dynamics, self._model = dynamics, model
        self._inner = np.flatnonzero(model.reward == 0)
        self._heads = np.arange(n_states + 1)  # the state that stands for each state's set
        if len(self._inner):
            self._inner, labels = graph.end_components(model, self._inner)
        if not len(self._inner):
            return

        self._owner = np.repeat(np.arange(n_states), np.diff(model.rows))
        _, first_members, sets = np.unique(labels, return_index=True, return_inverse=True)
        self._heads[:-1] = first_members[sets]
        idle_sets = np.unique(self._heads[self._owner[self._inner]])
        outer = np.delete(np.arange(len(model.reward)), self._inner)
        owners = np.concatenate([self._heads[self._owner[outer]], idle_sets])
        order = np.argsort(owners, kind="stable")
        self._origin = np.append(outer, np.full(len(idle_sets), _STAY))[order]

        sparse = without_zeros(model)[0] if model.successor is None else model
        assert sparse.successor is not None
        end = len(sparse.probability)
        merged = Model(
            offsets(np.bincount(owners, minlength=n_states)),
            np.append(sparse.start, end)[self._origin].astype(sparse.start.dtype),
            np.append(sparse.stop, end + 1)[self._origin].astype(sparse.start.dtype),
            np.append(sparse.reward, 0.0)[self._origin],
            np.append(sparse.probability, 1.0),
            np.append(self._heads.astype(np.uint32)[sparse.successor], np.uint32(n_states)),
        )
        size = int((merged.stop - merged.start).sum())
        self.dynamics = replace(dynamics, model=merged, n_outcomes=size, terminates=True)

    @property
    def stays(self) -> Array:
        """Which rows of the merged model stand for staying."""
        if not len(self._inner):
            return np.zeros(len(self._model.reward), bool)
        return self._origin == _STAY

    def merge(self, values: Array) -> Array:
        return np.append(np.where(self.dynamics.live, values[:-1], 0.0), 0.0)

    def expand(self, values: Array) -> Array:
        return values[self._heads]

    def expand_policy(self, policy: Array) -> Array:
        """One member of a set takes its way out, and the others walk to that member."""
        if not len(self._inner):
            return policy
        exits = self._origin[policy[self.dynamics.live]]
        exits = exits[exits != _STAY]
        goals = np.zeros(len(self._heads), bool)
        goals[self._owner[exits]] = True
        inner = select_rows(self._model, self._inner)
        walks = inner.rows[:-1].copy()
        graph.head_for(inner, goals, walks)
        expanded = self._inner.take(walks, mode="clip")
        expanded[self._owner[exits]] = exits
        return expanded.astype(np.uint32)
