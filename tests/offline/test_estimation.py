"""`MDP.estimate` on logs that stop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastrl


def estimate(log, **options):
    return fastrl.MDP.estimate(*zip(*log, strict=True), **options)


def values(log, gamma):
    return fastrl.solve(estimate(log), gamma=gamma, tol=1e-9).v


def test_an_endless_task_gets_no_exit():
    assert_allclose(values([(0, 0, -1, 0, 0), (0, 1, -1, 1, 0), (1, 0, -1, 2, 0)], 0.99)[0], -100)


@pytest.mark.parametrize("length", [1, 200_000])
def test_no_policy_follows_a_trail_to_where_the_log_stops(length):
    trail = [(s, 0, 5, s + 1, 0) for s in range(2, length + 1)]
    mdp = estimate([(0, 0, -1, 1, 0), (1, 0, -5, -1, 1), (0, 1, 5, 2, 0), *trail])
    assert mdp.valid[0].tolist() == [True, False]
    assert mdp.terminal[2:].all()
    assert mdp.start[:2].tolist() == [0.5, 0.5]
    assert_allclose(fastrl.solve(mdp, gamma=1, tol=1e-9).v[0], -6)


def test_censoring_does_not_bias_the_value():
    """A tenth of the steps terminate. Half of the others stop the log, each in a new state."""
    rng = np.random.default_rng(0)
    ended, cut = rng.random((2, 50_000)) < [[0.1], [0.5]]
    zeros, fresh = np.zeros(50_000, int), np.arange(1, 50_001)
    mdp = fastrl.MDP.estimate(zeros, zeros, zeros - 1, fresh * cut, ended)
    assert_allclose(fastrl.solve(mdp, gamma=1).v[0], -1 / ended.mean(), atol=1e-5)


def test_a_pair_that_seldom_terminates_does_not_become_a_sure_exit():
    assert_allclose(values([(0, 0, -1, -1, 1)] + [(0, 0, -1, 1, 0)] * 9, 1)[0], -10)


@pytest.mark.parametrize("seed", range(30))
def test_random_logs_against_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    s, a, s2 = rng.integers([[14], [2], [24]], size=(3, 40))
    r, ended, v = rng.normal(size=40), np.arange(40) < 4, rng.normal(size=24)
    known = np.ones(40, bool)
    for _ in range(40):
        known = ended | np.isin(s2, s[known])
    expected = np.full((24, 2), -np.inf)
    for state, action in zip(s[known], a[known], strict=True):
        own = (s == state) & (a == action)
        later = v[s2[own & known & ~ended]]
        future = later.mean() if len(later) else v[state]
        expected[state, action] = r[own].mean() + (1 - ended[own].mean()) * future
    mdp = fastrl.MDP.estimate(s, a, r, s2, ended, n_states=24)
    assert_allclose(fastrl.q_from_v(mdp, v, gamma=1), expected, atol=1e-12)


def test_a_pair_that_ever_paid_minus_infinity_is_not_valid():
    log = [(0, 0, 9, 0, 1), (0, 0, -np.inf, 0, 1), (0, 1, 1, 0, 1), (0, 2, 9, 1, 0)]
    assert estimate([*log, (1, 0, -np.inf, 0, 0)]).valid[0].tolist() == [False, True, False]


def test_episodes_start_only_where_there_is_data():
    log = [(0, 0, 1, 0, 1), (1, 0, 1, 2, 0)]
    assert estimate(log, start=[0.5, 0.5, 0]).start.tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="start has only states without data"):
        estimate(log, start=1)
    with pytest.raises(ValueError, match="always lead to where the log stops"):
        estimate(log[1:])
