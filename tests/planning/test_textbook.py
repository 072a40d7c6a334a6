"""Published answers from Sutton and Barto, Reinforcement Learning, second edition."""

import numpy as np
import pytest

import fastrl
from fastrl import envs

from .helpers import SOLVERS


def test_figure_4_1():
    expected = [0, -14, -20, -22, -14, -18, -20, -20, -20, -20, -18, -14, -22, -20, -14, 0]
    solution = fastrl.evaluate_policy(envs.corner_gridworld(), lambda state: [0.25] * 4, gamma=1)
    assert abs(solution.v - expected).max() <= solution.error_bound <= 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_examples_3_5_and_3_8(solver):
    mdp = envs.jump_gridworld()
    random = fastrl.evaluate_policy(mdp, np.full((25, 4), 0.25), gamma=0.9)
    assert random.v[:5].round(1).tolist() == [3.3, 8.8, 4.4, 5.3, 1.5]
    assert solver(mdp, gamma=0.9).v[:5].round(1).tolist() == [22.0, 24.4, 22.0, 19.4, 17.5]


@pytest.mark.parametrize("solver", SOLVERS)
def test_jacks_car_rental(solver):
    rental = envs.car_rental()
    solution = solver(rental, gamma=0.9, tol=1e-8)
    assert solution.v[[0, 440]] == pytest.approx([421.414063, 636.989607], abs=5e-7)
    moves = rental.moves[solution.policy].reshape(rental.shape)
    assert (moves[20, 0], moves[0, 20]) == (5, -4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_gambler(solver):
    mdp = envs.gambler()
    solution = solver(mdp, gamma=1, tol=1e-9)
    for v in (solution.v, fastrl.evaluate_policy(mdp, solution.policy, gamma=1, tol=1e-9).v):
        assert v[[25, 50, 75, 99]] == pytest.approx([0.16, 0.4, 0.64, 0.96433297], abs=1e-8)


@pytest.mark.parametrize(("n", "left"), [(5, 0), (19, -1)])
def test_random_walks(n, left):
    v = fastrl.evaluate_policy(envs.random_walk(n, left_reward=left), [0] * (n + 2), gamma=1).v
    np.testing.assert_allclose(v[1:-1], np.linspace(left, 1, n + 2)[1:-1], atol=1e-6)


def test_example_5_4():
    game = envs.blackjack(start=(13, 2, True))
    policy = [int(hand.total < 20) for hand in game.hands]
    v = fastrl.evaluate_policy(game, policy, gamma=1, tol=1e-9).v
    assert v @ game.start == v[game.state(13, 2, True)] == pytest.approx(-0.277204, abs=5e-7)


def test_figure_5_2():
    game = envs.blackjack()
    hits = fastrl.solve(game, gamma=1).policy[:200].reshape(2, 10, 10)
    sticks_from = 12 + hits.sum(axis=1)
    assert sticks_from[0].tolist() == [17, 13, 13, 12, 12, 12, 17, 17, 17, 17]
    assert sticks_from[1].tolist() == [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]


@pytest.mark.parametrize(
    ("mdp", "steps"),
    [
        (envs.windy_gridworld(), 15),
        (envs.windy_gridworld(king_moves=True), 7),
        (envs.cliff_walking(), 13),
    ],
    ids=["windy", "windy with king's moves", "cliff"],
)
def test_shortest_paths(mdp, steps):
    assert fastrl.solve(mdp, gamma=1).v @ mdp.start == pytest.approx(-steps, abs=1e-6)
