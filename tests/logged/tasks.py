"""Three tasks with exact values, each with a logged policy and policies near to and far from it."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fastrl


class Task(NamedTuple):
    mdp: fastrl.MDP
    gamma: float
    logged: np.ndarray
    near: np.ndarray
    far: np.ndarray
    sizes: tuple[int, int]

    def value(self, policy):
        return fastrl.evaluate_policy(self.mdp, policy, gamma=self.gamma).v @ self.mdp.start


def _task(mdp, gamma, logged, sizes):
    """The far policy is the optimal one. The near one follows it in a fifth of its steps.

    Among equally good actions, they take the one that is logged most.
    """
    q = fastrl.solve(mdp, gamma=gamma, tol=1e-9).q
    best = np.eye(mdp.n_actions)[(q + 1e-6 * logged).argmax(axis=1)]
    return Task(mdp, gamma, logged, 0.8 * logged + 0.2 * best, best, sizes)


@cache
def sepsis():
    """The log follows the clinicians. The package is not imported, as it needs the old gym."""
    folder = Path((find_spec("icu_sepsis") or pytest.skip("icu-sepsis is absent")).origin).parent
    arrays = np.load(folder / "envs" / "assets" / "dynamics.npz")
    terminal = np.arange(716) >= 713
    mdp = fastrl.MDP(arrays["tx_mat"], arrays["r_mat"], terminal=terminal, start=arrays["d_0"])
    logged = np.where(terminal[:, None], 1 / 25, arrays["expert_policy"])
    return _task(mdp, 1.0, logged, (1000, 10_000))


@cache
def frozen_lake(noise=0.5):
    """The log takes a random action with probability `noise`, and else the best."""
    mdp = fastrl.MDP.from_gymnasium("FrozenLake-v1")
    best = np.eye(4)[fastrl.solve(mdp, gamma=0.99).policy]
    return _task(mdp, 0.99, (1 - noise) * best + noise / 4, (200, 2000))


@cache
def random_model(seed=0):
    """Each pair has five successors and ends one time in ten. Episodes are cut after 30 steps."""
    rng, (S, A) = np.random.default_rng(seed), (50, 4)
    P = np.zeros((S + 1, A, S + 1))
    for s, a in np.ndindex(S, A):
        P[s, a, rng.choice(S, 5, replace=False)] = 0.9 * rng.dirichlet(np.ones(5))
    P[:, :, S] = 0.1
    R = rng.random((S + 1, A, 1)) + rng.normal(0, 0.5, P.shape)
    mdp = fastrl.MDP(P, R, terminal=np.arange(S + 1) == S, time_limit=30)
    return _task(mdp, 0.95, rng.dirichlet(np.full(A, 2.0), S + 1), (200, 2000))


@cache
def clicks():
    """A bandit with 10 kinds of visitor and 10 offers, of which 1% to 3% are taken up.

    The log mostly makes the best offer, so some rare offer looks better by chance.
    """
    rate = np.random.default_rng(1).uniform(0.01, 0.03, (10, 10))
    state, action, reward = np.indices((10, 10, 2)).reshape(3, -1)
    mdp = fastrl.MDP.from_outcomes(
        state=state,
        action=action,
        probability=np.stack([1 - rate, rate], axis=-1).ravel(),
        reward=reward,
        next_state=state,
        terminated=np.ones(200, bool),
    )
    return _task(mdp, 1.0, 0.7 * np.eye(10)[rate.argmax(axis=1)] + 0.03, (2000, 20_000))


def clinic():
    """The made-up process behind examples/patients.csv. Going home alive pays 1."""
    ladder = "home", "mild", "moderate", "severe", "dead"
    # By action and state, the chances to move one step up the ladder, and one step down.
    moves = {
        "wait": {"mild": (0.5, 0.1), "moderate": (0.2, 0.4), "severe": (0.1, 0.6)},
        "drug": {"mild": (0.4, 0.3), "moderate": (0.6, 0.15), "severe": (0.2, 0.4)},
        "surgery": {"mild": (0.3, 0.4), "moderate": (0.4, 0.4), "severe": (0.6, 0.25)},
    }

    def outcomes(state, action):
        (up, down), k = moves[action][state], ladder.index(state)
        for chance, after in (up, k - 1), (1 - up - down, k), (down, k + 1):
            yield chance, ladder[after], float(after == 0), after in (0, 4)

    start = {"mild": 0.3, "moderate": 0.4, "severe": 0.3}
    return fastrl.MDP.from_function(outcomes, actions=list(moves), start=start)
