"""A policy's Markov chain and its long run, against matrix powers, closed forms and QuantEcon."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from bench import models
from fastrl import MDP, stationary_distribution, transition_matrix

from ..models import generators


def limit(P):
    """The limit of the mean of the powers. A chain that waits has the same, and no period."""
    P = (np.eye(len(P)) + P) / 2
    for _ in range(40):
        P = P @ P
        P /= P.sum(axis=1, keepdims=True)
    return P


def long_run(P, start=None, **options):
    mdp = MDP(sp.csr_array(P), np.zeros(P.shape[0]), start=start, **options)
    return stationary_distribution(mdp, np.zeros(mdp.n_states, int))


@settings(max_examples=200)
@given(generators, st.integers(2, 12), st.booleans(), st.booleans())
def test_small_chains_of_any_structure(rng, n, is_dense, at_random):
    P = np.zeros((n, 2, n))
    for row in P.reshape(-1, n):
        np.add.at(row, rng.integers(n, size=(k := rng.integers(1, 3))), rng.dirichlet([3] * k))
    terminal = (rng.random(n) < 0.15) & (np.arange(n) > 0)
    start = ((rng.random(n) < 0.3) | (np.arange(n) == 0)) & ~terminal
    start = start / start.sum()
    mdp = MDP(
        P if is_dense else sp.csr_array(P.reshape(-1, n)),
        P[:, 0, 0],
        terminal=terminal,
        start=start,
    )
    actions = rng.integers(2, size=n)
    weights = np.where(rng.random((n, 1)) < 0.3 * at_random, [0.25, 0.75], np.eye(2)[actions])
    policy = weights if at_random else actions
    chain = np.where(terminal[:, None], np.eye(n), np.einsum("sa,sat->st", weights, P))
    matrix = transition_matrix(mdp, policy)
    assert matrix.nnz == np.count_nonzero(chain)
    assert matrix.toarray() == pytest.approx(chain, abs=1e-14)
    assert stationary_distribution(mdp, policy) == pytest.approx(start @ limit(chain), abs=1e-11)
    again = chain * ~terminal + np.outer(chain @ terminal, start)
    shares = stationary_distribution(mdp, policy, restart=True)
    assert shares == pytest.approx(start @ limit(again), abs=1e-11)


def test_outcomes_that_terminate():
    def outcomes(state, action):
        if state == "new":
            yield 0.25, None, 0, True
            yield 0.75, "kept", 0
        else:
            yield 1, "kept", 1, action == "sell"

    mdp = MDP.from_function(outcomes, actions=["hold", "sell"], start="new")
    assert transition_matrix(mdp, lambda _: "hold").toarray().tolist() == [[0, 0.75], [0, 1]]
    assert stationary_distribution(mdp, lambda _: "hold") == pytest.approx([0, 0.75])
    assert stationary_distribution(mdp, lambda _: "hold", restart=True) == pytest.approx([0, 1])
    shares = stationary_distribution(mdp, lambda _: "sell", restart=True)
    assert shares == pytest.approx([4 / 7, 3 / 7])
    with pytest.raises(ValueError, match="pass restart=True"):
        stationary_distribution(mdp, lambda _: "sell")


def walk(up, down):
    """A birth-and-death chain, and its distribution by detailed balance."""
    P = sp.diags_array([up, 1 - np.append(up, 0) - np.append(0, down), down], offsets=[1, 0, -1])
    logs = np.append(0, np.cumsum(np.log(up / down)))
    return P.tocsr(), np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()


def shuffled(P, expected):
    order = np.random.default_rng(0).permutation(len(expected))
    return P[order][:, order], expected[order]


def test_a_queue_whose_likeliest_state_is_not_the_first_guess():
    up, down = np.full(4999, 0.3), np.full(4999, 0.2)
    up[:10], down[:10] = 0.01, 0.6
    P, expected = shuffled(*walk(up, down))
    np.testing.assert_allclose(long_run(P), expected, rtol=1e-8, atol=1e-200)


@pytest.mark.parametrize(("up", "down"), [(0.3, 0.3), (0.2, 0.4), (0.31, 0.3)])
@pytest.mark.parametrize(("side", "dimensions"), [(120, 2), (20, 3)])
def test_a_walk_on_a_grid(side, dimensions, up, down):
    P, expected = line, shares = walk(np.full(side - 1, up), np.full(side - 1, down))
    for _ in range(dimensions - 1):
        P, expected = sp.kronsum(P, line), np.kron(expected, shares)
    P, expected = shuffled(P.tocsr() / dimensions, expected)
    assert abs(long_run(P) - expected).sum() < 1e-9


def cluster(n, seed):
    """A mean of permutations, which mixes fast and has a uniform distribution."""
    rng, identity = np.random.default_rng(seed), sp.eye_array(n, format="csr")
    return sum(identity[rng.permutation(n)] for _ in range(4)) / 4


@pytest.mark.parametrize("rate", [1e-2, 1e-8, 1e-15, 1e-100])
def test_clusters_that_are_rarely_left(rate):
    """Power iteration settles at once, on whatever split it started from."""
    n = 500
    across = sp.csr_array(([rate, 3 * rate], ([0, n], [n, 0])), (2 * n, 2 * n))
    P = sp.block_diag([cluster(n, 0), cluster(n, 1)]) + across
    shares = long_run(P.tocsr(), normalize=True)
    if rate < 1e-6:
        assert abs(shares - np.repeat([0.75, 0.25], n) / n).sum() < 1e-6
    assert abs(shares @ (P / P.sum(axis=1)[:, None]) - shares).sum() < 1e-12


def test_large_classes_behind_a_large_transient_part():
    n = 3000
    cycle = sp.eye_array(n, format="csr")[np.roll(np.arange(n), 1)]
    leaving = [0.99 * cluster(n, 0), 0.002 * cluster(n, 1), 0.008 * cycle]
    P = sp.block_array([leaving, [None, cluster(n, 2), None], [None, None, cycle]])
    assert abs(long_run(P, start=7) - np.repeat([0, 0.2, 0.8], n) / n).sum() < 1e-9


def test_wells_too_deep_for_float64_are_refused_unless_out_of_reach():
    up = np.repeat([0.01, 0.5], 300)
    P, _ = walk(up, up[::-1] * 0.98)
    with pytest.raises(FloatingPointError, match="so rarely"):
        long_run(P)
    assert long_run(sp.block_diag([P, [[1]]]), start=601)[-1] == 1


@numba.njit
def drifts(state, action):
    yield 0.25, (min(state[0] + action, 3), 1 - state[1]), 0.0
    yield 0.75, (max(state[0] - 1, 0), 1 - state[1]), 0.0


@pytest.mark.parametrize("store", [True, False])
def test_a_function(store):
    mdp = MDP.from_function(drifts, actions=range(2), shape=(4, 2), store=store)
    line, shares = walk(np.full(3, 0.25), np.full(3, 0.75))
    matrix = transition_matrix(mdp, lambda state: 1)
    assert matrix.toarray().tolist() == np.kron(line.toarray(), [[0, 1], [1, 0]]).tolist()
    assert stationary_distribution(mdp, np.ones(8, int)) == pytest.approx(shares.repeat(2) / 2)
    if not store:
        with pytest.raises(ValueError, match="store=True"):
            stationary_distribution(mdp, np.full((8, 2), 0.5))


def test_a_choice_with_a_stochastic_policy():
    reward, shock = models.savings(12, 5)
    mdp = MDP.from_choice(reward, shock)
    policy = fastrl.epsilon_greedy_policy(fastrl.solve(mdp, gamma=0.9).q, epsilon=0.2)
    chain = np.einsum("xzy,zw->xzyw", policy.reshape(reward.shape), shock).reshape(60, 60)
    assert transition_matrix(mdp, policy).toarray() == pytest.approx(chain, abs=1e-15)
    assert stationary_distribution(mdp, policy) == pytest.approx(limit(chain)[0], abs=1e-12)


@pytest.mark.parametrize(("rate", "wage"), [(0.03, 0.956), (0.01, 1.0)])
def test_aiyagaris_household(rate, wage):
    markov = pytest.importorskip("quantecon.markov")
    reward, shock = models.aiyagari(200, rate, wage)
    theirs = markov.DiscreteDP(*models.choice_as_pairs(reward, shock, 0.96)).solve("pi")
    mdp = MDP.from_choice(reward, shock)
    solution = fastrl.solve(mdp, gamma=0.96)
    assert solution.policy.tolist() == theirs.sigma.tolist()
    assert abs(transition_matrix(mdp, solution) - theirs.mc.P).max() < 1e-15
    [expected] = theirs.mc.stationary_distributions
    assert stationary_distribution(mdp, solution) == pytest.approx(expected, abs=1e-13)


def test_shares_may_underflow_where_numpy_is_told_to_raise():
    def queue(length, action):
        return [(0.1, min(length + 1, 500), 0), (0.9, max(length - 1, 0), 0)]

    mdp = fastrl.MDP.from_function(queue, actions=[0], start=0)
    with np.errstate(all="raise"):
        shares = fastrl.stationary_distribution(mdp, lambda length: 0)
    assert shares[[0, 1, 500]] == pytest.approx([8 / 9, 8 / 81, 0])
