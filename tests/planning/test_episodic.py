"""γ = 1."""

import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse as sp
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from bench import models as structures

from .. import reference
from ..models import generators, models
from .helpers import NAMED, SOLVERS, deterministic, from_problem, solved


@st.composite
def episodic_models(draw):
    """Small whole rewards, so that free cycles, costly ones and rewarding ones all occur."""
    model, rng = draw(models(most_states=4)), draw(generators)
    kinds = [[0, 0, 1], [0, 0, -1, -2], [-1, -2], [0, 0, 0, -1, -3, 1], [-2, -1, 1, 2]]
    terminal = model.terminal.copy()
    terminal[-1] |= len(terminal) > 1 and draw(st.integers(0, 4)) > 0
    R = rng.choice(draw(st.sampled_from(kinds)), model.valid.shape)
    return model._replace(R=R * draw(st.sampled_from([1, 2.0**-20, 2.0**20])), terminal=terminal)


@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=250)
@given(episodic_models(), st.sampled_from([1e-2, 1e-6, 1e-12]), st.none() | st.integers(1, 3))
def test_against_every_policy_in_exact_arithmetic(solver, model, tol, most):
    P, R = model.exact()
    totals = [
        reference.total_rewards(P, R, p) for p in reference.deterministic_policies(model.valid)
    ]
    by_state = list(zip(*totals, strict=True))
    undefined = any(x != x for row in totals for x in row)
    best = [max((x for x in values if x == x), default=math.nan) for values in by_state]
    options = {} if solver is fastrl.solve else {"max_iterations": most}
    try:
        solution = solved(solver, model.mdp(), gamma=1, tol=tol, **options)
    except fastrl.NoFiniteValueError as error:
        state = error.state
    else:
        state = None
    if state is not None:
        assert not math.isfinite(best[state])
    elif solution.error_bound == math.inf:
        assert undefined
    else:
        assert reference.distance(solution.v, best) <= solution.error_bound
        earned = reference.total_rewards(P, R, solution.policy)
        assert all(map(math.isfinite, earned))
        assert max(np.subtract(best, earned)) <= solution.policy_bound
        if not solution.converged:
            assert options.get("max_iterations") or tol < 1e-11 * abs(model.R).max()


def gambler(p, goal=100):
    """Staking nothing is allowed, and ties with the best stake."""
    rows = [
        (s, stake, chance, float(s2 == goal), s2)
        for s in range(1, goal)
        for stake in range(min(s, goal - s) + 1)
        for chance, s2 in [(p, s + stake), (1 - p, s - stake)]
    ]
    names = "state", "action", "probability", "reward", "next_state"
    terminal = np.isin(range(goal + 1), [0, goal])
    return fastrl.MDP.from_outcomes(
        **dict(zip(names, zip(*rows, strict=True), strict=True)), terminal=terminal
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_gambler_does_not_stand_still(solver):
    mdp = gambler(0.4)
    solution = solver(mdp, gamma=1, tol=1e-9)
    for v in solution.v, fastrl.evaluate_policy(mdp, solution.policy, gamma=1, tol=1e-9).v:
        np.testing.assert_allclose(v[[25, 50, 75, 99]], [0.16, 0.4, 0.64, 0.96433297], atol=5e-9)


def test_a_fair_game_in_which_every_stake_ties():
    solution = fastrl.solve(gambler(0.5, 300), gamma=1)
    assert abs(solution.v[:-1] - np.arange(300) / 300).max() <= solution.error_bound + 1e-16


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("task", "value"),
    [
        ("Taxi-v4", 7.93),
        ("FrozenLake-v1", 14 / 17),
        ("FrozenLake8x8-v1", 1),
        ("CliffWalking-v1", -13),
    ],
)
def test_gymnasium(solver, task, value):
    mdp = fastrl.MDP.from_gymnasium(task)
    solution = solver(mdp, gamma=1, tol=1e-8)
    assert mdp.start @ solution.v == pytest.approx(value, abs=1e-8)
    earned = fastrl.evaluate_policy(mdp, solution.policy, gamma=1, tol=1e-8).v
    np.testing.assert_allclose(earned, solution.v, atol=1e-7)


@pytest.mark.parametrize("solver", NAMED)
def test_a_first_policy_that_never_ends(solver):
    mdp = deterministic([[0, 1], [0, 2], [2, 2]], [[-1, -5], [-1, -5], [0, 0]], terminal=[0, 0, 1])
    solution = solver(mdp, gamma=1, v0=[100, 50, 0])
    np.testing.assert_allclose(solution.v, [-10, -5, 0], atol=1e-6)
    assert solution.policy[:2].tolist() == [1, 1]


def test_an_absorbing_state_is_a_goal_without_being_marked():
    problem = structures.slippery_grid(60, costs=(1, 1), slip=0)
    solution = fastrl.solve(from_problem(problem), gamma=1)
    assert solution.v[[0, -1]] == pytest.approx([-118, 0], abs=1e-9)


@pytest.mark.parametrize(("toll", "action"), [(0, 1), (1, 0)])
def test_staying_for_ever_is_worth_nothing_and_chosen_only_if_better(toll, action):
    solution = fastrl.solve(deterministic([[0, 1], [1, 1]], [[0, -toll], [0, 0]]), gamma=1)
    assert (solution.v[0], solution.policy[0]) == (0, action)


def test_a_long_random_walk():
    n = 3001
    P = sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n, n))
    mdp = fastrl.MDP(P, -np.ones(n), terminal=np.isin(range(n), [0, n - 1]))
    solution = fastrl.solve(mdp, gamma=1, tol=1e-4)
    assert abs(solution.v + np.arange(n) * np.arange(n)[::-1]).max() <= solution.error_bound


@pytest.mark.parametrize("n", [20, 400, 3000])
def test_a_short_way_that_all_but_never_succeeds_is_no_obstacle(n):
    """Leaping gains two states or falls back to the start; walking gains one for sure."""
    s = np.arange(n)
    mdp = fastrl.MDP.from_outcomes(
        state=np.tile(s, 3),
        action=np.repeat([0, 0, 1], n),
        probability=np.repeat([0.01, 0.99, 1], n),
        reward=-np.ones(3 * n),
        next_state=np.concatenate([np.minimum(s + 2, n), 0 * s, s + 1]),
        terminal=np.arange(n + 1) == n,
    )
    np.testing.assert_allclose(fastrl.solve(mdp, gamma=1).v, np.arange(n + 1) - n, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("successors", "rewards", "message"),
    [
        ([[3, 3], [3, 2], [3, 1], [3, 3]], [[0, 0], [0, 3], [0, -2], [0, 0]], "state 1 .* gains"),
        ([[3, 3], [3, 3], [2, 3], [3, 3]], [[0, 0], [0, 0], [1e-9, 5], [0, 0]], "state 2 .* gains"),
        (
            [[3, 3], [3, 3], [2, 2], [3, 3]],
            [[0, 0], [0, 0], [-1, -2], [0, 0]],
            "state 2 .* no episode",
        ),
    ],
)
def test_no_finite_value(solver, successors, rewards, message):
    with pytest.raises(fastrl.NoFiniteValueError, match=message) as caught:
        solver(deterministic(successors, rewards, terminal=[0, 0, 0, 1]), gamma=1)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_cycle_whose_rewards_cancel_is_named():
    mdp = deterministic([[2, 1], [2, 0], [2, 2]], [[0, 1], [0, -1], [0, 0]], terminal=[0, 0, 1])
    with pytest.warns(fastrl.ConvergenceWarning, match="cycle through state [01] has rewards"):
        assert fastrl.solve(mdp, gamma=1).error_bound == math.inf


def test_a_policy_that_never_ends_has_no_value():
    with pytest.raises(fastrl.NoFiniteValueError):
        fastrl.evaluate_policy(fastrl.MDP.from_gymnasium("CliffWalking-v1"), [0] * 48, gamma=1)


@pytest.mark.parametrize("solver", [fastrl.solve, fastrl.policy_iteration])
@pytest.mark.parametrize(("size", "frozen", "seed"), [(16, 0.95, 2), (24, 0.9, 0), (40, 0.95, 4)])
def test_lakes_on_which_a_policy_can_delay_the_end_almost_for_ever(solver, size, frozen, seed):
    lake = gym.make("FrozenLake-v1", desc=generate_random_map(size, frozen, seed))
    mdp = fastrl.MDP.from_gymnasium(lake)
    solution = solver(mdp, gamma=1)
    earned = fastrl.evaluate_policy(mdp, solution.policy, gamma=1).v
    np.testing.assert_allclose(earned, solution.v, rtol=0, atol=3e-6)


@pytest.mark.parametrize("cost", [1e-15, 1e-20, 1e-300])
def test_a_cycle_that_costs_less_than_rounding(cost):
    rewards = [[-cost, -1], [-1, -1], [0, 0]]
    mdp = deterministic([[0, 1], [2, 2], [2, 2]], rewards, terminal=[0, 0, 1])
    solution = fastrl.solve(mdp, gamma=1)
    assert abs(solution.v - [-2, -1, 0]).max() <= solution.error_bound
    assert solution.policy[0] == 1
    with pytest.warns(fastrl.ConvergenceWarning, match="float64 .*; raise tol"):
        assert fastrl.solve(mdp, gamma=1, tol=1e-20).error_bound < 1e-12
    assert fastrl.value_iteration(mdp, gamma=1).v.tolist() == [-2, -1, 0]


@pytest.mark.parametrize("seed", range(60))
def test_tiny_costs_and_rare_exits_in_exact_arithmetic(seed):
    """Two actions, with costs on even seeds, and on odd ones a prize for one way to end."""
    rng = np.random.default_rng(seed)
    P = np.zeros((6, 2, 6))
    for weight in 1.0, rng.choice([0, 2.0**-50, 2.0**-30, 1], (6, 2)):
        P[np.arange(6)[:, None], np.arange(2), rng.integers(6, size=(6, 2))] += weight
    P[:, 1, 5] += 2.0**-3 * (seed % 2 == 0) * P[:, 1].sum(axis=1)
    P /= P.sum(axis=2, keepdims=True)
    R = P[:, :, 4].copy() if seed % 2 else -rng.choice([1e-30, 1e-17, 1e-12, 1], (6, 2))
    terminal = np.arange(6) > 3
    solution = solved(fastrl.solve, fastrl.MDP(P, R, terminal=terminal), gamma=1, tol=1e-9)
    P, R = reference.exact(P[:4]), reference.exact(R[:4])
    P = (P / P.sum(axis=2, keepdims=True))[:, :, :4]
    policies = reference.deterministic_policies(np.ones((4, 2), bool))
    best = np.max([reference.total_rewards(P, R, policy) for policy in policies], axis=0)
    assert reference.distance(solution.v[:4], best) <= solution.error_bound < math.inf
    earned = reference.total_rewards(P, R, solution.policy[:4])
    assert max(best - earned) <= solution.policy_bound <= 2 * solution.error_bound
