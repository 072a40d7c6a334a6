"""The classic twins beside Gymnasium's tasks, and features beside NumPy."""

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from fastrl.envs._twins import compiled_twin

from .harness import Contender, Target
from .test_envs import walking


@pytest.mark.parametrize("task", ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"])
def test_twins(race, quick, task):
    own = gym.make(task).unwrapped
    actions = np.random.default_rng(0).integers(own.action_space.n, size=200 if quick else 5000)
    ours = walking("fastrl", compiled_twin(own).to_gymnasium(), actions.tolist())
    theirs = walking("Gymnasium", own, actions.tolist())
    race(f"L+ to_gymnasium, {task}", ours, Target([theirs], 2), rounds=5, rtol=0.01)


def test_tiles(race, quick):
    points = np.random.default_rng(0).random((1000 if quick else 10**5, 4))
    tiles = fastrl.TileCoding(np.zeros(4), 1, tilings=8, tiles=8)
    offsets = np.arange(8)[:, None] * [1, 3, 5, 7] % 8 / 8

    def with_numpy():
        coordinates = (8 * points[:, None] + offsets).astype(np.int32)
        return (coordinates @ np.int32([729, 81, 9, 1]) + 9**4 * np.arange(8)).ravel()

    ours = Contender("fastrl", lambda: tiles(points).indices)
    race("L+ tile coding, 4 inputs", ours, Target([Contender("NumPy", with_numpy)], 2), rounds=7)


def test_fourier(race, quick):
    points = np.random.default_rng(0).random((100 if quick else 20_000, 4))
    basis = fastrl.FourierBasis(np.zeros(4), 1, order=3)
    frequencies = np.pi * np.indices([4] * 4).reshape(4, -1)
    rival = Contender("NumPy", lambda: np.cos(points @ frequencies))
    ours = Contender("fastrl", lambda: basis(points))
    race("L+ Fourier basis, 256 features", ours, Target([rival], 2), rounds=7, atol=1e-12)
