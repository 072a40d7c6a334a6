"""Rare events and rewards of mixed scale, against every policy in exact arithmetic."""

import math
import signal
from fractions import Fraction

import numpy as np
import pytest

import fastrl
from fastrl._planning import rational

from .. import reference
from .helpers import NAMED, SOLVERS, deterministic, solved


@pytest.fixture(autouse=True)
def time_limit():
    """A solve that never ends must fail the test. The limit is CPU time, and allows compiling."""

    def stop(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 120)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


def rare_model(seed):
    """Three to five states and a terminal one, with chances down to 1e-12."""
    rng = np.random.default_rng(seed)
    n = rng.integers(3, 6)
    P = np.zeros((n + 1, 2, n + 1))
    for weight in 1.0, *rng.choice([0, 0, 1e-12, 1e-9, 1e-6, 1e-3, 0.1, 1], (2, n + 1, 2)):
        successors = rng.integers(n + 1, size=(n + 1, 2))
        P[np.arange(n + 1)[:, None], np.arange(2), successors] += weight
    P /= P.sum(axis=2, keepdims=True)
    signs = rng.choice([[0, -1, -1], [0, 0, 1], [0, -1, 1], [0, 0, -1]][seed % 4], (n + 1, 2))
    R = signs * 10 ** rng.uniform(*[(-1, 1), (-9, 7), (-15, 15)][seed % 3], (n + 1, 2))
    return P, R, np.arange(n + 1) == n


def exact_values(P, R, policy, gamma):
    if gamma == 1:
        return reference.total_rewards(P, R, policy)
    return reference.policy_values(P, R, reference.exact(np.eye(2)[policy]), gamma)


def check(solver, seed, gamma, is_tight=True, **options):
    """Check both bounds. Return the solution, or None if the model has no finite value."""
    P, R, terminal = rare_model(seed)
    mdp, (P, R) = fastrl.MDP(P, R, terminal=terminal), reference.exact_model(P, R, terminal)
    choices = np.column_stack([terminal | True, ~terminal])
    totals = [exact_values(P, R, p, gamma) for p in reference.deterministic_policies(choices)]
    best = [max(values) for values in zip(*totals, strict=True)]
    try:
        solution = solved(solver, mdp, gamma=gamma, tol=1e-6, **options)
    except fastrl.NoFiniteValueError as error:
        state = error.state
    else:
        earned = exact_values(P, R, solution.policy, gamma)
        assert reference.distance(solution.v, best) <= solution.error_bound
        assert max(np.subtract(best, earned)) <= solution.policy_bound
        if gamma == 1 and is_tight:
            assert solution.error_bound <= max(1e-6, 1e-9 * max(map(abs, best)))
        return solution
    assert not math.isfinite(best[state])
    return None


@pytest.mark.parametrize("gamma", [1, 1 - 2.0**-40, 0.99])
@pytest.mark.parametrize("solver", SOLVERS)
def test_both_bounds_hold(solver, gamma):
    found = [check(solver, seed, gamma) for seed in range(60 if solver is fastrl.solve else 12)]
    assert any(solution and solution.converged for solution in found)


@pytest.mark.parametrize("seed", range(60))
def test_both_bounds_hold_without_exact_arithmetic(seed, monkeypatch):
    """Larger models are solved this way, and may then get only a loose bound."""
    monkeypatch.setattr(rational, "MAX_STATES", 0)
    check(fastrl.solve, seed, 1, is_tight=False)


def test_values_beyond_float64_are_an_error():
    """The end takes 30 steps in a row, each of which succeeds once in 1e12 tries."""
    P = np.zeros((31, 1, 31))
    P[:, 0, 0], P[range(30), 0, range(1, 31)] = 1 - 1e-12, 1e-12
    with pytest.raises(FloatingPointError, match="overflow"):
        fastrl.solve(fastrl.MDP(P, np.ones(31), terminal=np.arange(31) == 30), gamma=1)


@pytest.mark.long
@pytest.mark.parametrize("first", range(1000, 4000, 150))
def test_both_bounds_hold_on_many_models(first):
    for seed in range(first, first + 150):
        check(SOLVERS[seed // 12 % 4], seed, 1 if seed % 5 else 1 - 2.0**-40)


@pytest.mark.parametrize("gamma", [1, 0.99])
@pytest.mark.parametrize("solver", NAMED)
def test_both_bounds_hold_when_a_method_is_stopped(solver, gamma):
    found = [check(solver, seed, gamma, False, max_iterations=1 + seed % 2) for seed in range(24)]
    assert any(solution and solution.policy_bound > 1e-3 for solution in found)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rungs", [8, 15, 25, 60])
def test_a_tiny_loss_that_recurs_is_no_tie(solver, rungs):
    """Resting on the ground is free. A climber mostly slips back, but at the top falls to ruin."""
    P, R = np.zeros((rungs + 1, 2, rungs + 1)), np.zeros((rungs + 1, 2))
    for rung in range(rungs):
        P[rung, :, [rung + 1, max(rung - 1, 0)]] = [[0.1], [0.9]]
    P[0, 0], R[rungs - 1] = np.eye(rungs + 1)[0], -100
    solution = solver(fastrl.MDP(P, R, terminal=np.arange(rungs + 1) == rungs), gamma=1)
    assert (solution.policy[0], solution.v[0]) == (0, 0)
    assert solution.policy_bound <= 2e-6


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("gamma", [1, 0.999, 0.9])
@pytest.mark.parametrize("seed", range(6))
def test_a_large_reward_leaves_other_states_their_accuracy(solver, gamma, seed):
    """State 30 pays 1e18, or a lottery of ±1e18. It leads to the others, but none leads to it."""
    rng, n = np.random.default_rng(seed), 32
    P = rng.random((n, 2, n)) * (rng.random((n, 2, n)) < 0.2)
    P[:, :, -1], P[:-2, :, -2] = 1e-3, 0
    P[-2] = (np.eye(n)[0] + np.eye(n)[-1]) / 2
    P /= P.sum(axis=2, keepdims=True)
    R = rng.normal(size=(n, 2, 1)) + 0 * P
    options = {"terminal": np.arange(n) == n - 1}
    alone = fastrl.solve(fastrl.MDP(P, R, **options), gamma=gamma, tol=1e-8)
    R[-2, :, 0], R[-2, :, -1] = 1e18, -1e18 if seed % 2 else 1e18
    solution = solved(solver, fastrl.MDP(P, R, **options), gamma=gamma, tol=1e-6)
    np.testing.assert_allclose(solution.v[:-2], alone.v[:-2], rtol=0, atol=2e-6)
    assert (solution.policy[:-2] == alone.policy[:-2]).all()


@pytest.mark.parametrize("penalty", [-1e10, 1e18])
@pytest.mark.parametrize("seed", range(4))
def test_a_large_reward_on_the_way_leaves_the_gain_its_accuracy(seed, penalty):
    """State 29 pays it, and only states 27 and 28 can get there. They may also stay, at a loss."""
    rng, n = np.random.default_rng(seed), 30
    P, R = rng.random((n, 2, n)) * (rng.random((n, 2, n)) < 0.3), rng.normal(size=(n, 2))
    P[:, :, 0], P[:-3, :, -3:], P[-3:-1, 0], R[-3:-1, 0] = 0.01, 0, np.eye(n)[-3:-1], -5
    P[-3:-1, 1, -1], P[-1, :, -3:] = 1, 0
    P /= P.sum(axis=2, keepdims=True)
    alone = fastrl.relative_value_iteration(fastrl.MDP(P[:-3, :, :-3], R[:-3]), tol=1e-9)
    R[-1] = penalty
    solution = fastrl.relative_value_iteration(fastrl.MDP(P, R))
    assert abs(solution.gain - alone.gain) <= solution.error_bound + 1e-9 <= 1.001e-6
    assert solution.policy[:-1].tolist() == [*alone.policy, 1, 1]
    np.testing.assert_allclose(solution.v[:-3], alone.v, atol=1e-5)
    np.testing.assert_allclose(solution.q.max(axis=1), solution.v, rtol=1e-12, atol=1e-5)


def test_a_large_reward_does_not_hide_a_better_gain_on_the_way():
    mdp = deterministic([[0, 0], [1, 2], [0, 0]], [[0, 0], [1, 0], [1e18, 1e18]])
    with pytest.warns(fastrl.ConvergenceWarning):
        assert fastrl.relative_value_iteration(mdp).error_bound >= 0.5


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_slow_leak_is_not_hidden_by_a_large_reward(solver):
    P = np.eye(3)[[[0, 0], [2, 2], [2, 2]]]
    P[0, 1] = 1 - 1e-10, 0, 1e-10
    mdp = fastrl.MDP(P, [[0, -1e-10], [1e7, 1e7], [0, 0]], terminal=[0, 0, 1])
    solution = solver(mdp, gamma=1)
    assert (solution.v[0], solution.policy[0]) == (0, 0)


@pytest.mark.parametrize("solver", NAMED)
@pytest.mark.parametrize("gamma", [1, 1 - 2.0**-40])
def test_a_method_that_would_take_a_trillion_sweeps_is_finished_by_solve(solver, gamma):
    chance = 2.0**-40
    P = np.array([[[0, 1, 0]], [[1 - chance, 0, chance]], [[0, 0, 1]]])
    R, terminal = np.array([chance, 0, 0]), np.array([False, False, True])
    solution = solver(fastrl.MDP(P, R, terminal=terminal), gamma=gamma, tol=1e-3)
    lap = Fraction(gamma) ** 2 * (1 - Fraction(chance))
    assert solution.v[0] == pytest.approx(float(Fraction(chance) / (1 - lap)), abs=1e-3)


def test_a_limit_on_iterations_is_used_up_however_slow_the_progress():
    loop = deterministic([[1], [0]], [1, 0])
    options = {"gamma": 1 - 1e-12, "tol": 1e-6, "max_iterations": 3000}
    solution = solved(fastrl.value_iteration, loop, **options)
    assert solution.iterations == 3000
    assert solution.v[0] == pytest.approx(1500)


@pytest.mark.parametrize("seed", range(20))
def test_the_policy_bound_of_an_evaluated_policy(seed):
    P, R, terminal = rare_model(seed)
    policy, mdp = np.zeros(len(P), int), fastrl.MDP(P, R, terminal=terminal)
    solution = solved(fastrl.evaluate_policy, mdp, policy, gamma=0.9, tol=1e-6)
    P, R = reference.exact_model(P, R, terminal)
    loss = reference.optimal_values(P, R, mdp.valid, 0.9) - exact_values(P, R, policy, 0.9)
    assert loss.max() <= solution.policy_bound <= 10.01 * loss.max() + 1e-4 + abs(R).max() / 1e11
