"""Models on which the plain methods converge slowly, stall or give loose bounds."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastrl
from bench import models as structures
from fastrl._planning import linear_solver

from .helpers import SOLVERS, deterministic


def sparse(successors, probabilities, rewards, **options):
    """A model from (S, A, K) successors, and what broadcasts to them."""
    S, A, K = successors.shape
    weights = np.broadcast_to(probabilities, successors.shape).astype(float).ravel()
    P = sp.csr_array((weights, successors.ravel(), np.arange(S * A + 1) * K), (S * A, S))
    return fastrl.MDP(P, np.broadcast_to(rewards, (S, A)), **options)


def slippery_grid(width, slip):
    """Each step costs 1 until the last corner."""
    states = np.arange(width**2)
    rows = np.clip(states[:, None] // width + [-1, 1, 0, 0], 0, width - 1)
    columns = np.clip(states[:, None] % width + [0, 0, -1, 1], 0, width - 1)
    successors = np.repeat((rows * width + columns)[:, None], 4, axis=1)
    return sparse(successors, np.eye(4) * (1 - slip) + slip / 4, -1, terminal=states == states[-1])


def test_policy_iteration_from_a_first_policy_with_extremely_long_episodes():
    mdp = slippery_grid(100, 0.3)
    solution = fastrl.policy_iteration(mdp, gamma=1)
    np.testing.assert_allclose(solution.v, fastrl.solve(mdp, gamma=1).v, rtol=0, atol=2e-6)


def test_one_steep_step_is_not_charged_to_every_step():
    assert fastrl.solve(slippery_grid(100, 1.0), gamma=1).converged


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("fee", [1e6, 1e9, 1e18])
def test_a_gaining_cycle_among_large_values(solver, fee):
    rewards = [[3, -fee], [-2, -fee], [0, 0]]
    mdp = deterministic([[1, 2], [0, 2], [2, 2]], rewards, terminal=[0, 0, 1])
    with pytest.raises(fastrl.NoFiniteValueError, match="gains"):
        solver(mdp, gamma=1)


def test_a_gaining_cycle_whose_way_out_is_all_but_closed():
    P = np.eye(4)[[[1, 1], [0, 2], [1, 0], [3, 3]]]
    P[2, 1, 3] = 1e-20
    mdp = fastrl.MDP(P, [[-0.2, -0.2], [0.3, -0.2], [-0.1, -0.1], [0, 0]], terminal=[0, 0, 0, 1])
    with pytest.raises(fastrl.NoFiniteValueError, match="gains"):
        fastrl.solve(mdp, gamma=1)


def test_a_far_reward_propagates_in_few_iterations():
    n, gamma = 3000, 0.9999
    path = np.random.default_rng(0).permutation(n)
    successors, rewards = np.full((n, 2, 1), path[0]), np.tile([0, -1e-3], (n, 1))
    successors[path, 1, 0], rewards[path[-1], 1] = np.append(path[1:], path[-1]), 1
    solution = fastrl.solve(sparse(successors, 1, rewards), gamma=gamma)
    assert solution.iterations < 50
    expected = (1.001 * gamma ** (n - 1) - 1e-3) / (1 - gamma)
    assert solution.v[path[0]] == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("gamma", [0.8, 0.9, 0.95])
def test_few_iterations_along_a_chain_whose_policies_evaluate_quickly(gamma):
    river = structures.river(2000, gamma)
    assert fastrl.solve(fastrl.MDP(river.P, river.R), gamma=gamma).iterations < 6


def test_few_iterations_in_a_maze_without_costs():
    n, gamma = 150, 0.99
    maze = fastrl.envs.maze(["S" + "." * (n - 1), *["." * n] * (n - 2), "." * (n - 1) + "G"])
    solution = fastrl.solve(maze, gamma=gamma)
    assert solution.iterations < 20
    assert solution.v[0] == pytest.approx(gamma ** (2 * n - 3), abs=1e-6)


@pytest.mark.parametrize("end", [0, 1999])
def test_jumps_to_a_terminal_state_leave_a_band_narrow(end, monkeypatch):
    monkeypatch.delattr(linear_solver, "_OneLevel")
    states = np.arange(2000)
    successors = np.clip(states[:, None, None] + [-1, 1, 0], 0, 1999)
    successors[:, :, 2], weights = end, np.array([0.4999, 0.4999, 0.0002])
    mdp = sparse(successors, weights, 1, terminal=states == end)
    v = fastrl.solve(mdp, gamma=1).v
    np.testing.assert_allclose(v, (states != end) * (1 + v[successors[:, 0]] @ weights), atol=1e-8)


@pytest.mark.parametrize(
    ("successors", "rewards", "gain"),
    [
        (np.roll(np.arange(1000), -1)[:, None], np.arange(1000) == 0, 1e-3),
        ([[0, 1], [1, 1]], [[0, -1e7], [1, 1]], 1),
    ],
    ids=["a long period", "a large fee"],
)
def test_average_reward_where_sweeps_converge_slowly(successors, rewards, gain):
    mdp = deterministic(successors, rewards)
    solution = fastrl.relative_value_iteration(mdp, max_iterations=1100)
    assert abs(solution.gain - gain) <= solution.error_bound <= 1e-6


def test_the_bias_of_state_0_is_0_from_any_start():
    mdp = deterministic([[1], [0]], [2, 0])
    assert fastrl.relative_value_iteration(mdp, v0=[5, 4]).v.tolist() == [0, -1]
