"""Merge each zero-reward end component into one state, for solving at γ = 1.

In such a component the process can move for ever without reward. Its states share one value, and
moving inside it ties with its best exit. The Bellman equation then has many solutions, and a greedy
policy may never leave.
"""

from dataclasses import replace

import numpy as np

from .._mdp.dynamics import Dynamics, offsets, select_rows, without_zeros
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from . import graph

_STAY = -1


class Quotient:
    """The merged model, `dynamics`, with the maps between it and the original.

    States keep their numbers. The first state of a component is its root, and gets the exits of all
    members, plus a last row that terminates with reward 0 and stands for staying for ever. The
    other members are left without rows. `stays` flags the rows for staying, and `_inner` lists the
    original rows inside the components.
    """

    def __init__(self, dynamics: Dynamics) -> None:
        model, n_states = dynamics.model, dynamics.n_states
        self.dynamics, self._model = dynamics, model
        self._inner = np.flatnonzero(model.reward == 0)
        self._roots = np.arange(n_states + 1)
        self.stays = np.zeros(len(model.reward), bool)
        if len(self._inner):
            self._inner, labels = graph.end_components(model, self._inner)
        if not len(self._inner):
            return

        self._owner = np.repeat(np.arange(n_states), np.diff(model.rows))
        self._roots = _roots(labels)
        can_stay = np.unique(self._roots[self._owner[self._inner]])
        self.dynamics, self._origin = _merged(dynamics, self._roots, self._inner, can_stay)
        self.stays = self._origin == _STAY

    def merge(self, values: Array) -> Array:
        """Map values of the original model to the merged one."""
        return np.append(np.where(self.dynamics.live, values[:-1], 0.0), 0.0)

    def expand(self, values: Array) -> Array:
        """Map values of the merged model to the original one."""
        return values[self._roots]

    def expand_policy(self, policy: Array) -> Array:
        """Map a policy back: the member that owns the chosen exit takes it, and others go there."""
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
    """Merge the states whose sorted values are at most `gap` apart. Also return their roots.

    Merging amounts to free moves within each group, so the merged model's values are upper bounds,
    whatever the groups are. End components whose steps cost at most `gap` are merged too, without a
    row for staying.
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
    """For each state, the first state with its label. A last entry maps termination to itself."""
    _, first_members, sets = np.unique(labels, return_index=True, return_inverse=True)
    return np.append(first_members[sets], len(labels))


def _merged(dynamics: Dynamics, roots: Array, inner: Array, stay: Array) -> tuple[Dynamics, Array]:
    """Move all rows but the `inner` ones to the roots, and redirect all outcomes to the roots.

    The roots listed in `stay` get a row for staying. Return the new model, and for each of its rows
    the original row or `_STAY`.
    """
    model, n_states = dynamics.model, dynamics.n_states
    outer = np.delete(np.arange(len(model.reward)), inner)
    owners = np.concatenate([np.repeat(roots[:-1], np.diff(model.rows))[outer], stay])
    origin = np.append(outer, np.full(len(stay), _STAY))[np.argsort(owners, kind="stable")]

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
