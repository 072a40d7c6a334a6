"""Linear learners on continuous tasks."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import fastrl

TILES = fastrl.TileCoding(gym.make("MountainCar-v0").observation_space)


def pumping(car):
    return 2 * int(car[1] >= 0)


def score_on_mountain_car(seed, episodes):
    agent = fastrl.Sarsa("MountainCar-v0", features=TILES, gamma=1, epsilon=0, lam=0.9, seed=seed)
    agent.learn(steps=15_000_000)
    return agent.evaluate(episodes=episodes, env=gym.make("MountainCar-v0")).mean()


def test_sarsa_lambda_solves_mountain_car():
    assert score_on_mountain_car(0, 30) >= -110


@pytest.mark.long
def test_sarsa_lambda_solves_mountain_car_on_most_seeds():
    assert np.median([score_on_mountain_car(seed, 100) for seed in range(5)]) >= -110


@pytest.mark.parametrize("options", [{}, {"lam": 0.9}])
def test_a_seed_gives_the_same_bits_however_a_run_is_cut(options):
    whole, cut = (fastrl.Sarsa("MountainCar-v0", features=TILES, seed=0, **options) for _ in "ab")
    whole.learn(steps=1000)
    for steps in 1, 2, 197, 800:
        cut.learn(steps=steps)
        cut.evaluate(episodes=1)
        cut.act([0, 0], greedy=True)
        cut = copy.deepcopy(pickle.loads(pickle.dumps(cut)))
    assert cut.weights.tobytes() == whole.weights.tobytes()


def test_the_compiled_loop_equals_the_env_stepped_from_python():
    def reset(state, rng):
        state[:] = 0.1
        return state

    def step(state, action, rng):
        state[0], state[1] = state[1], (state[0] + 0.37 * (action + 1)) % 1
        return state, state[0], state[1] > 0.9, False, 1.0 + action

    env = fastrl.CompiledEnv(
        reset, step, state=np.zeros(2), n_actions=2, low=[0, 0], high=[1, 1], time_limit=6
    )
    basis = fastrl.FourierBasis([0, 0], [1, 1], order=2)
    agents = [
        fastrl.Sarsa(source, features=basis, lam=0.9, seed=0)
        for source in (env, env.to_gymnasium())
    ]
    histories = [agent.learn(steps=500).returns.tolist() for agent in agents]
    assert histories[0] == histories[1]
    assert agents[0].weights.tobytes() == agents[1].weights.tobytes()


def test_values_are_features_times_weights():
    agent = fastrl.Sarsa("MountainCar-v0", features=TILES, lam=0.9, seed=0)
    agent.learn(steps=1234)
    cars = np.random.default_rng(0).uniform([-1.2, -0.07], [0.6, 0.07], (10_000, 2))
    expected = TILES(cars) @ agent.weights
    np.testing.assert_allclose(agent.values(cars), expected, atol=1e-12)
    np.testing.assert_allclose(agent.values(cars[7]), expected[7], atol=1e-12)
    clear = np.diff(np.sort(expected))[:, -1] > 1e-9
    assert (agent.greedy_policy()(cars) == expected.argmax(axis=1))[clear].all()


def test_alpha_is_shared_out_over_the_tilings():
    agent = fastrl.QLearning(features=TILES, n_actions=1, alpha=0.5)
    agent.observe([0, 0], 0, 4.0, None, True)
    assert agent.values([0, 0]).tolist() == [2]


@pytest.mark.parametrize(
    ("features", "options", "alpha"),
    [
        (TILES, {"lam": 0.9, "gamma": 1}, 0.1),
        (TILES, {"lam": 0.96, "gamma": 1}, 0.04),
        (TILES, {"lam": 1, "gamma": 1}, 0.01),
        (TILES, {"lam": 1, "trace": "dutch"}, 0.1),
        (np.eye(3), {}, 0.1),
        ([[1, 0], [3, 4]], {}, 0.004),
        ([[1, 0, 0, 0], [0, 3, 4, 0]], {}, 0.004),
        (np.eye(3) / 100, {}, 1),
        (fastrl.PolynomialBasis(0, 1, order=1, family="powers"), {}, 0.15),
        (fastrl.PolynomialBasis(0, 1, order=1), {}, 0.122),
    ],
)
def test_the_default_alpha_suits_the_features_and_the_traces(features, options, alpha):
    assert fastrl.Sarsa(features=features, n_actions=2, **options).alpha == alpha


def test_the_default_alpha_learns_from_large_features():
    chain = fastrl.envs.boyan_chain()
    agent = fastrl.Sarsa(chain, features=30 * chain.features, gamma=1, seed=0)
    agent.learn(episodes=3000)
    np.testing.assert_allclose(30 * agent.weights[:, 0], [-24, -16, -8, 0], atol=1.5)


def test_a_policy_function_is_asked_even_in_a_compiled_env():
    agent = fastrl.TDPrediction(
        "MountainCar-v0", features=TILES, policy=pumping, gamma=1, lam=0.9, seed=0
    )
    returns = agent.learn(episodes=60).returns
    assert -130 < returns.min() <= agent.evaluate(episodes=5).mean() < -110
    assert agent.values([-0.5, 0]) < -60
    agent.policy = None
    assert agent.learn(episodes=1).returns.tolist() == [-200]


def test_a_vector_env():
    env = gym.make_vec("CartPole-v1", 16, "vector_entry_point")
    tiles = fastrl.TileCoding([-2.4, -3, -0.21, -3], [2.4, 3, 0.21, 3], tiles=4)
    agent = fastrl.Sarsa(env, features=tiles, lam=0.9, epsilon=0.05, seed=0)
    agent.learn(steps=100_000)
    assert agent.evaluate(episodes=16).mean() > 100


@pytest.mark.parametrize(
    ("space", "pack"),
    [
        (spaces.Box(-2, 2, (2, 1)), lambda car: car[:, None]),
        (
            spaces.Dict(a=spaces.Box(-2, 2, ()), b=spaces.Box(-2, 2, (1,))),
            lambda car: {"a": car[0], "b": car[1:]},
        ),
    ],
)
def test_an_observation_of_any_shape_is_flattened(space, pack):
    envs = (
        gym.make("MountainCar-v0"),
        wrappers.TransformObservation(gym.make("MountainCar-v0"), pack, space),
    )
    plain, packed = (fastrl.Sarsa(env, features=TILES, seed=0) for env in envs)
    for agent in plain, packed:
        agent.learn(steps=300)
    assert plain.weights.tobytes() == packed.weights.tobytes()
    cars = np.array([[-0.5, 0], [-0.4, 0.01]])
    np.testing.assert_array_equal(packed.values([pack(car) for car in cars]), plain.values(cars))


def test_an_error_in_the_users_features_is_raised_as_it_is():
    def features(state):
        return [1 / (1 - state)]

    chain = fastrl.MDP(np.eye(2)[[[1], [0]]], [1, 1], start=0)
    agent = fastrl.Sarsa(chain, features=features)
    for call in lambda: agent.learn(steps=5), lambda: agent.observe(0, 0, 1, 1, False):
        with pytest.raises(ZeroDivisionError):
            call()
    assert (agent.steps, agent.weights.item()) == (0, 0)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (fastrl.Sarsa, {"alpha": fastrl.ByVisits()}, "no visits to count"),
        (fastrl.MonteCarlo, {"first_visit": True}, "first_visit does not combine"),
        (fastrl.MonteCarlo, {"target_policy": "greedy"}, "does not combine with features"),
        (fastrl.Sarsa, {"target_policy": pumping}, "target_policy needs numbered states"),
        (fastrl.ExpectedSarsa, {"policy": pumping}, "needs numbered states"),
        (fastrl.Sarsa, {"valid": [[1, 1, 0]]}, "valid= needs numbered states"),
        (fastrl.Sarsa, {"features": np.eye(3)}, "observations are 2 continuous inputs"),
        (fastrl.Sarsa, {"features": None}, "pass features="),
    ],
)
def test_what_is_not_defined_is_refused(learner, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learner("MountainCar-v0", **{"features": TILES} | options)
