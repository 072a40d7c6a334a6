"""Merge each set of states among which the process can move for ever at no reward.

At γ = 1 such states share one value, and moving among them ties with the best way out, so neither
a residual nor a greedy policy means anything. In the merged model a set is one state, with its
members' ways out and a last row that ends the episode, which stands for staying.
"""

from dataclasses import replace

import numpy as np

from .._mdp.dynamics import Dynamics, offsets, select_rows, without_zeros
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from . import graph

_STAY = -1


class Quotient:
    def __init__(self, dynamics: Dynamics) -> None:
        model, n_states = dynamics.model, dynamics.n_states
        self.dynamics, self._model = dynamics, model
        self._inner = np.flatnonzero(model.reward == 0)
        self._roots = np.arange(n_states + 1)  # the state that stands for each state's set
        if len(self._inner):
            self._inner, labels = graph.end_components(model, self._inner)
        if not len(self._inner):
            return

        self._owner = np.repeat(np.arange(n_states), np.diff(model.rows))
        self._roots = _roots(labels)
        can_stay = np.unique(self._roots[self._owner[self._inner]])
        self.dynamics, self._origin = _merged(dynamics, self._roots, self._inner, can_stay)

    @property
    def stays(self) -> Array:
        """Which rows of the merged model stand for staying."""
        if not len(self._inner):
            return np.zeros(len(self._model.reward), bool)
        return self._origin == _STAY

    def merge(self, values: Array) -> Array:
        return np.append(np.where(self.dynamics.live, values[:-1], 0.0), 0.0)

    def expand(self, values: Array) -> Array:
        return values[self._roots]

    def expand_policy(self, policy: Array) -> Array:
        """One member of a set takes its way out, and the others walk to that member."""
        if not len(self._inner):
            return policy
        exits = self._origin[policy[self.dynamics.live]]
        exits = exits[exits != _STAY]
        goals = np.zeros(len(self._roots), bool)
        goals[self._owner[exits]] = True
        inner = select_rows(self._model, self._inner)
        routes = inner.rows[:-1].copy()
        graph.route_to(inner, goals, routes)
        expanded = self._inner.take(routes, mode="clip")
        expanded[self._owner[exits]] = exits
        return expanded.astype(np.uint32)


def merge_similar(dynamics: Dynamics, values: Array, gap: float) -> tuple[Dynamics, Array]:
    """Merge the states whose values no `gap` parts. Also return the state that stands for each.

    That allows free moves within a set, so no value falls, whatever the sets are. Cycles that cost
    next to nothing are merged as well, and no row stands for staying in one.
    """
    live, none = np.flatnonzero(dynamics.live), np.empty(0, int)
    order, labels = live[np.argsort(values[live])], -1 - np.arange(dynamics.n_states)
    labels[order] = np.cumsum(np.diff(values[order], prepend=-np.inf) > gap)
    roots = _roots(labels)
    merged = _merged(dynamics, roots, none, none)[0]
    reward = merged.model.reward
    cheap = np.flatnonzero((reward >= -gap) & (reward <= -dynamics.reward_error))
    inner, labels = graph.end_components(merged.model, cheap)
    return _merged(merged, _roots(labels), inner, none)[0], _roots(labels)[roots]


def _roots(labels: Array) -> Array:
    """For each state the first with its label, and then termination."""
    _, first_members, sets = np.unique(labels, return_index=True, return_inverse=True)
    return np.append(first_members[sets], len(labels))


def _merged(
    dynamics: Dynamics, roots: Array, inner: Array, can_stay: Array
) -> tuple[Dynamics, Array]:
    """A model without the `inner` rows, in which `can_stay` heads can stay, and its rows' origins."""
    model, n_states = dynamics.model, dynamics.n_states
    outer = np.delete(np.arange(len(model.reward)), inner)
    owners = np.concatenate([np.repeat(roots[:-1], np.diff(model.rows))[outer], can_stay])
    origin = np.append(outer, np.full(len(can_stay), _STAY))[np.argsort(owners, kind="stable")]

    sparse = without_zeros(model)[0] if model.successor is None else model
    assert sparse.successor is not None
    end = len(sparse.probability)
    merged = Model(
        offsets(np.bincount(owners, minlength=n_states)),
        np.append(sparse.start, end)[origin].astype(sparse.start.dtype),
        np.append(sparse.stop, end + 1)[origin].astype(sparse.start.dtype),
        np.append(sparse.reward, 0.0)[origin],
        np.append(sparse.probability, 1.0),
        np.append(roots.astype(np.uint32)[sparse.successor], np.uint32(n_states)),
    )
    size = int((merged.stop - merged.start).sum())
    return replace(dynamics, model=merged, n_outcomes=size, terminates=True), origin
