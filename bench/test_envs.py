"""A model stepped as a Gymnasium env, beside Gymnasium's own version of the task."""

import gymnasium as gym
import numpy as np
import pytest

import fastrl

from .harness import Contender, Target


def walking(name, env, actions):
    def mean_reward():
        env.reset(seed=0)
        total = 0.0
        for action in actions:
            _, reward, terminated, _, _ = env.step(action)
            total += reward
            if terminated:
                env.reset()
        return total / len(actions)

    return Contender(name, mean_reward, len(actions))


@pytest.mark.parametrize("task", ["Taxi-v4", "FrozenLake-v1"])
def test_steps(race, task):
    own = gym.make(task).unwrapped
    actions = np.random.default_rng(0).integers(own.action_space.n, size=20_000).tolist()
    ours = walking("fastrl", fastrl.MDP.from_gymnasium(own).to_gymnasium(), actions)
    theirs = walking("Gymnasium", own, actions)
    race(f"L+ to_gymnasium, {task}", ours, Target([theirs], 2), rounds=7, rtol=0.05, atol=0.002)
