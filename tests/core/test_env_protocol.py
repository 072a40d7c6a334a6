"""What the collectors hand to an env, and how they read what it gives back."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from .learners import A, S, make

each_family = pytest.mark.parametrize("name", ["QLearning", "DQN"])


class Plain(gym.Env):
    observation_space, action_space = spaces.Discrete(S), spaces.Discrete(A)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, 1.0, True, False, {}


@each_family
@pytest.mark.parametrize("n_envs", [None, 3])
def test_seeds_fit_an_int32_and_differ(name, n_envs):
    seeds = []

    class Seeded(Plain):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                seeds.append(np.int32(seed))
            return super().reset()

    for seed in 0, 1, 2**100:
        agent = make(name, SyncVectorEnv([Seeded] * n_envs) if n_envs else Seeded(), seed=seed)
        agent.learn(steps=3)
        agent.evaluate(episodes=1)
    assert len(set(seeds)) == 6 * (n_envs or 1)
    assert min(seeds) >= 0
