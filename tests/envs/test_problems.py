"""The problems' parameters. The book's answers are in tests/planning/test_textbook.py."""

import itertools
import pickle
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import fastrl
from fastrl import envs

from .helpers import PROBLEMS, transitions


def test_envs_load_on_first_use_and_without_a_heavy_library():
    program = """
import sys, fastrl
assert "fastrl.envs" not in sys.modules and not hasattr(fastrl, "env")
fastrl.envs.gambler
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"gymnasium", "scipy.sparse", "scipy.stats", "scipy.special", "scipy.ndimage"}
    assert not heavy & set(loaded)


def test_every_problem_is_listed_for_the_tests():
    compiled = {"acrobot", "cart_pole", "mountain_car"}
    assert set(PROBLEMS) | compiled == {name for name in envs.__all__ if name.islower()}


@pytest.mark.parametrize("name", PROBLEMS)
def test_q_learning_finds_a_nearly_optimal_policy(name):
    mdp = pickle.loads(pickle.dumps(PROBLEMS[name]()))
    agent = fastrl.QLearning(mdp, alpha=fastrl.ByVisits(0.7), gamma=0.9, epsilon=0.5, seed=0)
    agent.learn(steps=2_000_000)
    found = fastrl.evaluate_policy(mdp, agent.greedy_policy(), gamma=0.9).v @ mdp.start
    assert found == pytest.approx(fastrl.solve(mdp, gamma=0.9).v @ mdp.start, rel=0.02, abs=0.005)


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_pickle_restores_every_attribute(name):
    mdp = PROBLEMS[name]()
    other = pickle.loads(pickle.dumps(mdp))
    assert (type(other), repr(other), vars(other).keys()) == (
        type(mdp),
        repr(mdp),
        vars(mdp).keys(),
    )
    for key in vars(mdp).keys() - {"_dynamics", "_outcome_rewards"}:  # a pickle drops unused rows
        np.testing.assert_equal(getattr(other, key), getattr(mdp, key))
    np.testing.assert_array_equal(transitions(other), transitions(mdp))


@pytest.mark.parametrize(
    ("task", "slip"), [("CliffWalking-v1", 0), ("CliffWalkingSlippery-v1", 2 / 3)]
)
def test_the_cliff_is_gymnasiums(task, slip):
    ours, theirs = envs.cliff_walking(slip=slip), fastrl.MDP.from_gymnasium(gym.make(task))
    q, expected = (fastrl.solve(mdp, gamma=0.99, tol=1e-8).q for mdp in (ours, theirs))
    np.testing.assert_allclose(q[:37], expected[:37], atol=1e-7)
    np.testing.assert_array_equal(ours.start, theirs.start)


def test_a_grid_maps_cells_to_states_and_back():
    grid = envs.cliff_walking(3, 5)
    assert (grid.shape, grid.state(2, 1), grid.cell(np.int64(9))) == ((3, 5), 11, (1, 4))


def test_a_grid_draws_itself_and_a_policy():
    grid = envs.cliff_walking(2, 4)
    assert grid.draw() == "....\nSXXG"
    policy = fastrl.solve(grid, gamma=1).policy
    assert grid.draw(policy) == grid.draw(np.eye(4)[policy]) == "→→→↓\n↑XXG"
    assert grid.draw(policy, agent=1) == "→@→↓\n↑XXG"
    assert envs.jump_gridworld(2, jumps={(0, 1): ((1, 0), 1)}).draw([3] * 4) == "←J\n←←"


def test_each_arrow_points_where_its_action_leads():
    grid = envs.windy_gridworld([0] * 4, height=3, start=(1, 1), goal=(0, 3), king_moves=True)
    around = np.full(12, " ")
    for action, landing in enumerate(transitions(grid)[5].argmax(axis=1)):
        around[landing] = grid.draw([action] * 12)[0]
    assert "".join(around) == "↖↑↗ ← → ↙↓↘ "


def test_gusts_vary_the_wind_only_where_there_is_one():
    grid = envs.windy_gridworld(gust=0.5)
    right = transitions(grid)[:, 1].reshape(7, 10, 7, 10)
    np.testing.assert_allclose(right[5, 6, :, 7], [0, 0, 0.25, 0, 0.25, 0, 0])  # or into the goal
    np.testing.assert_allclose(right[5, 3, :, 4], [0, 0, 0, 0.25, 0.5, 0.25, 0])
    assert right[5, 2, 5, 3] == pytest.approx(1)


def test_a_corner_gridworld_of_any_size():
    v = fastrl.solve(envs.corner_gridworld(7, step_reward=-2), gamma=1).v
    distance = np.add.outer(range(7), range(7)).ravel()
    np.testing.assert_allclose(v, -2 * np.minimum(distance, 12 - distance), atol=1e-6)


def test_a_biased_walk_and_a_timid_gambler_follow_the_ruin_formula():
    expected = (1.5 ** np.arange(1, 10) - 1) / (1.5**10 - 1)
    for mdp, action in [(envs.random_walk(9, p=0.4), 0), (envs.gambler(10), 1)]:
        v = fastrl.evaluate_policy(mdp, [action] * 11, gamma=1).v
        np.testing.assert_allclose(v[1:-1], expected, atol=1e-6)


def test_a_walk_with_jumps():
    walk = envs.random_walk(6, max_jump=3, right_reward=12)
    assert walk.start.argmax() == 3
    np.testing.assert_allclose(6 * transitions(walk)[5, 0], [0, 0, 1, 1, 1, 0, 1, 0], atol=1e-12)
    assert fastrl.q_from_v(walk, np.zeros(8), gamma=1)[5, 0] == pytest.approx(4)


def test_the_gamblers_stakes():
    stakes = [np.flatnonzero(row).tolist() for row in envs.gambler(5).valid[1:5]]
    assert stakes == [[1], [1, 2], [1, 2], [1]]


def test_a_small_car_rental_matches_a_sum_over_all_days():
    options = {"requests": (1, 2.5), "returns": (0, 1.5), "rental_reward": 7, "move_cost": 3}
    rental = envs.car_rental(3, max_move=1, **options)
    state, action = rental.state(2, 3), rental.moves.tolist().index(1)
    assert rental.cars(state) == (2, 3)
    P, reward, counts = np.zeros((4, 4)), -3, range(25)
    asks1, asks2, backs2 = (stats.poisson.pmf(counts, mean) for mean in (1, 2.5, 1.5))
    for ask1, ask2, back2 in itertools.product(counts, repeat=3):
        chance, rented = asks1[ask1] * asks2[ask2] * backs2[back2], (min(ask1, 1), min(ask2, 3))
        P[1 - rented[0], min(3 - rented[1] + back2, 3)] += chance
        reward += 7 * chance * sum(rented)
    np.testing.assert_allclose(transitions(rental)[state, action], P.ravel(), atol=1e-12)
    assert fastrl.q_from_v(rental, np.zeros(16), gamma=1)[state, action] == pytest.approx(reward)
    assert rental.valid[rental.state(0, 1)].tolist() == [True, True, False]


@pytest.mark.parametrize("n_actions", [1, 10])
def test_going_left_is_worse_in_the_maximization_bias_example(n_actions):
    mdp = envs.maximization_bias(n_actions)
    assert mdp.valid[:2].sum(axis=1).tolist() == [2, n_actions]
    np.testing.assert_allclose(fastrl.solve(mdp, gamma=1).q[0, :2], [-0.1, 0], atol=1e-9)


def test_its_rewards_have_the_exact_moments_and_a_normal_shape():
    env = envs.maximization_bias(mean=2, std=3, n_rewards=200).to_gymnasium()
    env.reset(seed=0)
    rewards = np.unique([env.reset(options={"state": 1}) and env.step(4)[1] for _ in range(4000)])
    assert (len(rewards), rewards.mean(), rewards.std()) == pytest.approx((200, 2, 3), abs=1e-12)
    assert stats.kstest(rewards, stats.norm(2, 3).cdf).statistic < 0.005


@pytest.mark.parametrize(("size", "weights"), [(13, [-24, -16, -8, 0]), (5, [-8, 0])])
def test_boyans_features_represent_the_values(size, weights):
    chain = envs.boyan_chain(size)
    v = fastrl.evaluate_policy(chain, [0] * size, gamma=1).v
    np.testing.assert_allclose(chain.features @ weights, v, atol=1e-6)
    assert chain.start[-1] == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: envs.corner_gridworld(1), ValueError, "size is 1; expected a whole number from 2"),
        (lambda: envs.corner_gridworld(10**6), ValueError, "size is 1000000, which makes"),
        (lambda: envs.corner_gridworld(step_reward=np.nan), ValueError, "step_reward is nan"),
        (lambda: envs.corner_gridworld(time_limit=0), ValueError, "time_limit is 0"),
        (lambda: envs.corner_gridworld().state(0, 4), IndexError, "column is 4"),
        (lambda: envs.corner_gridworld().cell(-1), IndexError, "state is -1"),
        (lambda: envs.corner_gridworld().draw([0]), ValueError, "policy has shape (1,)"),
        (lambda: envs.jump_gridworld(4), IndexError, "row of the target of jumps[(0, 1)] is 4"),
        (lambda: envs.jump_gridworld(jumps={(0, 0): 3}), ValueError, "expected (target, reward)"),
        (lambda: envs.jump_gridworld(jumps=[1]), TypeError, "jumps is [1]"),
        (lambda: envs.windy_gridworld([0, 0.5]), ValueError, "wind[1] is 0.5"),
        (lambda: envs.windy_gridworld([]), ValueError, "wind is empty"),
        (lambda: envs.windy_gridworld([0, 1]), IndexError, "the column of goal is 7"),
        (lambda: envs.windy_gridworld(start=30), ValueError, "start is 30; expected (row, column)"),
        (lambda: envs.windy_gridworld(start=(3, 7)), ValueError, "start and goal are both (3, 7)"),
        (lambda: envs.windy_gridworld(king_moves="no"), TypeError, "king_moves is 'no'"),
        (lambda: envs.cliff_walking(slip=2), ValueError, "slip is 2"),
        (lambda: envs.gambler(p=40), ValueError, "p is 40; expected a number from 0 to 1"),
        (lambda: envs.gambler(0.4), ValueError, "goal is 0.4"),
        (lambda: envs.gambler(start=100), ValueError, "start is 100"),
        (lambda: envs.random_walk("5"), TypeError, "size is '5'"),
        (lambda: envs.car_rental(requests=(3, -4)), ValueError, "requests[1] is -4"),
        (lambda: envs.car_rental(returns=3), ValueError, "returns has shape ()"),
        (lambda: envs.car_rental(1000), ValueError, "capacity is 1000 and max_move is 5"),
        (lambda: envs.maximization_bias(std=-1), ValueError, "std is -1.0"),
        (lambda: envs.boyan_chain(12), ValueError, "size is 12"),
        (lambda: envs.blackjack(start=5), ValueError, "start is 5; expected (total, dealer,"),
        (lambda: envs.blackjack(start=(11, 2, False)), IndexError, "total is 11"),
        (lambda: envs.blackjack().state(13, 11, True), IndexError, "dealer is 11"),
        (lambda: envs.blackjack().state(20, 2, True, True), ValueError, "a natural is 21"),
    ],
)
def test_bad_parameters_are_named(call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call()
