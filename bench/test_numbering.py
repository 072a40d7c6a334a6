"""Planning on slowly mixing models in any numbering, beside policy iteration with SciPy's LU."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu

import fastrl

from . import lattices, models
from .harness import Contender, Target

TOL = 1e-3


def policy_iteration(P, R, gamma):
    """At γ = 1 it starts from the shortest paths to state 0, and leaves that state out."""
    (S, A), first = R.shape, int(gamma == 1)
    states, policy, v = np.arange(S), R.argmax(axis=1), np.zeros(S)
    if gamma == 1 and A > 1:
        links = sp.csr_array((P.data, P.indices, P.indptr[::A]), (S, S))
        distance = dijkstra(links.T, indices=0, unweighted=True)
        policy = (P @ distance).reshape(S, A).argmin(axis=1)
    while True:
        system = (sp.eye_array(S) - gamma * P[states * A + policy])[first:, first:]
        v[first:] = splu(system.tocsc()).solve(R[states, policy][first:])
        q = R + gamma * (P @ v).reshape(S, A)
        improves = q.max(axis=1) > q[states, policy] + 1e-12 * abs(v).max()
        if not improves.any():
            return v
        policy = np.where(improves, q.argmax(axis=1), policy)


def solver(problem):
    terminal = np.arange(len(problem.R)) < (problem.gamma == 1)
    mdp = fastrl.MDP(problem.P, problem.R, valid=np.isfinite(problem.R), terminal=terminal)
    return lambda: fastrl.solve(mdp, gamma=problem.gamma, tol=TOL).v


# name: (a function of the width, the width)
MODELS = {
    "walk of 10,000": (lambda n: lattices.random_walk((n,), 1), 10_000),
    "walk on 250×250": (lambda n: lattices.random_walk((n, n), 1), 250),
    "walk on 3,000×8": (lambda n: lattices.random_walk((n, 8), 1), 3000),
    "whirl on 60×60": (lambda n: lattices.whirl(n, 0.1), 60),
    "whirl on 200×200": (lambda n: lattices.whirl(n, 0.0), 200),
    "two queues 150×150": (lambda n: lattices.shared_server((n, n), 1), 150),
    "three queues 20×20×20": (lambda n: lattices.shared_server((n, n, n), 1), 20),
    "traps 100×100, γ=0.999999": (lambda n: lattices.windy_grid((n, n), 0.999999, prizes=2), 100),
    "queue of 20,000, γ=0.9999": (lambda n: models.queue(n, 0.9999), 20_000),
    "chain of 2,000, γ=0.99": (lambda n: models.river(n, 0.99), 2000),
}


@pytest.mark.parametrize("numbering", ["in order", "shuffled"])
@pytest.mark.parametrize("name", MODELS)
def test_numbering(race, quick, name, numbering):
    make, width = MODELS[name]
    problem = make(6 if quick else width)
    problem = lattices.shuffled(problem) if numbering == "shuffled" else problem
    peer = Contender("SciPy's LU", partial(policy_iteration, *problem))
    ours, target = Contender("fastrl", solver(problem)), Target([peer], 0.5)
    race(f"M2 {name}, {numbering}", ours, target, rounds=3, rtol=1e-7, atol=2 * TOL)
