"""Published answers from Sutton and Barto, Reinforcement Learning, second edition."""

import numpy as np
import pytest
from scipy.stats import poisson

import fastrl

from .helpers import SOLVERS, deterministic


def grid(n):
    y, x = np.divmod(np.arange(n * n), n)
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    return np.stack([(y + dy).clip(0, n - 1) * n + (x + dx).clip(0, n - 1) for dy, dx in moves], 1)


def test_figure_4_1():
    mdp = deterministic(grid(4), -np.ones(16), terminal=np.isin(range(16), [0, 15]))
    expected = [0, -14, -20, -22, -14, -18, -20, -20, -20, -20, -18, -14, -22, -20, -14, 0]
    solution = fastrl.evaluate_policy(mdp, lambda state: [0.25] * 4, gamma=1)
    assert abs(solution.v - expected).max() <= solution.error_bound <= 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_examples_3_5_and_3_8(solver):
    successors = grid(5)
    rewards = -1.0 * (successors == np.arange(25)[:, None])
    successors[1], rewards[1], successors[3], rewards[3] = 21, 10, 13, 5
    mdp = deterministic(successors, rewards)
    random = fastrl.evaluate_policy(mdp, np.full((25, 4), 0.25), gamma=0.9)
    assert random.v[:5].round(1).tolist() == [3.3, 8.8, 4.4, 5.3, 1.5]
    assert solver(mdp, gamma=0.9).v[:5].round(1).tolist() == [22.0, 24.4, 22.0, 19.4, 17.5]


def car_lot(requests, returns):
    """From the morning's cars: the distribution of the evening's, and the mean rentals."""
    P, rentals = np.zeros((21, 21)), np.zeros(21)
    for cars in range(21):
        rented = np.append(poisson.pmf(range(cars), requests), poisson.sf(cars - 1, requests))
        rentals[cars] = rented @ np.arange(cars + 1)
        for left, chance in zip(range(cars, -1, -1), rented, strict=True):
            P[cars, left:20] += chance * poisson.pmf(range(20 - left), returns)
            P[cars, 20] += chance * poisson.sf(19 - left, returns)
    return P, rentals


@pytest.mark.parametrize("solver", SOLVERS)
def test_jacks_car_rental(solver):
    (P1, rentals1), (P2, rentals2) = car_lot(3, 3), car_lot(4, 2)
    first, second, moved = np.ogrid[:21, :21, -5:6]
    a, b = np.broadcast_arrays((first - moved).clip(0, 20), (second + moved).clip(0, 20))
    mdp = fastrl.MDP(
        (P1[a][..., :, None] * P2[b][..., None, :]).reshape(441, 11, 441),
        (10 * (rentals1[a] + rentals2[b]) - 2 * abs(moved)).reshape(441, 11),
        valid=((moved <= first) & (-moved <= second)).reshape(441, 11),
    )
    solution = solver(mdp, gamma=0.9, tol=1e-8)
    assert solution.v[[0, 440]] == pytest.approx([421.414063, 636.989607], abs=5e-7)
    assert (solution.policy[[420, 20]] - 5).tolist() == [5, -4]


@pytest.mark.parametrize(("n", "left"), [(5, 0), (19, -1)])
def test_random_walks(n, left):
    P = (np.eye(n + 2, k=1) + np.eye(n + 2, k=-1))[:, None] / 2
    R = np.zeros(P.shape)
    R[..., 0], R[..., -1] = left, 1
    mdp = fastrl.MDP(P, R, terminal=np.isin(range(n + 2), [0, n + 1]))
    v = fastrl.evaluate_policy(mdp, [0] * (n + 2), gamma=1).v
    np.testing.assert_allclose(v[1:-1], np.linspace(left, 1, n + 2)[1:-1], atol=1e-6)


def test_the_windy_gridworld_takes_15_steps():
    y, x = np.divmod(np.arange(70), 10)
    wind = np.array([0, 0, 0, 1, 1, 1, 2, 2, 1, 0])[x]
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    lands = np.stack([(y + dy - wind).clip(0, 6) * 10 + (x + dx).clip(0, 9) for dy, dx in moves], 1)
    mdp = deterministic(lands, -np.ones(70), terminal=np.arange(70) == 37)
    assert fastrl.solve(mdp, gamma=1).v[30] == pytest.approx(-15, abs=1e-6)
