"""The compiled twins, beside Gymnasium's own tasks."""

import math

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import fastrl
from fastrl.envs._twins import compiled_twin
from fastrl.kernels.numerics.trig import sincos

# Policies that reach the ends, the walls and the speed limits, mixed with random actions.
TASKS = {
    "mountain": ("MountainCar-v0", {}, lambda seen: 2 * (seen[1] >= 0)),
    "fast finish": ("MountainCar-v0", {"goal_velocity": 0.03}, lambda seen: 2 * (seen[1] >= 0)),
    "pole": ("CartPole-v1", {}, lambda seen: seen[2] + seen[3] > 0.05),
    "sparse pole": ("CartPole-v1", {"sutton_barto_reward": True}, lambda seen: seen[3] > 0),
    "short pole": ("CartPole-v1", {"max_episode_steps": 9}, lambda seen: 1),
    "acrobot": ("Acrobot-v1", {}, lambda seen: 2 * (seen[5] > 0)),
}


@pytest.mark.parametrize("task", TASKS)
def test_step_for_step(task):
    name, options, policy = TASKS[task]
    theirs = gym.make(name, **options)
    ours = compiled_twin(theirs).to_gymnasium()
    np.testing.assert_array_equal(ours.observation_space.low, theirs.observation_space.low)
    np.testing.assert_array_equal(ours.observation_space.high, theirs.observation_space.high)
    assert ours.action_space == theirs.action_space

    rng, ends = np.random.default_rng(0), []
    seen, mine = theirs.reset(seed=3)[0], ours.reset(seed=3)[0]
    for _ in range(1500):
        np.testing.assert_allclose(mine, seen, rtol=0, atol=1e-6)
        assert (mine == mine.astype(np.float32)).all()
        action = int(policy(seen) if rng.random() < 0.8 else rng.integers(ours.action_space.n))
        (seen, *expected, _), (mine, *actual, _) = theirs.step(action), ours.step(action)
        assert actual[:2] == expected[:2]
        assert actual[2] == (expected[2] and not expected[1])
        state = ours.state[: len(theirs.unwrapped.state)].copy()
        np.testing.assert_allclose(state, theirs.unwrapped.state, rtol=0, atol=1e-12)
        theirs.unwrapped.state = state  # else rounding grows, in a task that is unstable
        if any(expected[1:]):  # one seed gives both the same starts
            ends.append(expected[1])
            seen, mine = theirs.reset()[0], ours.reset()[0]
    assert sum(ends) >= 2


def test_acrobot_at_full_speed():
    theirs, ours = gym.make("Acrobot-v1").unwrapped, fastrl.envs.acrobot().to_gymnasium()
    theirs.reset(seed=0)
    for state in np.random.default_rng(0).uniform(-1, 1, (300, 4)) * np.pi * [1, 1, 4, 9]:
        ours.reset()
        theirs.state = ours.state[:4] = state
        ours.state[4:] = [f(angle) for angle in state[:2] for f in (math.sin, math.cos)]
        assert ours.step(2)[1:3] == theirs.step(2)[1:3]
        np.testing.assert_allclose(ours.state[:4], theirs.state, rtol=0, atol=1e-7)


def test_sincos():
    compiled = numba.njit(lambda x: sincos(x))
    rng = np.random.default_rng(0)
    for x in [0.0, *rng.uniform(-7, 7, 2000), *rng.uniform(-1e6, 1e6, 2000)]:
        assert compiled(x) == pytest.approx((math.sin(x), math.cos(x)), rel=0, abs=3e-16)


def test_the_defaults_are_those_of_the_ids():
    for name, make in [
        ("MountainCar-v0", fastrl.envs.mountain_car),
        ("CartPole-v1", fastrl.envs.cart_pole),
        ("Acrobot-v1", fastrl.envs.acrobot),
    ]:
        twin, env = compiled_twin(gym.make(name)), make()
        assert env.time_limit == twin.time_limit == gym.spec(name).max_episode_steps
        np.testing.assert_array_equal(env.state, twin.state)
    assert compiled_twin(gym.make("Acrobot-v1").unwrapped).time_limit is None


def test_both_checkers_pass():
    fastrl.check_env(fastrl.envs.mountain_car(), steps=500)
    check_env(fastrl.envs.mountain_car().to_gymnasium())


@pytest.mark.parametrize(
    ("name", "attribute", "value"),
    [
        ("CartPole-v1", "gravity", 1.6),
        ("CartPole-v1", "kinematics_integrator", "semi-implicit"),
        ("CartPole-v1", "render_mode", "human"),
        ("MountainCar-v0", "force", 0.002),
        ("MountainCar-v0", "step", print),
        ("Acrobot-v1", "torque_noise_max", 0.1),
        ("Acrobot-v1", "_terminal", print),
    ],
)
def test_an_altered_task_has_no_twin(name, attribute, value):
    env = gym.make(name)
    env.reset(seed=0)
    env.step(0)
    assert compiled_twin(env) is not None
    setattr(env.unwrapped, attribute, value)
    assert compiled_twin(env) is None


def test_other_tasks_have_no_twin():
    class Own(type(gym.make("CartPole-v1").unwrapped)):
        pass

    clipped = gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5)
    for env in Own(), clipped, gym.make("Taxi-v4"), gym.make("MountainCarContinuous-v0"):
        assert compiled_twin(env) is None
