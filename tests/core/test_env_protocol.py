"""What the collectors hand to an env, and how they read what it gives back."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import fastrl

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


def _listing(indices):
    class Listing(Plain):
        def reset(self, *, seed=None, options=None):
            return 0, {"legal": indices}

    return Listing


_ROWS = [0, 1], [0, 1], [0.0, 0.0], [1, 0], [False, False]
_RAGGED = [[0, 1], *[[1]] * (S - 1)]


@pytest.mark.parametrize(
    "call",
    [
        lambda: make("QLearning", valid=_RAGGED),
        lambda: make("QLearning").act(0, valid=[1]),
        lambda: make("QLearning").act(0, valid={0, 1}),
        lambda: make("QLearning").act([0, 1], valid=[[0, 1], [1]]),
        lambda: make("QLearning", n_actions=3).act(0, valid=np.arange(3)),
        lambda: make("QLearning").observe(0, 0, 0.0, 1, False, next_valid=[1]),
        lambda: make("QLearning").greedy_policy(valid=_RAGGED),
        lambda: make("QLearning", _listing([1])(), valid="legal").learn(steps=1),
        lambda: make("QLearning", _listing([1])(), valid="legal").evaluate(),
        lambda: make("QLearning", SyncVectorEnv([_listing([1])] * 2), valid="legal").learn(steps=1),
        lambda: make("DQN", Plain(), valid=lambda state: [1]).learn(steps=1),
        lambda: make("DQN", Plain()).act(0, valid=[1]),
        lambda: fastrl.MDP(np.full((S, A, S), 1 / S), np.zeros((S, A)), valid=_RAGGED),
        lambda: fastrl.q_learning_update(np.zeros((S, A)), *_ROWS, alpha=1, gamma=1, valid=_RAGGED),
        lambda: fastrl.lspi(np.eye(2), *_ROWS[1:3], np.eye(2), _ROWS[4], gamma=0.5, next_valid=[1]),
    ],
)
def test_a_mask_of_indices_is_asked_for_flags(call):
    with pytest.raises((TypeError, ValueError), match=r"valid.*Pass flags, not indices"):
        call()
