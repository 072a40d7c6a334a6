"""A user's function in place of Q-learning's maximum."""

import pickle

import numpy as np
import pytest
from scipy.special import logsumexp

import fastrl

from ...io.helpers import reloaded
from .test_continuing import TASK, P, R
from .test_entrances import soft_maximum


def test_soft_q_learning_finds_the_soft_values():
    alpha, q = fastrl.Exponential(0.1, 1e-4, 10**6), np.zeros(R.shape)
    agent = fastrl.QLearning(
        TASK, bootstrap=soft_maximum, alpha=alpha, gamma=0.8, epsilon=1, seed=0
    )
    agent.learn(steps=10**6)
    for _ in range(200):
        q = R + 0.8 * P @ (0.5 * logsumexp(q / 0.5, axis=1))
    np.testing.assert_allclose(agent.q, q, atol=0.02)


def test_the_maximum_gives_q_learning_and_a_file_asks_for_the_function(tmp_path):
    own, plain = (fastrl.QLearning(TASK, bootstrap=f, seed=0) for f in (lambda q: q.max(), None))
    own.learn(steps=100)
    with pytest.raises(TypeError, match="pass bootstrap="):
        reloaded(own, tmp_path)
    (own := pickle.loads(pickle.dumps(own))).learn(steps=400), plain.learn(steps=500)
    assert own.q.tobytes() == plain.q.tobytes()


def faulty(q):
    return np.nan if q[0] > 0 else q[2]


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [(0, IndexError, "out of bounds"), (1, FloatingPointError, r"nan for the values \[1.0, 1.0\]")],
)
def test_a_fault_is_raised_and_changes_no_value(value, error, message):
    mdp = fastrl.MDP(P[:, :2], R[:, :2])
    agent = fastrl.QLearning(mdp, bootstrap=faulty, initial_value=value)
    for call in lambda: agent.learn(steps=1000), lambda: agent.observe(0, 0, 1.0, 1, False):
        with pytest.raises(error, match=message):
            call()
    assert (agent.q == value).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bootstrap": 3}, TypeError, "bootstrap is 3"),
        ({"bootstrap": lambda q: q}, TypeError, "expected one number"),
        ({"bootstrap": lambda q: logsumexp(q)}, TypeError, "Numba cannot compile bootstrap"),
        ({"bootstrap": lambda q, t: q[0]}, TypeError, "bootstrap"),
        ({"bootstrap": soft_maximum, "lam": 0.5}, ValueError, "does not combine"),
    ],
)
def test_bad_functions_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        fastrl.QLearning(TASK, **options)
