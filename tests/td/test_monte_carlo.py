"""Monte Carlo learns where episodes are long, loop, or never end."""

import copy

import numpy as np
import pytest

import fastrl

from ..io.helpers import reloaded

MAZE = """
.......#G
..#....#.
S.#....#.
..#......
.....#...
.........
"""


@pytest.mark.parametrize(
    ("env", "gamma", "least"),
    [
        ("CliffWalking-v1", 0.99, -19),
        ("CliffWalking-v1", 1, -19),
        (fastrl.envs.windy_gridworld(), 1, -20),
        ("Taxi-v4", 0.99, 0),
        ("FrozenLake-v1", 0.99, 0.3),
        ("Blackjack-v1", 1, -0.12),
    ],
)
def test_the_defaults_learn_on_every_seed(env, gamma, least):
    for seed in range(20):
        agent = fastrl.MonteCarlo(env, gamma=gamma, seed=seed)
        assert len(agent.learn(steps=2_000_000)) > 1000
        assert agent.evaluate(episodes=3000).mean() >= least


def test_the_defaults_find_the_way_through_a_maze():
    for seed in range(20):
        agent = fastrl.MonteCarlo(fastrl.envs.maze(MAZE), gamma=0.95, seed=seed)
        assert agent.learn(steps=300_000).lengths[-200:].mean() < 25


@pytest.mark.parametrize("gamma", [0.99, 1])
@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (fastrl.MonteCarlo, {"exploring_starts": True}),
        (fastrl.MonteCarlo, {"target_policy": "greedy"}),
        (fastrl.Sarsa, {"view": "forward", "lam": 0.9}),
        (fastrl.QLearning, {"view": "forward", "lam": 0.9}),
    ],
)
def test_no_variant_stalls_on_the_cliff(learner, options, gamma):
    for seed in range(10):
        agent = learner("CliffWalking-v1", gamma=gamma, seed=seed, **options)
        assert np.median(agent.learn(steps=1_000_000).returns[-1000:]) > -40


def test_features_learn_the_cliff():
    for seed in range(10):
        agent = fastrl.MonteCarlo("CliffWalking-v1", features=np.eye(48), seed=seed)
        assert np.median(agent.learn(steps=200_000).returns[-200:]) > -30


def ring(leak=0.0):
    """Three states, after each of which the episode ends with probability `leak`."""
    P = np.zeros((4, 1, 4))
    P[:3, 0, :3] = (1 - leak) * np.array([[0.5, 0.5, 0], [0, 0.2, 0.8], [0.7, 0, 0.3]])
    P[:, 0, 3] = 1 - P[:, 0].sum(axis=1).round(12)
    return fastrl.MDP(P, [[1.0], [-1.0], [3.0], [0.0]], terminal=[0, 0, 0, 1], start=0)


@pytest.mark.parametrize(("leak", "gamma"), [(0.02, 1), (0.01, 0.7), (0, 0.9)])
@pytest.mark.parametrize("learner", [fastrl.MonteCarlo, fastrl.MCPrediction])
def test_the_values_have_no_bias_in_the_limit(learner, leak, gamma):
    agent = learner(ring(leak), gamma=gamma, seed=0)
    agent.learn(steps=20_000_000)
    exact = fastrl.evaluate_policy(ring(leak), [0] * 4, gamma=gamma).v[:3]
    np.testing.assert_allclose(agent.values([0, 1, 2]).ravel(), exact, rtol=0.01)


@pytest.mark.parametrize(
    ("states", "options"),
    [([*range(100)], {}), ([0, 1] * 50, {"patience": None}), ([0, 1] * 50, {"policy": [0] * 100})],
)
def test_returns_are_the_textbooks_without_a_loop_or_without_patience(states, options):
    agent = fastrl.MonteCarlo(n_states=100, n_actions=1, gamma=1, **options)
    for t, state in enumerate(states):
        agent.observe(state, 0, 1.0, states[t + 1] if t < 99 else None, t == 99)
    assert agent.q[:2, 0].tolist() == [100, 99]


def test_a_state_dict_without_patience_waits_for_the_end():
    agent = fastrl.MonteCarlo("CliffWalking-v1", seed=0)
    state = agent.state_dict()
    del state["settings"]["patience"]
    agent.load_state_dict(state)
    agent.learn(steps=200)
    assert (agent.patience, agent.q.any()) == (None, False)


ENDLESS = {
    "MonteCarlo": {"n_states": 3, "patience": None},
    "MCPrediction": {"n_states": 3},
    "MCPrediction with features": {"features": np.eye(3)},
    "TDPrediction": {"n_states": 3, "view": "forward", "lam": 0.5},
    "DeepTD": {"n_states": 3, "hidden": (), "alpha": 0.1, "n_steps": None},
    "DeepTD with n steps": {"n_states": 3, "hidden": (), "alpha": 0.1, "n_steps": 60},
    "DeepSarsa": {"n_states": 3, "hidden": (), "alpha": 0.1, "n_steps": None},
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_task_is_learnt_through_observe_in_bounded_memory(name, tmp_path):
    agent = getattr(fastrl, name.split()[0])(n_actions=1, gamma=0.5, seed=0, **ENDLESS[name])
    agents = [agent]
    for t in range(1500):
        if t == 700:
            agents += [reloaded(agent, tmp_path), copy.deepcopy(agent)]
        for each in agents:
            each.observe(t % 3, 0, float(t % 3 == 0), (t + 1) % 3, False)
    found = [each.values([0, 1, 2]).ravel() for each in agents]
    np.testing.assert_allclose(found[0], np.array([8, 2, 4]) / 7, rtol=5e-3)
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)
    episodes = agent.state_dict()["episodes"]
    assert (len(episodes[0]["actions"]) if "Deep" in name else episodes["count"][0]) < 256


def test_a_return_of_short_steps_is_not_complete_too_soon():
    agent = fastrl.MCPrediction(n_states=1, gamma=0.5)
    for _ in range(3000):
        agent.observe(0, 0, 1.0, 0, False, duration=0.05)
    assert agent.v[0] == pytest.approx(1 / (1 - 0.5**0.05), rel=1e-12)
