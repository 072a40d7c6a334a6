"""The masks of fastrl's own envs reach a learner through wrappers and vector envs."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fastrl

from .learners import make

VALID = np.array([[True, False, True], [False, True, True]])


def swap(valid=VALID):
    """Every action leads to the other state, and costs 1. So at γ = ½ each is worth −2."""
    P = np.repeat(np.eye(2)[::-1, None], 3, axis=1)
    return fastrl.MDP(P, -np.ones((2, 3)), valid=valid, start=0, time_limit=5)


def _reset(state, rng):
    state[0] = 0
    return 0


def _step(state, action, rng):
    state[0] = 1 - state[0]
    return state[0], -1.0, False


def _valid(state, mask):
    mask[state[0]] = mask[2] = True


def compiled_swap():
    sizes = {"n_states": 2, "n_actions": 3, "time_limit": 5}
    return fastrl.CompiledEnv(_reset, _step, state=np.zeros(1, np.int64), valid=_valid, **sizes)


class Strict(gym.Wrapper):
    """Raises for a barred action, which the env itself would replace."""

    def reset(self, **arguments):
        state, self.info = super().reset(**arguments)
        return state, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *outcome, self.info = super().step(action)
        return *outcome, self.info


def mirrored(env):
    return wrappers.TransformObservation(env, lambda state: 1 - state, env.observation_space)


def require_masked(name, env, valid):
    agent = make(name, env, gamma=0.5, epsilon=0.5)
    agent.learn(steps=1500 if name == "QLearning" else 100)
    assert agent.evaluate(episodes=3).tolist() == [-5] * 3
    if name == "QLearning":  # A barred action would keep its 0, and be the maximum.
        np.testing.assert_allclose(agent.q[valid], -2, atol=0.01)
    return agent


@pytest.mark.parametrize("name", ["QLearning", "Sarsa", "DQN"])
@pytest.mark.parametrize("source", [swap, compiled_swap])
@pytest.mark.parametrize(
    ("how", "mode"), [*(("sync", mode) for mode in AutoresetMode), ("async", "NextStep")]
)
def test_masks_pass_through_make_vec(name, source, how, mode):
    spec = source().to_gymnasium().spec
    with closing(gym.make_vec(spec, 2, how, {"autoreset_mode": mode}, [Strict])) as env:
        agent = require_masked(name, env, VALID)
    if source is swap:
        assert VALID[[0, 1], agent.greedy_policy()].all()


@pytest.mark.parametrize("name", ["QLearning", "DQN"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda make_env: mirrored(make_env()),
        lambda make_env: SyncVectorEnv([lambda: mirrored(make_env())] * 2),
        lambda make_env: wrappers.vector.TransformObservation(
            SyncVectorEnv([make_env] * 2), lambda states: 1 - states
        ),
    ],
)
def test_masks_follow_recoded_observations(name, wrap):
    require_masked(name, wrap(lambda: Strict(swap().to_gymnasium())), VALID[::-1])


def test_each_model_in_a_vector_env_has_its_own_masks():
    models = swap(None), swap(VALID), swap(VALID[::-1])
    env = SyncVectorEnv([lambda model=model: Strict(model.to_gymnasium()) for model in models])
    assert len(make("QLearning", env).learn(episodes=60)) == 60


@pytest.mark.parametrize("source", [swap, compiled_swap])
def test_masks_do_not_apply_to_recoded_actions(source):
    env = wrappers.TransformAction(source().to_gymnasium(), lambda a: 2 - a, spaces.Discrete(3))
    agent = make("QLearning", env, gamma=0.5, epsilon=1)
    agent.learn(steps=1500)
    np.testing.assert_allclose(agent.q, -2, atol=0.01)
