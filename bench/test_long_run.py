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
    """A model, a policy, and a function that forms its chain from the user's own arrays."""
    reward, shock = make(*sizes)
    mdp = fastrl.MDP.from_choice(reward, shock)
    policy, (X, Z, _) = fastrl.solve(mdp, gamma=0.96).policy, reward.shape

    def chain():
        successor = policy[:, None] * Z + np.arange(Z)
        parts = np.tile(shock.ravel(), X), successor.ravel(), np.arange(X * Z + 1) * Z
        return sp.csr_array(parts, (X * Z, X * Z))

    return mdp, policy, chain


def at_random(make, *arguments):
    P, R, *_ = make(*arguments)
    (S, A), policy = R.shape, np.full(R.shape, 1 / R.shape[1])
    mixing = policy.ravel(), np.arange(S * A), np.arange(S + 1) * A
    return fastrl.MDP(P, R), policy, lambda: sp.csr_array(mixing) @ P


def plane(n):
    """A walk on a grid, from whose goal the first state follows."""
    P, R, _ = models.slippery_grid(n)
    P = sp.vstack([P[:-4], sp.csr_array((np.ones(4), ([0, 1, 2, 3], [0] * 4)), (4, n * n))])
    return P, R


# Each has its sizes, a quick size, and the peers that finish in reasonable time and memory.
CHAINS = {
    "Aiyagari": (partial(household, models.aiyagari), 200, 40, "dense lu powers"),
    "fine Aiyagari": (partial(household, models.aiyagari), 2000, 60, "lu powers"),
    "savings": (lambda n: household(models.savings, n, 2 * n // 3), 150, 30, "lu powers"),
    "queue": (lambda n: at_random(models.queue, n, 1), 300_000, 200, "lu"),
    "tandem queues": (lambda n: at_random(models.tandem_queues, n, 1), 300, 8, "lu"),
    "grid": (partial(at_random, plane), 400, 8, "lu"),
    "random": (lambda n: at_random(models.random_sparse, n, 2, 5), 100_000, 200, "powers"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_stationary_distribution(race, quick, name):
    make, size, quick_size, methods = CHAINS[name]
    mdp, policy, chain = make(quick_size if quick else size)
    ours = partial(fastrl.stationary_distribution, mdp, policy)
    frequent = ours().argmax()  # SciPy gets this for free.

    def quantecon():
        return importlib.import_module("quantecon").MarkovChain(chain()).stationary_distributions[0]

    peers = {
        "dense": rival("QuantEcon", "quantecon", lambda: quantecon),
        "lu": Contender("SciPy's sparse LU", lambda: by_lu(chain(), frequent)),
        "powers": Contender("power iteration", lambda: by_powers(chain(), mdp.start)),
    }
    targets = [Target([peers[method]], 2) for method in methods.split()]
    workload = f"stationary distribution, {name}, {mdp.n_states:,} states"
    race(workload, Contender("fastrl", ours), *targets, rounds=3, rtol=0, atol=1e-8)
