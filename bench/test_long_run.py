"""A policy's stationary distribution, beside QuantEcon and what a user writes with SciPy."""

import importlib
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

import fastrl

from . import models
from .harness import Contender, Target, rival


def by_lu(P, state):
    """Fix the share of a frequent state, and solve for the others."""
    others = np.arange(P.shape[0]) != state
    system = (sp.eye_array(P.shape[0]) - P.T).tocsr()[others]
    shares = np.ones(P.shape[0])
    factors = splu(system[:, others].tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    shares[others] = factors.solve(-system[:, [state]].toarray().ravel())
    return shares / shares.sum()


def by_powers(P, start):
    """Step until the change is small, which proves nothing about the error."""
    backward, shares = P.T.tocsr(), start
    while True:
        shares, previous = backward @ shares, shares
        if abs(shares - previous).sum() < 1e-12:
            return shares


def household(make, *sizes):
    mdp = fastrl.MDP.from_choice(*make(*sizes))
    return mdp, fastrl.solve(mdp, gamma=0.96).policy


def at_random(make, *arguments):
    mdp = fastrl.MDP(*make(*arguments)[:2])
    return mdp, np.full(mdp.valid.shape, 1 / mdp.n_actions)


def plane(n):
    """A walk on a grid, from whose goal the first state follows."""
    P, R, _ = models.slippery_grid(n)
    P = sp.vstack([P[:-4], sp.csr_array((np.ones(4), ([0, 1, 2, 3], [0] * 4)), (4, n * n))])
    return P, R


# Each has its sizes, a quick size, and the peers that finish in reasonable time and memory.
CHAINS = {
    "Aiyagari": (partial(household, models.aiyagari), 200, 40, "dense lu powers"),
    "fine Aiyagari": (partial(household, models.aiyagari), 2000, 60, "dense lu powers"),
    "savings": (lambda n: household(models.savings, n, 2 * n // 3), 150, 30, "lu powers"),
    "queue": (lambda n: at_random(models.queue, n, 1), 300_000, 200, "lu"),
    "tandem queues": (lambda n: at_random(models.tandem_queues, n, 1), 300, 8, "lu"),
    "grid": (partial(at_random, plane), 400, 8, "lu"),
    "random": (lambda n: at_random(models.random_sparse, n, 2, 5), 100_000, 200, "powers"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_stationary_distribution(race, quick, name):
    make, size, quick_size, methods = CHAINS[name]
    mdp, policy = make(quick_size if quick else size)
    ours = partial(fastrl.stationary_distribution, mdp, policy)
    P = fastrl.transition_matrix(mdp, policy)  # The peers get this and a frequent state for free.

    def quantecon():
        chain = importlib.import_module("quantecon").MarkovChain
        return lambda: chain(P).stationary_distributions[0]

    peers = {
        "dense": rival("QuantEcon", "quantecon", quantecon if "dense" in methods else lambda: None),
        "lu": Contender("SciPy's sparse LU", partial(by_lu, P, ours().argmax())),
        "powers": Contender("power iteration", partial(by_powers, P, mdp.start)),
    }
    targets = [Target([peers[method]], 2) for method in methods.split()]
    workload = f"stationary distribution, {name}, {mdp.n_states:,} states"
    race(workload, Contender("fastrl", ours), *targets, rounds=3, rtol=0, atol=1e-8)
