"""Solving strongly connected components in order, against policy iteration with SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastrl
from fastrl._planning import components


def stages(count, width, leaving, seed):
    """Rings of `width` states, whose steps lead to an earlier ring with the chance `leaving`.

    The states are shuffled, and the first ring leads to a terminal state.
    """
    rng, n = np.random.default_rng(seed), count * width
    state = np.arange(2 * n) // 2
    first = state - state % width
    around = [first + (state + step) % width for step in (1, -1)]
    earlier = np.where(first > 0, first - rng.integers(1, 3 * width, 2 * n).clip(None, first), n)
    ahead = rng.uniform(0.3, 0.7, 2 * n) * (1 - leaving)
    chances = np.concatenate([ahead, 1 - leaving - ahead, np.full(2 * n, leaving)])
    number = rng.permutation(n + 1)
    rows = np.tile(2 * number[state] + np.arange(2 * n) % 2, 3)
    P = sp.csr_array(
        (chances, (rows, number[np.concatenate([*around, earlier])])), (2 * n + 2, n + 1)
    )
    terminal = np.arange(n + 1) == number[n]
    return P, rng.normal(size=(n + 1, 2)) * ~terminal[:, None], terminal


def policy_values(P, R, policy, gamma):
    states = np.arange(len(R))
    system = sp.eye_array(len(R)) - gamma * P[2 * states + policy]
    return sp.linalg.spsolve(system.tocsc(), R[states, policy])


def optimal_values(P, R, gamma):
    values = np.zeros(len(R))
    for _ in range(100):
        policy = (R + gamma * (P @ values).reshape(-1, 2)).argmax(axis=1)
        previous, values = values, policy_values(P, R, policy, gamma)
        if np.array_equal(previous, values):
            return values
    raise AssertionError("policy iteration did not settle")


@pytest.mark.parametrize("gamma", [1, 0.999])
@pytest.mark.parametrize(
    ("count", "width", "leaving"),
    [(26_000, 1, 1.0), (13_000, 1, 0.1), (3000, 3, 0.2), (120, 100, 0.001), (2, 5100, 0.0001)],
    ids=["acyclic", "self-loops", "small cycles", "slow cycles", "large components"],
)
def test_values_and_policy_are_within_their_bounds(count, width, leaving, gamma):
    P, R, terminal = stages(count, width, leaving, seed=count)
    solution = fastrl.solve(fastrl.MDP(P, R, terminal=terminal), gamma=gamma, tol=1e-5)
    best = optimal_values(P, R, gamma)
    slack = 1e-11 * abs(best).max()  # The reference rounds too.
    assert solution.converged
    assert abs(solution.v - best).max() <= solution.error_bound + slack
    earned = policy_values(P, R, solution.policy, gamma)
    assert (best - earned).max() <= solution.policy_bound + slack


@pytest.mark.parametrize("gamma", [1, 0.999])
def test_an_acyclic_model_takes_a_pass_however_deep_it_is(gamma):
    P, R, terminal = stages(30_000, 1, 1.0, seed=0)
    assert fastrl.solve(fastrl.MDP(P, R, terminal=terminal), gamma=gamma).iterations <= 2


def test_a_state_without_a_value_is_named_by_its_own_number(monkeypatch):
    monkeypatch.setattr(components, "_BLOCK", 50)
    P, R, terminal = stages(30, 4, 0.01, seed=1)
    pair = np.flatnonzero(~terminal)[[7, 50]]
    P = P.tolil()
    for state, other in pair, pair[::-1]:
        P[2 * state], R[state, 0] = np.eye(len(R))[other], 1.0
    with pytest.raises(fastrl.NoFiniteValueError) as caught:
        fastrl.solve(fastrl.MDP(P.tocsr(), R, terminal=terminal), gamma=1)
    assert caught.value.state in pair
